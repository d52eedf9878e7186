"""Exported records as a table."""

import numpy as np
import polars as pl

from surgewatch.core.addresses import LONGEST_TEXT, put, put_address
from surgewatch.core.jit import Bytes, kernel
from surgewatch.inputs.netflow.batch import Decoded
from surgewatch.inputs.netflow.exporter import PROTOCOLS
from surgewatch.inputs.netflow.records import ExportedRecords

_COMMA, _LINE_END = b",\n"
_ADDRESSES = {"src_ip": pl.String, "dst_ip": pl.String}
_LONGEST_UPTIME_NS = 1_000_000 << 32
_NUMBERS = {
    "src_port": ("source_port", np.int32),
    "dst_port": ("destination_port", np.int32),
    "protocol": ("protocol", np.int32),
    "packets": ("packets", np.int64),
    "bytes": ("bytes", np.int64),
    "sampling_rate": ("sampling_rate", np.int64),
    "tcp_flags": ("flags", np.int32),
    "reverse_packets": ("reverse_packets", np.int64),
    "reverse_bytes": ("reverse_bytes", np.int64),
}


def records_frame(decoded: Decoded) -> pl.DataFrame:
    records, streams = decoded.records, decoded.streams
    text = np.empty(len(records) * (2 * LONGEST_TEXT + 2), np.uint8)
    lines = text[: _write_lines(records, text)].tobytes()
    stream = records["stream"].copy()
    # Uptimes of an exporter that never said when it booted count from 1970.
    offsets = (decoded.offsets_ns * (decoded.offsets_ns > _LONGEST_UPTIME_NS))[stream]
    offsets *= records["end_ns"] < _LONGEST_UPTIME_NS
    times = [
        pl.Series(name, ((records[f"{name}_ns"] + offsets + 500) // 1000).view("datetime64[us]"))
        for name in ("start", "end")
    ]
    addresses = pl.read_csv(lines, has_header=False, schema=_ADDRESSES, raise_if_empty=False)
    numbers = [
        pl.Series(name, records[field].round().astype(kind, copy=False))
        for name, (field, kind) in _NUMBERS.items()
    ]
    exporters = pl.Series("exporter", [each.router[0] for each in streams], pl.String)
    formats = pl.Series("format", [PROTOCOLS[each.version] for each in streams], pl.String)
    return pl.DataFrame([*times, *addresses, *numbers, exporters[stream], formats[stream]])


@kernel
def _write_lines(records: ExportedRecords, text: Bytes) -> int:
    at = 0
    for index in range(len(records)):
        each = records[index]
        at = put(text, put_address(text, at, each.source_high, each.source_low), _COMMA)
        at = put_address(text, at, each.destination_high, each.destination_low)
        at = put(text, at, _LINE_END)
    return at
