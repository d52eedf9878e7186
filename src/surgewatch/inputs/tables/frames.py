"""Data frames where files would go: pandas', and Polars' eager and lazy ones."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

import polars as pl

from surgewatch.core.files import Paths


@runtime_checkable
class PandasFrame(Protocol):
    """So that pandas need not be installed."""

    iloc: Any
    columns: Any
    index: Any
    reset_index: Any


TableInputs = Paths | pl.DataFrame | pl.LazyFrame | PandasFrame


def as_frame(inputs: TableInputs) -> pl.LazyFrame | None:
    """None for paths."""
    if isinstance(inputs, pl.DataFrame | pl.LazyFrame):
        return inputs.lazy()
    if not isinstance(inputs, PandasFrame):
        return None
    # Polars' own conversion needs PyArrow for text, and refuses a repeated name.
    columns: dict[str, pl.Series] = {}
    inputs = inputs.reset_index(allow_duplicates=True) if any(inputs.index.names) else inputs
    for position, name in enumerate(map(str, inputs.columns)):
        column = inputs.iloc[:, position]
        if column.dtype.kind == "m":
            column = column.dt.total_seconds() * 1e6  # as a Parquet file's durations are read
        elif column.dtype.kind == "O" and set(map(type, column.dropna().head(100))) == {bool}:
            column = column.astype("boolean")
        if column.dtype.kind in "fiub":
            values = pl.Series(column.to_numpy(float, na_value=float("nan")), nan_to_null=True)
            values = values if column.dtype.kind == "f" else values.cast(pl.Int64, strict=False)
        else:
            values = pl.Series(
                column.astype("string").to_numpy(object, na_value=None), dtype=pl.String
            )
        columns.setdefault(name, values)
    return pl.LazyFrame(columns)


class _Spooled(os.PathLike[str]):
    """A frame's file, which lasts as long as this does."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, self._folder)
        frame.sink_parquet(os.fspath(self))

    def __fspath__(self) -> str:
        return str(Path(self._folder, "data frame"))


def as_files(inputs: TableInputs) -> Paths:
    """For jobs that tell their inputs apart by content. Keep the result while the file is read."""
    frame = as_frame(inputs)
    return cast(Paths, inputs) if frame is None else _Spooled(frame)
