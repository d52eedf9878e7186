"""How much each training row counts, and the scaling that follows from that."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from surgewatch.errors import InputError
from surgewatch.learning.dataset import Rows, fingerprints
from surgewatch.learning.settings import FREQUENCIES, PERIODIC_FEATURES, Settings
from surgewatch.model.encoding import Encoding, tamed

Weights = NDArray[np.float64]


def twins_of(rows: Rows) -> NDArray[np.intp]:
    """Equal rows get equal numbers."""
    return np.unique(fingerprints(rows.values) + rows.is_attack, return_inverse=True)[1]


def balanced_weights(is_attack: NDArray[np.bool_], twins: NDArray[np.intp]) -> Weights:
    """Each class gets half. A flood repeats one row endlessly, so n twins count as sqrt(n)."""
    return halves(is_attack, 1 / np.sqrt(np.bincount(twins)[twins], dtype=np.float64))


def halves(is_attack: NDArray[np.bool_], weights: Weights) -> Weights:
    return weights / (2 * np.bincount(is_attack, weights)[is_attack.astype(np.intp)])


def fit_encoding(
    training: Rows, twins: NDArray[np.intp], features: Sequence[str], settings: Settings
) -> Encoding:
    values = tamed(training.values, features, settings["compress"])
    if settings["compress"]:
        weights = balanced_weights(training.is_attack, twins)
        # A column that never varied would keep its random weights, and add noise where it does.
        used = np.ptp(values, axis=0) > 0
    else:
        weights = ~training.is_attack / np.sum(~training.is_attack)  # the paper's equation (1)
        used = np.ones(len(features), bool)
    if not used.any():
        raise InputError("all training rows hold the same values")
    mean, scale = [], []
    for column in values.T[used]:
        mean.append(float(weights @ column))
        constant = np.ptp(column[weights > 0]) == 0
        scale.append(1.0 if constant else float(np.sqrt(weights @ (column - mean[-1]) ** 2)))
    columns = np.array(features)[used].tolist()
    periodic = [name for name in PERIODIC_FEATURES if settings["periodic"] and name in columns]
    return Encoding(columns, settings["compress"], mean, scale, periodic, FREQUENCIES)
