"""Connection tracking: who began each connection, and what each side has sent in it.

A connection is both directions of a flow, of any protocol. A second table notes which of two
addresses spoke first, which ties an ICMP error or an answer from another port to its cause.

Both tables are set-associative, so an entry is lost only when its whole set is in use. Then an
unanswered connection goes before an established one, and a forged flood mostly displaces itself.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, IS_AGGREGATE, Flow
from surgewatch.core.jit import Record, Records, helper, record, signed
from surgewatch.core.packet import ACK, FIN, PSH, RST, SYN, TCP
from surgewatch.core.traffic_class import is_synack
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import SYNACK, ZERO_WINDOW
from surgewatch.detection.partitions import slot_of

NEITHER_SIDE = 2
_LARGEST_BYTE = 255

# Its arrays are indexed by the side that sent.
CONNECTION = record(
    fingerprint=np.uint64,
    start_ns=np.int64,
    last_ns=(np.int64, 2),
    packets=(np.float32, 2),
    payload_bytes=(np.float32, 2),
    flags=(np.uint8, 2),
    initiator=np.uint8,
    first_contact=np.uint8,  # the side that began an earlier connection of the two addresses
    speaker=np.uint8,  # the side that last sent a payload
    turns=np.uint8,  # how often that has changed; flow records do not tell
    record_seconds=(np.uint8, 2),  # the length of its last record
    answer_seconds=np.float32,  # from the last request to its answer
    late_seconds=np.float32,  # from its close to the arrival of the record that told of it
)
Connection = Record
Connections = Records

# A set's stamps fill one cache line. Each has 8 bits of fingerprint and 24 bits of coarse time.
Stamps = NDArray[np.uint32]
_WAYS = 16
_TIME_BITS = 24
_TIME_MASK = (1 << _TIME_BITS) - 1
_TIME_UNIT_BITS = 24  # about 17 ms

# An entry of the second table has 40 bits of fingerprint, a bit for whether the two have exchanged
# data over TCP, 22 bits of seconds, and the side.
Pairs = NDArray[np.uint64]
_PAIR_WAYS = 8
_PAIR_LOW_BITS = np.uint64(24)
_SECONDS_MASK = 0x3FFFFF
_HAD_SESSION = np.uint64(1 << 23)
_SESSION_SECONDS = 3600


@helper
def find(connections: Connections, stamps: Stamps, fingerprint: np.uint64) -> int:
    """Its index, or -1."""
    home = slot_of(fingerprint, len(connections))
    if connections[np.uint64(home)].fingerprint == fingerprint:
        return home
    first, tag = home & -_WAYS, _tag_of(fingerprint)
    for index in range(first, first + _WAYS):
        is_likely = stamps[np.uint64(index)] >> _TIME_BITS == tag
        if is_likely and connections[np.uint64(index)].fingerprint == fingerprint:
            return index
    return -1


@helper
def vacancy(stamps: Stamps, fingerprint: np.uint64, now_ns: int) -> tuple[int, bool]:
    """The index to take for a new connection, and whether a live one loses it."""
    home = slot_of(fingerprint, len(stamps))
    # The latest time that a stamp can bear.
    latest = now_ns + tuning.TICK_NS + tuning.ESTABLISHED_BONUS_NS >> _TIME_UNIT_BITS
    expired = tuning.CONNECTION_TIMEOUT_NS + tuning.ESTABLISHED_BONUS_NS + 2 * tuning.TICK_NS
    if _age(stamps[np.uint64(home)], latest) > expired >> _TIME_UNIT_BITS:
        return home, False
    first, oldest = home & -_WAYS, 0
    for way in range(_WAYS):
        oldest = max(oldest, _age(stamps[np.uint64(first + way)], latest) * _WAYS + way)
    return first + oldest % _WAYS, oldest // _WAYS <= expired >> _TIME_UNIT_BITS


@helper
def likely_place(stamps: Stamps, fingerprint: np.uint64, now_ns: int) -> int:
    """Where it is or will be, as far as the stamps alone tell."""
    first = slot_of(fingerprint, len(stamps)) & -_WAYS
    for index in range(first, first + _WAYS):
        if stamps[np.uint64(index)] >> _TIME_BITS == _tag_of(fingerprint):
            return index
    return vacancy(stamps, fingerprint, now_ns)[0]


@helper
def _age(stamp: np.uint32, latest: int) -> int:
    return int(latest - signed(stamp) & _TIME_MASK) if stamp else _TIME_MASK


@helper
def _tag_of(fingerprint: np.uint64) -> int:
    return int(signed(fingerprint) & 0xFF)


@helper
def stamp_of(connection: Connection, now_ns: int) -> int:
    packets = connection.packets
    is_established = packets[0] > 0 and packets[1] > 0 and packets[0] + packets[1] > 2
    if is_established and not is_closed(connection):
        now_ns += tuning.ESTABLISHED_BONUS_NS
    return _tag_of(connection.fingerprint) << _TIME_BITS | now_ns >> _TIME_UNIT_BITS & _TIME_MASK


@helper
def is_closed(connection: Connection) -> bool:
    return bool((connection.flags[0] | connection.flags[1]) & (FIN | RST))


@helper
def is_served(flags_in: int, payload_out: float) -> bool:
    """The peer has finished its handshake, or the target has sent it data."""
    return bool((flags_in & (SYN | ACK) == SYN | ACK) | (payload_out > 0))


@helper
def continues(connection: Connection, flow: Flow, now_ns: int) -> bool:
    """False if the record begins another connection between the same ports."""
    now_ns -= signed(flow.seconds * NANOSECONDS)
    if now_ns - max(connection.last_ns[0], connection.last_ns[1]) > tuning.CONNECTION_TIMEOUT_NS:
        return False
    is_bare_syn = flow.flags & (SYN | ACK | FIN | RST) == SYN
    return not (is_bare_syn and is_closed(connection))


@helper
def initiator_by(flow: Flow, side: int) -> int:
    """As far as this record alone can tell."""
    return 1 - side if flow.record_flags & FROM_RESPONDER else side


@helper
def precedes(connection: Connection, flow: Flow, start_ns: int, side: int) -> bool:
    """The opening may come second, as routers export in any order and samplers miss packets."""
    if flow.record_flags & FROM_RESPONDER:
        return False
    has_other_opened = connection.flags[1 - side] & (SYN | ACK) == SYN
    if flow.flags & (SYN | ACK) == SYN and not has_other_opened:
        return True
    if not flow.record_flags & IS_AGGREGATE:
        return False
    if flow.record_flags & FROM_INITIATOR:
        return True
    return bool(start_ns < connection.start_ns and not has_other_opened)


@helper
def begin(connection: Connection, fingerprint: np.uint64, start_ns: int, side: int) -> None:
    connection.fingerprint = fingerprint
    connection.start_ns = start_ns
    connection.initiator = side
    connection.first_contact = connection.speaker = NEITHER_SIDE
    connection.turns = connection.answer_seconds = connection.late_seconds = 0
    for each in range(2):
        connection.last_ns[each] = connection.flags[each] = connection.record_seconds[each] = 0
        connection.packets[each] = connection.payload_bytes[each] = 0


@helper
def add(connection: Connection, flow: Flow, start_ns: int, side: int, now_ns: int) -> None:
    is_aggregate = flow.record_flags & IS_AGGREGATE != 0
    if precedes(connection, flow, start_ns, side):
        connection.start_ns, connection.initiator = min(connection.start_ns, start_ns), side
    connection.last_ns[side] = now_ns
    connection.record_seconds[side] = min(flow.seconds, _LARGEST_BYTE)
    connection.packets[side] += flow.packets
    connection.payload_bytes[side] += flow.payload_bytes
    if flow.payload_bytes > 0 and connection.speaker != side and not is_aggregate:
        if connection.speaker == connection.initiator:
            connection.answer_seconds = (now_ns - connection.last_ns[1 - side]) / NANOSECONDS
        connection.speaker = side
        connection.turns = min(connection.turns + 1, _LARGEST_BYTE)
    if flow.protocol == TCP:
        flags = flow.flags & (FIN | SYN | RST | PSH | ACK)
        if is_synack(flow):
            flags = flags & ~(SYN | ACK) | SYNACK
        elif flags == RST | ACK:
            flags = RST
        elif flags == ACK and flow.tcp_window == 0 and not is_aggregate:
            flags |= ZERO_WINDOW
        connection.flags[side] |= flags
        if is_aggregate and flags & (FIN | RST):
            connection.late_seconds = max((now_ns - start_ns) / NANOSECONDS - flow.seconds, 0)


@helper
def note_contact(
    pairs: Pairs, fingerprint: np.uint64, side: int, now_ns: int, is_correction: bool
) -> int:
    """Note a new connection of two addresses. Returns the side that spoke first, if one has."""
    index, silence = _pair_at(pairs, fingerprint, now_ns)
    entry, first_contact = pairs[np.uint64(index)], NEITHER_SIDE
    if silence * NANOSECONDS < tuning.CONNECTION_TIMEOUT_NS and not is_correction:
        first_contact = side = int(signed(entry) & 1)
    kept = entry & _HAD_SESSION if silence < _SESSION_SECONDS else np.uint64(0)
    seconds = now_ns // NANOSECONDS & _SECONDS_MASK
    pairs[np.uint64(index)] = fingerprint << _PAIR_LOW_BITS | kept | np.uint64(seconds << 1 | side)
    return first_contact


@helper
def note_session(pairs: Pairs, fingerprint: np.uint64, now_ns: int) -> None:
    index, silence = _pair_at(pairs, fingerprint, now_ns)
    if silence < _SESSION_SECONDS:
        pairs[np.uint64(index)] |= _HAD_SESSION


@helper
def had_session(pairs: Pairs, fingerprint: np.uint64, now_ns: int) -> bool:
    index, silence = _pair_at(pairs, fingerprint, now_ns)
    return bool(silence < _SESSION_SECONDS and pairs[np.uint64(index)] & _HAD_SESSION)


@helper
def _pair_at(pairs: Pairs, fingerprint: np.uint64, now_ns: int) -> tuple[int, int]:
    """Its index and its seconds of silence; or else the index to take, and endless silence."""
    first = slot_of(fingerprint, len(pairs)) & -_PAIR_WAYS
    check, seconds = fingerprint << _PAIR_LOW_BITS, now_ns // NANOSECONDS & _SECONDS_MASK
    chosen, longest = first, -1
    for index in range(first, first + _PAIR_WAYS):
        entry = pairs[np.uint64(index)]
        silence = seconds - (signed(entry) >> 1) & _SECONDS_MASK if entry else _SECONDS_MASK
        if entry >> _PAIR_LOW_BITS << _PAIR_LOW_BITS == check:
            return index, silence
        if silence > longest:
            chosen, longest = index, silence
    return chosen, _SECONDS_MASK
