"""The rows of a table as training windows."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from surgewatch.research.dataset import Rows
from surgewatch.research.encoding import Encoding
from surgewatch.research.scaling import Weights, balanced_weights, halves
from surgewatch.research.table_model import window_ends, windows_ending_at
from surgewatch.research.value_file import BLOCK_ROWS
from surgewatch.training.fit import Batch, best_device
from surgewatch.training.hyperparameters import Hyperparameters

RowWindows = NDArray[np.intp]
"""Row numbers, [windows, positions]."""

# Shares of the mixed windows: rows as they stand in the table, and rows of one class, as in a table
# that is sorted by label. The others mix the classes in any proportion, down to one lone row.
_CONSECUTIVE = 0.2
_ONE_CLASS = 0.2
_MIXTURE = 0.7  # Beta(0.7, 0.7) favours lopsided mixtures
_HARD_SHARE = 0.5
_SHORT_SHARE = 0.05
_MOST_ENCODED_ROWS = 300_000


class Examples:
    """Rows as batches. Few rows are encoded once; of many, those that the next batches need."""

    def __init__(self, rows: Rows, encoding: Encoding, used: list[int], pooled: bool) -> None:
        self.is_attack = rows.is_attack
        self._rows, self._encoding, self._used, self._pooled = rows, encoding, used, pooled
        self._all = self._encoded(rows) if len(rows) <= _MOST_ENCODED_ROWS else None

    def __len__(self) -> int:
        return len(self._rows)

    def _encoded(self, rows: Rows) -> Tensor:
        inputs = self._encoding.encode(rows.columns(self._used))
        return torch.from_numpy(np.ascontiguousarray(inputs)).to(best_device())

    def judged(self, windows: RowWindows) -> NDArray[np.intp]:
        """The rows that get a verdict: a pooled window stands for its last."""
        return (windows[:, -1] if self._pooled else windows).flatten()

    def batches(self, batches: list[RowWindows]) -> Iterator[Batch]:
        if (inputs := self._all) is None:
            needed = np.unique(np.concatenate(batches, axis=None))
            inputs = self._encoded(self._rows[needed])
        for windows in batches:
            places = np.searchsorted(needed, windows) if self._all is None else windows
            labels = torch.from_numpy(self.is_attack[self.judged(windows)]).to(inputs.device)
            yield (
                functional.embedding(torch.from_numpy(places).to(inputs.device), inputs),
                labels.long(),
            )


class SlidingSampler:
    """The paper's windows: one ends at every row."""

    def __init__(self, training: Examples, validation: Examples, settings: Hyperparameters) -> None:
        self.steps = math.ceil(len(training) / settings["stride"] / settings["batch_size"])
        self.state = torch.empty(0)
        self.position_weights = torch.ones(1, device=best_device())
        self._settings, self._training, self._validation = settings, training, validation

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        ends = rng.permutation(np.arange(0, len(self._training), self._settings["stride"]))
        return self._in_batches(self._training, ends, self._settings["batch_size"])

    def learn(self, losses: Tensor) -> None:
        pass

    def validation_batches(self) -> Iterator[Batch]:
        if rows := len(self._validation):
            ends = window_ends(rows, self._settings["window"], self._settings["pooled"])
            yield from self._in_batches(self._validation, ends, 256)

    def _in_batches(self, examples: Examples, ends: NDArray[np.intp], size: int) -> Iterator[Batch]:
        window = self._settings["window"]
        length = window if self._settings["pooled"] else min(window, len(examples))
        at_once = max(BLOCK_ROWS // (size * length), 1) * size
        for start in range(0, len(ends), at_once):
            windows = windows_ending_at(ends[start : start + at_once], length)
            yield from examples.batches(np.split(windows, range(size, len(windows), size)))


class MixedSampler(SlidingSampler):
    """Draws rows by class, rarity and difficulty, and puts them among all kinds of neighbours.

    A network trained on consecutive rows alone learns to copy its neighbours' class. Here it must
    judge each row, and may lean on the window only as far as the window earns it.
    """

    def __init__(
        self,
        training: Examples,
        validation: Examples,
        settings: Hyperparameters,
        twins: NDArray[np.intp],
    ) -> None:
        """`twins` gives equal training rows equal numbers."""
        super().__init__(training, validation, settings)
        self.steps = settings["steps_per_epoch"]
        self.state = torch.zeros(
            int(twins.max()) + 1, dtype=torch.float64
        )  # each twin's difficulty
        self._is_attack, self._twins = training.is_attack, twins
        self._window = min(settings["window"], len(twins))
        self._weights = balanced_weights(training.is_attack, twins)
        self._judged: list[NDArray[np.intp]] = []

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        size, difficulty = self._settings["batch_size"], self.state.numpy() + 1e-6
        weights = _HARD_SHARE * halves(self._is_attack, self._weights * difficulty[self._twins])
        weights += (1 - _HARD_SHARE) * self._weights
        self._judged = []
        at_once = max(4096 // size, 1)
        for done in range(0, self.steps, at_once):
            count = min(at_once, self.steps - done)
            batches = []
            for windows in np.split(self._draw(count * size, weights, rng), count):
                if not self._settings["pooled"] and rng.random() < _SHORT_SHARE:
                    # Tables shorter than a window are scored as they are, without padding.
                    length = round(self._window ** rng.random())
                    windows = windows[:, : self._window // length * length].reshape(-1, length)
                batches.append(windows)
            self._judged += map(self._training.judged, batches)
            yield from self._training.batches(batches)

    def _draw(self, count: int, weights: Weights, rng: np.random.Generator) -> RowWindows:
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
