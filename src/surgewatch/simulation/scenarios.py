"""Random scenarios, for training and for tests of the model."""

from dataclasses import dataclass

import numpy as np

from surgewatch.jit import Records
from surgewatch.packets.container import NANOSECONDS
from surgewatch.records.flow import flows_of
from surgewatch.records.incident import VectorName
from surgewatch.simulation import legitimate
from surgewatch.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.hosts import Load
from surgewatch.simulation.parties import always, any_of
from surgewatch.simulation.stream import ShapeName, Stream, packets_of
from surgewatch.simulation.views import START_NS, as_packets, exported, sampled
from surgewatch.simulation.wire import joined

_PACKET_BUDGET = 60_000
_MOST_THINNING = 24
_VECTORS = dict.fromkeys(VectorName, 1.0) | {
    VectorName.SYN_FLOOD: 4,
    VectorName.UDP_AMPLIFICATION: 3,
    VectorName.UDP_FLOOD: 4,
    VectorName.ICMP_FLOOD: 1.5,
    VectorName.CONNECTION_FLOOD: 3,
    VectorName.SLOW_CONNECTIONS: 3,
    VectorName.OTHER: 0.6,
}
_SHAPES: dict[ShapeName, float] = {"steady": 7, "ramped": 1.5, "pulsed": 1.5}


@dataclass(frozen=True)
class View:
    inbound_only: bool = False
    one_in: float = 1
    is_exported: bool = False
    copies: int = 1
    """Mirror ports and bridges show a packet more than once."""

    @classmethod
    def random(cls, dice: Dice) -> "View":
        one_in = round(dice.scale(2, 4096)) if dice.chance(0.27) else 1
        return cls(
            dice.chance(0.27), one_in, dice.chance(0.17), dice.weighted({1: 15, 2: 1, 3: 0.2})
        )

    def of(self, dice: Dice, flows: Records, inbound: np.ndarray, boost: float = 1) -> Records:
        flows = flows[inbound] if self.inbound_only else flows
        flows = np.repeat(flows, self.copies) if self.copies > 1 else flows
        if self.one_in > 1:
            flows = sampled(dice, flows, self.one_in / boost)
            flows["weight"] = self.one_in
        if self.is_exported:
            flows = exported(flows, dice.scale(1, 30), dice.scale(5, 120), dice.scale(0.01, 5))
            if dice.chance(0.35):  # as in a flow table, where no record is late
                flows["arrival_ns"] = flows["end_ns"]
                flows = flows[np.argsort(flows["end_ns"], kind="stable")]
        return flows


@dataclass(frozen=True)
class Scenario:
    flows: Records
    """Attack records have the tag 1."""
    attacks: list[Attack]
    view: View
    is_carpet: bool


def random_scenario(dice: Dice, view: View | None = None, attacked: bool | None = None) -> Scenario:
    view = view or View.random(dice)
    attacked = dice.chance(0.5) if attacked is None else attacked
    boost = max(view.one_in / dice.between(8, _MOST_THINNING), 1)
    seconds = dice.scale(0.02, 1) if dice.chance(0.12) else dice.scale(2, 90)
    load, most_pps = Load(dice, seconds, boost), _PACKET_BUDGET / seconds
    host, is_network = int(dice.rng.integers(1 << 24, 1 << 32)), dice.chance(0.12)
    first, hosts = host & ~0xFF, dice.pick(256, 256, 1024) if is_network else 1
    streams: list[Stream] = []
    if is_network:
        first &= ~(hosts - 1)
        streams += load.network(first, hosts, dice.scale(most_pps / 10, most_pps), dice.count(2, 8))
    else:
        roles = dice.weighted({0: 4 * attacked, 1: 5, 2: 2, 4: 1.5})
        for _ in range(roles):
            least = most_pps / 20 if view.one_in > 1 or seconds < 1 else 15
            streams.append(
                load.varied(load.role(always(host), dice.scale(least, most_pps / roles)))
            )
        streams += load.noise(host)

    if is_network and dice.chance(0.25):
        first, hosts = host & ~0xFFFF, 1 << 16
        scans = legitimate.background_scans(dice, any_of(dice, first, first + hosts))
        streams.append(load.stream(scans, min(dice.scale(500, 6000), most_pps), 6000))
    attacks = _attacks(dice, view, seconds, most_pps, boost, hosts) if attacked else []
    victims = any_of(dice, first, first + hosts) if is_network else always(host)
    streams += [attack.stream(dice, victims, not view.inbound_only) for attack in attacks]
    simulated = joined(list(packets_of(dice, streams, seconds)))
    flows = flows_of(as_packets(simulated, ipv6=dice.chance(0.1)))
    flows["tag"] = simulated["attack"]
    flows = view.of(dice, flows, simulated["destination"] >> 16 == host >> 16, boost)
    is_underway = any(attack.start < 0 for attack in attacks)
    if dice.chance(0.15 if is_underway else 0.6):
        flows = _after_silence(dice, flows, dice.chance(0.4) or is_underway)
    return Scenario(flows, attacks, view, is_network)


def _after_silence(dice: Dice, flows: Records, is_long: bool) -> Records:
    """On a real link the detector is already running, so a target's silence is its history."""
    if not len(flows):
        return flows
    stranger = flows[:1].copy()
    stranger["destination_low"] ^= 1 << 30
    stranger["tag"] = 0
    began = min(START_NS, int(flows["arrival_ns"][0])) - is_long * int(
        dice.scale(2, 300) * NANOSECONDS
    )
    stranger["arrival_ns"] = stranger["end_ns"] = began
    return np.concatenate([stranger, flows])


def _attacks(
    dice: Dice, view: View, seconds: float, most_pps: float, boost: float, hosts: int
) -> list[Attack]:
    # Held connections show only where whole conversations do, over seconds.
    sees_state = view.one_in <= 2 and seconds > 3 and hosts == 1
    vectors = {name: w for name, w in _VECTORS.items() if sees_state or name not in STATEFUL}
    start = dice.between(0, 0.8) * seconds if dice.chance(0.6) else -min(seconds, 3)
    attacks = []
    for _ in range(dice.weighted({1: 8, 2: 1.5, 3: 0.5})):
        vector = dice.weighted(vectors)
        least = max(
            LEAST_PPS[vector] * (1 if hosts == 1 else min(hosts / 10, 250)),
            150 / seconds,
            2 * view.one_in,
        )
        most = most_pps * (6 if dice.chance(0.2) else 1)
        if vector == VectorName.SLOW_CONNECTIONS:
            most, start = min(most_pps, 2000), start if start > 0 else -dice.between(0, 30)
        pps = dice.scale(least / boost, most)
        end = min(seconds, max(start, 0) + 2 * _PACKET_BUDGET / pps)
        attacks.append(
            Attack(
                vector,
                pps,
                start if start > 0 or vector in STATEFUL else max(start, -_PACKET_BUDGET / pps),
                end,
                dice.weighted(_SHAPES),
            )
        )
    return attacks
