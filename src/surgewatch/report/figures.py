"""The tables of figures that the terminal and the HTML report both show."""

from dataclasses import dataclass

from surgewatch.inputs.tables.labels import Kind
from surgewatch.research.metrics import Confusion, Evaluation
from surgewatch.research.training_result import Training

# Table 14 of the paper: precision, recall and F1 of each class, and accuracy.
_PAPER = {"Benign": (0.9723, 0.9964, 0.9842), "Attack": (1.0, 1.0, 1.0)}
_PAPER_ACCURACY = 0.9999
_KINDS = {Kind.BENIGN: "benign", Kind.ATTACK: "attack", Kind.LEFT_OUT: "left out"}


@dataclass(frozen=True)
class FigureTable:
    title: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int


def encoder_name(encoder: str) -> str:
    return {"transformer": "Transformer", "own": "Your encoder"}.get(encoder, encoder.upper())


def ratio(value: float | None) -> str:
    """Four places, and never 1.0000 for a result with errors."""
    if value is None:
        return "-"
    return f"{1 if value == 1 else min(value, 0.9999):.4f}"


def _class_rows(name: str, confusion: Confusion) -> list[list[str]]:
    return [
        [
            title,
            label,
            *map(ratio, (figures.precision, figures.recall, figures.f1)),
            accuracy,
            f"{wrong:,} of {figures.rows:,}",
        ]
        for title, label, figures, accuracy, wrong in (
            (name, "Benign", confusion.benign, ratio(confusion.accuracy), confusion.fp),
            ("", "Attack", confusion.attack, "", confusion.fn),
        )
    ]


def _classes(title: str, rows: list[list[str]]) -> FigureTable:
    headings = ["", "Class", "Precision", "Recall", "F1", "Accuracy", "Wrong"]
    return FigureTable(title, headings, rows, text_columns=2)


def _labels(evaluation: Evaluation) -> FigureTable:
    rows = [
        [r.label, _KINDS[r.kind], f"{r.tested:,}", f"{r.flagged:,}", ratio(r.recall)]
        for r in evaluation.labels
        if r.tested
    ]
    return FigureTable("By label", ["Label", "Read as", "Rows", "Flagged", "Recall"], rows, 2)


def _more(evaluation: Evaluation) -> list[FigureTable]:
    areas = [ratio(evaluation.roc_auc), ratio(evaluation.average_precision)]
    headings = ["Area under ROC", "Average precision"]
    return [_labels(evaluation), FigureTable("Over all thresholds", headings, [areas], 0)]


def evaluation_tables(evaluation: Evaluation) -> list[FigureTable]:
    return [
        _classes("By class", _class_rows(encoder_name(evaluation.encoder), evaluation)),
        *_more(evaluation),
    ]


def training_tables(training: Training) -> list[FigureTable]:
    if training.test.accuracy is None:
        return []
    rows = [
        *_class_rows(encoder_name(training.test.encoder), training.test),
        *_class_rows("  on unseen rows", training.unseen),
        *(_class_rows("  by its own windows", training.windows) if training.windows else []),
        *(_class_rows("Naive Bayes", training.naive_bayes) if training.naive_bayes else []),
        ["The paper, on all", "Benign", *map(ratio, _PAPER["Benign"]), ratio(_PAPER_ACCURACY), ""],
        ["of CIC-DDoS2019", "Attack", *map(ratio, _PAPER["Attack"]), "", ""],
    ]
    title = "The test rows, beside the paper's Table 14 (unseen: equal to no training row)"
    return [_classes(title, rows), *_more(training.test)]
