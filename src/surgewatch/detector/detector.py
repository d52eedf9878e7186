"""The detector: its workers, and what is made of their verdicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, PrefixSet
from surgewatch.core.baseline import Baselines, LongBaselines
from surgewatch.core.clients import Clients
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Event, Incident
from surgewatch.core.jit import joined
from surgewatch.core.thresholds import DEFAULT_THRESHOLDS, Thresholds
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.clock import Clock
from surgewatch.detection.partitions import Steerings, steerings_of
from surgewatch.detection.tick_counters import TickCounters
from surgewatch.detection.worker import Round, Worker, WorkerSettings
from surgewatch.detector.events import EventMaker
from surgewatch.detector.team import Team, partitions_of
from surgewatch.detector.totals import TotalsDetector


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
    """Its incidents depend neither on the batches nor on the number of workers.

    The one exception: a wrong time on the last record of a batch is believed.
    """

    def __init__(
        self,
        classifier: Classifier,
        key: Key,
        protected: PrefixSet | None = None,
        *,
        targets: int = tuning.MAX_TARGETS,
        workers: int = 1,
        judges_aside: bool = False,
        new_worker: Callable[[WorkerSettings, list[int]], Worker] = Worker,
        is_live: bool = False,
        on_counters: Callable[[int, TickCounters], None] | None = None,
        thresholds: Thresholds = DEFAULT_THRESHOLDS,
        interface_names: Sequence[str] = (),
    ) -> None:
        """Unless it `is_live`, an incident has updates only when it takes in others, and gets its
        reasons and evidence at its end. `on_counters` gets each tick's end and its counters.
        `interface_names` are those that a record's `inside_interface` counts."""
        self._key, self._protected = key, protected or PrefixSet([])
        self._on_counters = on_counters
        round_ns = tuning.TICK_NS if is_live else tuning.ROUND_NS
        settings = WorkerSettings(
            classifier, key, targets, thresholds, round_ns, on_counters is not None, judges_aside
        )
        self._team = Team([new_worker(settings, own) for own in partitions_of(workers)])
        self._events = EventMaker(self._team, classifier, is_live, interface_names)
        self._totals = TotalsDetector(key, is_live)
        self._totals.reconfigure(self._protected, thresholds)

    @property
    def clock(self) -> Clock:
        return self._team.workers[0].clock()

    def steerings_of(self, flows: Flows) -> Steerings:
        """The part of `add` that another thread can do beforehand."""
        return steerings_of(flows, self._key, self._protected.ranges)

    def add(self, flows: Flows, steerings: Steerings | None = None) -> list[Event]:
        steerings = self.steerings_of(flows) if steerings is None else steerings
        first, *others = self._team.workers
        steps = [first.add(flows, steerings), *(w.add(flows, joined([steerings])) for w in others)]
        events = list(self.follow(steps))
        return events + self._totals.add(flows, self.clock)

    def advance(self, now_ns: int) -> list[Event]:
        """Tell it the time, and get all events up to then."""
        events = list(self.follow(self._team.each(lambda worker: worker.advance(now_ns))))
        return events + self._totals.advance(now_ns)

    def finish(self) -> list[Event]:
        return list(self.follow(self._team.each(Worker.finish))) + self._totals.finish()

    def follow(self, steps: Sequence[Iterator[Round]]) -> Iterator[Event]:
        """`steps` has each worker's rounds, for workers that get their records elsewhere."""
        for ended in self._team.rounds(steps):
            if self._on_counters:
                for end_ns, counters in sorted(ended.counters, key=lambda each: each[0]):
                    self._on_counters(end_ns, counters)
            yield from self._events.take_up(ended)

    def reconfigure(
        self, classifier: Classifier, protected: PrefixSet, thresholds: Thresholds
    ) -> list[Event]:
        """Baselines and incidents go on."""
        events = list(self.follow(self._team.each(Worker.pause)))
        self._events.classifier, self._protected = classifier, protected
        self._team.each(lambda worker: worker.reconfigure(classifier, protected, thresholds))
        return events + self._totals.reconfigure(protected, thresholds)

    def wait_for_feeds(self, lost_ns: list[int]) -> None:
        """Keep open the incidents that feeds, last heard at those times, may have carried."""
        self._events.tracker.wait_for_feeds(lost_ns, self.clock.now_ns)
        self._totals.wait_for_feeds(lost_ns)

    def baselines(self, prefix: Prefix | None = None) -> Baselines:
        return self._team.baselines(prefix)

    def clients(self, target: Prefix) -> Clients:
        return self._team.clients(target)

    def restore(self, baselines: Baselines) -> None:
        """Call `advance` first, to start the clock."""
        self._team.each(lambda worker: worker.restore(baselines))

    def long_baselines(self) -> LongBaselines:
        return joined(self._team.each(lambda worker: worker.long_baselines()))

    def restore_long(self, kept: LongBaselines) -> None:
        self._team.each(lambda worker: worker.restore_long(kept))

    def excuse(self, incidents: Sequence[Incident]) -> None:
        """Take the traffic of false incidents as usual for their targets, at those times of day."""
        self._team.each(lambda worker: worker.excuse(incidents))

    @property
    def counts(self) -> DetectorCounts:
        totals = self._team.totals()
        totals["suspects_too_thin"] = self._events.tracker.suspects_too_thin
        return DetectorCounts(*(totals[field.name] for field in fields(DetectorCounts)))
