"""Attacks by name, as streams."""

from dataclasses import dataclass

from surgewatch.core.incident import VectorName
from surgewatch.training.simulation import floods
from surgewatch.training.simulation.connection_attacks import (
    connection_flood,
    request_flood,
    slow_connections,
)
from surgewatch.training.simulation.heavy_floods import flood_in_flows
from surgewatch.training.simulation.parties import Draw
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.stream import (
    ShapeName,
    Stream,
    packets_per_start,
    pulses,
    shape_of,
    steady,
)

_FLOODS = {
    VectorName.SYN_FLOOD: floods.syn_flood,
    VectorName.SYNACK_FLOOD: floods.synack_flood,
    VectorName.ACK_FLOOD: floods.ack_flood,
    VectorName.RST_FLOOD: floods.rst_flood,
    VectorName.UDP_FLOOD: floods.udp_flood,
    VectorName.FRAGMENT_FLOOD: floods.fragment_flood,
    VectorName.ICMP_FLOOD: floods.icmp_flood,
    VectorName.OTHER: floods.other_flood,
}
# Packets a second below which a vector is no different from scans, checks, pings or a stream.
LEAST_PPS = dict.fromkeys(VectorName, 40.0) | {
    VectorName.SYN_FLOOD: 25,
    VectorName.SYNACK_FLOOD: 20,
    VectorName.UDP_AMPLIFICATION: 15,
    VectorName.UDP_FLOOD: 120,
    VectorName.ICMP_FLOOD: 100,
    VectorName.CONNECTION_FLOOD: 150,
    VectorName.REQUEST_FLOOD: 150,
    VectorName.SLOW_CONNECTIONS: 15,
}
HEAVY_PPS = 8000
"""From this rate on, even one flow that nobody asked for is an attack."""
STATEFUL = (VectorName.CONNECTION_FLOOD, VectorName.REQUEST_FLOOD, VectorName.SLOW_CONNECTIONS)


@dataclass(frozen=True)
class Attack:
    vector: VectorName
    pps: float
    start: float
    end: float
    shape: ShapeName = "steady"
    flows: int = 0
    """If given, the flood keeps to so many flows. That is an attack only from `HEAVY_PPS` on."""
    is_lone: bool = False
    """It is one slower flow, which shows only beside the answers that others get."""
    may_be_unlisted: bool = True
    """A reflection may come from a service that we do not know, and so cannot always be named."""

    def stream(self, random: RandomSource, victims: Draw, sees_answers: bool = True) -> Stream:
        shape = shape_of(random, self.shape, self.end - self.start)
        hold = random.scale(5, 120)
        if self.flows:
            activity = flood_in_flows(random, victims, self.vector, self.flows, sees_answers)
        elif self.vector == VectorName.SLOW_CONNECTIONS:
            activity = slow_connections(random, victims, hold)
        elif self.vector == VectorName.CONNECTION_FLOOD:
            activity = connection_flood(random, victims, sees_answers)
        elif self.vector == VectorName.REQUEST_FLOOD:
            is_dns = sees_answers and random.chance(0.3)
            activity = (
                floods.query_flood(random, victims)
                if is_dns
                else request_flood(random, victims, sees_answers, is_sudden=self.start > 2)
            )
        elif self.vector == VectorName.UDP_FLOOD and self.is_lone:
            activity = floods.lone_flood(random, victims)
        elif self.vector == VectorName.UDP_FLOOD and random.chance(0.18):
            activity = floods.socket_flood(random, victims, sees_answers)
        elif self.vector == VectorName.UDP_AMPLIFICATION:
            activity = floods.udp_amplification(random, victims, self.may_be_unlisted)
        else:
            activity = _FLOODS[self.vector](random, victims)
        rate = self.pps / packets_per_start(random, activity, attack_only=True)
        if self.vector == VectorName.SLOW_CONNECTIONS:
            # Most tools open all their connections at once, and again when those are closed.
            opening = hold * random.scale(0.01, 1)
            rate = max(rate, 100 / hold) * hold / opening
            shape = (
                pulses(opening, hold - opening) if shape is steady else pulses(opening, hold / 2)
            )
        cost = packets_per_start(random, activity)
        return Stream(activity, rate, cost, self.start, self.end, shape, random.chance(0.5))
