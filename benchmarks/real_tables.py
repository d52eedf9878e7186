"""`flows`, then `score`, on networks left out of training: python -m benchmarks.real_tables"""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import WORK, heading, row
from surgewatch.research.table_model import THRESHOLD, TableModel
from training.corpus import public_captures
from training.folds import FOLDS, fold_of
from training.table_model import COLUMNS, all_stretches, table_of, train


def _train_without(fold: int, stretches: dict) -> None:
    kept = {network: some for network, some in stretches.items() if network not in FOLDS[fold]}
    train(kept, WORK / f"table-fold-{fold}.onnx")


def report(models: list[TableModel]) -> None:
    heading("Dialect", "Benign flows flagged", "Flood flows flagged", "Least in one attack capture")
    for dialect in ("surgewatch", "cic2019"):
        counts, false, recalls = Counter(), Counter(), {}
        for capture in public_captures():
            table, model = table_of(capture, dialect == "cic2019"), models[fold_of(capture.network)]
            used = [COLUMNS.index(name) for name in model.encoding.columns]
            flagged = model.probabilities(table.values[:, used]) >= THRESHOLD
            if not capture.victim:
                counts.update(benign=len(flagged), false=flagged.sum())
                false[capture.path.name] = int(flagged.sum())
            elif table.is_attack.any():
                counts.update(attack=table.is_attack.sum(), caught=flagged[table.is_attack].sum())
                recalls[capture.path.name] = round(float(flagged[table.is_attack].mean()), 3)
        row(
            dialect,
            f"{counts['false'] / counts['benign']:.2%} of {counts['benign']:,}",
            f"{counts['caught'] / counts['attack']:.2%} of {counts['attack']:,}",
            sorted(recalls.items(), key=lambda item: item[1])[:3],
        )
        print("Most false alarms:", false.most_common(5))


if __name__ == "__main__":
    stretches, folds = all_stretches(), range(len(FOLDS))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_train_without, folds, [stretches] * len(folds)))
    report([TableModel.load(WORK / f"table-fold-{fold}.onnx") for fold in folds])
