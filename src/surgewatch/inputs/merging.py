"""Files as one stream in the order of time, also where they overlap."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from surgewatch.core.jit import Records
from surgewatch.core.remarks import Remarks
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.wording import some_of

MOST_OPEN = 256
"""Files that are read side by side. Any more wait until one has ended."""
_NOTABLE_OVERLAP_NS = NANOSECONDS


class TimedFile(NamedTuple):
    name: str
    first_ns: int
    """Or 0 if that is unknown, as of a pipe."""
    read: Callable[[], Iterator[Records]]


class _Reader:
    def __init__(self, file: TimedFile, time_field: str) -> None:
        self.name, self._batches, self._time_field = file.name, file.read(), time_field
        self.held: Records = np.empty(0)
        self.reached_ns = 0
        self._times: Records | None = None

    def refill(self) -> bool:
        """False at the end of the file."""
        while not len(self.held):
            if (batch := next(self._batches, None)) is None:
                return False
            self.held, self._times = batch, None
            if len(batch):
                self.reached_ns = int(batch[self._time_field][-1])
        return True

    def take_all(self) -> Records:
        taken, self.held = self.held, self.held[:0]
        return taken

    def take_until(self, time_ns: int) -> Records:
        if self.reached_ns <= time_ns:
            return self.take_all()
        if self._times is None:
            self.held = in_order(self.held, self._time_field)
            self._times = self.held[self._time_field].copy()
        count = np.searchsorted(self._times, time_ns, "right")
        taken, self.held, self._times = self.held[:count], self.held[count:], self._times[count:]
        return taken


def in_order(records: Records, time_field: str) -> Records:
    return records.take(np.argsort(records[time_field], kind="stable"))


def merged(files: Iterable[TimedFile], time_field: str, notes: Remarks) -> Iterator[Records]:
    """A file is opened when its time has come, and holds one batch. Alone, it keeps its order."""
    waiting = deque(sorted(files, key=lambda file: file.first_ns))
    readers: list[_Reader] = []
    overlapping = []
    while (readers := [reader for reader in readers if reader.refill()]) or waiting:
        horizon_ns = min((reader.reached_ns for reader in readers), default=1 << 63)
        if waiting and waiting[0].first_ns < horizon_ns and len(readers) < MOST_OPEN:
            newest = _Reader(waiting.popleft(), time_field)
            if newest.refill():
                if readers and newest.held[time_field][0] < horizon_ns - _NOTABLE_OVERLAP_NS:
                    overlapping.append(newest.name)
                readers.append(newest)
        elif len(readers) == 1:
            yield readers[0].take_all()
        else:
            parts = [reader.take_until(horizon_ns) for reader in readers]
            # As bytes, since NumPy joins record arrays field by field, many times more slowly.
            joined = np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
            yield in_order(joined, time_field)
    if overlapping:
        notes.remark(f"Merged by time with files that began earlier: {some_of(overlapping)}.")
