"""The labelled rows of a training job, in time order, and their split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.columns import DURATION, LABEL, TIMESTAMP
from surgewatch.errors import InputError
from surgewatch.model.encoding import Values, selected, values_of
from surgewatch.tables.labels import Kind, Labels
from surgewatch.tables.notes import TableNotes
from surgewatch.tables.reader import NEGATIVE_DURATION, NOT_FINITE, Table, Tables
from surgewatch.tables.times import UnclearTimesError, read_times
from surgewatch.wording import some_of

_CODE, _COMPLETE, _TIME, _GROUP = "code", "complete", "time", "group"
_NO_TIMES = "there is no Timestamp column"


@dataclass(frozen=True)
class Rows:
    values: Values
    label_codes: NDArray[np.int32]
    is_attack: NDArray[np.bool_]
    is_complete: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "Rows":
        return Rows(*(column[chosen] for column in vars(self).values()))

    @classmethod
    def of(cls, values: Values, is_attack: NDArray[np.bool_]) -> "Rows":
        return cls(
            values, is_attack.astype(np.int32), is_attack, np.all(np.isfinite(values), axis=1)
        )

    def joined(self, *others: "Rows") -> "Rows":
        columns = zip(*(vars(rows).values() for rows in (self, *others)), strict=True)
        return Rows(*map(np.concatenate, columns)) if others else self


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows of one table."""

    values: Values
    is_attack: NDArray[np.bool_]
    weight: float = 1


@dataclass(frozen=True)
class Split:
    training: Rows
    validation: Rows
    test: Rows


def load_rows(
    tables: Tables, features: Sequence[str], labels: Labels, time_format: str | None
) -> Rows:
    """Tables with clear times are merged by time; each of the others follows in file order."""
    frames = []
    unordered: dict[str, list[str]] = {}
    for number, table in enumerate(tables, start=1):
        frame = _load_table(table, features, labels)
        if frame.is_empty():
            continue
        try:
            times, group = _times_of(frame, table.notes, time_format), 0
        except UnclearTimesError as why:
            times, group = pl.zeros(frame.height, pl.Int64, eager=True), number
            unordered.setdefault(str(why), []).append(table.notes.name)
        frame = frame.with_columns(times.alias(_TIME), pl.lit(group, pl.Int32).alias(_GROUP))
        frames.append(_without_corrupt_rows(frame, table.notes).drop(TIMESTAMP, strict=False))
    for reason, names in unordered.items():
        advice = "" if reason == _NO_TIMES else " To sort by time, give --time-format."
        tables.reading.remark(f"Kept the file order of {some_of(names)}: {reason}.{advice}")
    labels.check()
    whole = pl.concat(frames).sort(_GROUP, _TIME, maintain_order=True)
    codes = whole[_CODE].to_numpy()
    kinds = labels.kinds(codes)
    values = values_of(whole, features)
    rows = Rows(values, codes, kinds == Kind.ATTACK, np.all(np.isfinite(values), axis=1))
    return rows[kinds != Kind.LEFT_OUT]


def _load_table(table: Table, features: Sequence[str], labels: Labels) -> pl.DataFrame:
    kept = [*features, *({TIMESTAMP} & table.spellings.keys())]
    frames = [
        frame.select(selected(frame, kept)).with_columns(
            pl.Series(_CODE, labels.encode(frame[LABEL], table.notes.name))
        )
        for frame in table.batches
    ]
    return pl.concat(frames) if frames else pl.DataFrame()


def _times_of(frame: pl.DataFrame, notes: TableNotes, time_format: str | None) -> pl.Series:
    if TIMESTAMP not in frame.columns:
        raise UnclearTimesError(_NO_TIMES)
    times = read_times(frame[TIMESTAMP], notes, time_format)
    notes.repair("a time out of order, now sorted", int((times.diff() < 0).sum()))
    return times


def _without_corrupt_rows(frame: pl.DataFrame, notes: TableNotes) -> pl.DataFrame:
    if DURATION not in frame.columns:
        return frame
    notes.skip_after_all(NEGATIVE_DURATION)
    return frame.filter((pl.col(DURATION) < 0).not_().fill_null(True))


def split_rows(rows: Rows, seed: int, test_share: float, validation_share: float) -> Split:
    """At random within each label; every part keeps the order of `rows`.

    Complete and incomplete rows are drawn apart, so that one seed gives the same test to a recipe
    that drops incomplete rows and to one that keeps them.
    """
    strata = pl.DataFrame(
        {
            _CODE: rows.label_codes,
            _COMPLETE: rows.is_complete,
            "lot": np.random.default_rng(seed).permutation(len(rows)),
        }
    )
    quantile = ((pl.col("lot").rank("ordinal") - 0.5) / pl.len()).over(_CODE, _COMPLETE)
    drawn = strata.select(quantile).to_series().to_numpy()
    test = drawn < test_share
    training = drawn >= test_share + (1 - test_share) * validation_share
    return Split(rows[training], rows[~training & ~test], rows[test])


def drop_incomplete(split: Split, tables: Tables) -> Split:
    for notes in tables.reading.tables:
        notes.skip_after_all(NOT_FINITE)
    return Split(*(part[part.is_complete] for part in vars(split).values()))


def check_classes(training: Rows) -> None:
    attacks = int(training.is_attack.sum())
    if not 0 < attacks < len(training):
        raise InputError(
            f"training needs both classes, and the data gives it {len(training) - attacks:,} "
            f"benign and {attacks:,} attack rows"
        )


def fingerprints(values: Values) -> NDArray[np.uint64]:
    """Equal for rows that a model cannot tell apart."""
    return pl.from_numpy(values, orient="row").hash_rows().to_numpy()
