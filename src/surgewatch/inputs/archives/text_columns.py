"""Columns of text as `ARCHIVED` rows."""

from collections.abc import Callable

import numpy as np
import polars as pl

from surgewatch.core.errors import InputError
from surgewatch.core.packet import PORTS_UNKNOWN
from surgewatch.core.units import LATEST_SECOND
from surgewatch.inputs.archives.notes import UNREADABLE, ArchiveNotes
from surgewatch.inputs.archives.records import ARCHIVED, Rows
from surgewatch.inputs.tables.addresses import packed, set_address
from surgewatch.inputs.tables.notes import TableNotes
from surgewatch.inputs.tables.text_numbers import protocol_number
from surgewatch.inputs.tables.times import UnclearTimesError, names_zone, read_times
from surgewatch.inputs.two_way import LARGEST_COUNT
from surgewatch.inputs.zones import LocalTimes, Microseconds, assumed_zone_remark

_RESERVED_PROTOCOL = 255
_LONGEST_SECONDS = 1e7
_COUNTERS = "packets", "bytes", "reverse_packets", "reverse_bytes"


def number(name: str) -> pl.Expr:
    def tidied(text: pl.Series) -> pl.Series:
        # Of two kinds of mark, the first parts the thousands.
        text = text.str.replace_all(r"\s", "")
        text = text.zip_with(~text.str.contains(r",.*\."), text.str.replace_all(",", ""))
        text = text.zip_with(~text.str.contains(r"\..*,"), text.str.replace_all(r"\.", ""))
        return text.str.replace(",", ".", literal=True)

    return _cast(name, pl.Float64(), tidied).fill_nan(None)


def counter(name: str) -> pl.Expr:
    """Null if it is none. '1.000' could be one or a thousand, but pandas' '1.0' is clear."""

    def tidied(text: pl.Series) -> pl.Series:
        text = text.str.replace_all(r"\s|[.,]0$", "")
        is_grouped = text.str.contains(r"^[1-9]\d{0,2}((,\d{3})+|(\.\d{3})+)$")
        is_clear = (is_grouped & ~text.str.contains(r"^\d+[.,]000$")).fill_null(False)
        return text.str.replace_all("[.,]", "").zip_with(is_clear, text)

    return _cast(name, pl.UInt64(), tidied).clip(0, LARGEST_COUNT).cast(pl.Int64)


def whole_number(name: str) -> pl.Expr:
    """Such as a port, which never has three decimals: '4.000' is four thousand."""
    marks = r"\s|[.,](\d{3})|[.,]\d\d?$"
    return _cast(name, pl.Int64(), lambda text: text.str.replace_all(marks, "$1"))


def _cast(name: str, dtype: pl.DataType, tidied: Callable[[pl.Series], pl.Series]) -> pl.Expr:
    """Only a batch that a person or a spreadsheet has touched pays for being tidied."""

    def cast(text: pl.Series) -> pl.Series:
        numbers = text.cast(dtype, strict=False)
        is_clean = numbers.null_count() == text.null_count()
        return numbers if is_clean else tidied(text).cast(dtype, strict=False)

    return pl.col(name).map_batches(cast, dtype)


def optional_counter(name: str) -> pl.Expr:
    is_unset = pl.col(name).is_in(["", "-"]).fill_null(True)
    return pl.when(is_unset).then(0).otherwise(counter(name)).alias(name)


def by_word(words: pl.Expr, meaning: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """A whole number for each row, worked out once for each of a column's few different words."""

    def look_up(column: pl.Series) -> pl.Series:
        distinct = column.unique()
        numbers = distinct.to_frame("word").select(meaning(pl.col("word"))).to_series()
        return column.replace_strict(distinct, numbers).cast(pl.Int64)

    return words.map_batches(look_up, pl.Int64)


def tcp_flags(letters: pl.Expr) -> pl.Expr:
    return pl.sum_horizontal(
        letters.str.contains(letter, literal=True).cast(pl.Int64) * (1 << bit)
        for bit, letter in enumerate("FSRPAU")
    )


class RowMaker:
    """For the batches of one file, in their order.

    It takes as text `start`, `end`, `seconds`, `protocol` and the addresses, and as numbers any
    other column that is named like a field of `ARCHIVED`.
    """

    def __init__(self, name: str, notes: ArchiveNotes, is_by_start: bool = False) -> None:
        self._name, self._notes, self._is_by_start = name, notes, is_by_start
        self._local_times = LocalTimes(notes.options.time_zone)

    def rows(self, text: pl.DataFrame) -> Rows:
        sides = [each for each in text.columns if f"{each}_high" in (ARCHIVED.names or ())]
        frame = text.with_columns(packed(text[side]) for side in sides)
        frame = frame.drop_nulls(["start", "source", "destination", *_COUNTERS])
        self._notes.skipped[UNREADABLE] += text.height - frame.height
        rows = np.zeros(frame.height, ARCHIVED)
        if not frame.height:
            return rows
        frame = frame.with_columns(self._protocols(frame["protocol"]))
        for name, (dtype, *_) in (ARCHIVED.fields or {}).items():
            if name in frame.columns:
                rows[name] = frame[name].fill_null(0).clip(0, np.iinfo(dtype).max).to_numpy()
        for side in sides:
            if frame[side].count():
                set_address(rows, side, frame[side].fill_null(0))
        rows["record_flags"][frame["source_port"].is_null().to_numpy()] |= PORTS_UNKNOWN
        starts, ends = self._times(frame)
        rows["start_ns"], rows["end_ns"] = 1000 * starts, 1000 * ends
        return rows

    def _protocols(self, words: pl.Series) -> pl.Series:
        numbers = words.to_frame().select(protocol_number(pl.first())).to_series()
        if unknown := numbers.null_count():
            self._notes.kept[f"an unknown protocol, as number {_RESERVED_PROTOCOL}"] += unknown
        return numbers.fill_null(_RESERVED_PROTOCOL)

    def _times(self, frame: pl.DataFrame) -> tuple[Microseconds, Microseconds]:
        starts = self._as_written(frame["start"])
        seconds = frame.select(number("seconds")).to_series()
        seconds = seconds.set((seconds.abs() > _LONGEST_SECONDS).fill_null(False), None).clip(0)
        lasted = (seconds.fill_null(0) * 1e6).round().cast(pl.Int64).to_numpy()
        is_by_end = seconds.is_null() & frame["end"].is_not_null()
        is_odd = seconds.is_null() & ~is_by_end & ~frame["seconds"].is_in(["", "-"])
        self._notes.kept["a duration that is none, as 0"] += int(is_odd.sum())
        ends = None
        if is_by_end.any():
            written = self._as_written(frame["end"].zip_with(is_by_end, frame["start"]))
            ends = written + lasted
        if names_zone(frame["start"]):
            return starts, starts + lasted if ends is None else ends
        if not self._notes.options.time_zone:
            self._notes.say_once(assumed_zone_remark())
        if ends is None:
            starts = self._local_times.to_utc(starts, 0 if self._is_by_start else lasted)
            return starts, starts + lasted
        ends = self._local_times.to_utc(ends)
        return self._local_times.to_utc_before(starts, ends), ends

    def _as_written(self, texts: pl.Series) -> Microseconds:
        time_format, notes = self._notes.options.time_format, TableNotes(self._name)
        plain = texts.str.replace_many(["T", "/"], [" ", "-"])
        times = plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False).dt.epoch("us")
        # That format would also take the day of '01/02/27' for a year.
        if times.has_nulls() or time_format or (times < -86_400_000_000).any():
            try:
                times = read_times(texts, notes, time_format)
            except UnclearTimesError as why:
                raise InputError(f"{self._name}: {why}; give --time-format") from None
            self._notes.kept += notes.repaired
        return times.clip(0, LATEST_SECOND * 1_000_000).to_numpy()
