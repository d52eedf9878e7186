"""ROC and precision-recall curves, from counts in fixed bins, so that any number of rows fits."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_WIDEST_LOG_ODDS = 32
_BINS = 1 << 14
_DRAWN_POINTS = 80


class Curves:
    def __init__(self) -> None:
        self._counts = np.zeros((_BINS, 2), np.int64)
        """Benign and attack rows, by rising log-odds."""

    def add(self, is_attack: NDArray[np.bool_], probabilities: NDArray[np.floating]) -> Curves:
        chances = probabilities.astype(float)
        with np.errstate(divide="ignore"):
            log_odds = np.log(chances) - np.log1p(-chances)
        bins = ((log_odds / _WIDEST_LOG_ODDS + 1) * _BINS / 2).clip(0, _BINS - 1).astype(np.intp)
        self._counts += np.bincount(2 * bins + is_attack, minlength=2 * _BINS).reshape(-1, 2)
        return self

    def frame(self) -> pl.DataFrame:
        """A row for each threshold, the highest first. It is empty without both classes."""
        used = np.flatnonzero(self._counts.any(axis=1) & self._counts.any(axis=0).all())[::-1]
        false, true = self._counts[used].cumsum(axis=0).T
        benign, attacks = self._counts.sum(axis=0)
        threshold = 1 / (1 + np.exp(-(2 * used / _BINS - 1) * _WIDEST_LOG_ODDS))
        return pl.DataFrame(
            {
                "threshold": threshold * (used > 0),
                "false_alarm_rate": false / benign,
                "recall": true / attacks,
                "precision": true / (true + false),
            }
        )

    def areas(self) -> dict[str, float | None]:
        """That under the precision-recall curve is the average precision."""
        _, false_alarms, recall, precision = self.frame().to_numpy().T
        if not len(recall):
            return {"roc_auc": None, "average_precision": None}
        return {
            "roc_auc": float(np.trapezoid(np.append(0, recall), np.append(0, false_alarms))),
            "average_precision": float(np.diff(recall, prepend=0) @ precision),
        }

    def drawn(self, *columns: str) -> list[list[float]]:
        """A few points, spread evenly on axes where each further nine or zero gets as much room."""
        points = self.frame().select(columns).to_numpy()
        if not len(points):
            return []
        places = np.log(points + 1e-4) - np.log(1.0001 - points)
        along = np.cumsum(np.abs(np.diff(places, axis=0, prepend=places[:1])).sum(axis=1))
        chosen = np.searchsorted(along, np.linspace(0, along[-1], _DRAWN_POINTS))
        return list(points[np.unique(chosen.clip(0, len(along) - 1))].round(6).tolist())
