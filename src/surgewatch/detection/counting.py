"""Flow records into the windows of their targets.

Records count when they arrive, however late; their own times only set rates and an incident's
start and end. A host that is too quiet to be judged also feeds its prefix, so that an attack spread
thinly over many addresses still adds up somewhere.
"""

from typing import NamedTuple

import numpy as np

from surgewatch.core import rates, tuning
from surgewatch.core.clients import service_of
from surgewatch.core.flow import IS_AGGREGATE, Flow, Flows
from surgewatch.core.jit import helper, kernel, signed
from surgewatch.core.packet import ACK, FIN, RST, SYN, TCP
from surgewatch.core.timeline import start_of
from surgewatch.core.traffic_class import TrafficClass, class_of, is_icmp_error, is_synack
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, NETWORK
from surgewatch.detection import conntrack, holds, known_clients, record_log, sampling, targets
from surgewatch.detection.conntrack import NEITHER_SIDE, Connection
from surgewatch.detection.partitions import Steering, Steerings, fingerprint_in, slice_of
from surgewatch.detection.state import State
from surgewatch.detection.targets import Target
from surgewatch.detection.visits import Visits, is_crowded, look_ahead
from surgewatch.detection.windows import admit, open_window


class Progression(NamedTuple):
    """What a record changed in its connection."""

    is_new: bool
    """It is the connection's opening, even if a router has exported the answer before it."""
    makes_two_way: bool
    previous_ns: int
    """When its sender last sent in it, or 0."""
    is_first_payload: bool
    is_first_ack: bool
    closes: bool
    still_held_seconds: float
    """What is left of its sender's last record, if this one comes sooner than that was long."""


@kernel
def count_all(
    state: State, flows: Flows, steerings: Steerings, visits: Visits, offset_ns: int
) -> None:
    """The visited records lie in one tick."""
    totals = state.totals[0]
    for at in range(len(visits)):
        look_ahead(state, flows, steerings, visits, at)
        index, partition = np.uint64(visits[at].index), signed(visits[at].partition)
        flow, steering = flows[index], steerings[index]
        is_receiver = partition == steering.destination_partition
        if not is_receiver and _is_needless(state, flow, steering):
            continue
        tracked, progression = _track(state, flow, steering, partition, offset_ns)
        if partition == steering.source_partition:
            _sent(state, flow, steering, state.connections[np.uint64(tracked)], progression)
        if is_receiver:
            totals.protected_records += not steering.is_outbound
            _received(state, flow, steering, tracked, progression, offset_ns)


@helper
def _is_needless(state: State, flow: Flow, steering: Steering) -> bool:
    """In a full table, no room is made for senders that receive nothing, as forged ones do."""
    partition = signed(steering.source_partition)
    if not is_crowded(state, partition):
        return False
    high, low = flow.source_high, flow.source_low
    host = fingerprint_in(partition, steering.source)
    network = targets.fingerprint_of(high, low, NETWORK, partition, state.key)
    return (
        max(targets.find(state.fingerprints, host), targets.find(state.fingerprints, network)) < 0
    )


@helper
def _track(
    state: State, flow: Flow, steering: Steering, partition: int, offset_ns: int
) -> tuple[int, Progression]:
    """Add a record to its connection, and return the index of that."""
    side, now_ns = signed(steering.side), steering.time_ns
    fingerprint = fingerprint_in(partition, steering.connection)
    start_ns = start_of(flow) + offset_ns
    index = conntrack.find(state.connections, state.stamps, fingerprint)
    is_new = index < 0 or not conntrack.continues(state.connections[index], flow, now_ns)
    if index < 0:
        index, evicts = conntrack.vacancy(state.stamps, fingerprint, now_ns)
        state.totals[0].connections_evicted += evicts
        state.tick_evictions[np.uint64(partition)] += evicts
    connection = state.connections[np.uint64(index)]
    pair, pair_side = fingerprint_in(partition, steering.pair), signed(steering.pair_side)
    if is_new:
        initiator = conntrack.initiator_by(flow, side)
        conntrack.begin(connection, fingerprint, start_ns, initiator)
        first = conntrack.note_contact(
            state.pairs, pair, pair_side ^ side ^ initiator, now_ns, False
        )
        if first != NEITHER_SIDE:
            connection.first_contact = side if first == pair_side else 1 - side
    makes_two_way = not is_new and not connection.last_ns[side]
    opens = is_new and connection.initiator == side
    if makes_two_way and conntrack.precedes(connection, flow, start_ns, side):
        opens = True
        if connection.first_contact == NEITHER_SIDE:
            conntrack.note_contact(state.pairs, pair, pair_side, now_ns, True)
    previous_ns, was_closed = connection.last_ns[side], conntrack.is_closed(connection)
    is_first_payload = flow.payload_bytes > 0 and not connection.payload_bytes[side]
    had_ack = connection.flags[side] & ACK != 0
    still_held_seconds = connection.record_seconds[side] - (now_ns - previous_ns) * (
        1 / NANOSECONDS
    )
    conntrack.add(connection, flow, start_ns, side, now_ns)
    if is_first_payload and flow.protocol == TCP and connection.payload_bytes[1 - side]:
        conntrack.note_session(state.pairs, pair, now_ns)
    is_first_ack = not had_ack and connection.flags[side] & ACK != 0
    state.stamps[np.uint64(index)] = conntrack.stamp_of(connection, now_ns)
    had_handshake = connection.flags[connection.initiator] & SYN != 0
    closes = not was_closed and flow.flags & (FIN | RST) != 0 and had_handshake
    return index, Progression(
        opens,
        makes_two_way,
        previous_ns,
        is_first_payload,
        is_first_ack,
        closes,
        max(still_held_seconds, 0),
    )


@helper
def _sent(
    state: State, flow: Flow, steering: Steering, connection: Connection, progression: Progression
) -> None:
    partition = signed(steering.source_partition)
    if progression.makes_two_way:
        _count_two_way(state, flow, partition)
    index = targets.find(state.fingerprints, fingerprint_in(partition, steering.source))
    if index < 0:
        return
    target = state.targets[index]
    target.last_sent_ns = steering.time_ns
    target.last_seen_ns = max(target.last_seen_ns, steering.time_ns)
    window, packets = target.window, rates.packets_of(flow)
    window.sent_packets += packets
    if flow.flags & RST or is_icmp_error(flow):
        window.sent_refusals += packets
        if flow.protocol != TCP:
            target.refused_low = flow.destination_low
    else:
        window.sent_payload += flow.payload_bytes * flow.sampling_rate
        window.sent_synacks += packets * is_synack(flow)
        target.answered_lately[targets.protocol_of(flow)] += packets * (not is_synack(flow))
    is_answer = connection.initiator != steering.side and flow.payload_bytes > 0
    is_news = progression.is_first_payload or _is_in_later_second(progression, steering.time_ns)
    if is_answer and is_news and not target.is_outside:
        _note_client(state, state.fingerprints[index], flow, steering)
    if connection.initiator != steering.side and connection.flags[connection.initiator] & SYN:
        target.connections_served += progression.is_first_payload
        target.connections_closed += progression.closes


@helper
def _note_client(state: State, target: np.uint64, answer: Flow, steering: Steering) -> None:
    client = answer.destination_high, answer.destination_low
    service = service_of(signed(answer.protocol), signed(answer.source_port))
    # A router reports late and in bursts, which says nothing of when a client was served.
    is_timely = not answer.record_flags & IS_AGGREGATE
    known_clients.note(
        state, target, client, steering.destination, service, steering.time_ns, is_timely
    )


@helper
def _is_in_later_second(progression: Progression, now_ns: int) -> bool:
    return 0 < progression.previous_ns < now_ns - now_ns % NANOSECONDS


@helper
def _count_two_way(state: State, reply: Flow, partition: int) -> None:
    """For each target that the connection's first record has fed."""
    for level in range(NETWORK + 1):
        fingerprint = targets.fingerprint_of(
            reply.source_high, reply.source_low, level, partition, state.key
        )
        index = targets.find(state.fingerprints, fingerprint)
        if index >= 0:
            state.targets[index].flows_two_way += 1
            if _feeds_no_prefix(state.targets[index]):
                return


@helper
def _feeds_no_prefix(target: Target) -> bool:
    return bool(target.is_busy or target.window.observed > tuning.BUSY_PACKETS[target.level])


@helper
def _received(
    state: State,
    flow: Flow,
    steering: Steering,
    tracked: int,
    progression: Progression,
    offset_ns: int,
) -> None:
    connection = state.connections[np.uint64(tracked)]
    side, now_ns = signed(steering.side), steering.time_ns
    partition = signed(steering.destination_partition)
    high, low = flow.destination_high, flow.destination_low
    had_syn = connection.flags[side] & SYN != 0
    traffic_class = class_of(flow, connection.initiator != side, had_syn).value
    is_answer = traffic_class == TrafficClass.ANSWER
    gap_seconds = 0.0
    if progression.previous_ns:
        gap_seconds = (now_ns - progression.previous_ns) * (1 / NANOSECONDS)
    is_unanswered = connection.payload_bytes[1 - side] == 0
    # Transfers that the target takes part in are most of all traffic, and need few verdicts.
    is_flowing = is_answer or gap_seconds < tuning.ROUTINE_GAP_SECONDS
    is_routine = not is_unanswered and is_flowing and traffic_class < TrafficClass.LATER_FRAGMENT

    end_ns = flow.end_ns + offset_ns
    if not flow.record_flags & IS_AGGREGATE and abs(end_ns - now_ns) > tuning.DISORDER_NS:
        end_ns = now_ns  # a packet with a wrong time

    fingerprint = fingerprint_in(partition, steering.destination)
    watched_ns = start_of(flow) + offset_ns - state.totals[0].first_record_ns
    is_outside, is_first_sight = steering.is_outbound, watched_ns < tuning.FIRST_SIGHT_NS
    widest = HOST if is_outside else NETWORK
    for level in range(widest + 1):
        if level != HOST:
            fingerprint = targets.fingerprint_of(high, low, level, partition, state.key)
        index = targets.find(state.fingerprints, fingerprint)
        if index < 0:
            seen = targets.count_candidate(state.candidates, fingerprint, flow, now_ns)
            activity = seen * flow.sampling_rate
            needed = tuning.ADMISSION_PACKETS[level] * targets.floor_factor(HOST, is_outside)
            if seen < tuning.ADMISSION_PACKETS[HOST] or activity < needed:
                continue
            network_slice = slice_of(high, low)
            index = admit(
                state, high, low, level, network_slice, partition, is_outside, activity, now_ns
            )
            if index < 0:
                continue
        target, counters = state.targets[index], state.counters[index, traffic_class]
        if not target.is_open:
            open_window(state, index, now_ns, rates.held_seconds(flow))
        window = target.window
        target.last_seen_ns = max(target.last_seen_ns, now_ns)

        is_lasting = rates.held_seconds(flow) > 0 or _is_in_later_second(progression, now_ns)
        if is_lasting and level == HOST and not (is_outside or target.is_suspect):
            peer = flow.source_high, flow.source_low
            known_clients.note(state, fingerprint, peer, steering.source, 0, now_ns, False)

        packets = _count_volume(state, index, traffic_class, flow, progression, now_ns)
        window.first_sights |= is_first_sight << traffic_class
        window.unanswered += packets * is_unanswered
        weight = tuning.ROUTINE_WEIGHT if is_routine else 1
        window.notable += packets * weight
        is_first_in_window = progression.previous_ns < window.opened_ns
        window.flows += is_first_in_window * flow.sampling_rate
        if progression.is_new:
            counters.new_flows += flow.sampling_rate
            counters.new_peers += connection.first_contact == NEITHER_SIDE
        if not progression.previous_ns:
            target.flows_received += 1
            target.flows_two_way += progression.makes_two_way
        if had_syn and not is_answer:
            target.connections_opened += progression.is_new
            window.handshakes_begun += progression.is_new
            window.handshakes_done += progression.is_first_ack
            target.connections_closed += progression.closes

        draw = sampling.next_draw(window, fingerprint)
        for number in sampling.slots_for(
            target, flow, traffic_class, is_first_in_window, progression.is_new, draw
        ):
            if number != sampling.NO_SLOT:
                slot = state.slots[index, number]
                slot.flow, slot.connection_id = flow, connection.fingerprint
                slot.received_ns, slot.gap_seconds = now_ns, gap_seconds
                slot.traffic_class, slot.side = traffic_class, side
        is_passed_on = level != widest and not _feeds_no_prefix(target)
        place = -1
        if is_routine and not target.is_suspect:
            counters.routine_packets += packets
        else:
            place = record_log.append(state, target)
        if place >= 0:
            entry = state.log[np.uint64(place)]
            record_log.fill(entry, flow, end_ns, traffic_class)
            record_log.note_connection(entry, tracked, connection.fingerprint, side)
            entry.is_passed_on = is_passed_on
        if not is_passed_on:
            return


@helper
def _count_volume(
    state: State, index: int, traffic_class: int, flow: Flow, progression: Progression, now_ns: int
) -> float:
    """Returns the packets that it counted."""
    target, counters = state.targets[index], state.counters[index, traffic_class]
    window, is_aggregate = target.window, flow.record_flags & IS_AGGREGATE != 0
    packets, ip_bytes = rates.packets_of(flow), rates.bytes_of(flow)
    counters.packets += packets
    counters.ip_bytes += ip_bytes
    if rates.held_seconds(flow):
        own = state.holds[index, traffic_class]
        counters.lasting_pps = holds.add(
            target, counters, own, flow, progression.still_held_seconds, now_ns
        )
        state.totals[0].held_until_ns = max(state.totals[0].held_until_ns, target.held_until_ns)
    else:
        counters.brief_packets += packets
        window.brief_bytes[traffic_class] += ip_bytes
        counters.tick_packets += packets
        counters.tick_bytes += ip_bytes
        if is_aggregate:
            window.earliest_start_ns = min(window.earliest_start_ns, start_of(flow))
            window.latest_end_ns = max(window.latest_end_ns, flow.end_ns)
    window.packets += packets
    window.observed += flow.packets
    window.aggregates += is_aggregate
    target.received_lately[targets.protocol_of(flow)] += packets
    target.tick_observed += flow.packets
    return packets
