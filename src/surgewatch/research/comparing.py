"""Every method on every trial, side by side on all cores, and kept until the last is done."""

import hashlib
import json
import logging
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
from surgewatch.research.dataset import Rows, Split
from surgewatch.research.methods import Method
from surgewatch.research.metrics import Confusion
from surgewatch.research.protocols import Trial
from surgewatch.research.table_model import THRESHOLD
from surgewatch.training.hyperparameters import FEATURES

log = logging.getLogger(__name__)

_CURVE_POINTS = 80
_BINS = 10


def trial_facts(trial: Trial, columns: list[str]) -> TrialFacts:
    split = trial.split
    twins = split.duplicates([at for at, name in enumerate(columns) if name in FEATURES["default"]])
    training, test = (
        np.bincount(p.is_attack, minlength=2).tolist() for p in (split.training, split.test)
    )
    counts = training[0], training[1], test[0], test[1]
    return TrialFacts(trial.protocol, trial.case, trial.seed, *counts, float(twins.mean()))


def runs_of(
    trials: Sequence[Trial],
    methods: Mapping[str, Method],
    columns: list[str],
    progress: Progress | None,
) -> list[Run]:
    """A run is found again by a digest of its rows, so a changed command reuses what it can."""
    folder = platformdirs.user_cache_path("surgewatch") / "unfinished-comparisons"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    jobs: dict[Path, tuple[Trial, str]] = {}
    for trial in trials:
        digest = hashlib.sha256(
            repr((version("surgewatch"), trial.protocol, trial.case, trial.seed, columns)).encode()
        )
        for part in vars(trial.split).values():
            digest.update(part.fingerprints().tobytes() + part.is_attack.tobytes())
        jobs |= {
            folder / f"{digest.hexdigest()[:24]}-{name}.json": (trial, name) for name in methods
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
    calls = (delayed(_run)(*jobs[path], methods[jobs[path][1]], columns, path) for path in waiting)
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


def _run(trial: Trial, name: str, method: Method, columns: list[str], path: Path) -> Run:
    own = method.columns(set(columns))
    used, rng = [columns.index(column) for column in own], np.random.default_rng(trial.seed)

    def taken(rows: Rows) -> Rows:
        order = rng.permutation(len(rows)) if method.is_shuffled else np.arange(len(rows))
        return replace(rows, values=rows.columns(used))[order]

    split = Split(*map(taken, vars(trial.split).values()))
    method.warm_up()
    began = time.perf_counter()
    score = method.fit(split, own, trial.seed)
    trained = time.perf_counter()
    probabilities = np.asarray(score(split.test.columns()), float)
    rate, truth = len(split.test) / (time.perf_counter() - trained), split.test.is_attack
    run = Run(
        name,
        trial.protocol,
        trial.case,
        trial.seed,
        Confusion.of(truth, probabilities >= THRESHOLD),
        trained - began,
        rate,
        {"attack": _curve(truth, probabilities), "benign": _curve(~truth, 1 - probabilities)},
        _calibration(truth, probabilities),
    )
    with whole_file(path) as scratch:
        scratch.write_text(json.dumps(asdict(run)))
    return run


def _curve(truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> list[list[float]]:
    """Recall and precision, with points spread evenly along the curve."""
    from sklearn.metrics import precision_recall_curve

    if not truth.any():
        return []
    precision, recall, _ = precision_recall_curve(truth, scores)
    points = np.stack([recall, precision], axis=1)[-2::-1]
    along = np.cumsum(np.abs(np.diff(-np.log10(1.0001 - points), axis=0, prepend=0)).sum(axis=1))
    chosen = np.searchsorted(along, np.linspace(along[0], along[-1], _CURVE_POINTS)).clip(
        0, len(along) - 1
    )
    return list(points[np.unique(chosen)].round(6).tolist())


def _calibration(truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> list[list[float]]:
    """For each tenth of probability with rows: their mean, share of attacks and count."""
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    return [
        [float(scores[among].mean()), float(truth[among].mean()), int(among.sum())]
        for among in (bins == number for number in np.unique(bins))
    ]
