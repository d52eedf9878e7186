"""All that an aggregator remembers, as arrays of fixed size.

Each partition has its own stretch of every table, so what happens in one never touches another.
The stretches of partitions that an aggregator does not hold are never written, and take no memory.
Only the log of records grows, up to a fixed share for each partition, as floods need it.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.evidence import PROFILE_ENTRY, ProfileEntries
from surgewatch.core.forensics import LOGGED, LoggedRecords
from surgewatch.core.hashing import Key
from surgewatch.core.jit import Records, record
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.verdict import SAMPLE, Samples
from surgewatch.detection.conntrack import CONNECTION, Connections, Pairs, Stamps
from surgewatch.detection.holds import HOLD, LENGTHS, Holds
from surgewatch.detection.targets import (
    CANDIDATE,
    COUNTERS,
    SLOT,
    SLOTS,
    TARGET,
    Candidates,
    ClassCounters,
    Fingerprints,
    Slots,
    Targets,
)

_CACHE_LINE_BYTES = 64

TOTALS = record(
    held_partitions=np.int64,  # a bit for each
    started_ns=np.int64,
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


class State(NamedTuple):
    totals: Records
    """One element, as are the scratch records below."""
    key: Key
    connections: Connections
    stamps: Stamps
    tick_evictions: NDArray[np.int64]
    """Of each partition's connections, since the last tick."""
    pairs: Pairs
    candidates: Candidates
    fingerprints: Fingerprints
    """Of the targets. This and the next five have one row for each target."""
    targets: Targets
    counters: ClassCounters
    holds: Holds
    slots: Slots
    service_profiles: ProfileEntries
    open_targets: NDArray[np.int32]
    log: LoggedRecords
    log_links: NDArray[np.int32]
    """For each block of the log, the next of its chain."""
    blocks_held: NDArray[np.int64]
    """Of the log, by each partition."""
    blank_target: Targets
    scratch_connection: Connections
    scratch_samples: Samples


def new_state(key: Key, partitions: Collection[int], targets: int) -> State:
    """`targets` is a power of two, and counts those of all partitions."""
    connections = tuning.CONNECTIONS_PER_TARGET * targets
    state = State(
        totals=np.zeros(1, TOTALS),
        key=key,
        connections=_aligned(connections, CONNECTION),
        stamps=_aligned(connections, np.dtype(np.uint32)),
        tick_evictions=np.zeros(tuning.PARTITIONS, np.int64),
        pairs=_aligned(connections, np.dtype(np.uint64)),
        candidates=_aligned(tuning.CANDIDATES_PER_TARGET * targets, CANDIDATE),
        fingerprints=_aligned(targets, np.dtype(np.uint64)),
        targets=np.zeros(targets, TARGET),
        counters=_aligned(targets * CLASSES, COUNTERS).reshape(targets, CLASSES),
        holds=np.zeros((targets, CLASSES, LENGTHS), HOLD),
        slots=np.zeros((targets, SLOTS), SLOT),
        service_profiles=np.zeros((targets, tuning.PROFILE_SIZE), PROFILE_ENTRY),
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


def _aligned(count: int, dtype: np.dtype[np.generic]) -> Records:
    """Zeros that start on a cache line, so that a look-up loads one line and not two."""
    size = count * dtype.itemsize
    raw = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype)
