"""Exporters' habits, from their datagrams to the flows that the detector gets."""

import json

import numpy as np
import pytest

import surgewatch
from surgewatch.core.addresses import PrefixSet, number_of, parsed
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER
from surgewatch.inputs.netflow.collector import EVERYONE, Collector
from surgewatch.inputs.netflow.conversion import observations_from
from surgewatch.inputs.netflow.elements import REVERSE
from surgewatch.inputs.once import CountOnce
from surgewatch.inputs.pcap.tunnels import new_tunnels
from tests.export_builders import (
    RECORD,
    ROUTER,
    batch_of,
    data,
    message,
    netflow5,
    new_collector,
    options_template,
    sflow,
    template,
)
from tests.packet_builders import CLIENT, SERVER, START, ethernet, ip, pcap, tcp, udp

OTHER_ROUTER = "192.0.2.2"
ENDS = {element: RECORD[element] for element in (8, 12, 7, 11, 4)}
FRAME = ethernet(ip(tcp()))


class Receiver:
    def __init__(self, collector=None):
        self.collector, self.once = collector or new_collector(), CountOnce(most_flows=1 << 12)

    def take(self, *datagrams, **origin):
        decoded = self.collector.decode(batch_of(*datagrams, **origin))
        return self.once.flows(observations_from(decoded, self.once.number_of))

    def records(self, *records, at=0, **origin):
        return self.take(messages(*records, at=at), time=START + at, **origin)


@pytest.fixture
def receiver():
    return Receiver()


def messages(*records, at=0):
    return message(template(records[0]), data(*records), time=START + at)


def times(start, end, end_element=153):
    return {152: (8, 1000 * (START + start)), end_element: (8, 1000 * (START + end))}


def volume(flows):
    return float((flows["packets"] * flows["sampling_rate"]).sum())


@pytest.mark.parametrize("is_total", [False, True])
@pytest.mark.parametrize("new_ports", [False, True])
def test_a_ramp_with_its_first_start_has_the_rate_of_each_interval(receiver, is_total, new_ports):
    total = 0
    for step in range(1, 9):
        total += (packets := 1000 * step)
        counters = {2: (4, packets), 1: (4, 60 * packets)}
        counters = {86: (8, total), 85: (8, 60 * total)} if is_total else counters
        fields = ENDS | counters | times(0, 10 * step)
        (flow,) = receiver.records(fields, at=10 * step, port=5000 + step * new_ports)
        assert (flow["packets"], flow["ip_bytes"]) == (packets, 60 * packets)
        assert flow["seconds"] == pytest.approx(10, abs=0.01)


def test_totals_without_any_times_have_the_rate_of_each_interval(receiver):
    for step in range(1, 5):
        (flow,) = receiver.records(
            ENDS | {86: (8, 6000 * step), 85: (8, 360_000 * step)}, at=60 * step
        )
        assert (flow["packets"], flow["seconds"]) == (6000, pytest.approx(60, abs=0.1))


@pytest.mark.parametrize(("inward", "outward"), [(0, 0), (0, 1)], ids=["both interfaces", "one"])
def test_two_way_records_keep_their_answers(receiver, inward, outward):
    two_way = RECORD | {REVERSE + 2: (4, 2), REVERSE + 1: (4, 90)} | times(0, 1)
    into = two_way | {10: (4, 1), 14: (4, 2), 61: (1, inward)}
    out = two_way | {10: (4, 2), 14: (4, 1), 61: (1, outward)}
    records = [each | {7: (2, port)} for port, each in enumerate([into, out] * 3, start=2000)]
    assert volume(receiver.records(*records)) == 6 * (3 + 2)


def test_a_firewalls_teardown_adds_only_what_its_updates_had_not_told(receiver):
    events = (1, 0, 0, 0), (5, 60, 7000, 100), (5, 90, 14_000, 0), (2, 90, 21_000, 350)
    flows = np.concatenate(
        [
            receiver.records(
                ENDS | {233: (1, event), 231: (4, sent), 232: (4, back)} | times(0, at, 323), at=at
            )
            for event, at, sent, back in events
        ]
    )
    assert flows["ip_bytes"][flows["record_flags"] & FROM_INITIATOR > 0].tolist() == [7000, 14_000]
    assert flows["ip_bytes"][flows["record_flags"] & FROM_RESPONDER > 0].tolist() == [100, 250]


@pytest.mark.parametrize(("event", "packets"), [(1, []), (2, [1]), (3, [1])])
def test_a_firewall_event_without_counters_is_an_attempt_at_its_end(receiver, event, packets):
    assert receiver.records(ENDS | {233: (1, event)})["packets"].tolist() == packets
    assert not any(each.faults for each in receiver.collector.exporters.values())


@pytest.mark.parametrize(
    ("order", "roles"),
    [(0, [0, 0]), (1, [FROM_INITIATOR, FROM_RESPONDER]), (2, [FROM_RESPONDER, FROM_INITIATOR])],
)
def test_a_two_way_record_can_say_who_began(receiver, order, roles):
    flows = receiver.records(RECORD | {REVERSE + 2: (4, 2), REVERSE + 1: (4, 90), 239: (1, order)})
    assert (flows["record_flags"] & (FROM_INITIATOR | FROM_RESPONDER)).tolist() == roles


@pytest.mark.parametrize(
    ("protected", "address", "port"),
    [
        ([], CLIENT, 61000),
        (["10.0.0.0/8"], "10.0.0.5", 5555),
        (["10.0.0.0/8", CLIENT], CLIENT, 61000),
    ],
)
def test_the_directions_through_nat_pair_at_a_protected_address(protected, address, port):
    receiver = Receiver(Collector(dict.fromkeys(EVERYONE, 0), new_tunnels(PrefixSet(protected))))

    def translated(*ends):
        elements = (8, 4), (7, 2), (12, 4), (11, 2), (225, 4), (227, 2), (226, 4), (228, 2)
        values = zip(elements, (part for end in ends for part in end), strict=True)
        return RECORD | {element: (size, value) for (element, size), value in values}

    inside, public, remote = ("10.0.0.5", 5555), (CLIENT, 61000), (SERVER, 443)
    out, back = receiver.records(
        translated(inside, remote, public, remote), translated(remote, public, remote, inside)
    )
    assert out["source_low"] == back["destination_low"] == number_of(parsed(address))
    assert out["source_port"] == back["destination_port"] == port


@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        ({34: (4, (1).to_bytes(4, "little"))}, 1),
        ({34: (4, (1000).to_bytes(4, "little"))}, 1000),
        ({34: (4, (1024).to_bytes(4, "little"))}, 1024),
        ({34: (4, 65_536)}, 65_536),
        ({305: (4, 500)}, 500),
        ({305: (4, 500), 306: (4, 0)}, 1),
    ],
)
def test_rates_in_records(receiver, fields, rate):
    assert receiver.records(RECORD | fields)["sampling_rate"] == rate


def test_element_305_alone_in_options(receiver):
    options = {149: (4, 1), 305: (4, 2000)}
    receiver.take(message(options_template(options), data(options, number=300)))
    assert receiver.records(RECORD)["sampling_rate"] == 2000


@pytest.mark.parametrize(
    ("field", "rate"),
    [(0, 1), (0x4000 + 100, 100), (0x8000 + 8192, 8192), (0xC000 + 16, 16)]
    + [(rate, rate) for rate in (16_384, 20_000, 32_768, 50_000, 65_535)],
)
def test_v5_rates(receiver, field, rate):
    flow = CLIENT, 40000, SERVER, 443, 6, 2, 1, 60
    assert receiver.take(netflow5(flow, rate=field))["sampling_rate"] == rate


def announcing(fields, rate):
    options = {149: (4, 1), 34: (4, rate)}
    sets = (options_template(options), data(options, number=300)) if rate else ()
    return message(template(fields), *sets)


@pytest.mark.parametrize("other_rate", [None, 1, 64])
def test_routers_behind_a_relay_keep_their_templates_and_rates(receiver, other_rate):
    routers = {1: (RECORD, 1000), 2: (dict(reversed(RECORD.items())) | {7: (2, 9)}, other_rate)}
    for turn in range(4):
        for port, (fields, rate) in routers.items():
            if turn % 2 == 0:
                receiver.take(announcing(fields, rate), port=port)
            (flow,) = receiver.take(message(data(fields)), port=port)
            assert (flow["source_port"], flow["packets"]) == (fields[7][1], 3)
            if rate or turn:  # at first, the second could be the first after a restart
                assert flow["sampling_rate"] == (rate or 1)
    (exporter,) = receiver.collector.exporters.values()
    assert not exporter.faults

    restarted = Receiver()
    restarted.take(message())
    (fresh,) = restarted.collector.exporters.values()
    fresh.restore(json.loads(json.dumps(exporter.saved())))
    for port, (fields, _) in routers.items():
        assert restarted.take(message(data(fields)), port=port)["source_port"] == fields[7][1]


@pytest.mark.parametrize(("port", "domain"), [(2, 0), (2, 7), (1, 7)])
def test_a_relayed_router_without_a_rate_never_takes_its_neighbours(receiver, port, domain):
    plain = RECORD | {7: (2, 9)}
    own = message(template(plain), data(plain), domain=domain)
    sampled = message(data(RECORD))
    batch = batch_of(announcing(RECORD, 1000), sampled, own, sampled, own)
    batch.places["sender_port"] = 1, 1, port, 1, port
    rates = receiver.collector.decode(batch).records["sampling_rate"]
    assert rates.tolist() == [1000, 1, 1000, 1]


def test_a_rate_in_the_settings_goes_by_an_sflow_senders_address():
    receiver = Receiver(Collector({parsed(OTHER_ROUTER): 4096}))
    flows = receiver.take(sflow(FRAME, agent=ROUTER), sender=OTHER_ROUTER)
    assert flows["sampling_rate"].tolist() == [4096]


def test_a_router_that_moves_to_another_port_keeps_its_template_and_rate(receiver):
    receiver.take(announcing(RECORD, 1000), message(data(RECORD)), port=1)
    flows = receiver.take(
        message(data(RECORD | {7: (2, 9)})), messages(RECORD | {7: (2, 8)}), port=2
    )
    assert flows["sampling_rate"].tolist() == [1000, 1000]


def test_a_router_whose_port_changes_between_bursts_is_one_router(receiver):
    for step in range(1, 4):
        records = [RECORD | {7: (2, port)} | times(0, 60 * step) for port in (1, 2)]
        burst = [
            message(template(each), data(each), time=START + 60 * step, sequence=2 * step + index)
            for index, each in enumerate(records)
        ]
        flows = receiver.take(*burst, time=START + 60 * step, port=step)
        assert flows["packets"].tolist() == [3, 3]


def test_rates_that_were_stored_without_ports_still_apply(receiver):
    receiver.take(message())
    (exporter,) = receiver.collector.exporters.values()
    exporter.restore({"streams": [[10, 0, 0]], "templates": [], "rates": [[[10, 0, 0], 512]]})
    assert receiver.records(RECORD)["sampling_rate"] == 512


def test_sflow_goes_by_its_agent_and_its_ingress(receiver):
    assert len(receiver.take(sflow(FRAME), port=1)) == 1
    assert len(receiver.take(sflow(FRAME), port=2, sender="192.0.2.9")) == 1
    assert len(receiver.take(sflow(FRAME, agent=OTHER_ROUTER), port=1)) == 0
    assert len(receiver.take(sflow(ethernet(ip(udp())), source=2), port=1)) == 0


@pytest.mark.parametrize(
    ("counts", "factor"),
    [
        (lambda n, source: (n, 100 * n, 7), 1),
        (lambda n, source: (n, 12_345 * n, 0), 1),
        (lambda n, source: (n, 400 * n, 3 * n + 1000 * source), 4),
        (lambda n, source: (n, 100 * n, 150 * (n // 50) + 1000 * source), 4),
        (lambda n, source: (n, 0, 3 * (2 * n + source)), 4),
        (lambda n, source: (n, 400 * n, n // 100 + 1000 * source), 4),
        (lambda n, source: (n, (400 * n - 9000) % 2**32, (3 * n - 90 * source) % 2**32), 4),
    ],
    ids=["old drops", "bad pool", "drops", "in steps", "of the agent", "by the pool", "wrapping"],
)
def test_samples_that_an_agent_drops_are_allowed_for(receiver, counts, factor):
    datagrams = [
        sflow(FRAME, source=10 + source, counts=[counts(number, source)])
        for number in range(1, 3000)
        for source in (1, 2)
    ]
    expected = 100 * len(datagrams) * factor
    assert volume(receiver.take(*datagrams)) == pytest.approx(expected, rel=0.04)


def flood(place=None, first=0):
    """200 reflectors send 60,000 packets a second, in records of ten seconds."""
    fields = RECORD | {7: (2, 123), 4: (1, 17), 2: (4, 3000), 1: (4, 1_404_000)} | (place or {})
    for end in (10, 20, 30):
        for batch in range(first, first + 200, 20):
            sources = (fields | {8: (4, (11 << 24) + 999 * n)} for n in range(batch, batch + 20))
            yield end, messages(*(each | times(end - 10, end) for each in sources), at=end)


def capture(*feeds):
    sent = [
        (time, index, ip(udp(port, 2055, datagram), sender))
        for sender, port, datagrams in feeds
        for index, (time, datagram) in enumerate(datagrams)
    ]
    return pcap((time, packet) for time, _, packet in sorted(sent))


def through(direction):
    return {61: (1, direction), 10: (4, 1), 14: (4, 2)}


@pytest.mark.parametrize(
    ("second", "packets"),
    [
        ((OTHER_ROUTER, 1, flood(through(0))), 1_800_000),
        ((ROUTER, 2, flood(through(0))), 1_800_000),
        ((ROUTER, 1, flood(through(1))), 1_800_000),
        ((OTHER_ROUTER, 1, flood(through(0), first=200)), 3_600_000),
    ],
    ids=["two routers", "behind a relay", "ingress and egress", "split over two routers"],
)
def test_an_incident_has_each_packet_once(save, second, packets):
    path = save(capture((ROUTER, 1, flood(through(0))), second))
    (incident,) = surgewatch.detect(path, exports=True)
    assert incident.packets == pytest.approx(packets, rel=0.02)


def test_samplers_that_overlap_are_named_with_the_setting_that_settles_it(save, command):
    def samples(agent, network):
        for step in range(200):
            sources = (f"{network}.{step}.{n}.1" for n in range(8))
            frames = (ethernet(ip(udp(123, 4000, 440), source)) for source in sources)
            yield step / 20, sflow(*frames, agent=agent, rate=1000)

    path = save(capture((ROUTER, 1, samples(ROUTER, 11)), (ROUTER, 1, samples(OTHER_ROUTER, 12))))
    _, _, said = command("detect", path, "--exports")
    assert f"{ROUTER} and {OTHER_ROUTER} may overlap" in said
    assert "--count-at" in said
    _, printed, said = command("detect", path, "--exports", "--json", "--count-at", OTHER_ROUTER)
    assert json.loads(printed)["packets"] == pytest.approx(1_600_000, rel=0.05)
    assert "overlap" not in said


def test_samples_that_end_before_the_flags_of_a_healthy_server_are_no_attack(save):
    rng = np.random.default_rng(0)

    def frame():
        client, port = f"198.51.100.{rng.integers(1, 250)}", int(rng.integers(32768, 61000))
        if rng.random() < 0.5:
            return ip(tcp(443, port, payload=int(rng.choice([12, 20, 1460, 1460]))), SERVER, client)
        return ip(tcp(port, 443, payload=int(rng.choice([12, 12, 12, 20, 400]))), client, SERVER)

    datagrams = [
        (step / 5, sflow(*(ethernet(frame()) for _ in range(8)), header_bytes=14 + 20 + 12))
        for step in range(300)
    ]
    assert not list(surgewatch.detect(save(capture((ROUTER, 1, datagrams))), exports=True))
