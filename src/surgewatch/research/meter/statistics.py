"""What a flow of two or more packets has seen so far."""

import numpy as np

from surgewatch.core.jit import Record, Records, helper, record
from surgewatch.core.packet import FIN, FLAGS_UNKNOWN, PSH, RST, TCP, URG, Packet
from surgewatch.research.meter.options import SECOND
from surgewatch.research.meter.summary import SUMMARY, add_value

IDLE_GAP = 5 * SECOND
_SUBFLOW_GAP = _BULK_GAP = SECOND
_BULK_PACKETS = 4

_BULKS = record(count=np.int64, packets=np.int64, bytes=np.int64, duration=np.int64)
Bulk = Record
_SIDE = record(
    lengths=SUMMARY,
    gaps=SUMMARY,
    last_time=np.int64,
    header_bytes=np.int64,
    pushes=np.uint32,
    urgents=np.uint32,
    data_packets=np.uint32,
    window=np.uint16,
    has_window=np.bool_,
    least_header=np.uint8,
    bulks=_BULKS,
)
Side = Record
# The payload packets since the last pause or change of direction; four or more are a bulk.
_RUN = record(start=np.int64, end=np.int64, bytes=np.int64, packets=np.uint32, forward=np.bool_)
PacketRun = Record
STATISTICS = record(
    last_time=np.int64,
    burst_start=np.int64,
    subflow_gaps=np.uint32,
    forward_flags=np.uint8,  # all flags seen, ORed
    backward_flags=np.uint8,
    flag_counts=(np.uint32, 8),
    gaps=SUMMARY,
    run=_RUN,
    forward=_SIDE,
    backward=_SIDE,
    active=SUMMARY,
    idle=SUMMARY,
)
Statistics = Record


@helper
def time_of(packet: Packet) -> int:
    return int(packet.time_ns // 1000)


@helper
def begin(pool: Records, index: int, first: Packet, forward: bool, cic2019: bool) -> Record:
    """Fill a place of the pool from a flow's first packet. Place 0 stays blank, to copy from."""
    pool[index] = pool[0]
    flow = pool[index]
    flow.last_time = flow.burst_start = time_of(first)
    # That meter counts a flow's first packet as forward, whoever sent it.
    _count(flow, first, forward or cic2019, cic2019)
    _count_flags(flow, first, forward or cic2019)
    return flow


@helper
def add(flow: Statistics, packet: Packet, forward: bool, cic2019: bool) -> None:
    # A packet stamped earlier than the one before it counts as simultaneous.
    time = time_of(packet) if cic2019 else max(time_of(packet), flow.last_time)
    gap = time - flow.last_time
    add_value(flow.gaps, gap)
    flow.subflow_gaps += gap > _SUBFLOW_GAP and not cic2019
    if gap > IDLE_GAP and not (cic2019 and packet.flags & FIN):
        end_burst(flow)
        add_value(flow.idle, gap)
        flow.burst_start = time
    flow.last_time = time
    _count(flow, packet, forward, cic2019)
    if not cic2019:
        _count_flags(flow, packet, forward)


@helper
def end_burst(flow: Statistics) -> None:
    if flow.last_time > flow.burst_start:
        add_value(flow.active, flow.last_time - flow.burst_start)


@helper
def is_closed(flow: Statistics) -> bool:
    """By a reset, or a FIN each way."""
    either, both = (
        flow.forward_flags | flow.backward_flags,
        flow.forward_flags & flow.backward_flags,
    )
    return bool(either & RST or both & FIN)


@helper
def _count(flow: Statistics, packet: Packet, forward: bool, cic2019: bool) -> None:
    side = flow.forward if forward else flow.backward
    if side.lengths.count:
        add_value(side.gaps, flow.last_time - side.last_time)
        side.least_header = min(side.least_header, packet.header_bytes)
    else:
        side.least_header = packet.header_bytes
    side.last_time = flow.last_time
    add_value(side.lengths, packet.payload_bytes)
    side.header_bytes += packet.header_bytes
    # That meter keeps the last backward window instead of the first.
    wanted = not side.has_window or (cic2019 and not forward)
    if wanted and packet.protocol == TCP and not packet.record_flags & FLAGS_UNKNOWN:
        side.window, side.has_window = packet.window, True
    if packet.payload_bytes:
        side.data_packets += 1
        if not cic2019:
            _count_bulk(flow.run, side.bulks, flow.last_time, packet.payload_bytes, forward)


@helper
def _count_flags(flow: Statistics, packet: Packet, forward: bool) -> None:
    flags = packet.flags
    for bit in range(8):
        flow.flag_counts[bit] += flags >> bit & 1
    side = flow.forward if forward else flow.backward
    side.pushes += flags & PSH != 0
    side.urgents += flags & URG != 0
    if forward:
        flow.forward_flags |= flags
    else:
        flow.backward_flags |= flags


@helper
def _count_bulk(run: PacketRun, bulks: Bulk, time: int, payload: int, forward: bool) -> None:
    if not run.packets or run.forward != forward or time - run.end > _BULK_GAP:
        run.start, run.packets, run.bytes, run.forward = time, 0, 0, forward
    run.packets += 1
    run.bytes += payload
    if run.packets == _BULK_PACKETS:
        bulks.count += 1
        bulks.packets += run.packets
        bulks.bytes += run.bytes
        bulks.duration += time - run.start
    elif run.packets > _BULK_PACKETS:
        bulks.packets += 1
        bulks.bytes += payload
        bulks.duration += time - run.end
    run.end = time
