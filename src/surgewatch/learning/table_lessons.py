"""The rows of a table as training windows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from surgewatch.learning.fit import Batch, best_device
from surgewatch.learning.scaling import Weights, balanced_weights, halves
from surgewatch.learning.settings import Settings
from surgewatch.model.encoding import Values
from surgewatch.model.table_model import windows_over

Windows = NDArray[np.intp]
"""Row numbers, [windows, positions]."""

# Shares of the mixed windows: rows as they stand in the table, and rows of one class, as in a table
# that is sorted by label. The others mix the classes in any proportion, down to one lone row.
_CONSECUTIVE, _ONE_CLASS = 0.2, 0.2
_MIXTURE = 0.7  # Beta(0.7, 0.7) favours lopsided mixtures
_HARD_SHARE = 0.5
_SHORT_SHARE = 0.05


@dataclass(frozen=True)
class Examples:
    inputs: Values
    is_attack: NDArray[np.bool_]


class _Rows:
    def __init__(self, examples: Examples, pooled: bool) -> None:
        self._inputs = torch.from_numpy(np.ascontiguousarray(examples.inputs)).to(best_device())
        self._labels = torch.from_numpy(examples.is_attack).long().to(best_device())
        self._pooled = pooled

    def __len__(self) -> int:
        return len(self._inputs)

    def judged(self, windows: Windows) -> NDArray[np.intp]:
        """The rows that get a verdict: a pooled window stands for its last."""
        return (windows[:, -1] if self._pooled else windows).flatten()

    def batch(self, windows: Windows) -> Batch:
        device = self._inputs.device
        inputs = functional.embedding(torch.from_numpy(windows).to(device), self._inputs)
        return inputs, self._labels[torch.from_numpy(self.judged(windows)).to(device)]


class SlidingLessons:
    """The paper's windows: one ends at every row."""

    def __init__(self, training: Examples, validation: Examples, settings: Settings) -> None:
        self.steps = math.ceil(len(training.inputs) / settings["batch_size"])
        self.state = torch.empty(0)
        self.position_weights = torch.ones(1, device=best_device())
        self._settings = settings
        self._training = _Rows(training, settings["pooled"])
        self._validation = _Rows(validation, settings["pooled"])

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        size = self._settings["batch_size"]
        windows = windows_over(len(self._training), self._settings["window"], pooled=True)
        rng.shuffle(windows)
        for start in range(0, len(windows), size):
            yield self._training.batch(windows[start : start + size])

    def learn(self, losses: Tensor) -> None:
        pass

    def validation_batches(self) -> Iterator[Batch]:
        if rows := len(self._validation):
            windows = windows_over(rows, self._settings["window"], self._settings["pooled"])
            for start in range(0, len(windows), 256):
                yield self._validation.batch(windows[start : start + 256])


class MixedLessons(SlidingLessons):
    """Draws rows by class, rarity and difficulty, and puts them among all kinds of neighbours.

    A network trained on consecutive rows alone learns to copy its neighbours' class. Here it must
    judge each row, and may lean on the window only as far as the window earns it.
    """

    def __init__(
        self, training: Examples, validation: Examples, settings: Settings, twins: NDArray[np.intp]
    ) -> None:
        """`twins` gives equal training rows equal numbers."""
        super().__init__(training, validation, settings)
        self.steps = settings["steps_per_epoch"]
        self.state = torch.zeros(twins.max() + 1, dtype=torch.float64)  # each twin's difficulty
        self._is_attack, self._twins = training.is_attack, twins
        self._window = min(settings["window"], len(twins))
        self._weights = balanced_weights(training.is_attack, twins)
        self._judged: list[NDArray[np.intp]] = []

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        size, difficulty = self._settings["batch_size"], self.state.numpy()[self._twins]
        hard = halves(self._is_attack, self._weights * (difficulty + 1e-6))
        weights = (1 - _HARD_SHARE) * self._weights + _HARD_SHARE * hard
        self._judged = []
        at_once = max(4096 // size, 1)
        for done in range(0, self.steps, at_once):
            count = min(at_once, self.steps - done)
            for windows in np.split(self._draw(count * size, weights, rng), count):
                if not self._settings["pooled"] and rng.random() < _SHORT_SHARE:
                    # Tables shorter than a window are scored as they are, without padding.
                    length = round(self._window ** rng.random())
                    windows = windows[:, : self._window // length * length].reshape(-1, length)
                self._judged.append(self._training.judged(windows))
                yield self._training.batch(windows)

    def _draw(self, count: int, weights: Weights, rng: np.random.Generator) -> Windows:
        kind = rng.random(count)
        attack_share = rng.beta(_MIXTURE, _MIXTURE, count)
        attack_share = np.where(kind > 1 - _ONE_CLASS, attack_share.round(), attack_share)
        wants_attack = rng.random((count, self._window)) < attack_share[:, None]
        windows = np.empty((count, self._window), np.intp)
        for attack in (False, True):
            places = wants_attack == attack
            chances = 2 * weights * (self._is_attack == attack)
            windows[places] = rng.choice(len(weights), places.sum(), p=chances)
        consecutive = kind < _CONSECUTIVE
        anchors = rng.choice(len(weights), consecutive.sum(), p=weights)
        starts = anchors - rng.integers(self._window, size=len(anchors))
        starts = starts.clip(0, len(weights) - self._window)
        windows[consecutive] = starts[:, None] + np.arange(self._window)
        return windows

    def learn(self, losses: Tensor) -> None:
        """Draw the rows that went wrong in this epoch more often in the next."""
        groups, size = self._twins[np.concatenate(self._judged)], len(self.state)
        error = np.bincount(groups, 1 - np.exp(-losses.numpy()), size)
        seen = np.maximum(np.bincount(groups, minlength=size), 1)
        self.state = self.state / 2 + torch.from_numpy(np.sqrt(error / seen))
