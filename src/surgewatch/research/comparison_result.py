"""The result of `compare`."""

import statistics
from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from surgewatch.inputs.tables.notes import Reading
from surgewatch.research.metrics import Confusion

LEAST_ROWS = 50
"""A rate that rests on fewer is withheld."""


@dataclass(frozen=True)
class TrialFacts:
    protocol: str
    case: str
    seed: int
    training_benign: int
    training_attack: int
    test_benign: int
    test_attack: int
    duplicates: float
    """The share of test rows that equal a training row."""


@dataclass(frozen=True)
class Run:
    method: str
    protocol: str
    case: str
    seed: int
    confusion: Confusion
    training_seconds: float
    rows_per_second: float
    curves: dict[str, list[list[float]]]
    """By class: recall and precision. Under "roc": false alarm rate and recall."""
    calibration: list[list[float]]
    """Mean probability, share of attacks, and rows."""
    areas: dict[str, float | None]

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Run:
        return replace(cls(**fields), confusion=Confusion(**fields["confusion"]))

    def figures(self) -> dict[str, float | None]:
        benign, attack = self.confusion.benign, self.confusion.attack
        has_benign, has_attack = (each.rows >= LEAST_ROWS for each in (benign, attack))
        rows = benign.rows + attack.rows
        misjudged = sum(abs(said - true) * count for said, true, count in self.calibration)
        figures: dict[str, float | None] = {}
        for name, own, is_enough in (
            ("benign", benign, has_benign),
            ("attack", attack, has_attack),
        ):
            figures[f"{name}_precision"] = own.precision if has_benign and has_attack else None
            figures[f"{name}_recall"] = own.recall if is_enough else None
            figures[f"{name}_f1"] = own.f1 if has_benign and has_attack else None
        false_alarms = self.confusion.fp / benign.rows if has_benign else None
        misses = self.confusion.fn / attack.rows if has_attack else None
        for name, area in self.areas.items():
            figures[name] = area if has_benign and has_attack else None
        return figures | {
            "false_alarm_rate": false_alarms,
            "balanced_error": None
            if false_alarms is None or misses is None
            else (false_alarms + misses) / 2,
            "calibration_error": misjudged / rows if rows >= LEAST_ROWS else None,
            "training_seconds": self.training_seconds,
            "rows_per_second": self.rows_per_second,
        }


@dataclass(frozen=True)
class Spread:
    mean: float
    least: float
    most: float


@dataclass(frozen=True)
class Comparison:
    titles: dict[str, str]
    """Of the methods."""
    trials: list[TrialFacts]
    runs: list[Run]
    reading: Reading

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(trial.protocol for trial in self.trials))

    def runs_of(self, protocol: str, method: str) -> list[Run]:
        return [run for run in self.runs if (run.protocol, run.method) == (protocol, method)]

    def frame(self) -> pl.DataFrame:
        """A row for each run."""
        named = ("method", "protocol", "case", "seed")
        rows = [
            {name: getattr(run, name) for name in named} | asdict(run.confusion) | run.figures()
            for run in self.runs
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def summary(self, protocol: str, method: str) -> dict[str, Spread | None]:
        """Over the runs in which a figure was not withheld."""
        figures = [run.figures() for run in self.runs_of(protocol, method)]
        known = {
            name: [v for each in figures if (v := each[name]) is not None] for name in figures[0]
        }
        return {
            name: Spread(statistics.fmean(values), min(values), max(values)) if values else None
            for name, values in known.items()
        }

    def findings(self, protocol: str) -> list[str]:
        """On temporal context. A difference counts only if it has the same sign in every trial."""
        found = []
        for whole, ablated, what in _CONTEXT_TESTS:
            errors = [
                [run.figures()["balanced_error"] for run in self.runs_of(protocol, method)]
                for method in (whole, ablated)
            ]
            pairs = [
                (a, b) for a, b in zip(*errors, strict=False) if a is not None and b is not None
            ]
            if not pairs:
                continue
            effect = "makes no consistent difference"
            if len(pairs) < 2:
                effect = "cannot be judged from one trial"
            elif all(a < b for a, b in pairs) or all(a > b for a, b in pairs):
                effect = "helps" if pairs[0][0] < pairs[0][1] else "hurts"
            with_it, without = (statistics.fmean(each) for each in zip(*pairs, strict=True))
            found.append(
                f"{what} {effect}: balanced error {with_it:.2%} with it, {without:.2%} without."
            )
        return found

    def as_dict(self) -> dict[str, Any]:
        def summary(protocol: str, method: str) -> dict[str, Any]:
            return {k: v and asdict(v) for k, v in self.summary(protocol, method).items()}

        return {
            "summary": {p: {m: summary(p, m) for m in self.titles} for p in self.protocols},
            "findings": {protocol: self.findings(protocol) for protocol in self.protocols},
            "trials": [asdict(trial) for trial in self.trials],
            "runs": [asdict(run) | run.figures() for run in self.runs],
            "reading": self.reading.as_dict(),
        }


_CONTEXT_TESTS = (
    ("transformer", "window-1", "In the default recipe, a window of neighbouring rows"),
    ("transformer", "shuffled", "In the default recipe, having the rows in time order"),
    ("transformer", "no-positions", "In the default recipe, knowing the order within a window"),
    ("paper", "paper-window-1", "In the paper's recipe, a window of neighbouring rows"),
    ("paper", "paper-shuffled", "In the paper's recipe, having the rows in time order"),
)
