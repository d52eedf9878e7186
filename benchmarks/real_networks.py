"""Verdicts on real traffic: python -m benchmarks.real_networks [folds | trees | bundled] [PART...]

With "folds", each network is judged by a model that was trained without it, and with "trees" by
LightGBM on the same windows; `python -m benchmarks.detection folds` trains both. The parts are
networks, recordings and overlays. An incident counts as false unless the labels allow it.
"""

import math
import pickle
import sys
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from benchmarks.common import WORK, heading, in_parallel, row
from surgewatch.core.addresses import PrefixSet, contains, parsed, prefix_of, text_of
from surgewatch.core.hashing import new_key
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detector import Detector
from surgewatch.training.simulation.overlay import attack_in, heavy_attack, merged
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.traffic_examples import examples_of
from training.corpus import field_captures, labels, public_captures
from training.folds import fold_of
from training.networks import NETWORKS, ROUTER, Network

_RECORDS = {"is_exported": True, "cache": ROUTER, "arrival": "when due"}
VIEWS = {
    "as recorded": View(),
    "one direction": View(inbound_only=True),
    "1:100": View(sampling_rate=100),
    "1:1000": View(sampling_rate=1000),
    "1:4096": View(sampling_rate=4096),
    "records": View(**_RECORDS),
    "records at 1:1000, one direction": View(True, 1000, **_RECORDS),
}
_WITH_OUTBOUND = "with --protect"
_ATTACKS_PER_NETWORK = 40
_LEAST_PPS = 10_000
_MOST_UNSAMPLED_PPS, _LEAST_SECONDS = 100_000, 3
_FAMILY = 7
"""Of seeds. No training uses it."""
_BATCH = 1 << 16


@cache
def classifier_for(models: str, network: str):
    if models == "trees":
        return pickle.loads((WORK / f"fold-{fold_of(network)}.trees").read_bytes())
    if models == "folds":
        return TrafficModel(WORK / f"fold-{fold_of(network)}.onnx")
    return TrafficModel(None if models == "bundled" else models)


def incidents_in(flows: np.ndarray, detector: Detector) -> list:
    starts = range(0, len(flows), _BATCH)
    events = [each for at in starts for each in detector.add(flows[at : at + _BATCH])]
    return [each.incident for each in events + detector.finish() if each.kind == "end"]


def described(incident) -> str:
    vector, seconds = incident.vectors[0], (incident.end - incident.start).total_seconds()
    ports = [
        each[0].value
        for each in (incident.top_source_ports, incident.top_destination_ports)
        if each
    ]
    return (
        f"{incident.severity} {vector.name} on {incident.target} by {incident.trigger}: "
        f"{incident.packets} packets in {seconds:.0f} s from {incident.sources} sources, "
        f"ports {' to '.join(ports)}, confidence {incident.confidence}"
    )


def _applies(network: Network, name: str) -> bool:
    """Records pass through no second flow cache, and samples through no second sampler."""
    if network.recorded.sampling_rate > 1:
        return name == "as recorded"
    return not (name == "records" and network.recorded.is_exported)


def _network_in_view(models: str, task: tuple[int, str]) -> tuple[int, list, list]:
    network, name = NETWORKS[task[0]], task[1]
    protected = PrefixSet(network.inside if name == _WITH_OUTBOUND else [])
    detector = Detector(classifier_for(models, network.name), new_key(0), protected)
    found = incidents_in(network.seen(RandomSource(_FAMILY), VIEWS.get(name, View())), detector)
    allowed = [parsed(each) for each in network.labelled("must") + network.labelled("either")]
    false = [
        one for one in found if not any(contains(each, parsed(one.target)) for each in allowed)
    ]
    return detector.counts.windows_judged, false, found


def networks(models: str) -> None:
    names = [*VIEWS, _WITH_OUTBOUND]
    tasks = [
        each
        for each in product(range(len(NETWORKS)), names)
        if _applies(NETWORKS[each[0]], each[1])
    ]
    results = dict(zip(tasks, in_parallel(partial(_network_in_view, models), tasks), strict=True))
    heading("False incidents (windows judged)", *(each.name for each in NETWORKS))
    for name in names:
        cells = [results.get((number, name)) for number in range(len(NETWORKS))]
        row(name, *(f"{len(each[1])} ({each[0]:,})" if each else "" for each in cells))
    for (number, name), (_, false, _) in results.items():
        for each in false:
            print(f"{NETWORKS[number].name}, {name}: {described(each)}")
    must = {
        (each["target"], each["what"])
        for each in labels("field/networks/backbone-labels.tsv")
        if each["label"] == "must"
    }
    found = {(each.target, each.vectors[0].name) for each in results[0, "as recorded"][2]}
    print(f"The backbone's attacks: {len(must & found)} of {len(must)}; not {sorted(must - found)}")


@cache
def _recordings() -> list:
    return public_captures() + field_captures()


def _recording(models: str, number: int) -> tuple[Counter, list[str]]:
    capture = _recordings()[number]
    detector = Detector(classifier_for(models, capture.network), new_key(0), targets=1 << 14)
    found = incidents_in(capture.flows, detector)
    own = [each for each in found if each.target == capture.victim]
    # The labels of the bot's log say that its other floods are fair to report.
    false = [each for each in found if each not in own and capture.network != "iot-23"]
    is_named = any(each.vectors[0].name in capture.vectors for each in own)
    counts = Counter(files=1, caught=bool(own), named=is_named, false=len(false))
    counts["windows"] = detector.counts.windows_judged
    notes = [f"false {described(each)}" for each in false]
    if capture.victim and not is_named:
        notes.append(f"misnamed {described(own[0])}" if own else "missed")
    return counts, [f"{capture.path.name}: {each}" for each in notes]


def recordings(models: str) -> None:
    results = in_parallel(partial(_recording, models), range(len(_recordings())))
    totals: dict[str, Counter] = {}
    for capture, (counts, _) in zip(_recordings(), results, strict=True):
        folder = "benign" if "benign" in capture.path.parts else capture.path.parent.name
        kind = "attacks" if capture.victim else "no attack"
        totals.setdefault(f"{folder}: {kind}", Counter()).update(counts)
    heading(
        "Recordings",
        "Files",
        "Caught",
        "With the right vector",
        "False incidents",
        "Windows judged",
    )
    for name, counts in totals.items():
        row(name, *(counts[key] for key in ("files", "caught", "named", "false", "windows")))
    print(*(note for _, notes in results for note in notes), sep="\n")


def _overlays(models: str, task: tuple[int, str]) -> list[dict]:
    network, view, results = NETWORKS[task[0]], VIEWS[task[1]], []
    classifier = classifier_for(models, network.name)
    for seed in range(_ATTACKS_PER_NETWORK):
        random = RandomSource([_FAMILY, task[0], list(VIEWS).index(task[1]), seed])
        calm, host, start_ns = network.host_in(random, view)
        attack = heavy_attack(random, _LEAST_PPS)
        seen = network.view_of_attack(view)
        attack = replace(attack, pps=min(attack.pps, _MOST_UNSAMPLED_PPS * seen.sampling_rate**0.5))
        records = attack_in(random, seen, attack, host, start_ns, _LEAST_SECONDS)
        # The watch began with the network's recording, and not with this host's traffic.
        flows, target = merged(network.flows[:1], calm, records), text_of(prefix_of(*host))
        found = incidents_in(flows, Detector(classifier, new_key(0), targets=1024))
        own = [each for each in found if each.target == target]
        tagged = records[records["tag"] > 0]
        enough = min(np.searchsorted(np.cumsum(tagged["packets"]), 50), len(tagged) - 1)
        late = min((each.detected_at.timestamp() for each in own), default=math.inf)
        windows = examples_of(random, [flows], 1000)
        results.append(
            {
                "caught": bool(own),
                "in time": late - tagged["arrival_ns"][enough] / 1e9 <= 1,
                "confidences": [(each.confidence, each in own) for each in found],
                "windows": (_chances(classifier, windows), windows.labels[:, 0]),
                "note": f"{network.name}, {task[1]}: {attack}",
            }
        )
    return results


def _chances(classifier, examples) -> np.ndarray:
    if not len(examples.labels):
        return np.empty(0)
    return 1 / (1 + np.exp(-classifier.log_odds(examples.features.astype(np.float32))[:, 0]))


def calibration_error(chances: np.ndarray, truths: np.ndarray) -> float:
    """The mean gap between confidence and truth, over ten bins of confidence."""
    bins = np.minimum(chances * 10, 9).astype(int)
    return np.abs(np.bincount(bins, chances - truths)).sum() / len(chances)


def overlays(models: str) -> None:
    tasks = [
        each
        for each in product(range(len(NETWORKS)), VIEWS)
        if _applies(NETWORKS[each[0]], each[1])
    ]
    results = dict(zip(tasks, in_parallel(partial(_overlays, models), tasks), strict=True))
    heading("View", "Attacks", "Recall", "Alert within 1 s of the 50th sample")
    for name in VIEWS:
        own = [each for task, some in results.items() if task[1] == name for each in some]
        row(
            name,
            len(own),
            *(f"{np.mean([each[key] for each in own]):.3f}" for key in ("caught", "in time")),
        )
    everything = [each for some in results.values() for each in some]
    incidents = np.array([pair for each in everything for pair in each["confidences"]]).T
    windows = [
        np.concatenate(part) for part in zip(*(each["windows"] for each in everything), strict=True)
    ]
    for name, (chances, truths) in (("incidents", incidents), ("windows", windows)):
        print(
            f"Calibration error, {len(chances):,} {name}: {calibration_error(chances, truths):.3f}"
        )
    for each in everything:
        if not each["in time"]:
            print("late" if each["caught"] else "missed", each["note"])


PARTS = {"networks": networks, "recordings": recordings, "overlays": overlays}

if __name__ == "__main__":
    chosen, *parts = sys.argv[1:] or ["folds"]
    for part in parts or PARTS:
        PARTS[part](chosen)
