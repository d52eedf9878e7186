"""Fine-tune a traffic model on a user's windows, in turn with simulated ones."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from surgewatch.detection.detector import Detector
from surgewatch.detection.features import NAMES
from surgewatch.detection.incidents import DOUBT
from surgewatch.errors import InputError
from surgewatch.jit import Records
from surgewatch.learning.export import to_network
from surgewatch.learning.network import Network
from surgewatch.learning.own_examples import attack_alone, floods_over, own_examples, tagged
from surgewatch.learning.settings import REHEARSAL_FAMILY, Settings
from surgewatch.learning.traffic_examples import TrafficExamples, examples_of
from surgewatch.learning.traffic_training import SETTINGS, train_traffic_model
from surgewatch.model.adaptation import Check
from surgewatch.model.traffic_model import TrafficModel
from surgewatch.packets.addresses import network_of, text_of
from surgewatch.packets.hashing import new_key
from surgewatch.progress import Progress
from surgewatch.records.incident import Incident
from surgewatch.remarks import Remarks
from surgewatch.simulation.attacks import LEAST_PPS
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.scenarios import random_scenario
from surgewatch.wording import some_of

_REHEARSED, _HELD_OUT = range(1400), range(1400, 1700)
_FLOODS, _HELD_OUT_FLOODS = 240, 60
# Beside the rehearsed windows.
_OWN_SHARE, _FLOOD_SHARE = 0.25, 0.15
# A handful of marked windows must not outweigh all attacks that look like them.
_MOST_REPEATS = 30
_MOST_LOST_OF_VECTOR, _LOST_BY_CHANCE = 0.2, 6
_CHANGES = Settings(epochs=3, steps_per_epoch=500, learning_rate=4e-4, weight_decay=0.0)


def adapt_traffic_model(
    base: TrafficModel,
    benign: Mapping[str, Records],
    attacks: Mapping[str, Records],
    marked: TrafficExamples,
    output: Path,
    notes: Remarks,
    seed: int,
    progress: Progress | None,
) -> list[Check]:
    """The records come by file name. `marked` are windows of incidents that someone has judged."""
    dice = Dice([REHEARSAL_FAMILY, 1, seed])
    parts = [_of_benign(dice, name, flows, base, notes) for name, flows in benign.items()]
    parts += [_of_attack(dice, name, flows, base, notes) for name, flows in attacks.items()]
    own = TrafficExamples.joined([marked, *(training for training, _ in parts)])
    held = TrafficExamples.joined([held for _, held in parts])
    if not len(own.labels):
        raise InputError("no target in the input gets enough traffic for the model to judge")
    if parts and not len(held.labels):
        notes.remark("Your traffic is too short to hold any of it out: give a minute or more.")
    floods, held_floods = (
        TrafficExamples.joined(
            [floods_over(dice, flows, count // len(benign) + 1) for flows in benign.values()]
        )
        for count in (_FLOODS, _HELD_OUT_FLOODS)
    )
    rehearsed, unseen = _simulated(_REHEARSED), _simulated(_HELD_OUT)
    size = sum(len(each.labels) for each in rehearsed.values())
    lessons = [
        *rehearsed.values(),
        _resized(dice, own, _OWN_SHARE * size),
        _resized(dice, floods, _FLOOD_SHARE * size),
    ]
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "model")
        sources = [*base.file.description.get("provenance", {}).get("sources", []), "adapted"]
        training, settings = TrafficExamples.joined(lessons), SETTINGS | _CHANGES
        train_traffic_model(
            training, training[:0], draft, sources, seed, settings, _widened(base), progress
        )
        model = TrafficModel(draft, NAMES)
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


def _incidents(model: TrafficModel, flows: Records) -> list[Incident]:
    """The largest first."""
    detector = Detector(model, new_key(0))
    ended = [
        each.incident for each in detector.add(flows) + detector.finish() if each.kind == "end"
    ]
    return sorted(ended, key=lambda incident: -incident.packets)


def _of_benign(
    dice: Dice, name: str, flows: Records, base: TrafficModel, notes: Remarks
) -> tuple[TrafficExamples, TrafficExamples]:
    if alarms := [
        f"{each.vectors[0].name} on {each.target} at {each.peak_pps:,} packets/s"
        for each in _incidents(base, flows)
    ]:
        named = some_of(alarms, 100)
        notes.remark(f"Learning as normal what is now an incident in {name}: {named}.")
    return own_examples(dice, flows, base)


def _of_attack(
    dice: Dice, name: str, flows: Records, base: TrafficModel, notes: Remarks
) -> tuple[TrafficExamples, TrafficExamples]:
    flows = tagged(flows, next((each.target for each in _incidents(base, flows)), None))
    attack = flows[flows["tag"] > 0]
    victim = text_of(network_of(attack[0]["destination_high"], attack[0]["destination_low"]))
    packets, whole = (int(each["packets"].sum()) for each in (attack, flows))
    notes.remark(f"Took {packets:,} of {whole:,} packets in {name} as an attack on {victim}.")
    training, held = map(attack_alone, own_examples(dice, flows, base))
    return training, held


def _simulated(seeds: range) -> dict[str, TrafficExamples]:
    """By the scenarios' first vector."""
    parts: defaultdict[str, list[TrafficExamples]] = defaultdict(list)
    for seed in seeds:
        scenario = random_scenario(dice := Dice([REHEARSAL_FAMILY, seed]))
        least = min((LEAST_PPS[attack.vector] for attack in scenario.attacks), default=0)
        parts[next((attack.vector for attack in scenario.attacks), "")].append(
            examples_of(dice, [scenario.flows], 6, least_pps=least, is_carpet=scenario.is_carpet)
        )
    return {vector: TrafficExamples.joined(some) for vector, some in parts.items()}


def _resized(dice: Dice, examples: TrafficExamples, size: float) -> TrafficExamples:
    """Repeated up to that size, if there are fewer."""
    count = len(examples.labels)
    return examples[
        np.resize(dice.rng.permutation(count), min(max(int(size), count), _MOST_REPEATS * count))
    ]


def _widened(base: TrafficModel) -> Network:
    """With inputs for the features that an older model lacks."""
    old = to_network(base.file)
    weights, inputs = old.state_dict(), torch.zeros(old.shape.width, len(NAMES))
    inputs[:, [NAMES.index(name) for name in base.file.description["features"]]] = weights[
        "embedding.weight"
    ]
    network = Network(replace(old.shape, inputs=len(NAMES)))
    network.load_state_dict({**weights, "embedding.weight": inputs})
    return network


def _checks(whose: str, examples: TrafficExamples, *models: TrafficModel) -> list[Check]:
    """A window counts as flagged if it adds to the evidence for an incident."""
    if not len(examples.labels):
        return []
    windows = examples.features.astype(np.float32)
    before, after = (model.log_odds(windows)[:, 0] > DOUBT for model in models)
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
