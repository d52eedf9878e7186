"""What each target ordinarily receives: its rates by traffic class, and its service profile.

Both are learned as windows close, which costs nothing for each packet.
"""

from typing import Any

from surgewatch.core import tuning
from surgewatch.core.evidence import (
    FRAGMENTS,
    OWN_SERVICE,
    PEERS,
    REMOTE_SERVICE,
    ProfileEntries,
    ProfileEntry,
)
from surgewatch.core.flow import Flow
from surgewatch.core.jit import helper, signed
from surgewatch.core.packet import PORTS_UNKNOWN, TCP, UDP
from surgewatch.core.ports import LOWEST_CLIENT_PORT
from surgewatch.core.traffic_class import IS_REFLECTOR, TrafficClass, is_icmp
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import Sample
from surgewatch.detection.state import State
from surgewatch.detection.targets import ClassCounters, Counters, Target

_MOST_CLEARED = 16


@helper
def pps_of(counters: Counters, span_seconds: Any) -> Any:
    """Of one traffic class, or of a whole array of them."""
    return counters["brief_packets"] / span_seconds + counters["lasting_pps"]


@helper
def total_pps(by_class: ClassCounters, span_seconds: float) -> float:
    pps = 0.0
    for counters in by_class:
        pps += pps_of(counters, span_seconds)
    return pps


@helper
def is_calm(target: Target, now_ns: int) -> bool:
    """An attack must not become the baseline, nor must a window of it that was misjudged."""
    return bool(now_ns - target.last_suspect_ns > tuning.BASELINE_FREEZE_NS)


@helper
def _extend(target: Target, seconds: float) -> float:
    """Add so many seconds to a baseline, and return their weight in it."""
    if seconds <= 0:
        return 0.0
    weight = seconds / (target.baseline_seconds + seconds)
    target.baseline_seconds = min(target.baseline_seconds + seconds, tuning.BASELINE_SECONDS)
    return float(weight)


@helper
def _learn_rate(own: Counters, seen: Counters, pps: float, weight: float) -> None:
    length = own.baseline_byte_rate / max(own.baseline_pps, 1e-9)
    if seen.packets:
        length = seen.ip_bytes / seen.packets
    own.baseline_pps += weight * (pps - own.baseline_pps)
    own.baseline_byte_rate += weight * (pps * length - own.baseline_byte_rate)


@helper
def learn_pause(state: State, index: int, now_ns: int, covered_seconds: float) -> None:
    """Of the time since the last window, in which only long records were released."""
    target = state.targets[index]
    silent_seconds = max(now_ns - max(target.closed_ns, target.held_until_ns), 0) / NANOSECONDS
    since_ns, was_calm = target.closed_ns, is_calm(target, target.closed_ns)
    if not was_calm:
        since_ns = max(since_ns, min(target.held_until_ns, now_ns))
    seconds = (now_ns - since_ns) / NANOSECONDS - min(covered_seconds, silent_seconds)
    weight = _extend(target, seconds)
    for counters in state.counters[index]:
        pps = 0.0
        # Until the last window's verdict is in, what it released waits for the next one.
        if now_ns - target.closed_ns >= tuning.TICK_NS:
            pps = counters.released_packets / seconds if was_calm and weight else 0
            counters.released_packets = 0
        _learn_rate(counters, counters, pps, weight)
        counters.baseline_flow_rate *= 1 - weight


@helper
def learn_rates(state: State, index: int, window: ClassCounters, seconds: float) -> None:
    seconds = max(seconds, tuning.SHORTEST_WINDOW_SECONDS)
    weight = _extend(state.targets[index], seconds)
    for traffic_class in range(len(window)):
        seen, own = window[traffic_class], state.counters[index, traffic_class]
        pps = (seen.brief_packets + seen.released_packets) / seconds
        _learn_rate(own, seen, pps, weight)
        own.baseline_flow_rate += weight * (seen.new_flows / seconds - own.baseline_flow_rate)


@helper
def learn_service(state: State, index: int, sample: Sample, log_odds: float, now_ns: int) -> None:
    """`log_odds` is the sample's score, or 0. In an attack, only what is clearly no part counts."""
    if not sample.is_present:
        return
    target, flow = state.targets[index], sample.flow
    is_served = sample.traffic_class == TrafficClass.ANSWER or sample.payload_out > 0
    is_cleared, is_target_calm = log_odds < tuning.CLEARED_LOG_ODDS, is_calm(target, now_ns)
    role, port, other_port = _service_of(flow, sample.traffic_class)
    entry = _entry_for(state.service_profiles[index], flow.protocol, role, port)
    is_known = entry.role == role and entry.port == port and entry.protocol == flow.protocol
    if is_known and log_odds > 0 and entry.cleared:
        entry.cleared -= 1
    is_probe = flow.protocol == TCP and not flow.payload_bytes and not is_served
    if not (is_served or is_cleared or (is_target_calm and not is_probe)):
        return
    length = min(flow.ip_bytes / flow.packets, 0xFFFF)
    if not is_known:
        if _is_proven(entry) and now_ns - entry.last_ns < tuning.PROVEN_BONUS_NS:
            target.crowded_ns = now_ns
        entry.protocol, entry.role = flow.protocol, role
        entry.port, entry.other_port = port, other_port
        entry.first_ns, entry.source_low = now_ns, flow.source_low
        entry.shortest = entry.longest = length
        entry.is_served, entry.cleared = False, 0
    entry.last_ns = now_ns
    if entry.other_port != other_port:
        entry.other_port = 0
    entry.shortest, entry.longest = min(entry.shortest, length), max(entry.longest, length)
    entry.is_served |= is_served
    if is_cleared and not is_target_calm:
        entry.cleared = min(entry.cleared + 1, _MOST_CLEARED)


@helper
def _service_of(flow: Flow, traffic_class: int) -> tuple[int, int, int]:
    """The target's role in it, its port, and the port of the other end."""
    source, destination = signed(flow.source_port), signed(flow.destination_port)
    is_answer = traffic_class == TrafficClass.ANSWER
    if traffic_class == TrafficClass.LATER_FRAGMENT:
        return FRAGMENTS, 0, 0
    if flow.protocol not in (TCP, UDP) or flow.record_flags & PORTS_UNKNOWN:
        icmp_type = signed(flow.icmp_type) if is_icmp(flow) else 0
        return REMOTE_SERVICE if is_answer else OWN_SERVICE, icmp_type, 0
    is_from_service = source < LOWEST_CLIENT_PORT or IS_REFLECTOR[source]
    if is_answer and not is_from_service:
        return PEERS, 0, 0
    # The target's question may have passed unseen.
    is_to_client = destination >= LOWEST_CLIENT_PORT and destination > source
    if is_answer or (is_from_service and is_to_client):
        return REMOTE_SERVICE, int(source), int(destination)
    return OWN_SERVICE, int(destination), int(source)


@helper
def _is_proven(entry: ProfileEntry) -> bool:
    return bool(entry.is_served or entry.last_ns - entry.first_ns > tuning.PROVEN_SERVICE_NS)


@helper
def _entry_for(profile: ProfileEntries, protocol: int, role: int, port: int) -> ProfileEntry:
    """The service's own, or else the one that is least missed."""
    chosen, least = 0, 1 << 62
    for number in range(len(profile)):
        entry = profile[number]
        if entry.role == role and entry.port == port and entry.protocol == protocol:
            return entry
        worth = entry.last_ns + _is_proven(entry) * tuning.PROVEN_BONUS_NS
        if worth < least:
            chosen, least = number, worth
    return profile[chosen]
