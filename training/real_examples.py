"""Labelled windows from real traffic. Nothing is laid over another fold's, so folds stay apart."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.incident import VectorName
from surgewatch.detection.classifier import TrafficModel
from surgewatch.training.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.training.simulation.overlay import attack_in, heavy_attack, merged, moved
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View, after_silence
from surgewatch.training.traffic_examples import TrafficExamples, examples_of
from training.corpus import (
    RECORDED,
    Capture,
    field_captures,
    public_captures,
    recorded_captures,
    table_records,
)
from training.folds import fold_of
from training.networks import NETWORKS, Network

_VARIANTS_OF_BENIGN, _VARIANTS_OF_ATTACK = 10, 50
_MOST_PACKETS = 40_000
_START_NS = 1 << 60
PASSES, OVERLAYS = range(7), range(7, 13)
"""The tasks of each network."""
_ATTACKS_PER_TASK = 80
# The labels leave these two out, though their few samples are CLDAP and OpenVPN reflection.
_DOUBTFUL = ["101.107.150.200", "189.184.100.82"]
# Without answers in view, or slowed down, each of these is an ordinary stream or load.
_NEED_ANSWERS = ("udp-closed-port", "udp-open-443", "wrk-expensive")


@cache
def captures() -> list[Capture]:
    """One recording holds further floods, which its labels do not name."""
    everything = public_captures() + field_captures() + recorded_captures()
    return [each for each in everything if each.network != "iot-23"]


def _host_of(capture: Capture, rank: int = 0) -> tuple:
    first = capture.flows[capture.inbound(rank)][0]
    return first["destination_high"], first["destination_low"]


def _retimed(flows: np.ndarray, speed: float, start_ns: int) -> np.ndarray:
    flows = flows.copy()
    elapsed = (flows["end_ns"] - flows["end_ns"][0]) / speed
    flows["arrival_ns"] = flows["end_ns"] = start_ns + elapsed.clip(-1e17, 1e17).astype(np.int64)
    return flows


def _is_packets(capture: Capture) -> bool:
    return len(capture.flows) >= 10 and not (capture.flows["record_flags"] & IS_AGGREGATE).any()


def _is_flood(capture: Capture) -> bool:
    """It shows at any speed and in any view."""
    is_stateless = capture.victim and capture.vectors[0] not in STATEFUL
    return bool(is_stateless) and not capture.path.name.startswith(_NEED_ANSWERS)


def _variant(random: RandomSource, capture: Capture, hosts: list[Capture]) -> np.ndarray:
    """A stretch of the capture at another speed, perhaps laid over a benign one, in some view."""
    is_flood, host = _is_flood(capture), _host_of(capture, random.pick(0, 0, 1))
    is_sudden = capture.vectors[:1] == (VectorName.REQUEST_FLOOD,)
    first = int(random.between(0, 0.7) * len(capture.flows)) * (
        not is_sudden and random.chance(0.5)
    )
    flows = capture.flows[first:][:_MOST_PACKETS]
    seconds = max(np.ptp(flows["end_ns"]) / 1e9, 1e-3)
    # Floods are slowed down to 150 packets a second, and still are floods.
    slowest = min(150 * seconds / max(flows["tag"].sum(), 1), 1) if is_flood else 0.6
    speed = random.scale(slowest, 10 if is_flood else 1.6) if random.chance(0.75) else 1
    flows = _retimed(flows, speed, _START_NS)
    if random.chance(0.5 if capture.victim else 0.2):
        other = random.pick(*hosts)
        under = _retimed(other.flows[:_MOST_PACKETS], 1, _START_NS - int(random.between(0, 30e9)))
        flows = merged(flows, moved(under, _host_of(other), host, 0))
    elif capture.network == RECORDED and random.chance(0.3):  # client and server on one address
        for end in ("source", "destination"):
            flows[f"{end}_high"], flows[f"{end}_low"] = host
    if random.chance(0.3):  # a lab's neighbours could as well be far away
        for end in ("source_low", "destination_low"):
            flows[end][flows[end] != host[1]] ^= np.uint64(1 << 27)
    view = View.random(random)
    view = replace(view, sampling_rate=min(view.sampling_rate, max(len(flows) // 100, 1)))
    if capture.victim and not is_flood:  # held connections show only in a record with all flags
        view = replace(view, sampling_rate=1, cache=None, cuts_flags=False)
    if capture.path.name.startswith(_NEED_ANSWERS):
        view = replace(view, inbound_only=False, unseen_answers=0)
    flows = view.of(random, flows, flows["destination_low"] == host[1])
    return after_silence(random, flows, True, _START_NS) if random.chance(0.25) else flows


def of_capture(number: int, critic: Path) -> tuple[str, TrafficExamples]:
    capture, random = captures()[number], RandomSource([1, number])
    chosen = partial(examples_of, random, critic=TrafficModel(critic), least_pps=15)
    parts = [chosen([capture.flows], 100)] if len(capture.flows) else []
    if _is_packets(capture):
        hosts = [
            each for each in _beside(capture.network) if not each.victim and len(each.flows) > 500
        ]
        parts += [chosen(capture.table_flows(each), 40) for each in ("surgewatch", "cic2019")]
        is_telling = capture.victim or "benign" not in capture.path.parts
        for _ in range(_VARIANTS_OF_ATTACK if is_telling else _VARIANTS_OF_BENIGN):
            parts.append(chosen([_variant(random, capture, hosts)], 8))
    return capture.network, TrafficExamples.joined(parts)


def _beside(network: str) -> list[Capture]:
    fold = fold_of(network)
    return [each for each in captures() if fold_of(each.network) == fold and _is_packets(each)]


def of_tables(critic: Path) -> TrafficExamples:
    chosen = partial(examples_of, RandomSource(2), least_pps=15, critic=TrafficModel(critic))
    return TrafficExamples.joined(
        [chosen([flows], 60) for flows in table_records() for _ in range(2)]
    )


def of_network(task: tuple[int, int], critic: Path) -> tuple[str, TrafficExamples]:
    network, random = NETWORKS[task[0]], RandomSource([3, *task])
    classifier = TrafficModel(critic)
    if task[1] in PASSES:
        flows = _whole(random, network, task[1])
        return network.name, examples_of(random, [flows], 1500, critic=classifier, targets=1 << 14)
    parts = [_attacked_host(random, network, classifier) for _ in range(_ATTACKS_PER_TASK)]
    return network.name, TrafficExamples.joined(parts)


def _whole(random: RandomSource, network: Network, number: int) -> np.ndarray:
    """As recorded, then in each direction, and then sampled."""
    flows = network.flows.copy()
    flows["tag"] = network.goes_to(network.labelled("must"))
    flows = flows[~network.goes_to(network.labelled("either") + _DOUBTFUL, flows)]
    inbound = network.goes_to(network.inside, flows)
    if network.recorded.sampling_rate > 1:  # so that its windows are cut in other places
        return moved(flows, (0, 0), (0, 0), int(random.between(0, 1e9)))
    view = View(inbound_only=number in (1, 2))
    if number > 2:
        rate = random.pick(1, 10, 100) if number > 3 else round(random.scale(100, 1000))
        view = View(random.chance(0.4), rate, is_exported=number > 3 and random.chance(0.8))
    return network.seen(random, view, flows, ~inbound if number == 2 else inbound)


def _attacked_host(random: RandomSource, network: Network, critic: TrafficModel) -> TrafficExamples:
    view = replace(View.random(random), copies=1, arrival=random.pick("when due", "at its end"))
    calm, host, start_ns = network.host_in(random, view)
    view, kind = network.view_of_attack(view), random.pick("heavy", "light", "real")
    least_pps = max(40, 2 * view.sampling_rate)
    if kind == "real":
        capture = random.pick(*filter(_is_flood, _beside(network.name)))
        flows = capture.flows[capture.flows["tag"] > 0][:_MOST_PACKETS]
        pps, boost = random.scale(4 * least_pps, 100 * least_pps), view.boost(random)
        speed = pps / boost * max(np.ptp(flows["end_ns"]) / 1e9, 1e-3) / len(flows)
        flows = moved(_retimed(flows, speed, start_ns), _host_of(capture), host, 0)
        attack = view.of(random, flows, flows["tag"] > 0, boost)
    elif kind == "heavy":
        attack = attack_in(random, view, heavy_attack(random), host, start_ns)
    else:
        vector = random.pick(
            *(each for each in VectorName if view.shows_handshakes or each not in STATEFUL)
        )
        least_pps = max(LEAST_PPS[vector], 2 * view.sampling_rate)
        pps = random.scale(least_pps, (10 if vector in STATEFUL else 300) * least_pps)
        attack = attack_in(
            random, view, Attack(vector, pps, 0, random.scale(8, 60)), host, start_ns
        )
    flows = merged(calm, attack)
    return examples_of(
        random,
        [flows],
        5,
        least_pps=0.6 * least_pps,
        critic=critic,
        when=lambda now: now > start_ns - 30e9,
    )
