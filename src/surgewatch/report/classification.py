"""The report of `train` and `evaluate`."""

from dataclasses import asdict
from pathlib import Path

from surgewatch.report.figures import (
    FigureTable,
    encoder_name,
    evaluation_tables,
    ratio,
    training_tables,
)
from surgewatch.report.page import write_page
from surgewatch.research.metrics import Confusion, Evaluation
from surgewatch.research.training_result import Training


def write_evaluation_report(evaluation: Evaluation, model: str, path: Path) -> None:
    _write(path, f"Evaluation of {model}", evaluation, evaluation_tables(evaluation), None)


def write_training_report(training: Training, model: str, path: Path) -> None:
    _write(path, f"Training of {model}", training.test, training_tables(training), training)


def _write(
    path: Path, title: str, result: Evaluation, tables: list[FigureTable], training: Training | None
) -> None:
    methods: dict[str, Confusion] = {encoder_name(result.encoder): result}
    if training and training.naive_bayes:
        methods["Naive Bayes"] = training.naive_bayes
    charts = {
        "methods": [{"name": name, **Confusion.as_dict(c)} for name, c in methods.items()],
        "labels": [label.as_dict() for label in result.labels if label.recall is not None],
        "roc": result.curves.drawn("false_alarm_rate", "recall"),
        "precision": result.curves.drawn("recall", "precision"),
        "history": [asdict(epoch) for epoch in training.history] if training else [],
    }
    write_page(
        "classification.html",
        path,
        title=title,
        result=result,
        tables=tables,
        training=training,
        charts=charts,
        ratio=ratio,
    )
