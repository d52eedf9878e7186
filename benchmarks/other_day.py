"""A table model on 03-11, the day that no training sees, beside LightGBM on the same rows.

python -m benchmarks.other_day [MODEL]
"""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

from benchmarks.common import DATA, heading, row
from surgewatch.core.columns import LABEL, MEASUREMENTS, PROTOCOL
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import fingerprints
from surgewatch.research.encoding import KEY, selected, values_of
from surgewatch.research.table_model import THRESHOLD, TableModel

RAW, CLEANED = DATA / "tables/cic-ddos2019", DATA / "tables/cic-ddos2019-cleaned"
TREE_FEATURES = [n for n in MEASUREMENTS if "Header" not in n and n != "min_seg_size_forward"]


def load(*paths: Path) -> pl.DataFrame:
    frames = [
        frame.select(
            *selected(frame, [*MEASUREMENTS, PROTOCOL, KEY]),
            attack=pl.col(LABEL).str.to_lowercase() != "benign",
        )
        for table in Tables(paths, MEASUREMENTS)
        for frame in table.batches
    ]
    return pl.concat(frames)


def recall(wrong: np.ndarray, among: np.ndarray) -> str:
    return f"{1 - wrong[among].mean():.5f} ({wrong[among].sum():,} of {among.sum():,})"


if __name__ == "__main__":
    model = TableModel.load(sys.argv[1] if sys.argv[1:] else None)
    training = load(RAW / "01-12", CLEANED / "01-12")
    seen = fingerprints(values_of(training, model.encoding.required))
    trees = lightgbm.LGBMClassifier(n_estimators=300, learning_rate=0.05, reg_lambda=1, verbose=-1)
    trees.fit(values_of(training, TREE_FEATURES), training["attack"].to_numpy())
    raw, cleaned = load(RAW / "03-11"), load(CLEANED / "03-11")
    heading("03-11 Portmap", "Method", "Benign recall", "Recall, UDP attack rows", "All errors")
    for name, table, unseen_only in (
        ("whole file", raw, False),
        ("whole file, unseen rows", raw, True),
        ("cleaned edition", cleaned, False),
        ("cleaned edition, shuffled", cleaned.sample(fraction=1, shuffle=True, seed=0), False),
    ):
        values, attack = values_of(table, model.encoding.columns), table["attack"].to_numpy()
        counted = ~np.isin(fingerprints(values_of(table, model.encoding.required)), seen) | (
            not unseen_only
        )
        udp = (table[PROTOCOL] == "17").to_numpy()
        for method, flagged in (
            ("surgewatch", model.probabilities(values) >= THRESHOLD),
            ("LightGBM", trees.booster_.predict(values_of(table, TREE_FEATURES)) >= THRESHOLD),
        ):
            wrong = flagged != attack
            recalls = recall(wrong, ~attack & counted), recall(wrong, attack & udp & counted)
            row(name, method, *recalls, wrong[counted].sum())
