"""Who began each conversation, and what each side has said in it.

Two tables of fixed size, keyed by fingerprints: one of flows, and one of pairs of addresses, which
ties an ICMP error or an answer from another port to whoever spoke first. When a place is needed,
an unanswered flow goes before an answered one, so a spoofed flood mostly displaces itself.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.detection.kinds import is_synack
from surgewatch.jit import Record, Records, helper, record
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.records import ACK, FIN, PSH, RST, SYN, TCP
from surgewatch.records.flow import MERGED

FORGOTTEN_NS = 120 * NANOSECONDS
_ANSWERED_BONUS_NS = 60 * NANOSECONDS

# Beside FIN, SYN, RST and PSH, where ACK stands for an acknowledgement that is no SYN-ACK.
SYNACK, ZERO_WINDOW = 32, 64
STRANGERS, MET_BY_SIDE_0, MET_BY_SIDE_1 = range(3)
_NO_ONE, _MOST_TURNS = 2, 255

# Arrays are indexed by the side that sent.
CONVERSATION = record(
    fingerprint=np.uint64,
    start_ns=np.int64,
    last_ns=(np.int64, 2),
    packets=(np.float32, 2),
    payload_bytes=(np.float32, 2),
    flags=(np.uint8, 2),
    opener=np.uint8,
    acquaintance=np.uint8,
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
    place = place_of(table, fingerprint)
    if table[place].fingerprint == fingerprint:
        return place
    if table[place + 1].fingerprint == fingerprint:
        return place + 1
    return place + (_worth(table[place + 1]) < _worth(table[place]))


@helper
def _worth(talk: Record) -> int:
    both_spoke = talk.packets[0] > 0 and talk.packets[1] > 0
    is_open = not (talk.flags[0] | talk.flags[1]) & (FIN | RST)
    lively = both_spoke and is_open and talk.packets[0] + talk.packets[1] > 2
    return int(max(talk.last_ns[0], talk.last_ns[1]) + lively * _ANSWERED_BONUS_NS)


@helper
def continues(talk: Record, fingerprint: np.uint64, flow: Record, now: int) -> bool:
    if talk.fingerprint != fingerprint:
        return False
    if now - max(talk.last_ns[0], talk.last_ns[1]) > FORGOTTEN_NS:
        return False
    reopens = flow.flags & (SYN | ACK | FIN | RST) == SYN
    return not (reopens and (talk.flags[0] | talk.flags[1]) & (FIN | RST))


@helper
def start_of(flow: Record) -> int:
    return int(flow.end_ns - np.int64(flow.seconds * NANOSECONDS))


@helper
def begin(talk: Record, fingerprint: np.uint64, flow: Record, side: int) -> None:
    talk.fingerprint, talk.start_ns, talk.opener = fingerprint, start_of(flow), side
    talk.acquaintance, talk.speaker, talk.turns = STRANGERS, _NO_ONE, 0
    for each in range(2):
        talk.last_ns[each] = talk.packets[each] = talk.payload_bytes[each] = talk.flags[each] = 0


@helper
def add(talk: Record, flow: Record, side: int, now: int) -> None:
    # Routers export the two directions in any order.
    if flow.traits & MERGED and start_of(flow) < talk.start_ns:
        talk.start_ns, talk.opener = start_of(flow), side
    talk.last_ns[side] = now
    talk.packets[side] += flow.packets
    talk.payload_bytes[side] += flow.payload_bytes
    if flow.payload_bytes > 0 and talk.speaker != side and not flow.traits & MERGED:
        talk.speaker, talk.turns = side, min(talk.turns + 1, _MOST_TURNS)
    if flow.protocol == TCP:
        flags = flow.flags & (FIN | SYN | RST | PSH | ACK)
        if is_synack(flow):
            flags = flags & ~(SYN | ACK) | SYNACK
        elif flags == RST | ACK:
            flags = RST
        elif flags == ACK and flow.window == 0 and not flow.traits & MERGED:
            flags |= ZERO_WINDOW
        talk.flags[side] |= flags


@helper
def pair_place(pairs: NDArray[np.uint64], fingerprint: np.uint64) -> int:
    return int(np.int64(fingerprint >> np.uint64(1)) & (len(pairs) - 1))


@helper
def meet(pairs: NDArray[np.uint64], fingerprint: np.uint64, side: int, now: int) -> int:
    """Note a new flow between two addresses. Returns the side that spoke first, or -1 if new.

    An entry is 40 bits of fingerprint, 23 bits of seconds, and that side.
    """
    place, low_bits = pair_place(pairs, fingerprint), np.uint64(24)
    entry, seconds = pairs[place], now // NANOSECONDS & 0x7FFFFF
    silence = seconds - (np.int64(entry) >> 1) & 0x7FFFFF
    known = entry >> low_bits == fingerprint >> low_bits and silence * NANOSECONDS < FORGOTTEN_NS
    first = int(np.int64(entry) & 1) if known else side
    pairs[place] = fingerprint >> low_bits << low_bits | np.uint64(seconds << 1 | first)
    return first if known else -1
