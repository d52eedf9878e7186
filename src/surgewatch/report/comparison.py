"""The tables and the report of `compare`."""

from pathlib import Path

from surgewatch.report.figures import FigureTable, ratio
from surgewatch.report.page import write_page
from surgewatch.research.comparison_result import LEAST_ROWS, Comparison, Spread

_PROTOCOLS = {
    "paper": "The paper's protocol: a random fifth of the rows",
    "time": "A fifth of the blocks of time, with gaps around them",
    "other": "Other tables",
    "leave-out": "Each attack type left out of training in turn",
}
_RATIOS = [
    f"{kind}_{name}" for kind in ("benign", "attack") for name in ("precision", "recall", "f1")
]
_HEADINGS = ["Method", "Benign P", "R", "F1", "Attack P", "R", "F1", "False alarms"]
_HEADINGS += ["Balanced error", "ROC area", "Calibration error", "Training", "Rows/s"]


def _percent(spread: Spread | None, with_range: bool = True) -> str:
    if spread is None:
        return "-"
    if not with_range or spread.least == spread.most:
        return f"{spread.mean:.2%}"
    return f"{spread.mean:.2%} ({100 * spread.least:.2f} to {100 * spread.most:.2f})"


def _methods(comparison: Comparison, protocol: str) -> FigureTable:
    rows = []
    for method, title in comparison.titles.items():
        figures = comparison.summary(protocol, method)
        means = {name: spread.mean if spread else None for name, spread in figures.items()}
        rows.append(
            [
                title,
                *(ratio(means[name]) for name in _RATIOS),
                *(_percent(figures[name]) for name in ("false_alarm_rate", "balanced_error")),
                ratio(means["roc_auc"]),
                _percent(figures["calibration_error"], with_range=False),
                f"{means['training_seconds']:.1f} s",
                f"{means['rows_per_second']:,.0f}",
            ]
        )
    return FigureTable(_PROTOCOLS[protocol], _HEADINGS, rows, text_columns=1)


def _trials(comparison: Comparison, protocol: str) -> FigureTable:
    """An attack that was left out also gets each method's recall."""
    shown = comparison.titles if protocol == "leave-out" else {}
    rows = [
        [
            trial.case or f"seed {trial.seed}",
            f"{trial.training_benign:,} + {trial.training_attack:,}",
            f"{trial.test_benign:,} + {trial.test_attack:,}",
            f"{trial.duplicates:.1%}",
            *(
                ratio(run.figures()["attack_recall"])
                for method in shown
                for run in comparison.runs_of(protocol, method)
                if run.case == trial.case
            ),
        ]
        for trial in comparison.trials
        if trial.protocol == protocol
    ]
    headings = ["Trial", "Training", "Test", "Equal to a training row", *shown.values()]
    title = f"Benign + attack rows (a rate that rests on under {LEAST_ROWS} is withheld)"
    return FigureTable(title, headings, rows, text_columns=1)


def comparison_tables(comparison: Comparison, protocol: str) -> list[FigureTable]:
    return [_methods(comparison, protocol), _trials(comparison, protocol)]


def write_comparison_report(comparison: Comparison, path: Path) -> None:
    protocols = comparison.protocols
    first_runs = {
        protocol: [
            {"name": title, "calibration": run.calibration, **run.curves}
            for method, title in comparison.titles.items()
            for run in comparison.runs_of(protocol, method)[:1]
        ]
        for protocol in protocols
    }
    write_page(
        "comparison.html",
        path,
        title="Comparison of methods",
        comparison=comparison,
        tables={protocol: comparison_tables(comparison, protocol) for protocol in protocols},
        charts=first_runs,
    )
