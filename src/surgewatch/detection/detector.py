"""The detector: batches of flow records and the time go in, events come out."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

import numpy as np

from surgewatch.detection.attribution import findings_of, target_of
from surgewatch.detection.baselines import BusyTarget, baselines_of, busiest, restore
from surgewatch.detection.explanation import reasons_for
from surgewatch.detection.incidents import Change, Incidents
from surgewatch.detection.state import TICK_NS
from surgewatch.detection.tally import Tally
from surgewatch.detection.uses import evidence_of
from surgewatch.detection.watcher import MAX_TARGETS, Watcher, Windows
from surgewatch.jit import Records
from surgewatch.model.traffic_model import Judge
from surgewatch.packets.addresses import Prefixes
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.hashing import Key
from surgewatch.records.evidence import Evidence
from surgewatch.records.incident import Event, Incident

# Updates come soon at first, while the figures still change much.
_FIRST_UPDATE_NS, _UPDATE_NS = NANOSECONDS, 10 * NANOSECONDS
_EXPLAINED_PER_TICK, _EXPLAINED_AT_END = 8, 100
# At each update. Live rules must follow an attack that changes.
_FADING = 0.25


@dataclass(frozen=True)
class DetectorCounts:
    windows_judged: int
    windows_routine: int
    """Never judged, because they held little but transfers that the target took part in."""
    protected_records: int
    windows_over_budget: int
    """Never judged, because more suspect ones took the model's time."""
    windows_too_thin: int
    """Never judged, because sampling left too few packets of what may have been heavy traffic."""
    targets_displaced: int


class Detector:
    """Its incidents do not depend on how the records are cut into batches.

    The one exception: a wrong time on the last record of a batch is believed.
    """

    def __init__(
        self,
        judge: Judge,
        key: Key,
        protected: Prefixes | None = None,
        targets: int = MAX_TARGETS,
        updates: bool = False,
    ) -> None:
        """Without `updates`, it reports a growing incident only when that takes in others, and
        gives reasons only at the end."""
        self._judge, self._updates = judge, updates
        self._watcher = Watcher(key, protected, targets)
        self._incidents = Incidents()
        self._protected = protected.networks if protected else []
        self._started_ns = self._now_ns = 0
        self._reported_ns: dict[str, int] = {}
        self._grown: dict[str, Tally] = {}
        """Since they were last reported."""

    def hashes_of(self, flows: Records) -> Records:
        """The part of `add` that another thread can do beforehand."""
        return self._watcher.hashes_of(flows)

    def add(self, flows: Records, hashes: Records | None = None) -> list[Event]:
        return self._events(self._watcher.add(flows, hashes))

    def advance(self, now_ns: int) -> list[Event]:
        """Tell it the time, when no records have come."""
        return self._events(self._watcher.advance(now_ns))

    def finish(self) -> list[Event]:
        events = self._events(self._watcher.finish())
        return events + self._moved_to(self.now_ns) + self._concluded()

    def baselines(self) -> Records:
        return baselines_of(self._watcher.state)

    def restore(self, baselines: Records) -> None:
        """Call `advance` first, to start the clock."""
        restore(self._watcher.state, baselines)

    def busiest(self, count: int) -> list[BusyTarget]:
        return busiest(self._watcher.state, count)

    @property
    def now_ns(self) -> int:
        return int(self._watcher.clock["now_ns"])

    @property
    def counts(self) -> DetectorCounts:
        clock = self._watcher.clock
        return DetectorCounts(*(int(clock[field.name]) for field in fields(DetectorCounts)))

    def _events(self, ticks: Iterable[Windows]) -> list[Event]:
        events = [event for windows in ticks for event in self._judged(windows)]
        now_ns = self.now_ns
        # Open incidents are gone through once a tick, however small the batches are.
        if not 0 <= now_ns - self._now_ns < TICK_NS:
            events += self._moved_to(now_ns) + self._announced([])
        return events

    def _moved_to(self, now_ns: int) -> list[Event]:
        started_ns = int(self._watcher.clock["started_ns"])
        events = self._concluded() if started_ns != self._started_ns else []
        self._started_ns, self._now_ns = started_ns, now_ns
        return events + self._ended(now_ns)

    def _concluded(self) -> list[Event]:
        """A recording is over."""
        return self._announced(self._incidents.conclude(self._now_ns - TICK_NS)) + self._ended(None)

    def _judged(self, windows: Windows) -> list[Event]:
        events = self._moved_to(windows.now_ns)
        windows.log_odds[:] = log_odds = self._judge.log_odds(windows.features)
        windows.suspect[:] = log_odds[:, 0] > 0
        was_suspect = windows.state.targets["is_suspect"][windows.places]
        for at in np.flatnonzero(was_suspect & ~windows.suspect):
            target = target_of(windows.state.targets[windows.places[at]], self._protected)
            self._incidents.acquit(target, float(log_odds[at, 0]))
        if not windows.suspect.any():
            return events
        findings = findings_of(windows, self._protected)
        return events + self._announced(self._incidents.add(findings, self._started_ns))

    def _announced(self, changes: list[Change]) -> list[Event]:
        due = [change for change in changes if change.is_new or change.absorbed]
        if self._updates:
            self._grown |= {change.tally.id: change.tally for change in changes}
        for change in due:
            for absorbed in change.absorbed:
                del self._reported_ns[absorbed]
                self._grown.pop(absorbed, None)
            self._reported_ns[change.tally.id] = self._now_ns
        due += [
            Change(tally, is_new=False) for tally in self._grown.values() if self._is_due(tally)
        ]
        for change in due:
            self._reported_ns[change.tally.id] = self._now_ns
            self._grown.pop(change.tally.id, None)
        incidents = self._described(
            [change.tally for change in due], _EXPLAINED_PER_TICK, self._updates
        )
        return [
            Event(
                "start" if change.is_new else "update", incident, change.absorbed, evidence=evidence
            )
            for change, (incident, evidence) in zip(due, incidents, strict=True)
        ]

    def _is_due(self, tally: Tally) -> bool:
        reported_ns = self._reported_ns[tally.id]
        pause_ns = min(max(reported_ns - tally.detected_ns, _FIRST_UPDATE_NS), _UPDATE_NS)
        return self._now_ns - reported_ns >= pause_ns

    def _ended(self, now_ns: int | None) -> list[Event]:
        ended = self._incidents.expire(now_ns)
        for tally in ended:
            del self._reported_ns[tally.id]
            self._grown.pop(tally.id, None)
        explained = _EXPLAINED_AT_END if now_ns is None else _EXPLAINED_PER_TICK
        incidents = self._described(ended, explained)
        return [Event("end", incident, evidence=evidence) for incident, evidence in incidents]

    def _described(
        self, tallies: list[Tally], explained: int, with_reasons: bool = True
    ) -> list[tuple[Incident, Evidence | None]]:
        """Reasons and rules cost as much as 200 windows, so only the largest incidents get them."""
        largest = heapq.nlargest(explained, tallies, key=lambda tally: tally.volume.packets)
        evidence = {tally.id: self._evidence(tally) for tally in largest}
        for tally in largest if with_reasons else ():
            tally.reasons = tally.reasons or reasons_for(tally.clearest, self._judge)
        observed_ns = self._now_ns - self._started_ns
        return [(tally.incident(observed_ns), evidence.get(tally.id)) for tally in tallies]

    def _evidence(self, tally: Tally) -> Evidence:
        attack = tally.specimens(_FADING if self._updates else 1)
        if tally.evidence and self._started_ns != self._watcher.clock["started_ns"]:
            return replace(tally.evidence, attack=attack)  # another recording has taken the state
        tally.evidence = evidence_of(
            self._watcher.state, tally.target, attack, tally.windows(), tally.start_ns
        )
        return tally.evidence
