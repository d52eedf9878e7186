"""Feeds the aggregators tick by tick. Training and detection both come through here."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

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

Assignment = Sequence[Collection[int]]
"""The partitions of each worker."""
ONE_WORKER: Assignment = (range(tuning.PARTITIONS),)


class Scheduler:
    """At each tick that it yields, the caller closes the windows of all its aggregators."""

    def __init__(
        self,
        key: Key,
        protected: PrefixSet | None = None,
        targets: int = tuning.MAX_TARGETS,
        assignment: Assignment = ONE_WORKER,
        gives_counters: bool = False,
        thresholds: Thresholds = DEFAULT_THRESHOLDS,
    ) -> None:
        """Idle time is skipped, but if it `gives_counters`, not while long records are held."""
        self._gives_counters = gives_counters
        self._key, self._thresholds = key, thresholds
        self._protected = protected or PrefixSet([])
        self._targets = targets
        self._assignment = assignment
        self._restored: LongBaselines = np.empty(0, LONG_BASELINE)
        self.clock = Clock()
        self.aggregators = self._new_aggregators()
        self._earlier_totals: Counter[str] = Counter()

    def _new_aggregators(self) -> list[Aggregator]:
        return [
            Aggregator(self._key, own, self._targets, self._thresholds) for own in self._assignment
        ]

    def reconfigure(self, protected: PrefixSet, thresholds: Thresholds) -> None:
        self._protected, self._thresholds = protected, thresholds
        for aggregator in self.aggregators:
            aggregator.reconfigure(protected, thresholds)

    def restore_long(self, kept: LongBaselines) -> None:
        """They also hold for any later recording."""
        self._restored = kept
        for aggregator in self.aggregators:
            aggregator.restore_long(kept)

    def steerings_of(self, flows: Flows) -> Steerings:
        return steerings_of(flows, self._key, self._protected.ranges)

    def add(self, flows: Flows, steerings: Steerings | None = None) -> Iterator[Tick]:
        steerings = self.steerings_of(flows) if steerings is None else steerings
        start = 0
        while start < len(flows):
            end = self.clock.stamp(steerings, start)
            for aggregator in self.aggregators if end > start else ():
                if not aggregator.totals["first_record_ns"]:
                    aggregator.totals["first_record_ns"] = steerings["time_ns"][start]
                aggregator.add(flows, steerings, start, end, self.clock.offset_ns)
            if end < len(flows):
                yield from self.advance(int(steerings["time_ns"][end]))
            start = end

    def advance(self, input_ns: int) -> Iterator[Tick]:
        clock = self.clock
        if clock.has_restarted(input_ns):
            yield clock.last_tick()
            clock.restart(input_ns)
            self._earlier_totals = self.totals()
            self.aggregators = self._new_aggregators()
            self.restore_long(self._restored)
        for tick in clock.move_to(input_ns):
            yield tick
            if not self.has_open_windows and not self._has_counters_after(tick):
                clock.skip_toward(input_ns)
        for aggregator in self.aggregators:
            aggregator.totals["started_ns"] = clock.started_ns

    def _has_counters_after(self, tick: Tick) -> bool:
        return self._gives_counters and any(
            each.totals["held_until_ns"] > tick.end_ns for each in self.aggregators
        )

    @property
    def has_open_windows(self) -> bool:
        return any(aggregator.totals["open_windows"] for aggregator in self.aggregators)

    def totals(self) -> Counter[str]:
        totals = self._earlier_totals.copy()
        for aggregator in self.aggregators:
            totals.update(
                dict(zip(aggregator.totals.dtype.names, aggregator.totals.item(), strict=True))
            )
        return totals
