"""Baselines out of an aggregator's state, and back into it."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import Halves, Prefix, PrefixSet, is_within
from surgewatch.core.baseline import BASELINE, Baselines
from surgewatch.core.jit import kernel, signed
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.core.verdict import NETWORK, enclosing, level_of
from surgewatch.detection.partitions import partition_of, slice_of
from surgewatch.detection.state import State
from surgewatch.detection.windows import admit

_LEARNED = ("last_suspect_ns", "crowded_ns", "baseline_seconds", "last_pps")
_COPIED = ("high", "low", "level", "network_slice", "last_sent_ns", *_LEARNED)
_BY_CLASS = ("baseline_pps", "baseline_byte_rate", "baseline_flow_rate")


def baselines_of(state: State, prefix: Prefix | None = None) -> Baselines:
    """Of all targets, or of those that have seen a prefix's traffic."""
    indexes = np.flatnonzero(state.fingerprints) if prefix is None else _seeing(state, prefix)
    indexes = indexes[~state.targets["is_outside"][indexes]]
    baselines = np.zeros(len(indexes), BASELINE)
    targets, counters = state.targets[indexes], state.counters[indexes]
    for name in _COPIED:
        baselines[name] = targets[name]
    for name in _BY_CLASS:
        baselines[name] = counters[name].copy().view(BASELINE[name])[:, 0]
    baselines["service_profile"] = state.service_profiles[indexes]
    return baselines


def _seeing(state: State, prefix: Prefix) -> NDArray[np.int64]:
    """Those inside it, and the subnet or network that its quiet hosts feed."""
    level = level_of(prefix)
    inside, around = (PrefixSet([str(each)]).ranges for each in (prefix, enclosing(prefix, level)))
    indexes = np.empty(len(state.fingerprints), np.int64)
    return indexes[: _select(state, inside, around, level, indexes)]


@kernel
def _select(
    state: State, inside: Halves, around: Halves, level: int, indexes: NDArray[np.int64]
) -> int:
    count = 0
    for index in range(len(state.fingerprints)):
        target = state.targets[index]
        if state.fingerprints[index] and target.level <= level:
            indexes[count] = index
            count += is_within(around if target.level == level else inside, target.high, target.low)
    return count


def restore(state: State, baselines: Baselines, now_ns: int) -> None:
    """Those of partitions that this state does not hold are passed over."""
    indexes = np.full(len(baselines), -1)
    _admit_all(state, baselines, now_ns, indexes)
    baselines, indexes = baselines[indexes >= 0], indexes[indexes >= 0]
    for name in _LEARNED:
        state.targets[name][indexes] = baselines[name]
    # The clock may have been set back since.
    state.targets["last_suspect_ns"][indexes] = np.minimum(baselines["last_suspect_ns"], now_ns)
    for name in _BY_CLASS:
        for each in TrafficClass:
            state.counters[name][indexes, each] = baselines[name][each.name.lower()]
    state.service_profiles[indexes] = baselines["service_profile"]


@kernel
def _admit_all(state: State, baselines: Baselines, now_ns: int, indexes: NDArray[np.int64]) -> None:
    for number in range(len(baselines)):
        kept = baselines[number]
        level = min(signed(kept.level), NETWORK)
        network_slice = slice_of(kept.high, kept.low)
        if level == NETWORK:
            network_slice = signed(kept.network_slice)
        partition = partition_of(kept.high, kept.low, network_slice, state.key)
        if state.totals[0].held_partitions >> partition & 1:
            indexes[number] = admit(
                state,
                kept.high,
                kept.low,
                level,
                network_slice,
                partition,
                False,
                kept.last_pps,
                now_ns,
            )
