"""The stages, joined: batches of flow records and the time go in, events come out.

The model judges one tick's windows on a thread of its own while the next tick is aggregated. Its
verdicts are always taken up before that tick's windows close, so the result is the same.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, PrefixSet
from surgewatch.core.baseline import Baselines, LongBaselines
from surgewatch.core.clients import Clients
from surgewatch.core.evidence import Evidence
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Event, Incident
from surgewatch.core.jit import joined
from surgewatch.core.thresholds import DEFAULT_THRESHOLDS, Surge, Thresholds
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import WindowVerdict
from surgewatch.detection.aggregator import Aggregator, Windows
from surgewatch.detection.classifier import Classifier, FixedVerdict
from surgewatch.detection.clock import Tick
from surgewatch.detection.explanation import reasons_for
from surgewatch.detection.feature_table import FEATURE_NAMES
from surgewatch.detection.features import features_of
from surgewatch.detection.partitions import Steerings
from surgewatch.detection.scans import scanners_in
from surgewatch.detection.scheduler import ONE_WORKER, Assignment, Scheduler
from surgewatch.detection.tick_counters import TickCounters
from surgewatch.detection.totals import STAND_INS, Totals
from surgewatch.detection.verdicts import verdicts_of
from surgewatch.tracking.evidence import evidence_of
from surgewatch.tracking.open_incident import OpenIncident
from surgewatch.tracking.tracker import Change, Tracker
from surgewatch.tracking.updates import UpdateSchedule

_NAMED_FEATURES = np.dtype([(name, np.float16) for name in FEATURE_NAMES])
_Judged = tuple[NDArray[np.float32], list[WindowVerdict]]


@dataclass(frozen=True)
class DetectorCounts:
    protected_records: int
    windows_judged: int
    windows_routine: int
    """Never judged, because they held little but transfers that the target took part in."""
    windows_over_budget: int
    """Never judged, because others took the model's time."""
    windows_too_thin: int
    """Never judged, because sampling left too few packets of what may have been heavy traffic."""
    targets_displaced: int
    records_without_room: int
    """Their targets were not watched, as busier ones filled the table."""
    records_not_logged: int
    """Other records of their windows stand for them in an incident's figures."""
    connections_evicted: int
    scanners: int
    suspects_too_thin: int
    """Targets that looked attacked, on too few samples for an incident."""


class Detector:
    """Its incidents depend neither on the batches nor on which worker holds which partitions.

    The one exception: a wrong time on the last record of a batch is believed.
    """

    def __init__(
        self,
        classifier: Classifier,
        key: Key,
        protected: PrefixSet | None = None,
        *,
        targets: int = tuning.MAX_TARGETS,
        assignment: Assignment = ONE_WORKER,
        is_live: bool = False,
        on_counters: Callable[[int, TickCounters], None] | None = None,
        thresholds: Thresholds = DEFAULT_THRESHOLDS,
        interface_names: Sequence[str] = (),
    ) -> None:
        """Unless it `is_live`, an incident has updates only when it takes in others, and gets its
        reasons and evidence at its end. `on_counters` gets each tick's end and its counters.
        `interface_names` are those that a record's `inside_interface` counts."""
        self._classifier, self._key, self._interface_names = classifier, key, interface_names
        self._scheduler = Scheduler(
            key, protected, targets, assignment, on_counters is not None, thresholds
        )
        self._totals = _TotalsDetector(key, is_live)
        self._totals.reconfigure(protected or PrefixSet([]), thresholds)
        self._scanners: set[tuple[int, int]] = set()
        self.clock = self._scheduler.clock
        self._tracker = Tracker()
        self._updates = UpdateSchedule() if is_live else None
        self._on_counters = on_counters
        self._model_thread = ThreadPoolExecutor(1)
        self._unsettled_tick: Tick | None = None
        self._being_judged: list[tuple[Aggregator, Windows, Future[_Judged]]] = []

    def steerings_of(self, flows: Flows) -> Steerings:
        """The part of `add` that another thread can do beforehand."""
        return self._scheduler.steerings_of(flows)

    def add(self, flows: Flows, steerings: Steerings | None = None) -> list[Event]:
        events = self._run(self._scheduler.add(flows, steerings))
        now_ns = self.clock.now_ns - self.clock.offset_ns
        return events + self._totals.add(flows, now_ns)

    def advance(self, now_ns: int) -> list[Event]:
        """Tell it the time, and get all events up to then."""
        events = self._run(self._scheduler.advance(now_ns)) + self._settle()
        return events + self._totals.advance(now_ns)

    def finish(self) -> list[Event]:
        events = self._run([self.clock.last_tick()])
        return events + self._totals.finish()

    def reconfigure(
        self, classifier: Classifier, protected: PrefixSet, thresholds: Thresholds
    ) -> list[Event]:
        """Baselines and incidents go on."""
        events = self._settle()
        self._classifier = classifier
        self._scheduler.reconfigure(protected, thresholds)
        return events + self._totals.reconfigure(protected, thresholds)

    def wait_for_feeds(self, lost_ns: list[int]) -> None:
        """Keep open the incidents that feeds, last heard at those times, may have carried."""
        self._tracker.wait_for_feeds(lost_ns, self.clock.now_ns)
        self._totals.wait_for_feeds(lost_ns)

    def baselines(self, prefix: Prefix | None = None) -> Baselines:
        first, *others = (each.baselines(prefix) for each in self._scheduler.aggregators)
        return np.concatenate([first, *others]) if others else first

    def clients(self, target: Prefix) -> Clients:
        return joined([each.clients(target) for each in self._scheduler.aggregators])

    def restore(self, baselines: Baselines) -> None:
        """Call `advance` first, to start the clock."""
        for aggregator in self._scheduler.aggregators:
            aggregator.restore(baselines, self.clock.now_ns)

    def long_baselines(self) -> LongBaselines:
        return joined([each.long_baselines() for each in self._scheduler.aggregators])

    def restore_long(self, kept: LongBaselines) -> None:
        self._scheduler.restore_long(kept)

    def excuse(self, incidents: Sequence[Incident]) -> None:
        """Take the traffic of false incidents as usual for their targets, at those times of day."""
        for aggregator in self._scheduler.aggregators:
            aggregator.excuse(incidents)

    @property
    def counts(self) -> DetectorCounts:
        totals = self._scheduler.totals()
        totals.update(
            scanners=len(self._scanners), suspects_too_thin=self._tracker.suspects_too_thin
        )
        return DetectorCounts(*(totals[field.name] for field in fields(DetectorCounts)))

    def _run(self, ticks: Iterable[Tick]) -> list[Event]:
        events = []
        for tick in ticks:
            events += self._settle()
            if self._on_counters:
                for aggregator in self._scheduler.aggregators:
                    self._on_counters(tick.end_ns, aggregator.take_counters(tick))
            self._close_windows(tick)
            if tick.is_last:
                events += self._end_recording(tick)
        return events

    def _end_recording(self, tick: Tick) -> list[Event]:
        events = self._settle()
        while self._scheduler.has_open_windows:  # there is no later tick for them to wait for
            self._close_windows(tick)
            events += self._settle()
        return events + self._events_of(self._tracker.finish(tick.end_ns, tick.offset_ns), tick)

    def _close_windows(self, tick: Tick) -> None:
        self._unsettled_tick = tick
        for aggregator in self._scheduler.aggregators:
            if len(windows := aggregator.close_windows(tick)):
                judging = self._model_thread.submit(self._judge, windows, tick)
                self._being_judged.append((aggregator, windows, judging))

    def _judge(self, windows: Windows, tick: Tick) -> _Judged:
        features = features_of(windows)
        log_odds = self._classifier.log_odds(features)
        if len(self._scanners) < tuning.MAX_SCANNERS:
            self._scanners |= scanners_in(windows, is_calm=log_odds[:, 0] <= 0)
        return verdicts_of(windows, features, log_odds, self._key, tick.offset_ns)

    def _settle(self) -> list[Event]:
        """Give the last tick's verdicts to the baselines and to the tracker."""
        tick, self._unsettled_tick = self._unsettled_tick, None
        if tick is None:
            return []
        verdicts = []
        for aggregator, windows, judging in self._being_judged:
            log_odds, found = judging.result()
            aggregator.learn(windows, log_odds)
            verdicts += found
        self._being_judged = []
        changes = self._tracker.tick(tick.end_ns, verdicts, tick.offset_ns)
        self._look_after_clients(tick)
        return self._events_of(changes, tick)

    def _look_after_clients(self, tick: Tick) -> None:
        """Each second, see whether the targets of young attacks still answer."""
        now, fraction = divmod(tick.end_ns, NANOSECONDS)
        for incident in self._tracker.open_incidents:
            start = (incident.start_ns + tick.offset_ns) // NANOSECONDS
            is_due = not (fraction or tick.is_last or incident.is_service_down)
            is_due &= now - start < tuning.OUTAGE_WATCH_SECONDS
            is_due &= tick.end_ns - incident.last_verdict_ns < tuning.SUSPECT_TIMEOUT_NS
            if not incident.usage or (is_due and incident.usage.by_service):
                incident.look_after_clients(self.clients(incident.target), start, now)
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
            incident.reasons = reasons_for(incident.clearest.features, self._classifier)
            incident.explained_log_odds = incident.clearest_log_odds
        return evidence_of(
            incident,
            incident.take_attack_samples(tuning.SAMPLE_FADING if self._updates else 1),
            self.baselines(incident.target),
            self.clients(incident.target),
            incident.start_ns + tick.offset_ns,
            np.stack(incident.windows).view(_NAMED_FEATURES)[..., 0],
        )


class _TotalsDetector:
    """Watches the stand-ins of prefixes with a limit on their total, without the model."""

    def __init__(self, key: Key, is_live: bool) -> None:
        self._key, self._is_live = key, is_live
        self._totals = Totals([], PrefixSet([]))
        self._detector: Detector | None = None
        """There is none until the first such limit."""

    def reconfigure(self, protected: PrefixSet, thresholds: Thresholds) -> list[Event]:
        limits = [each for each in thresholds.limits if each.per == "total"]
        if not limits and not self._detector:
            return []
        self._totals = Totals(limits, protected, self._totals)
        stand_ins = PrefixSet([STAND_INS])
        own = Thresholds(Surge(math.inf, math.inf), tuple(self._totals.limits))
        if self._detector:
            return self._named(self._detector.reconfigure(FixedVerdict(-10), stand_ins, own))
        self._detector = Detector(
            FixedVerdict(-10),
            self._key,
            stand_ins,
            targets=max(2048, 32 << len(limits).bit_length()),
            is_live=self._is_live,
            thresholds=own,
        )
        return []

    def add(self, flows: Flows, now_ns: int) -> list[Event]:
        if not self._detector or not len(flows):
            return []
        return self._named(self._detector.add(self._totals.copies_of(flows))) + self.advance(now_ns)

    def advance(self, now_ns: int) -> list[Event]:
        return self._named(self._detector.advance(now_ns)) if self._detector else []

    def finish(self) -> list[Event]:
        return self._named(self._detector.finish()) if self._detector else []

    def wait_for_feeds(self, lost_ns: list[int]) -> None:
        if self._detector:
            self._detector.wait_for_feeds(lost_ns)

    def _named(self, events: list[Event]) -> list[Event]:
        targets = self._totals.targets
        return [
            replace(
                each,
                incident=replace(each.incident, target=targets[each.incident.target]),
                evidence=None,
            )
            for each in events
        ]
