"""Ended flows, from the table into columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.columns import MEASUREMENTS
from surgewatch.core.jit import Record, Records, helper, kernel, record
from surgewatch.core.packet import Packet
from surgewatch.research.meter.features import IS_WHOLE, ROW, fill_row
from surgewatch.research.meter.options import MeterOptions
from surgewatch.research.meter.statistics import time_of
from surgewatch.research.meter.table import FlowTable, could_grow, has_ended, slot_of, take_oldest

IDENTITY = record(
    start=np.int64,
    end=np.int64,
    source_high=np.uint64,
    source_low=np.uint64,
    destination_high=np.uint64,
    destination_low=np.uint64,
    source_port=np.uint16,
    destination_port=np.uint16,
    protocol=np.uint8,
)
Identity = Record
Identities = Records
END_OF_INPUT = 1 << 62
"""A flow number above all others."""
BLOCK_TOTALS = record(rows=np.int64, written_early=np.int64, single_packets=np.int64)
# Rows are turned into columns a tile at a time, while the tile is in the processor's cache.
_TILE_ROWS = 32


class Block(NamedTuple):
    """Flows on their way to a frame."""

    totals: Records
    identities: Identities
    fractions: NDArray[np.float64]
    """[measurement, flow]"""
    wholes: NDArray[np.int64]
    """The same memory, for the measurements that are whole numbers."""
    tile: Records
    tile_cells: NDArray[np.float64]


def new_block(rows: int) -> Block:
    # Columns a power of two apart would all compete for the same cache lines.
    columns = np.empty((len(MEASUREMENTS), rows + 8))
    tile = np.empty(_TILE_ROWS, ROW)
    cells = tile.view(np.float64).reshape(_TILE_ROWS, -1)
    return Block(
        np.zeros(1, BLOCK_TOTALS),
        np.empty(rows, IDENTITY),
        columns,
        columns.view(np.int64),
        tile,
        cells,
    )


@kernel
def drain(table: FlowTable, block: Block, now: int, before: int, policy: MeterOptions) -> bool:
    """Move out the oldest flows that have ended, and any numbered below `before`.

    Returns whether it stopped because the block is full.
    """
    cursors, totals = table.cursors[0], block.totals[0]
    tiled = 0
    while cursors.oldest < cursors.next and totals.rows + tiled < len(block.identities):
        slot = slot_of(table, cursors.oldest)
        if cursors.oldest >= before and not has_ended(table, slot, now, policy):
            break
        totals.written_early += before != END_OF_INPUT and could_grow(table, slot, now, policy)
        first, is_reversed = table.first_packets[slot], table.entries[slot].reversed
        flow = take_oldest(table, policy.cic2019)
        if policy.cic2019 and not flow.gaps.count:
            totals.single_packets += 1
            continue
        _identify(block.identities[totals.rows + tiled], first, is_reversed, flow.last_time)
        fill_row(block.tile[tiled], flow, first.payload_bytes, policy.cic2019)
        tiled += 1
        if tiled == _TILE_ROWS:
            _empty_tile(block, tiled)
            tiled = 0
    _empty_tile(block, tiled)
    return bool(totals.rows == len(block.identities))


@helper
def _identify(identity: Identity, first: Packet, is_reversed: bool, end: int) -> None:
    identity.start, identity.end, identity.protocol = time_of(first), end, first.protocol
    source = first.source_high, first.source_low, first.source_port
    destination = first.destination_high, first.destination_low, first.destination_port
    if is_reversed:
        source, destination = destination, source
    identity.source_high, identity.source_low, identity.source_port = source
    identity.destination_high, identity.destination_low, identity.destination_port = destination


@helper
def _empty_tile(block: Block, rows: int) -> None:
    start = np.uint64(block.totals[0].rows)
    for column in range(len(IS_WHOLE)):
        if IS_WHOLE[column]:
            for row in range(rows):
                block.wholes[column, start + np.uint64(row)] = block.tile_cells[row, column]
        else:
            for row in range(rows):
                block.fractions[column, start + np.uint64(row)] = block.tile_cells[row, column]
    block.totals[0].rows += rows
