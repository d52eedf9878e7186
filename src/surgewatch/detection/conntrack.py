"""Who began each conversation, and what each side has said in it.

Two tables of fixed size, keyed by fingerprints: one of flows, and one of pairs of addresses, which
ties an ICMP error or an answer from another port to whoever spoke first. When a place is needed,
an unanswered flow goes before an answered one, so a spoofed flood mostly displaces itself.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.jit import Record, Records, helper, record
from surgewatch.core.packet import ACK, FIN, PSH, RST, SYN, TCP
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classes import is_synack

# Beside FIN, SYN, RST and PSH, where ACK stands for an acknowledgement that is no SYN-ACK.
SYNACK = 32
ZERO_WINDOW = 64
NEW_PEER, MET_BY_SIDE_0, MET_BY_SIDE_1 = range(3)
_NO_ONE = 2
_MOST_TURNS = 255

# Arrays are indexed by the side that sent.
CONNECTION = record(
    fingerprint=np.uint64,
    start_ns=np.int64,
    last_ns=(np.int64, 2),
    packets=(np.float32, 2),
    payload_bytes=(np.float32, 2),
    flags=(np.uint8, 2),
    initiator=np.uint8,
    first_contact=np.uint8,
    speaker=np.uint8,  # the side that last sent a payload
    turns=np.uint8,  # how often that has changed; exported records do not tell
    padding=np.uint64,  # to one cache line
)


@helper
def place_of(table: Records, fingerprint: np.uint64) -> int:
    """The first of the two places where this flow can be."""
    return int(np.int64(fingerprint >> np.uint64(8)) & (len(table) - 2))


@helper
def find(table: Records, fingerprint: np.uint64) -> int:
    """Its place, or the place to take for it."""
    index = place_of(table, fingerprint)
    if table[index].fingerprint == fingerprint:
        return index
    if table[index + 1].fingerprint == fingerprint:
        return index + 1
    return index + (_worth(table[index + 1]) < _worth(table[index]))


@helper
def _worth(connection: Record) -> int:
    both_spoke = connection.packets[0] > 0 and connection.packets[1] > 0
    is_open = not (connection.flags[0] | connection.flags[1]) & (FIN | RST)
    lively = both_spoke and is_open and connection.packets[0] + connection.packets[1] > 2
    return int(
        max(connection.last_ns[0], connection.last_ns[1]) + lively * tuning.ESTABLISHED_BONUS_NS
    )


@helper
def continues(connection: Record, fingerprint: np.uint64, flow: Record, now: int) -> bool:
    if connection.fingerprint != fingerprint:
        return False
    if now - max(connection.last_ns[0], connection.last_ns[1]) > tuning.CONNECTION_TIMEOUT_NS:
        return False
    reopens = flow.flags & (SYN | ACK | FIN | RST) == SYN
    return not (reopens and (connection.flags[0] | connection.flags[1]) & (FIN | RST))


@helper
def start_of(flow: Record) -> int:
    return int(flow.end_ns - np.int64(flow.seconds * NANOSECONDS))


@helper
def begin(connection: Record, fingerprint: np.uint64, flow: Record, side: int) -> None:
    connection.fingerprint, connection.start_ns, connection.initiator = (
        fingerprint,
        start_of(flow),
        side,
    )
    connection.first_contact, connection.speaker, connection.turns = NEW_PEER, _NO_ONE, 0
    for each in range(2):
        connection.last_ns[each] = connection.packets[each] = connection.payload_bytes[
            each
        ] = connection.flags[each] = 0


@helper
def add(connection: Record, flow: Record, side: int, now: int) -> None:
    # Routers export the two directions in any order.
    if flow.record_flags & IS_AGGREGATE and start_of(flow) < connection.start_ns:
        connection.start_ns, connection.initiator = start_of(flow), side
    connection.last_ns[side] = now
    connection.packets[side] += flow.packets
    connection.payload_bytes[side] += flow.payload_bytes
    if (
        flow.payload_bytes > 0
        and connection.speaker != side
        and not flow.record_flags & IS_AGGREGATE
    ):
        connection.speaker, connection.turns = side, min(connection.turns + 1, _MOST_TURNS)
    if flow.protocol == TCP:
        flags = flow.flags & (FIN | SYN | RST | PSH | ACK)
        if is_synack(flow):
            flags = flags & ~(SYN | ACK) | SYNACK
        elif flags == RST | ACK:
            flags = RST
        elif flags == ACK and flow.window == 0 and not flow.record_flags & IS_AGGREGATE:
            flags |= ZERO_WINDOW
        connection.flags[side] |= flags


@helper
def pair_place(pairs: NDArray[np.uint64], fingerprint: np.uint64) -> int:
    return int(np.int64(fingerprint >> np.uint64(1)) & (len(pairs) - 1))


@helper
def meet(pairs: NDArray[np.uint64], fingerprint: np.uint64, side: int, now: int) -> int:
    """Note a new flow between two addresses. Returns the side that spoke first, or -1 if new.

    An entry is 40 bits of fingerprint, 23 bits of seconds, and that side.
    """
    index, low_bits = pair_place(pairs, fingerprint), np.uint64(24)
    entry, seconds = pairs[index], now // NANOSECONDS & 0x7FFFFF
    silence = seconds - (np.int64(entry) >> 1) & 0x7FFFFF
    known = (
        entry >> low_bits == fingerprint >> low_bits
        and silence * NANOSECONDS < tuning.CONNECTION_TIMEOUT_NS
    )
    first = int(np.int64(entry) & 1) if known else side
    pairs[index] = fingerprint >> low_bits << low_bits | np.uint64(seconds << 1 | first)
    return first if known else -1
