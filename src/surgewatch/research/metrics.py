"""How verdicts compare with labels. Attack is the positive class."""

from dataclasses import asdict, dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.inputs.tables.labels import Kind, LabelCount, Labels
from surgewatch.inputs.tables.notes import Reading
from surgewatch.research.curves import Curves

_ROWS_FOR_A_CHANGE = 100


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


@dataclass(frozen=True)
class ClassFigures:
    """A figure that rests on no rows is None."""

    precision: float | None
    recall: float | None
    f1: float | None
    rows: int


def _figures(hits: int, wrongly_claimed: int, missed: int) -> ClassFigures:
    return ClassFigures(
        precision=_ratio(hits, hits + wrongly_claimed),
        recall=_ratio(hits, hits + missed),
        f1=_ratio(2 * hits, 2 * hits + wrongly_claimed + missed),
        rows=hits + missed,
    )


@dataclass(frozen=True)
class Confusion:
    tp: int
    fp: int
    tn: int
    fn: int

    @staticmethod
    def of(is_attack: NDArray[np.bool_], flagged: NDArray[np.bool_]) -> Confusion:
        tn, fp, fn, tp = np.bincount(2 * is_attack + flagged, minlength=4).tolist()
        return Confusion(tp, fp, tn, fn)

    @property
    def accuracy(self) -> float | None:
        return _ratio(self.tp + self.tn, self.tp + self.fp + self.tn + self.fn)

    @property
    def benign(self) -> ClassFigures:
        return _figures(self.tn, self.fn, self.fp)

    @property
    def attack(self) -> ClassFigures:
        return _figures(self.tp, self.fp, self.fn)

    def as_dict(self) -> dict[str, object]:
        counts = {"tp": self.tp, "fp": self.fp, "tn": self.tn, "fn": self.fn}
        classes = {"benign": asdict(self.benign), "attack": asdict(self.attack)}
        return {**counts, "accuracy": self.accuracy, **classes}


@dataclass(frozen=True)
class LabelResult(LabelCount):
    tested: int
    flagged: int

    @property
    def recall(self) -> float | None:
        if self.kind == Kind.LEFT_OUT:
            return None
        right = self.flagged if self.kind == Kind.ATTACK else self.tested - self.flagged
        return _ratio(right, self.tested)

    def as_dict(self) -> dict[str, object]:
        return {**asdict(self), "kind": self.kind.name.lower(), "recall": self.recall}


@dataclass(frozen=True)
class Evaluation(Confusion):
    labels: list[LabelResult]
    reading: Reading
    curves: Curves = field(repr=False, compare=False)
    threshold: float
    encoder: str

    @property
    def roc_auc(self) -> float | None:
        return self.curves.areas()["roc_auc"]

    @property
    def average_precision(self) -> float | None:
        return self.curves.areas()["average_precision"]

    def frame(self) -> pl.DataFrame:
        """A row for each label."""
        return pl.DataFrame([label.as_dict() for label in self.labels])

    def as_dict(self) -> dict[str, object]:
        labels = [label.as_dict() for label in self.labels]
        own = {"threshold": self.threshold, "labels": labels, "reading": self.reading.as_dict()}
        return {**super().as_dict(), **self.curves.areas(), **own}


@dataclass
class LabelCounter:
    """Verdicts counted by label, batch after batch."""

    labels: Labels
    threshold: float
    _curves: Curves = field(default_factory=Curves)
    _verdicts: dict[str, list[int]] = field(default_factory=dict)
    _changes: int = 0
    """Of the class, from one row to the next."""

    def add(self, codes: NDArray[np.int32], probabilities: NDArray[np.float32]) -> None:
        kinds, flagged = self.labels.kinds(codes), probabilities >= self.threshold
        is_counted = kinds != Kind.LEFT_OUT
        self._curves.add(kinds[is_counted] == Kind.ATTACK, probabilities[is_counted])
        self._changes += int(np.count_nonzero(np.diff(kinds[is_counted])))
        counts = np.bincount(2 * codes + flagged, minlength=2 * len(self.labels.names))
        for name, (passed, hits) in zip(self.labels.names, counts.reshape(-1, 2), strict=True):
            total = self._verdicts.setdefault(name, [0, 0])
            total[0] += int(passed + hits)
            total[1] += int(hits)

    def evaluation(self, reading: Reading, encoder: str) -> Evaluation:
        results = [
            LabelResult(c.label, c.kind, c.rows, *self._verdicts.get(c.label, [0, 0]))
            for c in self.labels.counts()
        ]

        def totals(kind: Kind) -> tuple[int, int]:
            flagged = sum(result.flagged for result in results if result.kind == kind)
            return flagged, sum(r.tested for r in results if r.kind == kind) - flagged

        (tp, fn), (fp, tn) = totals(Kind.ATTACK), totals(Kind.BENIGN)
        if min(tp + fn, fp + tn) > _ROWS_FOR_A_CHANGE * (self._changes + 1):
            reading.remark(
                "The rows stand nearly sorted by class, and a verdict leans on a row's neighbours. "
                "So these figures may be better than on mixed traffic."
            )
        return Evaluation(tp, fp, tn, fn, results, reading, self._curves, self.threshold, encoder)
