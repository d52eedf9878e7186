"""Table rows as the detector's flow records: one for each direction that sent packets.

A table has no flags by direction, and some meters keep only those of the first packet, so the rest
are inferred from what each side sent.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from surgewatch.core import columns
from surgewatch.core.errors import InputError
from surgewatch.core.files import append_to, scratch_file
from surgewatch.core.flow import FLOW, IS_AGGREGATE, Flows
from surgewatch.core.jit import joined
from surgewatch.core.packet import ACK, FIN, ICMP, IPV6, PSH, RST, SYN, TCP
from surgewatch.core.units import LATEST_SECOND
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.sorting import rebatched, sorted_by_time
from surgewatch.inputs.summary import InputSummary
from surgewatch.inputs.tables.addresses import packed, set_address
from surgewatch.inputs.tables.header import NotATableError
from surgewatch.inputs.tables.reader import Table, Tables
from surgewatch.inputs.tables.text_numbers import protocol_number
from surgewatch.inputs.tables.times import UnclearTimesError, dates_in, names_zone, read_times
from surgewatch.inputs.zones import LocalTimes, assumed_zone_remark

_PACKETS = "Total Fwd Packets", "Total Backward Packets"
_PAYLOADS = "Total Length of Fwd Packets", "Total Length of Bwd Packets"
_BACKWARD_WINDOW = "Init_Win_bytes_backward"
_NAMING = (columns.SOURCE_IP, columns.DESTINATION_IP, columns.TIMESTAMP)
_NUMBERS = (
    *columns.PORTS,
    columns.DURATION,
    *_PACKETS,
    *_PAYLOADS,
    _BACKWARD_WINDOW,
    *columns.FLAG_COUNTS,
)
_NEEDED = (*_NAMING, columns.PROTOCOL, *_NUMBERS)
# For each meter that keeps the first packet's flags only: the columns of FIN, SYN, RST and ACK.
_FIRST_FLAGS = {"cic2019": "CWE ACK SYN URG", "cic2017": "URG PSH FIN ACK"}
_UDP_FRAME = 42
_TCP_FRAME = 66
_SYN_FRAME = 74
_GUESSED_FLAGS = (
    "the Python CICFlowMeter's flag columns are wrong, so flags are guessed from each flow's "
    "course. Floods show in that, but slow attacks and request floods may not."
)
_BATCH = 1 << 16
_STRETCH_ROWS = 1 << 17


class TableInput:
    def __init__(self, given: list[Path], options: ReadOptions, summary: InputSummary) -> None:
        try:
            self._tables = Tables(given, (), options.progress)
        except NotATableError as error:
            raise InputError(
                f"{error}; nor is it a pcap or pcapng capture, an nfcapd or IPFIX file, nfdump's "
                "output, a Zeek conn.log or an Argus binetflow"
            ) from None
        _check_columns(self._tables)
        self._options, self._summary = options, summary
        summary.inputs = self._tables.paths

    def batches(self) -> Iterator[Flows]:
        for flows in flow_records(self._tables, self._options.time_format, self._options.time_zone):
            flows["sampling_rate"] = self._options.sampling_rate
            yield flows
        self._tables.reading.log_counts()
        self._summary.remarks += self._tables.reading.remarks


def _check_columns(tables: Tables) -> None:
    for name, present in tables.columns.items():
        if not present >= set(_NAMING[:2]):
            raise InputError(
                f"{name}: the table has no addresses, so victims cannot be named; "
                "'surgewatch score' judges its flows"
            )
        if missing := [column for column in _NEEDED if column not in present]:
            raise InputError(
                f"{name}: missing column '{missing[0]}'; 'surgewatch score' may not need it"
            )


def flow_records(
    tables: Tables, time_format: str | None, time_zone: str | None = "UTC"
) -> Iterator[Flows]:
    """In the order of the flows' ends, as a router would export them.

    Without a zone, times that name none are taken as UTC, and a remark says so.
    """

    def unsorted() -> Iterator[Flows]:
        has_assumed = False
        for table in tables:
            local_times = LocalTimes(time_zone or "UTC")
            for frame, starts in _timed_stretches(table, time_format):
                if not names_zone(frame[columns.TIMESTAMP]):
                    starts, has_assumed = pl.Series(local_times.to_utc(starts.to_numpy())), True
                yield _records(table, frame, starts)
            if table.notes.dialects[:1] == ("python",):
                tables.reading.remark(f"{table.notes.name}: {_GUESSED_FLAGS}")
        if has_assumed and not time_zone:
            tables.reading.remark(assumed_zone_remark("UTC"))

    return rebatched(sorted_by_time(unsorted(), "arrival_ns"), _BATCH)


def _timed_stretches(
    table: Table, time_format: str | None
) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
    """The rows wait in a scratch file, as the last may tell how the times and flags are meant."""
    with scratch_file() as scratch:
        sizes, rows, dates = [], 0, None
        for frame in table.batches:
            stored = frame.select(_NEEDED).write_ipc(None, compression="lz4").getvalue()
            append_to(scratch, memoryview(stored))
            sizes.append(len(stored))
            rows += frame.height
            dates = None if time_format else dates_in(frame[columns.TIMESTAMP], dates)
        scratch.seek(0)
        stretches = min(rows // _STRETCH_ROWS + 1, len(sizes))
        for stretch in np.array_split(sizes, stretches) if sizes else ():
            frame = pl.concat(pl.read_ipc(scratch.read(size)) for size in stretch)
            try:
                starts = read_times(frame[columns.TIMESTAMP], table.notes, time_format, dates)
            except UnclearTimesError as why:
                name = table.notes.name
                raise InputError(f"{name}: {why}; give --time-format, or use 'score'") from None
            yield frame, starts.clip(0, LATEST_SECOND * 1_000_000)


def _records(table: Table, frame: pl.DataFrame, starts: pl.Series) -> Flows:
    frame = frame.with_columns(pl.col(_NUMBERS).fill_nan(0).fill_null(0))
    frame = frame.with_columns(
        start=_spread(starts), protocol=protocol_number(pl.col(columns.PROTOCOL))
    )
    for side, column in zip(("source", "destination"), _NAMING, strict=False):
        frame = frame.with_columns(packed(frame[column]).alias(side))
    rows = frame.height
    frame = frame.drop_nulls(["source", "destination"])
    table.notes.skip("an address that is none", rows - frame.height)
    dialect = table.notes.dialects[0]
    if dialect == "python":
        frame = _without_headers(frame)
    flags = _flags(dialect)
    halves = [_direction(frame, backward, flags[backward]) for backward in (False, True)]
    return joined(halves)


def _spread(starts: pl.Series) -> pl.Series:
    """Rows of the same whole second or minute are spread evenly over it, in file order."""
    step = next((size for size in (60_000_000, 1_000_000) if (starts % size == 0).all()), 0)
    time = pl.first()
    return (
        starts.to_frame()
        .select(time + (pl.int_range(pl.len()) * step // pl.len()).over(time))
        .to_series()
    )


def _without_headers(frame: pl.DataFrame) -> pl.DataFrame:
    """The Python CICFlowMeter measures whole frames. Those up to a SYN's size hold no payload."""
    payloads = {}
    for name, count in zip(_PAYLOADS, _PACKETS, strict=True):
        size, packets, is_tcp = pl.col(name), pl.col(count), pl.col("protocol") == TCP
        payload = size - packets * pl.when(is_tcp).then(_TCP_FRAME).otherwise(_UDP_FRAME)
        is_empty = is_tcp & (size <= _SYN_FRAME * packets)
        payloads[name] = pl.when(is_empty).then(0).otherwise(payload.clip(0))
    return frame.with_columns(**payloads)


def _flags(dialect: str) -> tuple[pl.Expr, pl.Expr]:
    """Forward and backward."""
    names = _FIRST_FLAGS.get(dialect, "FIN SYN RST ACK").split()
    fin, syn, rst, ack = (pl.col(f"{name} Flag Count") for name in names)
    asked, answered = (
        pl.col(name) > 6 * pl.col(count) for name, count in zip(_PAYLOADS, _PACKETS, strict=True)
    )
    forward, backward = (pl.col(name) for name in _PACKETS)
    refused = (pl.col(_BACKWARD_WINDOW) == 0) & ~answered
    if dialect == "python":  # its flag columns say nothing, so the course of the flow must tell
        refused &= backward > 0
        acknowledges = asked | answered | ((backward > 0) & ~refused)
        syn, rst, closes = (~acknowledges | asked & answered).cast(pl.UInt8), pl.lit(0), answered
    elif dialect in _FIRST_FLAGS:
        acknowledges = (ack > 0) | asked | answered | ((forward > 2) & (backward > 0) & ~refused)
        closes = (fin > 0) | answered
    else:
        acknowledges, closes = ack > backward, fin > 0

    def bits(conditions: dict[int, pl.Expr]) -> pl.Expr:
        return pl.sum_horizontal(bit * holds.cast(pl.UInt8) for bit, holds in conditions.items())

    return (
        bits({SYN: syn > 0, ACK: acknowledges, PSH: asked, FIN: closes, RST: (rst > 0) & ~refused}),
        bits(
            {SYN: (syn > 0) & ~refused, ACK: pl.lit(True), PSH: answered, FIN: closes, RST: refused}
        ),
    )


def _direction(frame: pl.DataFrame, backward: bool, flags: pl.Expr) -> Flows:
    frame = frame.filter(pl.col(_PACKETS[backward]).is_between(1, 1e12))
    flows = np.zeros(frame.height, FLOW)
    ends = [("source", columns.SOURCE_PORT), ("destination", columns.DESTINATION_PORT)]
    for side, (address, port) in zip(
        ("source", "destination"), ends[:: -1 if backward else 1], strict=True
    ):
        set_address(flows, side, frame[address])
        flows[f"{side}_port"] = frame[port].clip(0, 65535)
    microseconds = frame[columns.DURATION].clip(0, 1e12).cast(pl.Int64).to_numpy()
    # The backward half starts a moment later, which tells the detector who began.
    flows["arrival_ns"] = flows["end_ns"] = (
        frame["start"].to_numpy() + microseconds
    ) * 1000 + backward * 1000
    flows["seconds"], flows["sampling_rate"] = microseconds / 1e6, 1
    flows["protocol"], is_ipv6 = (
        frame["protocol"].fill_null(0).clip(0, 255),
        flows["source_high"] != 0,
    )
    is_tcp = flows["protocol"] == TCP
    flows["packets"], flows["payload_bytes"] = (
        frame[_PACKETS[backward]],
        frame[_PAYLOADS[backward]].clip(0, 1e15),
    )
    flows["ip_bytes"] = flows["payload_bytes"] + flows["packets"] * (
        28 + 12 * is_tcp + 20 * is_ipv6
    )
    flows["flags"] = frame.select(flags).to_series().to_numpy() * is_tcp
    flows["record_flags"] = IS_AGGREGATE | IPV6 * is_ipv6
    flows["icmp_type"] = np.where(flows["protocol"] == ICMP, 8 * (not backward), 128 + backward)
    return flows
