"""What has been read from one feed and waits for the engine, and what happens if it is too much."""

import math
import time
from collections import deque
from dataclasses import dataclass
from itertools import takewhile
from threading import Event, Lock
from typing import Any, NamedTuple, Protocol

from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.live.clock import SteadyClock

# Of a feed's comfortable load. Up to here the engine samples; beyond it, batches are shed whole.
_MOST_LOAD = 3
_LONGEST_BATCH_SECONDS = 1
"""A batch that is kept stands for those shed in so long at most, or it would make a spike."""
STALL_NS = 3 * NANOSECONDS // 10
"""A feed is read more often than this, even an idle one, unless we are held up."""
_STALLS_KEPT = 256


class Feed[Item](Protocol):
    name: str
    unit: str
    comfortable: int
    is_drained: bool
    """The last call left nothing waiting in the kernel."""
    is_down: bool
    undecoded: int

    def receive(self) -> tuple[Item, int, int] | None: ...
    def kernel_drops(self) -> int: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Taken[Item]:
    items: list[Item]
    overload_rate: int
    """Only one record in so many can be afforded."""
    loss_factor: float
    """What each stands for, since others were dropped on the way."""
    lag_seconds: float


class _Batch(NamedTuple):
    item: Any
    size: int
    load: int


class Backlog[Item]:
    """What is kept stands for what was lost at about the same time, and for nothing else."""

    def __init__(self, feed: Feed[Item], clock: SteadyClock) -> None:
        self.feed, self._clock = feed, clock
        self.received = self.shed = self.kernel_drops = 0
        self.lost_in_stalls = 0
        """Those of the kernel's drops that nothing stands for."""
        self.drained_ns = clock.now_ns()
        self._lock = Lock()
        self._stalls: deque[tuple[int, int]] = deque(maxlen=_STALLS_KEPT)
        self._batches: list[_Batch] = []
        self._offered = self._load = self._lost = 0
        self._stride = 1
        self._oldest = self._newest = time.monotonic()

    def fill(self, stopping: Event) -> None:
        began_ns = self._clock.now_ns()
        while not stopping.is_set():
            received = self.feed.receive()
            drops, now_ns = self.feed.kernel_drops(), self._clock.now_ns()
            with self._lock:
                if now_ns - began_ns > STALL_NS:
                    self._stalls.append((began_ns, now_ns))
                self._count_drops(drops, now_ns)
                if received:
                    self._put(_Batch(*received))
            if self.feed.is_drained:
                self.drained_ns = began_ns
            began_ns = now_ns

    def _count_drops(self, total: int, now_ns: int) -> None:
        dropped, self.kernel_drops = total - self.kernel_drops, total
        # After a stall, the kernel's buffer holds only its beginning, and stays full for a moment.
        if self._stalls and now_ns - self._stalls[-1][1] < STALL_NS:
            self.lost_in_stalls += dropped
        else:
            self._lost += dropped

    def _put(self, batch: _Batch) -> None:
        """A full backlog is thinned evenly, so that what is left covers all of its time."""
        self.received += batch.size
        self._newest = time.monotonic()
        if not self._offered:
            self._oldest = self._newest
        is_due = self._offered % self._stride == 0
        self._offered += 1
        if not is_due:
            self._shed([batch])
            return
        self._batches.append(batch)
        self._load += batch.load
        if self._load > _MOST_LOAD * self.feed.comfortable and len(self._batches) > 1:
            self._shed(self._batches[1::2])
            self._batches, self._stride = self._batches[::2], 2 * self._stride
            self._load = sum(each.load for each in self._batches)

    def _shed(self, batches: list[_Batch]) -> None:
        size = sum(each.size for each in batches)
        self.shed += size
        self._lost += size

    def take(self) -> Taken[Item]:
        with self._lock:
            batches, load, lost = self._batches, self._load, self._lost
            lag, seconds = time.monotonic() - self._oldest, self._newest - self._oldest
            self._batches, self._stride = [], 1
            self._offered = self._load = self._lost = 0
        size = sum(each.size for each in batches)
        if not size:
            return Taken([], 1, 1, 0)
        share = min(len(batches) * _LONGEST_BATCH_SECONDS / max(seconds, 1e-3), 1)
        overload_rate = math.ceil(load / self.feed.comfortable)
        items = [each.item for each in batches]
        return Taken(items, overload_rate, 1 + share * max(lost, 0) / size, lag)

    def stalled_ns(self, since_ns: int, until_ns: int) -> int:
        """For how much of that time the feed was not read."""
        with self._lock:
            recent = takewhile(lambda stall: stall[1] > since_ns, reversed(self._stalls))
            return sum(max(min(end, until_ns) - max(start, since_ns), 0) for start, end in recent)
