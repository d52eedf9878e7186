"""Any number of records in the order of time, in bounded memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from surgewatch.core.files import append_to, scratch_file
from surgewatch.core.jit import Records, joined
from surgewatch.inputs.merging import TimedFile, interleaved, times_of

RUN_RECORDS = 1 << 18
"""So many are sorted at once."""
_READ_RECORDS = 1 << 12


def sorted_by_time(batches: Iterable[Records], time_field: str) -> Iterator[Records]:
    """A merge sort through a scratch file. All is read before the first batch comes out."""
    with scratch_file() as scratch:
        runs = [
            _written(records, time_field, scratch) for records in rebatched(batches, RUN_RECORDS)
        ]
        yield from interleaved(runs, time_field, None)


def rebatched(batches: Iterable[Records], size: int) -> Iterator[Records]:
    """The same records in batches of this size, and a last one with the rest."""
    waiting: list[Records] = []
    room = size
    for batch in batches:
        while len(batch) >= room:
            full, batch = joined([*waiting, batch[:room]]), batch[room:]
            waiting, room = [], size
            yield full
        waiting.append(batch)
        room -= len(batch)
    if room < size:
        yield joined(waiting)


def _written(records: Records, time_field: str, scratch: IO[bytes]) -> TimedFile:
    records = records.take(np.argsort(times_of(records, time_field), kind="stable"))
    at = append_to(scratch, records.view(np.uint8).data)
    first_ns = int(times_of(records, time_field)[0])
    return TimedFile("", first_ns, partial(_read, scratch, at, len(records), records.dtype))


def _read(scratch: IO[bytes], at: int, count: int, dtype: np.dtype[Any]) -> Iterator[Records]:
    for done in range(0, count, _READ_RECORDS):
        scratch.seek(at + done * dtype.itemsize)
        yield np.frombuffer(scratch.read(min(count - done, _READ_RECORDS) * dtype.itemsize), dtype)
