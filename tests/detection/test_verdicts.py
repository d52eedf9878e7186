"""Traffic that real networks are full of, and attacks that are easy to miss or to misname."""

import csv

import numpy as np
import pytest

import surgewatch
from surgewatch.core.aggregates import infer_all
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.detection.classifier import FixedVerdict
from tests.packet_builders import ip, pcap, tcp
from tests.traffic_builders import Traffic, incidents_in

HOST, PEER = 0x7107, 0x0B000001


@pytest.fixture
def traffic():
    traffic = Traffic()
    traffic.web(0, 30, 3, HOST)
    return traffic


def vectors_in(traffic):
    return [
        (each.vectors[0].name, each.vectors[0].service) for each in incidents_in(traffic.flows())
    ]


def labelled(data, folder):
    with (data / "field" / folder / "labels.tsv").open() as file:
        return [
            row | {"path": data / "field" / folder / row["file"]}
            for row in csv.DictReader(file, delimiter="\t")
        ]


def test_a_poll_a_discovery_and_routing_hellos_are_no_attack(traffic):
    times = traffic.times(10, 11, 4000)
    traffic.send(
        times, (PEER, 161), (HOST, 50_195), payload=traffic.rng.integers(45, 70, len(times))
    )
    traffic.send(
        traffic.times(15, 16, 150), (np.arange(150) + 0x7000, 137), (HOST + 1, 57_343), payload=62
    )
    times = traffic.times(0, 30, 40)
    traffic.send(times, (0x7000 + np.arange(len(times)) % 50, 0), (0xE0000005, 0), None, 48, 89)
    assert vectors_in(traffic) == []


def test_a_page_load_that_ends_in_resets_is_no_attack(traffic):
    times = traffic.times(10, 11, 80)
    ends, sizes = [(HOST, traffic.ports(80)), (PEER, 80)], traffic.rng.integers(200, 1400, 80)
    steps = [(0, "S", 0), (1, "SA", 0), (0, "A", 0), (0, "PA", 600), (1, "PA", sizes), (0, "RA", 0)]
    for step, (is_server, flags, payload) in enumerate(steps):
        traffic.send(times + 0.02 * step, *ends[:: -1 if is_server else 1], flags, payload)
    assert vectors_in(traffic) == []


@pytest.mark.parametrize(
    ("ports", "size"), [((22, 24_283), 52), ((33_477, 443), 52), ((443, 50_000), 1500)]
)
@pytest.mark.parametrize("pps", [500, 40_000, 400_000])
def test_either_side_of_a_transfer_in_sampled_records_is_no_attack(ports, size, pps):
    traffic = Traffic()
    traffic.web(0, 1, 3, HOST + 1)
    ends = zip((PEER, HOST), ports, strict=True)
    traffic.records(100, 700, pps, *ends, 60, size, flags="A", sampling_rate=1000)
    flows = traffic.flows()
    infer_all(flows[flows["seconds"].argmax() :])
    assert incidents_in(flows) == []
    doubted = incidents_in(flows, classifier=FixedVerdict(10))
    assert traffic.address(HOST) not in [each.target for each in doubted]


@pytest.mark.parametrize(("samples", "incidents"), [(15, 0), (60, 1)])
def test_no_incident_rests_on_a_handful_of_samples(traffic, samples, incidents):
    traffic.amplification(10, 11, samples, HOST + 1, sampling_rate=3000)
    assert len(vectors_in(traffic)) == incidents


def test_a_scan_is_counted_and_not_raised(tmp_path):
    ports = np.random.default_rng(0).permutation(np.arange(1, 6000))
    probes = ((at / 2000, ip(tcp(36_943, port, "S", window=1024))) for at, port in enumerate(ports))
    (tmp_path / "scan").write_bytes(pcap(probes))
    detection = surgewatch.detect(tmp_path / "scan")
    assert list(detection) == []
    assert detection.survey.conclusion().endswith("1 scan seen, and not raised.")


def test_one_flow_to_a_closed_port_is_a_flood_though_refusals_are_rare(traffic):
    traffic.send(traffic.times(10, 20, 2800), (PEER, 50_125), (HOST, 41_000), payload=1400)
    traffic.send(np.arange(10.001, 20), (HOST, 0), (PEER, 0), None, 548, 1, icmp_type=3)
    assert vectors_in(traffic) == [("udp_flood", None)]


@pytest.mark.parametrize(("port", "service"), [(1194, "openvpn"), (17_185, "port 17185")])
def test_reflection_with_small_answers_and_no_history(port, service):
    traffic = Traffic()
    traffic.amplification(0, 3, 15_000, HOST, port, payload=26)
    assert vectors_in(traffic) == [("udp_amplification", service)]


def test_more_dns_questions_than_the_server_can_answer(traffic):
    traffic.udp_service(0, 20, 300, HOST, 53, (30, 70), (80, 500))
    times = traffic.times(12, 20, 8000)
    ends = (traffic.outsiders(len(times)), traffic.ports(len(times))), (HOST, 53)
    traffic.send(times, *ends, payload=traffic.rng.integers(40, 56, len(times)))
    traffic.send(times[::4] + 0.05, ends[1], (ends[0][0][::4], ends[0][1][::4]), payload=120)
    assert vectors_in(traffic) == [("request_flood", "dns")]


def test_tcp_with_every_flag_is_no_synack_flood(traffic):
    times = traffic.times(10, 20, 500)
    traffic.send(times, (PEER, traffic.ports(len(times))), (HOST, 80), "FSRPA")
    assert vectors_in(traffic) == [("other", "tcp")]


def test_the_labs_attacks_are_named_and_its_ordinary_load_is_silent(data):
    """The bundled model was trained on these recordings, as on those below."""
    for row in labelled(data, "lab"):
        found = surgewatch.detect(row["path"], protect=["198.18.0.0/20"])
        named = [(each.target, each.vectors[0].name, each.direction) for each in found]
        vector, _, direction = row["label"].partition(", ")
        expected = (
            []
            if vector in ("benign", "scan")
            else [(row["victim"], vector, direction or "inbound")]
        )
        assert named == expected or vector == "either", row["file"]


def test_streams_and_scans_are_silent(data):
    paths = [*data.glob("field/streams/*"), *data.glob("field/scans/*")]
    assert len(paths) == 11
    assert [(path.name, each.target) for path in paths for each in surgewatch.detect(path)] == []


def test_recorded_attacks_are_named(data):
    wrong = [
        row["file"]
        for row in labelled(data, "attacks")
        if row["alert"] == "must"
        and not any(
            each.target in row["victim"].split("|")
            and each.vectors[0].name in row["vectors"].split("|")
            for each in surgewatch.detect(row["path"])
        )
    ]
    assert wrong == []


@pytest.mark.parametrize("number", [1, 2])
def test_a_booters_request_flood_is_reported_for_its_whole_length(data, number):
    (incident,) = surgewatch.detect(
        data / f"field/attacks/wild-booter-xmlrpc-{number}-rebuilt.pcap.zst"
    )
    assert (incident.vectors[0].name, incident.vectors[0].service) == ("request_flood", "http")
    assert (incident.end - incident.start).total_seconds() > 25


def test_a_capture_of_20_ms_is_not_called_free_of_attacks(data):
    detection = surgewatch.detect(data / "field/attacks/mufeng-spoofed-syn-short.pcap.zst")
    assert list(detection) or detection.survey.conclusion().startswith("Too little evidence")


def test_a_bots_floods_are_outbound(data):
    log = data / "field/attacks/iot23-34-mirai-conn.log.zst"
    found = {
        each.target: each.origin for each in surgewatch.detect(log, protect=["192.168.1.0/24"])
    }
    assert found["71.61.66.148"] == "192.168.1.195"


def test_a_reset_never_opens_the_connection_that_it_refuses(traffic):
    """A router's record of the resets may start before its record of the SYNs."""
    times = traffic.times(20, 25, 1000)
    ends = (PEER, 2000 + np.arange(len(times))), (HOST + 1, 12_345)
    traffic.send(times, *ends, "S", 44)
    traffic.send(times + 1e-4, *ends[::-1], "RA")
    flows = traffic.flows()
    is_flood = (flows["source_port"] == 12_345) | (flows["destination_port"] == 12_345)
    for name in ("packets", "ip_bytes"):
        flows[name][is_flood] *= 2
    flows["seconds"][is_flood] = np.where(flows["source_port"][is_flood] == 12_345, 13.5, 13.4)
    records = flows[is_flood]
    infer_all(records)
    flows[is_flood] = records
    assert [each.vectors[0].name for each in incidents_in(flows)] == ["syn_flood"]


def test_a_syn_flood_in_one_flow_is_found_though_its_answer_was_sampled_first(traffic):
    ends, times = ((PEER, 61_571), (HOST + 1, 55_340)), traffic.times(10, 20, 35)
    traffic.send(times, *ends, "S", sampling_rate=1000)
    traffic.send(times - 1e-3, *ends[::-1], "SA", sampling_rate=1000)
    assert vectors_in(traffic) == [("syn_flood", None)]


@pytest.mark.parametrize(("seconds", "incidents"), [(20, 1), (3000, 0)])
def test_samples_that_took_an_hour_to_add_up_are_no_incident(traffic, seconds, incidents):
    ends = (PEER, 0), (HOST + 1, 0)
    traffic.records(3000 - seconds, 3000, 120_000 / seconds, *ends, seconds, sampling_rate=3000)
    flows = traffic.flows()[[0, -1]]
    assert len(incidents_in(flows, classifier=FixedVerdict(10))) == incidents


@pytest.mark.parametrize(("pps", "incidents"), [(1000, 0), (20_000, 1)])
def test_one_likely_record_is_enough_only_if_it_is_heavy(traffic, pps, incidents):
    traffic.records(0, 20, pps, (PEER, 5000), (HOST + 1, 22), 20, sampling_rate=100)
    traffic.web(100, 101, 1, HOST)
    found = incidents_in(traffic.flows(), classifier=FixedVerdict(4))
    assert sum(each.target == traffic.address(HOST + 1) for each in found) == incidents


def test_records_of_synacks_between_two_service_ports_are_no_transfer(traffic):
    traffic.records(10, 40, 200_000, (PEER, 80), (HOST + 1, 80), 10, 40, flags="SA")
    assert vectors_in(traffic) == [("synack_flood", None)]


def test_a_slow_attack_that_began_before_the_capture_is_no_ack_flood(traffic):
    ports = traffic.ports(300)
    for start in (0, 10, 20):
        sizes = traffic.rng.integers(8, 40, 300)
        traffic.send(traffic.times(start, start + 10, 30), (PEER, ports), (HOST, 80), "PA", sizes)
    assert vectors_in(traffic) == [("slow_connections", None)]


def test_neighbours_confirm_each_other_when_each_is_reported_once():
    traffic = Traffic()
    traffic.web(0, 100, 2, HOST + 256)
    for host in range(0x7100, 0x7140):
        for source in traffic.outsiders(2):
            traffic.records(30, 90, 200, (source, 123), (host, 40_000), 60, 468, sampling_rate=1000)
    assert [each.target for each in incidents_in(traffic.flows())] == ["203.0.113.0/26"]


def test_connections_that_a_router_reports_long_after_their_close_were_not_held_open():
    traffic = Traffic()
    times = traffic.times(0, 10, 150)
    ends = [(traffic.outsiders(len(times)), traffic.ports(len(times))), (HOST, 80)]
    for step in (1, -1):
        traffic.send(
            times, *ends[::step], "SPAF", 300, packets=5, seconds=0.2, record_flags=IS_AGGREGATE
        )
    flows = traffic.flows()
    flows["arrival_ns"] += 45 * 10**9
    found = incidents_in(flows, classifier=FixedVerdict(10))
    names = [each.vectors[0].name for each in found if each.target == traffic.address(HOST)]
    assert names == ["request_flood"]


@pytest.mark.parametrize(("peers", "is_acknowledged"), [(1, False), (64, True)])
def test_a_transfer_in_parallel_streams_is_no_attack(traffic, peers, is_acknowledged):
    for number in range(64):
        ends = (PEER + number % peers, 40_000 + number), (HOST, 5201)
        times = traffic.times(10, 20, 30)
        traffic.send(times, *ends, "A", 1448, sampling_rate=100)
        if is_acknowledged:
            traffic.send(times[::4] + 1e-5, *ends[::-1], "A", sampling_rate=100)
    assert incidents_in(traffic.flows()) == []
