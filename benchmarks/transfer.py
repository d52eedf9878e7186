"""Each data set left out of training in turn: python -m benchmarks.transfer SEEDS [METHOD...]

The methods are the bundled recipe, the paper's three directions of future work, and LightGBM. Each
is tested on the data set as it is, and again after 100 of its labels. Every network trains for a
fifth of the bundled model's steps.
"""

import logging
import statistics
import sys
from dataclasses import asdict, replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.common import heading, in_parallel, row
from benchmarks.meters import chances_by, flagged_by
from surgewatch.research.dataset import Rows, fingerprints
from surgewatch.research.methods import METHODS
from surgewatch.research.table_adaptation import adapted_table_model
from surgewatch.research.table_model import THRESHOLD, TableModel
from training.table_corpus import COLUMNS, DDOS2019, IDS2017, IDS2018, Corpus, load_corpus
from training.table_model import SETTINGS, rows_of, stretches_of, train

RECIPE, NO_KEY, LONG = "The bundled recipe", "Without addresses or times", "Windows of 128"
ALIKE, PRETRAINED, TREES = "Counting rows that are alike", "Pre-trained", "LightGBM"
_METHODS = {"recipe": RECIPE, "trees": TREES, "no-key": NO_KEY}
_METHODS |= {"long": LONG, "alike": ALIKE, "pre-trained": PRETRAINED}
_EPOCHS, _LABELS, _PRETRAINING_STEPS = 8, 100, 2000
_LIKENESS = [COLUMNS.index(name) for name in ("Fwd Packet Length Max", "Init_Win_bytes_forward")]


def _with_key(values: np.ndarray, method: str) -> np.ndarray:
    """The network counts the rows of a window that share the last column."""
    values = np.array(values)
    if method == NO_KEY:
        values[:, -1] = 0
    elif method == ALIKE:
        values[:, -1] = fingerprints(values[:, _LIKENESS]) % (1 << 22) + 1
    return values


def _corpus_for(method: str) -> Corpus:
    corpus = load_corpus()
    tables = [each.rows for each in corpus.published] + [each.table for each in corpus.metered]
    for part in tables + corpus.simulated:
        part.values[:] = _with_key(part.values, method)
    return corpus


def _pretrained(corpus: Corpus, seed: int) -> TableModel:
    """It learns to fill in hidden inputs, on all data sets and without their labels."""
    import torch

    from surgewatch.research.scaling import fit_encoding, twins_of
    from surgewatch.training.export import to_graph
    from surgewatch.training.network import Network, Shape

    parts = [each.rows[~each.is_held_out].ordered("time", seed) for each in corpus.published]
    values = np.concatenate([part.values for part in parts])
    unlabelled = Rows.of(values, np.arange(len(values)) % 2 == 0)  # scaling asks for two classes
    encoding = fit_encoding(unlabelled, twins_of(unlabelled), COLUMNS, SETTINGS)
    used, key = [COLUMNS.index(name) for name in encoding.columns], len(encoding.columns) - 1
    tables = [torch.from_numpy(encoding.encode(part.values[:, used]).copy()) for part in parts]
    torch.manual_seed(seed)
    network = Network(Shape.of(SETTINGS, encoding.width, key))
    head, network.head = network.head, torch.nn.Linear(SETTINGS["width"], key)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-3)
    for step in range(_PRETRAINING_STEPS):
        table = tables[step % len(tables)]
        windows = table[torch.randint(len(table) - 32, (16, 1)) + torch.arange(32)]
        is_hidden = torch.rand(windows.shape) < 0.3
        is_hidden[..., key] = False
        errors = (network(windows * ~is_hidden) - windows[..., :key]).abs()
        optimizer.zero_grad()
        errors[is_hidden[..., :key]].mean().backward()
        optimizer.step()
    network.head = head
    return TableModel.of_graph(
        to_graph(network), encoding, network=asdict(network.shape), dialects=[]
    )


def _trees(rows: Rows, seed: int, **changes):
    trees = METHODS["lightgbm"].classifier(seed).set_params(**changes)
    trees.fit(rows.values[:, :-1], rows.is_attack)
    return lambda values: trees.booster_.predict(values[:, :-1])


def _figures(task: tuple[str, str, int]) -> dict[str, list[float]]:
    """By meter: the shares in the table's order, and then the errors after adapting."""
    import torch

    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    method, left_out, seed = task
    corpus = _corpus_for(method)
    others = corpus.without(left_out)
    stretches = (Rows.of(each.values, each.is_attack) for each in stretches_of(others))
    learned = rows_of(others).joined(*stretches)
    if method == TREES:
        score = _trees(learned, seed, class_weight="balanced")
    else:
        base = _pretrained(corpus, seed) if method == PRETRAINED else None
        changes = {"window": 128, "batch_size": 4} if method == LONG else {}
        model = train(others, seed, base, epochs=_EPOCHS, **changes)
        score = partial(chances_by, model)
    figures = {}
    for each in (each for each in corpus.published if each.data_set == left_out):
        rows = each.rows.ordered("time", seed)
        chances, truth = score(rows.values), rows.is_attack
        is_unseen = ~np.isin(rows.fingerprints(np.s_[:-1]), learned.fingerprints(np.s_[:-1]))
        found = [np.mean(chances[of] >= THRESHOLD) for of in (truth, ~truth)]
        for among in (True, is_unseen):
            threshold = np.quantile(chances[~truth & among], 0.99, method="higher")
            found.append(np.mean(chances[truth & among] > threshold))
        if method in (RECIPE, PRETRAINED, TREES):
            is_given = np.random.default_rng([seed, 1]).permutation(len(rows)) < _LABELS
            given, rest = rows[is_given], rows[~is_given]
            if method == TREES:
                after = _trees(given, seed, min_child_samples=2)(rest.values) >= THRESHOLD
            else:
                used = [COLUMNS.index(name) for name in model.encoding.columns]
                given = replace(given, values=given.values[:, used])
                adapted, _ = adapted_table_model(model, given, [], seed, None)
                after = flagged_by(adapted, rest.values)
            found.append((after != rest.is_attack).sum())
        figures[f"{left_out}, {each.meter}"] = [value.item() for value in found]
    print(task, figures, file=sys.stderr, flush=True)
    return figures


if __name__ == "__main__":
    load_corpus()
    seeds, methods = range(int(sys.argv[1])), [_METHODS[name] for name in sys.argv[2:] or _METHODS]
    cases = list(product((IDS2017, IDS2018, DDOS2019), methods))
    tasks = [(method, left_out, seed) for seed in seeds for left_out, method in cases]
    done = dict(zip(tasks, in_parallel(_figures, tasks), strict=True))
    at_one_percent = "Recall at 1% false alarms", "The same, unseen rows"
    heading("Left out", "Method", "Recall", "False alarms", *at_one_percent, "Errors, 100 labels")
    for left_out, method in cases:
        for name in done[method, left_out, 0]:
            columns = list(zip(*(done[method, left_out, s][name] for s in seeds), strict=True))
            shares = [f"{statistics.median(column):.1%}" for column in columns[:4]]
            row(name, method, *shares, *(", ".join(map(str, c)) for c in columns[4:]))
