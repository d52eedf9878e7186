"""Train a table model, and test it through the same path that `score` takes."""

import hashlib
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from surgewatch.files import whole_file
from surgewatch.learning.checkpoint import Checkpoint
from surgewatch.learning.dataset import Rows, Split, Stretch, check_classes
from surgewatch.learning.export import to_graph, to_network
from surgewatch.learning.fit import Lessons, Trainer, best_device
from surgewatch.learning.methods import METHODS
from surgewatch.learning.network import Network, Shape
from surgewatch.learning.scaling import fit_encoding, twins_of
from surgewatch.learning.settings import Settings
from surgewatch.learning.stretch_lessons import WithStretches
from surgewatch.learning.table_lessons import (
    Examples,
    MixedLessons,
    SlidingLessons,
)
from surgewatch.learning.value_file import blocks_of
from surgewatch.model.encoding import KEY
from surgewatch.model.metrics import Confusion, Tally
from surgewatch.model.table_model import THRESHOLD, TableModel
from surgewatch.model.training_result import Training
from surgewatch.progress import Progress
from surgewatch.tables.dialects import describe
from surgewatch.tables.labels import Labels
from surgewatch.tables.notes import Reading

log = logging.getLogger(__name__)


def fit_table_model(
    training: Rows,
    validation: Rows,
    features: Sequence[str],
    settings: Settings,
    seed: int,
    checkpoint: Path,
    *,
    stretches: Sequence[Stretch] = (),
    base: TableModel | None = None,
    dialects: Sequence[str] = (),
    provenance: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> tuple[TableModel, Trainer]:
    """`stretches` are learned in turn with the rows. A `base` gives the scaling and the weights."""
    measured = [at for at, name in enumerate(features) if name != KEY]
    twins = twins_of(training, measured)
    if base:
        encoding = base.encoding
    else:
        everything = training.joined(*(Rows.of(each.values, each.is_attack) for each in stretches))
        all_twins = twins_of(everything) if stretches else twins
        encoding = fit_encoding(everything, all_twins, features, settings)
    used = [features.index(name) for name in encoding.columns]
    examples = [
        Examples(part, encoding, used, settings["pooled"]) for part in (training, validation)
    ]
    lessons: Lessons = (
        MixedLessons(examples[0], examples[1], settings, twins)
        if settings["mixed_windows"]
        else SlidingLessons(examples[0], examples[1], settings)
    )
    if stretches:
        own = [replace(each, values=each.values[:, used]) for each in stretches]
        lessons = WithStretches(lessons, own, encoding, settings)
    torch.manual_seed(seed)
    key = len(encoding.columns) - 1 if KEY in encoding.columns else None
    network = to_network(base.file) if base else Network(Shape.of(settings, encoding.width, key))
    trainer = Trainer(network, settings, lessons)
    job = hashlib.sha256(json.dumps([settings, seed, len(stretches), asdict(encoding)]).encode())
    job.update(twins.data)
    trainer.fit(seed, Checkpoint(checkpoint, job.hexdigest()), progress)
    made = {"surgewatch": version("surgewatch"), "seed": seed, "settings": settings}
    model = TableModel.of_graph(
        to_graph(trainer.network),
        encoding,
        network=asdict(network.shape),
        dialects=list(dialects),
        provenance={**made, **(provenance or {}), "training_rows": len(training)},
    )
    return model, trainer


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
    log.info(
        "Training the %s recipe on %s: %s rows, with %s for validation and %s for the test.",
        recipe,
        best_device(),
        *(f"{len(part):,}" for part in vars(split).values()),
    )
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    model, trainer = fit_table_model(
        split.training,
        split.validation,
        features,
        settings,
        seed,
        checkpoint,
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

    used = [features.index(name) for name in model.encoding.columns]
    test, tally = split.test, Tally(labels)
    frames = (pl.DataFrame(values, features, orient="row") for _, values in blocks_of(test.values))
    flagged = np.concatenate(
        [np.empty(0, bool), *(chances >= THRESHOLD for _, chances in model.score([frames]))]
    )
    tally.add(test.label_codes, flagged)
    unseen = ~split.duplicates(used)
    baseline = None
    if recipe == "paper" and len(test):
        score = replace(METHODS["naive-bayes"], changes=settings).fit(split, list(features), seed)
        chances = np.concatenate([score(values) for _, values in blocks_of(test.values)])
        baseline = Confusion.of(test.is_attack, chances >= THRESHOLD)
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
        f"The tables come from different meters ({describe(dialects, 'and')}), so the model may "
        "learn to tell the meters apart instead of the classes."
    )
    return dialects
