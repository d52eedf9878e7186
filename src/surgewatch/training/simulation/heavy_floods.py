"""Floods in a set number of flows, as a few strong servers or reflectors send them."""

import numpy as np

from surgewatch.core.incident import VectorName
from surgewatch.core.packet import ACK, ICMP, PSH, RST, SYN, TCP, UDP
from surgewatch.core.ports import REFLECTORS
from surgewatch.training.simulation.parties import Draw, always, any_of, anyone, service_port
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import (
    AS_LATER_FRAGMENT,
    ECHO,
    Activity,
    Path,
    SimulatedConnections,
    Times,
    Wire,
)

_FLAGS = {
    VectorName.SYN_FLOOD: (SYN,),
    VectorName.SYNACK_FLOOD: (SYN | ACK,),
    VectorName.ACK_FLOOD: (ACK, ACK, PSH | ACK),
    VectorName.RST_FLOOD: (RST, RST | ACK),
}
_MOST_DOWNLOADS = 64
"""So many flows of ACKs or of QUIC look like a transfer, unless the target is seen to refuse."""


def flood_in_flows(
    random: RandomSource, victims: Draw, vector: VectorName, flows: int, sees_answers: bool
) -> Activity:
    protocol, flags = _protocol_of(random, vector), random.pick(*_FLAGS.get(vector, (0,)))
    if vector == VectorName.ACK_FLOOD and flows <= _MOST_DOWNLOADS and not sees_answers:
        flows = random.count(_MOST_DOWNLOADS * 8, 1_000_000)
    sources = anyone(random)(min(random.pick(flows, flows, random.count(1, flows)), 100_000))
    source_ports = _source_ports(random, vector, flows)(min(flows, 100_003))
    ports = always(service_port(random, 80, 443, 443, 53, 27015, 22, 123))
    if random.chance(0.3) or (flows > len(sources) and not np.ptp(source_ports)):
        ports = any_of(random, 1, 65536)
    target_ports = ports(min(flows, 100_019))  # lengths without a common factor give distinct flows
    size, spread = _payload(random, vector), random.pick(0, 0, 0, 0.05, 0.5)
    refusing = random.pick(0, 0, random.scale(1e-4, 0.02), protocol != UDP)
    if vector == VectorName.ACK_FLOOD and flows <= _MOST_DOWNLOADS:
        refusing = random.pick(1, random.scale(0.05, 1))
    path, has_ports = Path.random(random), protocol in (TCP, UDP)
    fields = {"icmp_type": ECHO} if protocol == ICMP else {"header": 20} if protocol == TCP else {}
    if vector == VectorName.FRAGMENT_FLOOD:
        fields = AS_LATER_FRAGMENT

    def act(wire: Wire, times: Times) -> None:
        flow = random.rng.integers(flows, size=len(times))
        ends = sources[flow % len(sources)], victims(len(times))
        own, other = (each[flow % len(each)] * has_ports for each in (source_ports, target_ports))
        connections = SimulatedConnections(wire, times, *ends, own, other, protocol, path, True)
        payload = np.minimum(random.around(len(times), size, spread), 1460 if flags else 1472)
        connections.turn(True, flags, payload, **fields)
        refused = connections.split(refusing * (not flags & RST) * has_ports)[0]
        if protocol != TCP:
            refused.refuse(False)
        else:
            refused.send(False, SYN | ACK if flags == SYN else RST, window=0)

    return act


def _protocol_of(random: RandomSource, vector: VectorName) -> int:
    if vector == VectorName.OTHER:
        return random.pick(47, 47, 50, 4, 2, 255)
    return TCP if vector in _FLAGS else ICMP if vector == VectorName.ICMP_FLOOD else UDP


def _source_ports(random: RandomSource, vector: VectorName, flows: int) -> Draw:
    if vector == VectorName.UDP_AMPLIFICATION:
        unlisted = random.count(1, 65535)
        return always(random.pick(11211, 123, 53, 389, 1900, random.pick(*REFLECTORS), unlisted))
    if vector == VectorName.SYNACK_FLOOD or (flows > 8 * _MOST_DOWNLOADS and random.chance(0.15)):
        return always(random.pick(80, 443, 443))
    return any_of(random, 1024, 65536)


def _payload(random: RandomSource, vector: VectorName) -> float:
    if vector in _FLAGS:
        has_data = vector in (VectorName.ACK_FLOOD, VectorName.SYN_FLOOD) and random.chance(0.35)
        return random.scale(1, 1460) * has_data
    return random.pick(
        1472, 1400, 1400, 1200, 1024, 512, random.scale(1, 1472), random.scale(8, 120)
    )
