"""Random choices of parameters."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

# In every decade, the values from 2 to 3.2 are kept out of training, to test on.
_HELD_OUT = (0.3, 0.5)
_TRIES = 50


class RandomSource:
    def __init__(self, seed: int | list[int], held_out: bool | None = None) -> None:
        """`held_out` keeps every `scale` inside (True) or outside (False) the held-out ranges."""
        self.rng = np.random.default_rng(seed)
        self._held_out = held_out

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return self.rng.uniform(low, high)

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        for _ in range(_TRIES):
            exponent = self.between(math.log10(low), math.log10(max(low, high)))
            if self._held_out in (None, _HELD_OUT[0] <= exponent % 1 < _HELD_OUT[1]):
                break
        return float(10**exponent)

    def count(self, low: int, high: int) -> int:
        return min(int(self.scale(low, high + 1)), high)

    def pick[Choice](self, *choices: Choice) -> Choice:
        return choices[self.rng.integers(len(choices))]

    def weighted[Choice](self, weights: Mapping[Choice, float]) -> Choice:
        edges = np.cumsum(list(weights.values()))
        return list(weights)[np.searchsorted(edges, self.between(0, edges[-1]))]

    def share(self, most: float) -> float:
        """Often none, and otherwise usually small."""
        return most * self.rng.random() ** 2 * self.chance(0.7)

    def which(self, count: int, share: float) -> NDArray[np.bool_]:
        return self.rng.random(count) < share

    def around(
        self, count: int, median: float | NDArray[np.float64], spread: float = 1
    ) -> NDArray[np.float64]:
        deviations = self.rng.standard_normal(count).clip(-2.5, 2.5)
        return np.asarray(median * np.exp(spread * deviations))
