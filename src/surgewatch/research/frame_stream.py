"""The result of a job that makes a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

import surgewatch.core.polars_signals  # noqa: F401
from surgewatch.core.files import StrPath
from surgewatch.research.table_writer import check_table_output, write_table


class FrameStream[Notes]:
    """Polars frames, made as they are taken. Iterate, `collect()` or `write()` it, once.

    `notes` says what was read and what was left out; it is complete when the stream has ended.
    """

    def __init__(self, frames: Iterator[pl.DataFrame], notes: Notes, inputs: Sequence[Path]):
        self.notes = notes
        self._frames: Iterator[pl.DataFrame] | None = frames
        self._inputs = inputs

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._frames is None:
            raise RuntimeError("this stream was already read; call the function again")
        frames, self._frames = self._frames, None
        return frames

    def collect(self) -> pl.DataFrame:
        """The whole table, in memory."""
        return pl.concat(self)

    def write(self, path: StrPath) -> None:
        """Write a .csv or .parquet file in bounded memory. It appears whole or not at all."""
        check_table_output(Path(path), self._inputs)
        write_table(iter(self), Path(path))
