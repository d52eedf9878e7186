"""Limits on the total of a prefix, which spans partitions.

Its records are copied to a stand-in address, and one small worker watches those without the model.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Event
from surgewatch.core.thresholds import Surge, Thresholds
from surgewatch.detection.classifier import FixedVerdict
from surgewatch.detection.clock import Clock
from surgewatch.detection.partitions import steerings_of
from surgewatch.detection.totals import STAND_INS, Totals
from surgewatch.detection.worker import Round, Worker, WorkerSettings
from surgewatch.detector.events import EventMaker
from surgewatch.detector.team import Team

_NO_MODEL = FixedVerdict(-10)
_STAND_INS = PrefixSet([STAND_INS])


class TotalsDetector:
    def __init__(self, key: Key, is_live: bool) -> None:
        self._key, self._is_live = key, is_live
        self._totals = Totals([], PrefixSet([]))
        self._worker: Worker | None = None
        """There is none until the first such limit."""

    def reconfigure(self, protected: PrefixSet, thresholds: Thresholds) -> list[Event]:
        limits = [each for each in thresholds.limits if each.per == "total"]
        if not limits and not self._worker:
            return []
        self._totals = Totals(limits, protected, self._totals)
        own = Thresholds(Surge(math.inf, math.inf), tuple(self._totals.limits))
        if self._worker:
            events = self._events_of(self._worker.pause())
            self._worker.reconfigure(_NO_MODEL, _STAND_INS, own)
            return events
        targets = max(2048, 32 << len(limits).bit_length())
        settings = WorkerSettings(_NO_MODEL, self._key, targets, own, tuning.TICK_NS, False, False)
        self._worker = Worker(settings, range(tuning.PARTITIONS))
        self._events = EventMaker(Team([self._worker]), _NO_MODEL, self._is_live, ())
        return []

    def add(self, flows: Flows, clock: Clock) -> list[Event]:
        """`clock` has seen all records, and not only those that a limit counts."""
        if not self._worker or not len(flows):
            return []
        copies = self._totals.copies_of(flows)
        steerings = steerings_of(copies, self._key, _STAND_INS.ranges)
        events = self._events_of(self._worker.add(copies, steerings))
        return events + self.advance(clock.now_ns - clock.offset_ns)

    def advance(self, now_ns: int) -> list[Event]:
        return self._events_of(self._worker.advance(now_ns)) if self._worker else []

    def finish(self) -> list[Event]:
        return self._events_of(self._worker.finish()) if self._worker else []

    def wait_for_feeds(self, lost_ns: list[int]) -> None:
        if self._worker:
            self._events.tracker.wait_for_feeds(lost_ns, self._worker.clock().now_ns)

    def _events_of(self, rounds: Iterator[Round]) -> list[Event]:
        targets = self._totals.targets
        return [
            replace(
                each,
                incident=replace(each.incident, target=targets[each.incident.target]),
                evidence=None,
            )
            for ended in rounds
            for each in self._events.take_up(ended)
        ]
