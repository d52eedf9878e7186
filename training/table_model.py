"""Rebuild the bundled table model: python -m training.table_model [OUTPUT]"""

import logging
import sys
import tempfile
from pathlib import Path

from surgewatch.core.model_file import BUNDLED
from surgewatch.research.dataset import Rows, Stretch, split_rows
from surgewatch.research.table_model import TableModel
from surgewatch.training.hyperparameters import Hyperparameters, resolve
from training.table_corpus import BLOCK_ROWS, COLUMNS, Corpus, load_corpus

SETTINGS = resolve(
    "default", Hyperparameters(width=48, feed_forward=96, epochs=40, input_noise=0.1)
)
_BLOCKS_OF_A_CAPTURE = 12
_REAL_WEIGHT = 12


def rows_of(corpus: Corpus) -> Rows:
    first, *others = (each.rows[~each.is_held_out].ordered("time", 0) for each in corpus.published)
    return first.joined(*others)


def stretches_of(corpus: Corpus) -> list[Stretch]:
    stretches = list(corpus.simulated)
    for each in corpus.metered:
        values, is_attack = (
            a[~each.is_held_out] for a in (each.table.values, each.table.is_attack)
        )
        starts = range(0, len(values), BLOCK_ROWS)
        for at in starts[:: len(starts) // _BLOCKS_OF_A_CAPTURE + 1]:
            rows = slice(at, at + BLOCK_ROWS)
            stretches.append(Stretch(values[rows], is_attack[rows], _REAL_WEIGHT))
    return stretches


def train(corpus: Corpus, seed: int = 0, base: TableModel | None = None, **changes) -> TableModel:
    from surgewatch.research.table_fitting import fit_table_model

    settings = SETTINGS | changes
    split = split_rows(rows_of(corpus), seed, 0, settings["validation_share"])
    meters = [each.meter.split()[0] for each in (*corpus.published, *corpus.metered)]
    sources = [each.data_set for each in corpus.published] + [e.source for e in corpus.metered]
    with tempfile.TemporaryDirectory() as folder:
        return fit_table_model(
            split.training,
            split.validation,
            COLUMNS,
            settings,
            seed,
            Path(folder, "checkpoint"),
            stretches=stretches_of(corpus),
            base=base,
            dialects=list(dict.fromkeys(meters)),
            provenance={"sources": [*dict.fromkeys(sources), "simulation"]},
        )[0]


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    output = Path(sys.argv[1]) if sys.argv[1:] else BUNDLED / "table.onnx"
    output.write_bytes(train(load_corpus()).file.content)
