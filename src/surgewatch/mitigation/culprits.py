"""The sources that a rule may name: each on strong evidence of its own, and never an old client."""

from collections import Counter, defaultdict

from surgewatch.core.addresses import prefix_of, text_of
from surgewatch.core.evidence import AttackSamples, Evidence
from surgewatch.core.packet import ACK, IPV6

Source = tuple[int, int]
SOURCE = ["source_high", "source_low"]
_LEAST_SHARE = 0.03
_LEAST_PPS = 100
"""No client keeps this up toward a server that does not answer it."""
_LEAST_CONNECTIONS = 25
_SHARE_WITH_CONNECTIONS = 0.1


def address_of(source: Source) -> str:
    return text_of(prefix_of(*source))


def packets_by_source(attack: AttackSamples) -> Counter[Source]:
    packets: Counter[Source] = Counter()
    for high, low, count in attack[[*SOURCE, "packets"]].tolist():
        packets[high, low] += count
    return packets


def connections_by_source(attack: AttackSamples) -> dict[Source, int]:
    ports: defaultdict[Source, set[int]] = defaultdict(set)
    for high, low, port in attack[[*SOURCE, "source_port"]].tolist():
        ports[high, low].add(port)
    return {source: len(own) for source, own in ports.items()}


def heavy_sources(attack: AttackSamples, peak_pps: float, has_handshakes: bool) -> set[Source]:
    """In an attack with handshakes, SYNs prove nothing: they are how clients retry."""
    all_packets = max(float(attack["packets"].sum()), 1e-9)
    if has_handshakes:
        attack = attack[attack["flags"] & ACK != 0]
    # An IPv6 packet can claim a source that looks like IPv4.
    attack = attack[(attack["source_high"] != 0) | (attack["record_flags"] & IPV6 == 0)]
    packets = packets_by_source(attack)
    connections, heavy = connections_by_source(attack), set()
    least_connections = max(_LEAST_CONNECTIONS, max(connections.values(), default=0) / 4)
    for source in set(attack[attack["is_marked"]][SOURCE].tolist()):
        share = packets[source] / all_packets
        is_fast = share >= _LEAST_SHARE and share * peak_pps >= _LEAST_PPS
        has_many = connections[source] >= least_connections
        if is_fast or (has_many and packets[source] >= _SHARE_WITH_CONNECTIONS * packets.total()):
            heavy.add(source)
    return heavy


def known_sources(evidence: Evidence) -> set[Source]:
    return set(evidence.clients[["high", "low"]].tolist())
