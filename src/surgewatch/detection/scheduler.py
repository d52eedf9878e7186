"""Feeds an aggregator tick by tick. Training and detection both come through here."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.baseline import LONG_BASELINE, LongBaselines
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import Key
from surgewatch.core.thresholds import DEFAULT_THRESHOLDS, Thresholds
from surgewatch.detection.aggregator import Aggregator
from surgewatch.detection.clock import Clock, Tick
from surgewatch.detection.partitions import Steerings, steerings_of


class Scheduler:
    """At each tick that it yields, the caller closes the windows of its aggregator."""

    def __init__(
        self,
        key: Key,
        targets: int = tuning.MAX_TARGETS,
        partitions: Collection[int] = range(tuning.PARTITIONS),
        gives_counters: bool = False,
        thresholds: Thresholds = DEFAULT_THRESHOLDS,
    ) -> None:
        """Idle time is skipped, but if it `gives_counters`, not while long records are held."""
        self._gives_counters = gives_counters
        self._key, self._thresholds = key, thresholds
        self._targets, self._partitions = targets, partitions
        self._restored: LongBaselines = np.empty(0, LONG_BASELINE)
        self.clock = Clock()
        self.aggregator = self._new_aggregator()
        self._earlier_totals: Counter[str] = Counter()

    def _new_aggregator(self) -> Aggregator:
        return Aggregator(self._key, self._partitions, self._targets, self._thresholds)

    def reconfigure(self, protected: PrefixSet, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self.aggregator.reconfigure(protected, thresholds)

    def restore_long(self, kept: LongBaselines) -> None:
        """They also hold for any later recording."""
        self._restored = kept
        self.aggregator.restore_long(kept)

    def add(self, flows: Flows, steerings: Steerings | None = None) -> Iterator[Tick]:
        """Without `steerings`, all addresses are protected."""
        if steerings is None:
            steerings = steerings_of(flows, self._key, PrefixSet([]).ranges)
        start = 0
        while start < len(flows):
            end = self.clock.stamp(steerings, start)
            if end > start:
                if not self.aggregator.totals["first_record_ns"]:
                    self.aggregator.totals["first_record_ns"] = steerings["time_ns"][start]
                self.aggregator.add(flows, steerings, start, end, self.clock.offset_ns)
            if end < len(flows):
                yield from self.advance(int(steerings["time_ns"][end]))
            start = end

    def advance(self, input_ns: int) -> Iterator[Tick]:
        clock = self.clock
        if clock.has_restarted(input_ns):
            yield clock.last_tick()
            clock.restart(input_ns)
            self._earlier_totals = self.totals()
            self.aggregator = self._new_aggregator()
            self.restore_long(self._restored)
        totals = self.aggregator.totals
        for tick in clock.move_to(input_ns):
            yield tick
            has_counters = self._gives_counters and totals["held_until_ns"] > tick.end_ns
            if not totals["open_windows"] and not has_counters:
                clock.skip_toward(input_ns)
        totals["started_ns"] = clock.started_ns

    def totals(self) -> Counter[str]:
        own = self.aggregator.totals
        return self._earlier_totals + Counter(dict(zip(own.dtype.names, own.item(), strict=True)))
