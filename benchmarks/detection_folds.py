"""The traffic model on real captures from networks left out of its training, beside baselines."""

import multiprocessing
import pickle
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl

from benchmarks.common import WORK, heading, row
from benchmarks.real_networks import incidents_in
from surgewatch.core.hashing import new_key
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.feature_table import COLUMN, FEATURE_NAMES
from surgewatch.detection.features import has_sample
from surgewatch.detector import Detector
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.traffic_examples import TrafficExamples
from training import traffic_model
from training.corpus import Capture, is_at, public_captures, recorded_captures
from training.folds import FOLDS, fold_of

_MEASURES = ["packets", "bytes", "flows"]
_FLOW_KEY = ["source_low", "source_port", "destination_port"]
VIEWS = {
    "as captured": View(),
    "inbound only": View(inbound_only=True),
    "sampled 1:10": View(sampling_rate=10),
    "sampled 1:100": View(sampling_rate=100),
    "sampled 1:1000": View(sampling_rate=1000),
    "exported records": View(is_exported=True),
}


def seen(capture: Capture, view: View) -> np.ndarray:
    return view.of(RandomSource(0), capture.flows, capture.inbound())


def _summaries(windows: np.ndarray) -> np.ndarray:
    """For trees: a window's context, and the mean and the maximum of its samples' features."""
    windows = windows.astype(np.float32)
    present = has_sample(windows).sum(axis=1)
    own = windows[:, 1:, : COLUMN["span"]]
    return np.hstack([windows[:, 0, COLUMN["span"] :], own.sum(1) / present[:, None], own.max(1)])


class Trees:
    """LightGBM in the Transformer's place: one model for windows, and one for their samples."""

    ordinary = np.zeros(len(FEATURE_NAMES), np.float32)

    def __init__(self, examples: TrafficExamples) -> None:
        import lightgbm

        def fit(inputs: np.ndarray, labels: np.ndarray):
            settings = {"objective": "binary", "num_leaves": 63, "lambda_l2": 1, "verbose": -1}
            return lightgbm.train(
                settings | {"num_threads": 1}, lightgbm.Dataset(inputs, labels), 300
            )

        parts = range(0, len(examples.labels), 10_000)
        summaries = np.vstack([_summaries(examples.features[at : at + 10_000]) for at in parts])
        self._windows = fit(summaries, examples.labels[:, 0])
        some = examples[np.flatnonzero(examples.labels[:, 0] == 1)[::12]]
        known = some.labels[:, 1:] >= 0
        self._samples = fit(
            some.features[:, 1:][known].astype(np.float32), some.labels[:, 1:][known]
        )

    def log_odds(self, windows: np.ndarray) -> np.ndarray:
        log_odds = self._samples.predict(
            windows.reshape(-1, len(FEATURE_NAMES)), raw_score=True, num_threads=1
        )
        log_odds = log_odds.reshape(len(windows), -1)
        log_odds[:, 0] = self._windows.predict(_summaries(windows), raw_score=True, num_threads=1)
        return log_odds


def train_fold(fold: int) -> None:
    examples = traffic_model.examples_without(FOLDS[fold])
    traffic_model.refine(examples, WORK / f"fold-{fold}.onnx")
    trees = Trees(TrafficExamples.joined(list(examples.values())))
    (WORK / f"fold-{fold}.trees").write_bytes(pickle.dumps(trees))


def train_folds() -> None:
    """The folds share the draft, which has seen no real traffic."""
    if not traffic_model.EXAMPLES.exists():
        traffic_model.prepare(with_captures=True)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(train_fold, range(len(FOLDS))))


def score(classifiers: list, captures: list[Capture], view: View) -> tuple[Counter, list[str]]:
    counts, errors = Counter(), []
    for capture in captures:
        detector = Detector(classifiers[fold_of(capture.network)], new_key(0))
        incidents = incidents_in(seen(capture, view), detector)
        on_victim = [each for each in incidents if each.target == capture.victim]
        others = [each for each in incidents if each.target != capture.victim]
        named = any(each.vectors[0].name in capture.vectors for each in on_victim)
        counts.update(caught=bool(on_victim), named=named)
        counts["others" if capture.victim else "false"] += len(others)
        if capture.victim and not named:
            errors.append(f"{'misnamed' if on_victim else 'missed'} {capture.path.name}")
        errors += [
            f"false {e.vectors[0].name} on {e.target} in {capture.path.name}" for e in others
        ]
    return counts, errors


def _rates(capture: Capture, view: View) -> pl.DataFrame:
    """Each address's packets, bytes and flows in each second, and their last minute's means."""
    flows = seen(capture, view)
    share = flows["sampling_rate"] / np.maximum(flows["seconds"], 1)
    rows = pl.DataFrame(
        {
            "host": flows["destination_low"].copy(),
            "is_victim": is_at(flows, "destination", capture.victim or "::"),
            "second": (flows["end_ns"] - flows["end_ns"].min(initial=1 << 62)) // 10**9,
            "packets": flows["packets"] * share,
            "bytes": flows["ip_bytes"] * share,
            **{name: flows[name].copy() for name in _FLOW_KEY},
        }
    )
    rates = rows.group_by("host", "is_victim", "second").agg(
        pl.col("packets", "bytes").sum(), flows=pl.struct(_FLOW_KEY).n_unique().cast(float)
    )
    before = pl.col(_MEASURES).rolling_sum_by("second", "60i", closed="left").over("host")
    normal = before.fill_null(0) / pl.col("second").clip(1, 60)
    return rates.sort("second").with_columns(normal.name.prefix("normal "))


def thresholds(captures: list[Capture], view: View) -> list[tuple[int, int]]:
    """Victims and other addresses that the best fixed and the best adaptive threshold flag.

    Each is set with hindsight: on the best measure, and as low as the benign captures allow. The
    adaptive one adds a multiple of the host's normal.
    """
    rates = [(capture, _rates(capture, view)) for capture in captures]

    def flagged(measure: str, multiple: float) -> tuple[int, int]:
        excess = pl.col(measure) - multiple * pl.col(f"normal {measure}")
        limit = max(r.select(excess.max()).item() or 0 for c, r in rates if not c.victim)
        over = [r.filter(excess > limit).unique("host")["is_victim"] for c, r in rates if c.victim]
        return sum(hosts.any() for hosts in over), sum((~hosts).sum() for hosts in over)

    def best(*multiples: float) -> tuple[int, int]:
        results = (flagged(measure, multiple) for measure in _MEASURES for multiple in multiples)
        return max(results, key=lambda found: (found[0], -found[1]))

    return [best(0), best(1, 2, 3, 5, 10)]


def report() -> None:
    folds = range(len(FOLDS))
    classifiers = {
        "surgewatch": [TrafficModel(WORK / f"fold-{fold}.onnx") for fold in folds],
        "LightGBM": [pickle.loads((WORK / f"fold-{fold}.trees").read_bytes()) for fold in folds],
    }
    captures, notes = public_captures(), []
    heading(
        "View", "Method", "Caught, of 9", "With its main vector", "Other addresses", "False, in 158"
    )
    for name, view in VIEWS.items():
        for method, by_fold in classifiers.items():
            counts, errors = score(by_fold, captures, view)
            row(name, method, *(counts[key] for key in ("caught", "named", "others", "false")))
            notes += [f"{name}: {error}" for error in errors if method == "surgewatch"]
        for method, (caught, others) in zip(
            ("fixed", "adaptive"), thresholds(captures, view), strict=True
        ):
            row(name, f"best {method} threshold", caught, "", others, 0)
    counts, errors = score(classifiers["surgewatch"], recorded_captures(), View())
    print(f"\nRecorded programs, left out of training: {dict(counts)}", *errors, *notes, sep="\n")
