"""Batches from stretches of many tables, in turn with those of another sampler.

A lone SYN or datagram is attack or not by the company that it keeps, so these rows stay in order.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from surgewatch.research.dataset import Stretch
from surgewatch.research.encoding import KEY, Encoding
from surgewatch.training.fit import Batch, BatchSampler, best_device
from surgewatch.training.hyperparameters import UNLABELLED, Hyperparameters

_SHORT_SHARE = 0.12
_HARD_SHARE = 0.4
_LEAST_COMPANY = 8
# Floods are far rarer on a real network than in these stretches.
_ATTACK_WEIGHT = 0.55


class WithStretches:
    def __init__(
        self,
        others: BatchSampler,
        stretches: Sequence[Stretch],
        encoding: Encoding,
        settings: Hyperparameters,
    ) -> None:
        self._others, self._settings = others, settings
        self.steps, self.position_weights = 2 * others.steps, others.position_weights
        self._inputs = torch.from_numpy(
            np.ascontiguousarray(encoding.encode(np.concatenate([s.values for s in stretches])))
        ).to(best_device())
        self._keys = self._inputs[:, len(encoding.columns) - 1] * (KEY in encoding.columns)
        labels = np.concatenate([each.is_attack for each in stretches])
        self._labels = torch.from_numpy(labels).long().to(best_device())
        self._sizes = np.array([len(each.values) for each in stretches])
        self._weights = np.array([each.weight for each in stretches])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._difficulty = np.full(len(stretches), 0.1)
        self._drawn: list[np.ndarray] = []
        """The stretch of each verdict, or -1 for the others'."""

    @property
    def state(self) -> Tensor:
        return torch.cat([torch.from_numpy(self._difficulty), self._others.state])

    @state.setter
    def state(self, state: Tensor) -> None:
        self._difficulty = state[: len(self._sizes)].numpy()
        self._others.state = state[len(self._sizes) :]

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        even = np.sqrt(self._sizes) * self._weights
        hard = even * (self._difficulty + 1e-6)
        chances = (1 - _HARD_SHARE) * even / even.sum() + _HARD_SHARE * hard / hard.sum()
        self._drawn = []
        for windows, labels in self._others.batches(rng):
            self._drawn.append(np.full(len(labels), -1))
            yield windows, labels
            yield self._draw(rng, chances)

    def _draw(self, rng: np.random.Generator, chances: np.ndarray) -> Batch:
        length = min(self._settings["window"], int(self._sizes.max()))
        if rng.random() < _SHORT_SHARE and not self._settings["pooled"]:
            length = round(length ** rng.random())
        chances = chances * (self._sizes >= length)
        chosen = rng.choice(len(chances), self._settings["batch_size"], p=chances / chances.sum())
        firsts = self._starts[chosen] + rng.integers(self._sizes[chosen] - length + 1)
        rows = torch.from_numpy(firsts[:, None] + np.arange(length)).to(best_device())
        judged = rows[:, -1:] if self._settings["pooled"] else rows
        self._drawn.append(np.repeat(chosen, judged.shape[1]))
        labels = self._labels[judged]
        # A flood's row among few of its kind is no different from a stray packet.
        keys, is_attack = self._keys[rows], self._labels[rows] == 1
        company = ((self._keys[judged][..., None] == keys[:, None]) & is_attack[:, None]).sum(dim=2)
        is_lone = company < _LEAST_COMPANY
        is_spared = torch.from_numpy(rng.random((len(rows), 1)) > _ATTACK_WEIGHT).to(best_device())
        labels = labels.masked_fill((labels == 1) & (is_lone | is_spared), UNLABELLED)
        return self._inputs[rows], labels.flatten()

    def learn(self, losses: Tensor) -> None:
        drawn, size = np.concatenate(self._drawn), len(self._sizes)
        self._others.learn(losses[torch.from_numpy(drawn < 0)])
        own, errors = drawn[drawn >= 0], 1 - np.exp(-losses.numpy()[drawn >= 0])
        seen = np.bincount(own, minlength=size)
        mean = np.bincount(own, errors, size) / np.maximum(seen, 1)
        self._difficulty = np.where(seen > 0, np.minimum(mean, 0.2), self._difficulty)

    def validation_batches(self) -> Iterator[Batch]:
        return self._others.validation_batches()
