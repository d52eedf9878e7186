"""What each target received in one tick, whether or not its window was judged."""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.jit import Records, kernel, record
from surgewatch.core.traffic_class import CLASSES
from surgewatch.detection import holds
from surgewatch.detection.state import State

# A host's row has all its traffic. A prefix's has only that of the quiet hosts that feed it.
TICK_COUNTERS = record(
    high=np.uint64,
    low=np.uint64,
    level=np.uint8,
    is_suspect=np.bool_,
    observed=np.float32,  # packets, before the sampling is undone
    baseline_pps=np.float32,
    packets=(np.float32, CLASSES),  # of long records, only what has been released
    ip_bytes=(np.float32, CLASSES),
)
TickCounters = Records


def take_tick_counters(state: State, end_ns: int) -> TickCounters:
    rows = np.empty(np.count_nonzero(state.fingerprints), TICK_COUNTERS)
    return rows[: _take(state, end_ns, rows)]


@kernel
def _take(state: State, end_ns: int, rows: TickCounters) -> int:
    count = 0
    for index in range(len(state.targets)):
        target = state.targets[index]
        if not state.fingerprints[index] or target.is_outside:
            continue
        if not target.tick_observed and target.held_until_ns <= end_ns - tuning.TICK_NS:
            continue
        holds.release_all(target, state.counters[index], state.holds[index], end_ns)
        row = rows[count]
        count += 1
        row.high, row.low, row.level = target.high, target.low, target.level
        row.is_suspect = target.is_suspect
        row.observed = target.tick_observed
        target.tick_observed = row.baseline_pps = 0
        for traffic_class in range(CLASSES):
            counters = state.counters[index, traffic_class]
            row.baseline_pps += counters.baseline_pps
            row.packets[traffic_class] = counters.tick_packets
            row.ip_bytes[traffic_class] = counters.tick_bytes
            counters.tick_packets = counters.tick_bytes = 0
    return count
