"""Batches to a CSV or Parquet file, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from surgewatch.errors import InputError
from surgewatch.files import check_output, whole_file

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
    first = next(batches)
    failures: list[BaseException] = []

    def source(*_pushdowns: object) -> Iterator[pl.DataFrame]:
        # Polars would wrap our errors in its own, and lose their type.
        try:
            yield from chain([first], batches)
        except BaseException as failure:
            failures.append(failure)

    try:
        register_io_source(source, schema=first.schema).sink_parquet(path)
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error)) from error
    if failures:
        raise failures[0]


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Keep a spreadsheet from running a cell that came from someone else's file."""
    for column in frame.select(pl.col(pl.String)):
        runs = column.str.contains(r"^\s*[=+\-@]")
        if runs.any():
            runs &= column.cast(pl.Float64, strict=False).is_null()
            frame = frame.with_columns(
                pl.when(runs).then("'" + column).otherwise(column).alias(column.name)
            )
    return frame
