"""The values of a training job on disk. Sorting and splitting only rearrange row numbers."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError
from surgewatch.core.wording import scaled
from surgewatch.research.encoding import Values

log = logging.getLogger(__name__)

IN_MEMORY_BYTES = 128 << 20
BLOCK_ROWS = 1 << 17
# Rows this close are fetched by one read, of at most so many rows.
_NEAR_ROWS = 32
_READ_ROWS = 4096

Chosen = slice | NDArray[np.bool_] | NDArray[np.intp]


class ValueFile:
    """It is read rather than mapped, as mapped pages count toward the memory of the process."""

    def __init__(self, file: IO[bytes], folder: Path, width: int) -> None:
        self._file, self._folder, self._width = file, folder, width
        self.rows = 0

    def append(self, values: Values) -> None:
        try:
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{self._folder}: cannot hold the rows for training ({error.strerror})"
            ) from error
        self.rows += len(values)

    def read(self, places: NDArray[Any]) -> Values:
        order = np.argsort(places, kind="stable")
        ordered = places[order].astype(np.int64)
        values = np.empty((len(places), self._width), np.float32)
        buffer = np.empty((_READ_ROWS, self._width), np.float32)
        gaps = np.diff(ordered, prepend=-_READ_ROWS) > _NEAR_ROWS
        starts = np.flatnonzero(gaps | (np.diff(ordered // _READ_ROWS, prepend=-1) > 0))
        for start, end in pairwise([*starts.tolist(), len(places)]):
            wanted = ordered[start:end] - ordered[start]
            self._file.seek(int(ordered[start]) * buffer.strides[0])
            self._file.readinto(buffer[: wanted[-1] + 1])  # type: ignore[attr-defined]
            values[order[start:end]] = buffer[wanted]
        return values


@contextmanager
def value_file(folder: Path, width: int, expected_rows: int) -> Iterator[ValueFile]:
    """The file has no name, so nothing is left behind however the process ends."""
    needed, free = 4 * width * expected_rows, shutil.disk_usage(folder).free
    if needed > IN_MEMORY_BYTES:
        need = f"about {expected_rows:,} rows need {scaled(needed, 'B')} of disk in {folder}"
        if needed > free:
            raise InputError(f"{need}, which has {scaled(free, 'B')} free")
        log.info("Until training ends, %s.", need)
    file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
    try:
        yield ValueFile(file, folder, width)
    finally:
        with suppress(OSError):  # a full disk has been reported already
            file.close()


@dataclass(frozen=True)
class StoredValues:
    """Some rows of the file, in some order. `np.asarray` reads them."""

    file: ValueFile
    places: NDArray[Any]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, chosen: Chosen) -> StoredValues:
        return StoredValues(self.file, self.places[chosen])

    def __array__(self, dtype: object = None, copy: object = None) -> Values:
        return self.file.read(self.places)


def blocks_of(values: Values | StoredValues) -> Iterator[tuple[slice, Values]]:
    for start in range(0, len(values), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        yield block, np.asarray(values[block])
