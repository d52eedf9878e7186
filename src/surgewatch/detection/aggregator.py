"""One worker's share of the aggregation: records in, counters and closed windows out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, PrefixSet
from surgewatch.core.baseline import Baselines, LongBaselines
from surgewatch.core.clients import Clients
from surgewatch.core.flow import Flows
from surgewatch.core.forensics import LOGGED, LoggedRecords
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Incident
from surgewatch.core.thresholds import Thresholds
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.verdict import SAMPLE, Samples
from surgewatch.detection import (
    baseline_records,
    known_clients,
    long_baseline_records,
    record_log,
    safety_net,
    windows,
)
from surgewatch.detection.baselines import pps_of
from surgewatch.detection.clock import Tick
from surgewatch.detection.counting import count_all
from surgewatch.detection.partitions import Steerings
from surgewatch.detection.state import new_state, with_thresholds
from surgewatch.detection.targets import COUNTERS, SLOTS, ClassCounters
from surgewatch.detection.tick_counters import TickCounters, take_tick_counters
from surgewatch.detection.visits import visits_of
from surgewatch.detection.windows import DUE, HEADER, DueWindows, Headers

_RECORDS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Windows:
    """Closed windows, as plain data. The first three arrays have a row for each."""

    headers: Headers
    counters: ClassCounters
    samples: Samples
    records: LoggedRecords

    @classmethod
    def blank(cls, count: int, records: int) -> Windows:
        return cls(
            np.empty(count, HEADER),
            np.empty((count, CLASSES), COUNTERS),
            np.zeros((count, SLOTS), SAMPLE),
            np.empty(records, LOGGED),
        )

    def __len__(self) -> int:
        return len(self.headers)

    def __getitem__(self, chosen: NDArray[np.intp]) -> Windows:
        rows = self.headers[chosen], self.counters[chosen], self.samples[chosen]
        return Windows(*rows, self.records)

    def records_of(self, number: int) -> LoggedRecords:
        header = self.headers[number]
        return self.records[header["first_record"] :][: header["target"]["window"]["logged"]]

    @cached_property
    def class_pps(self) -> NDArray[np.float64]:
        """[windows, traffic classes]"""
        return np.asarray(pps_of(self.counters, self.headers["span_seconds"][:, None]))


_NO_WINDOWS = Windows.blank(0, 0)


class Aggregator:
    """What it gives for a partition does not depend on which others it holds."""

    def __init__(
        self, key: Key, partitions: Collection[int], targets: int, thresholds: Thresholds
    ) -> None:
        self._state = new_state(key, partitions, targets, thresholds)
        self._due = np.empty(targets, DUE)
        self.totals = self._state.totals[0]

    def add(self, flows: Flows, steerings: Steerings, start: int, end: int, offset_ns: int) -> None:
        for first in range(start, end, _RECORDS_AT_ONCE):
            last = min(first + _RECORDS_AT_ONCE, end)
            self._state = record_log.with_room_for(last - first, self._state)
            visits = visits_of(steerings, first, last, int(self.totals["held_partitions"]))
            count_all(self._state, flows, steerings, visits, offset_ns)

    def reconfigure(self, protected: PrefixSet, thresholds: Thresholds) -> None:
        self._state = with_thresholds(self._state, thresholds)
        safety_net.follow_settings(self._state, protected.ranges)

    def take_counters(self, tick: Tick) -> TickCounters:
        return take_tick_counters(self._state, tick.end_ns)

    def close_windows(self, tick: Tick) -> Windows:
        """Those that are due, as far as the model's time allows. The others stay open."""
        state = self._state
        state.tick_evictions.fill(0)
        due = self._due[: windows.find_due(state, tick.end_ns, tick.is_last, self._due)]
        if not len(due):
            return _NO_WINDOWS
        indexes = _rationed(due)["index"].copy()
        closed = Windows.blank(len(indexes), state.targets["window"]["logged"][indexes].sum())
        arrays = closed.headers, closed.counters, closed.samples, closed.records
        windows.close_for_judging(state, indexes, tick.end_ns, tick.is_last, *arrays)
        return closed

    def learn(self, closed: Windows, log_odds: NDArray[np.float32]) -> None:
        """Call it before the next windows are closed. Suspect ones stay out of the baselines."""
        windows.learn_from_verdicts(
            self._state, closed.headers, closed.counters, closed.samples, log_odds
        )

    def baselines(self, prefix: Prefix | None = None) -> Baselines:
        return baseline_records.baselines_of(self._state, prefix)

    def clients(self, target: Prefix) -> Clients:
        return known_clients.clients_of(self._state, target)

    def restore(self, baselines: Baselines, now_ns: int) -> None:
        baseline_records.restore(self._state, baselines, now_ns)

    def long_baselines(self) -> LongBaselines:
        return long_baseline_records.long_baselines_of(self._state)

    def restore_long(self, kept: LongBaselines) -> None:
        long_baseline_records.restore(self._state, kept)

    def excuse(self, incidents: Sequence[Incident]) -> None:
        long_baseline_records.excuse(self._state, incidents)


def _rationed(due: DueWindows) -> DueWindows:
    """In each partition, half of the turns go to the largest, and half to the longest waiting."""
    budget = tuning.WINDOWS_PER_TICK
    if len(due) <= budget:
        return due
    is_chosen = np.ones(len(due), bool)
    for partition in np.flatnonzero(np.bincount(due["partition"]) > budget):
        own = np.flatnonzero(due["partition"] == partition)
        smaller = own[np.argsort(-due["packets"][own], kind="stable")[budget // 2 :]]
        by_age = smaller[np.argsort(due["opened_ns"][smaller], kind="stable")]
        is_chosen[by_age[budget - budget // 2 :]] = False
    return due[is_chosen]
