"""The traffic model: is this target under attack now, and by which of its flows?"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError
from surgewatch.core.files import StrPath
from surgewatch.core.model_file import BUNDLED, read_model
from surgewatch.detection.feature_table import FEATURE_NAMES

log = logging.getLogger(__name__)

TRAFFIC_KIND = "traffic"
SIMULATION = "simulation"
"""Among a model's sources."""
_WINDOWS_PER_RUN = 32


class Classifier(Protocol):
    ordinary: NDArray[np.float32]
    """The mean features of legitimate flows."""

    def log_odds(self, windows: NDArray[np.float32]) -> NDArray[np.float32]:
        """[windows, positions]: of an attack on the target, then of each flow being part of it."""
        ...


class FixedVerdict:
    """The same log-odds for every window and sample."""

    ordinary = np.zeros(len(FEATURE_NAMES), np.float32)

    def __init__(self, log_odds: float) -> None:
        self._log_odds = log_odds

    def log_odds(self, windows: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.full(windows.shape[:2], self._log_odds, np.float32)


class TrafficModel:
    def __init__(
        self, path: StrPath | None = None, features: Sequence[str] = FEATURE_NAMES
    ) -> None:
        self.file = read_model(
            BUNDLED / "traffic.onnx" if path is None else Path(path), TRAFFIC_KIND
        )
        with self.file.on_trial():
            own = self.file.description["features"]
            if not set(own) <= set(features):
                raise InputError(
                    f"{self.file.name}: the model needs other features than surgewatch has"
                )
            # An older model knows fewer.
            columns = [features.index(name) for name in own]
            self._columns = None if own == list(features) else columns
            self.ordinary = np.zeros(len(features), np.float32)
            self.ordinary[columns] = self.file.description["ordinary"]
            self.sources = list(self.file.description.get("provenance", {}).get("sources", []))
            if not np.isfinite(self.log_odds(self.ordinary[None, None])).all():
                raise ValueError("it gives no verdict")
        if self.sources == [SIMULATION]:
            log.warning(
                "%s was trained on simulation alone, and on no real traffic.", self.file.name
            )

    def log_odds(self, windows: NDArray[np.float32]) -> NDArray[np.float32]:
        windows = windows if self._columns is None else windows.take(self._columns, axis=2)
        starts = range(0, len(windows), _WINDOWS_PER_RUN)
        runs = [windows[at : at + _WINDOWS_PER_RUN] for at in starts]
        chances = np.concatenate([self.file.run(each) for each in runs])
        chances = chances.clip(1e-6, 1 - 1e-6)
        return np.asarray(np.log(chances / (1 - chances)), np.float32)
