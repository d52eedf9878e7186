"""Fine-tune a traffic model on a user's windows, in turn with simulated ones."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from surgewatch.detection.features import NAMES
from surgewatch.detection.incidents import DOUBT
from surgewatch.jit import Records
from surgewatch.learning.export import to_network
from surgewatch.learning.network import Network
from surgewatch.learning.own_examples import floods_over, own_examples
from surgewatch.learning.settings import Settings
from surgewatch.learning.traffic_examples import TrafficExamples, examples_of
from surgewatch.learning.traffic_training import SETTINGS, train_traffic_model
from surgewatch.model.adaptation import Check
from surgewatch.model.traffic_model import TrafficModel
from surgewatch.progress import Progress
from surgewatch.simulation.attacks import LEAST_PPS
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.scenarios import random_scenario

_REHEARSED, _HELD_OUT, _FAMILY = range(1400), range(1400, 1700), 5
_FLOODS, _HELD_OUT_FLOODS = 240, 60
# Beside the rehearsed windows.
_OWN_SHARE, _FLOOD_SHARE = 0.25, 0.15
_CHANGES = Settings(epochs=3, steps_per_epoch=500, learning_rate=4e-4, weight_decay=0.0)


def adapt_traffic_model(
    base: TrafficModel,
    benign: Sequence[Records],
    attacks: Sequence[Records],
    marked: TrafficExamples,
    output: Path,
    seed: int,
    progress: Progress | None,
) -> list[Check]:
    """`attacks` are tagged. `marked` are the windows of incidents that someone has judged."""
    dice = Dice([_FAMILY, 1, seed])
    parts = [own_examples(dice, flows, base) for flows in (*benign, *attacks)]
    own = TrafficExamples.joined([marked, *(training for training, _ in parts)])
    held = TrafficExamples.joined([held for _, held in parts])
    floods, held_floods = (
        TrafficExamples.joined(
            [floods_over(dice, flows, count // len(benign) + 1) for flows in benign]
        )
        for count in (_FLOODS, _HELD_OUT_FLOODS)
    )
    rehearsed, unseen = _simulated(_REHEARSED), _simulated(_HELD_OUT)
    size = len(rehearsed.labels)
    lessons = [
        rehearsed,
        _resized(dice, own, _OWN_SHARE * size),
        _resized(dice, floods, _FLOOD_SHARE * size),
    ]
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "model")
        sources = [*base.file.description.get("provenance", {}).get("sources", []), "adapted"]
        training, settings = TrafficExamples.joined(lessons), SETTINGS | _CHANGES
        train_traffic_model(
            training, unseen[:0], draft, sources, seed, settings, _widened(base), progress
        )
        model = TrafficModel(draft, NAMES)
    output.write_bytes(model.file.content)
    return [
        _check("benign windows of yours", held, 0, base, model),
        _check("attack windows of yours", held, 1, base, model),
        _check("windows of floods laid over your traffic", held_floods, 1, base, model),
        _check("simulated benign windows", unseen, 0, base, model),
        _check("simulated attack windows", unseen, 1, base, model),
    ]


def _simulated(seeds: range) -> TrafficExamples:
    parts = []
    for seed in seeds:
        scenario = random_scenario(dice := Dice([_FAMILY, seed]))
        least = min((LEAST_PPS[attack.vector] for attack in scenario.attacks), default=0)
        parts.append(
            examples_of(dice, [scenario.flows], 6, least_pps=least, is_carpet=scenario.is_carpet)
        )
    return TrafficExamples.joined(parts)


def _resized(dice: Dice, examples: TrafficExamples, size: float) -> TrafficExamples:
    """Repeated up to that size, if there are fewer."""
    count = len(examples.labels)
    return examples[np.resize(dice.rng.permutation(count), max(int(size), count) * bool(count))]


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


def _check(name: str, examples: TrafficExamples, label: int, *models: TrafficModel) -> Check:
    """A window counts as flagged if it adds to the evidence for an incident."""
    windows = examples.features[examples.labels[:, 0] == label].astype(np.float32)
    wrong = [
        int(((model.log_odds(windows)[:, 0] > DOUBT) != label).sum()) if len(windows) else 0
        for model in models
    ]
    return Check(name, len(windows), wrong[0], wrong[1], guards_recall=bool(label))
