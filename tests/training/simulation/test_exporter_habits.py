"""The simulated routers show each habit, and the collector's own code undoes it."""

from dataclasses import replace

import numpy as np
import pytest

from surgewatch.core.flow import FLOW, IS_AGGREGATE
from surgewatch.core.packet import ACK, FLAGS_UNKNOWN, TCP
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import START_NS, FlowCache, without_flags

PLAIN = FlowCache(idle=5, active=10, sweep=0.1)


def conversations():
    """Twenty clients each exchange 20 packets a second with a server, for 95 s."""
    flows = np.zeros(38_000, FLOW)
    index = np.arange(len(flows))
    flows["arrival_ns"] = flows["end_ns"] = START_NS + index * 2_500_000
    client, is_answer = 100 + index // 2 % 20, index % 2 == 1
    flows["source_low"] = np.where(is_answer, 7, client)
    flows["destination_low"] = np.where(is_answer, client, 7)
    flows["source_port"] = flows["destination_port"] = 179
    flows["protocol"], flows["flags"], flows["tcp_window"] = TCP, ACK, 500
    flows["packets"], flows["sampling_rate"], flows["ip_bytes"] = 1, 1, 52
    return flows


@pytest.mark.parametrize(
    ("habit", "times_over", "longest"),
    [
        ({"counters": "start kept"}, 1, 95),
        ({"counters": "totals"}, 5.7, 95),
        ({"counters": "totals", "is_two_way": True}, 5.7, 95),
        ({"meters_egress": True}, 2, 10),
        ({"next_router": FlowCache(15, 60, 1, clock_error=-0.7)}, 2, 60),
    ],
)
def test_a_habit_shows_and_is_undone(habit, times_over, longest):
    cache, packets = replace(PLAIN, **habit), conversations()
    sent, counted = cache.observe(packets)["flow"], cache.export(packets)
    assert sent["packets"].sum() / len(packets) == pytest.approx(times_over, rel=0.02)
    assert sent["seconds"].max() == pytest.approx(longest, rel=0.02)
    assert counted["packets"].sum() == pytest.approx(len(packets), rel=0.02)
    assert counted["seconds"].max() <= 10


def test_random_routers_count_each_packet_once():
    random, packets = RandomSource(1), conversations()
    caches = [FlowCache.random(random) for _ in range(150)]
    assert max(cache.active for cache in caches) > 1000
    for cache in [each for each in caches if each.next_router]:
        assert cache.export(packets)["packets"].sum() == pytest.approx(len(packets), rel=0.05)


def test_the_answer_can_come_first():
    records = replace(PLAIN, is_two_way=True, is_answer_first=True).export(conversations())
    assert (records["source_low"][::2] == 7).all()


def test_samples_can_lose_their_flags():
    fields = ["flags", "tcp_window", "record_flags", "payload_bytes"]
    assert without_flags(conversations())[fields][0].item() == (
        0,
        0,
        FLAGS_UNKNOWN | IS_AGGREGATE,
        0,
    )
