"""All that an aggregator remembers, as arrays of fixed size.

Each partition has its own stretch of every table, so what happens in one never touches another.
The stretches of partitions that an aggregator does not hold are never written, and take no memory.
Only the log of records grows, up to a fixed share for each partition, as floods need it.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.baseline import LONG_BASELINE, LongBaselines
from surgewatch.core.clients import CLIENT, Clients
from surgewatch.core.evidence import PROFILE_ENTRY, ProfileEntries
from surgewatch.core.forensics import LOGGED, LoggedRecords
from surgewatch.core.hashing import Key
from surgewatch.core.jit import CACHE_LINE_BYTES, Records, record
from surgewatch.core.thresholds import Thresholds
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.verdict import SAMPLE, Samples
from surgewatch.detection.conntrack import CONNECTION, Connections, Pairs, Stamps
from surgewatch.detection.holds import LENGTHS, Holds
from surgewatch.detection.targets import (
    CANDIDATE,
    COUNTERS,
    HOLD,
    SLOT,
    SLOTS,
    TARGET,
    Candidates,
    ClassCounters,
    Fingerprints,
    Slots,
    Targets,
)

TOTALS = record(
    held_partitions=np.int64,  # a bit for each
    started_ns=np.int64,
    first_record_ns=np.int64,
    remembered_since_ns=np.int64,  # by the long baselines that were restored, or 0
    long_baselines_used=np.int64,
    open_windows=np.int64,
    held_until_ns=np.int64,
    blocks_ever_used=np.int64,  # of the log
    free_blocks=np.int64,  # the length of the chain of those that were given back
    first_free_block=np.int64,
    # The rest is reported as `DetectorCounts`.
    protected_records=np.int64,
    connections_evicted=np.int64,
    targets_displaced=np.int64,
    records_without_room=np.int64,
    records_not_logged=np.int64,
    windows_judged=np.int64,
    windows_routine=np.int64,
    windows_over_budget=np.int64,
    windows_too_thin=np.int64,
)

SURGE = record(pps=np.float64, byte_rate=np.float64, factor=np.float64)
HOST_LIMIT = record(hosts=(np.uint64, (1, 4)), pps=np.float64, byte_rate=np.float64)


class State(NamedTuple):
    totals: Records
    """One element, as are the scratch records below."""
    key: Key
    surge: Records
    host_limits: Records
    """The narrowest prefixes first."""
    connections: Connections
    stamps: Stamps
    tick_evictions: NDArray[np.int64]
    """Of each partition's connections, since the last tick."""
    pairs: Pairs
    clients: Clients
    candidates: Candidates
    fingerprints: Fingerprints
    """Of the targets. This and the next five have one row for each target."""
    targets: Targets
    counters: ClassCounters
    holds: Holds
    slots: Slots
    service_profiles: ProfileEntries
    long_fingerprints: Fingerprints
    long_rows: NDArray[np.int32]
    """For each of those fingerprints. Rows are handed out in order, so unused ones cost nothing."""
    long_baselines: LongBaselines
    open_targets: NDArray[np.int32]
    log: LoggedRecords
    log_links: NDArray[np.int32]
    """For each block of the log, the next of its chain."""
    blocks_held: NDArray[np.int64]
    """Of the log, by each partition."""
    blank_target: Targets
    scratch_connection: Connections
    scratch_samples: Samples


def new_state(key: Key, partitions: Collection[int], targets: int, thresholds: Thresholds) -> State:
    """`targets` is a power of two, and counts those of all partitions."""
    connections = tuning.CONNECTIONS_PER_TARGET * targets
    long_baselines = tuning.LONG_BASELINES_PER_TARGET * targets
    state = State(
        totals=np.zeros(1, TOTALS),
        key=key,
        surge=_surge(thresholds),
        host_limits=_host_limits(thresholds),
        connections=_aligned(connections, CONNECTION),
        stamps=_aligned(connections, np.dtype(np.uint32)),
        tick_evictions=np.zeros(tuning.PARTITIONS, np.int64),
        pairs=_aligned(connections, np.dtype(np.uint64)),
        clients=np.zeros(tuning.CLIENTS_PER_TARGET * targets, CLIENT),
        candidates=_aligned(tuning.CANDIDATES_PER_TARGET * targets, CANDIDATE),
        fingerprints=_aligned(targets, np.dtype(np.uint64)),
        targets=np.zeros(targets, TARGET),
        counters=_aligned(targets * CLASSES, COUNTERS).reshape(targets, CLASSES),
        holds=np.zeros((targets, CLASSES, LENGTHS), HOLD),
        slots=np.zeros((targets, SLOTS), SLOT),
        service_profiles=np.zeros((targets, tuning.PROFILE_SIZE), PROFILE_ENTRY),
        long_fingerprints=np.zeros(long_baselines, np.uint64),
        long_rows=np.zeros(long_baselines, np.int32),
        long_baselines=np.zeros(long_baselines, LONG_BASELINE),
        open_targets=np.zeros(targets, np.int32),
        log=np.zeros(0, LOGGED),
        log_links=np.zeros(0, np.int32),
        blocks_held=np.zeros(tuning.PARTITIONS, np.int64),
        blank_target=np.zeros(1, TARGET),
        scratch_connection=np.zeros(1, CONNECTION),
        scratch_samples=np.zeros(SLOTS, SAMPLE),
    )
    state.totals["held_partitions"] = sum(1 << partition for partition in partitions)
    return state


def with_thresholds(state: State, thresholds: Thresholds) -> State:
    return state._replace(surge=_surge(thresholds), host_limits=_host_limits(thresholds))


def _surge(thresholds: Thresholds) -> Records:
    surge = thresholds.surge
    return np.array([(surge.pps, surge.bps / 8, surge.factor)], SURGE)


def _host_limits(thresholds: Thresholds) -> Records:
    limits = [each for each in thresholds.limits if each.per == "host"]
    limits.sort(key=lambda each: each.prefix.num_addresses if each.prefix else math.inf)
    rows = [
        (PrefixSet([str(each.prefix or "::/0")]).ranges, each.pps, each.bps / 8) for each in limits
    ]
    return np.array(rows, HOST_LIMIT)


def _aligned(count: int, dtype: np.dtype[np.generic]) -> Records:
    """Zeros that start on a cache line, so that a look-up loads one line and not two."""
    size = count * dtype.itemsize
    raw = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype)
