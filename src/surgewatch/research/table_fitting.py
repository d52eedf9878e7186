"""Fit a table model to rows. `train`, `compare` and `adapt` all do it this way."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from surgewatch.core.progress import Progress
from surgewatch.research.dataset import Rows, Stretch
from surgewatch.research.encoding import KEY
from surgewatch.research.readings import with_window_labels
from surgewatch.research.scaling import fit_encoding, twins_of
from surgewatch.research.stretch_sampler import WithStretches
from surgewatch.research.table_model import TableModel
from surgewatch.research.table_samplers import Examples, MixedSampler, SlidingSampler
from surgewatch.training.checkpoint import Checkpoint
from surgewatch.training.export import check_export, to_graph, to_network
from surgewatch.training.fit import BatchSampler, Trainer
from surgewatch.training.hyperparameters import Hyperparameters
from surgewatch.training.network import OWN, Network, OwnEncoder, Shape


def fit_table_model(
    training: Rows,
    validation: Rows,
    features: Sequence[str],
    settings: Hyperparameters,
    seed: int,
    checkpoint: Path,
    *,
    stretches: Sequence[Stretch] = (),
    base: TableModel | None = None,
    own_encoder: OwnEncoder | None = None,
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
        Examples(with_window_labels(part, settings), encoding, used, settings["pooled"])
        for part in (training, validation)
    ]
    sampler: BatchSampler = (
        MixedSampler(examples[0], examples[1], settings, twins)
        if settings["mixed_windows"]
        else SlidingSampler(examples[0], examples[1], settings)
    )
    if stretches:
        own = [replace(each, values=each.values[:, used]) for each in stretches]
        sampler = WithStretches(sampler, own, encoding, settings)
    torch.manual_seed(seed)
    key = len(encoding.columns) - 1 if KEY in encoding.columns else None
    shape = Shape.of(
        dict(settings) | ({"encoder": OWN} if own_encoder else {}), encoding.width, key
    )
    network = to_network(base.file) if base else Network(shape, own_encoder)
    if own_encoder:
        check_export(network)
    trainer = Trainer(network, settings, sampler)
    job = hashlib.sha256(json.dumps([settings, seed, len(stretches), asdict(encoding)]).encode())
    job.update(twins.data)
    job.update(repr(network.encoder).encode())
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
