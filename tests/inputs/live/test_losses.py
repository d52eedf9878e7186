"""What is lost in a stall or in overload, and which records stand for it."""

from threading import Event

import numpy as np
import pytest

from surgewatch.core.flow import FLOW
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.live import feeds
from surgewatch.inputs.netflow.collector import Collector

MILLISECOND = 10**6


class Clock:
    time_ns = 0

    def now_ns(self):
        return self.time_ns

    def restamp(self, flows):
        pass


class Feed:
    name, unit, comfortable, is_down, undecoded = "feed", "packets", 1000, False, 0
    is_drained, drops = False, 0

    def kernel_drops(self):
        return self.drops


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setattr(feeds, "SteadyClock", Clock)
    return lambda listeners, rings: feeds.LiveInput(
        [Feed() for _ in range(listeners)], [Feed() for _ in range(rings)], Collector({})
    )


def play(live_input, backlog, reads):
    """Each read has its time, its packets' times, both in milliseconds, and the new drops."""
    stopping, feed, reads = Event(), backlog.feed, list(reads)

    def receive():
        at, times, drops = reads.pop(0)
        live_input.clock.time_ns, feed.drops = at * MILLISECOND, feed.drops + drops
        feed.is_drained = not times
        if not reads:
            stopping.set()
        flows = np.zeros(len(times), FLOW)
        flows["arrival_ns"] = flows["end_ns"] = np.array(times) * MILLISECOND
        flows["packets"] = flows["sampling_rate"] = 1
        return (flows, len(times), len(times)) if times else None

    feed.receive = receive
    backlog.fill(stopping)


def packets_by_second(live_input):
    flows = np.concatenate(list(live_input.batches()))
    assert (flows["arrival_ns"] == flows["end_ns"]).all()
    return np.bincount(flows["end_ns"] // NANOSECONDS, flows["sampling_rate"]).tolist()


def test_what_a_stall_lost_is_counted_and_piled_on_nothing(live):
    live_input = live(0, 1)
    (backlog,) = live_input.backlogs
    before, after = range(0, 1000, 10), range(5000, 6000, 10)
    reads = [(5000, before[:50], 398), (5001, before[50:], 2), *((t + 2, [t], 0) for t in after)]
    play(live_input, backlog, reads)
    assert packets_by_second(live_input) == [100, 0, 0, 0, 0, 100]
    assert backlog.kernel_drops == backlog.lost_in_stalls == 400


def test_steady_drops_are_made_up_for(live):
    live_input = live(0, 1)
    play(live_input, live_input.backlogs[0], [(t, [t], 3) for t in range(0, 2000, 10)])
    assert packets_by_second(live_input) == [400, 400]


def test_a_backlog_that_overflows_covers_all_of_its_time(live):
    live_input = live(0, 1)
    (backlog,) = live_input.backlogs
    play(live_input, backlog, [(t, [t] * 10, 0) for t in range(0, 5000, 2)])
    assert backlog.shed > 20_000
    assert packets_by_second(live_input) == pytest.approx([5000] * 5, rel=0.4)


def test_after_a_stall_every_feed_keeps_its_own_times(live):
    live_input = live(1, 1)
    live_input._exported = lambda: iter(live_input.backlogs[0].take().items)
    for backlog in live_input.backlogs:
        live_input.clock.time_ns = 0
        play(live_input, backlog, [(5100, range(0, 5000, 100), 0), (5101, [], 0)])
    assert packets_by_second(live_input) == [20] * 5


def test_only_time_spent_listening_is_silence(live):
    live_input = live(1, 0)
    reads = [(t, [], 0) for t in (*range(100, 1001, 100), *range(9000, 10_101, 100))]
    play(live_input, live_input.backlogs[0], reads)
    assert live_input.silence_ns(0) == 0  # nothing has been given out yet
    assert not list(live_input.batches())
    assert live_input.silence_ns(0) / NANOSECONDS == pytest.approx(2, abs=0.05)
