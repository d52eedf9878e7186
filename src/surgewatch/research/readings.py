"""What the paper leaves open about its windows: how they are cut, labelled and spaced."""

from dataclasses import replace

import numpy as np

from surgewatch.research.dataset import Rows
from surgewatch.training.hyperparameters import Hyperparameters


def with_window_labels(rows: Rows, settings: Hyperparameters) -> Rows:
    """Each row gets the class of the window that ends at it."""
    if settings["window_label"] == "last" or not len(rows):
        return rows
    window = settings["window"]
    padded = np.concatenate([np.repeat(rows.is_attack[:1], window), rows.is_attack])
    sums = np.cumsum(padded)
    attacks = sums[window:] - sums[:-window]
    least = 1 if settings["window_label"] == "any" else window / 2
    return replace(rows, is_attack=attacks >= least)


def is_plain_reading(settings: Hyperparameters) -> bool:
    """Then a figure for its windows is the same as that for the rows."""
    is_by_row = (settings["window_label"], settings["stride"]) == ("last", 1)
    return is_by_row and settings["row_order"] != "label"
