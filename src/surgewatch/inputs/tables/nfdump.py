"""nfdump's output as the detector's flow records."""

import calendar
import io
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from surgewatch.core.aggregates import infer_all
from surgewatch.core.errors import InputError
from surgewatch.core.files import ReadProgress, display_name, find_files
from surgewatch.core.flow import FLOW, Flows
from surgewatch.core.packet import ICMP, ICMPV6, IPV6, PORTS_UNKNOWN
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.merging import TimedFile, interleaved
from surgewatch.inputs.sources import Source, first_bytes, open_source
from surgewatch.inputs.summary import InputSummary
from surgewatch.inputs.tables.addresses import packed, set_address
from surgewatch.inputs.tables.header import HEAD_BYTES
from surgewatch.inputs.tables.nfdump_text import is_nfdump, text_batches
from surgewatch.inputs.tables.notes import Reading, TableNotes
from surgewatch.inputs.tables.text_numbers import protocol_number
from surgewatch.inputs.tables.times import UnclearTimesError, read_times

_HELD_RECORDS = 1 << 19
_BATCH = 1 << 16
_QUARTER_HOUR = 900_000_000
_LEAST_SAMPLED_RECORDS = 20
_LEAST_SAMPLING = 8
_SUMMARY = r"(?i)^(summary|flows|no match.*|\d*|ts|firstseen)$"


class NfdumpInput:
    def __init__(self, given: list[Path], options: ReadOptions, summary: InputSummary) -> None:
        self._options, self._summary = options, summary
        self._reading = Reading()
        for path, is_named in dict(find_files(given)).items():
            if is_nfdump(first_bytes(path, HEAD_BYTES)):
                summary.inputs.append(path)
            elif is_named:
                raise InputError(f"{display_name(path)}: not nfdump's output, as the others are")
            else:
                self._reading.remark(f"Passed over {display_name(path)}: not nfdump's output.")
        self._progress = ReadProgress(summary.inputs, options.progress)

    def batches(self) -> Iterator[Flows]:
        paths = self._summary.inputs
        files = [
            TimedFile(
                display_name(path),
                self._first_time(path) if len(paths) > 1 else 0,
                partial(self._read, path),
            )
            for path in paths
        ]
        for flows in _by_their_ends(interleaved(files, "arrival_ns", self._reading)):
            flows["sampling_rate"][flows["sampling_rate"] == 1] = self._options.sampling_rate
            yield flows
        self._reading.log_counts()
        self._summary.remarks += self._reading.remarks

    def _first_time(self, path: Path) -> int:
        """From its head. A file whose head says nothing is read from the start."""
        head = Source(path, io.BytesIO(first_bytes(path, HEAD_BYTES).rpartition(b"\n")[0]))
        with suppress(InputError):
            for text in text_batches(head):
                if len(flows := _records(text, TableNotes(head.name), self._options.time_format)):
                    return int(flows["arrival_ns"].min())
        return 0

    def _read(self, path: Path) -> Iterator[Flows]:
        with open_source(path) as source:
            self._reading.tables.append(notes := TableNotes(source.name))
            for text in text_batches(source):
                yield _records(text, notes, self._options.time_format)
                self._progress.reached(path, source.position)
        if notes.skipped and not notes.rows:
            raise InputError(f"{source.name}: every record has {' or '.join(notes.skipped)}")
        if source.cut:
            self._reading.remark(f"{source.name} is cut short; its end is missing.")


def _by_their_ends(batches: Iterator[Flows]) -> Iterator[Flows]:
    """nfdump keeps the order of export. Half a million waiting records restore that of time."""
    held, waiting = np.empty(0, FLOW), []
    for flows in batches:
        waiting.append(flows)
        if sum(map(len, waiting)) >= _HELD_RECORDS:
            held, waiting = _in_order([held, *waiting]), []
            due, held = held[:-_HELD_RECORDS], held[-_HELD_RECORDS:]
            yield from (due[at : at + _BATCH] for at in range(0, len(due), _BATCH))
    held = _in_order([held, *waiting])
    yield from (held[at : at + _BATCH] for at in range(0, len(held), _BATCH))


def _in_order(parts: list[Flows]) -> Flows:
    flows = np.concatenate(parts)
    return flows.take(np.argsort(flows["arrival_ns"], kind="stable"))


def _number(name: str) -> pl.Expr:
    text = pl.col(name).str.replace_all(r"\s", "").str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)


def _counter(name: str) -> pl.Expr:
    """'1.000' could be one or a thousand, but pandas' '1.0' is clear."""
    text = pl.col(name).fill_null("0").str.replace_all(r"\s|[.,]0$", "")
    return text.cast(pl.Int64, strict=False)


def _records(text: pl.DataFrame, notes: TableNotes, time_format: str | None) -> Flows:
    text = text.filter(
        ~pl.col("start").fill_null("").str.contains(_SUMMARY)
        | pl.col("destination").is_not_null() & pl.col("start").is_null()
    )
    frame = text.with_columns(
        packed(text["source"]),
        packed(text["destination"]),
        *map(_number, ("seconds", "source_port", "destination_port", "icmp_type")),
        *map(_counter, ("packets", "bytes")),
        protocol=protocol_number(pl.col("protocol")).fill_null(255),
    ).drop_nulls(["start", "source", "destination", "packets", "bytes"])
    notes.skip("a time, an address or a counter that is none", text.height - frame.height)
    counted = frame.filter((pl.col("packets") >= 0) & (pl.col("packets") + pl.col("bytes") > 0))
    notes.skip("neither packets nor bytes", frame.height - counted.height)
    frame = counted
    notes.rows += frame.height
    flows = np.zeros(frame.height, FLOW)
    if not frame.height:
        return flows
    start = _times(frame["start"], notes, time_format)
    if frame["seconds"].count() or not frame["end"].count():
        seconds = frame["seconds"].fill_null(0)
    else:
        seconds = (_times(frame["end"], notes, time_format) - start) / 1e6
    flows["seconds"] = seconds = seconds.fill_nan(0).clip(0, 1e6)
    flows["arrival_ns"] = flows["end_ns"] = 1000 * (start + (seconds * 1e6).cast(pl.Int64))
    for side in ("source", "destination"):
        set_address(flows, side, frame[side])
        flows[f"{side}_port"] = frame[f"{side}_port"].fill_nan(0).fill_null(0).clip(0, 65535)
    flows["sampling_rate"] = weights = _sampling_rates(frame)
    flows["packets"], flows["ip_bytes"] = frame["packets"] / weights, frame["bytes"] / weights
    flows["protocol"] = frame["protocol"].clip(0, 255)
    flows["flags"], flows["icmp_type"] = frame.select(_flags(), _icmp_type())
    flows["record_flags"] = IPV6 * (flows["source_high"] != 0)
    flows["record_flags"][frame["source_port"].is_null().to_numpy()] |= PORTS_UNKNOWN
    infer_all(flows)
    return flows


def _flags() -> pl.Expr:
    """As letters, or as a number in hexadecimal."""
    text = pl.col("flags").str.to_uppercase()
    letters = (
        text.str.contains(letter, literal=True).cast(pl.Int64) * (1 << bit)
        for bit, letter in enumerate("FSRPAU")
    )
    number = text.str.extract("^0X(..?)$").str.to_integer(base=16, strict=False)
    return pl.coalesce(number, pl.sum_horizontal(letters)).alias("flags")


def _icmp_type() -> pl.Expr:
    """CSV has it in the port: as type times 256 plus code, or as type.code."""
    port = pl.col("destination_port")
    in_port = pl.when(port >= 256).then(port // 256).otherwise(port.floor())
    is_icmp = pl.col("protocol").is_in([ICMP, ICMPV6])
    return (pl.coalesce("icmp_type", in_port, 0) * is_icmp).fill_nan(0).clip(0, 255)


def _sampling_rates(frame: pl.DataFrame) -> np.ndarray:
    """nfdump multiplies an exporter's counters by its sampling rate, which it does not print."""
    rates = np.ones(frame.height, np.float32)
    for _, rows in frame.with_row_index().group_by("exporter"):
        common = np.gcd.reduce(rows.select("packets", "bytes").to_numpy(), axis=None)
        if rows.height >= _LEAST_SAMPLED_RECORDS and common >= _LEAST_SAMPLING:
            rates[rows["index"].to_numpy()] = common
    return rates


def _times(texts: pl.Series, notes: TableNotes, time_format: str | None) -> pl.Series:
    """Microseconds since 1970. nfdump prints local time."""
    plain = texts.str.replace("T", " ", literal=True)
    times = plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False).dt.epoch("us")
    if times.has_nulls() or time_format:
        try:
            times = read_times(texts, notes, time_format)
        except UnclearTimesError as why:
            raise InputError(f"{notes.name}: {why}; give --time-format") from None
        if texts.str.contains(r"(?i)^[\d.]+$|:.*(z|utc|[-+][\d:]+)$").any():
            return times.clip(0, 1 << 53)
    times = times.clip(0, 1 << 53)
    quarters = times // _QUARTER_HOUR
    offsets = {quarter: _utc_offset(quarter * 900) for quarter in quarters.unique().to_list()}
    return times - quarters.replace_strict(offsets) * 1_000_000


def _utc_offset(local_seconds: int) -> int:
    fields = time.gmtime(local_seconds)
    return calendar.timegm(fields) - int(time.mktime((*fields[:8], -1)))
