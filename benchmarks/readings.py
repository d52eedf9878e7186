"""Six readings of the paper's windows, on the 01-12 slices: python -m benchmarks.readings

Each is tested as it would test itself, and on the same rows one by one in time order.
"""

import logging
import statistics
import tempfile
from itertools import product
from pathlib import Path

import surgewatch
from benchmarks.common import DATA, heading, in_parallel, row

READINGS = {
    "In time order; the last row's label": {},
    "In time order; most rows' label": {"window_label": "majority"},
    "In time order; attack if any row is": {"window_label": "any"},
    "In time order; stride 10": {"stride": 10},
    "Within each label": {"row_order": "label"},
    "Within each label; stride 10": {"row_order": "label", "stride": 10},
}
_SEEDS = range(3)


def _recalls(task: tuple[str, int]) -> list[float]:
    import torch

    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        tables, model = DATA / "tables/cic-ddos2019/01-12", Path(folder, "model")
        done = surgewatch.train(tables, model, recipe="paper", seed=task[1], **READINGS[task[0]])
    results = done.windows or done.test, done.test, done.unseen, done.naive_bayes
    return [kind.recall for each in results for kind in (each.benign, each.attack)]


if __name__ == "__main__":
    tasks = list(product(READINGS, _SEEDS))
    found = dict(zip(tasks, in_parallel(_recalls, tasks), strict=True))
    tests = "its own windows", "rows in time order", "unseen rows", "Naive Bayes"
    heading(
        "Reading", *(f"{kind} recall, {test}" for test in tests for kind in ("Benign", "Attack"))
    )
    for name in READINGS:
        columns = zip(*(found[name, seed] for seed in _SEEDS), strict=True)
        row(name, *(f"{statistics.median(c):.4f} ({min(c):.4f} to {max(c):.4f})" for c in columns))
