"""A victim's incident depends on its own traffic and its prefix's, and on nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.hashing import new_key
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.detection.partitions import steerings_of
from surgewatch.detector import Detector
from surgewatch.mitigation.policy import Policy
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import FlowCache, sampled
from tests.traffic_builders import MODEL, Traffic, events_in, in_order

HOST, ELSEWHERE = 0x7107, 99 << 24
ALL = np.arange(tuning.PARTITIONS)
VIEWS = {
    "packets": lambda flows: flows,
    "sampled": lambda flows: sampled(RandomSource(0), flows, 20),
    "records": FlowCache(idle=1, active=5, sweep=0.1).export,
}


def attacked(ipv6):
    """A server under two vectors, and a thin carpet on the subnets beside it."""
    traffic = Traffic(ipv6)
    traffic.web(0, 16, 100, HOST)
    traffic.syn_flood(6, 14, 2000, HOST, answered=True)
    traffic.amplification(8, 14, 1000, HOST)
    traffic.syn_flood(2, 14, 4000, lambda count: 0x7400 + traffic.rng.integers(1024, size=count))
    return traffic.flows()


def unrelated(ipv6):
    """Busy servers and a larger flood, in every partition."""
    traffic = Traffic(ipv6, seed=1)
    for subnet in range(16):
        traffic.web(0, 16, 30, ELSEWHERE + (subnet << 8))
    traffic.syn_flood(3, 12, 6000, ELSEWHERE + 5)
    return traffic.flows()


def ended(flows, **options):
    events = events_in(flows, targets=tuning.MAX_TARGETS, **options)
    return [Policy().with_rules(e.incident, e.evidence) for e in events if e.kind == "end"]


@pytest.mark.parametrize(("view", "ipv6"), [*((name, False) for name in VIEWS), ("packets", True)])
def test_traffic_to_unrelated_prefixes_changes_nothing(view, ipv6):
    own, others = VIEWS[view](attacked(ipv6)), VIEWS[view](unrelated(ipv6))
    # How long the input has run is a fact of the victim's too, so both cover the same time.
    first, last = own["arrival_ns"][[0, -1]]
    others = others[(others["arrival_ns"] >= first) & (others["arrival_ns"] <= last)]
    alone, together = ended(own), ended(in_order(own, others))
    assert len(alone) >= 2
    assert len(together) > len(alone)
    assert all(incident in together for incident in alone)


def test_a_flood_that_fills_the_tables_leaves_another_hosts_volume_alone():
    traffic = Traffic()
    traffic.web(0, 8, 200, HOST)
    traffic.syn_flood(4, 8, 1000, HOST, answered=True)
    (alone,) = ended(traffic.flows())
    traffic.syn_flood(2, 8, 100_000, HOST + 1)
    beside = next(each for each in ended(traffic.flows()) if each.target == alone.target)
    assert (beside.packets, beside.peak_pps) == pytest.approx(
        (alone.packets, alone.peak_pps), rel=0.02
    )
    assert beside.vectors[0].name == alone.vectors[0].name


@pytest.mark.parametrize(("targets", "is_live"), [(256, True), (1 << 14, True), (1 << 14, False)])
def test_neither_the_workers_nor_the_batches_change_anything(targets, is_live):
    """With the smaller size, every table overflows. The pause is skipped by some workers only."""
    later = attacked(False)
    later["arrival_ns"] = later["end_ns"] = later["end_ns"] + 200 * 10**9
    flows = in_order(attacked(False), unrelated(False), later)

    def events(**options):
        found = events_in(flows, targets=targets, is_live=is_live, **options)
        return [replace(e, incident=Policy().with_rules(e.incident, e.evidence)) for e in found]

    expected = events()
    assert len(expected) >= 8
    for workers, batch in ((2, 5000), (4, 1 << 16), (16, 1 << 20)):
        assert events(workers=workers, judges_aside=workers < 16, batch=batch) == expected


@pytest.mark.parametrize("ipv6", [False, True])
def test_sixteen_subnets_in_a_row_fill_all_partitions(ipv6):
    traffic = Traffic(ipv6)
    traffic.syn_flood(0, 1, 1000, lambda count: 0x7000 + traffic.rng.integers(4096, size=count))
    steerings = steerings_of(traffic.flows(), new_key(), PrefixSet([]).ranges)
    assert set(steerings["destination_partition"]) == set(ALL)


def test_each_tick_gives_each_targets_counters_whether_or_not_it_is_judged():
    traffic, ticks = Traffic(), []
    traffic.download(0, 3, 1000, HOST)
    traffic.amplification(1, 2, 400, HOST + 1)
    flows = traffic.flows()
    detector = Detector(
        MODEL, new_key(0), PrefixSet(["203.0.0.0/16"]), on_counters=lambda *tick: ticks.append(tick)
    )
    detector.add(flows)
    detector.finish()
    assert [end_ns % tuning.TICK_NS for end_ns, _ in ticks] == [0] * 6
    for end_ns, rows in ticks[1:]:
        own = flows[(flows["arrival_ns"] // tuning.TICK_NS + 1) * tuning.TICK_NS == end_ns]
        own = own[own["destination_low"] & 0xFFFFFFFF == 203 << 24 | HOST]
        (row,) = rows[rows["low"] == own["destination_low"][0]]
        assert (row["packets"].sum(), row["ip_bytes"].sum()) == (len(own), own["ip_bytes"].sum())
    hosts = np.concatenate([rows[rows["level"] == 0] for _, rows in ticks])
    before_admission = tuning.ADMISSION_PACKETS[0] - 1
    assert hosts["packets"][:, TrafficClass.UDP_REFLECTED].sum() == 400 - before_admission
