"""Blocks of flows as Polars frames."""

import numpy as np
import polars as pl

from surgewatch.core import columns
from surgewatch.core.addresses import LONGEST_TEXT, put, put_address, put_decimal
from surgewatch.core.jit import Bytes, Records, helper, kernel
from surgewatch.research.meter.features import IS_WHOLE
from surgewatch.research.meter.output import Block, Identities, Identity

_DASH, _COMMA, _LINE_END = b"-,\n"
_TEXT_SCHEMA = dict.fromkeys(
    (columns.FLOW_ID, columns.SOURCE_IP, columns.DESTINATION_IP), pl.String
)
_LONGEST_LINE = 4 * LONGEST_TEXT + 24


def identities_of(block: Block) -> Records:
    return block.identities[: block.totals[0]["rows"]]


def to_frame(block: Block, labels: pl.Expr, cic2019: bool) -> pl.DataFrame:
    flows = identities_of(block)
    # Polars parses lines of text far faster than it formats numbers into strings.
    text = np.empty(len(flows) * _LONGEST_LINE, np.uint8)
    lines = text[: _write_lines(flows, text, cic2019)].tobytes()
    names = (
        pl.read_csv(lines, has_header=False, schema=_TEXT_SCHEMA, quote_char=None)
        if lines
        else pl.DataFrame(schema=_TEXT_SCHEMA)
    )
    series = [
        names[columns.FLOW_ID],
        names[columns.SOURCE_IP],
        pl.Series(columns.SOURCE_PORT, flows["source_port"].astype(np.int32)),
        names[columns.DESTINATION_IP],
        pl.Series(columns.DESTINATION_PORT, flows["destination_port"].astype(np.int32)),
        pl.Series(columns.PROTOCOL, flows["protocol"].astype(np.int32)),
        pl.Series(columns.TIMESTAMP, flows["start"].astype("datetime64[us]")),
    ]
    for at, name in enumerate(columns.MEASUREMENTS):
        values = (block.wholes if IS_WHOLE[at] else block.fractions)[at, : len(flows)]
        if cic2019 and name == "Fwd Avg Bytes/Bulk":  # the data set repeats a column here
            header = next(column for column in series if column.name == "Fwd Header Length")
            series.append(header.alias("Fwd Header Length.1"))
        series.append(pl.Series(name, values))
    return pl.DataFrame(series).with_columns(labels.alias(columns.LABEL))


@kernel
def _write_lines(flows: Identities, text: Bytes, cic2019: bool) -> int:
    """A line 'flow ID,source,destination' for each flow. Returns the text's length."""
    at = 0
    for index in range(len(flows)):
        flow = flows[index]
        source = flow.source_high, flow.source_low, flow.source_port
        destination = flow.destination_high, flow.destination_low, flow.destination_port
        swapped = cic2019 and _sorts_later(flow)
        first, second = (destination, source) if swapped else (source, destination)
        start = at
        middle = put(text, put_address(text, start, first[0], first[1]), _DASH)
        at = end = put(text, put_address(text, middle, second[0], second[1]), _DASH)
        at = put(text, put_decimal(text, at, first[2]), _DASH)
        at = put(text, put_decimal(text, at, second[2]), _DASH)
        at = put(text, put_decimal(text, at, flow.protocol), _COMMA)
        spans = ((middle, end), (start, middle)) if swapped else ((start, middle), (middle, end))
        at = put(text, _repeat(text, at, spans[0][0], spans[0][1] - 1), _COMMA)
        at = put(text, _repeat(text, at, spans[1][0], spans[1][1] - 1), _LINE_END)
    return at


@helper
def _sorts_later(flow: Identity) -> bool:
    """The data set's IDs start with the lower address, its bytes compared as signed numbers."""
    signs = np.uint64(0x80808080)
    return bool(flow.source_low ^ signs > flow.destination_low ^ signs)


@helper
def _repeat(text: Bytes, at: int, start: int, end: int) -> int:
    for index in range(start, end):
        at = put(text, at, text[np.uint64(index)])
    return at
