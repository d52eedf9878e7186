"""Fine-tune a traffic model on a user's windows, in turn with simulated ones."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from surgewatch.core import tuning
from surgewatch.core.addresses import prefix_of, text_of
from surgewatch.core.errors import InputError
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import Incident, VectorName
from surgewatch.core.progress import Progress
from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import some_of
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.feature_table import FEATURE_NAMES
from surgewatch.detector import Detector
from surgewatch.training.adaptation import Check
from surgewatch.training.export import to_network
from surgewatch.training.hyperparameters import REHEARSAL_FAMILY, Hyperparameters
from surgewatch.training.network import Network
from surgewatch.training.own_examples import attack_alone, floods_over, own_examples, tagged
from surgewatch.training.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.training.simulation.network import FIRST_HOST
from surgewatch.training.simulation.overlay import attack_in
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View, after_silence, random_scenario
from surgewatch.training.simulation.views import START_NS, address_of
from surgewatch.training.traffic_examples import TrafficExamples, examples_of
from surgewatch.training.traffic_training import SETTINGS, train_traffic_model

_REHEARSED = range(1400)
_HELD_OUT = range(1400, 1700)
_SLOW_FLOODS = 600
_FLOODS = 240
_HELD_OUT_FLOODS = 60
# Beside the rehearsed windows.
_OWN_SHARE = 0.25
_FLOOD_SHARE = 0.15
# A handful of marked windows must not outweigh all attacks that look like them.
_MOST_REPEATS = 30
_MOST_LOST_OF_VECTOR = 0.2
_LOST_BY_CHANCE = 6
_CHANGES = Hyperparameters(epochs=3, steps_per_epoch=500, learning_rate=2e-4, weight_decay=0.0)


def adapt_traffic_model(
    base: TrafficModel,
    benign: Mapping[str, Flows],
    attacks: Mapping[str, Flows],
    marked: TrafficExamples,
    output: Path,
    notes: Remarks,
    seed: int,
    progress: Progress | None,
) -> list[Check]:
    """The records come by file name. `marked` are windows of incidents that someone has judged."""
    random = RandomSource([REHEARSAL_FAMILY, 1, seed])
    parts = [_of_benign(random, name, flows, base, notes) for name, flows in benign.items()]
    parts += [_of_attack(random, name, flows, base, notes) for name, flows in attacks.items()]
    own = TrafficExamples.joined([marked, *(training for training, _ in parts)])
    held = TrafficExamples.joined([held for _, held in parts])
    if not len(own.labels):
        raise InputError("no target in the input gets enough traffic for the model to judge")
    if parts and not len(held.labels):
        notes.remark("Your traffic is too short to hold any of it out: give a minute or more.")
    floods, held_floods = (
        TrafficExamples.joined(
            [floods_over(random, flows, count // len(benign) + 1) for flows in benign.values()]
        )
        for count in (_FLOODS, _HELD_OUT_FLOODS)
    )
    rehearsed, unseen = _simulated(_REHEARSED), _simulated(_HELD_OUT)
    size = sum(len(each.labels) for each in rehearsed.values())
    parts_to_learn = [
        *rehearsed.values(),
        _slow_floods(),
        _resized(random, own, _OWN_SHARE * size),
        _resized(random, floods, _FLOOD_SHARE * size),
    ]
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "model")
        sources = [*base.sources, "adapted"]
        training, settings = TrafficExamples.joined(parts_to_learn), SETTINGS | _CHANGES
        train_traffic_model(
            training, training[:0], draft, sources, seed, settings, _widened(base), progress
        )
        model = TrafficModel(draft)
    output.write_bytes(model.file.content)
    return [
        *_checks("of yours", held, base, model),
        *_checks("marked (not held out)", marked, base, model),
        *(
            Check(
                f"incident in {name} (not held out)",
                1,
                int(not _incidents(base, flows)),
                int(not _incidents(model, flows)),
                most_lost=0,
            )
            for name, flows in attacks.items()
        ),
        *_checks("laid over your traffic", held_floods, base, model),
        *_checks("simulated", TrafficExamples.joined(list(unseen.values())), base, model),
        _worst_vector(unseen, base, model),
    ]


def _incidents(model: TrafficModel, flows: Flows) -> list[Incident]:
    """The largest first."""
    detector = Detector(model, new_key(0))
    ended = [
        each.incident for each in detector.add(flows) + detector.finish() if each.kind == "end"
    ]
    return sorted(ended, key=lambda incident: -incident.packets)


def _of_benign(
    random: RandomSource, name: str, flows: Flows, base: TrafficModel, notes: Remarks
) -> tuple[TrafficExamples, TrafficExamples]:
    if alarms := [
        f"{each.vectors[0].name} on {each.target} at {each.peak_pps:,} packets/s"
        for each in _incidents(base, flows)
    ]:
        named = some_of(alarms, 100)
        notes.remark(f"Learning as normal what is now an incident in {name}: {named}.")
    return own_examples(random, flows, base)


def _of_attack(
    random: RandomSource, name: str, flows: Flows, base: TrafficModel, notes: Remarks
) -> tuple[TrafficExamples, TrafficExamples]:
    flows = tagged(flows, next((each.target for each in _incidents(base, flows)), None))
    attack = flows[flows["tag"] > 0]
    victim = text_of(prefix_of(attack[0]["destination_high"], attack[0]["destination_low"]))
    packets, whole = (int(each["packets"].sum()) for each in (attack, flows))
    notes.remark(f"Took {packets:,} of {whole:,} packets in {name} as an attack on {victim}.")
    training, held = map(attack_alone, own_examples(random, flows, base))
    return training, held


def _simulated(seeds: range) -> dict[str, TrafficExamples]:
    """By the scenarios' first vector."""
    parts: defaultdict[str, list[TrafficExamples]] = defaultdict(list)
    for seed in seeds:
        scenario = random_scenario(random := RandomSource([REHEARSAL_FAMILY, seed]))
        least = min((LEAST_PPS[attack.vector] for attack in scenario.attacks), default=0)
        parts[next((attack.vector for attack in scenario.attacks), "")].append(
            examples_of(random, [scenario.flows], 6, least_pps=least, is_carpet=scenario.is_carpet)
        )
    return {vector: TrafficExamples.joined(some) for vector, some in parts.items()}


def _slow_floods() -> TrafficExamples:
    """They are the most like a service that gets no answers, and so are forgotten first."""
    parts, vectors = [], [each for each in VectorName if each not in STATEFUL]
    for seed in range(_SLOW_FLOODS):
        random = RandomSource([REHEARSAL_FAMILY, 2, seed])
        vector = random.pick(*vectors, *3 * [VectorName.UDP_FLOOD, VectorName.UDP_AMPLIFICATION])
        attack = Attack(vector, random.scale(2 * LEAST_PPS[vector], 1500), 0, 5)
        flows = attack_in(
            random, View(random.chance(0.3)), attack, address_of(FIRST_HOST, False), START_NS
        )
        flows = after_silence(random, flows, random.chance(0.5))
        parts.append(attack_alone(examples_of(random, [flows], 3, targets=256)))
    return TrafficExamples.joined(parts)


def _resized(random: RandomSource, examples: TrafficExamples, size: float) -> TrafficExamples:
    """Repeated up to that size, if there are fewer."""
    count = len(examples.labels)
    return examples[
        np.resize(random.rng.permutation(count), min(max(int(size), count), _MOST_REPEATS * count))
    ]


def _widened(base: TrafficModel) -> Network:
    """With inputs for the features that an older model lacks."""
    old = to_network(base.file)
    weights, inputs = old.state_dict(), torch.zeros(old.shape.width, len(FEATURE_NAMES))
    inputs[:, [FEATURE_NAMES.index(name) for name in base.file.description["features"]]] = weights[
        "embedding.weight"
    ]
    network = Network(replace(old.shape, inputs=len(FEATURE_NAMES)))
    network.load_state_dict({**weights, "embedding.weight": inputs})
    return network


def _checks(whose: str, examples: TrafficExamples, *models: TrafficModel) -> list[Check]:
    """A window counts as flagged if it adds to the evidence for an incident."""
    if not len(examples.labels):
        return []
    windows = examples.features.astype(np.float32)
    before, after = (model.log_odds(windows)[:, 0] > tuning.DRIFT_LOG_ODDS for model in models)
    return Check.of_each_class(f"windows, {whose}", examples.labels[:, 0] == 1, before, after)


def _worst_vector(unseen: dict[str, TrafficExamples], *models: TrafficModel) -> Check:
    """A whole vector could be lost within the allowance for all of them."""
    checks = [
        replace(check, most_lost=max(int(_MOST_LOST_OF_VECTOR * check.cases), _LOST_BY_CHANCE))
        for vector, examples in unseen.items()
        for check in _checks(f"simulated {vector}", examples, *models)[1:]
        if check.cases
    ]
    return max(
        checks, key=lambda each: (each.wrong_after - each.wrong_before) / (each.most_lost or 1)
    )
