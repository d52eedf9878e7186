"""Rebuild the traffic model: python -m training.traffic_model [OUTPUT] [--simulation-only]

With the public captures, it also needs what training/record.py runs. Without them it learns from
simulation alone, and both its log and the model file say so.
"""

import argparse
import logging
import multiprocessing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, WORK
from surgewatch.core.flow import flows_of
from surgewatch.core.model_file import BUNDLED
from surgewatch.detection.classifier import SIMULATION, TrafficModel
from surgewatch.training.simulation.attacks import LEAST_PPS
from surgewatch.training.simulation.network import BusyNetwork
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import (
    View,
    flash_crowd,
    minor_floods,
    random_scenario,
    sudden_flood,
    unanswered_trickle,
)
from surgewatch.training.traffic_examples import TrafficExamples, examples_of
from training.corpus import (
    CIC_TABLES,
    RECORDED,
    Capture,
    public_captures,
    recorded_captures,
    table_records,
)

_VALIDATION_SCENARIOS, _FIRST_SCENARIOS = range(300), range(300, 10_300)
_FURTHER_SCENARIOS, _BUSY_NETWORKS = range(10_300, 42_300), 250
_SURGES, _TRICKLES = range(10_000), range(10_000, 13_000)
_MINOR_FLOODS = range(13_000, 17_000)

_VARIANTS_OF_BENIGN, _VARIANTS_OF_ATTACK, _VARIANTS_OF_RECORDING = 16, 120, 40
_MOST_PACKETS = 60_000
_ADDRESS = ("source_high", "source_low"), ("destination_high", "destination_low")


@cache
def _captures() -> list[Capture]:
    return public_captures() + recorded_captures()


def _simulated(seeds: range, critic: Path | None = None) -> TrafficExamples:
    classifier, parts = critic and TrafficModel(critic), []
    for seed in seeds:
        random = RandomSource([0, seed], held_out=False)
        scenario = random_scenario(random, attacked=random.chance(0.42 if critic else 0.5))
        least = 0.6 * min((LEAST_PPS[attack.vector] for attack in scenario.attacks), default=0)
        options = {"least_pps": least, "is_carpet": scenario.is_carpet, "critic": classifier}
        parts.append(examples_of(random, [scenario.flows], 2 if critic else 7, **options))
    return TrafficExamples.joined(parts)


def _special(seeds: range, critic: Path) -> TrafficExamples:
    classifier, parts = TrafficModel(critic), []
    for seed in seeds:
        random = RandomSource([0, 2, seed], held_out=False)
        scenario = flash_crowd if seed % 2 else sudden_flood
        if seed not in _SURGES:
            scenario = unanswered_trickle if seed in _TRICKLES else minor_floods
        flows = scenario(random)
        # Beside a blatant vector a window is never hard, though its samples are.
        most = 7 if seed in _MINOR_FLOODS else 3
        parts.append(examples_of(random, [flows], most, least_pps=40, critic=classifier))
    return TrafficExamples.joined(parts)


def _busy_network(seed: int, critic: Path) -> TrafficExamples:
    random = RandomSource([0, 1, seed], held_out=False)
    network = BusyNetwork(
        random, random.count(50, 2000), random.scale(300, 4000), random.between(20, 45)
    )
    batches, classifier = map(flows_of, network.packets()), TrafficModel(critic)
    return examples_of(random, batches, 40, critic=classifier, targets=16_384)


def _retimed(flows: np.ndarray, speed: float, start_ns: int) -> np.ndarray:
    flows = flows.copy()
    elapsed = (flows["end_ns"] - flows["end_ns"][0]) / speed
    flows["arrival_ns"] = flows["end_ns"] = start_ns + elapsed.clip(-1e17, 1e17).astype(np.int64)
    return flows


def _readdressed(flows: np.ndarray, old: tuple, new: tuple) -> None:
    for high, low in _ADDRESS:
        matches = (flows[high] == old[0]) & (flows[low] == old[1])
        flows[high][matches], flows[low][matches] = new


def _variant(random: RandomSource, capture: Capture, hosts: list[Capture]) -> np.ndarray:
    """A stretch of the capture at another speed, perhaps laid over a benign one, in some view."""
    inbound = capture.inbound(random.pick(0, 0, 1))
    first = int(random.between(0, 0.7) * len(inbound)) * random.chance(0.5)
    flows, host = (
        capture.flows[first:][:_MOST_PACKETS],
        capture.flows[inbound][list(_ADDRESS[1])][0].item(),
    )
    seconds = max(np.ptp(flows["end_ns"]) / 1e9, 1e-3)
    is_flood = capture.victim and capture.network != RECORDED
    # Floods are slowed down to 100 packets a second, and still are floods.
    slowest = min(100 * seconds / max(flows["tag"].sum(), 1), 0.5) if is_flood else 0.5
    speed = random.scale(slowest, 10 if is_flood else 3) if random.chance(0.75) else 1
    flows = _retimed(flows, speed, 1 << 60)
    if random.chance(0.5 if capture.victim else 0.2):
        other = random.pick(*hosts)
        under = _retimed(other.flows[:_MOST_PACKETS], 1, (1 << 60) - int(random.between(0, 30e9)))
        _readdressed(under, other.flows[other.inbound()][list(_ADDRESS[1])][0].item(), host)
        flows = np.concatenate([flows, under])
        flows = flows[np.argsort(flows["end_ns"], kind="stable")]
    elif capture.network == RECORDED and random.chance(0.3):  # client and server on one address
        for high, low in _ADDRESS:
            flows[high], flows[low] = host
    view = View.random(random)
    sampling_rate = (
        1 if capture.victim and not is_flood else min(view.sampling_rate, max(len(flows) // 100, 1))
    )
    view = replace(view, sampling_rate=sampling_rate)
    if capture.victim and not is_flood:  # held connections show only in a record with all flags
        view = replace(view, cache=None)
    return view.of(random, flows, flows["destination_low"] == host[1])


def _real(number: int, critic: Path) -> TrafficExamples:
    """Captures are only ever laid over their own fold's, so that folds stay apart."""
    capture, random = _captures()[number], RandomSource([1, number])
    if len(capture.flows) < 10:
        return TrafficExamples.joined([])
    hosts = [
        other
        for other in _captures()
        if not other.victim
        and fold_of(other.network) == fold_of(capture.network)
        and len(other.flows) > 500
    ]
    variants = _VARIANTS_OF_ATTACK if capture.victim else _VARIANTS_OF_BENIGN
    variants = _VARIANTS_OF_RECORDING if capture.network == RECORDED else variants
    chosen = partial(examples_of, random, critic=TrafficModel(critic))
    parts = [chosen([capture.flows], 200, least_pps=8)]
    for dialect in ("surgewatch", "cic2019"):
        parts.append(chosen(capture.table_flows(dialect), 100, least_pps=15))
    parts += [chosen([_variant(random, capture, hosts)], 12, least_pps=15) for _ in range(variants)]
    return TrafficExamples.joined(parts)


FOLDS = (
    {"StopDDoS", "compactor", "pcapplusplus", "cs642-hw2", "id2t", "packets"},
    {
        "doriguzzi",
        CIC_TABLES,
        "zeek",
        "ics-security-tools",
        "ipfixprobe",
        "leapsecond",
        "trex-core",
    },
    {"ddosgrid", RECORDED, "ndpi", "mercury", "nfdump", "tcpreplay"},
)


def fold_of(network: str) -> int:
    return next(number for number, networks in enumerate(FOLDS) if network in networks)


def _in_parallel(function, tasks) -> list[TrafficExamples]:
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.map(function, tasks, chunksize=1)


def _chunks(seeds: range) -> list[range]:
    return [seeds[at : at + 200] for at in range(0, len(seeds), 200)]


def all_examples(with_captures: bool = True) -> dict[str, TrafficExamples]:
    """By source network. A first model, from simulation alone, picks out the hard windows of many
    more scenarios."""
    critic = WORK / "critic.onnx"
    if with_captures:
        _captures()  # made once, before the workers need them
    simulated = _in_parallel(_simulated, _chunks(_FIRST_SCENARIOS))
    train({SIMULATION: TrafficExamples.joined(simulated)}, critic, epochs=5)
    simulated += _in_parallel(partial(_simulated, critic=critic), _chunks(_FURTHER_SCENARIOS))
    simulated += _in_parallel(
        partial(_special, critic=critic),
        _chunks(_SURGES) + _chunks(_TRICKLES) + _chunks(_MINOR_FLOODS),
    )
    simulated += _in_parallel(partial(_busy_network, critic=critic), range(_BUSY_NETWORKS))
    return {SIMULATION: TrafficExamples.joined(simulated)} | (
        real_examples(critic) if with_captures else {}
    )


def real_examples(critic: Path) -> dict[str, TrafficExamples]:
    captures, by_network = _captures(), {}
    real = _in_parallel(partial(_real, critic=critic), range(len(captures)))
    for network in sorted({capture.network for capture in captures}):
        parts = [
            part for part, capture in zip(real, captures, strict=True) if capture.network == network
        ]
        by_network[network] = TrafficExamples.joined(parts)
    random, classifier = RandomSource(2), TrafficModel(critic)
    by_network[CIC_TABLES] = TrafficExamples.joined(
        [
            examples_of(random, [flows], 15, least_pps=15, critic=classifier)
            for flows in table_records()
            for _ in range(4)
        ]
    )
    return by_network


def train(examples: dict[str, TrafficExamples], output: Path, **changes) -> None:
    from surgewatch.training.traffic_training import SETTINGS, train_traffic_model

    validation = _simulated(_VALIDATION_SCENARIOS)
    training = TrafficExamples.joined(list(examples.values()))
    train_traffic_model(training, validation, output, list(examples), settings=SETTINGS | changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=BUNDLED / "traffic.onnx")
    parser.add_argument("--simulation-only", action="store_true", help="leave the captures out")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    has_captures = (DATA / "captures").is_dir()
    if not has_captures:
        logging.warning("There are no captures under %s; data/README.md lists their sources.", DATA)
    with_captures = has_captures and not options.simulation_only
    if not with_captures:
        logging.warning("Training from simulation alone. The model will have seen no real traffic.")
    train(all_examples(with_captures), options.output)


if __name__ == "__main__":
    main()
