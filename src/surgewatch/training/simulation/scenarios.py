"""Random scenarios, for training and for tests of the model."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.incident import VectorName
from surgewatch.core.packet import ACK, SYN, TCP
from surgewatch.core.units import NANOSECONDS
from surgewatch.training.simulation import legitimate
from surgewatch.training.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.parties import always, any_of, crowd
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.stream import ShapeName, Stream, packets_of
from surgewatch.training.simulation.views import (
    START_NS,
    Address,
    FlowCache,
    address_of,
    as_packets,
    bundled,
    sampled,
    without_flags,
)
from surgewatch.training.simulation.wire import SimulatedPackets, joined

_PACKET_BUDGET = 60_000
_MOST_THINNING = 24
_PAST_RECORDS = 15_000
_VECTORS = dict.fromkeys(VectorName, 1.0) | {
    VectorName.SYN_FLOOD: 4,
    VectorName.SYNACK_FLOOD: 2,
    VectorName.ACK_FLOOD: 1.5,
    VectorName.RST_FLOOD: 1.3,
    VectorName.UDP_AMPLIFICATION: 3,
    VectorName.UDP_FLOOD: 4,
    VectorName.ICMP_FLOOD: 1.5,
    VectorName.CONNECTION_FLOOD: 1.7,
    VectorName.REQUEST_FLOOD: 4.3,
    VectorName.SLOW_CONNECTIONS: 3.5,
    VectorName.OTHER: 0.6,
}
Arrival = Literal["when due", "at its end", "all at once"]
_ARRIVALS: dict[Arrival, float] = {"when due": 5, "at its end": 4, "all at once": 1}
_SHAPES: dict[ShapeName, float] = {"steady": 7, "ramped": 1.5, "pulsed": 1.5}


@dataclass(frozen=True)
class View:
    inbound_only: bool = False
    sampling_rate: float = 1
    is_exported: bool = False
    copies: int = 1
    """Mirror ports and bridges show a packet more than once."""
    cache: FlowCache | None = None
    """Of the exporter; a random one that keeps all flags, if not given."""
    cuts_flags: bool = False
    """Sampled headers end before the TCP flags."""
    unseen_answers: float = 0
    """The share of the peers whose answers take another path."""
    arrival: Arrival | None = None
    """Of exported records; at random, if not given."""

    @classmethod
    def random(cls, random: RandomSource) -> View:
        sampling_rate = round(random.scale(random.pick(2, 100), 4096)) if random.chance(0.36) else 1
        inbound_only = random.chance(0.45 if sampling_rate > 1 else 0.22)
        is_exported = random.chance(0.5 if sampling_rate > 1 else 0.25)
        copies = random.weighted({1: 15, 2: 1, 3: 0.2})
        cache = FlowCache.random(random) if is_exported else None
        cuts_flags = not is_exported and sampling_rate > 1 and random.chance(0.12)
        unseen = random.between(0.05, 0.9) * random.chance(0.08)
        return cls(inbound_only, sampling_rate, is_exported, copies, cache, cuts_flags, unseen)

    @property
    def shows_answers(self) -> bool:
        return not self.inbound_only and not self.unseen_answers

    @property
    def shows_handshakes(self) -> bool:
        has_flags = self.cache.flags == "all" if self.cache else not self.cuts_flags
        return self.sampling_rate <= 2 and has_flags

    def boost(self, random: RandomSource) -> float:
        """The real packets that each simulated one may stand for, as most are sampled away."""
        return max(self.sampling_rate / random.between(8, _MOST_THINNING), 1)

    def of(
        self, random: RandomSource, flows: Flows, inbound: np.ndarray, boost: float = 1
    ) -> Flows:
        if not self.shows_answers:
            lots = flows["destination_low"] % 101 / 101
            flows = flows[inbound | (lots >= max(self.inbound_only, self.unseen_answers))]
        flows = np.repeat(flows, self.copies) if self.copies > 1 else flows
        if self.sampling_rate > 1:
            flows = sampled(random, flows, self.sampling_rate / boost)
            flows["sampling_rate"] = self.sampling_rate
        if self.is_exported:
            return self._exported(random, flows)
        is_sflow = self.sampling_rate > 1 and random.chance(0.5)
        flows = bundled(flows, random.count(4, 12)) if is_sflow else flows
        return without_flags(flows) if self.cuts_flags else flows

    def _exported(self, random: RandomSource, flows: Flows) -> Flows:
        flows = (self.cache or replace(FlowCache.random(random), flags="all")).export(flows)
        arrival = self.arrival or random.weighted(_ARRIVALS)
        if arrival == "at its end":  # as in an archive or a flow table
            flows["arrival_ns"] = flows["end_ns"]
            return flows[np.argsort(flows["end_ns"], kind="stable")]
        if arrival == "all at once":  # as when a cache is flushed
            flows["arrival_ns"] = flows["end_ns"].max(initial=0)
        return flows


@dataclass(frozen=True)
class Scenario:
    flows: Flows
    """Attack records have the tag 1."""
    attacks: list[Attack]
    view: View
    is_carpet: bool
    host: Address


@dataclass(frozen=True)
class SimulatedTraffic:
    simulated: SimulatedPackets
    attacks: list[Attack]
    host: int
    is_network: bool
    boost: float


def random_scenario(
    random: RandomSource, view: View | None = None, attacked: bool | None = None
) -> Scenario:
    view = view or View.random(random)
    traffic = random_traffic(random, view, random.chance(0.5) if attacked is None else attacked)
    simulated, attacks = traffic.simulated, traffic.attacks
    inbound, ipv6 = simulated["destination"] >> 16 == traffic.host >> 16, random.chance(0.1)
    # Slow answers from many neighbours are replies to a broadcast.
    is_reflected = any(each.vector == VectorName.UDP_AMPLIFICATION for each in attacks)
    if random.chance(0.2) and not traffic.is_network and not is_reflected:
        simulated = on_one_network(simulated, traffic.host)
    flows = flows_of(as_packets(simulated, ipv6))
    flows["tag"] = simulated["attack"]
    flows = view.of(random, flows, inbound, traffic.boost)
    is_underway = any(attack.start < 0 for attack in attacks)
    if random.chance(0.2):
        flows = with_past(random, flows)
    elif random.chance(0.15 if is_underway else 0.6) or any(map(_needs_baseline, attacks)):
        flows = after_silence(random, flows, random.chance(0.4) or is_underway)
    return Scenario(flows, attacks, view, traffic.is_network, address_of(traffic.host, ipv6))


def _needs_baseline(attack: Attack) -> bool:
    return attack.vector == VectorName.REQUEST_FLOOD and attack.start > 0


def on_one_network(simulated: SimulatedPackets, host: int) -> SimulatedPackets:
    """As in a lab or an office, where the peers are in the host's own /16."""
    simulated = simulated.copy()
    for end in ("source", "destination"):
        is_single = simulated[end] >> 28 < 14
        simulated[end][is_single] = simulated[end][is_single] & 0xFFFF | host & 0xFFFF0000
    return simulated


def with_past(random: RandomSource, flows: Flows) -> Flows:
    """After an earlier stretch of its legitimate traffic, for the long baseline to learn from.

    That stretch ends before `START_NS`.
    """
    past = flows[flows["tag"] == 0][:_PAST_RECORDS]
    if not len(past):
        return after_silence(random, flows, True)
    seconds = np.ptp(past["arrival_ns"]) / NANOSECONDS + random.scale(130, 3000)
    back_ns = past["arrival_ns"][0] - START_NS + int(random.pick(seconds, 86_400) * NANOSECONDS)
    past["arrival_ns"] -= back_ns
    past["end_ns"] -= back_ns
    past["sampling_rate"] *= random.scale(0.6, 3)
    return np.concatenate([past, flows])


def random_traffic(random: RandomSource, view: View, attacked: bool) -> SimulatedTraffic:
    """With no attack that the view could not show."""
    boost = view.boost(random)
    seconds = random.scale(0.02, 1) if random.chance(0.12) else random.scale(2, 90)
    load, most_pps = Load(random, seconds, boost), _PACKET_BUDGET / seconds
    host, is_network = int(random.rng.integers(1 << 24, 1 << 32)), random.chance(0.12)
    first, hosts = host & ~0xFF, random.pick(256, 256, 1024) if is_network else 1
    streams: list[Stream] = []
    if is_network:
        first &= ~(hosts - 1)
        streams += load.network(
            first, hosts, random.scale(most_pps / 10, most_pps), random.count(2, 8)
        )
    else:
        roles = random.weighted({0: 4 * attacked, 1: 5, 2: 2, 4: 1.5})
        for _ in range(roles):
            least = most_pps / 20 if view.sampling_rate > 1 or seconds < 1 else 15
            streams.append(
                load.varied(load.role(always(host), random.scale(least, most_pps / roles)))
            )
        streams += load.noise(host)

    if is_network and random.chance(0.25):
        first, hosts = host & ~0xFFFF, 1 << 16
        scans = legitimate.background_scans(random, any_of(random, first, first + hosts))
        streams.append(load.stream(scans, min(random.scale(500, 6000), most_pps), 6000))
    attacks = _attacks(random, view, seconds, most_pps, boost, hosts) if attacked else []
    victims = any_of(random, first, first + hosts) if is_network else always(host)
    streams += [attack.stream(random, victims, view.shows_answers) for attack in attacks]
    simulated = joined(list(packets_of(random, streams, seconds)))
    return SimulatedTraffic(simulated, attacks, host, is_network, boost)


def flash_crowd(random: RandomSource) -> Flows:
    """Many visitors who are all served, for longer than `random_scenario` can afford."""
    view = View.random(random) if random.chance(0.4) else View()
    view, seconds = (
        replace(view, sampling_rate=min(view.sampling_rate, _MOST_THINNING)),
        random.between(8, 40),
    )
    load, host = Load(random, seconds), int(random.rng.integers(1 << 24, 1 << 32))
    visits = legitimate.connections(
        random, crowd(random, 200, 50_000), always(host), largest=random.scale(500, 20_000)
    )
    streams = [load.varied(load.stream(visits, random.scale(300, 4 * _PACKET_BUDGET / seconds)))]
    streams += [load.role(always(host), random.scale(5, 300)) for _ in range(random.pick(0, 1, 2))]
    simulated = joined(list(packets_of(random, streams + load.noise(host), seconds)))
    flows = view.of(random, flows_of(as_packets(simulated)), simulated["destination"] == host)
    return after_silence(random, flows, random.chance(0.5))


def unanswered_trickle(random: RandomSource) -> Flows:
    """The slow, unanswered traffic that small networks are full of."""
    view = replace(View.random(random), sampling_rate=1)
    load, host = (
        Load(random, seconds := random.scale(5, 90)),
        int(random.rng.integers(1 << 24, 1 << 32)),
    )
    is_stream = random.chance(0.6)
    activity = legitimate.unheard(random, always(host), is_stream)
    streams = [load.varied(load.stream(activity, random.scale(6, 400 if is_stream else 20)))]
    streams += [load.role(always(host), random.scale(0.3, 30)) for _ in range(random.pick(0, 1, 2))]
    simulated = joined(list(packets_of(random, streams + load.noise(host), seconds)))
    flows = view.of(random, flows_of(as_packets(simulated)), simulated["destination"] == host)
    return after_silence(random, flows, random.chance(0.5))


def sudden_flood(random: RandomSource) -> Flows:
    """The first seconds of a fast flood, on a host whose ordinary traffic is known."""
    view = View.random(random) if random.chance(0.6) else View()
    boost, start = view.boost(random), random.between(2, 30)
    pps = random.scale(1000, 100_000)
    end = start + min(2 * _PACKET_BUDGET / pps, 4)
    load, host = Load(random, end, boost), int(random.rng.integers(1 << 24, 1 << 32))
    vector = random.weighted({name: w for name, w in _VECTORS.items() if name not in STATEFUL})
    streams = [Attack(vector, pps, start, end).stream(random, always(host), view.shows_answers)]
    for _ in range(random.pick(0, 1, 1, 2)):
        streams.append(
            load.role(always(host), random.scale(10, 2000), random.pick("tcp server", None))
        )
    simulated = joined(list(packets_of(random, streams, end)))
    flows = flows_of(as_packets(simulated))
    flows["tag"] = simulated["attack"]
    flows = view.of(random, flows, simulated["destination"] == host, boost)
    return after_silence(random, flows, random.chance(0.5))


def minor_floods(random: RandomSource) -> Flows:
    """Up to three vectors, each a small part of what a busy server receives."""
    view = View.random(random) if random.chance(0.3) else View(inbound_only=random.chance(0.2))
    view = replace(view, sampling_rate=min(view.sampling_rate, 4))
    legitimate_pps = random.scale(1000, 20_000)
    end = min(2 * _PACKET_BUDGET / legitimate_pps, 20)
    load, host = Load(random, end), int(random.rng.integers(1 << 24, 1 << 32))
    visits = legitimate.connections(
        random, crowd(random, 200, 50_000), always(host), largest=random.scale(500, 20_000)
    )
    streams = [load.stream(visits, legitimate_pps)]
    streams += [
        load.role(always(host), random.scale(10, legitimate_pps)) for _ in range(random.pick(0, 1))
    ]
    start = random.between(0.2, 0.7) * end if random.chance(0.8) else 0
    vectors = {name: weight for name, weight in _VECTORS.items() if name not in STATEFUL}
    for _ in range(random.weighted({0: 2, 1: 4, 2: 2})):
        pps = max(legitimate_pps * random.scale(0.03, 0.5), 100)
        attack = Attack(random.weighted(vectors), pps, start, end)
        streams.append(attack.stream(random, always(host), view.shows_answers))
    simulated = joined(list(packets_of(random, streams + load.noise(host), end)))
    flows = flows_of(as_packets(simulated))
    flows["tag"] = simulated["attack"]
    inbound = simulated["destination"] == host
    if random.chance(0.6):
        forged, is_inbound = _copied_syns(random, flows, inbound, start, end)
        flows, inbound = np.concatenate([flows, forged]), np.concatenate([inbound, is_inbound])
        order = np.argsort(flows["arrival_ns"], kind="stable")
        flows, inbound = flows[order], inbound[order]
    return view.of(random, flows, inbound)


def _copied_syns(
    random: RandomSource, flows: Flows, inbound: np.ndarray, start: float, end: float
) -> tuple[Flows, np.ndarray]:
    """A SYN flood that differs from the clients' SYNs only in finishing no handshake.

    Returns it with the server's answers, if it gives any, and which of them are inbound.
    """
    is_legitimate = (flows["tag"] == 0) & (flows["protocol"] == TCP)
    syns = flows[is_legitimate & inbound & (flows["flags"] == SYN)]
    synacks = flows[is_legitimate & ~inbound & (flows["flags"] == SYN | ACK)]
    if not len(syns) or not len(synacks):
        return flows[:0], inbound[:0]
    count = int(max(len(syns) / end * random.scale(0.15, 4), 100) * (end - start))
    forged = syns[random.rng.integers(len(syns), size=count)]
    times_ns = START_NS + (random.rng.uniform(start, end, count) * NANOSECONDS).astype(np.int64)
    forged["arrival_ns"] = forged["end_ns"] = times_ns
    forged["source_low"] ^= random.rng.integers(1, 1 << 32, count).astype(np.uint64)
    forged["source_port"], forged["tag"] = random.rng.integers(1024, 65536, count), 1
    answers = synacks[random.rng.integers(len(synacks), size=count * random.chance(0.6))]
    asked = forged[: len(answers)]
    answers["arrival_ns"] = answers["end_ns"] = asked["end_ns"] + NANOSECONDS // 10_000
    answers["destination_low"] = asked["source_low"]
    answers["source_port"] = asked["destination_port"]
    answers["destination_port"] = asked["source_port"]
    return np.concatenate([forged, answers]), np.arange(count + len(answers)) < count


def after_silence(
    random: RandomSource, flows: Flows, is_long: bool, start_ns: int = START_NS
) -> Flows:
    """On a real link the detector is already running, so a target's silence is its baseline."""
    if not len(flows):
        return flows
    stranger = flows[:1].copy()
    stranger["destination_low"] ^= 1 << 30
    stranger["tag"] = 0
    began = min(start_ns, int(flows["arrival_ns"][0])) - is_long * int(
        random.scale(2, 300) * NANOSECONDS
    )
    stranger["arrival_ns"] = stranger["end_ns"] = began
    return np.concatenate([stranger, flows])


def _attacks(
    random: RandomSource, view: View, seconds: float, most_pps: float, boost: float, hosts: int
) -> list[Attack]:
    # Held connections show only where whole connections do, over seconds.
    sees_state = view.shows_handshakes and seconds > 3 and hosts == 1
    vectors = {name: w for name, w in _VECTORS.items() if sees_state or name not in STATEFUL}
    start = random.between(0, 0.8) * seconds if random.chance(0.6) else -min(seconds, 3)
    attacks = []
    for _ in range(random.weighted({1: 8, 2: 1.5, 3: 0.5})):
        vector = random.weighted(vectors)
        least = max(
            LEAST_PPS[vector] * (1 if hosts == 1 else min(hosts / 10, 250)),
            150 / seconds,
            2 * view.sampling_rate,
        )
        most = most_pps * (6 if random.chance(0.2) else 1)
        if vector == VectorName.SLOW_CONNECTIONS:
            most, start = min(most_pps, 2000), start if start > 0 else -random.between(0, 30)
        pps = random.scale(least / boost, most)
        end = min(seconds, max(start, 0) + 2 * _PACKET_BUDGET / pps)
        attacks.append(
            Attack(
                vector,
                pps,
                start if start > 0 or vector in STATEFUL else max(start, -_PACKET_BUDGET / pps),
                end,
                random.weighted(_SHAPES),
            )
        )
    return attacks
