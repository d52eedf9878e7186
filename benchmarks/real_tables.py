"""`flows`, then `score`, on networks left out of training: python -m benchmarks.real_tables"""

import numpy as np

from benchmarks.common import WORK, heading, in_parallel, row
from benchmarks.meters import flagged_by
from surgewatch.research.table_model import TableModel
from training.folds import FOLDS
from training.table_corpus import load_corpus
from training.table_model import train


def _train_without(fold: int) -> None:
    model = train(load_corpus().without(*FOLDS[fold]))
    (WORK / f"table-fold-{fold}.onnx").write_bytes(model.file.content)


if __name__ == "__main__":
    corpus = load_corpus()
    in_parallel(_train_without, range(len(FOLDS)))
    models = [TableModel.load(WORK / f"table-fold-{fold}.onnx") for fold in range(len(FOLDS))]
    heading("Meter", "Benign flows flagged", "Attack flows flagged")
    for meter in dict.fromkeys(each.meter for each in corpus.metered):
        blocks = [
            (flagged_by(model, each.table.values), each.table.is_attack)
            for fold, model in zip(FOLDS, models, strict=True)
            for each in corpus.metered
            if each.meter == meter and each.source in fold
        ]
        flagged, truth = map(np.concatenate, zip(*blocks, strict=True))
        row(meter, *(f"{flagged[of].mean():.2%} of {of.sum():,}" for of in (~truth, truth)))
