"""A worker: it holds some of the partitions, and turns their records into verdicts.

All workers are given the same records, and pause at the same places in them. There the verdicts of
the round are taken up, and questions about targets are answered. So the incidents do not depend on
how many workers there are, or where they run.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, PrefixSet
from surgewatch.core.baseline import Baselines, LongBaselines
from surgewatch.core.clients import Clients
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Incident
from surgewatch.core.thresholds import Thresholds
from surgewatch.core.verdict import WindowVerdict
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.clock import Clock, Tick
from surgewatch.detection.features import features_of
from surgewatch.detection.partitions import Steerings
from surgewatch.detection.scans import scanners_in
from surgewatch.detection.scheduler import Scheduler
from surgewatch.detection.tick_counters import TickCounters
from surgewatch.detection.verdicts import verdicts_of

_WINDOWS_WORTH_A_THREAD, _RECORDS_WORTH_A_THREAD = 8, 4096
_Judged = tuple[NDArray[np.float32], list[WindowVerdict]]


@dataclass(frozen=True)
class WorkerSettings:
    classifier: Classifier
    key: Key
    targets: int
    thresholds: Thresholds
    round_ns: int
    gives_counters: bool
    judges_aside: bool
    """The model judges one tick on a thread of its own, while the next is aggregated."""


@dataclass
class Round:
    verdicts: dict[Tick, list[WindowVerdict]] = field(default_factory=dict)
    counters: list[tuple[int, TickCounters]] = field(default_factory=list)
    """With the end of their tick."""


class Worker:
    def __init__(self, settings: WorkerSettings, partitions: Collection[int]) -> None:
        self._settings, self._classifier = settings, settings.classifier
        self._scheduler = Scheduler(
            settings.key, settings.targets, partitions, settings.gives_counters, settings.thresholds
        )
        self._scanners: set[tuple[int, int]] = set()
        self._model_thread = ThreadPoolExecutor(1)
        self._round, self._round_number = Round(), 0
        self._unsettled: tuple[Tick, Windows, Future[_Judged] | None] | None = None

    def add(self, flows: Flows, steerings: Steerings) -> Iterator[Round]:
        """It writes into the `steerings`."""
        return self._run(self._scheduler.add(flows, steerings))

    def advance(self, now_ns: int) -> Iterator[Round]:
        yield from self._run(self._scheduler.advance(now_ns))
        yield from self.pause()

    def finish(self) -> Iterator[Round]:
        return self._run(iter([self._scheduler.clock.last_tick()]))

    def pause(self) -> Iterator[Round]:
        self._settle()
        ended, self._round = self._round, Round()
        yield ended

    def reconfigure(
        self, classifier: Classifier, protected: PrefixSet, thresholds: Thresholds
    ) -> None:
        self._classifier = classifier
        self._scheduler.reconfigure(protected, thresholds)

    def clock(self) -> Clock:
        return self._scheduler.clock

    def totals(self) -> Counter[str]:
        return self._scheduler.totals()

    def scanners(self) -> set[tuple[int, int]]:
        return self._scanners.copy()

    def baselines(self, prefix: Prefix | None) -> Baselines:
        return self._scheduler.aggregator.baselines(prefix)

    def clients(self, target: Prefix) -> Clients:
        return self._scheduler.aggregator.clients(target)

    def restore(self, baselines: Baselines) -> None:
        self._scheduler.aggregator.restore(baselines, self._scheduler.clock.now_ns)

    def long_baselines(self) -> LongBaselines:
        return self._scheduler.aggregator.long_baselines()

    def restore_long(self, kept: LongBaselines) -> None:
        self._scheduler.restore_long(kept)

    def excuse(self, incidents: Sequence[Incident]) -> None:
        self._scheduler.aggregator.excuse(incidents)

    def _run(self, ticks: Iterator[Tick]) -> Iterator[Round]:
        for tick in ticks:
            self._settle()
            aggregator, number = self._scheduler.aggregator, tick.end_ns // self._settings.round_ns
            if tick.is_latest and number != self._round_number:
                self._round_number = number
                yield from self.pause()
            if self._settings.gives_counters:
                self._round.counters.append((tick.end_ns, aggregator.take_counters(tick)))
            self._close_windows(tick)
            if tick.is_last:
                while aggregator.totals["open_windows"]:  # there is no later tick to wait for
                    self._settle()
                    self._close_windows(tick)
                yield from self.pause()

    def _close_windows(self, tick: Tick) -> None:
        windows, judging = self._scheduler.aggregator.close_windows(tick), None
        is_much = (
            len(windows) >= _WINDOWS_WORTH_A_THREAD
            or len(windows.records) >= _RECORDS_WORTH_A_THREAD
        )
        if self._settings.judges_aside and is_much:
            judging = self._model_thread.submit(self._judge, windows, tick)
        self._unsettled = tick, windows, judging

    def _judge(self, windows: Windows, tick: Tick) -> _Judged:
        features = features_of(windows)
        log_odds = self._classifier.log_odds(features)
        if len(self._scanners) < tuning.MAX_SCANNERS:
            self._scanners |= scanners_in(windows, is_calm=log_odds[:, 0] <= 0)
        return verdicts_of(windows, features, log_odds, self._settings.key, tick.offset_ns)

    def _settle(self) -> None:
        """The baselines learn from a tick's verdicts a tick late, wherever those are made."""
        if self._unsettled:
            (tick, windows, judging), self._unsettled = self._unsettled, None
            verdicts = self._round.verdicts.setdefault(tick, [])
            if len(windows):
                log_odds, found = judging.result() if judging else self._judge(windows, tick)
                self._scheduler.aggregator.learn(windows, log_odds)
                verdicts += found
