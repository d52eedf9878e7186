"""What each target is ordinarily used for, so that a rule can spare it.

It is learned from the samples of closing windows, which costs nothing for each packet.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, PrefixSet
from surgewatch.core.evidence import FRAGMENTS, OWN_SERVICE, PEERS, REMOTE_SERVICE, Evidence
from surgewatch.core.jit import Record, Records, helper
from surgewatch.core.packet import PORTS_UNKNOWN, TCP, UDP
from surgewatch.detection import classes, conntrack
from surgewatch.detection.state import State
from surgewatch.detection.targets import HOST

_UNASKED_KINDS = {
    TCP: [classes.TCP_SYN],
    UDP: [classes.UDP_REFLECTED, classes.UDP_OTHER, classes.FRAGMENT],
    1: [classes.ICMP_ERROR, classes.ICMP_OTHER],
    58: [classes.ICMP_ERROR, classes.ICMP_OTHER],
}


@helper
def learn(state: State, index: int, now: int, is_calm: bool, log_odds: np.ndarray) -> None:
    """`log_odds` are the samples' verdicts. In an attack, only what is clearly no part counts."""
    drawn = state.targets[index].window.drawn
    for slot in range(tuning.BY_PACKET + min(drawn[1], tuning.BY_FLOW)):
        if drawn[0] <= slot < tuning.BY_PACKET:
            continue
        sample = state.samples[index, slot]
        flow = sample.flow
        connection = state.connections[conntrack.find(state.connections, sample.fingerprint)]
        is_known = connection.fingerprint == sample.fingerprint
        is_asked = sample.traffic_class == classes.ANSWER
        is_served = is_asked or (is_known and connection.payload_bytes[1 - sample.side] > 0)
        is_cleared = log_odds[slot] < tuning.CLEARED_LOG_ODDS
        role, port, other_port = _service_of(flow, sample.traffic_class)
        entry = _entry(state.service_profile[index], flow.protocol, role, port)
        is_same = entry.role == role and entry.port == port and entry.protocol == flow.protocol
        if is_same and log_odds[slot] > 0 and entry.cleared:
            entry.cleared -= 1
        is_probe = flow.protocol == TCP and not flow.payload_bytes and not is_served
        if not (is_served or is_cleared or (is_calm and not is_probe)):
            continue
        length = min(flow.ip_bytes / flow.packets, 0xFFFF)
        if not is_same:
            if _is_proven(entry) and now - entry.last_ns < tuning.PROVEN_BONUS_NS:
                state.targets[index].crowded_ns = now
            entry.protocol, entry.role, entry.port, entry.other_port = (
                flow.protocol,
                role,
                port,
                other_port,
            )
            entry.first_ns, entry.shortest, entry.longest = now, length, length
            entry.source_low, entry.is_served, entry.cleared = flow.source_low, False, 0
        entry.last_ns = now
        entry.other_port *= entry.other_port == other_port
        entry.shortest, entry.longest = min(entry.shortest, length), max(entry.longest, length)
        entry.is_served |= is_served
        entry.cleared = min(entry.cleared + (is_cleared and not is_calm), 16)


@helper
def _service_of(flow: Record, traffic_class: int) -> tuple[int, int, int]:
    source, destination = np.int64(flow.source_port), np.int64(flow.destination_port)
    if traffic_class == classes.FRAGMENT:
        return FRAGMENTS, 0, 0
    role = REMOTE_SERVICE if traffic_class == classes.ANSWER else OWN_SERVICE
    if flow.protocol not in (TCP, UDP) or flow.record_flags & PORTS_UNKNOWN:
        return role, int(np.int64(flow.icmp_type)) * classes.is_icmp(flow), 0
    is_from_service = source < 1024 or classes.IS_REFLECTOR[source]
    if traffic_class == classes.ANSWER and not is_from_service:
        return PEERS, 0, 0
    # The target's question may have passed unseen.
    if traffic_class == classes.ANSWER or (
        is_from_service and destination > max(int(source), 1023)
    ):
        return REMOTE_SERVICE, int(source), int(destination)
    return OWN_SERVICE, int(destination), int(source)


@helper
def _is_proven(entry: Record) -> bool:
    return bool(entry.is_served or entry.last_ns - entry.first_ns > tuning.PROVEN_SERVICE_NS)


@helper
def _entry(service_profile: Records, protocol: int, role: int, port: int) -> Record:
    """Its own, or else the one that is least missed."""
    chosen, least = 0, 1 << 62
    for number in range(len(service_profile)):
        entry = service_profile[number]
        if entry.role == role and entry.port == port and entry.protocol == protocol:
            return entry
        worth = entry.last_ns + _is_proven(entry) * tuning.PROVEN_BONUS_NS
        if worth < least:
            chosen, least = number, worth
    return service_profile[chosen]


def evidence_of(
    state: State, target: Prefix, attack: Records, windows: Records, start_ns: int
) -> Evidence:
    indexes = np.flatnonzero(state.fingerprints)
    high, low = (state.targets[half][indexes] for half in ("high", "low"))
    indexes = indexes[PrefixSet([str(target)]).contain(high, low)]
    if target.num_addresses == 1:
        indexes = indexes[state.targets["level"][indexes] == HOST]
    targets, service_profile = state.targets[indexes], state.service_profile[indexes].ravel()
    sees_outbound = bool(targets["last_sent_ns"].any())
    # An attack may have crept in before it was noticed, or have been sent ahead on purpose.
    is_established = service_profile["first_ns"] < start_ns - tuning.PROVEN_SERVICE_NS // 2
    is_unasked = (
        sees_outbound
        & (service_profile["role"] == REMOTE_SERVICE)
        & (service_profile["protocol"] == UDP)
    )
    is_real = (
        service_profile["is_served"]
        | (is_established | (service_profile["cleared"] > 1)) & ~is_unasked
    )
    service_profile["source_low"] *= is_established
    normal = state.counters["normal_pps"][indexes].sum(axis=0)
    return Evidence(
        attack=attack,
        windows=windows,
        service_profile=service_profile[is_real & (service_profile["role"] > 0)],
        normal_pps={
            protocol: float(normal[each].sum()) for protocol, each in _UNASKED_KINDS.items()
        },
        history_seconds=float(targets["history_seconds"].max(initial=0)),
        sees_outbound=sees_outbound,
        is_crowded=bool((targets["crowded_ns"] > start_ns - tuning.PROVEN_BONUS_NS).any()),
    )
