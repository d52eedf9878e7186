"""The targets' histories, to be shown or to outlast a restart."""

from dataclasses import dataclass

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import prefix_of, text_of
from surgewatch.core.evidence import PROFILE_ENTRY
from surgewatch.core.hashing import hash_address
from surgewatch.core.jit import Records, kernel, record
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classes import CLASS_NAMES
from surgewatch.detection.counting import admit
from surgewatch.detection.state import State
from surgewatch.detection.targets import HOST, NETWORK

_OF_TARGET = {
    "high": np.uint64,
    "low": np.uint64,
    "last_suspect_ns": np.int64,
    "crowded_ns": np.int64,
    "history_seconds": np.float32,
    "last_pps": np.float32,
    "level": np.uint8,
}
_BY_KIND = dict.fromkeys(("normal_pps", "normal_flow_rate"), (np.float32, len(CLASS_NAMES)))
BASELINE = record(**_OF_TARGET, **_BY_KIND, service_profile=(PROFILE_ENTRY, tuning.PROFILE_SIZE))


@dataclass(frozen=True)
class BusyTarget:
    target: str
    pps: int
    normal_pps: int
    is_suspect: bool


def baselines_of(state: State) -> Records:
    indexes = np.flatnonzero(state.fingerprints)
    baselines = np.zeros(len(indexes), BASELINE)
    for names, table in ((_OF_TARGET, state.targets), (_BY_KIND, state.counters)):
        for name in names:
            baselines[name] = table[name][indexes]
    baselines["service_profile"] = state.service_profile[indexes]
    return baselines


@kernel
def restore(state: State, baselines: Records) -> None:
    for number in range(len(baselines)):
        kept = baselines[number]
        fingerprint = hash_address(kept.high, kept.low, state.key) + np.uint64(kept.level)
        index = admit(state, fingerprint, kept.high, kept.low, min(kept.level, NETWORK))
        target = state.targets[index]
        target.last_suspect_ns, target.history_seconds = kept.last_suspect_ns, kept.history_seconds
        target.last_pps, target.crowded_ns = kept.last_pps, kept.crowded_ns
        for number in range(tuning.PROFILE_SIZE):
            state.service_profile[index, number] = kept.service_profile[number]
        for traffic_class in range(len(CLASS_NAMES)):
            state.counters[index, traffic_class].normal_pps = kept.normal_pps[traffic_class]
            state.counters[index, traffic_class].normal_flow_rate = kept.normal_flow_rate[
                traffic_class
            ]


def busiest(state: State, count: int) -> list[BusyTarget]:
    """Hosts, by their last window."""
    targets, now_ns = state.targets, state.clock["now_ns"][0]
    age = (now_ns - targets["closed_ns"]) / NANOSECONDS
    is_current = age < np.where(targets["is_open"], tuning.LONGEST_WINDOW_SECONDS + 1, 4)
    pps = targets["last_pps"] * (is_current & (targets["level"] == HOST))
    indexes = np.argpartition(-pps, count)[:count]
    return [
        BusyTarget(
            text_of(prefix_of(targets["high"][index], targets["low"][index])),
            round(float(pps[index])),
            round(float(state.counters["normal_pps"][index].sum())),
            bool(targets["is_suspect"][index]),
        )
        for index in indexes[np.argsort(-pps[indexes])]
        if pps[index] >= 1
    ]
