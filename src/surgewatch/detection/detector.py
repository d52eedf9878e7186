"""The detector: batches of flow records and the time go in, events come out."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from surgewatch.detection.attribution import findings_of, target_of
from surgewatch.detection.incidents import Change, Incidents
from surgewatch.detection.tally import Tally
from surgewatch.detection.watcher import MAX_TARGETS, Watcher, Windows
from surgewatch.jit import Records
from surgewatch.model.traffic_model import Judge
from surgewatch.packets.addresses import Prefixes
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.hashing import Key
from surgewatch.records.incident import Event, Incident

_UPDATE_NS = 60 * NANOSECONDS
_SHORT_INPUT_NS = 2 * NANOSECONDS


@dataclass(frozen=True)
class DetectorCounts:
    windows_judged: int
    windows_over_budget: int
    """Never judged, because more suspect ones took the model's time."""
    windows_too_thin: int
    """Never judged, because sampling left too few packets of what may have been heavy traffic."""
    targets_displaced: int


class Detector:
    """Its incidents do not depend on how the records are cut into batches."""

    def __init__(
        self, judge: Judge, key: Key, protected: Prefixes | None = None, targets: int = MAX_TARGETS
    ) -> None:
        self._judge = judge
        self._watcher = Watcher(key, protected, targets)
        self._incidents = Incidents()
        self._windows_judged = 0
        self._reported_ns: dict[str, int] = {}

    def add(self, flows: Records) -> list[Event]:
        return self._events(self._watcher.add(flows))

    def advance(self, now_ns: int) -> list[Event]:
        """Tell it the time, when no records have come."""
        return self._events(self._watcher.advance(now_ns))

    def finish(self) -> list[Event]:
        events, clock = self._events(self._watcher.finish()), self._watcher.clock
        if clock["now_ns"] - clock["started_ns"] < _SHORT_INPUT_NS:
            events += self._announced(self._incidents.conclude(), int(clock["now_ns"]))
        return events + self._ended(None)

    @property
    def counts(self) -> DetectorCounts:
        names = ("windows_over_budget", "windows_too_thin", "targets_displaced")
        return DetectorCounts(self._windows_judged, *(int(self._watcher.clock[n]) for n in names))

    def _events(self, ticks: Iterable[Windows]) -> list[Event]:
        events = [event for windows in ticks for event in self._judged(windows)]
        return events + self._ended(int(self._watcher.clock["now_ns"]))

    def _judged(self, windows: Windows) -> list[Event]:
        events = self._ended(windows.now_ns)
        log_odds = self._judge.log_odds(windows.features)
        self._windows_judged += len(log_odds)
        windows.suspect[:] = log_odds[:, 0] > 0
        was_suspect = windows.state.targets["is_suspect"][windows.places]
        for at in np.flatnonzero(was_suspect & ~windows.suspect):
            target = target_of(windows.state.targets[windows.places[at]])
            self._incidents.acquit(target, float(log_odds[at, 0]))
        if not windows.suspect.any():
            return events
        findings = findings_of(windows, log_odds, np.flatnonzero(windows.suspect))
        changes = self._incidents.add(findings, int(self._watcher.clock["started_ns"]))
        return events + self._announced(changes, windows.now_ns)

    def _announced(self, changes: list[Change], now_ns: int) -> list[Event]:
        events = []
        for change in changes:
            reported = self._reported_ns.get(change.tally.id, 0)
            if change.is_new or change.absorbed or now_ns - reported >= _UPDATE_NS:
                for absorbed in change.absorbed:
                    del self._reported_ns[absorbed]
                self._reported_ns[change.tally.id] = now_ns
                incident = self._incident(change.tally, now_ns)
                events.append(
                    Event("start" if change.is_new else "update", incident, change.absorbed)
                )
        return events

    def _ended(self, now_ns: int | None) -> list[Event]:
        ended = self._incidents.expire(now_ns)
        for tally in ended:
            del self._reported_ns[tally.id]
        now_ns = int(self._watcher.clock["now_ns"])
        return [Event("end", self._incident(tally, max(now_ns, tally.end_ns))) for tally in ended]

    def _incident(self, tally: Tally, now_ns: int) -> Incident:
        return tally.incident(self._judge, now_ns - int(self._watcher.clock["started_ns"]))
