"""What each target is ordinarily used for, so that a rule can spare it.

It is learned from the samples of closing windows, which costs nothing for each packet.
"""

import numpy as np

from surgewatch.detection import conversations, kinds
from surgewatch.detection.state import State
from surgewatch.detection.targets import BY_FLOW, BY_PACKET, HOST
from surgewatch.jit import Record, Records, helper
from surgewatch.packets.addresses import Network, Prefixes
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.records import PORTS_UNKNOWN, TCP, UDP
from surgewatch.records.evidence import FRAGMENTS, OWN_SERVICE, PEERS, REMOTE_SERVICE, Evidence

_CLEAR_LOG_ODDS = -3
_ESTABLISHED_NS, _PROVEN_BONUS_NS = 10 * NANOSECONDS, 3600 * NANOSECONDS
_UNASKED_KINDS = {
    TCP: [kinds.TCP_SYN],
    UDP: [kinds.UDP_REFLECTED, kinds.UDP_OTHER, kinds.FRAGMENT],
    1: [kinds.ICMP_ERROR, kinds.ICMP_OTHER],
    58: [kinds.ICMP_ERROR, kinds.ICMP_OTHER],
}


@helper
def learn(state: State, place: int, now: int, is_calm: bool, log_odds: np.ndarray) -> None:
    """`log_odds` are the samples' verdicts. In an attack, only what is clearly no part counts."""
    drawn = state.targets[place].window.drawn
    for slot in range(BY_PACKET + min(drawn[1], BY_FLOW)):
        if drawn[0] <= slot < BY_PACKET:
            continue
        sample = state.samples[place, slot]
        flow = sample.flow
        talk = state.conversations[conversations.find(state.conversations, sample.fingerprint)]
        is_known = talk.fingerprint == sample.fingerprint
        is_asked = sample.kind == kinds.ANSWER
        is_served = is_asked or (is_known and talk.payload_bytes[1 - sample.side] > 0)
        is_cleared = log_odds[slot] < _CLEAR_LOG_ODDS
        role, port, other_port = _service_of(flow, sample.kind)
        use = _entry(state.uses[place], flow.protocol, role, port)
        is_same = use.role == role and use.port == port and use.protocol == flow.protocol
        if is_same and log_odds[slot] > 0 and use.cleared:
            use.cleared -= 1
        is_probe = flow.protocol == TCP and not flow.payload_bytes and not is_served
        if not (is_served or is_cleared or (is_calm and not is_probe)):
            continue
        length = min(flow.ip_bytes / flow.packets, 0xFFFF)
        if not is_same:
            if _is_proven(use) and now - use.last_ns < _PROVEN_BONUS_NS:
                state.targets[place].crowded_ns = now
            use.protocol, use.role, use.port, use.other_port = flow.protocol, role, port, other_port
            use.first_ns, use.shortest, use.longest = now, length, length
            use.source_low, use.is_served, use.cleared = flow.source_low, False, 0
        use.last_ns = now
        use.other_port *= use.other_port == other_port
        use.shortest, use.longest = min(use.shortest, length), max(use.longest, length)
        use.is_served |= is_served
        use.cleared = min(use.cleared + (is_cleared and not is_calm), 16)


@helper
def _service_of(flow: Record, kind: int) -> tuple[int, int, int]:
    source, destination = np.int64(flow.source_port), np.int64(flow.destination_port)
    if kind == kinds.FRAGMENT:
        return FRAGMENTS, 0, 0
    role = REMOTE_SERVICE if kind == kinds.ANSWER else OWN_SERVICE
    if flow.protocol not in (TCP, UDP) or flow.traits & PORTS_UNKNOWN:
        return role, int(np.int64(flow.icmp_type)) * kinds.is_icmp(flow), 0
    is_from_service = source < 1024 or kinds.IS_REFLECTOR[source]
    if kind == kinds.ANSWER and not is_from_service:
        return PEERS, 0, 0
    # The target's question may have passed unseen.
    if kind == kinds.ANSWER or (is_from_service and destination > max(int(source), 1023)):
        return REMOTE_SERVICE, int(source), int(destination)
    return OWN_SERVICE, int(destination), int(source)


@helper
def _is_proven(use: Record) -> bool:
    return bool(use.is_served or use.last_ns - use.first_ns > _ESTABLISHED_NS)


@helper
def _entry(uses: Records, protocol: int, role: int, port: int) -> Record:
    """Its own, or else the one that is least missed."""
    chosen, least = 0, 1 << 62
    for index in range(len(uses)):
        use = uses[index]
        if use.role == role and use.port == port and use.protocol == protocol:
            return use
        worth = use.last_ns + _is_proven(use) * _PROVEN_BONUS_NS
        if worth < least:
            chosen, least = index, worth
    return uses[chosen]


def evidence_of(
    state: State, target: Network, attack: Records, windows: Records, start_ns: int
) -> Evidence:
    places = np.flatnonzero(state.fingerprints)
    high, low = (state.targets[half][places] for half in ("high", "low"))
    places = places[Prefixes([str(target)]).contain(high, low)]
    if target.num_addresses == 1:
        places = places[state.targets["level"][places] == HOST]
    targets, uses = state.targets[places], state.uses[places].ravel()
    sees_outbound = bool(targets["last_sent_ns"].any())
    # An attack may have crept in before it was noticed, or have been sent ahead on purpose.
    is_established = uses["first_ns"] < start_ns - _ESTABLISHED_NS // 2
    is_unasked = sees_outbound & (uses["role"] == REMOTE_SERVICE) & (uses["protocol"] == UDP)
    is_real = uses["is_served"] | (is_established | (uses["cleared"] > 1)) & ~is_unasked
    uses["source_low"] *= is_established
    normal = state.counters["normal_pps"][places].sum(axis=0)
    return Evidence(
        attack=attack,
        windows=windows,
        uses=uses[is_real & (uses["role"] > 0)],
        normal_pps={
            protocol: float(normal[each].sum()) for protocol, each in _UNASKED_KINDS.items()
        },
        history_seconds=float(targets["history_seconds"].max(initial=0)),
        sees_outbound=sees_outbound,
        is_crowded=bool((targets["crowded_ns"] > start_ns - _PROVEN_BONUS_NS).any()),
    )
