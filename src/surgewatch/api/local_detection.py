"""`detect` on this machine's cores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from surgewatch.api.reading import Files, Reading
from surgewatch.core import tuning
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
        self.summary, self.with_origins = self._reading.summary, self._reading.with_origins

    @contextmanager
    def started(self) -> Iterator[Detector]:
        first = self._reading.first_batch()
        yield self._new_detector(
            workers=1 if first is None else min(_workers_for(first), self._cores),
            judges_aside=self._cores > 1,
            interface_names=self._reading.interface_names,
        )

    def events(self, detector: Detector) -> Iterator[Event]:
        for flows, steerings in self._reading.steered(detector.steerings_of, self._cores):
            yield from detector.add(flows, steerings)
        yield from detector.finish()


def _workers_for(flows: Flows) -> int:
    ticks = len(np.unique(flows["arrival_ns"] // tuning.TICK_NS))
    return max(len(flows) // ticks // _RECORDS_FOR_A_WORKER, 1)
