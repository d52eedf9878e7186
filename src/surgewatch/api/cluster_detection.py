"""`detect` on a Ray cluster.

Each worker reads the input itself and keeps its own partitions, so no record crosses the network.
The first one also reports on the input, and watches the limits on totals.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from logging.handlers import BufferingHandler
from typing import Any, cast

from surgewatch.api.reading import Files, Reading
from surgewatch.core.errors import InputError
from surgewatch.core.files import find_files
from surgewatch.core.hashing import Key
from surgewatch.core.incident import Event, Incident
from surgewatch.core.progress import Progress
from surgewatch.detection.partitions import steerings_of
from surgewatch.detection.worker import Round, Worker, WorkerSettings
from surgewatch.detector import Detector
from surgewatch.detector.totals import TotalsDetector
from surgewatch.inputs.cluster import Remote, cluster
from surgewatch.inputs.summary import InputSummary

log = logging.getLogger(__name__)

_STEPS = ("restore_long", "excuse", "next_round")
"""The methods that change a worker."""


@dataclass
class _News:
    """What the first worker has come across since the last round."""

    events: list[Event] = field(default_factory=list)
    messages: list[tuple[int, str]] = field(default_factory=list)
    interface_names: list[str] = field(default_factory=list)
    progress: tuple[int, int] = (0, 0)
    place: tuple[int, int] = (0, 0)
    """In the input, which every worker reports: records taken, and the time."""


class _Node(Worker):
    def __init__(self, settings: WorkerSettings, partitions: list[int], files: Files) -> None:
        super().__init__(settings, partitions)
        self._log, self._news = BufferingHandler(1 << 20), _News()
        logging.getLogger("surgewatch").addHandler(self._log)
        logging.getLogger("surgewatch").setLevel(logging.INFO)
        self._reading = Reading(files, self._note_progress)
        self._totals = TotalsDetector(settings.key, is_live=False)
        if 0 in partitions:
            self._totals.reconfigure(files.options.protected, settings.thresholds)
        self._records = 0
        self._rounds = self._read(settings.key, files)

    def _note_progress(self, done: int, total: int) -> None:
        self._news.progress = done, total

    def _read(self, key: Key, files: Files) -> Iterator[Round]:
        steer = partial(steerings_of, key=key, protected=files.options.protected.ranges)
        for flows, steerings in self._reading.steered(steer, cores=2):
            self._records += len(flows)
            yield from self.add(flows, steerings)
            self._news.events += self._totals.add(flows, self.clock())
        yield from self.finish()
        self._news.events += self._totals.finish()

    def next_round(self) -> tuple[Round | None, _News]:
        ended = next(self._rounds, None)
        news, self._news = self._news, _News(progress=self._news.progress)
        records, self._log.buffer = self._log.buffer, []
        news.messages = [(each.levelno, each.getMessage()) for each in records]
        news.interface_names = self._reading.interface_names
        news.place = self._records, self.clock().now_ns
        return ended, news

    def summary(self) -> InputSummary:
        return self._reading.summary

    def with_origins(self, event: Event) -> Incident:
        return self._reading.with_origins(event)


class ClusterJob:
    def __init__(
        self,
        files: Files,
        new_detector: Callable[..., Detector],
        progress: Progress | None,
        address: str,
        workers: int | None,
    ) -> None:
        self._files, self._new_detector = files, new_detector
        self._progress, self._address, self._workers = progress, address, workers
        self.summary = files.new_summary()
        self._nodes: list[Any] = []
        self._interface_names: list[str] = []
        self._total_events: list[Event] = []
        self._places: dict[int, tuple[int, int]] = {}

    @contextmanager
    def started(self) -> Iterator[Detector]:
        with cluster(self._address, [path for path, _ in find_files(self._files.given)]) as joined:

            def new_worker(settings: WorkerSettings, partitions: list[int]) -> Worker:
                self._nodes.append(
                    Remote(joined, _Node, (settings, partitions, self._files), _STEPS)
                )
                return cast(Worker, self._nodes[-1])

            yield self._new_detector(
                workers=self._workers or joined.cores,
                judges_aside=True,
                new_worker=new_worker,
                interface_names=self._interface_names,
            )

    def events(self, detector: Detector) -> Iterator[Event]:
        for event in detector.follow([self._rounds_of(node) for node in self._nodes]):
            yield from self._take_total_events()
            yield event
        yield from self._take_total_events()
        whole = replace(self._nodes[0].summary(), incidents=self.summary.incidents)
        vars(self.summary).update(vars(whole))

    def with_origins(self, event: Event) -> Incident:
        return cast(Incident, self._nodes[0].with_origins(event))

    def _take_total_events(self) -> Sequence[Event]:
        events, self._total_events = self._total_events, []
        return events

    def _rounds_of(self, node: Any) -> Iterator[Round]:
        for number in count():
            ended, news = node.next_round()
            self._places.pop(number - 1, None)
            if self._places.setdefault(number, news.place) != news.place:
                raise InputError(
                    "the input has changed while the workers read it; "
                    "with --ray, give only files that are complete"
                )
            if node is self._nodes[0]:
                self._pass_on(news)
            if ended is None:
                return
            yield ended

    def _pass_on(self, news: _News) -> None:
        self._total_events += news.events
        self._interface_names[:] = news.interface_names
        for level, text in news.messages:
            log.log(level, "%s", text)
        if self._progress:
            self._progress(*news.progress)
