"""What each rule around the model is worth: python -m benchmarks.ablation [RULE...]

Each is switched off in turn, on the real recordings and on simulated attacks in random views.
"""

import sys
from collections import Counter
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.common import heading, in_parallel, row
from benchmarks.real_networks import classifier_for, incidents_in
from surgewatch.core import tuning
from surgewatch.core.flow import flows_of
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import VectorName
from surgewatch.detector import Detector
from surgewatch.tracking import vectors
from surgewatch.training.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.network import FIRST_HOST
from surgewatch.training.simulation.parties import always
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.stream import packets_of
from surgewatch.training.simulation.views import as_packets
from surgewatch.training.simulation.wire import joined
from training.corpus import field_captures, public_captures

RULES = {
    "continuity": (tuning, "CONTINUITY_LOG_ODDS", 0),
    "downloads": (tuning, "DOWNLOAD_PPS", 1e12),
    "drift": (tuning, "DRIFT_LOG_ODDS", 0),
    "least-samples": (tuning, "ALARM_SAMPLES", 1),
    "trickle": (tuning, "TRICKLE_SHARE", 0),
    "neighbours": (tuning, "NEIGHBOURING_SUSPECTS", 10**9),
    "drip": (vectors, "_is_drip", lambda attack: np.zeros(len(attack.samples), bool)),
}
_SIMULATED, _FAMILY, _VICTIM = 360, 8, "198.18.0.7"
_NOTABLE_ERROR = 0.03


def _simulated(seed: int) -> tuple[np.ndarray, str, tuple[str, ...], float]:
    """One vector on a host with its own traffic, sometimes beside a lesser one."""
    random = RandomSource([_FAMILY, seed])
    view = random.pick(View(), View(), View(inbound_only=True), View(is_exported=True))
    names = [random.pick(*VectorName)]
    names += [random.pick(*sorted(set(VectorName) - set(STATEFUL)))] * random.chance(0.4)
    load, host = Load(random, 24, 1), FIRST_HOST + 7
    streams = [load.role(always(host), random.scale(10, 1000)) for _ in range(random.pick(1, 2))]
    pps = random.scale(LEAST_PPS[names[0]], 2000 if names[0] in STATEFUL else 8000)
    for name, rate in zip(names, (pps, pps / 4), strict=False):
        streams.append(Attack(name, rate, 12, 24).stream(random, always(host), view.shows_answers))
    made = joined(list(packets_of(random, streams, 24)))
    is_inbound = made["destination"] == host
    flows = view.of(random, flows_of(as_packets(made)), is_inbound, 1)
    return flows, _VICTIM, tuple(names), float((made["attack"] & is_inbound).sum())


def _outcomes(names: list[str], case: object) -> dict[str, tuple[int, int, int, float]]:
    """For each rule left out, and for none: missed, misnamed, false incidents, error in packets."""
    if isinstance(case, int):
        flows, victim, fair, packets = _simulated(case)
    else:
        flows, victim, fair = case.flows, case.victim, case.vectors
        packets = float((flows["packets"] * flows["sampling_rate"]) @ flows["tag"])
    outcomes = {}
    for name in ["", *names]:
        with patch.object(*RULES[name]) if name else nullcontext():
            detector = Detector(classifier_for("bundled", ""), new_key(0), targets=1 << 12)
            found = incidents_in(flows, detector)
        own = [each for each in found if each.target == victim]
        is_named = any(each.vectors[0].name in fair for each in own)
        error = abs(sum(each.packets for each in own) - packets) / max(packets, 1)
        outcomes[name] = (
            bool(victim) and not own,
            bool(own) and not is_named,
            len(found) - len(own),
            error,
        )
    return outcomes


def report(names: list[str]) -> None:
    heading("Without", "Traffic", "Missed", "Misnamed", "False", "Packets worse", "Packets better")
    real = public_captures() + field_captures()
    for kind, cases in (("real", real), ("simulated", range(_SIMULATED))):
        results = in_parallel(partial(_outcomes, names), cases)
        for name in names:
            changes = np.array([np.subtract(each[name], each[""]) for each in results])
            counts = (f"{each:+.0f}" for each in changes[:, :3].sum(axis=0))
            signs = Counter(np.sign(changes[abs(changes[:, 3]) > _NOTABLE_ERROR, 3]).tolist())
            row(name, kind, *counts, signs[1], signs[-1])


if __name__ == "__main__":
    report(sys.argv[1:] or list(RULES))
