"""`score`, `evaluate`, `train` and `compare`."""

import logging
from collections.abc import Sequence
from json import dumps
from typing import Literal, Unpack

import surgewatch
from surgewatch.cli.options import (
    AttackLabels,
    BenignLabels,
    Features,
    InputArguments,
    Json,
    LabelColumn,
    Model,
    Output,
    Ray,
    Report,
    Switch,
    Threshold,
    TimeFormat,
)
from surgewatch.cli.terminal import progress_bar, results_alone
from surgewatch.training.hyperparameters import Hyperparameters, Recipe

log = logging.getLogger(__name__)


def score(
    tables: InputArguments,
    /,
    *,
    output: Output,
    model: Model = None,
    threshold: Threshold = 0.5,
    ray: Ray = None,
) -> None:
    """Give every row of flow tables a verdict.

    Args:
        tables: CICFlowMeter tables: CSV or Parquet files, folders, or - for standard input.
        output: The .csv or .parquet file to write.
    """
    with progress_bar("Scoring") as progress, results_alone():
        scores = surgewatch.score(
            tables, model=model, threshold=threshold, ray=ray, progress=progress
        )
        scores.write(output)
    flagged, rows = scores.notes.flagged, scores.notes.reading.rows
    log.info("Wrote %s: %s of %s flows are attacks.", output, f"{flagged:,}", f"{rows:,}")


def evaluate(
    tables: InputArguments,
    /,
    *,
    model: Model = None,
    threshold: Threshold = 0.5,
    label: LabelColumn = None,
    json: Json = False,
    report: Report = None,
    benign_label: BenignLabels = (),
    attack_label: AttackLabels = (),
) -> None:
    """Compare a model's verdicts with the labels of flow tables.

    Args:
        tables: Labelled tables: CSV or Parquet files, folders, or - for standard input.
    """
    with progress_bar("Scoring") as progress:
        evaluation = surgewatch.evaluate(
            tables,
            model=model,
            threshold=threshold,
            label=label,
            report=report,
            benign_labels=benign_label,
            attack_labels=attack_label,
            progress=progress,
        )
    if json:
        print(dumps(evaluation.as_dict()))
    else:
        from surgewatch.cli.figures import show_tables
        from surgewatch.report.figures import evaluation_tables

        show_tables(evaluation_tables(evaluation))


def train(
    tables: InputArguments,
    /,
    *,
    output: Output,
    recipe: Recipe = "default",
    seed: int = 0,
    feature: Features = (),
    label: LabelColumn = None,
    threshold: Threshold = 0.5,
    json: Json = False,
    report: Report = None,
    benign_label: BenignLabels = (),
    attack_label: AttackLabels = (),
    time_format: TimeFormat = None,
    **settings: Unpack[Hyperparameters],
) -> None:
    """Train a table model and test it on held-out rows.

    After an interruption, the same command resumes from the last whole epoch.

    Args:
        tables: Labelled tables: CSV or Parquet files, folders, or - for standard input.
        output: The model file to write.
        recipe: The paper's recipe, or the faster and more accurate default.
        seed: Decides the split and all else that is random; 0 if not given.
    """
    with progress_bar("Training") as progress:
        training = surgewatch.train(
            tables,
            output,
            recipe=recipe,
            seed=seed,
            features=feature,
            label=label,
            threshold=threshold,
            report=report,
            benign_labels=benign_label,
            attack_labels=attack_label,
            time_format=time_format,
            progress=progress,
            **settings,
        )
    log.info("Wrote %s, with the weights of epoch %d.", output, training.kept_epoch)
    if json:
        print(dumps(training.as_dict()))
    else:
        from surgewatch.cli.figures import show_tables
        from surgewatch.report.figures import training_tables

        show_tables(training_tables(training))


def compare(
    tables: InputArguments,
    /,
    *,
    test: InputArguments | None = None,
    protocol: Sequence[Literal["paper", "time", "other", "leave-out"]] = (),
    method: Sequence[str] = (),
    ablations: Switch = False,
    seeds: int = 3,
    max_rows: int = 1_000_000,
    feature: Features = (),
    label: LabelColumn = None,
    threshold: Threshold = 0.5,
    json: Json = False,
    report: Report = None,
    benign_label: BenignLabels = (),
    attack_label: AttackLabels = (),
    time_format: TimeFormat = None,
    **settings: Unpack[Hyperparameters],
) -> None:
    """Train and test several methods on the same splits of flow tables.

    After an interruption, the same command resumes.

    Args:
        tables: Labelled tables: CSV or Parquet files, or folders.
        test: Tables of another day or data set, to test on.
        protocol: How to split; repeatable. Without it: paper and time, or other if --test is given.
        method: always-attack, naive-bayes, svm, random-forest, lightgbm, lstm, gru, cnn-lstm,
            transformer, paper, or one ablation; repeatable. All ten if not given.
        ablations: Compare both recipes with their variants, to see what temporal context is worth.
        seeds: How many splits and trainings for each protocol; 3 if not given.
        max_rows: Thin larger tables evenly to this many rows; a million if not given.
    """
    with progress_bar("Comparing") as progress:
        comparison = surgewatch.compare(
            tables,
            test=test,
            protocols=protocol,
            methods=method,
            ablations=ablations,
            seeds=seeds,
            max_rows=max_rows,
            features=feature,
            label=label,
            threshold=threshold,
            report=report,
            benign_labels=benign_label,
            attack_labels=attack_label,
            time_format=time_format,
            progress=progress,
            **settings,
        )
    if json:
        print(dumps(comparison.as_dict()))
        return
    from surgewatch.cli.figures import show_tables
    from surgewatch.report.comparison import comparison_tables

    for each in comparison.protocols:
        show_tables(comparison_tables(comparison, each))
        print(*comparison.findings(each), "", sep="\n")
