"""A window as the model sees it: one summary position, then the samples.

Each sample is described by its own record, by its connection, and by how much of the window
resembles it. Every position also carries the target's rates. `feature_table` defines each value.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import rates, tuning
from surgewatch.core.addresses import is_ipv4
from surgewatch.core.flow import IS_AGGREGATE, Flow
from surgewatch.core.jit import Record, Records, helper, kernel, record, signed
from surgewatch.core.packet import (
    ACK,
    ESP,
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
from surgewatch.core.ports import (
    COLLECTOR_PORTS,
    ROUTING_PROTOCOLS,
    TUNNEL_PORTS,
    TUNNEL_PROTOCOLS,
    WEB_PORTS,
)
from surgewatch.core.traffic_class import IS_REFLECTOR, TrafficClass, is_icmp, is_icmp_error
from surgewatch.core.verdict import HOST, NETWORK, SUBNET, SYNACK, ZERO_WINDOW, Sample, Samples
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.baselines import pps_of, total_pps
from surgewatch.detection.feature_table import COLUMN, FEATURE_NAMES, OF_SAMPLE, OF_WINDOW, Feature
from surgewatch.detection.targets import (
    OWN_SLOTS,
    SLOTS,
    ClassCounters,
    Counters,
    Target,
    answered_share,
    prefix_at,
)
from surgewatch.detection.windows import Headers

POSITIONS = 1 + SLOTS
_MPEG_PACKET = 188
_RTP_HEADER = 12
_LIKE_REQUEST_SHARE = 0.12
_DAY_MINUTES = 1440
_LEAST_REMEMBERED_SECONDS = 120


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
        _unasked(summary.context, target, counters[index], samples[index], span)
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
            _addresses(position, sample.flow)
            _ports(position, sample.flow)
            _connection(position, sample)
            _likeness(position, samples[index], slot)
            _like_connections(position, samples[index], slot)
            position.kind_answered = min(_log(50 * answered_share(target, sample.flow)), 2)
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
    if target.remembered_seconds >= _LEAST_REMEMBERED_SECONDS:
        context.memory = _log(min(target.remembered_seconds / 60, _DAY_MINUTES))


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
def _unasked(
    context: Context, target: Target, by_class: ClassCounters, samples: Samples, span: float
) -> None:
    unasked_pps = new_pps = 0.0
    # With more records than slots, each sample stands for at least its slot's share of them.
    is_drawn = target.window.offered_by_packet > tuning.BY_PACKET
    least = is_drawn * target.window.packets / tuning.BY_PACKET
    for traffic_class in range(len(by_class)):
        sampled = unasked = new = 0.0
        for sample in samples[: tuning.BY_PACKET]:
            if sample.is_present and sample.traffic_class == traffic_class:
                weight = max(rates.packets_of(sample.flow), least)
                sampled += weight
                unasked += weight * (not sample.is_transfer)
                new += weight * (not (sample.is_transfer or sample.is_first_sight))
        if sampled:
            counters = by_class[traffic_class]
            pps = pps_of(counters, span)
            unasked_pps += pps * unasked / sampled
            new_pps += max(pps * new / sampled - 2 * counters.usual_pps, 0)
    context.unasked_pps = 2 * _log(unasked_pps / 100)
    context.new_unasked_pps = 2 * _log(new_pps / 100)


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
    position.tunnel = flow.protocol in TUNNEL_PROTOCOLS
    position.ipsec = flow.protocol == ESP
    position.routing = flow.protocol in ROUTING_PROTOCOLS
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
    if flow.protocol == UDP and payload >= _MPEG_PACKET:
        position.video_frames = round(payload) % _MPEG_PACKET in (0, _RTP_HEADER)


@helper
def _addresses(position: Position, flow: Flow) -> None:
    high, low = flow.destination_high, flow.destination_low
    if is_ipv4(high, low):
        position.to_group = signed(low) >> 28 & 15 == 14 or signed(low) & 255 == 255
    else:
        position.to_group = signed(high) >> 56 & 255 == 255
    source = prefix_at(flow.source_high, flow.source_low, NETWORK)
    position.from_neighbour = source == prefix_at(high, low, NETWORK)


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
    position.from_collector = source in COLLECTOR_PORTS
    position.to_reflector = IS_REFLECTOR[destination]
    position.to_dns = destination == 53
    position.to_ntp = destination == 123
    position.to_web = destination in WEB_PORTS
    position.to_low = destination < 1024
    position.to_zero = destination == 0
    position.to_high = destination >= 32768
    position.to_https = destination == 443
    position.to_collector = destination in COLLECTOR_PORTS
    if flow.protocol == UDP:
        position.tunnel_port = source in TUNNEL_PORTS or destination in TUNNEL_PORTS
    position.even_ports = (source | destination) % 2 == 0 and min(source, destination) >= 1024
    position.same_ports = source == destination


@helper
def _connection(position: Position, sample: Sample) -> None:
    position.target_began = sample.target_began
    position.transfer, position.first_sight = sample.is_transfer, sample.is_first_sight
    position.target_met = sample.target_spoke_first
    position.strangers = sample.is_new_peer
    position.age = _log(20 * min(sample.age_seconds, 120))
    position.idle = _log(20 * sample.idle_seconds)
    position.gap = _log(100 * sample.gap_seconds)
    position.beside_session = sample.is_beside_session
    position.refused = sample.was_refused
    position.answer_delay = _log(100 * sample.answer_seconds)
    packets = max(sample.packets_in - 1, 0) * sample.flow.sampling_rate
    position.flow_pps = _log(packets / max(sample.age_seconds, 1))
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
    subnet, own_subnet = 0, prefix_at(flow.source_high, flow.source_low, SUBNET)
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
        subnet += prefix_at(other.source_high, other.source_low, SUBNET) == own_subnet
        source_port += other.source_port == flow.source_port
        destination_port += other.destination_port == flow.destination_port
        length += other.ip_bytes * flow.packets == flow.ip_bytes * other.packets
    each = 1 / (others + 1)
    position.same_flow = connection * each
    position.same_source = source * each
    position.same_source_subnet = subnet * each
    position.same_source_port = source_port * each
    position.same_destination_port = destination_port * each
    position.same_length = length * each
    position.same_destination = destination * each


@helper
def _like_connections(position: Position, samples: Samples, slot: int) -> None:
    """Programs repeat one request, where people ask for different things."""
    own = samples[slot]
    if not own.payload_in:
        return
    others = request = answer = 0
    for other in samples:
        if other.is_present and other.payload_in and other.connection_id != own.connection_id:
            others += 1
            request += abs(other.payload_in - own.payload_in) < _LIKE_REQUEST_SHARE * own.payload_in
            answer += other.payload_out == own.payload_out > 0
    position.same_request, position.same_answer = request / (others + 1), answer / (others + 1)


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
    if position.context.memory:
        byte_rate = pps * counters.ip_bytes / max(counters.packets, 1)
        position.kind_unusual = _log(pps) - _log(counters.usual_pps)
        position.kind_bytes_unusual = _log(byte_rate / 100) - _log(counters.usual_byte_rate / 100)
