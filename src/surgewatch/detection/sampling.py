"""The samples of a window: how they are drawn, and what is known of them when it closes."""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.flow import Flow
from surgewatch.core.hashing import hash_address, mix
from surgewatch.core.jit import helper, signed
from surgewatch.core.packet import TCP
from surgewatch.core.timeline import start_of
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import Sample, Samples
from surgewatch.detection import conntrack
from surgewatch.detection.conntrack import NEITHER_SIDE, Connection
from surgewatch.detection.partitions import fingerprint_in
from surgewatch.detection.state import State
from surgewatch.detection.targets import OWN_SLOTS, SLOTS, Slot, Target, Window
from surgewatch.detection.transfers import is_transfer

NO_SLOT = -1
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_DRAW_STEPS = 4096
"""One draw serves three reservoirs, each of which takes twelve of its bits."""


@helper
def next_draw(window: Window, fingerprint: np.uint64) -> float:
    """Uniform in [0, 1). It depends on the key and the target's own traffic, and nothing else."""
    number = np.uint64(window.opened_ns) + np.uint64(window.offered_by_packet) * _GOLDEN_RATIO
    return float(signed(mix(mix(number ^ fingerprint)) >> np.uint64(11)) / (1 << 53))


@helper
def slots_for(
    target: Target,
    flow: Flow,
    traffic_class: int,
    is_first_in_window: bool,
    is_new: bool,
    draw: float,
) -> tuple[int, int, int]:
    """Where a record goes in each reservoir (Vitter's algorithm R; Chao's for weights)."""
    window = target.window
    rank = draw * max(window.packets / (flow.packets * flow.sampling_rate), tuning.BY_PACKET)
    by_packet = _slot(0, tuning.BY_PACKET, window.offered_by_packet, rank)
    window.offered_by_packet += 1
    by_flow = recent = NO_SLOT
    if is_first_in_window:
        draw = _rest_of(draw)
        by_flow = _slot_by_flow(window, traffic_class, draw)
        if by_flow != NO_SLOT:
            window.by_flow_classes[by_flow - tuning.BY_PACKET] = traffic_class
    if is_new:
        target.recent_flows += 1
        rank = _rest_of(draw) * max(target.recent_flows, tuning.RECENT)
        recent = _slot(OWN_SLOTS, tuning.RECENT, target.recent_filled, rank)
        target.recent_filled = min(target.recent_filled + 1, tuning.RECENT)
    return by_packet, by_flow, recent


@helper
def _slot_by_flow(window: Window, traffic_class: int, draw: float) -> int:
    """The classes share this reservoir evenly, so a small vector shows beside a busy service.

    Within a class the sample is uniform (class-balancing reservoir: Chrysakis and Moens, 2020).
    """
    window.offered_by_flow += 1
    window.offered_by_class[traffic_class] += 1
    if window.offered_by_flow <= tuning.BY_FLOW:
        return signed(tuning.BY_PACKET + window.offered_by_flow - 1)
    offered = window.offered_by_class[traffic_class]
    if draw * offered >= tuning.BY_FLOW:
        return NO_SLOT
    held = _held_by(window, traffic_class)
    if held == offered - 1:  # none of its class has been passed over yet
        largest, most = traffic_class, held + min(held, 1)
        for number in range(tuning.BY_FLOW):
            other = signed(window.by_flow_classes[number])
            if _held_by(window, other) > most:
                largest, most = other, _held_by(window, other)
        if largest != traffic_class:
            return _nth_slot_of(window, largest, int(draw * most))
    return _nth_slot_of(window, traffic_class, int(draw * offered))


@helper
def _held_by(window: Window, traffic_class: int) -> int:
    count = 0
    for number in range(tuning.BY_FLOW):
        count += window.by_flow_classes[number] == traffic_class
    return count


@helper
def _nth_slot_of(window: Window, traffic_class: int, rank: int) -> int:
    for number in range(tuning.BY_FLOW):
        if window.by_flow_classes[number] == traffic_class:
            if not rank:
                return tuning.BY_PACKET + number
            rank -= 1
    return NO_SLOT


@helper
def _rest_of(draw: float) -> float:
    return draw * _DRAW_STEPS - int(draw * _DRAW_STEPS)


@helper
def _slot(first: int, size: int, filled: int, rank: float) -> int:
    if filled < size:
        return first + filled
    return first + int(rank) if rank < size else NO_SLOT


@helper
def look_up(state: State, index: int, now_ns: int, count: int, samples: Samples) -> None:
    """Copy out a target's first `count` slots, each with its connection as it stands now."""
    target = state.targets[index]
    for number in range(SLOTS):
        slot, sample = state.slots[index, number], samples[number]
        sample.is_present = number < count and _is_filled(target, slot, number, now_ns)
        if sample.is_present:
            _describe(sample, slot, _connection_of(state, slot), now_ns)


@helper
def look_beside(state: State, target: Target, now_ns: int, samples: Samples) -> None:
    """What the target's other traffic, and the start of the watch, tell of each sample."""
    own = hash_address(target.high, target.low, state.key)
    watched_ns = now_ns - state.totals[0].first_record_ns
    for sample in samples:
        flow = sample.flow
        if not sample.is_present:
            continue
        if flow.protocol != TCP and not sample.payload_out:
            pair = mix(hash_address(flow.source_high, flow.source_low, state.key) + own)
            fingerprint = fingerprint_in(target.partition, pair)
            sample.is_beside_session = conntrack.had_session(state.pairs, fingerprint, now_ns)
            sample.was_refused = flow.source_low == target.refused_low
        sample.is_transfer = is_transfer(target, sample)
        if watched_ns - sample.age_seconds * NANOSECONDS < tuning.FIRST_SIGHT_NS:
            sample.is_first_sight = target.window.first_sights >> sample.traffic_class & 1


@helper
def _is_filled(target: Target, slot: Slot, number: int, now_ns: int) -> bool:
    if number < tuning.BY_PACKET:
        return bool(number < target.window.offered_by_packet)
    if number < OWN_SLOTS:
        return bool(number - tuning.BY_PACKET < target.window.offered_by_flow)
    is_filled = number - OWN_SLOTS < target.recent_filled
    return bool(is_filled and now_ns - slot.received_ns <= tuning.STALE_SAMPLE_NS)


@helper
def _connection_of(state: State, slot: Slot) -> Connection:
    index = conntrack.find(state.connections, state.stamps, slot.connection_id)
    if index >= 0:
        return state.connections[index]
    # It has been evicted, so only the sample itself is known.
    connection, flow = state.scratch_connection[0], slot.flow
    start_ns = start_of(flow) - flow.arrival_ns + slot.received_ns
    conntrack.begin(
        connection, slot.connection_id, start_ns, conntrack.initiator_by(flow, slot.side)
    )
    conntrack.add(connection, flow, start_ns, slot.side, slot.received_ns)
    return connection


@helper
def _describe(sample: Sample, slot: Slot, connection: Connection, now_ns: int) -> None:
    inward = signed(slot.side)
    outward = 1 - inward
    sample.flow = slot.flow
    sample.connection_id = slot.connection_id
    sample.traffic_class = slot.traffic_class
    sample.gap_seconds = slot.gap_seconds
    # A router may sit on a closed connection, which must not look as if it had been held open.
    sample.age_seconds = (now_ns - connection.start_ns) / NANOSECONDS - connection.late_seconds
    sample.idle_seconds = (now_ns - max(connection.last_ns[0], connection.last_ns[1])) / NANOSECONDS
    sample.answer_seconds = connection.answer_seconds
    sample.packets_in = connection.packets[inward]
    sample.packets_out = connection.packets[outward]
    sample.payload_in = connection.payload_bytes[inward]
    sample.payload_out = connection.payload_bytes[outward]
    sample.flags_in = connection.flags[inward]
    sample.flags_out = connection.flags[outward]
    sample.turns = connection.turns
    sample.target_began = connection.initiator == outward
    sample.target_spoke_first = connection.first_contact == outward
    sample.is_new_peer = connection.first_contact == NEITHER_SIDE
    sample.awaits_answer = connection.speaker == inward
