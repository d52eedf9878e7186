"""A window as the model sees it: one summary position, then the samples.

Each sample is described by its own record, by its connection, and by how much of the window
resembles it. Every position also carries the target's rates. `feature_table` defines each value.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import IS_AGGREGATE, Flow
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
from surgewatch.core.traffic_class import IS_REFLECTOR, TrafficClass, is_icmp, is_icmp_error
from surgewatch.core.verdict import HOST, NETWORK, SYNACK, ZERO_WINDOW, Sample, Samples
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.baselines import pps_of, total_pps
from surgewatch.detection.feature_table import COLUMN, FEATURE_NAMES, OF_SAMPLE, OF_WINDOW, Feature
from surgewatch.detection.targets import OWN_SLOTS, SLOTS, ClassCounters, Counters, Target
from surgewatch.detection.windows import Headers

POSITIONS = 1 + SLOTS


def _floats(groups: dict[str, tuple[Feature, ...]]) -> dict[str, type[np.float32]]:
    return {feature.name: np.float32 for group in groups.values() for feature in group}


_POSITION = record(**_floats(OF_SAMPLE), context=record(**_floats(OF_WINDOW)))
Position = Record
Context = Record


def features_of(windows: Windows) -> NDArray[np.float32]:
    """[windows, positions, features]. A position without a sample is all zeros."""
    positions = np.zeros((len(windows), POSITIONS), _POSITION)
    _fill(windows.headers, windows.counters, windows.samples, positions)
    return positions.view(np.float32).reshape(len(windows), POSITIONS, len(FEATURE_NAMES))


def has_sample(features: NDArray[np.floating]) -> NDArray[np.bool_]:
    """For each position of one window or of many. The summary position has none."""
    return np.asarray(features[..., COLUMN["by_packet"] : COLUMN["is_recent"] + 1].any(axis=-1))


@helper
def _log(amount: float) -> float:
    """About 0 to 4 for amounts up to ten million."""
    return float(np.log(np.float32(1 + max(amount, 0))) / 4)


@helper
def _jump(target: Target, rate: float, baseline: float) -> float:
    trust = min(float(target.baseline_seconds) / tuning.TRUSTED_BASELINE_SECONDS, 1)
    return (_log(rate) - _log(baseline)) * trust


@kernel
def _fill(headers: Headers, counters: ClassCounters, samples: Samples, positions: Records) -> None:
    for index in range(len(headers)):
        target, span = headers[index].target, headers[index].span_seconds
        pps = total_pps(counters[index], span)
        summary = positions[index, 0]
        summary.is_summary = 1
        _observation(summary.context, target, span)
        _rates(summary.context, target, counters[index], span, pps)
        _what_was_sent(summary.context, target, span)
        _backlog(summary.context, target, span)
        for slot in range(SLOTS):
            position, sample = positions[index, 1 + slot], samples[index, slot]
            if not sample.is_present:
                continue
            position.context = summary.context
            position.by_packet = slot < tuning.BY_PACKET
            position.by_flow = tuning.BY_PACKET <= slot < OWN_SLOTS
            position.is_recent = slot >= OWN_SLOTS
            _packet(position, sample.flow)
            _ports(position, sample.flow)
            _connection(position, sample)
            _likeness(position, samples[index], slot)
            _traffic_class(position, target, counters[index, sample.traffic_class], span, pps)


@helper
def _observation(context: Context, target: Target, span: float) -> None:
    window = target.window
    context.span = np.log(span) / 4
    context.observed = _log(window.observed)
    context.sampling = _log(window.packets / window.observed - 1)
    context.merged = window.aggregates > 0
    context.subnet = target.level != HOST
    context.network = target.level == NETWORK
    context.two_way = np.sqrt(min(target.flows_two_way / (target.flows_received + 1), 1))
    context.history = _log(target.baseline_seconds) / _log(tuning.BASELINE_SECONDS)


@helper
def _rates(
    context: Context, target: Target, by_class: ClassCounters, span: float, pps: float
) -> None:
    window = target.window
    baseline_pps = ip_bytes = new_flows = 0.0
    for counters in by_class:
        baseline_pps += counters.baseline_pps
        ip_bytes += counters.ip_bytes
        new_flows += counters.new_flows
    context.pps = _log(pps)
    context.bps = _log(pps * ip_bytes / window.packets / 100)
    context.flow_rate = _log(window.flows / span)
    context.new_flow_rate = _log(new_flows / span)
    context.answers = by_class[TrafficClass.ANSWER.value].packets / window.packets
    context.unanswered = window.unanswered / window.packets
    context.jump = _jump(target, pps, baseline_pps)


@helper
def _what_was_sent(context: Context, target: Target, span: float) -> None:
    window = target.window
    context.has_sent = target.last_sent_ns > 0
    context.sent_ratio = _log(20 * window.sent_packets / window.packets)
    context.sent_payload = _log(window.sent_payload / window.packets)
    context.refusals = min(_log(50 * window.sent_refusals / window.packets), 2)
    context.refusal_rate = _log(10 * window.sent_refusals / span)
    context.synacks = min(_log(50 * window.sent_synacks / window.packets), 2)


@helper
def _backlog(context: Context, target: Target, span: float) -> None:
    half_open = max(target.window.handshakes_begun - target.window.handshakes_done, 0)
    context.half_open = half_open / (target.window.handshakes_begun + 1)
    context.half_open_rate = _log(half_open / span)
    context.connections = _log(target.connections_opened)
    context.unserved = max(1 - (target.connections_served + 1) / (target.connections_opened + 1), 0)
    context.unclosed = max(1 - (target.connections_closed + 1) / (target.connections_opened + 1), 0)


@helper
def _packet(position: Position, flow: Flow) -> None:
    flags = flow.flags
    is_later_fragment = flow.record_flags & LATER_FRAGMENT != 0
    is_aggregate = flow.record_flags & IS_AGGREGATE != 0
    position.tcp = flow.protocol == TCP
    position.udp = flow.protocol == UDP
    position.icmp = is_icmp(flow)
    position.syn = flags & SYN != 0
    position.ack = flags & ACK != 0
    position.rst = flags & RST != 0
    position.fin = flags & FIN != 0
    position.push = flags & PSH != 0
    position.flags_unknown = flow.record_flags & FLAGS_UNKNOWN != 0
    if flow.protocol == TCP and not is_later_fragment and not flow.record_flags & FLAGS_UNKNOWN:
        is_impossible = not is_aggregate and flags & SYN and flags & (FIN | RST)
        position.odd_flags = bool(is_impossible or flags & URG or not flags & (SYN | ACK | RST))
        if not is_aggregate and not flags & RST:
            position.small_window = flow.tcp_window < (2048 if flags & SYN else 1)
    position.first_fragment = flow.record_flags & FIRST_FRAGMENT != 0
    position.later_fragment = is_later_fragment
    if is_icmp(flow) and not is_later_fragment:
        position.icmp_error = is_icmp_error(flow)
        position.echo_reply = flow.icmp_type == (0 if flow.protocol == ICMP else 129)
    payload = flow.payload_bytes / flow.packets
    length = flow.ip_bytes / flow.packets - (20 if flow.record_flags & IPV6 else 0)
    position.length = min(length, 1500) / 750
    position.payload = _log(min(payload, 1500))
    position.no_payload = payload < 1
    position.large = payload > 1100


@helper
def _ports(position: Position, flow: Flow) -> None:
    if flow.protocol not in (TCP, UDP) or flow.record_flags & (LATER_FRAGMENT | PORTS_UNKNOWN):
        return
    source, destination = flow.source_port, flow.destination_port
    position.from_reflector = IS_REFLECTOR[source]
    position.from_dns = source == 53
    position.from_ntp = source == 123
    position.from_web = source in WEB_PORTS
    position.from_low = source < 1024
    position.from_zero = source == 0
    position.from_high = source >= 32768
    position.to_reflector = IS_REFLECTOR[destination]
    position.to_dns = destination == 53
    position.to_ntp = destination == 123
    position.to_web = destination in WEB_PORTS
    position.to_low = destination < 1024
    position.to_zero = destination == 0
    position.to_high = destination >= 32768
    position.to_https = destination == 443
    position.to_collector = destination in COLLECTOR_PORTS
    position.same_ports = source == destination


@helper
def _connection(position: Position, sample: Sample) -> None:
    position.target_began = sample.target_began
    position.target_met = sample.target_spoke_first
    position.strangers = sample.is_new_peer
    position.age = _log(20 * min(sample.age_seconds, 120))
    position.idle = _log(20 * sample.idle_seconds)
    position.gap = _log(100 * sample.gap_seconds)
    position.packets_in = _log(sample.packets_in)
    position.packets_out = _log(sample.packets_out)
    position.payload_in = _log(sample.payload_in) / 2
    position.payload_out = _log(sample.payload_out) / 2
    position.turns = 2 * _log(sample.turns)
    position.awaits_answer = sample.awaits_answer
    position.syn_in = sample.flags_in & SYN != 0
    position.ack_in = sample.flags_in & ACK != 0
    position.fin_in = sample.flags_in & FIN != 0
    position.rst_in = sample.flags_in & RST != 0
    position.zero_window_in = sample.flags_in & ZERO_WINDOW != 0
    position.synack_out = sample.flags_out & (SYNACK | SYN) != 0
    position.ack_out = sample.flags_out & ACK != 0
    position.fin_out = sample.flags_out & FIN != 0
    position.rst_out = sample.flags_out & RST != 0


@helper
def _likeness(position: Position, samples: Samples, slot: int) -> None:
    """Among the window's other samples of its class."""
    own, flow = samples[slot], samples[slot].flow
    others = connection = source = source_port = destination_port = length = destination = 0
    for number in range(OWN_SLOTS):
        sample, other = samples[number], samples[number].flow
        if number == slot or not sample.is_present or sample.traffic_class != own.traffic_class:
            continue
        is_same_connection = sample.connection_id == own.connection_id
        if is_same_connection and other.end_ns == flow.end_ns:
            continue  # one packet, drawn into two reservoirs
        others += 1
        connection += is_same_connection
        source += (other.source_low == flow.source_low) & (other.source_high == flow.source_high)
        destination += (other.destination_low == flow.destination_low) & (
            other.destination_high == flow.destination_high
        )
        source_port += other.source_port == flow.source_port
        destination_port += other.destination_port == flow.destination_port
        length += other.ip_bytes * flow.packets == flow.ip_bytes * other.packets
    each = 1 / (others + 1)
    position.same_flow = connection * each
    position.same_source = source * each
    position.same_source_port = source_port * each
    position.same_destination_port = destination_port * each
    position.same_length = length * each
    position.same_destination = destination * each


@helper
def _traffic_class(
    position: Position, target: Target, counters: Counters, span: float, all_pps: float
) -> None:
    pps, flow_rate = pps_of(counters, span), counters.new_flows / span
    position.kind_pps = _log(pps)
    position.kind_flow_rate = _log(flow_rate)
    position.kind_share = pps / all_pps
    position.kind_new_peers = _log(counters.new_peers / span)
    position.kind_jump = _jump(target, pps, counters.baseline_pps)
    position.kind_flow_jump = _jump(target, flow_rate, counters.baseline_flow_rate)
