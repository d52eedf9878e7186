"""Train a traffic model on labelled windows."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surgewatch.core.files import whole_file
from surgewatch.core.model_file import seal
from surgewatch.core.progress import Progress
from surgewatch.detection.classifier import TRAFFIC_KIND
from surgewatch.detection.feature_table import COLUMN, FEATURE_NAMES
from surgewatch.detection.features import POSITIONS
from surgewatch.detection.targets import SLOTS
from surgewatch.training.checkpoint import Checkpoint
from surgewatch.training.export import to_graph
from surgewatch.training.fit import Batch, Trainer, best_device
from surgewatch.training.hyperparameters import UNLABELLED, Hyperparameters, resolve
from surgewatch.training.network import Network, Shape
from surgewatch.training.traffic_examples import TrafficExamples

SETTINGS = resolve(
    "default",
    Hyperparameters(
        window=POSITIONS,
        positions=False,
        width=48,
        feed_forward=96,
        heads=2,
        batch_size=32,
        steps_per_epoch=2000,
        epochs=32,
        learning_rate=4e-3,
        weight_decay=0.02,
        input_noise=0.02,
        input_dropout=0.0,
        label_smoothing=0.0,
    ),
)
_HARD_SHARE = 0.3
_SHIFT = 0.03
_MOST_LOST = 0.3
_SUMMARY_SHARE = 0.5


class TrafficSampler:
    """Draws windows evenly, and more often those whose verdict was wrong when last seen.

    With a `window` below the full one, it draws only so many of each window's positions. For the
    same work the network then meets more windows, and learns faster.
    """

    def __init__(
        self, training: TrafficExamples, validation: TrafficExamples, settings: Hyperparameters
    ):
        self.steps = settings["steps_per_epoch"]
        self.state = torch.full([len(training.labels)], 0.05, dtype=torch.float64)
        self.position_weights = torch.ones(settings["window"], device=best_device())
        self.position_weights[0] = _SUMMARY_SHARE * settings["window"]
        self._training, self._validation = training, validation
        self._batch_size = settings["batch_size"]
        self._drawn = np.empty(0, np.intp)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        difficulty = self.state.numpy()
        chances = (1 - _HARD_SHARE) / len(difficulty) + _HARD_SHARE * difficulty / difficulty.sum()
        self._drawn = rng.choice(len(chances), self.steps * self._batch_size, p=chances)
        for chosen in self._drawn.reshape(self.steps, -1):
            samples = rng.choice(SLOTS, len(self.position_weights) - 1, replace=False)
            yield _shaken(*_batch(self._training[np.ix_(chosen, [0, *(1 + np.sort(samples))])]))

    def learn(self, losses: Tensor) -> None:
        error = 1 - torch.exp(-losses.view(-1, len(self.position_weights))[:, 0])
        self.state[torch.from_numpy(self._drawn)] = error.clamp(1e-4, 0.5).double()

    def validation_batches(self) -> Iterator[Batch]:
        for start in range(0, len(self._validation.labels), 256):
            yield _batch(self._validation[start : start + 256])


def _batch(examples: TrafficExamples) -> Batch:
    windows, labels = torch.from_numpy(examples.features), torch.from_numpy(examples.labels)
    return windows.to(best_device(), torch.float32), labels.flatten().to(best_device(), torch.long)


def _shaken(windows: Tensor, labels: Tensor) -> Batch:
    """No simulator covers every real window, so no verdict may hang on one value or sample."""
    count, positions, features = windows.shape
    shift = _SHIFT * torch.randn(count, 1, features, device=windows.device)
    shift *= torch.rand(count, 1, 1, device=windows.device) * 2
    is_kept = (
        torch.rand(count, positions, device=windows.device)
        > _MOST_LOST * torch.rand(count, 1, device=windows.device) ** 2
    )
    is_kept[:, 0] = True
    is_kept &= windows[..., COLUMN["observed"]] > 0
    return (windows + shift) * is_kept[..., None], labels.where(is_kept.flatten(), UNLABELLED)


def train_traffic_model(
    training: TrafficExamples,
    validation: TrafficExamples,
    output: Path,
    sources: list[str],
    seed: int = 0,
    settings: Hyperparameters = SETTINGS,
    network: Network | None = None,
    progress: Progress | None = None,
) -> None:
    """From the weights of `network`, if there is one."""
    torch.manual_seed(seed)
    network = network or Network(Shape.of({**settings, "window": POSITIONS}, len(FEATURE_NAMES)))
    trainer = Trainer(network, settings, TrafficSampler(training, validation, settings))
    job = hashlib.sha256(repr((settings, seed)).encode() + training.features[::97].tobytes())
    checkpoint = Checkpoint(output.with_name(f"{output.name}.checkpoint"), job.hexdigest())
    trainer.fit(seed, checkpoint, progress)
    description = {
        "network": asdict(network.shape),
        "features": FEATURE_NAMES,
        "ordinary": _ordinary(training).tolist(),
        "provenance": {
            "surgewatch": version("surgewatch"),
            "seed": seed,
            "settings": settings,
            "sources": sources,
            "training_windows": len(training.labels),
        },
    }
    with whole_file(output) as scratch:
        scratch.write_bytes(seal(to_graph(trainer.network), TRAFFIC_KIND, description))
    checkpoint.path.unlink()


def _ordinary(examples: TrafficExamples) -> NDArray[np.float64]:
    """The mean sample of legitimate traffic that was seen whole, in both directions."""
    some = examples[:: max(len(examples.labels) // 20_000, 1)]
    samples = some.features[(some.labels[:, :1] == 0) & (some.labels == 0)].astype(np.float32)
    is_answered = (samples[:, COLUMN["packets_out"]] > 0) & (samples[:, COLUMN["sampling"]] == 0)
    mean: NDArray[np.float64] = samples[is_answered].mean(axis=0, dtype=np.float64).round(4)
    return mean
