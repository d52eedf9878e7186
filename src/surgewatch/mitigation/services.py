"""The traffic that a rule must spare: what was seen before, and what every host needs."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

from surgewatch.core.evidence import FRAGMENTS, OWN_SERVICE, PEERS, REMOTE_SERVICE, Evidence
from surgewatch.core.packet import ACK, ESP, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP
from surgewatch.core.rule import PROTOCOL_NAMES, Match, Ranges

Range = tuple[int, int]
ANY: Range = 0, 0xFFFF
HIGH: Range = 1024, 0xFFFF
WATCHED_AFTER_SECONDS = 5
KNOWN_AFTER_SECONDS = 30
UNLIKELY = 0.004
"""The weight of a service that a long baseline has not shown."""
_IN_CONNECTION = (ACK, ACK | PSH, ACK | FIN, ACK | RST, RST)
_LENGTH_MARGIN = 1.15


@dataclass(frozen=True)
class Service:
    name: str
    protocol: int
    source_ports: Range = ANY
    ports: Range = ANY
    lengths: Range = ANY
    flags: tuple[int, ...] = (0,)
    icmp_types: Range = ANY
    is_fragments: bool = False
    is_solicited: bool = False
    """A stateful filter knows it as part of a connection."""
    is_vital: bool = False
    """No rule may touch it, whatever source it names: that source could be forged."""
    is_guessed: bool = False
    """Its lengths are taken as spread evenly."""
    is_on_any_port: bool = False
    """Whichever of its ports a rule names is taken to be in use."""
    is_seen: bool = False
    """The target had it before the attack. The others are only presumed."""
    weight: float = 1
    peer: int = 0

    def share_in(self, match: Match, source_halves: frozenset[int] = frozenset()) -> float:
        """How much of it the match takes."""
        if match.protocol != self.protocol or (match.unsolicited and self.is_solicited):
            return 0
        could_be_forged = self.is_vital or (self.is_solicited and self.protocol == UDP)
        if match.sources and not could_be_forged and self.peer not in source_halves:
            return 0
        if self.is_fragments != match.later_fragments and (
            match.later_fragments or match.reads_transport
        ):
            return 0
        source_ports = _overlap(self.source_ports, match.source_ports)
        ports = _overlap(self.ports, match.destination_ports)
        lengths = _overlap(self.lengths, match.lengths)
        if not (source_ports and ports and lengths and _overlap(self.icmp_types, match.icmp_types)):
            return 0
        if not _has_flags(self.flags, match.flags_set, match.flags_clear):
            return 0
        # The other port is not left to chance where an attacker aims at the service's own.
        if self.is_vital and (
            self.is_on_any_port
            or _is_named(self.source_ports, match.source_ports)
            or _is_named(self.ports, match.destination_ports)
        ):
            source_ports = ports = 1
        elif self.is_on_any_port:
            ports = 1
        return self.weight * source_ports * ports * (lengths if self.is_guessed else 1)


def _is_named(own: Range, ranges: Ranges) -> bool:
    return own[0] == own[1] and own in ranges


@lru_cache(256)
def _has_flags(combinations: tuple[int, ...], flags_set: int, flags_clear: int) -> bool:
    return any(flags & (flags_set | flags_clear) == flags_set for flags in combinations)


@lru_cache(4096)
def _overlap(own: Range, ranges: Ranges) -> float:
    shared = sum(max(min(last, own[1]) - max(first, own[0]) + 1, 0) for first, last in ranges)
    return shared / (own[1] - own[0] + 1) if ranges else 1


def _one(port: int) -> Range:
    return port, port


def _tcp(
    name: str, port: int | None, extra: int, is_vital: bool = False, peer: int = 0
) -> list[Service]:
    """Real stacks send options with a SYN, and clients of a public service use high ports."""
    ports, lengths = ANY if port is None else _one(port), (44 + extra, 120 + extra)
    opening = Service(name, TCP, HIGH, ports, lengths, (SYN,), is_vital=is_vital, peer=peer)
    opening = replace(opening, is_on_any_port=port is None)
    inside = replace(opening, lengths=ANY, flags=_IN_CONNECTION, is_solicited=True)
    # A session that is older than the connection tracking looks unsolicited.
    older = replace(inside, flags=(ACK,), is_solicited=False)
    return [opening, inside, *[older] * is_vital]


def _vital_udp(name: str, port: int) -> list[Service]:
    """The target as a server, as a peer on the same port, and as a client."""
    server = Service(name, UDP, ANY, _one(port), is_vital=True)
    client = replace(server, source_ports=_one(port), ports=HIGH, is_solicited=True)
    return [server, replace(server, source_ports=_one(port)), client]


@cache
def _presumed(version: int, is_known: bool) -> tuple[Service, ...]:
    extra, icmp = (20, ICMPV6) if version == 6 else (0, ICMP)
    answers = Service("", UDP, ports=HIGH, is_solicited=True, is_vital=True)
    outbound = replace(answers, protocol=TCP, flags=(SYN | ACK, *_IN_CONNECTION))
    services = [
        replace(answers, name="DNS answers", source_ports=_one(53), lengths=(0, 540 + extra)),
        Service("large DNS answers", UDP, _one(53), HIGH, (0, 1260 + extra), is_solicited=True),
        replace(answers, name="NTP", source_ports=_one(123), lengths=(0, 400 + extra)),
        Service("NTP", UDP, _one(123), _one(123), (76 + extra, 148 + extra), is_vital=True),
        replace(answers, name="QUIC", source_ports=_one(443)),
        replace(outbound, name="outbound connections", is_on_any_port=True),
        Service("outbound UDP", UDP, HIGH, HIGH, (28, 1500), is_solicited=True, is_guessed=True),
        *(each for port in (None, 80, 443) for each in _tcp("new connections", port, extra)),
        *(each for name, port in _VITAL_TCP for each in _tcp(name, port, extra, is_vital=True)),
        *(each for name, port in _VITAL_UDP for each in _vital_udp(name, port)),
        *(Service(name, protocol, is_vital=True) for name, protocol in _VITAL_PROTOCOLS),
        Service("DNS", UDP, HIGH, _one(53), (45 + extra, 200 + extra)),
        Service("NTP", UDP, HIGH, _one(123), (76 + extra, 148 + extra)),
        Service(
            "resolver on a fixed port", UDP, _one(53), _one(53), is_solicited=True, is_vital=True
        ),
        Service("QUIC", UDP, HIGH, _one(443), (49 + extra, 1500)),
    ]
    for name, kinds, is_solicited in _ICMP[version]:
        lengths = (0, 200) if name == "ping" else ANY
        service = Service(name, icmp, lengths=lengths, icmp_types=kinds, is_solicited=is_solicited)
        services.append(replace(service, is_vital=name.endswith("discovery")))
    unseen = "services not yet seen"
    udp = Service(unseen, UDP, HIGH, HIGH, (28, 1500), is_guessed=True, is_on_any_port=True)
    services.append(replace(udp, weight=UNLIKELY if is_known else 1))
    if not is_known:
        services += [Service(unseen, protocol) for protocol in (4, 41, 47, ESP, 132)]
    return tuple(services)


_VITAL_TCP = [("SSH", 22), ("BGP", 179), ("remote desktop", 3389)]
_VITAL_UDP = [("DHCP", 68), ("IPsec", 500), ("DHCP", 546), ("OpenVPN", 1194), ("BFD", 3784)]
_VITAL_UDP += [("IPsec", 4500), ("BFD", 4784), ("WireGuard", 51820)]
_VITAL_PROTOCOLS = ("OSPF", 89), ("VRRP", 112)
_ICMP = {
    4: [
        ("ping", (8, 8), False),
        ("ping", (0, 0), True),
        ("ICMP errors", (3, 3), True),
        ("ICMP errors", (11, 12), True),
    ],
    6: [
        ("ping", (128, 128), False),
        ("ping", (129, 129), True),
        ("ICMP errors", (1, 4), True),
        ("path MTU discovery", (2, 2), True),
        ("neighbour discovery", (130, 143), False),
    ],
}


def services_of(evidence: Evidence, version: int) -> list[Service]:
    is_known = evidence.baseline_seconds >= KNOWN_AFTER_SECONDS and not evidence.is_crowded
    services = list(_presumed(version, is_known))
    fields = ["protocol", "role", "port", "other_port", "shortest", "longest", "source_low"]
    for use in evidence.service_profile[fields].tolist():
        own = _seen(*use, extra=20 * (version == 6))
        services += [replace(each, is_seen=not each.is_guessed) for each in own]
    return list(dict.fromkeys(services))


def _seen(
    protocol: int,
    role: int,
    port: int,
    other_port: int,
    shortest: int,
    longest: int,
    peer: int,
    *,
    extra: int,
) -> list[Service]:
    name = PROTOCOL_NAMES.get(protocol, f"protocol {protocol}")
    lengths = int(shortest / _LENGTH_MARGIN), min(int(longest * _LENGTH_MARGIN), ANY[1])
    service = Service(name, protocol, lengths=lengths, is_solicited=role != OWN_SERVICE, peer=peer)
    if role == FRAGMENTS:
        return [Service(f"fragmented {name}", protocol, is_fragments=True, peer=peer)]
    if protocol in (ICMP, ICMPV6):
        is_solicited = port not in (8, 13, 128) and not 130 <= port <= 143
        return [replace(service, icmp_types=_one(port), is_solicited=is_solicited)]
    if protocol == TCP and role == OWN_SERVICE:
        return _tcp(f"tcp port {port}", port, extra, peer=peer)
    if protocol == TCP:
        service = replace(service, lengths=ANY, flags=(SYN | ACK, *_IN_CONNECTION))
    if role == PEERS:
        return [replace(service, name=f"{name} peers", source_ports=HIGH, ports=HIGH, lengths=ANY)]
    if protocol not in (TCP, UDP):
        return [replace(service, lengths=ANY, is_vital=protocol == ESP)]
    # Seen from one port only, it may keep to that port or take another the next time.
    others = [HIGH] + [_one(other_port)] * bool(other_port)
    if role == REMOTE_SERVICE:
        service = replace(service, name=f"answers from {name} port {port}", source_ports=_one(port))
        return [replace(service, ports=ports) for ports in others]
    service = replace(service, name=f"{name} port {port}", ports=_one(port))
    # An idle tunnel shows nothing of the sizes that it can carry.
    unseen = replace(service, source_ports=HIGH, lengths=(28, 1500), is_guessed=True)
    return [replace(service, source_ports=ports) for ports in others] + [unseen] * (port >= HIGH[0])
