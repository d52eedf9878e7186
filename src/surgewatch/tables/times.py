"""Timestamps, read only where they can mean one thing."""

import calendar

import polars as pl

from surgewatch.errors import InputError
from surgewatch.tables.notes import TableNotes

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


class UnclearTimesError(Exception):
    """The times cannot order the rows; the message says why."""


def read_times(texts: pl.Series, notes: TableNotes, time_format: str | None = None) -> pl.Series:
    """Microseconds since 1970. A row with a corrupt time takes that of the row before it."""
    texts = texts.str.strip_chars()
    times = _by_format(texts, time_format, notes.name) if time_format else _by_content(texts)
    if times.count() < _MIN_READABLE_SHARE * len(texts):
        example = texts.filter(times.is_null()).fill_null("")[0][:40]
        if time_format:
            raise InputError(f"{notes.name}: the time {example!r} does not match {time_format!r}")
        raise UnclearTimesError(f"times such as {example!r} are not a whole date and time")
    # Captures from a lab may really begin in 1970; among later dates such a time is corrupt.
    if (times > _YEAR_1972).sum() > len(times) / 2:
        times = times.set((times < _YEAR_1972).fill_null(False), None)
    notes.repair("a corrupt time, next to the row before", times.null_count())
    return times.fill_null(strategy="forward").fill_null(strategy="backward")


def _by_format(texts: pl.Series, time_format: str, table: str) -> pl.Series:
    try:
        # Python's spelling of a fraction is the one that users know.
        parsed = texts.str.to_datetime(time_format.replace(".%f", "%.f"), strict=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{table}: {time_format!r} is not a usable time format") from error
    return parsed.dt.epoch("us")


def _by_content(texts: pl.Series) -> pl.Series:
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.count() > len(texts) / 2:
        return _from_epoch(numbers)
    parts = texts.str.to_lowercase().str.extract_groups(_PATTERN).struct.unnest()
    named_month = parts["second"].str.contains("[a-z]").any()
    parts = parts.with_columns(
        pl.col("second").replace(_MONTHS).cast(pl.Int32, strict=False),
        pl.col("first", "hour", "minute").cast(pl.Int32),
        pl.col("third").str.strip_chars(" t,").cast(pl.Int32),
        pl.col("seconds").str.replace(",", ".").cast(pl.Float64),
    )
    year, month, day = _date_fields(parts, named_month)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    hour = pl.col("hour")
    hour = (
        pl.when(pl.col("half").is_null())
        .then(hour)
        .otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    )
    zone_sign = 1 - 2 * pl.col("zone").str.starts_with("-").cast(pl.Int32)
    zone_minute = pl.col("zone_minute").cast(pl.Int32).fill_null(0)
    zone = (pl.col("zone").cast(pl.Int32) * 60 + zone_sign * zone_minute).fill_null(0)
    minutes = date.cast(pl.Int64) * 1440 + hour * 60 + pl.col("minute") - zone
    microseconds = (pl.col("seconds") * _MICROSECONDS).round().cast(pl.Int64).fill_null(0)
    times = parts.select(minutes * 60 * _MICROSECONDS + microseconds).to_series()
    if times.count() and not parts["seconds"].count():
        raise UnclearTimesError("its times are whole minutes")
    return times


def _from_epoch(numbers: pl.Series) -> pl.Series:
    typical = float(numbers.median())  # type: ignore[arg-type]
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 < typical / per_second < 1e10:
            return (numbers * (_MICROSECONDS / per_second)).round().cast(pl.Int64, strict=False)
    raise UnclearTimesError(f"times such as {typical:g} are not seconds since 1970")


def _date_fields(parts: pl.DataFrame, named_month: bool) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Year, month and day. Dates that start with the year come with a 24-hour clock."""
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    local = parts.filter(first < 100)
    day_first = named_month or (local["first"] > 12).any()
    month_first = (local["second"] > 12).any()
    if day_first and month_first:
        raise UnclearTimesError("it has dates with the day first and dates with the month first")
    if not day_first and not month_first and (local["first"] != local["second"]).any():
        raise UnclearTimesError("day and month could be in either order")
    if local.height and not local["half"].count() and local["hour"].is_between(1, 12).all():
        raise UnclearTimesError("its hours could be those of a 12-hour clock without AM or PM")
    day, month = (second, first) if month_first else (first, second)
    iso = first >= 100
    year = pl.when(iso).then(first).when(third < 100).then(third + 2000).otherwise(third)
    return year, pl.when(iso).then(second).otherwise(month), pl.when(iso).then(third).otherwise(day)
