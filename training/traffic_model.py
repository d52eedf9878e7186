"""Rebuild the traffic model: python -m training.traffic_model [OUTPUT] [--simulation-only]

With the public captures, it also needs what training/record.py runs. Without them it learns from
simulation alone, and both its log and the model file say so.

A draft learns from simulation alone, and is then refined on real traffic too. The draft and the
windows stay in the work folder, so that the benchmarks can refine it without some of the networks.
"""

import argparse
import logging
import multiprocessing
import pickle
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.common import DATA, WORK, in_parallel
from surgewatch.core.flow import flows_of
from surgewatch.core.model_file import BUNDLED
from surgewatch.detection.classifier import SIMULATION, TrafficModel
from surgewatch.training.simulation.attacks import LEAST_PPS
from surgewatch.training.simulation.close_calls import (
    copied_queries,
    fast_transfers,
    hours_of_records,
    parting_crowd,
    plain_reflection,
    unseen_poll,
)
from surgewatch.training.simulation.lookalikes import lookalike
from surgewatch.training.simulation.network import BusyNetwork
from surgewatch.training.simulation.one_sided import one_sided
from surgewatch.training.simulation.overlay import heavy_flood
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import (
    flash_crowd,
    minor_floods,
    random_scenario,
    sudden_flood,
    unanswered_trickle,
)
from surgewatch.training.simulation.views import START_NS
from surgewatch.training.traffic_examples import TrafficExamples, examples_of
from training import real_examples
from training.corpus import (
    CIC_TABLES,
)
from training.networks import NETWORKS

_VALIDATION_SCENARIOS, _FIRST_SCENARIOS = range(300), range(300, 5300)
_FURTHER_SCENARIOS, _BUSY_NETWORKS = range(5300, 13_300), 40
_SPECIAL = {
    flash_crowd: 900,
    sudden_flood: 1500,
    unanswered_trickle: 1000,
    minor_floods: 1500,
    heavy_flood: 4000,
    lookalike: 8000,
    one_sided: 3000,
}
_FIRST_SPECIAL_SHARE = 0.2
_MINED_SCENARIOS = range(16_300, 17_500)
_CLOSE_CALLS = {
    plain_reflection: 1600,
    copied_queries: 400,
    unseen_poll: 300,
    hours_of_records: 900,
    fast_transfers: 1200,
    heavy_flood: 1000,
    lookalike: 1500,
    parting_crowd: 600,
}
_CRITIC = {"window": 12, "batch_size": 85, "epochs": 2}
_DRAFT = _CRITIC | {"epochs": 19}
_REFINING = {"window": 22, "batch_size": 48, "epochs": 11, "learning_rate": 2e-3}
CRITIC, DRAFT, EXAMPLES = WORK / "critic.onnx", WORK / "draft.onnx", WORK / "examples.pickle"


def _is_present(now_ns: int) -> bool:
    """What comes before only fills the long baseline."""
    return now_ns > START_NS


def _simulated(seeds: range, critic: Path | None = None) -> TrafficExamples:
    classifier, parts = critic and TrafficModel(critic), []
    for seed in seeds:
        random = RandomSource([0, seed], held_out=False)
        scenario = random_scenario(random, attacked=random.chance(0.5))
        least = 0.6 * min((LEAST_PPS[attack.vector] for attack in scenario.attacks), default=0)
        options = {"least_pps": least, "is_carpet": scenario.is_carpet, "critic": classifier}
        parts.append(examples_of(random, [scenario.flows], 4, when=_is_present, **options))
    return TrafficExamples.joined(parts)


def _special(task: tuple[int, range], critic: Path | None = None) -> TrafficExamples:
    classifier, parts = critic and TrafficModel(critic), []
    scenario = [*_SPECIAL, *_CLOSE_CALLS][task[0]]
    for seed in task[1]:
        random = RandomSource([0, 2, task[0], seed], held_out=False)
        # Beside a blatant vector a window is never hard, though its samples are.
        most = 7 if scenario is minor_floods else 3
        options = {"least_pps": 40, "critic": classifier, "when": _is_present}
        parts.append(examples_of(random, [scenario(random)], most, **options))
    return TrafficExamples.joined(parts)


def _busy_network(seed: int, critic: Path) -> TrafficExamples:
    random = RandomSource([0, 1, seed], held_out=False)
    network = BusyNetwork(
        random, random.count(50, 2000), random.scale(300, 4000), random.between(20, 45)
    )
    batches, classifier = map(flows_of, network.packets()), TrafficModel(critic)
    return examples_of(random, batches, 100, critic=classifier, targets=16_384)


def _chunks(seeds: range) -> list[range]:
    return [seeds[at : at + 100] for at in range(0, len(seeds), 100)]


def _special_tasks(is_first: bool) -> list[tuple[int, range]]:
    tasks = []
    for number, count in enumerate(_SPECIAL.values()):
        first = int(_FIRST_SPECIAL_SHARE * count)
        tasks += [
            (number, each) for each in _chunks(range(first) if is_first else range(first, count))
        ]
    return tasks


def _simulated_examples() -> TrafficExamples:
    """A first, quick model picks out the hard windows of most scenarios."""
    parts = in_parallel(_simulated, _chunks(_FIRST_SCENARIOS))
    parts += in_parallel(_special, _special_tasks(is_first=True))
    _train({SIMULATION: TrafficExamples.joined(parts)}, CRITIC, **_CRITIC)
    parts += in_parallel(partial(_simulated, critic=CRITIC), _chunks(_FURTHER_SCENARIOS))
    parts += in_parallel(partial(_special, critic=CRITIC), _special_tasks(is_first=False))
    parts += in_parallel(partial(_busy_network, critic=CRITIC), range(_BUSY_NETWORKS))
    return TrafficExamples.joined(parts)


def _real_examples() -> dict[str, TrafficExamples]:
    """By source network."""
    tasks = product(range(len(NETWORKS)), [*real_examples.PASSES, *real_examples.OVERLAYS])
    numbers = range(len(real_examples.captures()))
    parts = [real_examples.of_capture(number, CRITIC) for number in numbers]
    parts += [real_examples.of_network(task, CRITIC) for task in tasks]
    parts.append((CIC_TABLES, real_examples.of_tables(CRITIC)))
    return {
        network: TrafficExamples.joined([part for name, part in parts if name == network])
        for network in sorted({name for name, _ in parts})
    }


def _mined_examples() -> TrafficExamples:
    """Further simulated windows, with many of those that the draft gets wrong."""
    tasks = [
        (number, seeds)
        for number, count in enumerate(_CLOSE_CALLS.values(), len(_SPECIAL))
        for seeds in _chunks(range(count))
    ]
    parts = in_parallel(partial(_special, critic=DRAFT), tasks)
    parts += in_parallel(partial(_simulated, critic=DRAFT), _chunks(_MINED_SCENARIOS))
    return TrafficExamples.joined(parts)


def prepare(with_captures: bool) -> None:
    """Make the draft and all windows."""
    simulated = _simulated_examples()
    logging.info("%d simulated windows; training the draft.", len(simulated.labels))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as beside:
        making = beside.submit(_real_examples if with_captures else dict)
        _train({SIMULATION: simulated}, DRAFT, **_DRAFT)
        real = making.result()
    mined = _mined_examples()
    examples = {SIMULATION: TrafficExamples.joined([simulated, mined, mined])} | real
    with EXAMPLES.open("wb") as file:
        pickle.dump(examples, file)


def examples_without(networks: Collection[str]) -> dict[str, TrafficExamples]:
    with EXAMPLES.open("rb") as file:
        return {name: part for name, part in pickle.load(file).items() if name not in networks}


def refine(examples: dict[str, TrafficExamples], output: Path) -> None:
    from surgewatch.training.export import to_network

    _train(examples, output, to_network(TrafficModel(DRAFT).file), **_REFINING)


def _train(examples: dict[str, TrafficExamples], output: Path, network=None, **changes) -> None:
    from surgewatch.training.traffic_training import SETTINGS, train_traffic_model

    validation = _simulated(_VALIDATION_SCENARIOS)
    training = TrafficExamples.joined(list(examples.values()))
    train_traffic_model(
        training, validation, output, list(examples), 0, SETTINGS | changes, network
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=BUNDLED / "traffic.onnx")
    parser.add_argument("--simulation-only", action="store_true", help="leave the captures out")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    has_captures = (DATA / "captures").is_dir()
    if not has_captures:
        logging.warning("There are no captures under %s; data/README.md lists their sources.", DATA)
    with_captures = has_captures and not options.simulation_only
    if not with_captures:
        logging.warning("Training from simulation alone. The model will have seen no real traffic.")
    prepare(with_captures)
    refine(examples_without(()), options.output)


if __name__ == "__main__":
    main()
