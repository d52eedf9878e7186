"""What has been read from one feed and waits for the engine, and what happens if it is too much."""

import math
import time
from dataclasses import dataclass
from threading import Event, Lock
from typing import Any, Generic, Protocol, TypeVar

from surgewatch.inputs.live.clock import SteadyClock

Item = TypeVar("Item", covariant=True)

# Of a feed's comfortable load. Up to here the engine samples; beyond it, batches are shed whole.
_MOST_LOAD = 3
_LONGEST_LAG_SECONDS = 1.5


class Feed(Protocol[Item]):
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
class Taken(Generic[Item]):
    items: list[Item]
    overload_rate: int
    """Only one record in so many can be afforded."""
    loss_factor: float
    """What each stands for, since others were dropped on the way."""
    lag_seconds: float


class Backlog(Generic[Item]):
    def __init__(self, feed: Feed[Item], clock: SteadyClock) -> None:
        self.feed, self._clock = feed, clock
        self.received = self.shed = self.kernel_drops = 0
        self.drained_ns = clock.now_ns()
        self._lock = Lock()
        self._items: list[Item] = []
        self._count = self._load = self._lost_before = 0
        self._oldest = self._taken_at = time.monotonic()

    def fill(self, stopping: Event) -> None:
        while not stopping.is_set():
            began_ns = self._clock.now_ns()
            if received := self.feed.receive():
                self._put(*received)
            if self.feed.is_drained:
                self.drained_ns = began_ns

    def _put(self, item: Any, count: int, load: int) -> None:
        with self._lock:
            self.received += count
            if self._load > _MOST_LOAD * self.feed.comfortable:
                self.shed += count
                return
            self._oldest = self._oldest if self._items else time.monotonic()
            self._items.append(item)
            self._count, self._load = self._count + count, self._load + load

    def take(self) -> Taken[Item]:
        self.kernel_drops = self.feed.kernel_drops()
        with self._lock:
            now, items, count, load = time.monotonic(), self._items, self._count, self._load
            if not count:
                self._items = []
                return Taken([], 1, 1, 0)
            self._items, self._count, self._load = [], 0, 0
            lag, lost = now - self._oldest, self.shed + self.kernel_drops - self._lost_before
        # After a long stop, all that was lost in it would make a spike of what is left.
        share = min(_LONGEST_LAG_SECONDS / max(now - self._taken_at, 1e-3), 1)
        self._lost_before, self._taken_at = self._lost_before + lost, now
        overload_rate = math.ceil(load / self.feed.comfortable)
        return Taken(items, overload_rate, 1 + share * max(lost, 0) / count, lag)
