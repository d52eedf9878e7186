"""Train a table model, and test it through the same path that `score` takes."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from surgewatch.errors import InputError
from surgewatch.files import whole_file
from surgewatch.learning.checkpoint import Checkpoint
from surgewatch.learning.dataset import Rows, Split, check_classes, fingerprints
from surgewatch.learning.export import to_graph
from surgewatch.learning.fit import Trainer, best_device
from surgewatch.learning.network import Network, Shape
from surgewatch.learning.settings import FREQUENCIES, PERIODIC_FEATURES, Settings
from surgewatch.learning.table_lessons import (
    Examples,
    MixedLessons,
    SlidingLessons,
    balanced_weights,
)
from surgewatch.model.encoding import Encoding, tamed
from surgewatch.model.metrics import Confusion, Tally
from surgewatch.model.table_model import THRESHOLD, TableModel
from surgewatch.model.training_result import Training
from surgewatch.progress import Progress
from surgewatch.tables.dialects import describe
from surgewatch.tables.labels import Labels
from surgewatch.tables.notes import Reading

log = logging.getLogger(__name__)


def train_table_model(
    split: Split,
    features: Sequence[str],
    output: Path,
    *,
    recipe: str,
    settings: Settings,
    seed: int,
    labels: Labels,
    reading: Reading,
    progress: Progress | None,
) -> Training:
    started = time.perf_counter()
    check_classes(split.training)
    dialects = _dialects_of(reading)
    identity = fingerprints(split.training.values) + split.training.is_attack
    twins = np.unique(identity, return_inverse=True)[1]
    encoding = _fit_encoding(split.training, twins, features, settings)
    used = [features.index(name) for name in encoding.columns]
    training, validation = (
        Examples(encoding.encode(part.values[:, used]), part.is_attack)
        for part in (split.training, split.validation)
    )
    torch.manual_seed(seed)
    shape = Shape.of(settings, encoding.width)
    lessons = (
        MixedLessons(training, validation, settings, twins)
        if settings["mixed_windows"]
        else SlidingLessons(training, validation, settings)
    )
    trainer = Trainer(Network(shape), settings, lessons)
    log.info(
        "Training the %s recipe on %s: %s rows, with %s for validation and %s for the test.",
        recipe,
        best_device(),
        *(f"{len(part):,}" for part in vars(split).values()),
    )
    job = hashlib.sha256(json.dumps([settings, seed]).encode() + identity.tobytes()).hexdigest()
    checkpoint = Checkpoint(output.with_name(f"{output.name}.checkpoint"), job)
    trainer.fit(seed, checkpoint, progress)

    model = TableModel.of_graph(
        to_graph(trainer.network),
        encoding,
        network=asdict(shape),
        dialects=dialects,
        provenance={
            "surgewatch": version("surgewatch"),
            "recipe": recipe,
            "seed": seed,
            "settings": settings,
            "tables": [{"name": Path(t.name).name, "rows": t.rows} for t in reading.tables],
            "labels": {count.label: count.kind.name.lower() for count in labels.counts()},
            "training_rows": len(split.training),
        },
    )
    with whole_file(output) as scratch:
        scratch.write_bytes(model.file.content)
    checkpoint.path.unlink()

    test, test_values = split.test, split.test.values[:, used]
    flagged = model.probabilities(test_values) >= THRESHOLD
    tally = Tally(labels)
    tally.add(test.label_codes, flagged)
    seen = np.concatenate([split.training.values, split.validation.values])[:, used]
    unseen = ~np.isin(fingerprints(test_values), fingerprints(seen))
    baseline = None
    if recipe == "paper" and len(test):
        baseline = _naive_bayes(training, Examples(encoding.encode(test_values), test.is_attack))
    return Training(
        recipe=recipe,
        seed=seed,
        settings=settings,
        training_rows=len(split.training),
        history=trainer.history,
        kept_epoch=trainer.kept_epoch,
        seconds=time.perf_counter() - started,
        test=tally.evaluation(reading),
        unseen=Confusion.of(test.is_attack[unseen], flagged[unseen]),
        naive_bayes=baseline,
    )


def _fit_encoding(
    training: Rows, twins: NDArray[np.intp], features: Sequence[str], settings: Settings
) -> Encoding:
    values = tamed(training.values, features, settings["compress"])
    if settings["compress"]:
        weights = balanced_weights(training.is_attack, twins)
        # A column that never varied would keep its random weights, and add noise where it does.
        used = np.ptp(values, axis=0) > 0
    else:
        weights = ~training.is_attack / np.sum(~training.is_attack)  # the paper's equation (1)
        used = np.ones(len(features), bool)
    if not used.any():
        raise InputError("all training rows hold the same values")
    mean, scale = [], []
    for column in values.T[used]:
        mean.append(float(weights @ column))
        constant = np.ptp(column[weights > 0]) == 0
        scale.append(1.0 if constant else float(np.sqrt(weights @ (column - mean[-1]) ** 2)))
    columns = np.array(features)[used].tolist()
    periodic = [name for name in PERIODIC_FEATURES if settings["periodic"] and name in columns]
    return Encoding(columns, settings["compress"], mean, scale, periodic, FREQUENCIES)


def _dialects_of(reading: Reading) -> list[str]:
    """The fewest meters that account for all tables."""
    dialects: list[str] = []
    tables = [table.dialects for table in reading.tables if table.rows]
    if shared := [name for name in tables[0] if all(name in table for table in tables)]:
        return shared
    for candidates in sorted(tables, key=len):
        if not set(candidates) & set(dialects):
            dialects.append(candidates[0])
    reading.remark(
        f"The tables come from different meters ({describe(dialects, 'and')}), so the model may "
        "learn to tell the meters apart instead of the classes."
    )
    return dialects


def _naive_bayes(training: Examples, test: Examples) -> Confusion:
    """The paper's baseline, on the same inputs, row by row."""
    from sklearn.naive_bayes import GaussianNB

    classifier = GaussianNB().fit(training.inputs.astype(float), training.is_attack)
    return Confusion.of(test.is_attack, classifier.predict(test.inputs.astype(float)))
