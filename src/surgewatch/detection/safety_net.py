"""Surges and the user's limits: what is an incident even if the model sees no attack.

Each works as a token bucket. Traffic above the threshold fills it and traffic below drains it, so
neither a short burst nor the luck of sampling fires it.
"""

import numpy as np

from surgewatch.core import rates, tuning
from surgewatch.core.addresses import Halves, is_within
from surgewatch.core.jit import helper, kernel, signed
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, Samples
from surgewatch.detection import holds
from surgewatch.detection.state import State
from surgewatch.detection.targets import OWN_SLOTS, Target, Window
from surgewatch.detection.transfers import excuses_surge

_FULLEST = 2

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


@kernel
def follow_settings(state: State, protected: Halves) -> None:
    """Bring the targets that are being watched in line with new prefixes and limits."""
    for index in range(len(state.targets)):
        target = state.targets[index]
        if state.fingerprints[index] and target.level == HOST:
            is_protected = not len(protected) or is_within(protected, target.high, target.low)
            target.is_outside = not is_protected
            set_limits(state, target)


@helper
def _rates_of(state: State, index: int, traffic_class: int, span: float, now_ns: int) -> Rates:
    counters, window = state.counters[index], state.targets[index].window
    return holds.class_rates(counters, window, state.holds[index], traffic_class, span, now_ns)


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
    _spare_bystanders(samples, has_only_those=packets < tuning.LEAST_SURGE_SECONDS * pps)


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
    for sample in samples[:OWN_SLOTS]:
        # Without a past nothing is a jump, so the model alone judges what was there from the start.
        if not sample.is_present or sample.is_first_sight:
            continue
        usual = state.counters[index, sample.traffic_class]
        pps, byte_rate = _rates_of(state, index, signed(sample.traffic_class), span, now_ns)
        if not excuses_surge(state.targets[index], sample, pps):
            sample.is_surge = (
                pps > factor * usual.usual_pps or byte_rate > factor * usual.usual_byte_rate
            )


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
    least = np.inf if has_only_those else np.exp(log_packets / weights) / tuning.BYSTANDER_FACTOR
    for sample in samples[:OWN_SLOTS]:
        sample.is_surge = sample.is_surge and sample.packets_in >= least
