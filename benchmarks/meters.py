"""The bundled table model's recipe on held-out blocks of each meter: python -m benchmarks.meters

It trains seeds 0, 1 and 2, unless it is given model files. Seed 0 is the bundled model.
"""

import statistics
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import WORK, heading, in_parallel, row
from benchmarks.other_day import RAW, load
from surgewatch.core.columns import PROTOCOL
from surgewatch.research.dataset import Stretch, fingerprints
from surgewatch.research.encoding import values_of
from surgewatch.research.table_model import THRESHOLD, TableModel
from training.table_corpus import COLUMNS, Corpus, load_corpus
from training.table_model import rows_of, stretches_of, train


def chances_by(model: TableModel, values: np.ndarray) -> np.ndarray:
    return model.probabilities(values[:, [COLUMNS.index(name) for name in model.encoding.columns]])


def flagged_by(model: TableModel, values: np.ndarray) -> np.ndarray:
    return chances_by(model, values) >= THRESHOLD


def _trained(seed: int) -> Path:
    path = WORK / f"table-seed-{seed}.onnx"
    path.write_bytes(train(load_corpus(), seed).file.content)
    return path


def _tests_of(corpus: Corpus) -> dict[str, list[tuple[Stretch, np.ndarray]]]:
    """Whole tables, and which rows count. So each row is judged among its true neighbours."""
    tests = defaultdict(list)
    for each in corpus.published:
        marked = replace(each.rows, is_complete=each.is_held_out).ordered("time", 0)
        table = Stretch(marked.columns(), marked.is_attack)
        tests[f"{each.data_set}, {each.meter}"].append((table, marked.is_complete))
    for each in corpus.metered:
        if each.is_held_out.any():
            tests[f"Captures, {each.meter}"].append((each.table, each.is_held_out))
    other_day = load(RAW / "03-11")
    is_attack = other_day["attack"].to_numpy()
    counted = ~is_attack | (other_day[PROTOCOL] == "17").to_numpy()
    tests["03-11, benign and UDP"] = [(Stretch(values_of(other_day, COLUMNS), is_attack), counted)]
    return tests


def _recalls(flagged: list[np.ndarray], is_attack: np.ndarray, among: np.ndarray) -> list[str]:
    cells = []
    for rows in (among & is_attack, among & ~is_attack):
        wrong = [int((each != is_attack)[rows].sum()) for each in flagged]
        recall = 1 - statistics.median(wrong) / max(rows.sum(), 1)
        cells.append(f"{recall:.4f} ({', '.join(map(str, wrong))} of {rows.sum():,})")
    return cells


if __name__ == "__main__":
    corpus = load_corpus()
    models = [TableModel.load(path) for path in sys.argv[1:] or in_parallel(_trained, range(3))]
    learned = [rows_of(corpus).columns(), *(each.values for each in stretches_of(corpus))]
    seen = fingerprints(np.concatenate(learned)[:, :-1])
    heading("Held-out rows", "Attack recall", "Benign recall", "Attack, unseen", "Benign, unseen")
    for name, parts in _tests_of(corpus).items():
        tables, among = [table for table, _ in parts], np.concatenate([own for _, own in parts])
        truth = np.concatenate([each.is_attack for each in tables])
        flagged = [np.concatenate([flagged_by(m, each.values) for each in tables]) for m in models]
        values = np.concatenate([each.values[:, :-1] for each in tables])
        is_unseen = ~np.isin(fingerprints(values), seen)
        row(name, *_recalls(flagged, truth, among), *_recalls(flagged, truth, among & is_unseen))
