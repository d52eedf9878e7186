"""A window as the model sees it: one summary position, then the sampled flows.

Each sampled flow is described by its sampled packet, by its conversation as it stands now, and by
how much of the window resembles it. Every position also carries the target's rates and history.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.jit import Record, Records, helper, kernel, record
from surgewatch.core.packet import (
    ACK,
    FIN,
    FIRST_FRAGMENT,
    FLAGS_UNKNOWN,
    ICMP,
    IPV6,
    LATER_FRAGMENT,
    PORTS_UNKNOWN,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    URG,
)
from surgewatch.core.ports import COLLECTOR_PORTS, WEB_PORTS
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection import classes, conntrack
from surgewatch.detection.conntrack import SYNACK, ZERO_WINDOW
from surgewatch.detection.state import State
from surgewatch.detection.targets import HOST, NETWORK, SAMPLES
from surgewatch.detection.windows import pps_of, span_of

POSITIONS = 1 + SAMPLES

# What each group of features is about, in the words of an incident's reasons.
GROUPS = {
    "": "is_summary by_packet by_flow is_recent",
    "protocols and flags": "tcp udp icmp syn ack rst fin push odd_flags small_window "
    "first_fragment later_fragment icmp_error echo_reply",
    "packet sizes": "length payload no_payload large",
    "ports": "from_reflector from_dns from_ntp from_web from_low from_zero from_high "
    "to_reflector to_dns to_ntp to_web to_low to_zero to_high to_https to_collector same_ports",
    "whether the target asked or answered": "target_began target_met strangers packets_out "
    "payload_out synack_out ack_out fin_out rst_out",
    "how the connections proceed": "age idle gap packets_in payload_in syn_in ack_in fin_in rst_in "
    "zero_window_in turns awaits_answer",
    "how alike the flows are": "same_flow same_source same_source_port same_destination_port "
    "same_length same_destination",
    "the rate of this kind of traffic": "kind_pps kind_flow_rate kind_share kind_new_peers",
    "the jump from the target's history": "kind_jump kind_flow_jump",
}
CONTEXT_GROUPS = {
    "how it was observed": "span observed sampling merged subnet network two_way history",
    "the target's overall rates": "pps bps flow_rate new_flow_rate answers unanswered jump",
    "what the target sends back": "has_sent sent_ratio sent_payload refusals refusal_rate synacks",
    "connections left open or unserved": "connections unserved unclosed",
}


def _floats(groups: dict[str, str]) -> dict[str, type[np.float32]]:
    return dict.fromkeys(" ".join(groups.values()).split(), np.float32)


_POSITION = record(**_floats(GROUPS), context=record(**_floats(CONTEXT_GROUPS)))
FEATURE_NAMES = (*_floats(GROUPS), *_floats(CONTEXT_GROUPS))
COLUMN = {name: at for at, name in enumerate(FEATURE_NAMES)}


def features_of(state: State, indexes: NDArray[np.int32], now: int) -> NDArray[np.float32]:
    """[windows, positions, features]. A position without a sample is all zeros."""
    windows = np.zeros((len(indexes), POSITIONS), _POSITION)
    _fill(state, indexes, now, windows)
    return windows.view(np.float32).reshape(len(indexes), POSITIONS, len(FEATURE_NAMES))


def has_sample(windows: NDArray[np.floating]) -> NDArray[np.bool_]:
    """For each position of one window or of many. The summary position has none."""
    return np.asarray(windows[..., COLUMN["by_packet"] : COLUMN["is_recent"] + 1].any(axis=-1))


@helper
def _log(amount: float) -> float:
    """About 0 to 4 for amounts up to ten million."""
    return float(np.log(np.float32(1 + max(amount, 0))) / 4)


@helper
def _jump(target: Record, rate: float, normal: float) -> float:
    """Trusted more as the history grows."""
    return (_log(rate) - _log(normal)) * min(float(target.history_seconds) / 10, 1)


@kernel
def _fill(state: State, indexes: NDArray[np.int32], now: int, windows: Records) -> None:
    for number in range(len(indexes)):
        index = indexes[number]
        target, counters, samples = (
            state.targets[index],
            state.counters[index],
            state.samples[index],
        )
        span = span_of(target.window, now)
        summary = windows[number, 0]
        summary.is_summary = 1
        pps = _context(summary.context, state, index, span, now)
        for slot in range(SAMPLES):
            if not _is_filled(target, samples, slot, now):
                continue
            position, sample = windows[number, 1 + slot], samples[slot]
            position.context = summary.context
            position.by_packet, position.is_recent = (
                slot < tuning.BY_PACKET,
                slot >= tuning.BY_PACKET + tuning.BY_FLOW,
            )
            position.by_flow = 1 - position.by_packet - position.is_recent
            _packet(position, sample.flow)
            _ports(position, sample.flow)
            _connection(position, _connection_of(state, sample), sample, now)
            _likeness(position, target, samples, slot)
            _kind(position, target, counters[sample.traffic_class], span, pps)


@helper
def _is_filled(target: Record, samples: Records, slot: int, now: int) -> bool:
    if slot < tuning.BY_PACKET:
        return bool(slot < target.window.drawn[0])
    if slot < tuning.BY_PACKET + tuning.BY_FLOW:
        return bool(slot - tuning.BY_PACKET < target.window.drawn[1])
    is_stale = now - samples[slot].flow.arrival_ns > tuning.STALE_SAMPLE_NS
    return bool(slot - tuning.BY_PACKET - tuning.BY_FLOW < target.recent_filled and not is_stale)


@helper
def _context(context: Record, state: State, index: int, span: float, now: int) -> float:
    clock, target = state.clock[0], state.targets[index]
    window = target.window
    pps = normal = ip_bytes = new_flows = 0.0
    for counters in state.counters[index]:
        pps += pps_of(counters, span)
        normal += counters.normal_pps
        ip_bytes += counters.ip_bytes
        new_flows += counters.new_flows
    context.span, context.observed = np.log(span) / 4, _log(window.observed)
    context.sampling = _log(window.packets / window.observed - 1)
    context.merged = window.merged > 0
    context.subnet, context.network = target.level != HOST, target.level == NETWORK
    context.two_way = np.sqrt(min(clock.flows_answered / (clock.flows_begun + 1), 1))
    context.history = _log(target.history_seconds) / _log(tuning.BASELINE_SECONDS)
    context.pps, context.bps = _log(pps), _log(pps * ip_bytes / window.packets / 100)
    context.flow_rate, context.new_flow_rate = _log(window.flows / span), _log(new_flows / span)
    context.answers = state.counters[index, classes.ANSWER].packets / window.packets
    context.unanswered = window.unanswered / window.packets
    context.jump = _jump(target, pps, normal)
    context.has_sent = target.last_sent_ns > 0
    context.sent_ratio = _log(20 * window.sent_packets / window.packets)
    context.sent_payload = _log(window.sent_payload / window.packets)
    context.refusals = min(_log(50 * window.sent_refusals / window.packets), 2)
    context.refusal_rate = _log(10 * window.sent_refusals / span)
    context.synacks = min(_log(50 * window.sent_synacks / window.packets), 2)
    context.connections = _log(target.connections_opened)
    context.unserved = max(1 - (target.connections_served + 1) / (target.connections_opened + 1), 0)
    context.unclosed = max(1 - (target.connections_closed + 1) / (target.connections_opened + 1), 0)
    return pps


@helper
def _packet(position: Record, flow: Record) -> None:
    flags, is_tcp = flow.flags, flow.protocol == TCP
    is_later, is_merged = (
        flow.record_flags & LATER_FRAGMENT != 0,
        flow.record_flags & IS_AGGREGATE != 0,
    )
    position.tcp, position.udp, position.icmp = is_tcp, flow.protocol == UDP, classes.is_icmp(flow)
    position.syn, position.ack, position.rst = flags & SYN != 0, flags & ACK != 0, flags & RST != 0
    position.fin, position.push = flags & FIN != 0, flags & PSH != 0
    if is_tcp and not is_later and not flow.record_flags & FLAGS_UNKNOWN:
        impossible = not is_merged and flags & SYN and flags & (FIN | RST)
        position.odd_flags = bool(impossible or flags & URG or not flags & (SYN | ACK | RST))
        if not is_merged and not flags & RST:
            position.small_window = flow.window < (2048 if flags & SYN else 1)
    position.first_fragment, position.later_fragment = (
        flow.record_flags & FIRST_FRAGMENT != 0,
        is_later,
    )
    if classes.is_icmp(flow) and not is_later:
        position.icmp_error = classes.is_icmp_error(flow)
        position.echo_reply = flow.icmp_type == (0 if flow.protocol == ICMP else 129)
    payload = flow.payload_bytes / flow.packets
    length = flow.ip_bytes / flow.packets - (20 if flow.record_flags & IPV6 else 0)
    position.length, position.payload = min(length, 1500) / 750, _log(min(payload, 1500))
    position.no_payload, position.large = payload < 1, payload > 1100


@helper
def _port_classes(port: int) -> tuple[bool, bool, bool, bool, bool, bool, bool]:
    is_reflector, is_web = classes.IS_REFLECTOR[port], port in WEB_PORTS
    return is_reflector, port == 53, port == 123, is_web, port < 1024, port == 0, port >= 32768


@helper
def _ports(position: Record, flow: Record) -> None:
    if flow.protocol not in (TCP, UDP) or flow.record_flags & (LATER_FRAGMENT | PORTS_UNKNOWN):
        return
    (
        position.from_reflector,
        position.from_dns,
        position.from_ntp,
        position.from_web,
        position.from_low,
        position.from_zero,
        position.from_high,
    ) = _port_classes(flow.source_port)
    (
        position.to_reflector,
        position.to_dns,
        position.to_ntp,
        position.to_web,
        position.to_low,
        position.to_zero,
        position.to_high,
    ) = _port_classes(flow.destination_port)
    position.to_https = flow.destination_port == 443
    position.to_collector = flow.destination_port in COLLECTOR_PORTS
    position.same_ports = flow.source_port == flow.destination_port


@helper
def _connection_of(state: State, sample: Record) -> Record:
    connection = state.connections[conntrack.find(state.connections, sample.fingerprint)]
    if connection.fingerprint != sample.fingerprint:  # displaced since, so only the sample is known
        connection = state.spare_connection[0]
        conntrack.begin(connection, sample.fingerprint, sample.flow, sample.side)
        conntrack.add(connection, sample.flow, sample.side, sample.flow.arrival_ns)
    return connection


@helper
def _connection(position: Record, connection: Record, sample: Record, now: int) -> None:
    inward, outward = np.int64(sample.side), 1 - np.int64(sample.side)
    position.target_began = connection.initiator == outward
    position.target_met = connection.first_contact == conntrack.MET_BY_SIDE_0 + outward
    position.strangers = connection.first_contact == conntrack.NEW_PEER
    position.age = _log(20 * min((now - connection.start_ns) / NANOSECONDS, 120))
    position.idle = _log(
        20 * (now - max(connection.last_ns[0], connection.last_ns[1])) / NANOSECONDS
    )
    position.gap = _log(100 * sample.gap)
    position.packets_in, position.packets_out = (
        _log(connection.packets[inward]),
        _log(connection.packets[outward]),
    )
    position.payload_in = _log(connection.payload_bytes[inward]) / 2
    position.payload_out = _log(connection.payload_bytes[outward]) / 2
    position.turns, position.awaits_answer = (
        2 * _log(connection.turns),
        connection.speaker == inward,
    )
    flags = connection.flags[inward]
    position.syn_in, position.ack_in = flags & SYN != 0, flags & ACK != 0
    position.fin_in, position.rst_in = flags & FIN != 0, flags & RST != 0
    position.zero_window_in = flags & ZERO_WINDOW != 0
    flags = connection.flags[outward]
    position.synack_out, position.ack_out = flags & (SYNACK | SYN) != 0, flags & ACK != 0
    position.fin_out, position.rst_out = flags & FIN != 0, flags & RST != 0


@helper
def _likeness(position: Record, target: Record, samples: Records, slot: int) -> None:
    """Among the other samples of its kind, from this window."""
    own, flow = samples[slot], samples[slot].flow
    others = same_flow = source = source_port = destination_port = length = destination = 0
    for at in range(tuning.BY_PACKET + min(target.window.drawn[1], tuning.BY_FLOW)):
        other = samples[at].flow
        if (
            at == slot
            or samples[at].traffic_class != own.traffic_class
            or target.window.drawn[0] <= at < tuning.BY_PACKET
        ):
            continue
        is_same_flow = samples[at].fingerprint == own.fingerprint
        if is_same_flow and other.end_ns == flow.end_ns:
            continue  # one packet, drawn into two samples
        others += 1
        same_flow += is_same_flow
        source += (other.source_low == flow.source_low) & (other.source_high == flow.source_high)
        source_port += other.source_port == flow.source_port
        destination_port += other.destination_port == flow.destination_port
        length += other.ip_bytes * flow.packets == flow.ip_bytes * other.packets
        destination += other.destination_low == flow.destination_low
    each = 1 / (others + 1)
    position.same_flow, position.same_source = same_flow * each, source * each
    position.same_source_port = source_port * each
    position.same_destination_port = destination_port * each
    position.same_length, position.same_destination = length * each, destination * each


@helper
def _kind(position: Record, target: Record, counters: Record, span: float, all_pps: float) -> None:
    pps, flow_rate = pps_of(counters, span), counters.new_flows / span
    position.kind_pps, position.kind_flow_rate = _log(pps), _log(flow_rate)
    position.kind_share, position.kind_new_peers = pps / all_pps, _log(counters.new_peers / span)
    position.kind_jump = _jump(target, pps, counters.normal_pps)
    position.kind_flow_jump = _jump(target, flow_rate, counters.normal_flow_rate)
