"""The targets' histories, to be shown or to outlast a restart."""

from dataclasses import dataclass

import numpy as np

from surgewatch.detection.kinds import KINDS
from surgewatch.detection.sensor import admit
from surgewatch.detection.state import USES, State
from surgewatch.detection.targets import HOST, NETWORK
from surgewatch.detection.windows import LONGEST_WINDOW_SECONDS
from surgewatch.jit import Records, kernel, record
from surgewatch.packets.addresses import network_of, text_of
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.hashing import hash_address
from surgewatch.records.evidence import USE

_OF_TARGET = {
    "high": np.uint64,
    "low": np.uint64,
    "last_suspect_ns": np.int64,
    "crowded_ns": np.int64,
    "history_seconds": np.float32,
    "last_pps": np.float32,
    "level": np.uint8,
}
_BY_KIND = dict.fromkeys(("normal_pps", "normal_flow_rate"), (np.float32, len(KINDS)))
BASELINE = record(**_OF_TARGET, **_BY_KIND, uses=(USE, USES))


@dataclass(frozen=True)
class BusyTarget:
    target: str
    pps: int
    normal_pps: int
    is_suspect: bool


def baselines_of(state: State) -> Records:
    places = np.flatnonzero(state.fingerprints)
    baselines = np.zeros(len(places), BASELINE)
    for names, table in ((_OF_TARGET, state.targets), (_BY_KIND, state.counters)):
        for name in names:
            baselines[name] = table[name][places]
    baselines["uses"] = state.uses[places]
    return baselines


@kernel
def restore(state: State, baselines: Records) -> None:
    for index in range(len(baselines)):
        kept = baselines[index]
        fingerprint = hash_address(kept.high, kept.low, state.key) + np.uint64(kept.level)
        place = admit(state, fingerprint, kept.high, kept.low, min(kept.level, NETWORK))
        target = state.targets[place]
        target.last_suspect_ns, target.history_seconds = kept.last_suspect_ns, kept.history_seconds
        target.last_pps, target.crowded_ns = kept.last_pps, kept.crowded_ns
        for number in range(USES):
            state.uses[place, number] = kept.uses[number]
        for kind in range(len(KINDS)):
            state.counters[place, kind].normal_pps = kept.normal_pps[kind]
            state.counters[place, kind].normal_flow_rate = kept.normal_flow_rate[kind]


def busiest(state: State, count: int) -> list[BusyTarget]:
    """Hosts, by their last window."""
    targets, now_ns = state.targets, state.clock["now_ns"][0]
    age = (now_ns - targets["closed_ns"]) / NANOSECONDS
    is_current = age < np.where(targets["is_open"], LONGEST_WINDOW_SECONDS + 1, 4)
    pps = targets["last_pps"] * (is_current & (targets["level"] == HOST))
    places = np.argpartition(-pps, count)[:count]
    return [
        BusyTarget(
            text_of(network_of(targets["high"][place], targets["low"][place])),
            round(float(pps[place])),
            round(float(state.counters["normal_pps"][place].sum())),
            bool(targets["is_suspect"][place]),
        )
        for place in places[np.argsort(-pps[places])]
        if pps[place] >= 1
    ]
