"""Every method on every trial, side by side on all cores, and kept until the last is done."""

import hashlib
import json
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs
from joblib import Parallel, delayed
from numpy.typing import NDArray

from surgewatch.core.files import whole_file
from surgewatch.core.model_file import WORKERS
from surgewatch.core.progress import Progress
from surgewatch.research.comparison_result import Run, TrialFacts
from surgewatch.research.curves import Curves
from surgewatch.research.dataset import Rows, Split
from surgewatch.research.methods import METHODS, Method
from surgewatch.research.metrics import Confusion
from surgewatch.research.protocols import Trial
from surgewatch.training.hyperparameters import resolve

log = logging.getLogger(__name__)

_BINS = 10


def trial_facts(trial: Trial, columns: list[str], are_named: bool) -> TrialFacts:
    split = trial.split
    used = METHODS["transformer"].columns(columns, are_named)
    twins = split.duplicates([columns.index(name) for name in used])
    training, test = (
        np.bincount(p.is_attack, minlength=2).tolist() for p in (split.training, split.test)
    )
    counts = training[0], training[1], test[0], test[1]
    return TrialFacts(trial.protocol, trial.case, trial.seed, *counts, float(twins.mean()))


def runs_of(
    trials: Sequence[Trial],
    methods: Mapping[str, Method],
    columns: list[str],
    are_named: bool,
    threshold: float,
    progress: Progress | None,
) -> list[Run]:
    """A run is found again by a digest of its rows, so a changed command reuses what it can."""
    folder = platformdirs.user_cache_path("surgewatch") / "unfinished-comparisons"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    jobs: dict[Path, tuple[Trial, str]] = {}
    for trial in trials:
        digest = hashlib.sha256(
            repr(
                (
                    version("surgewatch"),
                    trial.protocol,
                    trial.case,
                    trial.seed,
                    columns,
                    are_named,
                    threshold,
                )
            ).encode()
        )
        for part in vars(trial.split).values():
            digest.update(part.fingerprints().tobytes() + part.is_attack.tobytes())
        jobs |= {
            folder / f"{digest.hexdigest()[:24]}-{_key_of(name, method)}.json": (trial, name)
            for name, method in methods.items()
        }
    # The slowest first, so that no core idles at the end.
    waiting = [path for path in jobs if not path.exists()]
    waiting.sort(
        key=lambda path: (
            methods[jobs[path][1]].recipe != "paper",
            bool(methods[jobs[path][1]].classifier),
        )
    )
    if len(waiting) < len(jobs):
        log.info("Resuming: %d of %d runs are done.", len(jobs) - len(waiting), len(jobs))
    workers = min(WORKERS, max(len(waiting), 1))
    calls = (
        delayed(_run)(*jobs[path], methods[jobs[path][1]], columns, are_named, threshold, path)
        for path in waiting
    )
    finished = Parallel(workers, batch_size=1, return_as="generator_unordered")(calls)
    for done, run in enumerate(finished, start=len(jobs) - len(waiting) + 1):
        log.info(
            "%d of %d: %s, %s %s",
            done,
            len(jobs),
            run.method,
            run.protocol,
            run.case or f"seed {run.seed}",
        )
        if progress:
            progress(done, len(jobs))
    runs = [Run.of(json.loads(path.read_text())) for path in jobs]
    for path in jobs:
        path.unlink(missing_ok=True)
    return runs


def _key_of(name: str, method: Method) -> str:
    """Nothing tells whether a user's own code has changed, so its runs are never used again."""
    is_ours = method.classifier in [each.classifier for each in METHODS.values()]
    if method.own_encoder or not is_ours:
        return secrets.token_hex(8)
    described = replace(method, classifier=None), getattr(method.classifier, "__name__", "")
    return hashlib.sha256(repr((name, described)).encode()).hexdigest()[:16]


def _run(
    trial: Trial,
    name: str,
    method: Method,
    columns: list[str],
    are_named: bool,
    threshold: float,
    path: Path,
) -> Run:
    own = method.columns(columns, are_named)
    used, rng = [columns.index(column) for column in own], np.random.default_rng(trial.seed)

    def taken(rows: Rows) -> Rows:
        order = rng.permutation(len(rows)) if method.is_shuffled else np.arange(len(rows))
        return replace(rows, values=rows.columns(used))[order]

    order = resolve(method.recipe, method.changes)["row_order"]
    ordered = trial.split.ordered(order, trial.seed)
    test = trial.split.ordered("time", trial.seed).test if order == "label" else ordered.test
    split = Split(*map(taken, (ordered.training, ordered.validation, test)))
    method.warm_up()
    began = time.perf_counter()
    score = method.fit(split, own, trial.seed)
    trained = time.perf_counter()
    probabilities = np.asarray(score(split.test.columns()), float)
    rate, truth = len(split.test) / (time.perf_counter() - trained), split.test.is_attack
    curves = Curves().add(truth, probabilities)
    run = Run(
        name,
        trial.protocol,
        trial.case,
        trial.seed,
        Confusion.of(truth, probabilities >= threshold),
        trained - began,
        rate,
        {
            "attack": curves.drawn("recall", "precision"),
            "benign": Curves().add(~truth, 1 - probabilities).drawn("recall", "precision"),
            "roc": curves.drawn("false_alarm_rate", "recall"),
        },
        _calibration(truth, probabilities),
        curves.areas(),
    )
    with whole_file(path) as scratch:
        scratch.write_text(json.dumps(asdict(run)))
    return run


def _calibration(truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> list[list[float]]:
    """For each tenth of probability with rows: their mean, share of attacks and count."""
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    return [
        [float(scores[among].mean()), float(truth[among].mean()), int(among.sum())]
        for among in (bins == number for number in np.unique(bins))
    ]
