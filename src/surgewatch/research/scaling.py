"""How much each training row counts, and the scaling that follows from that."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError
from surgewatch.research.dataset import Rows
from surgewatch.research.encoding import Encoding, tamed
from surgewatch.research.value_file import blocks_of
from surgewatch.training.hyperparameters import FREQUENCIES, PERIODIC_FEATURES, Hyperparameters

Weights = NDArray[np.float64]


def twins_of(rows: Rows, used: list[int] | slice = slice(None)) -> NDArray[np.intp]:
    """Equal rows get equal numbers."""
    return np.unique(rows.fingerprints(used) + rows.is_attack, return_inverse=True)[1]


def balanced_weights(is_attack: NDArray[np.bool_], twins: NDArray[np.intp]) -> Weights:
    """Each class gets half. A flood repeats one row endlessly, so n twins count as sqrt(n)."""
    return halves(is_attack, 1 / np.sqrt(np.bincount(twins)[twins], dtype=np.float64))


def halves(is_attack: NDArray[np.bool_], weights: Weights) -> Weights:
    return weights / (2 * np.bincount(is_attack, weights)[is_attack.astype(np.intp)])


def fit_encoding(
    training: Rows, twins: NDArray[np.intp], features: Sequence[str], settings: Hyperparameters
) -> Encoding:
    compress = settings["compress"]
    if compress:
        weights = balanced_weights(training.is_attack, twins)
    else:
        weights = ~training.is_attack / np.sum(~training.is_attack)  # the paper's equation (1)
    # Sums are taken around one of the rows, so that a constant column has a spread of exactly 0.
    origin = tamed(training[weights.argmax(0, keepdims=True)].columns(), features, compress)[0]
    sums, squares = np.zeros((2, len(features)))
    for block, values in blocks_of(training.values):
        for at, column in enumerate(tamed(values, features, compress).T):
            offsets = column - np.float64(origin[at])
            sums[at] += weights[block] @ offsets
            squares[at] += weights[block] @ offsets**2
    spread = np.sqrt((squares - sums**2).clip(0))
    # A column that never varied would keep its random weights, and add noise where it does.
    used = (spread > 0) | (not compress)
    if not used.any():
        raise InputError("all training rows hold the same values")
    mean, scale = (origin + sums)[used].tolist(), np.where(spread, spread, 1)[used].tolist()
    columns = np.array(features)[used].tolist()
    periodic = [name for name in PERIODIC_FEATURES if settings["periodic"] and name in columns]
    return Encoding(columns, settings["compress"], mean, scale, periodic, FREQUENCIES)
