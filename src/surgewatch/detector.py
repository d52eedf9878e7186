"""The detector: batches of flow records and the time go in, events come out."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.evidence import Evidence
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Event, Incident
from surgewatch.core.jit import Records
from surgewatch.detection.aggregator import Aggregator, Windows
from surgewatch.detection.baselines import BusyTarget, baselines_of, busiest, restore
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.service_profile import evidence_of
from surgewatch.tracking.attribution import target_of, verdicts_of
from surgewatch.tracking.explanation import reasons_for
from surgewatch.tracking.open_incident import OpenIncident
from surgewatch.tracking.tracker import Change, Tracker

_EXPLAINED_PER_TICK = 8
_EXPLAINED_AT_END = 100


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
        classifier: Classifier,
        key: Key,
        protected: PrefixSet | None = None,
        targets: int = tuning.MAX_TARGETS,
        updates: bool = False,
    ) -> None:
        """Without `updates`, it reports a growing incident only when that takes in others, and
        gives reasons only at the end."""
        self._classifier, self._updates = classifier, updates
        self._aggregator = Aggregator(key, protected, targets)
        self._incidents = Tracker()
        self._protected = protected.networks if protected else []
        self._started_ns = self._now_ns = 0
        self._reported_ns: dict[str, int] = {}
        self._grown: dict[str, OpenIncident] = {}
        """Since they were last reported."""

    def hashes_of(self, flows: Records) -> Records:
        """The part of `add` that another thread can do beforehand."""
        return self._aggregator.hashes_of(flows)

    def add(self, flows: Records, hashes: Records | None = None) -> list[Event]:
        return self._events(self._aggregator.add(flows, hashes))

    def advance(self, now_ns: int) -> list[Event]:
        """Tell it the time, when no records have come."""
        return self._events(self._aggregator.advance(now_ns))

    def finish(self) -> list[Event]:
        events = self._events(self._aggregator.finish())
        return events + self._moved_to(self.now_ns) + self._concluded()

    def baselines(self) -> Records:
        return baselines_of(self._aggregator.state)

    def restore(self, baselines: Records) -> None:
        """Call `advance` first, to start the clock."""
        restore(self._aggregator.state, baselines)

    def busiest(self, count: int) -> list[BusyTarget]:
        return busiest(self._aggregator.state, count)

    @property
    def now_ns(self) -> int:
        return int(self._aggregator.clock["now_ns"])

    @property
    def counts(self) -> DetectorCounts:
        clock = self._aggregator.clock
        return DetectorCounts(*(int(clock[field.name]) for field in fields(DetectorCounts)))

    def _events(self, ticks: Iterable[Windows]) -> list[Event]:
        events = [event for windows in ticks for event in self._judged(windows)]
        now_ns = self.now_ns
        # Open incidents are gone through once a tick, however small the batches are.
        if not 0 <= now_ns - self._now_ns < tuning.TICK_NS:
            events += self._moved_to(now_ns) + self._announced([])
        return events

    def _moved_to(self, now_ns: int) -> list[Event]:
        started_ns = int(self._aggregator.clock["started_ns"])
        events = self._concluded() if started_ns != self._started_ns else []
        self._started_ns, self._now_ns = started_ns, now_ns
        return events + self._ended(now_ns)

    def _concluded(self) -> list[Event]:
        """A recording is over."""
        return self._announced(
            self._incidents.conclude(self._now_ns - tuning.TICK_NS)
        ) + self._ended(None)

    def _judged(self, windows: Windows) -> list[Event]:
        events = self._moved_to(windows.now_ns)
        windows.log_odds[:] = log_odds = self._classifier.log_odds(windows.features)
        windows.suspect[:] = log_odds[:, 0] > 0
        was_suspect = windows.state.targets["is_suspect"][windows.indexes]
        for at in np.flatnonzero(was_suspect & ~windows.suspect):
            target = target_of(windows.state.targets[windows.indexes[at]], self._protected)
            self._incidents.lower_score(target, float(log_odds[at, 0]))
        if not windows.suspect.any():
            return events
        verdicts = verdicts_of(windows, self._protected)
        return events + self._announced(self._incidents.add(verdicts, self._started_ns))

    def _announced(self, changes: list[Change]) -> list[Event]:
        due = [change for change in changes if change.is_new or change.absorbed]
        if self._updates:
            self._grown |= {change.open_incident.id: change.open_incident for change in changes}
        for change in due:
            for absorbed in change.absorbed:
                del self._reported_ns[absorbed]
                self._grown.pop(absorbed, None)
            self._reported_ns[change.open_incident.id] = self._now_ns
        due += [
            Change(open_incident, is_new=False)
            for open_incident in self._grown.values()
            if self._is_due(open_incident)
        ]
        for change in due:
            self._reported_ns[change.open_incident.id] = self._now_ns
            self._grown.pop(change.open_incident.id, None)
        incidents = self._described(
            [change.open_incident for change in due], _EXPLAINED_PER_TICK, self._updates
        )
        return [
            Event(
                "start" if change.is_new else "update", incident, change.absorbed, evidence=evidence
            )
            for change, (incident, evidence) in zip(due, incidents, strict=True)
        ]

    def _is_due(self, open_incident: OpenIncident) -> bool:
        reported_ns = self._reported_ns[open_incident.id]
        pause_ns = min(
            max(reported_ns - open_incident.detected_ns, tuning.FIRST_UPDATE_NS), tuning.UPDATE_NS
        )
        return self._now_ns - reported_ns >= pause_ns

    def _ended(self, now_ns: int | None) -> list[Event]:
        ended = self._incidents.expire(now_ns)
        for open_incident in ended:
            del self._reported_ns[open_incident.id]
            self._grown.pop(open_incident.id, None)
        explained = _EXPLAINED_AT_END if now_ns is None else _EXPLAINED_PER_TICK
        incidents = self._described(ended, explained)
        return [Event("end", incident, evidence=evidence) for incident, evidence in incidents]

    def _described(
        self, open_incidents: list[OpenIncident], explained: int, with_reasons: bool = True
    ) -> list[tuple[Incident, Evidence | None]]:
        """Reasons and rules cost as much as 200 windows, so only the largest incidents get them."""
        largest = heapq.nlargest(
            explained, open_incidents, key=lambda open_incident: open_incident.volume.packets
        )
        evidence = {open_incident.id: self._evidence(open_incident) for open_incident in largest}
        for open_incident in largest if with_reasons else ():
            open_incident.reasons = open_incident.reasons or reasons_for(
                open_incident.clearest, self._classifier
            )
        observed_ns = self._now_ns - self._started_ns
        return [
            (open_incident.incident(observed_ns), evidence.get(open_incident.id))
            for open_incident in open_incidents
        ]

    def _evidence(self, open_incident: OpenIncident) -> Evidence:
        attack = open_incident.attack_samples(tuning.SAMPLE_FADING if self._updates else 1)
        if open_incident.evidence and self._started_ns != self._aggregator.clock["started_ns"]:
            return replace(
                open_incident.evidence, attack=attack
            )  # another recording has taken the state
        open_incident.evidence = evidence_of(
            self._aggregator.state,
            open_incident.target,
            attack,
            open_incident.windows(),
            open_incident.start_ns,
        )
        return open_incident.evidence
