"""`train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from surgewatch.core.columns import LABEL
from surgewatch.core.errors import InputError, require_extra
from surgewatch.core.files import StrPath, check_output
from surgewatch.core.progress import Progress
from surgewatch.inputs.tables.frames import TableInputs
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import drop_incomplete, split_rows, stored_rows
from surgewatch.research.table_model import THRESHOLD
from surgewatch.research.training_result import Training
from surgewatch.training.hyperparameters import (
    Hyperparameters,
    Recipe,
    check_seed,
    check_threshold,
    feature_columns,
    resolve,
)

if TYPE_CHECKING:
    from surgewatch.training.network import OwnEncoder


def train(
    tables: TableInputs,
    output: StrPath,
    *,
    recipe: Recipe = "default",
    seed: int = 0,
    features: Sequence[str] = (),
    label: str | None = None,
    threshold: float = THRESHOLD,
    own_encoder: OwnEncoder | None = None,
    report: StrPath | None = None,
    benign_labels: Sequence[str] = (),
    attack_labels: Sequence[str] = (),
    time_format: str | None = None,
    progress: Progress | None = None,
    **changes: Unpack[Hyperparameters],
) -> Training:
    """Train a table model, write it to `output`, and test it on the rows held out.

    `features` names the columns to learn from, in place of the recipe's, and `label` the one with
    the labels. `own_encoder` takes a width D, and returns a PyTorch module that maps
    [windows, rows, D] to the same shape.

    An interrupted training resumes when it is called again with the same data and settings.
    """
    require_extra("training", "torch", "onnx", "sklearn")
    check_seed(seed)
    check_threshold(threshold)
    settings = resolve(recipe, changes)
    are_named = len(features) > 0
    features = feature_columns(recipe, settings["drop_feature"], features)
    source = Tables(tables, [*features, LABEL], label=label)
    if are_named:
        source.remark_on_other_measurements()
    check_output(Path(output), source.paths)
    if report is not None:
        check_output(Path(report), source.paths)
        if Path(report).resolve() == Path(output).resolve():
            raise InputError(f"{report}: the report would replace the model")

    labels = Labels(benign_labels, attack_labels)
    with stored_rows(source, features, labels, time_format, Path(output).resolve().parent) as rows:
        labels.check()
        split = split_rows(rows, seed, settings["test_share"], settings["validation_share"])
        del rows
        if not settings["keep_incomplete"]:
            split = drop_incomplete(split, source)
        source.reading.log_counts()
        labels.log_mapping()

        from surgewatch.research.table_training import train_table_model

        training = train_table_model(
            split,
            features,
            Path(output),
            recipe=recipe,
            settings=settings,
            seed=seed,
            labels=labels,
            reading=source.reading,
            threshold=threshold,
            own_encoder=own_encoder,
            progress=progress,
        )
    if report is not None:
        from surgewatch.report.classification import write_training_report

        write_training_report(training, Path(output).name, Path(report))
    return training
