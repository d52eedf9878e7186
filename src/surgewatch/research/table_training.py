"""Train a table model, and test it through the same path that `score` takes."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from surgewatch.core.files import whole_file
from surgewatch.core.progress import Progress
from surgewatch.core.wording import some_of
from surgewatch.inputs.tables.dialects import meter_names
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.notes import Reading
from surgewatch.research.dataset import Rows, Split, check_classes
from surgewatch.research.methods import METHODS
from surgewatch.research.metrics import Confusion, LabelCounter
from surgewatch.research.readings import is_plain_reading, with_window_labels
from surgewatch.research.table_fitting import fit_table_model
from surgewatch.research.table_model import Probabilities, TableModel
from surgewatch.research.training_result import Training
from surgewatch.research.value_file import StoredValues, blocks_of
from surgewatch.training.fit import best_device
from surgewatch.training.hyperparameters import Hyperparameters
from surgewatch.training.network import OwnEncoder

log = logging.getLogger(__name__)


def train_table_model(
    split: Split,
    features: Sequence[str],
    output: Path,
    *,
    recipe: str,
    settings: Hyperparameters,
    seed: int,
    labels: Labels,
    reading: Reading,
    threshold: float,
    own_encoder: OwnEncoder | None,
    progress: Progress | None,
) -> Training:
    started = time.perf_counter()
    check_classes(split.training)
    log.info(
        "Training the %s recipe on %s: %s rows, with %s for validation and %s for the test.",
        recipe,
        best_device(),
        *(f"{len(part):,}" for part in vars(split).values()),
    )
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    ordered = split.ordered(settings["row_order"], seed)
    model, trainer = fit_table_model(
        ordered.training,
        ordered.validation,
        features,
        settings,
        seed,
        checkpoint,
        own_encoder=own_encoder,
        dialects=dialects_of(reading),
        provenance={
            "recipe": recipe,
            "tables": [{"name": Path(t.name).name, "rows": t.rows} for t in reading.tables],
            "labels": {count.label: count.kind.name.lower() for count in labels.counts()},
        },
        progress=progress,
    )
    with whole_file(output) as scratch:
        scratch.write_bytes(model.file.content)
    checkpoint.unlink()

    if constant := [f"'{name}'" for name in features if name not in model.encoding.columns]:
        log.info("Left out, as they never vary: %s.", some_of(constant, 12))
    windows = None
    if not is_plain_reading(settings):
        flagged = _probabilities(model, ordered.test, features) >= threshold
        truth, step = with_window_labels(ordered.test, settings).is_attack, settings["stride"]
        windows = Confusion.of(truth[::step], flagged[::step])
    # Whatever it was trained on, the test that counts gets no hint from the order of its rows.
    test = split.ordered("time", seed).test if settings["row_order"] == "label" else ordered.test
    counter, chances = LabelCounter(labels, threshold), _probabilities(model, test, features)
    counter.add(test.label_codes, chances)
    used = [features.index(name) for name in model.encoding.columns]
    unseen = ~replace(split, test=test).duplicates(used)
    baseline = None
    if recipe == "paper" and len(test):
        score = replace(METHODS["naive-bayes"], changes=settings).fit(split, list(features), seed)
        guesses = np.concatenate([score(values) for _, values in blocks_of(test.values)])
        baseline = Confusion.of(test.is_attack, guesses >= threshold)
    scores = {
        "row": cast(StoredValues, test.values).places,
        "label": pl.Series(labels.names, dtype=pl.Categorical).gather(test.label_codes),
        "is_attack": test.is_attack,
        "attack_probability": chances,
        "unseen": unseen,
    }
    return Training(
        recipe=recipe,
        seed=seed,
        settings=settings,
        training_rows=len(split.training),
        history=trainer.history,
        kept_epoch=trainer.kept_epoch,
        seconds=time.perf_counter() - started,
        test=counter.evaluation(reading, model.encoder),
        unseen=Confusion.of(test.is_attack[unseen], chances[unseen] >= threshold),
        naive_bayes=baseline,
        windows=windows,
        scores=pl.DataFrame(scores),
    )


def _probabilities(model: TableModel, rows: Rows, features: Sequence[str]) -> Probabilities:
    frames = (pl.DataFrame(values, features, orient="row") for _, values in blocks_of(rows.values))
    return np.concatenate([np.empty(0, np.float32), *(each for _, each in model.score([frames]))])


def dialects_of(reading: Reading) -> list[str]:
    """The fewest meters that account for all tables."""
    dialects: list[str] = []
    tables = [table.dialects for table in reading.tables if table.rows]
    if shared := [name for name in tables[0] if all(name in table for table in tables)]:
        return shared
    for candidates in sorted(tables, key=len):
        if not set(candidates) & set(dialects):
            dialects.append(candidates[0])
    reading.remark(
        f"The tables come from different meters ({meter_names(dialects, 'and')}), so the model may "
        "learn to tell the meters apart instead of the classes."
    )
    return dialects
