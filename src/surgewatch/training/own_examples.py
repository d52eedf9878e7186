"""Labelled windows from a user's own traffic, and from floods laid over it."""

from bisect import bisect
from collections.abc import Callable

import numpy as np

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import IS_AGGREGATE, Flows, flows_of
from surgewatch.core.incident import VectorName
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classifier import Classifier
from surgewatch.training.hyperparameters import UNLABELLED
from surgewatch.training.simulation.attacks import STATEFUL, Attack
from surgewatch.training.simulation.parties import always
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import after_silence
from surgewatch.training.simulation.stream import packets_of
from surgewatch.training.simulation.views import START_NS, FlowCache, as_packets
from surgewatch.training.simulation.wire import joined
from surgewatch.training.traffic_examples import TrafficExamples, examples_of

_PASSES = 24
_MOST_RECORDS_SEEN = 12_000_000
_TARGETS = 8192
_BLOCKS = 10
_HELD_OUT_BLOCKS = (3, 7)
_BACKGROUND_RECORDS = 20_000
_FLOOD_RECORDS = 20_000
_BUSIEST = 3
_VICTIM = 1
_ODD = np.uint64(0x9E3779B97F4A7C15)


def own_examples(
    random: RandomSource, flows: Flows, critic: Classifier
) -> tuple[TrafficExamples, TrafficExamples]:
    """To train on, and from two stretches that are held out, each with a tenth of the records.

    Each pass starts elsewhere, since a service must be known with a baseline and without.
    """
    first, *edges = np.quantile(flows["arrival_ns"], np.arange(_BLOCKS) / _BLOCKS, method="lower")

    def when(is_held_out: bool) -> Callable[[int], bool]:
        return lambda now: (bisect(edges, now) in _HELD_OUT_BLOCKS) == is_held_out

    parts = []
    for number in range(max(min(_PASSES, _MOST_RECORDS_SEEN // len(flows)), 2)):
        some = flows[int(random.between(0, 0.9) * len(flows)) * (number > 1) :]
        some = after_silence(random, some, True, int(first)) if number % 2 else some
        parts.append(
            examples_of(random, [some], 150, critic=critic, targets=_TARGETS, when=when(False))
        )
    held = examples_of(random, [flows], 5000, targets=_TARGETS, when=when(True))
    return TrafficExamples.joined(parts), held


def tagged(flows: Flows, victim: str | None) -> Flows:
    """In a capture of an attack: what goes to the victim by its most common protocol and port.

    Where no port has half of that protocol's packets, all of them are the attack.
    """
    flows, packets = flows.copy(), flows["packets"] * flows["sampling_rate"]

    def most_common(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        groups = np.unique(values, return_inverse=True)[1]
        return np.asarray((groups == np.bincount(groups, packets * among).argmax()) & among)

    if victim is None:
        inbound = most_common(_hosts(flows, "destination"), packets > 0)
    else:
        inbound = PrefixSet([victim]).contain(flows["destination_high"], flows["destination_low"])
    inbound = most_common(flows["protocol"], inbound)
    ways = (most_common(flows[f"{end}_port"], inbound) for end in ("source", "destination"))
    way = max(ways, key=lambda way: packets @ way)
    flows["tag"] = way if 2 * packets @ way >= packets @ inbound else inbound
    return flows


def attack_alone(examples: TrafficExamples) -> TrafficExamples:
    """Nobody has said that the rest of an attack's capture is normal."""
    attacked = examples[np.flatnonzero(examples.labels[:, 0] == 1)]
    attacked.labels[attacked.labels == 0] = UNLABELLED
    return attacked


def _hosts(flows: Flows, side: str) -> np.ndarray:
    """One number for each address."""
    return np.asarray(flows[f"{side}_high"] * _ODD + flows[f"{side}_low"])


def floods_over(random: RandomSource, flows: Flows, count: int) -> TrafficExamples:
    """Half are simulated vectors. The others imitate the service, from anywhere and far faster."""
    sources, destinations = _hosts(flows, "source"), _hosts(flows, "destination")
    addresses, counts = np.unique(destinations, return_counts=True)
    chances = {addresses[at]: int(counts[at]) for at in np.argsort(-counts)[:_BUSIEST]}
    hosts = {each: flows[(destinations == each) | (sources == each)] for each in chances}
    parts = []
    for number in range(count):
        which = random.weighted(chances)
        start = int(random.between(0, 0.8) * len(hosts[which]))
        calm = hosts[which][start : start + _BACKGROUND_RECORDS]
        inbound = calm[_hosts(calm, "destination") == which]
        if len(inbound) < 10:
            continue
        began = int(inbound["arrival_ns"][int(random.between(0, 0.9) * len(inbound))])
        flood = (_imitation if number % 2 else _simulated)(random, inbound, began)
        if len(flood):
            both = np.concatenate([calm[calm["arrival_ns"] <= flood["arrival_ns"][-1]], flood])
            examples = examples_of(random, [both[np.argsort(both["arrival_ns"], kind="stable")]], 3)
            parts.append(examples[np.flatnonzero(examples.labels[:, 0] == 1)])
    return TrafficExamples.joined(parts)


def _imitation(random: RandomSource, inbound: Flows, began: int) -> Flows:
    seconds = max(float(np.ptp(inbound["arrival_ns"])) / NANOSECONDS, 0.01)
    rate = max(len(inbound) / seconds, 20) * random.scale(10, 300)
    flood = inbound[random.rng.integers(len(inbound), size=int(min(3 * rate, 4 * _FLOOD_RECORDS)))]
    offsets = np.arange(len(flood)) / rate * NANOSECONDS
    flood["arrival_ns"] = flood["end_ns"] = began + offsets.astype(np.int64)
    flood["source_low"] ^= random.rng.integers(1, 1 << 24, len(flood)).astype(np.uint64)
    if random.chance(0.7):
        flood["source_port"] = random.rng.integers(1024, 65536, len(flood))
    flood["tag"] = 1
    return flood


def _simulated(random: RandomSource, inbound: Flows, began: int) -> Flows:
    vector = random.pick(*(each for each in VectorName if each not in STATEFUL))
    pps, model = random.scale(500, 50_000), inbound[0]
    seconds = min(_FLOOD_RECORDS / pps, 3)
    stream = Attack(vector, pps, 0, seconds).stream(random, always(_VICTIM))
    simulated = joined(list(packets_of(random, [stream], seconds)))
    flood = flows_of(as_packets(simulated[simulated["attack"]]), float(model["sampling_rate"]))
    for name in ("destination_high", "destination_low"):
        flood[name] = model[name]
    for name in ("arrival_ns", "end_ns"):
        flood[name] += began - START_NS
    flood["tag"] = 1
    return FlowCache(1, 10, 0.1).export(flood) if model["record_flags"] & IS_AGGREGATE else flood
