"""Fine-tune a table model on a user's rows, in turn with simulated ones."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from surgewatch.core.progress import Progress
from surgewatch.research.dataset import Rows, Stretch
from surgewatch.research.metered import simulated_stretches
from surgewatch.research.table_fitting import fit_table_model
from surgewatch.research.table_model import THRESHOLD, TableModel
from surgewatch.training.adaptation import Check
from surgewatch.training.hyperparameters import REHEARSAL_FAMILY, Hyperparameters, resolve

_REHEARSED = range(700)
_HELD_OUT = range(700, 900)
_STRETCH_ROWS = 128
_HELD_OUT_SHARE = 0.2
_LENT_ROWS = 2000
_CHANGES = Hyperparameters(epochs=4, steps_per_epoch=150, learning_rate=2e-3, weight_decay=0.0)


def adapted_table_model(
    base: TableModel, rows: Rows, dialects: Sequence[str], seed: int, progress: Progress | None
) -> tuple[TableModel, list[Check]]:
    columns = list(base.encoding.columns)
    is_held = np.zeros(len(rows), bool)
    for of_class in (np.flatnonzero(rows.is_attack), np.flatnonzero(~rows.is_attack)):
        is_held[of_class[len(of_class) - int(_HELD_OUT_SHARE * len(of_class)) :]] = True
    training, held = rows[~is_held], rows[is_held]
    rehearsed, unseen = (
        list(simulated_stretches(REHEARSAL_FAMILY, seeds, columns, _STRETCH_ROWS))
        for seeds in (_REHEARSED, _HELD_OUT)
    )
    if not training.is_attack.any():  # mixed windows need both classes
        floods = np.concatenate([each.values[each.is_attack] for each in rehearsed])
        lent = floods[:: len(floods) // _LENT_ROWS + 1]
        training = training.joined(Rows.of(lent, np.ones(len(lent), bool)))
    settings = resolve("default", _CHANGES | {"window": base.window, "pooled": base.pooled})
    with tempfile.TemporaryDirectory() as folder:
        model, _ = fit_table_model(
            training,
            held[np.zeros(len(held), bool)],
            columns,
            settings,
            seed,
            Path(folder, "checkpoint"),
            stretches=rehearsed,
            base=base,
            dialects=list(dict.fromkeys([*base.dialects, *dialects])),
            provenance={"adapted_from": base.file.description.get("provenance")},
            progress=progress,
        )
    own = [Stretch(held.columns(), held.is_attack)]
    return model, [
        *_checks("of yours", own, base, model),
        *_checks("simulated", unseen, base, model),
    ]


def _checks(whose: str, stretches: list[Stretch], *models: TableModel) -> list[Check]:
    truth = np.concatenate([each.is_attack for each in stretches])
    before, after = (
        np.concatenate([model.probabilities(each.values) >= THRESHOLD for each in stretches])
        for model in models
    )
    return Check.of_each_class(f"flows, {whose}", truth, before, after)
