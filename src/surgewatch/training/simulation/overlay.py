"""Simulated attacks laid over a host's other traffic, be that simulated or real."""

from dataclasses import replace

import numpy as np

from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.incident import VectorName
from surgewatch.core.jit import joined as joined_records
from surgewatch.training.simulation.attacks import HEAVY_PPS, Attack
from surgewatch.training.simulation.parties import always
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View, after_silence, random_scenario, with_past
from surgewatch.training.simulation.stream import packets_of
from surgewatch.training.simulation.views import START_NS, Address, address_of, as_packets
from surgewatch.training.simulation.wire import joined

_VICTIM = 0xC6120007
_PACKET_BUDGET = 50_000
_FEW_FLOWS = 300
IF_HEAVY = 2
"""The tag of records that are an attack only from `HEAVY_PPS` on."""
_LIKE_STREAMS = (VectorName.UDP_FLOOD, VectorName.ACK_FLOOD, VectorName.OTHER)
_HEAVY_VECTORS = {
    VectorName.UDP_FLOOD: 5,
    VectorName.UDP_AMPLIFICATION: 3,
    VectorName.SYN_FLOOD: 2,
    VectorName.ACK_FLOOD: 1.5,
    VectorName.SYNACK_FLOOD: 0.7,
    VectorName.RST_FLOOD: 0.5,
    VectorName.ICMP_FLOOD: 0.7,
    VectorName.FRAGMENT_FLOOD: 0.5,
    VectorName.OTHER: 0.5,
}


def heavy_attack(random: RandomSource, least_pps: float = HEAVY_PPS) -> Attack:
    """In one flow to a million, from time 0."""
    flows = random.count(1, random.pick(32, 1_000_000))
    pps, seconds = random.scale(least_pps, random.pick(5e4, 2e6)), random.scale(20, 150)
    return Attack(random.weighted(_HEAVY_VECTORS), pps, 0, seconds, flows=flows)


def attack_in(
    random: RandomSource,
    view: View,
    attack: Attack,
    victim: Address,
    start_ns: int,
    least_seconds: float = 0,
) -> Flows:
    """Its records, tagged, and the victim's answers. A fast attack is cut short to save time."""
    boost, weight = view.boost(random), 1.0
    if view.is_exported and 0 < attack.flows <= _FEW_FLOWS:  # its records can be scaled up instead
        weight = max(attack.pps / boost * attack.end / _PACKET_BUDGET, 1)
    pps = attack.pps / boost / weight
    attack = replace(attack, pps=pps, end=min(attack.end, max(_PACKET_BUDGET / pps, least_seconds)))
    stream = attack.stream(random, always(_VICTIM), view.shows_answers)
    simulated, ipv6 = joined(list(packets_of(random, [stream], attack.end))), bool(victim[0])
    flows = flows_of(as_packets(simulated, ipv6))
    is_like_stream = attack.vector in _LIKE_STREAMS and 0 < attack.flows <= _FEW_FLOWS
    flows["tag"] = simulated["attack"] * (IF_HEAVY if is_like_stream else 1)
    flows = view.of(random, flows, simulated["destination"] == _VICTIM, boost)
    for name in ("packets", "ip_bytes", "payload_bytes"):
        flows[name] *= round(weight)
    return moved(flows, address_of(_VICTIM, ipv6), victim, start_ns - START_NS)


def moved(flows: Flows, old: Address, new: Address, later_ns: int) -> Flows:
    """To another host and time."""
    flows = flows.copy()
    for end in ("source", "destination"):
        matches = (flows[f"{end}_high"] == old[0]) & (flows[f"{end}_low"] == old[1])
        flows[f"{end}_high"][matches], flows[f"{end}_low"][matches] = new
    flows["arrival_ns"] += later_ns
    flows["end_ns"] += later_ns
    return flows


def merged(*parts: Flows) -> Flows:
    flows = joined_records([np.ascontiguousarray(each) for each in parts])
    return flows[np.argsort(flows["arrival_ns"], kind="stable")]


def heavy_flood(random: RandomSource) -> Flows:
    """On an idle host or a busy one. Some are a lone flow, which need not be so heavy."""
    view, attack = View.random(random), heavy_attack(random)
    if random.chance(0.35):  # as most providers would see it
        rate = round(random.scale(100, 4096))
        view = View(random.chance(0.6), rate, is_exported=random.chance(0.7))
    elif random.chance(0.2):
        view = View(is_exported=random.chance(0.2))
        attack = Attack(VectorName.UDP_FLOOD, random.scale(500, HEAVY_PPS), 0, 12, is_lone=True)
    view = replace(view, arrival=random.pick("when due", "at its end"))
    calm = random_scenario(random, view, attacked=False)
    flows = calm.flows[calm.flows["arrival_ns"] >= START_NS]
    if attack.is_lone and not (flows["source_low"] == calm.host[1]).any():
        return flows[:0]
    flows = flows[:0] if random.chance(0.3) and not attack.is_lone else flows
    last_ns = int(flows["end_ns"].max(initial=START_NS))
    start_ns = START_NS + int(random.between(0, 0.8) * (last_ns - START_NS))
    flows = merged(flows, attack_in(random, view, attack, calm.host, start_ns))
    if random.chance(0.25):
        return with_past(random, flows)
    return after_silence(random, flows, True) if random.chance(0.6) else flows
