"""Random scenarios, for training and for tests of the model."""

from dataclasses import dataclass, replace

import numpy as np

from surgewatch.jit import Records
from surgewatch.packets.container import NANOSECONDS
from surgewatch.records.flow import flows_of
from surgewatch.records.incident import VectorName
from surgewatch.simulation import legitimate
from surgewatch.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.hosts import Load
from surgewatch.simulation.parties import always, any_of, crowd
from surgewatch.simulation.stream import ShapeName, Stream, packets_of
from surgewatch.simulation.views import START_NS, FlowCache, as_packets, bundled, sampled
from surgewatch.simulation.wire import joined

_PACKET_BUDGET = 60_000
_MOST_THINNING = 24
_VECTORS = dict.fromkeys(VectorName, 1.0) | {
    VectorName.SYN_FLOOD: 4,
    VectorName.SYNACK_FLOOD: 2,
    VectorName.ACK_FLOOD: 1.5,
    VectorName.RST_FLOOD: 1.3,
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
    cache: FlowCache | None = None
    """Of the exporter; a random one that keeps all flags, if not given."""

    @classmethod
    def random(cls, dice: Dice) -> "View":
        one_in = round(dice.scale(2, 4096)) if dice.chance(0.27) else 1
        inbound_only, is_exported = dice.chance(0.27), dice.chance(0.25)
        copies = dice.weighted({1: 15, 2: 1, 3: 0.2})
        cache = FlowCache.random(dice) if is_exported else None
        return cls(inbound_only, one_in, is_exported, copies, cache)

    @property
    def shows_handshakes(self) -> bool:
        return self.one_in <= 2 and (not self.cache or self.cache.flags == "all")

    def of(self, dice: Dice, flows: Records, inbound: np.ndarray, boost: float = 1) -> Records:
        flows = flows[inbound] if self.inbound_only else flows
        flows = np.repeat(flows, self.copies) if self.copies > 1 else flows
        if self.one_in > 1:
            flows = sampled(dice, flows, self.one_in / boost)
            flows["weight"] = self.one_in
        if self.is_exported:
            return self._exported(dice, flows)
        is_sflow = self.one_in > 1 and dice.chance(0.5)
        return bundled(flows, dice.count(4, 12)) if is_sflow else flows

    def _exported(self, dice: Dice, flows: Records) -> Records:
        flows = (self.cache or replace(FlowCache.random(dice), flags="all")).export(flows)
        arrival = dice.weighted({"when due": 5, "at its end": 3, "all at once": 2})
        if arrival == "at its end":  # as in an archive or a flow table
            flows["arrival_ns"] = flows["end_ns"]
            return flows[np.argsort(flows["end_ns"], kind="stable")]
        if arrival == "all at once":  # as when a cache is flushed
            flows["arrival_ns"] = flows["end_ns"].max(initial=0)
        return flows


@dataclass(frozen=True)
class Scenario:
    flows: Records
    """Attack records have the tag 1."""
    attacks: list[Attack]
    view: View
    is_carpet: bool


@dataclass(frozen=True)
class Traffic:
    simulated: Records
    attacks: list[Attack]
    host: int
    is_network: bool
    boost: float


def random_scenario(dice: Dice, view: View | None = None, attacked: bool | None = None) -> Scenario:
    view = view or View.random(dice)
    traffic = random_traffic(dice, view, dice.chance(0.5) if attacked is None else attacked)
    simulated, attacks = traffic.simulated, traffic.attacks
    flows = flows_of(as_packets(simulated, ipv6=dice.chance(0.1)))
    flows["tag"] = simulated["attack"]
    flows = view.of(
        dice, flows, simulated["destination"] >> 16 == traffic.host >> 16, traffic.boost
    )
    is_underway = any(attack.start < 0 for attack in attacks)
    if dice.chance(0.15 if is_underway else 0.6):
        flows = after_silence(dice, flows, dice.chance(0.4) or is_underway)
    return Scenario(flows, attacks, view, traffic.is_network)


def random_traffic(dice: Dice, view: View, attacked: bool) -> Traffic:
    """With no attack that the view could not show."""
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
    return Traffic(simulated, attacks, host, is_network, boost)


def flash_crowd(dice: Dice) -> Records:
    """Many visitors who are all served, for longer than `random_scenario` can afford."""
    view = View.random(dice) if dice.chance(0.4) else View()
    view, seconds = replace(view, one_in=min(view.one_in, _MOST_THINNING)), dice.between(8, 40)
    load, host = Load(dice, seconds), int(dice.rng.integers(1 << 24, 1 << 32))
    visits = legitimate.connections(
        dice, crowd(dice, 200, 50_000), always(host), largest=dice.scale(500, 20_000)
    )
    streams = [load.varied(load.stream(visits, dice.scale(300, 4 * _PACKET_BUDGET / seconds)))]
    streams += [load.role(always(host), dice.scale(5, 300)) for _ in range(dice.pick(0, 1, 2))]
    simulated = joined(list(packets_of(dice, streams + load.noise(host), seconds)))
    flows = view.of(dice, flows_of(as_packets(simulated)), simulated["destination"] == host)
    return after_silence(dice, flows, dice.chance(0.5))


def small_talk(dice: Dice) -> Records:
    """The slow, unanswered traffic that small networks are full of."""
    view = replace(View.random(dice), one_in=1)
    load, host = Load(dice, seconds := dice.scale(5, 90)), int(dice.rng.integers(1 << 24, 1 << 32))
    is_stream = dice.chance(0.6)
    talk = legitimate.unheard(dice, always(host), is_stream)
    streams = [load.varied(load.stream(talk, dice.scale(6, 400 if is_stream else 20)))]
    streams += [load.role(always(host), dice.scale(0.3, 30)) for _ in range(dice.pick(0, 1, 2))]
    simulated = joined(list(packets_of(dice, streams + load.noise(host), seconds)))
    flows = view.of(dice, flows_of(as_packets(simulated)), simulated["destination"] == host)
    return after_silence(dice, flows, dice.chance(0.5))


def sudden_flood(dice: Dice) -> Records:
    """The first seconds of a fast flood, on a host whose ordinary traffic is known."""
    view = View.random(dice) if dice.chance(0.6) else View()
    boost, start = max(view.one_in / dice.between(8, _MOST_THINNING), 1), dice.between(2, 30)
    pps = dice.scale(1000, 100_000)
    end = start + min(2 * _PACKET_BUDGET / pps, 4)
    load, host = Load(dice, end, boost), int(dice.rng.integers(1 << 24, 1 << 32))
    vector = dice.weighted({name: w for name, w in _VECTORS.items() if name not in STATEFUL})
    streams = [Attack(vector, pps, start, end).stream(dice, always(host), not view.inbound_only)]
    for _ in range(dice.pick(0, 1, 1, 2)):
        streams.append(load.role(always(host), dice.scale(10, 2000), dice.pick("tcp server", None)))
    simulated = joined(list(packets_of(dice, streams, end)))
    flows = flows_of(as_packets(simulated))
    flows["tag"] = simulated["attack"]
    flows = view.of(dice, flows, simulated["destination"] == host, boost)
    return after_silence(dice, flows, dice.chance(0.5))


def after_silence(dice: Dice, flows: Records, is_long: bool, start_ns: int = START_NS) -> Records:
    """On a real link the detector is already running, so a target's silence is its history."""
    if not len(flows):
        return flows
    stranger = flows[:1].copy()
    stranger["destination_low"] ^= 1 << 30
    stranger["tag"] = 0
    began = min(start_ns, int(flows["arrival_ns"][0])) - is_long * int(
        dice.scale(2, 300) * NANOSECONDS
    )
    stranger["arrival_ns"] = stranger["end_ns"] = began
    return np.concatenate([stranger, flows])


def _attacks(
    dice: Dice, view: View, seconds: float, most_pps: float, boost: float, hosts: int
) -> list[Attack]:
    # Held connections show only where whole conversations do, over seconds.
    sees_state = view.shows_handshakes and seconds > 3 and hosts == 1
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
