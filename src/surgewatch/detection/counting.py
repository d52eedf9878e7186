"""Flow records into the windows of their targets.

Records count when they arrive, however late; their own times only set rates and an incident's
start and end. A host that is too quiet to be judged also feeds its prefix, so that an attack spread
thinly over many addresses still adds up somewhere.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Halves, is_ipv4, is_within
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix
from surgewatch.core.jit import Record, Records, helper, kernel, prefetch, record
from surgewatch.core.packet import FIN, RST, SYN
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection import attack_samples, conntrack, targets
from surgewatch.detection.classes import ANSWER, FRAGMENT, class_of, is_icmp_error, is_synack
from surgewatch.detection.state import State, next_draw
from surgewatch.detection.targets import HOST, NETWORK
from surgewatch.detection.windows import open_window

HASHES = record(
    flow=np.uint64,
    pair=np.uint64,
    source=np.uint64,
    destination=np.uint64,
    side=np.uint8,
    pair_side=np.uint8,
    is_protected=np.bool_,
)
_LOOK_AHEAD = 12


@kernel
def hash_records(flows: Records, key: Key, protected: Halves, hashes: Records) -> None:
    for number in range(len(flows)):
        flow, hashed = flows[number], hashes[number]
        source = hash_address(flow.source_high, flow.source_low, key)
        destination = hash_address(flow.destination_high, flow.destination_low, key)
        hashed.flow, hashed.side = hash_flow(flow, source, destination, key)
        hashed.pair, hashed.pair_side = mix(source + destination), source < destination
        hashed.source, hashed.destination = source, destination
        hashed.is_protected = not len(protected) or is_within(
            protected, flow.destination_high, flow.destination_low
        )


@kernel
def observe(state: State, flows: Records, hashes: Records, start: int) -> int:
    """Take records from `start` on, and return the place of the first that needs a new tick."""
    clock = state.clock[0]
    for number in range(start, len(flows)):
        flow, hashed = flows[number], hashes[number]
        clock.late_run = (
            clock.late_run + 1 if flow.arrival_ns < clock.now_ns - tuning.DISORDER_NS else 0
        )
        # A time far ahead of the next record's is wrong, and must not move the clock.
        is_stray = (
            flow.arrival_ns > flows[min(number + 1, len(flows) - 1)].arrival_ns + tuning.DISORDER_NS
        )
        if (
            flow.arrival_ns >= clock.tick_end_ns and not is_stray
        ) or clock.late_run >= tuning.STEP_BACK_RECORDS:
            return number
        if number + _LOOK_AHEAD < len(flows):
            _prefetch(state, hashes[number + _LOOK_AHEAD])
        now = clock.now_ns = clock.now_ns if is_stray else max(clock.now_ns, flow.arrival_ns)
        side = hashed.side
        connection = state.connections[conntrack.find(state.connections, hashed.flow)]
        is_new = not conntrack.continues(connection, hashed.flow, flow, now)
        if is_new:
            conntrack.begin(connection, hashed.flow, flow, side)
            first = conntrack.meet(state.pairs, hashed.pair, hashed.pair_side, now)
            if first >= 0:
                met_by = side if first == hashed.pair_side else 1 - side
                connection.first_contact = conntrack.MET_BY_SIDE_0 + met_by
            clock.flows_begun += 1
        elif not connection.packets[side]:
            clock.flows_answered += 1
        previous_ns, had_payload = connection.last_ns[side], connection.payload_bytes[side] > 0
        was_closed = (connection.flags[0] | connection.flags[1]) & (FIN | RST) != 0
        conntrack.add(connection, flow, side, now)
        closes = (
            not was_closed
            and flow.flags & (FIN | RST) != 0
            and connection.flags[connection.initiator] & SYN
        )

        index = targets.find(state.fingerprints, hashed.source)
        if index >= 0:
            _sent(state.targets[index], flow, now)
            if connection.initiator != side and connection.flags[connection.initiator] & SYN:
                state.targets[index].connections_served += (
                    flow.payload_bytes > 0 and not had_payload
                )
                state.targets[index].connections_closed += closes != 0
        if hashed.is_protected:
            clock.protected_records += 1
            _received(state, flow, hashed, connection, previous_ns, is_new, closes != 0)
    return len(flows)


@helper
def _prefetch(state: State, hashed: Record) -> None:
    index = conntrack.place_of(state.connections, hashed.flow)
    prefetch(state.connections, index)
    prefetch(state.connections, index + 1)
    prefetch(state.pairs, conntrack.pair_place(state.pairs, hashed.pair))


@helper
def _sent(target: Record, flow: Record, now: int) -> None:
    target.last_sent_ns = now
    window, packets = target.window, flow.packets * flow.sampling_rate
    window.sent_packets += packets
    if flow.flags & RST or is_icmp_error(flow):
        window.sent_refusals += packets
    else:
        window.sent_payload += flow.payload_bytes * flow.sampling_rate
        window.sent_synacks += packets * is_synack(flow)


@helper
def _received(
    state: State,
    flow: Record,
    hashed: Record,
    connection: Record,
    previous_ns: int,
    is_new: bool,
    closes: bool,
) -> None:
    side, now = hashed.side, state.clock[0].now_ns
    traffic_class = class_of(flow, connection.initiator != side, connection.flags[side] & SYN != 0)
    gap = (now - previous_ns) / NANOSECONDS if previous_ns else 0
    # Transfers that the target takes part in are most of all traffic, and need few verdicts.
    is_routine = (
        connection.payload_bytes[1 - side] > 0
        and (traffic_class == ANSWER or gap < 1)
        and traffic_class < FRAGMENT
    )
    notable = flow.packets * flow.sampling_rate * (tuning.ROUTINE_WEIGHT if is_routine else 1)
    high, low, fingerprint = flow.destination_high, flow.destination_low, hashed.destination
    for level in range(NETWORK + 1):
        if level != HOST:
            high, low = _prefix(high, low, level)
            fingerprint = hash_address(high, low, state.key) + np.uint64(level)
        index = targets.find(state.fingerprints, fingerprint)
        if index < 0:
            if not targets.qualifies(state.candidates, fingerprint, flow, level, now):
                continue
            index = admit(state, fingerprint, high, low, level)
        target = state.targets[index]
        if not target.is_open:
            open_window(state, index)
        _count(
            target.window, state.counters[index, traffic_class], flow, connection, side, is_new, now
        )
        target.window.notable += notable
        is_fresh = previous_ns < target.window.opened_ns
        target.window.flows += is_fresh * flow.sampling_rate
        if traffic_class != ANSWER and connection.flags[side] & SYN:
            target.connections_opened += is_new
            target.connections_closed += closes
        draw = next_draw(state)
        _sample(state, index, flow, hashed, traffic_class, gap, is_fresh, is_new, draw)
        if not is_routine:
            attack_samples.offer(
                state.attack_samples, state.clock[0], target.window, flow, traffic_class, draw
            )
        if target.is_busy or target.window.observed > tuning.BUSY_PACKETS[level]:
            return


@helper
def _prefix(high: np.uint64, low: np.uint64, level: int) -> tuple[np.uint64, np.uint64]:
    if is_ipv4(high, low):
        bits = np.uint64(targets.IPV4_HOST_BITS[level])
        return high, low >> bits << bits
    bits = np.uint64(targets.IPV6_HOST_BITS[level] - 64)
    return high >> bits << bits, np.uint64(0)


@helper
def admit(state: State, fingerprint: np.uint64, high: np.uint64, low: np.uint64, level: int) -> int:
    clock = state.clock[0]
    first = targets.set_of(state.fingerprints, fingerprint)
    index = targets.least_active(state.targets, first, clock.now_ns)
    clock.targets_displaced += (
        state.targets[index].is_open
        and state.targets[index].window.observed >= tuning.MIN_OBSERVED_PACKETS
    )
    is_listed = state.targets[index].is_listed
    state.targets[index] = state.scratch[0]
    target = state.targets[index]
    state.fingerprints[index] = fingerprint
    target.high, target.low, target.level = high, low, level
    # It has been too quiet to be a target since the start, which is history too.
    target.closed_ns = clock.started_ns
    target.is_listed = is_listed
    for counters in state.counters[index]:
        counters.normal_pps = counters.normal_flow_rate = 0
    for entry in state.service_profile[index]:
        entry.role = entry.last_ns = entry.first_ns = entry.is_served = 0
    return index


@helper
def _count(
    window: Record,
    counters: Record,
    flow: Record,
    connection: Record,
    side: int,
    is_new: bool,
    now: int,
) -> None:
    share = (
        tuning.LONGEST_RECORD_SECONDS / flow.seconds
        if flow.seconds > tuning.LONGEST_RECORD_SECONDS
        else 1.0
    )
    packets = flow.packets * flow.sampling_rate * share
    end = (
        flow.end_ns
        if flow.record_flags & IS_AGGREGATE or abs(flow.end_ns - now) <= tuning.DISORDER_NS
        else now
    )
    start = end - np.int64(flow.seconds * share * NANOSECONDS)
    counters.first_ns = min(counters.first_ns, start) if counters.packets else start
    counters.last_ns = max(counters.last_ns, end)
    counters.packets += packets
    counters.ip_bytes += flow.ip_bytes * flow.sampling_rate * share
    if flow.seconds >= tuning.LASTING_RECORD_SECONDS:
        counters.lasting_pps += flow.packets * flow.sampling_rate / flow.seconds
    else:
        counters.brief_packets += packets
        if flow.record_flags & IS_AGGREGATE:
            window.earliest_end_ns = min(window.earliest_end_ns, flow.end_ns)
            window.latest_end_ns = max(window.latest_end_ns, flow.end_ns)
    if is_new:
        counters.new_flows += flow.sampling_rate
        counters.new_peers += connection.first_contact == conntrack.NEW_PEER
    window.packets += packets
    window.observed += flow.packets
    window.merged += flow.record_flags & IS_AGGREGATE != 0
    window.unanswered += packets * (connection.payload_bytes[1 - side] == 0)


@helper
def _sample(
    state: State,
    index: int,
    flow: Record,
    hashed: Record,
    traffic_class: int,
    gap: float,
    is_fresh: bool,
    is_new: bool,
    draw: float,
) -> None:
    """Reservoir sampling (Vitter's algorithm R; Chao's for weights), from one draw."""
    target = state.targets[index]
    window = target.window
    share = flow.packets * flow.sampling_rate / window.packets
    slot = _slot(window.drawn[0], tuning.BY_PACKET, draw / min(share, 1 / tuning.BY_PACKET))
    window.drawn[0] += 1
    if slot < tuning.BY_PACKET:
        _keep(state.samples[index, slot], flow, hashed, traffic_class, gap)
    if is_fresh:
        draw = draw * 4096 % 1
        slot = _slot(window.drawn[1], tuning.BY_FLOW, draw * (window.drawn[1] + 1))
        window.drawn[1] += 1
        if slot < tuning.BY_FLOW:
            _keep(state.samples[index, tuning.BY_PACKET + slot], flow, hashed, traffic_class, gap)
    if is_new:
        draw = draw * 4096 % 1
        target.recent_flows += 1
        slot = _slot(
            target.recent_filled, tuning.RECENT, draw * max(target.recent_flows, tuning.RECENT)
        )
        target.recent_filled = min(target.recent_filled + 1, tuning.RECENT)
        if slot < tuning.RECENT:
            _keep(
                state.samples[index, tuning.BY_PACKET + tuning.BY_FLOW + slot],
                flow,
                hashed,
                traffic_class,
                gap,
            )


@helper
def _slot(filled: int, size: int, drawn: float) -> int:
    return filled if filled < size else int(min(drawn, size))


@helper
def _keep(sample: Record, flow: Record, hashed: Record, traffic_class: int, gap: float) -> None:
    sample.flow = flow
    sample.fingerprint, sample.side, sample.traffic_class, sample.gap = (
        hashed.flow,
        hashed.side,
        traffic_class,
        gap,
    )
