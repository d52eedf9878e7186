"""Surges and limits, under a model that sees no attack."""

import numpy as np
import pytest

from surgewatch.core.addresses import parsed
from surgewatch.core.hashing import new_key
from surgewatch.core.thresholds import Limit, Thresholds
from surgewatch.detector import Detector
from surgewatch.mitigation.policy import Policy
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.views import FlowCache
from tests.traffic_builders import START_NS, Blind, Traffic, incidents_in

HOST, OTHER, PEER = 0x7107, 0x0907, 0x0B000001
_RECORDS = {"is_exported": True, "cache": FlowCache(5, 10, 1), "arrival": "when due"}
VIEWS = {
    "packets": View(),
    "one direction": View(inbound_only=True),
    "1:100": View(sampling_rate=100),
    "records": View(**_RECORDS),
    "records at 1:100": View(True, 100, **_RECORDS),
}


@pytest.fixture(params=["IPv4", "IPv6"])
def traffic(request):
    traffic = Traffic(ipv6=request.param == "IPv6")
    traffic.web(0, 20, 2, OTHER)
    return traffic


def found_in(flows, *limits, **options):
    return incidents_in(flows, classifier=Blind(), thresholds=Thresholds(limits=limits), **options)


def sampled_flood(traffic, start, end, pps, flows=1, port=40_000, payload=1400, **fields):
    times = traffic.times(start, end, pps / 1000)
    source = PEER + traffic.rng.integers(flows, size=len(times)), port
    traffic.send(times, source, (HOST, 5004), payload=payload, sampling_rate=1000, **fields)


@pytest.mark.parametrize("flows", [1, 32])
def test_5_gbit_to_an_idle_host_is_an_incident_for_as_long_as_it_lasts(traffic, flows):
    sampled_flood(traffic, 20, 320, 440_000, flows)
    (incident,) = found_in(traffic.flows())
    assert (incident.target, incident.trigger) == (traffic.address(HOST), "surge")
    assert incident.vectors[0].name == "udp_flood"
    assert (incident.end - incident.start).total_seconds() == pytest.approx(300, abs=1)
    assert incident.packets == pytest.approx(300 * 440_000, rel=0.01)
    assert (incident.detected_at - incident.start).total_seconds() < 1.5


@pytest.mark.parametrize(
    ("flood", "vector"),
    [
        ({"flows": 4, "port": 11211}, ("udp_amplification", "memcached")),
        ({"flags": "S", "payload": 0}, ("syn_flood", None)),
        ({"protocol": 47}, ("other", "gre")),
        ({"flows": 300, "port": 32_000}, ("udp_amplification", "port 32000")),
    ],
)
def test_a_surge_is_named(traffic, flood, vector):
    sampled_flood(traffic, 20, 30, 300_000, **flood)
    (incident,) = found_in(traffic.flows())
    assert [(each.name, each.service) for each in incident.vectors] == [vector]


def test_one_long_record_is_enough(traffic):
    traffic.records(20, 200, 440_000, (PEER, 40_000), (HOST, 5004), every=60, sampling_rate=1000)
    (incident,) = found_in(traffic.flows())
    assert incident.peak_pps == pytest.approx(440_000, rel=0.02)


@pytest.mark.parametrize(("pps", "seconds"), [(70_000, 300), (400_000, 0.2)])
def test_less_traffic_or_a_brief_burst_is_no_surge(traffic, pps, seconds):
    sampled_flood(traffic, 20, 20 + seconds, pps)
    assert found_in(traffic.flows()) == []


def test_a_surge_needs_ten_times_the_usual_peak(traffic):
    sampled_flood(traffic, 0, 100, 150_000)
    sampled_flood(traffic, 30, 60, 900_000)
    assert found_in(traffic.flows()) == []
    sampled_flood(traffic, 80, 100, 4_000_000)
    assert len(found_in(traffic.flows())) == 1


@pytest.mark.parametrize(
    ("flood", "answers", "has_session", "is_surge"),
    [
        ({"flags": "A"}, 0, False, False),
        ({"port": 443}, 0, False, False),
        ({"port": 443, "flows": 3000}, 0, False, True),
        ({}, 400, False, False),
        ({}, 1, False, False),
        ({}, 0, True, False),
    ],
)
def test_a_transfer_is_no_surge_unless_it_has_thousands_of_flows(
    traffic, flood, answers, has_session, is_surge
):
    sampled_flood(traffic, 20, 40, 800_000, **flood)
    times = np.linspace(20.01, 40, answers)
    traffic.send(times, (HOST, 5004), (PEER, 40_000), payload=20, sampling_rate=1000)
    if has_session:
        ends = (PEER, 40_001), (HOST, 5201)
        traffic.send(np.array([19.0]), *ends, "PA", 37)
        traffic.send(np.array([19.1]), *ends[::-1], "PA", 1)
    assert len(found_in(traffic.flows())) == is_surge


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("limit", "target"),
    [
        ({"prefix": parsed("203.0.113.0/24")}, "203.0.113.7"),
        ({"prefix": parsed("203.0.112.0/20"), "per": "total"}, "203.0.112.0/20"),
        ({"per": "total"}, "0.0.0.0/0"),
    ],
)
def test_a_limit_fires_on_legitimate_traffic_above_it_and_not_below(view, limit, target):
    traffic = Traffic()
    traffic.download(0, 40, 2000, HOST)
    flows = traffic.flows()
    flows = VIEWS[view].of(RandomSource(0), flows, flows["destination_port"] == 50_000)

    def found(**rate):
        return found_in(flows, Limit(**limit, **rate), protect=["203.0.0.0/16"], targets=256)

    for rate in ({"pps": 1400}, {"bps": 16e6}):
        (incident,) = found(**rate)
        assert (incident.target, incident.trigger) == (target, "limit")
        assert incident.peak_pps == pytest.approx(2000, rel=0.2)
    assert found(pps=2600, bps=31e6) == []


def test_the_narrowest_limit_holds_for_a_host_and_totals_add_up():
    traffic = Traffic()
    for host in (HOST, HOST + 1, OTHER):
        traffic.download(0, 10, 1000, host)
    limits = [Limit(pps=500), Limit(parsed("203.0.113.7"), pps=5000)]
    limits += [
        Limit(parsed(prefix), "total", pps)
        for prefix, pps in [("203.0.0.0/16", 2400), ("203.0.113.0/24", 2400), ("203.0.9.0/24", 700)]
    ]
    found = found_in(traffic.flows(), *limits, protect=["203.0.0.0/16"])
    expected = {"203.0.113.8", "203.0.9.7", "203.0.0.0/16", "203.0.9.0/24"}
    assert {each.target for each in found} == expected
    assert all(each.start.timestamp() < START_NS / 1e9 + 6 for each in found)


def staggered(traffic, flows, pps, end=400, **fields):
    """Many flows, whose records of a minute come at different moments."""
    for number in range(flows):
        ends = (PEER + 1000 + number, 30_000 + number), (HOST, 27_015)
        start = 20 + 60 * number / flows
        traffic.records(start, end, pps / flows, *ends, every=60, sampling_rate=1000, **fields)


def test_a_download_makes_no_surge_of_a_hosts_other_clients(traffic):
    traffic.records(20, 400, 300_000, (PEER, 443), (HOST, 50_000), every=60, sampling_rate=1000)
    staggered(traffic, 50, 15_000, size=200)
    assert found_in(traffic.flows()) == []


def test_other_flows_neither_hide_a_surge_nor_count_as_part_of_it(traffic):
    traffic.records(20, 380, 300_000, (PEER, 40_000), (HOST, 9), every=60, sampling_rate=1000)
    for number in range(11):
        ends = (PEER + 1 + number, 443), (HOST, 50_000 + number)
        traffic.records(20, 380, 100, *ends, every=60, sampling_rate=1000)
    staggered(traffic, 50, 5000, size=200)
    (incident,) = found_in(traffic.flows())
    assert (incident.sources, incident.packets) == (1, pytest.approx(360 * 300_000, rel=0.01))


def test_a_surge_in_many_staggered_records(traffic):
    staggered(traffic, 32, 440_000)
    (incident,) = found_in(traffic.flows())
    assert incident.peak_pps == pytest.approx(440_000, rel=0.05)


def test_a_crowd_is_no_surge_though_a_few_of_the_hosts_packets_are_seen(traffic):
    traffic.send(np.array([19.0]), (HOST, 443), (PEER, 40_000), "A", sampling_rate=1000)
    sampled_flood(traffic, 20, 40, 300_000, flows=100_000, flags="A", payload=0)
    assert found_in(traffic.flows()) == []


@pytest.mark.parametrize("every", [10, 300])
def test_what_was_there_from_the_start_is_usual_only_while_it_goes_on(traffic, every):
    traffic.records(0, 1500, 500_000, (PEER, 40_000), (HOST, 9), every, sampling_rate=1000)
    traffic.web(0, 1500, 0.2, HOST)
    traffic.records(4000, 4100, 500_000, (PEER, 40_000), (HOST, 9), sampling_rate=1000)
    (incident,) = found_in(traffic.flows())
    assert incident.start.timestamp() == pytest.approx(START_NS / 1e9 + 4000, abs=1)


def test_a_feed_that_begins_long_after_the_watch_brings_no_surge():
    traffic, detector = Traffic(), Detector(Blind(), new_key(0), targets=256)
    traffic.records(60, 900, 160_000, (PEER, 51_820), (HOST, 51_820), every=60)
    assert detector.advance(START_NS) + detector.add(traffic.flows()) + detector.finish() == []


@pytest.mark.parametrize("per", ["host", "total"])
@pytest.mark.parametrize(("rate", "fires"), [({"pps": 210_000}, True), ({"bps": 4e8}, False)])
def test_a_limit_adds_up_records_that_come_at_different_moments(traffic, per, rate, fires):
    traffic.records(20, 400, 200_000, (PEER, 443), (HOST, 50_000), 60, 52, flags="A")
    traffic.records(50, 400, 20_000, (PEER, 443), (HOST, 50_001), 60, 1500)
    assert len(found_in(traffic.flows(), Limit(per=per, **rate))) == fires


def test_a_total_on_a_wide_prefix_leaves_out_what_is_not_protected():
    traffic = Traffic()
    traffic.send(traffic.times(0, 5, 3000), (HOST, 443), (PEER, 50_000), "A", 1400)
    limit = Limit(parsed("0.0.0.0/0"), "total", 1000)
    assert found_in(traffic.flows(), limit, protect=["203.0.0.0/16"]) == []


def test_an_attack_on_top_of_a_backup_has_its_own_incident_and_the_backup_no_black_hole():
    traffic = Traffic()
    traffic.download(0, 30, 2000, HOST)
    traffic.amplification(15, 20, 5000, HOST)
    backup, attack = incidents_in(traffic.flows(), thresholds=Thresholds(limits=(Limit(pps=1000),)))
    assert (backup.trigger, attack.trigger) == ("limit", "model")
    assert attack.packets == pytest.approx(25_000, rel=0.1)
    assert [len(Policy().rules_for(each, ["rtbh"])) for each in (backup, attack)] == [0, 1]


def test_a_record_from_before_the_watch_hides_no_surge_beside_it(traffic):
    traffic.records(-920, 80, 10, (PEER + 1, 40_000), (HOST, 5004), every=1000)
    traffic.records(20, 80, 440_000, (PEER, 40_000), (HOST, 9), every=60)
    assert [each.trigger for each in found_in(traffic.flows())] == ["surge"]


@pytest.mark.parametrize("rest", [5, 20, 40])
def test_a_flows_last_record_is_not_added_to_the_one_before(traffic, rest):
    ends = (PEER, 443), (HOST, 50_000)
    traffic.records(20, 140, 100_000, *ends, every=60, flags="A")
    traffic.records(140, 140 + rest, 100_000, *ends, every=rest, flags="FA")
    assert found_in(traffic.flows(), Limit(pps=110_000)) == []
    assert len(found_in(traffic.flows(), Limit(pps=90_000))) == 1


def test_a_download_over_a_limit_is_no_part_of_the_attack_beside_it():
    traffic = Traffic()
    traffic.download(5, 30, 6000, HOST)
    traffic.web(0, 30, 2, HOST)
    traffic.amplification(15, 25, 5000, HOST)
    *_, attack = incidents_in(traffic.flows(), thresholds=Thresholds(limits=(Limit(pps=1000),)))
    assert [each.name for each in attack.vectors] == ["udp_amplification"]
    assert attack.packets == pytest.approx(50_000, rel=0.1)
