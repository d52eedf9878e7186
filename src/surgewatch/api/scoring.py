"""`score` and `evaluate`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from surgewatch.core.columns import IDENTIFIERS, LABEL, PORTS, PROTOCOL
from surgewatch.core.files import StrPath, check_output
from surgewatch.core.progress import Progress
from surgewatch.inputs.tables.frames import TableInputs
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.notes import LINE, Reading
from surgewatch.inputs.tables.reader import Table, Tables
from surgewatch.inputs.tables.text_numbers import protocol_number
from surgewatch.research.frame_stream import FrameStream
from surgewatch.research.metrics import Evaluation, LabelCounter
from surgewatch.research.table_model import THRESHOLD, Probabilities, TableModel
from surgewatch.training.hyperparameters import check_threshold


@dataclass
class Scoring:
    reading: Reading
    flagged: int = 0


def score(
    tables: TableInputs,
    *,
    model: StrPath | None = None,
    threshold: float = THRESHOLD,
    ray: str | None = None,
    progress: Progress | None = None,
) -> FrameStream[Scoring]:
    """A verdict for every flow, in input order.

    The frames hold the identifying columns and the label that the input has, under the input's
    own names, then `attack_probability`, `prediction`, and the `file` and `line` of the flow.
    `ray` is the address of a cluster to spread the files over, or "local".
    """
    check_threshold(threshold)
    table_model = TableModel.load(model)
    source = Tables(tables, table_model.encoding.required, progress)
    notes = Scoring(source.reading)
    return FrameStream(
        _scores(source, table_model, threshold, notes, ray), notes, _inputs(source, model)
    )


def _scores(
    source: Tables, model: TableModel, threshold: float, notes: Scoring, ray: str | None
) -> Iterator[pl.DataFrame]:
    shown = {n: source.spellings[n] for n in (*IDENTIFIERS, LABEL) if n in source.spellings}
    for frame in source.through(partial(_scored, model, threshold, shown), ray):
        notes.flagged += int(frame["prediction"].sum())
        yield frame
    source.reading.log_counts()
    model.remark_on_dialects(source.reading)


def _verdicts(
    model: TableModel, tables: Iterable[Table]
) -> Iterator[tuple[pl.DataFrame, Probabilities]]:
    """The next table is read while one is scored, so each frame bears its table's name."""
    return model.score(
        (frame.with_columns(file=pl.lit(table.notes.name)) for frame in table.batches)
        for table in tables
    )


def _scored(
    model: TableModel, threshold: float, shown: dict[str, str], tables: Iterable[Table]
) -> Iterator[pl.DataFrame]:
    for frame, probabilities in _verdicts(model, tables):
        yield frame.select(
            *(_identifier(column, frame).alias(spelling) for column, spelling in shown.items()),
            attack_probability=pl.Series(probabilities),
            prediction=pl.Series(probabilities >= threshold, dtype=pl.Int8),
            file="file",
            line=LINE,
        )


def _identifier(column: str, frame: pl.DataFrame) -> pl.Expr:
    value = pl.col(column) if column in frame.columns else pl.lit(None, pl.String)
    if column == PROTOCOL:
        return protocol_number(value)
    return value.cast(pl.Int32, strict=False) if column in PORTS else value


def evaluate(
    tables: TableInputs,
    *,
    model: StrPath | None = None,
    threshold: float = THRESHOLD,
    label: str | None = None,
    report: StrPath | None = None,
    benign_labels: Sequence[str] = (),
    attack_labels: Sequence[str] = (),
    progress: Progress | None = None,
) -> Evaluation:
    """Compare the verdicts that `score` gives with the tables' labels."""
    check_threshold(threshold)
    table_model = TableModel.load(model)
    source = Tables(tables, [*table_model.encoding.required, LABEL], progress, label)
    if report is not None:
        check_output(Path(report), _inputs(source, model))
    labels = Labels(benign_labels, attack_labels)
    counter = LabelCounter(labels, threshold)
    for frame, probabilities in _verdicts(table_model, source):
        counter.add(labels.encode(frame[LABEL], frame["file"][0]), probabilities)
    source.reading.log_counts()
    table_model.remark_on_dialects(source.reading)
    labels.check()
    labels.log_mapping()
    evaluation = counter.evaluation(source.reading, table_model.encoder)
    if report is not None:
        from surgewatch.report.classification import write_evaluation_report

        title = "the bundled table model" if model is None else Path(model).name
        write_evaluation_report(evaluation, title, Path(report))
    return evaluation


def _inputs(source: Tables, model: StrPath | None) -> list[Path]:
    return source.paths if model is None else [*source.paths, Path(model)]
