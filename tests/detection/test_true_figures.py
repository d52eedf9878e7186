"""An incident's figures beside the truth, through each kind of feed."""

from dataclasses import replace

import numpy as np
import pytest

from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, IS_AGGREGATE
from surgewatch.core.hashing import new_key
from surgewatch.daemon.counters.link_rates import LinkRates
from surgewatch.daemon.counters.top_targets import TopTargets
from surgewatch.detection.scheduler import Scheduler
from surgewatch.detector import Detector
from surgewatch.report.incident_text import facts_of
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import FlowCache, sampled
from tests.traffic_builders import MODEL, START_NS, Traffic, in_order, incidents_in

SUBNET, HOST = 113 << 8, 113 << 8 | 7


def seconds_of(time):
    return time.timestamp() - START_NS / 1e9


def records(traffic, starts, seconds, pps, source, destination, payload=440):
    """Of flows that last `seconds` from each start, at `pps` each."""
    packets = round(seconds * pps)
    fields = {"packets": packets, "seconds": seconds - 1 / pps, "record_flags": IS_AGGREGATE}
    fields["ip_bytes"], fields["payload_bytes"] = packets * (payload + 28), packets * payload
    traffic.send(starts + seconds, source, destination, **fields)


@pytest.mark.parametrize(("flows", "timeout"), [(1, 60), (20, 60), (5, 5), (1, 1800)])
def test_a_steady_flow_has_its_rate_and_baseline_whatever_the_timeout(flows, timeout):
    traffic, end = Traffic(), max(600, 2.5 * timeout)
    for number, peer in enumerate(traffic.outsiders(flows)):
        starts = np.arange(number * timeout / flows, end, timeout)
        records(traffic, starts, timeout, 500 / flows, (HOST, 50_000), (peer, 4500))
        records(traffic, starts + 0.01, timeout, 500 / flows, (peer, 4500), (HOST, 50_000))
    seen, top, link = traffic.flows(), TopTargets(), LinkRates()
    detector = Detector(MODEL, new_key(0), targets=1024, on_counters=top.add)
    seconds = (seen["arrival_ns"] - START_NS) // 10**9
    for second in range(int(end)):
        link.add(batch := seen[seconds == second])
        assert not detector.add(batch)
        pps, _ = link.close_second(1)
    detector.advance(START_NS + int(end) * 10**9)
    (host,) = (each for each in top.busiest() if each.target == traffic.address(HOST))
    assert (host.pps, host.normal_pps) == pytest.approx((500, 500), rel=0.05)
    assert pps == pytest.approx(1000, rel=0.05)


@pytest.mark.parametrize("timeout", [10, 300, 1800])
def test_long_records_give_one_incident_with_all_packets(timeout):
    traffic, seconds = Traffic(), max(2 * timeout, 120)
    for source in traffic.outsiders(40):
        starts = np.arange(0, seconds, timeout) + traffic.rng.uniform(0, 1)
        records(traffic, starts, timeout, 1000, (source, 123), (HOST, 40_000))
    (incident,) = incidents_in(traffic.flows())
    assert (incident.packets, incident.peak_pps) == pytest.approx((40_000 * seconds, 40_000), 0.02)
    assert (incident.sources, round(incident.peak_seconds)) == (40, timeout)
    assert seconds_of(incident.start) < 2


def test_records_of_a_few_packets_do_not_pile_up_in_the_middle():
    traffic = Traffic()
    times, flow = traffic.times(0, 10, 3000), traffic.rng.integers(10_000, size=30_000)
    traffic.send(times, (traffic.outsiders(10_000)[flow], 123), (HOST, 4000), None, 440)
    (incident,) = incidents_in(FlowCache(15, 60, 1).export(traffic.flows()))
    assert incident.peak_pps == pytest.approx(3000, rel=0.05)


def test_a_sampled_peak_is_not_the_luckiest_second():
    traffic = Traffic()
    traffic.amplification(0, 600, 20, HOST, sampling_rate=1000)
    (incident,) = incidents_in(traffic.flows())
    low, high = incident.ranges["peak_pps"]
    assert 18_000 < low < 20_000 < high < 22_000
    assert incident.peak_seconds > 60
    assert "±" in facts_of(incident)["peak"]


def test_a_pulse_stands_out_of_a_sampled_attack():
    traffic = Traffic()
    traffic.amplification(0, 300, 20, HOST, sampling_rate=1000)
    traffic.amplification(100, 104, 480, HOST, sampling_rate=1000)
    (incident,) = incidents_in(traffic.flows())
    assert incident.peak_pps == pytest.approx(500_000, rel=0.1)


def test_an_early_spike_is_still_the_peak_hours_later():
    traffic = Traffic()
    traffic.amplification(0, 1, 20_000, HOST)
    for start in range(100, 3 * 3600, 100):
        traffic.amplification(start, start + 0.5, 2000, HOST)
    (incident,) = incidents_in(traffic.flows(), targets=1024)
    assert (incident.peak_pps, incident.peak_seconds) == pytest.approx((20_000, 1), rel=0.02)


def test_an_answered_syn_flood_is_the_same_whichever_half_is_exported_first():
    traffic = Traffic()
    traffic.syn_flood(0, 10, 1500, HOST, answered=True)
    cache = FlowCache(5, 60, 0.1, is_two_way=True)
    for each in (cache, replace(cache, is_answer_first=True)):
        (incident,) = incidents_in(each.export(traffic.flows()))
        assert (incident.target, incident.vectors[0].name) == (traffic.address(HOST), "syn_flood")
        assert incident.packets == pytest.approx(15_000, rel=0.02)


@pytest.mark.parametrize(("began", "incidents"), [(FROM_RESPONDER, 0), (FROM_INITIATOR, 1)])
def test_an_archive_that_knows_who_began_is_believed(began, incidents):
    traffic = Traffic()
    traffic.amplification(0, 10, 500, HOST, 53, record_flags=IS_AGGREGATE | began)
    answers = traffic.flows()
    questions = answers.copy()
    for field in ("high", "low", "port"):
        questions[f"source_{field}"] = answers[f"destination_{field}"]
        questions[f"destination_{field}"] = answers[f"source_{field}"]
    questions["record_flags"], questions["ip_bytes"] = IS_AGGREGATE | FROM_INITIATOR, 70
    questions["payload_bytes"] = 42
    questions["end_ns"] += 1000
    flows = in_order(answers, questions) if began == FROM_RESPONDER else answers
    assert len(incidents_in(flows, protect=[traffic.address(HOST)])) == incidents


def test_the_clients_of_a_victim_are_not_among_its_sources():
    traffic = Traffic()
    traffic.web(0, 50, 30, HOST)
    traffic.syn_flood(30, 45, 3000, HOST, sources=1)
    (incident,) = incidents_in(traffic.flows())
    assert (incident.sources, incident.top_sources[0].share) == (1, 1)
    assert incident.packets == pytest.approx(45_000, rel=0.01)


@pytest.mark.parametrize("sources", [489, 20_000])
def test_a_sampled_carpet_counts_each_source_once_and_estimates_the_unseen(sources):
    traffic = Traffic()
    times = traffic.times(0, 20, 50_000)
    ends = traffic.outsiders(len(times), sources), SUBNET + traffic.rng.integers(256, size=10**6)
    traffic.send(times, (ends[0], 123), (ends[1], 4000), None, 440)
    (incident,) = incidents_in(sampled(RandomSource(0), traffic.flows(), 100))
    low, high = incident.ranges.get("sources", (incident.sources,) * 2)
    assert incident.sources <= sources
    assert 0.8 * sources < low <= sources <= high < 1.2 * sources
    assert incident.against_normal[0].pps == pytest.approx(50_000, rel=0.05)


def test_a_pulsed_ipv6_carpet_has_its_true_peak_and_length():
    traffic = Traffic(ipv6=True)
    traffic.web(0, 90, 5, HOST)
    for start in (20, 35, 50):
        times = traffic.times(start, start + 3, 8000)
        hosts = SUBNET + traffic.rng.integers(256, size=len(times))
        traffic.send(times, (traffic.outsiders(len(times), 700), 123), (hosts, 4000), None, 440)
    (incident,) = incidents_in(traffic.flows())
    assert (incident.packets, incident.peak_pps) == pytest.approx((72_000, 8000), rel=0.05)
    assert (seconds_of(incident.start), seconds_of(incident.end)) == pytest.approx((20, 53), abs=1)


def test_a_burst_after_a_calm_has_its_own_start_and_rate():
    traffic = Traffic()
    traffic.amplification(0, 3.4, 4, HOST)
    traffic.amplification(3.6, 3.73, 56_000, HOST)
    (incident,) = incidents_in(traffic.flows())
    assert seconds_of(incident.start) == pytest.approx(3.6, abs=0.01)
    assert incident.peak_pps == pytest.approx(56_000, rel=0.05)
    assert "extrapolated from 130 ms" in facts_of(incident)["peak"]


@pytest.mark.parametrize(("packets", "peak_pps"), [(4000, 200_000), (900, 900)])
def test_a_short_attack_has_one_rate_whatever_else_is_in_the_input(packets, peak_pps):
    traffic = Traffic()
    traffic.amplification(0, 0.02, 50 * packets, HOST)
    (alone,) = incidents_in(traffic.flows())
    traffic.web(0, 30, 5, 99 << 8 | 1)
    (beside,) = incidents_in(traffic.flows())
    assert (alone.peak_pps, alone.severity) == (beside.peak_pps, beside.severity)
    assert alone.peak_pps == pytest.approx(peak_pps, rel=0.02)


def test_sources_and_ports_come_from_all_packets():
    traffic = Traffic()
    for port, rate in ((80, 8800), (443, 1000), (22, 200)):
        times = traffic.times(0, 4, rate)
        traffic.send(times, (traffic.outsiders(len(times)), port), (HOST, 4000), "SA")
    times = traffic.times(0, 4, 100)
    traffic.send(times, (11 << 24 | 5, 80), (HOST, traffic.ports(len(times))), "SA")
    (incident,) = incidents_in(traffic.flows())
    shares = {each.value: each.share for each in incident.top_source_ports}
    assert shares == pytest.approx({"80/tcp": 0.881, "443/tcp": 0.099, "22/tcp": 0.02}, abs=0.005)
    assert incident.top_sources[0].value == "11.0.0.5"
    assert incident.top_source_prefixes[0].value == "11.0.0.0/24"
    assert incident.sources == pytest.approx(40_000, rel=0.03)


def test_a_full_log_keeps_the_volume_and_is_counted():
    traffic = Traffic()
    traffic.syn_flood(0, 2, 100_000, HOST)
    detector = Detector(MODEL, new_key(0), targets=256)
    events = detector.add(traffic.flows()) + detector.finish()
    assert detector.counts.records_not_logged > 100_000
    figures = events[-1].incident.packets, events[-1].incident.peak_pps
    assert figures == pytest.approx((200_000, 100_000), rel=0.02)


def test_the_idle_hours_between_long_records_cost_no_ticks():
    traffic = Traffic()
    records(traffic, np.arange(10) * 86_400.0, 3000, 1, (11 << 24, 4500), (HOST, 4500))
    scheduler, ticks = Scheduler(new_key(0), targets=256), 0
    for tick in scheduler.add(traffic.flows()):
        scheduler.aggregator.close_windows(tick)
        ticks += 1
    assert 10 < ticks < 500


def test_a_surge_that_the_model_comes_to_doubt_keeps_its_packets():
    class Tiring:
        ordinary, windows = MODEL.ordinary, 0

        def log_odds(self, features):
            self.windows += len(features)
            return np.full(features.shape[:2], 10 if self.windows < 5 else -1, np.float32)

    traffic = Traffic()
    traffic.amplification(0, 1, 1, 99 << 8)
    traffic.amplification(20, 40, 2000, HOST)
    (incident,) = incidents_in(traffic.flows(), classifier=Tiring())
    assert incident.packets == pytest.approx(40_000, rel=0.02)


def test_a_carpet_counts_the_hosts_whose_few_flows_look_harmless_alone():
    traffic = Traffic(seed=1)
    traffic.web(0, 70, 5, HOST)
    times = traffic.times(40, 70, 15_000)
    flow = traffic.rng.integers(3 * 256, size=len(times))
    sources, ports = traffic.outsiders(3 * 256)[flow], traffic.ports(3 * 256)[flow]
    traffic.send(times, (sources, 123), (SUBNET + flow % 256, ports), None, 440)
    (incident,) = incidents_in(traffic.flows())
    assert incident.target == "203.0.113.0/24"
    assert incident.packets == pytest.approx(len(times), rel=0.05)
