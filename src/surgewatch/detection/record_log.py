"""The records of the open windows, kept until the model has said which of them are attack.

A window holds a chain of blocks, and gives it back when it closes. If the blocks run out, windows
keep what they have, and those records stand for the rest.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.flow import Flow
from surgewatch.core.forensics import LoggedRecords
from surgewatch.core.jit import Record, helper, signed
from surgewatch.detection import conntrack
from surgewatch.detection.conntrack import Connections
from surgewatch.detection.targets import Window

BLOCK = 16
Links = NDArray[np.int32]
"""For each block, the next of its chain."""
_SIDE_BIT = 31


@helper
def append(totals: Record, links: Links, window: Window) -> int:
    """The place for one more record of this window, or -1."""
    if not window.logged % BLOCK:
        if totals.free_blocks:
            block = totals.first_free_block
            totals.first_free_block = links[block]
            totals.free_blocks -= 1
        elif totals.blocks_ever_used < len(links):
            block = totals.blocks_ever_used
            totals.blocks_ever_used += 1
        else:
            totals.records_not_logged += 1
            return -1
        if window.logged:
            links[window.last_block] = block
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
def copy_out(
    log: LoggedRecords,
    links: Links,
    connections: Connections,
    window: Window,
    copies: LoggedRecords,
) -> None:
    block = window.first_block
    for number in range(window.logged):
        if number and not number % BLOCK:
            block = links[block]
        copies[number] = log[block * BLOCK + number % BLOCK]
        entry = copies[number]
        side, index = divmod(signed(entry.connection), 1 << _SIDE_BIT)
        connection = connections[index]
        is_same = np.uint16(connection.fingerprint) == entry.connection_check
        entry.is_served = is_same & conntrack.is_served(
            connection.flags[side], connection.payload_bytes[1 - side]
        )


@helper
def give_back(totals: Record, links: Links, window: Window) -> None:
    if window.logged:
        links[window.last_block] = totals.first_free_block
        totals.first_free_block = window.first_block
        totals.free_blocks += (window.logged + BLOCK - 1) // BLOCK
        window.logged = 0
