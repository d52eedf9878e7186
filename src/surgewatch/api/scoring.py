"""`score` and `evaluate`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from surgewatch.columns import IDENTIFIERS, LABEL, PORTS, PROTOCOL
from surgewatch.files import StrPath, check_output
from surgewatch.model.metrics import Evaluation, Tally
from surgewatch.model.table_model import THRESHOLD, Probabilities, TableModel
from surgewatch.progress import Progress
from surgewatch.tables.labels import Labels
from surgewatch.tables.notes import LINE, Reading
from surgewatch.tables.reader import TableInputs, Tables
from surgewatch.tables.stream import FrameStream
from surgewatch.tables.text_numbers import protocol_number


@dataclass
class Scoring:
    reading: Reading
    flagged: int = 0


def score(
    tables: TableInputs, *, model: StrPath | None = None, progress: Progress | None = None
) -> FrameStream[Scoring]:
    """A verdict for every flow, in input order.

    The frames hold the identifying columns and the label that the input has, under the input's
    own names, then `attack_probability`, `prediction`, and the `file` and `line` of the flow.
    """
    table_model = TableModel.load(model)
    source = Tables(tables, table_model.encoding.required, progress)
    notes = Scoring(source.reading)
    return FrameStream(_scores(source, table_model, notes), notes, _inputs(source, model))


def _scores(source: Tables, model: TableModel, notes: Scoring) -> Iterator[pl.DataFrame]:
    shown = {n: source.spellings[n] for n in (*IDENTIFIERS, LABEL) if n in source.spellings}
    for name, frame, probabilities in _verdicts(source, model):
        flagged = probabilities >= THRESHOLD
        notes.flagged += int(flagged.sum())
        yield frame.select(
            *(_identifier(column, frame).alias(spelling) for column, spelling in shown.items()),
            attack_probability=pl.Series(probabilities),
            prediction=pl.Series(flagged, dtype=pl.Int8),
            file=pl.lit(name),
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
    report: StrPath | None = None,
    benign_labels: Sequence[str] = (),
    attack_labels: Sequence[str] = (),
    progress: Progress | None = None,
) -> Evaluation:
    """Compare the verdicts that `score` gives with the tables' labels."""
    table_model = TableModel.load(model)
    source = Tables(tables, [*table_model.encoding.required, LABEL], progress)
    if report is not None:
        check_output(Path(report), _inputs(source, model))
    labels = Labels(benign_labels, attack_labels)
    tally = Tally(labels)
    for name, frame, probabilities in _verdicts(source, table_model):
        tally.add(labels.encode(frame[LABEL], name), probabilities >= THRESHOLD)
    labels.check()
    labels.log_mapping()
    evaluation = tally.evaluation(source.reading)
    if report is not None:
        from surgewatch.report.classification import write_evaluation_report

        title = "the bundled table model" if model is None else Path(model).name
        write_evaluation_report(evaluation, title, Path(report))
    return evaluation


def _verdicts(
    source: Tables, model: TableModel
) -> Iterator[tuple[str, pl.DataFrame, Probabilities]]:
    """Windows never span two tables, so a table's verdicts do not depend on the others."""
    for table in source:
        for frame, probabilities in model.score(table.batches):
            yield table.notes.name, frame, probabilities
    source.reading.log_counts()
    model.remark_on_dialects(source.reading)


def _inputs(source: Tables, model: StrPath | None) -> list[Path]:
    return source.paths if model is None else [*source.paths, Path(model)]
