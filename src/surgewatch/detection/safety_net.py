"""Surges and the user's limits: what is an incident even if the model sees no attack.

Each works as a token bucket. Traffic above the threshold fills it and traffic below drains it, so
neither a short burst nor the luck of sampling fires it.
"""

import numpy as np

from surgewatch.core import rates, tuning
from surgewatch.core.addresses import is_within
from surgewatch.core.jit import helper, signed
from surgewatch.core.packet import ACK, FLAGS_UNKNOWN, RST, TCP, UDP
from surgewatch.core.traffic_class import CLASSES, TrafficClass, is_icmp
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, Sample, Samples
from surgewatch.detection import holds
from surgewatch.detection.state import State
from surgewatch.detection.targets import OWN_SLOTS, Target, Window, answered_share

_FULLEST = 2
_QUIC_PORT = 443
_FULL_PAYLOAD = 1000
_LOWEST_CLIENT_PORT = 1024
_DOWNLOAD_PACKETS = 2
_SEEN_SENDING = 20
_LEAST_SURGE_SECONDS = 0.05
_SMALLER_FACTOR = 100

Rates = tuple[float, float]
"""Packets and bytes a second."""


@helper
def set_limits(state: State, target: Target) -> None:
    """Of each unit, the narrowest prefix that has a limit gives it."""
    target.limit_pps = target.limit_byte_rate = np.inf
    if target.level == HOST and not target.is_outside:
        for limit in state.host_limits:
            if is_within(limit.hosts, target.high, target.low):
                if target.limit_pps == np.inf:
                    target.limit_pps = limit.pps
                if target.limit_byte_rate == np.inf:
                    target.limit_byte_rate = limit.byte_rate


@helper
def _rates_of(state: State, index: int, traffic_class: int, span: float, now_ns: int) -> Rates:
    brief_packets = state.counters[index, traffic_class].brief_packets
    brief_bytes = state.targets[index].window.brief_bytes[traffic_class]
    pps, byte_rate = holds.rates_of(state.holds[index, traffic_class], now_ns)
    return pps + brief_packets / span, byte_rate + brief_bytes / span


@helper
def share_of_limit(state: State, index: int, span: float, now_ns: int) -> tuple[float, float]:
    """And the target's packets a second, if it has a limit."""
    target, all_pps, all_byte_rate = state.targets[index], 0.0, 0.0
    for traffic_class in range(CLASSES * (min(target.limit_pps, target.limit_byte_rate) < np.inf)):
        pps, byte_rate = _rates_of(state, index, traffic_class, span, now_ns)
        all_pps, all_byte_rate = all_pps + pps, all_byte_rate + byte_rate
    return max(all_pps / target.limit_pps, all_byte_rate / target.limit_byte_rate), all_pps


@helper
def assess(state: State, index: int, samples: Samples, span: float, now_ns: int) -> None:
    """Bring a target's two buckets up to date with its window, and note which samples surge."""
    target, surge = state.targets[index], state.surge[0]
    window, elapsed = target.window, (now_ns - target.assessed_ns) / NANOSECONDS
    target.assessed_ns = now_ns

    share, pps = share_of_limit(state, index, span, now_ns)
    target.limit_excess = _filled(target.limit_excess, share, pps, window.packets, window, elapsed)

    ease = tuning.LASTING_SURGE_SHARE if now_ns < target.surging_until_ns else 1.0
    _mark_unasked_jumps(state, index, samples, ease * surge.factor, span, now_ns)
    packets, (pps, byte_rate) = _add_up_surge(target, samples, span, now_ns)
    share = max(pps / surge.pps, byte_rate / surge.byte_rate) / ease
    target.surge_excess = _filled(target.surge_excess, share, pps, packets, window, elapsed)
    if target.surge_excess >= 1:
        target.surging_until_ns = max(now_ns, target.unasked.end_ns) + tuning.SUSPECT_TIMEOUT_NS
    _spare_bystanders(samples, has_only_those=packets < _LEAST_SURGE_SECONDS * pps)


@helper
def _filled(
    excess: float, share: float, pps: float, packets: float, window: Window, elapsed: float
) -> float:
    """A bucket, after `packets` have come at that share of its threshold."""
    if not share:
        return 0.0
    seconds = packets / pps  # long records cover more than their window
    samples_per_second = pps / share * window.observed / window.packets
    depth = max(tuning.EXCESS_SECONDS, tuning.EXCESS_SAMPLES / samples_per_second)
    excess = max(excess - max(elapsed - seconds, 0) / depth, 0) + (share - 1) * seconds / depth
    return float(min(max(excess, 0), _FULLEST))


@helper
def _mark_unasked_jumps(
    state: State, index: int, samples: Samples, factor: float, span: float, now_ns: int
) -> None:
    target = state.targets[index]
    for sample in samples[:OWN_SLOTS]:
        traffic_class = signed(sample.traffic_class)
        # Without a past nothing is a jump, so the model alone judges what was there from the start.
        began_ns = now_ns - sample.age_seconds * NANOSECONDS - state.totals[0].first_record_ns
        is_old = began_ns < tuning.FIRST_SIGHT_NS
        if not sample.is_present or (is_old and target.window.first_sights >> traffic_class & 1):
            continue
        counters = state.counters[index, traffic_class]
        pps, byte_rate = _rates_of(state, index, traffic_class, span, now_ns)
        if target.is_outside:  # it has no long baseline
            has_jumped = pps > factor * counters.baseline_pps
        else:
            has_jumped = pps > factor * counters.usual_pps
            has_jumped |= byte_rate > factor * counters.usual_byte_rate
        sample.is_surge = has_jumped and not _is_transfer(target, sample)


@helper
def _add_up_surge(
    target: Target, samples: Samples, span: float, now_ns: int
) -> tuple[float, Rates]:
    """The window's packets that the marked samples stand for, and the rates of the whole surge.

    A record that is large enough to be sure of its place among the samples stands for itself alone.
    The others share the rest.
    """
    by_packet = samples[: min(target.window.offered_by_packet, tuning.BY_PACKET)]
    large = rest = target.window.packets
    large *= (target.window.offered_by_packet > tuning.BY_PACKET) / tuning.BY_PACKET
    others = 0
    for sample in by_packet:
        others += rates.packets_of(sample.flow) < large
        rest -= rates.packets_of(sample.flow) * (rates.packets_of(sample.flow) >= large)
    all_packets = pps = byte_rate = 0.0
    for sample in by_packet:
        if sample.is_surge:
            flow, own = sample.flow, rates.packets_of(sample.flow)
            packets = own if own >= large else max(rest / others, own)
            ip_bytes = packets * flow.ip_bytes / flow.packets
            all_packets += packets
            if rates.held_seconds(flow):
                holds.extend(target.unasked, packets, ip_bytes, rates.seconds_of(flow), now_ns)
            else:
                pps, byte_rate = pps + packets / span, byte_rate + ip_bytes / span
    if target.unasked.end_ns > now_ns:
        pps, byte_rate = pps + target.unasked.pps, byte_rate + target.unasked.byte_rate
    return all_packets, (pps, byte_rate)


@helper
def _spare_bystanders(samples: Samples, has_only_those: bool) -> None:
    """Beside a surge in a few flows, far smaller ones are the target's ordinary clients."""
    weights = log_packets = 0.0
    for sample in samples[: tuning.BY_PACKET]:
        if sample.is_surge:
            weights += sample.flow.packets
            log_packets += sample.flow.packets * np.log(sample.packets_in)
    has_only_those |= not weights
    least = np.inf if has_only_those else np.exp(log_packets / weights) / _SMALLER_FACTOR
    for sample in samples[:OWN_SLOTS]:
        sample.is_surge = sample.is_surge and sample.packets_in >= least


@helper
def _is_transfer(target: Target, sample: Sample) -> bool:
    """The target takes part in it, or would be seen to if the feed showed what it sends."""
    flow, traffic_class = sample.flow, sample.traffic_class
    if is_icmp(flow) or sample.flags_out & RST:
        return False
    if sample.payload_out > 0 or sample.flags_out & ACK or sample.is_beside_session:
        return True
    if traffic_class == TrafficClass.ANSWER or answered_share(target, flow) > tuning.ANSWERED_SHARE:
        return True
    is_bulk = flow.payload_bytes > _FULL_PAYLOAD * flow.packets
    is_bulk &= sample.packets_in >= _DOWNLOAD_PACKETS
    if flow.protocol == UDP:
        is_quic = flow.source_port == _QUIC_PORT and flow.destination_port >= _LOWEST_CLIENT_PORT
        return bool(is_quic and is_bulk and not sample.was_refused)
    is_under_way = traffic_class in (TrafficClass.TCP_SESSION.value, TrafficClass.TCP_STRAY.value)
    if flow.protocol != TCP or not is_under_way:
        return False
    is_seen_sending = target.answered_lately[0] >= _SEEN_SENDING * flow.sampling_rate
    is_silent = is_seen_sending and answered_share(target, flow) < tuning.SILENT_SHARE
    has_ack = flow.flags & ACK or flow.record_flags & FLAGS_UNKNOWN
    return bool(has_ack and (is_bulk or not is_silent))
