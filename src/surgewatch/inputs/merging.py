"""Files as one stream in the order of time, also where they overlap."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.jit import Records, joined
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


def times_of(records: Records, time_field: str) -> NDArray[np.int64]:
    """A nested field is named with dots, as in "flow.arrival_ns"."""
    for name in time_field.split("."):
        records = records[name]
    return records


class _Reader:
    def __init__(self, file: TimedFile, time_field: str) -> None:
        self.name, self._batches, self._time_field = file.name, file.read(), time_field
        self.held: Records = np.empty(0)
        self.reached_ns = self._earlier_ns = 0
        self._keys: NDArray[np.int64] | None = None

    def refill(self) -> bool:
        """False at the end of the file."""
        while not len(self.held):
            if (batch := next(self._batches, None)) is None:
                return False
            self.held, self._keys, self._earlier_ns = batch, None, self.reached_ns
            if len(batch):
                self.reached_ns = max(self.reached_ns, int(times_of(batch, self._time_field)[-1]))
        return True

    def take_all(self) -> Records:
        taken, self.held = self.held, self.held[:0]
        return taken

    def take_until(self, time_ns: int) -> tuple[Records, NDArray[np.int64]]:
        """With the keys to merge them by.

        The keys never run back, and pass over a lone time that is far ahead. So a file keeps its
        own order, and the detector meets its wrong times as it would without the other files.
        """
        if self._keys is None:
            times = times_of(self.held, self._time_field)
            believed = np.minimum(times, np.append(times[1:], self.reached_ns))
            self._keys = np.maximum.accumulate(believed).clip(self._earlier_ns, self.reached_ns)
        keys, count = self._keys, np.searchsorted(self._keys, time_ns, "right")
        taken, self.held, self._keys = self.held[:count], self.held[count:], keys[count:]
        return taken, keys[:count]


def interleaved(
    files: Iterable[TimedFile], time_field: str, notes: Remarks | None
) -> Iterator[Records]:
    """A file is opened when its time has come, and holds one batch."""
    waiting = deque(sorted(files, key=lambda file: file.first_ns))
    readers: list[_Reader] = []
    overlapping = []
    while (readers := [reader for reader in readers if reader.refill()]) or waiting:
        horizon_ns = min((reader.reached_ns for reader in readers), default=1 << 63)
        if waiting and waiting[0].first_ns < horizon_ns and len(readers) < MOST_OPEN:
            newest = _Reader(waiting.popleft(), time_field)
            if newest.refill():
                first_ns = times_of(newest.held, time_field).min()
                if readers and first_ns < horizon_ns - _NOTABLE_OVERLAP_NS:
                    overlapping.append(newest.name)
                readers.append(newest)
        elif len(readers) == 1:
            yield readers[0].take_all()
        else:
            parts, keys = zip(*(each.take_until(horizon_ns) for each in readers), strict=True)
            yield joined([*parts]).take(np.argsort(np.concatenate(keys), kind="stable"))
    if overlapping and notes is not None:
        notes.remark(f"Merged by time with files that began earlier: {some_of(overlapping)}.")
