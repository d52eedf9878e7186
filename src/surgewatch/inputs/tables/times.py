"""Timestamps, read only where they can mean one thing."""

import calendar

import polars as pl

from surgewatch.core.errors import InputError
from surgewatch.inputs.tables.notes import TableNotes

_PATTERN = (
    r"^(?<first>\d{4}|\d\d?)[-/. ]+(?<second>\d\d?|[a-z]{3})[a-z]*[-/. ]+"
    r"(?<third>\d{4}[ t,]+|\d\d?[ t,]*?)"
    r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<seconds>\d\d(?:[.,]\d+)?))?\s*(?<half>[ap]m)?"
    r"\s*(?:z|utc|(?<zone>[-+]\d\d):?(?<zone_minute>\d\d)?)?$"
)
_MONTHS = {name.lower(): str(month) for month, name in enumerate(calendar.month_abbr) if name}
_MICROSECONDS = 1_000_000
_YEAR_1972 = 2 * 365 * 86_400 * _MICROSECONDS
_MIN_READABLE_SHARE = 0.9
_MOST_DATES = 100_000


class UnclearTimesError(Exception):
    """The times cannot order the rows; the message says why."""


def read_times(
    texts: pl.Series,
    notes: TableNotes,
    time_format: str | None = None,
    dates: pl.DataFrame | None = None,
) -> pl.Series:
    """For a part of a table, `dates` are those of the whole, which tell day from month."""
    reader = TimeReader(notes, time_format)
    reader.add(texts)
    return reader.times(dates)


def dates_in(texts: pl.Series, earlier: pl.DataFrame | None) -> pl.DataFrame:
    """Each date once, with the ways in which its times are written."""
    return _distinct_dates(_parts_of(texts.unique().str.strip_chars()), earlier).head(_MOST_DATES)


def names_zone(texts: pl.Series) -> bool:
    """Whether the times are seconds since 1970, or say their own zone."""
    zoned = texts.drop_nulls().head(100).str.contains(r"(?i)^[\d.,e+ ]+$|:.*(z|utc|[-+][\d:]+)\s*$")
    return zoned.sum() > len(zoned) / 2


class TimeReader:
    """Takes a table's times in batches, and keeps them as numbers until all can be judged."""

    def __init__(self, notes: TableNotes, time_format: str | None) -> None:
        self._notes, self._format = notes, time_format
        self._batches: list[pl.DataFrame] = []
        self._first: str | None = None
        self._unreadable: str | None = None

    def add(self, texts: pl.Series) -> None:
        texts = texts.str.strip_chars()
        if self._format:
            parts = _by_format(texts, self._format, self._notes.name).to_frame("clock")
        else:
            parts = _parts_of(texts)
        self._batches.append(parts)
        shown = texts.fill_null("").str.head(40)
        if self._first is None and len(texts):
            self._first = shown[0]
        unreadable = shown.filter(parts.select(pl.all_horizontal(pl.all().is_null())).to_series())
        if self._unreadable is None and len(unreadable):
            self._unreadable = unreadable[0]

    def times(self, dates: pl.DataFrame | None = None) -> pl.Series:
        """Microseconds since 1970. A row with a corrupt time takes that of the row before it."""
        parts, name = pl.concat(self._batches), self._notes.name
        self._batches.clear()
        times = parts["clock"] if self._format else _by_content(parts, dates)
        if times.count() < _MIN_READABLE_SHARE * len(times):
            example = self._first if self._unreadable is None else self._unreadable
            if self._format:
                raise InputError(f"{name}: the time {example!r} does not match {self._format!r}")
            raise UnclearTimesError(f"times such as {example!r} are not a whole date and time")
        # Captures from a lab may really begin in 1970; among later dates such a time is corrupt.
        if (times > _YEAR_1972).sum() > len(times) / 2:
            times = times.set((times < _YEAR_1972).fill_null(False), None)
        self._notes.repair("a corrupt time, next to the row before", times.null_count())
        return times.fill_null(strategy="forward").fill_null(strategy="backward")


def _by_format(texts: pl.Series, time_format: str, table: str) -> pl.Series:
    try:
        # Python's spelling of a fraction is the one that users know.
        parsed = texts.str.to_datetime(time_format.replace(".%f", "%.f"), strict=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{table}: {time_format!r} is not a usable time format") from error
    return parsed.dt.epoch("us")


def _parts_of(texts: pl.Series) -> pl.DataFrame:
    """The date's three numbers as they stand, and the time of day in UTC; or a plain number."""
    parts = texts.str.to_lowercase().str.extract_groups(_PATTERN).struct.unnest()
    written_hour, half = pl.col("hour").cast(pl.Int64), pl.col("half")
    hour = (
        pl.when(half.is_null())
        .then(written_hour)
        .otherwise(written_hour % 12 + 12 * (half == "pm"))
    )
    zone_sign = 1 - 2 * pl.col("zone").str.starts_with("-").cast(pl.Int32)
    zone_minute = pl.col("zone_minute").cast(pl.Int32).fill_null(0)
    zone = (pl.col("zone").cast(pl.Int32) * 60 + zone_sign * zone_minute).fill_null(0)
    minutes = hour * 60 + pl.col("minute").cast(pl.Int32) - zone
    seconds = pl.col("seconds").str.replace(",", ".").cast(pl.Float64)
    microseconds = (seconds * _MICROSECONDS).round().cast(pl.Int64).fill_null(0)
    is_date = pl.col("first").is_not_null()
    return parts.select(
        pl.col("first").cast(pl.Int16),
        pl.col("second").replace(_MONTHS).cast(pl.Int8, strict=False),
        pl.col("third").str.strip_chars(" t,").cast(pl.Int16),
        clock=minutes * 60 * _MICROSECONDS + microseconds,
        names_month=pl.col("second").str.contains("[a-z]"),
        has_seconds=pl.when(is_date).then(seconds.is_not_null()),
        is_clear_hour=half.is_not_null().or_(~written_hour.is_between(1, 12)),
        number=texts.cast(pl.Float64, strict=False),
    )


def _distinct_dates(parts: pl.DataFrame, others: pl.DataFrame | None) -> pl.DataFrame:
    dates = parts.lazy().drop("clock", "number").unique().collect(engine="streaming")
    return dates if others is None else pl.concat([others, dates]).unique(maintain_order=True)


def _by_content(parts: pl.DataFrame, other_dates: pl.DataFrame | None) -> pl.Series:
    if parts["number"].count() > parts.height / 2:
        return _from_epoch(parts["number"])
    # Tables hold few dates, so each is read once.
    written = pl.sum_horizontal(
        pl.col(name).cast(pl.Int64) * 10_000**place
        for place, name in enumerate(("first", "second", "third"))
    )
    dates = _distinct_dates(parts, other_dates)
    date = pl.format("{}-{}-{}", *_date_fields(dates)).str.to_date("%Y-%m-%d", strict=False)
    days = dict(dates.select(written, date.cast(pl.Int64).alias("day")).iter_rows())
    midnight = written.replace_strict(days, return_dtype=pl.Int64) * 86_400 * _MICROSECONDS
    times = parts.lazy().select(midnight + pl.col("clock")).collect(engine="streaming").to_series()
    if times.count() and not dates["has_seconds"].any():
        raise UnclearTimesError("its times are whole minutes")
    return times


def _from_epoch(numbers: pl.Series) -> pl.Series:
    typical = float(numbers.median())  # type: ignore[arg-type]
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 < typical / per_second < 1e10:
            return (numbers * (_MICROSECONDS / per_second)).round().cast(pl.Int64, strict=False)
    raise UnclearTimesError(f"times such as {typical:g} are not seconds since 1970")


def _date_fields(parts: pl.DataFrame) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Year, month and day. Dates that start with the year come with a 24-hour clock."""
    first, second, third = (pl.col(name).cast(pl.Int32) for name in ("first", "second", "third"))
    local = parts.filter(first < 100)
    day_first = parts["names_month"].any() or (local["first"] > 12).any()
    month_first = (local["second"] > 12).any()
    if day_first and month_first:
        raise UnclearTimesError("it has dates with the day first and dates with the month first")
    if not day_first and not month_first and (local["first"] != local["second"]).any():
        raise UnclearTimesError("day and month could be in either order")
    if local.height and not local["is_clear_hour"].any():
        raise UnclearTimesError("its hours could be those of a 12-hour clock without AM or PM")
    day, month = (second, first) if month_first else (first, second)
    iso = first >= 100
    year = pl.when(iso).then(first).when(third < 100).then(third + 2000).otherwise(third)
    return year, pl.when(iso).then(second).otherwise(month), pl.when(iso).then(third).otherwise(day)
