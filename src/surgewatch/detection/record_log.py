"""The records of the open windows, kept until the model has said which of them are attack.

A window holds a chain of blocks, and gives it back when it closes. If a partition has used its
share, its windows keep what they have, and those records stand for the rest.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.flow import Flow
from surgewatch.core.forensics import LoggedRecords
from surgewatch.core.jit import Record, helper, signed
from surgewatch.core.verdict import NETWORK
from surgewatch.detection import conntrack
from surgewatch.detection.state import State
from surgewatch.detection.targets import Target

BLOCK = 16
_SIDE_BIT = 31


def with_room_for(records: int, state: State) -> State:
    """Kernels cannot allocate, so the log grows before they count so many more records."""
    entries, totals = records * (NETWORK + 1), state.totals[0]
    needed = totals["blocks_ever_used"] - totals["free_blocks"]
    needed += entries // BLOCK + min(entries, len(state.targets))
    if needed <= len(state.log_links):
        return state
    log, links = np.zeros(2 * needed * BLOCK, state.log.dtype), np.zeros(2 * needed, np.int32)
    used = totals["blocks_ever_used"]
    log[: used * BLOCK].view(np.uint8)[:] = state.log[: used * BLOCK].view(np.uint8)
    links[:used] = state.log_links[:used]
    return state._replace(log=log, log_links=links)


@helper
def append(state: State, target: Target) -> int:
    """The place for one more record of the target's window, or -1."""
    totals, window = state.totals[0], target.window
    if not window.logged % BLOCK:
        most_records = tuning.LOGGED_RECORDS_PER_TARGET * len(state.targets)
        if state.blocks_held[target.partition] * BLOCK >= most_records:
            totals.records_not_logged += 1
            return -1
        state.blocks_held[target.partition] += 1
        if totals.free_blocks:
            block = totals.first_free_block
            totals.first_free_block = state.log_links[block]
            totals.free_blocks -= 1
        else:
            block = totals.blocks_ever_used
            totals.blocks_ever_used += 1
        if window.logged:
            state.log_links[window.last_block] = block
        else:
            window.first_block = block
        window.last_block = block
    window.logged += 1
    return signed(window.last_block * BLOCK + (window.logged - 1) % BLOCK)


@helper
def fill(entry: Record, flow: Flow, end_ns: int, traffic_class: int) -> None:
    entry.source_high, entry.source_low = flow.source_high, flow.source_low
    entry.end_ns, entry.seconds, entry.sampling_rate = end_ns, flow.seconds, flow.sampling_rate
    entry.packets, entry.ip_bytes = flow.packets, flow.ip_bytes
    entry.source_port, entry.destination_port = flow.source_port, flow.destination_port
    entry.protocol, entry.flags, entry.record_flags = flow.protocol, flow.flags, flow.record_flags
    entry.icmp_type, entry.traffic_class = flow.icmp_type, traffic_class


@helper
def note_connection(entry: Record, index: int, fingerprint: np.uint64, side: int) -> None:
    entry.connection, entry.connection_check = index | side << _SIDE_BIT, fingerprint


@helper
def copy_out(state: State, target: Target, copies: LoggedRecords) -> None:
    block = target.window.first_block
    for number in range(target.window.logged):
        if number and not number % BLOCK:
            block = state.log_links[block]
        copies[number] = state.log[block * BLOCK + number % BLOCK]
        entry = copies[number]
        side, index = divmod(signed(entry.connection), 1 << _SIDE_BIT)
        connection = state.connections[index]
        is_same = np.uint16(connection.fingerprint) == entry.connection_check
        entry.is_served = is_same & conntrack.is_served(
            connection.flags[side], connection.payload_bytes[1 - side]
        )


@helper
def give_back(state: State, target: Target) -> None:
    totals, window = state.totals[0], target.window
    if window.logged:
        blocks = (window.logged + BLOCK - 1) // BLOCK
        state.log_links[window.last_block] = totals.first_free_block
        totals.first_free_block = window.first_block
        totals.free_blocks += blocks
        state.blocks_held[target.partition] -= blocks
        window.logged = 0
