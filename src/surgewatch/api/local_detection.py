"""`detect` on this machine's cores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

import numpy as np

from surgewatch.api.reading import Files, Reading
from surgewatch.core import tuning
from surgewatch.core.background import in_background
from surgewatch.core.flow import Flows
from surgewatch.core.incident import Event
from surgewatch.core.progress import Progress
from surgewatch.detector import Detector

_RECORDS_FOR_A_WORKER = 2000
"""In a tick. Each worker pays for each tick in Python, so on thin input more of them are slower."""


class LocalJob:
    def __init__(
        self,
        files: Files,
        new_detector: Callable[..., Detector],
        progress: Progress | None,
        cores: int,
    ) -> None:
        self._new_detector = new_detector
        self._reading, self._cores = Reading(files, progress), cores
        self._batches = self._reading.batches()
        self.summary, self.with_origins = self._reading.summary, self._reading.with_origins

    @contextmanager
    def started(self) -> Iterator[Detector]:
        first = list(islice(self._batches, 1))
        self._batches = chain(first, self._batches)
        yield self._new_detector(
            workers=min(_workers_for(first[0]), self._cores) if first else 1,
            judges_aside=self._cores > 1,
            interface_names=self._reading.interface_names,
        )

    def events(self, detector: Detector) -> Iterator[Event]:
        steered = ((flows, detector.steerings_of(flows)) for flows in self._batches)
        for flows, steerings in in_background(steered, ahead=4, cores=self._cores):
            yield from detector.add(flows, steerings)
        yield from detector.finish()


def _workers_for(flows: Flows) -> int:
    ticks = len(np.unique(flows["arrival_ns"] // tuning.TICK_NS))
    return max(len(flows) // ticks // _RECORDS_FOR_A_WORKER, 1)
