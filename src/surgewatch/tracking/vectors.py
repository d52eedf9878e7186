"""What to call an attack: the vector of each marked sample, and their shares over an incident."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.incident import Vector, VectorName
from surgewatch.core.packet import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP
from surgewatch.core.ports import REFLECTORS, WEB_PORTS
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.core.verdict import AttackTraffic, Samples

_ECHO_TYPES = (0, 8, 128, 129)
_SIDE_EFFECTS = {
    VectorName.UDP_AMPLIFICATION: (
        VectorName.FRAGMENT_FLOOD,
        VectorName.ICMP_FLOOD,
        VectorName.OTHER,
    ),
    VectorName.UDP_FLOOD: (VectorName.OTHER,),
    VectorName.SYNACK_FLOOD: (VectorName.RST_FLOOD, VectorName.ICMP_FLOOD),
}


class _Named(NamedTuple):
    name: VectorName
    service: str | None = None
    may_be_side_effect: bool = True


class VectorShares:
    def __init__(self) -> None:
        self._packets: Counter[_Named] = Counter()
        self._held_less_ended = 0.0

    def add(self, attack: AttackTraffic) -> None:
        samples, flows = attack.samples, attack.samples["flow"]
        facts = zip(
            samples["traffic_class"].tolist(),
            flows[["protocol", "flags", "source_port", "icmp_type"]].tolist(),
            samples["flags_in"].tolist(),
            _is_in_connection(attack).tolist(),
            attack.packets.tolist(),
            strict=True,
        )
        for traffic_class, header, flags_in, is_in_connection, packets in facts:
            if packets:
                named = _vector_of(traffic_class, header, flags_in, is_in_connection)
                self._packets[named] += packets
        self._held_less_ended += _held_less_ended(samples) / len(samples) * attack.packets.sum()

    def absorb(self, other: VectorShares) -> None:
        self._packets.update(other._packets)
        self._held_less_ended += other._held_less_ended

    def vectors(self, connections_per_second: float) -> list[Vector]:
        """The largest first."""
        # A flood that stalls its server leaves connections open too, but keeps making more.
        is_slow = connections_per_second < tuning.FLOOD_CONNECTIONS_PER_SECOND
        packets: Counter[tuple[VectorName, str | None]] = Counter()
        for named, count in self._packets.items():
            name, service, _ = self._cause_of(named) or named
            if name == VectorName.CONNECTION_FLOOD and is_slow and self._held_less_ended > 0:
                name = VectorName.SLOW_CONNECTIONS
            packets[name, service] += count
        first, *others = (
            Vector(*key, round(count / packets.total(), 3)) for key, count in packets.most_common()
        )
        return [first, *(each for each in others if each.share >= tuning.MIN_VECTOR_SHARE)]

    def _cause_of(self, effect: _Named) -> _Named | None:
        least = self._packets[effect] * tuning.LEAST_CAUSE_SHARE
        for named, count in self._packets.most_common() if effect.may_be_side_effect else ():
            if effect.name in _SIDE_EFFECTS.get(named.name, ()) and count > least:
                return named
        return None


def _vector_of(
    traffic_class: int,
    header: tuple[int, int, int, int],
    flags_in: int,
    is_in_connection: bool,
) -> _Named:
    protocol, flags, source_port, icmp_type = header
    if traffic_class == TrafficClass.LATER_FRAGMENT:
        return _Named(VectorName.FRAGMENT_FLOOD)
    if protocol in (ICMP, ICMPV6):
        return _Named(VectorName.ICMP_FLOOD, may_be_side_effect=icmp_type not in _ECHO_TYPES)
    if protocol == UDP:
        service = REFLECTORS.get(source_port)
        return _Named(VectorName.UDP_AMPLIFICATION if service else VectorName.UDP_FLOOD, service)
    if protocol == TCP:
        if traffic_class == TrafficClass.TCP_SYNACK:
            return _Named(VectorName.SYNACK_FLOOD)
        if is_in_connection:
            return _Named(VectorName.CONNECTION_FLOOD)
        if flags_in & SYN:
            return _Named(VectorName.SYN_FLOOD)
        if flags & RST:
            return _Named(VectorName.RST_FLOOD)
        if flags & ACK:
            return _Named(VectorName.ACK_FLOOD)
    # CICFlowMeter files later fragments under protocol 0.
    return _Named(VectorName.OTHER, may_be_side_effect=protocol == 0)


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
