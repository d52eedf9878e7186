"""What to call an attack: the vector of each marked sample, and their shares over an incident."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.heavy_hitters import Ranking
from surgewatch.core.incident import Share, Vector, VectorName
from surgewatch.core.packet import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP
from surgewatch.core.ports import REFLECTORS, WEB_PORTS
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.core.verdict import ZERO_WINDOW, AttackTraffic, Samples

_ECHO_TYPES = (0, 8, 128, 129)
_DNS_PORT = 53
_LARGEST_QUESTION = 150
_DISGUISES = (0, 20, 80)
"""No UDP service answers from these ports."""
_TLS_PORTS = (443, 8443)
_TLS_TURNS = 4
_PROTOCOL_NAMES = {2: "igmp", 4: "ipip", TCP: "tcp", 41: "ipv6", 47: "gre", 50: "esp", 132: "sctp"}
_SIDE_EFFECTS = {
    VectorName.UDP_AMPLIFICATION: (
        VectorName.FRAGMENT_FLOOD,
        VectorName.ICMP_FLOOD,
        VectorName.OTHER,
    ),
    VectorName.UDP_FLOOD: (VectorName.OTHER,),
    VectorName.SYNACK_FLOOD: (VectorName.RST_FLOOD, VectorName.ICMP_FLOOD),
    # Its sources go on knocking at a full server, and its connections may predate the capture.
    VectorName.CONNECTION_FLOOD: (VectorName.SYN_FLOOD, VectorName.ACK_FLOOD, VectorName.RST_FLOOD),
}


class _Header(NamedTuple):
    protocol: int
    flags: int
    record_flags: int
    source_port: int
    destination_port: int
    icmp_type: int
    packets: float
    payload_bytes: float


class _Named(NamedTuple):
    name: VectorName
    service: str | None = None
    may_be_side_effect: bool = True


class VectorShares:
    def __init__(self) -> None:
        self._packets: Counter[_Named] = Counter()
        self._held_less_ended = 0.0
        self._answered: Counter[_Named] = Counter()
        """The packets of connections and of DNS questions whose requests were answered."""
        self._by_port: Counter[str | None] = Counter()
        """The packets of those connections, by their service."""

    def add(self, attack: AttackTraffic) -> None:
        samples, flows = attack.samples, attack.samples["flow"]
        answered_share = attack.answered_pps / max(attack.pps, 1)
        facts = zip(
            samples[["traffic_class", "flags_in", "is_new_peer"]].tolist(),
            flows[list(_Header._fields)].tolist(),
            _is_in_connection(attack).tolist(),
            _is_answered(samples).tolist(),
            attack.packets.tolist(),
            strict=True,
        )
        for (
            traffic_class,
            flags_in,
            is_new_peer,
        ), fields, is_in_connection, is_answered, packets in facts:
            if packets:
                header = _Header(*fields)
                named = _vector_of(header, traffic_class, flags_in, is_new_peer, is_in_connection)
                self._packets[named] += packets
                # The model may mark only those of a flood's questions that went unanswered.
                is_question = named.name == VectorName.REQUEST_FLOOD
                self._answered[named] += packets * (answered_share if is_question else is_answered)
                if is_answered and is_in_connection:
                    self._by_port[_service_at(header.destination_port)] += packets
        self._held_less_ended += _held_less_ended(samples) / len(samples) * attack.packets.sum()

    def absorb(self, other: VectorShares) -> None:
        self._packets.update(other._packets)
        self._answered.update(other._answered)
        self._by_port.update(other._by_port)
        self._held_less_ended += other._held_less_ended

    def vectors(self, connections_per_second: float) -> list[Vector]:
        """The largest first."""
        by_cause: Counter[_Named] = Counter()
        for named, count in self._packets.items():
            by_cause[self._cause_of(named) or named] += count
        packets: Counter[tuple[VectorName, str | None]] = Counter()
        for named, count in by_cause.items():
            packets[self._by_outcome(named, count, connections_per_second)] += count
        first, *others = (
            Vector(*key, round(count / packets.total(), 3)) for key, count in packets.most_common()
        )
        return [first, *(each for each in others if each.share >= tuning.MIN_VECTOR_SHARE)]

    def _by_outcome(
        self, named: _Named, packets: float, connections_per_second: float
    ) -> tuple[VectorName, str | None]:
        """What the server has made of connections and of questions tells what they are."""
        answered = self._answered[named] / packets
        if named.name == VectorName.REQUEST_FLOOD and answered < tuning.ANSWERED_QUERY_SHARE:
            return VectorName.UDP_FLOOD, None
        if named.name != VectorName.CONNECTION_FLOOD:
            return named.name, named.service
        if answered >= tuning.REQUEST_SHARE:
            return VectorName.REQUEST_FLOOD, self._by_port.most_common(1)[0][0]
        # A flood that stalls its server leaves connections open too, but keeps making more.
        is_slow = connections_per_second < tuning.FLOOD_CONNECTIONS_PER_SECOND
        is_held = is_slow and self._held_less_ended > 0
        return VectorName.SLOW_CONNECTIONS if is_held else named.name, None

    def _cause_of(self, effect: _Named) -> _Named | None:
        least = self._packets[effect] * tuning.LEAST_CAUSE_SHARE
        for named, count in self._packets.most_common() if effect.may_be_side_effect else ():
            if effect.name in _SIDE_EFFECTS.get(named.name, ()) and count > least:
                return named
        return None


def with_unlisted_reflection(
    vectors: list[Vector], rankings: dict[Ranking, list[Share]], sources: int, observed: float
) -> list[Vector]:
    """A UDP flood from one port of many real machines is reflected, whatever their service is."""
    (main, *others), source_ports = vectors, rankings[Ranking.SOURCE_PORT]
    are_real = tuning.LEAST_REFLECTORS <= sources <= observed / tuning.ANSWERS_PER_REFLECTOR
    are_real &= all(each.share < main.share / 2 for each in rankings[Ranking.SOURCE])
    if main.name == VectorName.UDP_FLOOD and are_real and source_ports:
        port, protocol = source_ports[0].value.split("/")
        is_service = protocol == "udp" and int(port) not in _DISGUISES
        if is_service and source_ports[0].share >= tuning.REFLECTOR_PORT_SHARE * main.share:
            main = Vector(VectorName.UDP_AMPLIFICATION, f"port {port}", main.share)
    return [main, *others]


def _vector_of(
    header: _Header, traffic_class: int, flags_in: int, is_new_peer: bool, is_in_connection: bool
) -> _Named:
    protocol, flags = header.protocol, header.flags
    if traffic_class == TrafficClass.LATER_FRAGMENT:
        return _Named(VectorName.FRAGMENT_FLOOD)
    if protocol in (ICMP, ICMPV6):
        return _Named(VectorName.ICMP_FLOOD, may_be_side_effect=header.icmp_type not in _ECHO_TYPES)
    if protocol == UDP:
        if service := REFLECTORS.get(header.source_port):
            return _Named(VectorName.UDP_AMPLIFICATION, service)
        is_small = header.payload_bytes <= _LARGEST_QUESTION * header.packets
        if header.destination_port == _DNS_PORT and is_small:
            return _Named(VectorName.REQUEST_FLOOD, "dns")
        return _Named(VectorName.UDP_FLOOD)
    is_packet = not header.record_flags & IS_AGGREGATE
    if protocol == TCP and not (is_packet and flags & SYN and flags & (FIN | RST)):
        if traffic_class == TrafficClass.TCP_SYNACK:
            return _Named(VectorName.SYNACK_FLOOD)
        if is_in_connection:
            return _Named(VectorName.CONNECTION_FLOOD)
        if flags_in & SYN:
            return _Named(VectorName.SYN_FLOOD, may_be_side_effect=not is_new_peer)
        if flags & RST:
            return _Named(VectorName.RST_FLOOD)
        if flags & ACK:
            return _Named(VectorName.ACK_FLOOD, may_be_side_effect=not is_new_peer)
    if not protocol:  # CICFlowMeter files later fragments under it
        return _Named(VectorName.OTHER)
    return _Named(VectorName.OTHER, _PROTOCOL_NAMES.get(protocol, f"protocol {protocol}"), False)


def _service_at(port: int) -> str:
    if port in WEB_PORTS:
        return "https" if port in _TLS_PORTS else "http"
    return "dns" if port == _DNS_PORT else f"port {port}"


def _is_answered(samples: Samples) -> NDArray[np.bool_]:
    """A request has had its answer, and the connection has then ended or gone on to the next.

    A slow attack gets none, or only an error after a long time, or does not read it.
    """
    flags_in, flows = samples["flags_in"], samples["flow"]
    is_closed = (flags_in | samples["flags_out"]) & (FIN | RST) != 0
    lasted = samples["age_seconds"] - samples["idle_seconds"] - samples["answer_seconds"]
    is_brief = (lasted <= tuning.HELD_CONNECTION_SECONDS) & (flags_in & SYN != 0)
    turns = samples["turns"] - _TLS_TURNS * np.isin(flows["destination_port"], _TLS_PORTS)
    has_gone_on = (turns > 2) | (is_closed & is_brief)
    has_both = (samples["payload_in"] > 0) & (samples["payload_out"] > 0)
    return np.asarray(has_both & has_gone_on & (flags_in & ZERO_WINDOW == 0))


def _is_in_connection(attack: AttackTraffic) -> NDArray[np.bool_]:
    """Its peer has finished a handshake, which may have come before the capture."""
    samples = attack.samples
    flags_in, flags_out = samples["flags_in"], samples["flags_out"]
    has_acknowledged = flags_in & ACK != 0
    if not has_acknowledged.any():
        return np.asarray(has_acknowledged)
    is_accepted = ((flags_out & ACK != 0) | _is_drip(attack)) & (flags_out & RST == 0)
    return np.asarray(has_acknowledged & ((flags_in & SYN != 0) | is_accepted))


def _is_drip(attack: AttackTraffic) -> NDArray[np.bool_]:
    """A little data to a web port, mostly from one source: how a slow attack keeps its hold."""
    samples, flows = attack.samples, attack.samples["flow"]
    sources = list(
        zip(*(flows[half].tolist() for half in ("source_high", "source_low")), strict=True)
    )
    counts = Counter(sources)
    is_main_source = np.array([counts[source] > len(sources) / 2 for source in sources])
    is_slow = attack.class_pps[samples["traffic_class"]] < tuning.FASTEST_DRIP_PPS
    is_web = np.array([port in WEB_PORTS for port in flows["destination_port"].tolist()])
    return np.asarray((flows["flags"] & PSH != 0) & is_web & is_main_source & is_slow)


def _held_less_ended(samples: Samples) -> int:
    """The connections that are held open, less those that ended soon after they began."""
    balance = 0
    fields = ["flags_in", "flags_out", "age_seconds", "idle_seconds"]
    for flags_in, flags_out, age, idle in samples[fields].tolist():
        if not flags_in & ACK:
            continue
        if (flags_in | flags_out) & (FIN | RST):
            balance += 1 if age - idle > tuning.HELD_CONNECTION_SECONDS else -1
        elif age > tuning.HELD_CONNECTION_SECONDS or not flags_in & SYN:
            balance += 1
    return balance
