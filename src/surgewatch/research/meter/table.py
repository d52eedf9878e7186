"""The flow table: which flow a packet belongs to, and when a flow is over.

Flows are numbered as they begin and wait in a ring, so they leave in order of their start, and a
full table gives up its oldest. Each hash bucket is a chain of flow numbers, newest first; a chain
ends at the first number that has left the ring, so leaving costs no work. A flow is only its first
packet until a second one arrives, which keeps a spoofed flood small.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.hashing import Key, hash_address, hash_flow
from surgewatch.core.jit import Record, Records, helper, kernel, prefetch, record
from surgewatch.core.packet import ACK, FIN, PACKET, RST, SYN, Packet, Packets
from surgewatch.research.meter import statistics
from surgewatch.research.meter.options import SECOND, MeterOptions
from surgewatch.research.meter.statistics import STATISTICS, time_of

# Late acknowledgements and repeated FINs or resets belong to the connection that they end.
_LINGER = 5 * SECOND
_LOOK_AHEAD = 16
_NO_STATISTICS = 0
SCRATCH = 1
"""The place in the pool where a one-packet flow is unfolded as it leaves."""

_ENTRY = record(
    older=np.int64,  # the next flow in the chain
    statistics=np.int32,
    finished=np.bool_,
    reversed=np.bool_,  # its first packet went backward, as it continues an earlier flow
)
_CURSORS = record(oldest=np.int64, next=np.int64, pool_used=np.int64, free_places=np.int64)


class FlowTable(NamedTuple):
    cursors: Records
    buckets: NDArray[np.int64]
    entries: Records
    first_packets: Packets
    pool: Records
    free_places: NDArray[np.int32]
    capacity: int


def new_table(capacity: int) -> FlowTable:
    """The system supplies memory only as it is touched, so a small capture needs little."""
    ring = 1 << (capacity - 1).bit_length()
    # Flow numbers start at 1, so that a blank bucket is an empty chain.
    cursors = np.array([(1, 1, SCRATCH + 1, 0)], _CURSORS)
    return FlowTable(
        cursors,
        np.zeros(2 * ring, np.int64),
        np.empty(ring, _ENTRY),
        np.empty(ring, PACKET),
        np.zeros(capacity + SCRATCH + 1, STATISTICS),
        np.empty(capacity, np.int32),
        capacity,
    )


@kernel
def hash_flows(packets: Packets, key: Key, hashes: NDArray[np.int64]) -> None:
    for index in range(len(packets)):
        packet = packets[index]
        source = hash_address(packet.source_high, packet.source_low, key)
        destination = hash_address(packet.destination_high, packet.destination_low, key)
        hashes[index] = hash_flow(packet, source, destination, key)[0] >> np.uint64(1)


@helper
def slot_of(table: FlowTable, number: int) -> int:
    return number & (len(table.entries) - 1)


@kernel
def add_packets(
    table: FlowTable, packets: Packets, hashes: NDArray[np.int64], policy: MeterOptions
) -> int:
    """Returns how many packets were taken, which is fewer than all if the table is full."""
    cursors, mask = table.cursors[0], len(table.buckets) - 1
    for index in range(len(packets)):
        # A flood misses the cache twice for each packet: at its bucket, and at the chain's head.
        if index + 2 * _LOOK_AHEAD < len(packets):
            prefetch(table.buckets, hashes[index + 2 * _LOOK_AHEAD] & mask, 1)
            head = slot_of(table, table.buckets[hashes[index + _LOOK_AHEAD] & mask])
            prefetch(table.first_packets, head, 1)
            prefetch(table.entries, head, 1)
        packet, bucket = packets[index], hashes[index] & mask
        newer, number = 0, table.buckets[bucket]
        while number >= cursors.oldest:
            if _same_flow(table.first_packets[slot_of(table, number)], packet):
                break
            newer, number = number, table.entries[slot_of(table, number)].older
        known = number >= cursors.oldest
        if known and _joins(table, slot_of(table, number), packet, policy):
            continue
        if cursors.next - cursors.oldest == table.capacity:
            return index
        backward = False
        if known:
            backward = _is_continued_backward(table, slot_of(table, number), packet, policy)
            # Off the chain, or one endlessly reused port would lengthen it for its neighbours.
            previous = table.entries[slot_of(table, number)]
            previous.finished = True
            if newer:
                table.entries[slot_of(table, newer)].older = previous.older
            else:
                table.buckets[bucket] = previous.older
        slot = slot_of(table, cursors.next)
        entry = table.entries[slot]
        entry.older, entry.statistics = table.buckets[bucket], _NO_STATISTICS
        entry.finished, entry.reversed = False, backward
        table.first_packets[slot] = packet
        table.buckets[bucket] = cursors.next
        cursors.next += 1
    return len(packets)


@helper
def _same_source(one: Packet, other: Packet) -> bool:
    return bool((one.source_low == other.source_low) & (one.source_high == other.source_high))


@helper
def _same_flow(one: Packet, other: Packet) -> bool:
    along = (
        _same_source(one, other)
        & (one.destination_low == other.destination_low)
        & (one.destination_high == other.destination_high)
        & (one.source_port == other.source_port)
        & (one.destination_port == other.destination_port)
    )
    against = (
        (one.source_low == other.destination_low)
        & (one.source_high == other.destination_high)
        & (one.destination_low == other.source_low)
        & (one.destination_high == other.source_high)
        & (one.source_port == other.destination_port)
        & (one.destination_port == other.source_port)
    )
    return bool((along | against) & (one.protocol == other.protocol))


@helper
def _is_forward(table: FlowTable, slot: int, packet: Packet, policy: MeterOptions) -> bool:
    first = table.first_packets[slot]
    same_port = policy.cic2019 or first.source_port == packet.source_port
    return bool((_same_source(first, packet) and same_port) != table.entries[slot].reversed)


@helper
def _has_timed_out(table: FlowTable, slot: int, now: int, policy: MeterOptions) -> bool:
    """By silence. A clock that jumps back by as much ends a flow too."""
    start, index = time_of(table.first_packets[slot]), table.entries[slot].statistics
    if policy.cic2019:
        return False
    if index == _NO_STATISTICS:
        last, closed = start, table.first_packets[slot].flags & RST != 0
    else:
        last, closed = table.pool[index].last_time, statistics.is_closed(table.pool[index])
    return abs(now - last) > (min(_LINGER, policy.idle_timeout) if closed else policy.idle_timeout)


@helper
def _is_too_old(table: FlowTable, slot: int, now: int, policy: MeterOptions) -> bool:
    return now - time_of(table.first_packets[slot]) > policy.active_timeout


@helper
def _is_over_for(table: FlowTable, slot: int, packet: Packet, policy: MeterOptions) -> bool:
    """Whether the connection has ended, so that this packet belongs to another."""
    entry = table.entries[slot]
    if entry.finished or _has_timed_out(table, slot, time_of(packet), policy):
        return True
    if policy.cic2019 or packet.flags & (SYN | ACK) != SYN:
        return False
    flow = table.pool[entry.statistics]
    seen = table.first_packets[slot].flags | flow.forward_flags | flow.backward_flags
    # A flood that sets SYN together with FIN or RST opens no connections.
    return bool(seen & (FIN | RST) and not packet.flags & (FIN | RST))


@helper
def _is_continued_backward(
    table: FlowTable, slot: int, packet: Packet, policy: MeterOptions
) -> bool:
    """A flow cut by the active time-out hands its direction on."""
    if _is_over_for(table, slot, packet, policy):
        return False
    return not _is_forward(table, slot, packet, policy)


@helper
def _joins(table: FlowTable, slot: int, packet: Packet, policy: MeterOptions) -> bool:
    if _is_over_for(table, slot, packet, policy) or _is_too_old(
        table, slot, time_of(packet), policy
    ):
        return False
    entry, cursors = table.entries[slot], table.cursors[0]
    if entry.statistics == _NO_STATISTICS:
        if cursors.free_places:
            cursors.free_places -= 1
            entry.statistics = table.free_places[cursors.free_places]
        else:
            entry.statistics = cursors.pool_used
            cursors.pool_used += 1
        first = table.first_packets[slot]
        statistics.begin(table.pool, entry.statistics, first, not entry.reversed, policy.cic2019)
    forward = _is_forward(table, slot, packet, policy)
    statistics.add(table.pool[entry.statistics], packet, forward, policy.cic2019)
    entry.finished = policy.cic2019 and packet.flags & FIN != 0
    return True


@helper
def has_ended(table: FlowTable, slot: int, now: int, policy: MeterOptions) -> bool:
    """Whether no later packet can join or continue this flow."""
    return bool(table.entries[slot].finished or _has_timed_out(table, slot, now, policy))


@helper
def could_grow(table: FlowTable, slot: int, now: int, policy: MeterOptions) -> bool:
    return not (has_ended(table, slot, now, policy) or _is_too_old(table, slot, now, policy))


@helper
def take_oldest(table: FlowTable, cic2019: bool) -> Record:
    """Remove the oldest flow. Its statistics are valid until the table changes again."""
    cursors = table.cursors[0]
    slot = slot_of(table, cursors.oldest)
    entry = table.entries[slot]
    cursors.oldest += 1
    if entry.statistics == _NO_STATISTICS:
        first = table.first_packets[slot]
        return statistics.begin(table.pool, SCRATCH, first, not entry.reversed, cic2019)
    table.free_places[cursors.free_places] = entry.statistics
    cursors.free_places += 1
    return table.pool[entry.statistics]
