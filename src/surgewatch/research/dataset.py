"""The labelled rows of a training job, in time order, and their split."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.core.columns import DURATION, LABEL, TIMESTAMP
from surgewatch.core.errors import InputError
from surgewatch.core.wording import some_of
from surgewatch.inputs.tables.labels import Kind, Labels
from surgewatch.inputs.tables.reader import NEGATIVE_DURATION, NOT_FINITE, Table, Tables
from surgewatch.inputs.tables.times import TimeReader, UnclearTimesError
from surgewatch.research.encoding import Values, values_of
from surgewatch.research.value_file import Chosen, StoredValues, ValueFile, blocks_of, value_file
from surgewatch.training.hyperparameters import RowOrder

_NO_TIMES = "there is no Timestamp column"
_UNTIMED = np.iinfo(np.uint32).max
_STRETCH_ROWS = 256
_LEAST_OF_A_LABEL = 1000
_LAST = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Rows:
    values: Values | StoredValues
    label_codes: NDArray[np.int32]
    is_attack: NDArray[np.bool_]
    is_complete: NDArray[np.bool_]
    moments: NDArray[np.uint32]
    """They rise with time. Rows have the same if their times do not tell which came first."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Chosen) -> Rows:
        return Rows(*(column[chosen] for column in vars(self).values()))

    def columns(self, used: list[int] | slice = slice(None)) -> Values:
        """In memory."""
        return np.asarray(self.values)[:, used]

    def fingerprints(self, used: list[int] | slice = slice(None)) -> NDArray[np.uint64]:
        found = np.empty(len(self), np.uint64)
        for block, values in blocks_of(self.values):
            found[block] = fingerprints(values[:, used])
        return found

    @classmethod
    def of(cls, values: Values, is_attack: NDArray[np.bool_]) -> Rows:
        is_complete, moments = np.all(np.isfinite(values), axis=1), np.arange(len(values))
        return cls(values, is_attack.astype(np.int32), is_attack, is_complete, moments.astype("u4"))

    def ordered(self, order: RowOrder, seed: int) -> Rows:
        """A table may be sorted by label, and then a window's neighbours would give it away."""
        if order == "label":
            return self[np.argsort(self.label_codes, kind="stable")]
        if order == "file":
            return self
        shuffled = np.random.default_rng(seed).permutation(len(self))
        return self[shuffled[np.argsort(self.moments[shuffled], kind="stable")]]

    def joined(self, *others: Rows) -> Rows:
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

    def ordered(self, order: RowOrder, seed: int) -> Split:
        return Split(*(_spread(part, seed).ordered(order, seed) for part in vars(self).values()))

    def duplicates(self, used: list[int]) -> NDArray[np.bool_]:
        """Which test rows equal a training or validation row in these columns."""
        seen = np.concatenate(
            [self.training.fingerprints(used), self.validation.fingerprints(used)]
        )
        seen.sort()
        tested = self.test.fingerprints(used)
        return np.asarray(seen[np.searchsorted(seen, tested) % len(seen)] == tested)


def _spread(rows: Rows, seed: int) -> Rows:
    """Rows without times go among the others, since their table may hold one class alone."""
    is_timed = rows.moments != _UNTIMED
    if is_timed.all() or not is_timed.any():
        return rows
    drawn = np.random.default_rng(seed).choice(rows.moments[is_timed], len(rows))
    return replace(rows, moments=np.where(is_timed, rows.moments, drawn))


def load_rows(
    tables: Tables,
    features: Sequence[str],
    labels: Labels,
    time_format: str | None,
    most: int | None = None,
) -> Rows:
    """Into memory, thinned to about `most`."""
    with stored_rows(tables, features, labels, time_format, Path(tempfile.gettempdir())) as rows:
        if most is not None and len(rows) > most:
            count, rows = len(rows), _thinned(rows, most)
            names = some_of([each.name for each in tables.reading.tables])
            tables.reading.remark(
                f"Took {len(rows):,} of the {count:,} rows of {names}, in evenly spaced stretches. "
                "For more, raise --max-rows."
            )
        return replace(rows, values=rows.columns())


def _thinned(rows: Rows, most: int) -> Rows:
    """A label that would be left with few rows gets stretches of its own."""
    is_taken = np.zeros(len(rows), bool)
    is_taken[_stretches(len(rows), most)] = True
    least = min(_LEAST_OF_A_LABEL, most // 10)
    for code in np.flatnonzero(np.bincount(rows.label_codes)):
        own = np.flatnonzero(rows.label_codes == code)
        if is_taken[own].sum() < least:
            is_taken[own[_stretches(len(own), min(least, len(own)))]] = True
    return rows[is_taken]


def _stretches(rows: int, taken: int) -> NDArray[np.intp]:
    """Evenly spaced, and long enough for windows to hold true neighbours."""
    stretch = np.arange(taken) // _STRETCH_ROWS
    return np.arange(taken) + stretch * (rows - taken) // max(int(stretch[-1]), 1)


@contextmanager
def stored_rows(
    tables: Tables, features: Sequence[str], labels: Labels, time_format: str | None, folder: Path
) -> Iterator[Rows]:
    with value_file(folder, len(features), tables.estimated_rows()) as file:
        yield _in_order(tables, features, labels, time_format, file)


def _in_order(
    tables: Tables,
    features: Sequence[str],
    labels: Labels,
    time_format: str | None,
    file: ValueFile,
) -> Rows:
    """Tables with clear times are merged by time; each of the others follows in file order."""
    facts: list[pl.DataFrame] = []
    unordered: dict[str, list[str]] = {}
    for table in tables:
        first, reader = file.rows, TimeReader(table.notes, time_format)
        own = [_stored(frame, table, features, labels, file, reader) for frame in table.batches]
        if not own:
            continue
        try:
            if TIMESTAMP not in table.spellings:
                raise UnclearTimesError(_NO_TIMES)
            times = reader.times()
            table.notes.repair("a time out of order, now sorted", int((times.diff() < 0).sum()))
        except UnclearTimesError as why:
            times = pl.repeat(_LAST, file.rows - first, dtype=pl.Int64, eager=True)
            unordered.setdefault(str(why), []).append(table.notes.name)
        facts.append(pl.concat(own).with_columns(time=times))
        table.notes.skip_after_all(NEGATIVE_DURATION)
    for reason, names in unordered.items():
        advice = "" if reason == _NO_TIMES else " To sort by time, give --time-format."
        tables.reading.remark(
            f"The rows of {some_of(names)} cannot be put in time order: {reason}.{advice}"
        )
    whole = pl.concat(facts)
    order = np.argsort(whole["time"].to_numpy(), kind="stable").astype(
        np.min_scalar_type(file.rows)
    )
    codes = whole["code"].to_numpy()
    kinds = labels.kinds(codes)
    order = order[((kinds != Kind.LEFT_OUT) & ~whole["is_corrupt"].to_numpy())[order]]
    is_attack, is_complete = kinds[order] == Kind.ATTACK, whole["is_complete"].to_numpy()[order]
    ranks = pl.when(pl.col("time") < _LAST).then(pl.col("time").rank("dense")).otherwise(_UNTIMED)
    moments = whole.select(ranks.cast(pl.UInt32)).to_series().to_numpy()[order]
    return Rows(StoredValues(file, order), codes[order], is_attack, is_complete, moments)


def _stored(
    frame: pl.DataFrame,
    table: Table,
    features: Sequence[str],
    labels: Labels,
    file: ValueFile,
    reader: TimeReader,
) -> pl.DataFrame:
    """What stays in memory of these rows."""
    file.append(values := values_of(frame, features))
    if TIMESTAMP in frame:
        reader.add(frame[TIMESTAMP])
    return frame.select(
        code=labels.encode(frame[LABEL], table.notes.name),
        is_complete=np.all(np.isfinite(values), axis=1),
        is_corrupt=(pl.col(DURATION) < 0).fill_null(False) if DURATION in frame else False,
    )


def split_rows(rows: Rows, seed: int, test_share: float, validation_share: float) -> Split:
    """At random within each label; every part keeps the order of `rows`.

    Complete and incomplete rows are drawn apart, so that one seed gives the same test to a recipe
    that drops incomplete rows and to one that keeps them.
    """
    lots = np.random.default_rng(seed).permutation(len(rows))
    strata = 2 * rows.label_codes + rows.is_complete
    test, training = np.zeros((2, len(rows)), bool)
    for stratum in np.flatnonzero(np.bincount(strata)):
        drawn = np.flatnonzero(strata == stratum)
        drawn = drawn[np.argsort(lots[drawn])]
        quantiles = np.arange(0.5, len(drawn)) / len(drawn)
        test[drawn] = quantiles < test_share
        training[drawn] = quantiles >= test_share + (1 - test_share) * validation_share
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
