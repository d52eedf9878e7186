"""From the workers' verdicts to events: incidents with their reasons and evidence."""

from collections.abc import Sequence

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.evidence import Evidence
from surgewatch.core.incident import Event
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.clock import Tick
from surgewatch.detection.explanation import reasons_for
from surgewatch.detection.feature_table import FEATURE_NAMES
from surgewatch.detection.worker import Round
from surgewatch.detector.team import Team
from surgewatch.tracking.evidence import evidence_of
from surgewatch.tracking.open_incident import OpenIncident
from surgewatch.tracking.tracker import Change, Tracker
from surgewatch.tracking.updates import UpdateSchedule

_NAMED_FEATURES = np.dtype([(name, np.float16) for name in FEATURE_NAMES])


class EventMaker:
    def __init__(
        self, team: Team, classifier: Classifier, is_live: bool, interface_names: Sequence[str]
    ) -> None:
        self._team, self._interface_names = team, interface_names
        self._updates = UpdateSchedule() if is_live else None
        self.classifier, self.tracker = classifier, Tracker()

    def take_up(self, ended: Round) -> list[Event]:
        events = []
        for tick in sorted(ended.verdicts, key=lambda each: each.end_ns):
            changes = self.tracker.tick(tick.end_ns, ended.verdicts[tick], tick.offset_ns)
            self._look_after_clients(tick)
            events += self._events_of(changes, tick)
            if tick.is_last:
                events += self._events_of(self.tracker.finish(tick.end_ns, tick.offset_ns), tick)
        return events

    def _look_after_clients(self, tick: Tick) -> None:
        """Each second, see whether the targets of young attacks still answer."""
        now, fraction = divmod(tick.end_ns, NANOSECONDS)
        for incident in self.tracker.open_incidents:
            start = (incident.start_ns + tick.offset_ns) // NANOSECONDS
            is_due = not (fraction or tick.is_last or incident.is_service_down)
            is_due &= now - start < tuning.OUTAGE_WATCH_SECONDS
            is_due &= tick.end_ns - incident.last_verdict_ns < tuning.SUSPECT_TIMEOUT_NS
            if not incident.usage or (is_due and incident.usage.by_service):
                incident.look_after_clients(self._team.clients(incident.target), start, now)
                if incident.is_service_down and self._updates:
                    self._updates.hurry(incident)

    def _events_of(self, changes: list[Change], tick: Tick) -> list[Event]:
        if self._updates:
            due = self._updates.due(changes, tick.end_ns)
        else:
            reported = [each for each in changes if each.kind != "update" or each.absorbed]
            due = [(change, change.kind == "end") for change in reported]
        events = []
        for change, is_detailed in due:
            evidence = self._detail(change.incident, tick) if is_detailed else None
            incident = change.incident.as_incident(self._interface_names)
            events.append(Event(change.kind, incident, change.absorbed, evidence=evidence))
        return events

    def _detail(self, incident: OpenIncident, tick: Tick) -> Evidence:
        """Give an incident its reasons, and gather what its rules are derived from."""
        if incident.explained_log_odds != incident.clearest_log_odds:
            incident.reasons = reasons_for(incident.clearest.features, self.classifier)
            incident.explained_log_odds = incident.clearest_log_odds
        return evidence_of(
            incident,
            incident.take_attack_samples(tuning.SAMPLE_FADING if self._updates else 1),
            self._team.baselines(incident.target),
            self._team.clients(incident.target),
            incident.start_ns + tick.offset_ns,
            np.stack(incident.windows).view(_NAMED_FEATURES)[..., 0],
        )
