"""Batches to a CSV or Parquet file, in bounded memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from threading import Semaphore

import polars as pl
from polars.io.plugins import register_io_source

from surgewatch.core.errors import InputError
from surgewatch.core.files import check_output, whole_file
from surgewatch.core.wording import FORMULA

_SUFFIXES = (".csv", ".parquet")


def check_table_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the output's name must end in .csv or .parquet")
    check_output(path, inputs)


def write_table(batches: Iterator[pl.DataFrame], path: Path) -> None:
    """There must be at least one batch, which may be empty."""
    with whole_file(path) as scratch:
        if path.suffix.lower() == ".csv":
            _write_csv(batches, scratch)
        else:
            _write_parquet(batches, scratch)


def _write_csv(batches: Iterator[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for number, frame in enumerate(batches):
            _without_formulas(frame).write_csv(
                file, include_header=number == 0, datetime_format="%Y-%m-%d %H:%M:%S%.6f"
            )


def _write_parquet(batches: Iterator[pl.DataFrame], path: Path) -> None:
    """Polars pulls its batches, and in its own thread our errors and signals would be lost."""
    first = next(batches)
    waiting: SimpleQueue[pl.DataFrame | None] = SimpleQueue()
    room = Semaphore(2)

    def source(*_pushdowns: object) -> Iterator[pl.DataFrame]:
        while (frame := waiting.get()) is not None:
            room.release()
            yield frame

    with ThreadPoolExecutor(1) as pool:
        # Statistics would add to what the writer keeps of every row group until the end.
        sink = pool.submit(
            register_io_source(source, schema=first.schema).sink_parquet,
            path,
            statistics=False,
            compression_level=1,  # a third quicker than the default, and as small
        )
        sink.add_done_callback(lambda _: room.release())
        try:
            for frame in chain([first], batches):
                room.acquire()
                if sink.done():
                    break
                waiting.put(frame)
        finally:
            waiting.put(None)
    try:
        sink.result()
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error)) from error


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Keep a spreadsheet from running a cell that came from someone else's file."""
    for column in frame.select(pl.col(pl.String)):
        runs = column.str.contains(FORMULA)
        if runs.any():
            runs &= column.cast(pl.Float64, strict=False).is_null()
            frame = frame.with_columns(
                pl.when(runs).then("'" + column).otherwise(column).alias(column.name)
            )
    return frame
