"""Surges and the user's limits: what is an incident even if the model sees no attack.

Each works as a token bucket. Traffic above the threshold fills it and traffic below drains it, so
neither a short burst nor the luck of sampling fires it.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import is_within
from surgewatch.core.jit import Record, helper
from surgewatch.core.packet import ACK, FLAGS_UNKNOWN, RST, TCP, UDP
from surgewatch.core.traffic_class import TrafficClass, is_icmp
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, Sample, Samples
from surgewatch.detection.baselines import pps_of, total_pps
from surgewatch.detection.state import State
from surgewatch.detection.targets import OWN_SLOTS, ClassCounters, Target, answered_share

_FULLEST = 2
_QUIC_PORT = 443
_FULL_PAYLOAD = 1000
_LOWEST_CLIENT_PORT = 1024
_DOWNLOAD_PACKETS = 2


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
def share_of_limit(target: Target, by_class: ClassCounters, span: float) -> float:
    if min(target.limit_pps, target.limit_byte_rate) == np.inf:
        return 0.0
    byte_rate = 0.0
    for counters in by_class:
        byte_rate += pps_of(counters, span) * counters.ip_bytes / max(counters.packets, 1)
    return float(
        max(total_pps(by_class, span) / target.limit_pps, byte_rate / target.limit_byte_rate)
    )


@helper
def assess(state: State, index: int, samples: Samples, span: float, now_ns: int) -> None:
    """Bring a target's two buckets up to date with its window, and note which samples surge."""
    target, by_class = state.targets[index], state.counters[index]
    window, pps = target.window, total_pps(by_class, span)
    covered = window.packets / pps  # long records cover more than the window
    unseen = max((now_ns - target.assessed_ns) / NANOSECONDS - max(covered, span), 0)
    target.assessed_ns, sampling_rate = now_ns, window.packets / window.observed

    share = share_of_limit(target, by_class, span)
    target.limit_excess = _filled(target.limit_excess, share, pps / sampling_rate, covered, unseen)
    share = _surge_in(state.surge[0], target, by_class, samples, span)
    target.surge_excess = _filled(target.surge_excess, share, pps / sampling_rate, covered, unseen)


@helper
def _filled(
    excess: float, share: float, observed_pps: float, seconds: float, unseen: float
) -> float:
    """After `unseen` seconds of silence, and then `seconds` at that share of the threshold."""
    if not share:
        return 0.0
    depth = max(tuning.EXCESS_SECONDS, tuning.EXCESS_SAMPLES * share / observed_pps)
    excess = max(excess - unseen / depth, 0) + (share - 1) * seconds / depth
    return float(min(max(excess, 0), _FULLEST))


@helper
def _surge_in(
    surge: Record, target: Target, by_class: ClassCounters, samples: Samples, span: float
) -> float:
    """The share of the threshold that the surging traffic reaches."""
    ease = tuning.LASTING_SURGE_SHARE if target.surge_excess >= 1 else 1
    all_pps = all_byte_rate = 0.0
    for traffic_class in range(len(by_class)):
        counters = by_class[traffic_class]
        # Without a past nothing is a jump, so the model alone judges what was there from the start.
        if target.window.first_sights >> traffic_class & 1 or not counters.packets:
            continue
        pps = pps_of(counters, span) * _unasked_share(target, samples, traffic_class)
        byte_rate = pps * counters.ip_bytes / counters.packets
        usual_pps, usual_byte_rate = counters.usual_pps, counters.usual_byte_rate
        if target.is_outside:  # it has no long baseline
            usual_pps = counters.baseline_pps
            usual_byte_rate = usual_pps * counters.ip_bytes / counters.packets
        has_jumped = pps > ease * surge.factor * usual_pps
        has_grown = byte_rate > ease * surge.factor * usual_byte_rate
        all_pps += pps * has_jumped
        all_byte_rate += byte_rate * has_grown
        for sample in samples[:OWN_SLOTS] if has_jumped or has_grown else samples[:0]:
            if sample.is_present and sample.traffic_class == traffic_class:
                sample.is_surge = not _is_transfer(target, sample)
    return float(max(all_pps / surge.pps, all_byte_rate / surge.byte_rate) / ease)


@helper
def _unasked_share(target: Target, samples: Samples, traffic_class: int) -> float:
    """Of a class's packets, those that are no transfer."""
    unasked = sampled = 0.0
    for slot in range(OWN_SLOTS):
        sample = samples[slot]
        if sample.is_present and sample.traffic_class == traffic_class:
            weight = 1 if slot < tuning.BY_PACKET else tuning.BY_FLOW_WEIGHT
            sampled += weight
            unasked += weight * (not _is_transfer(target, sample))
    return unasked / sampled if sampled else 0.0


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
    has_ack = flow.flags & ACK or flow.record_flags & FLAGS_UNKNOWN
    return bool(
        flow.protocol == TCP and is_under_way and has_ack and (is_bulk or not target.last_sent_ns)
    )
