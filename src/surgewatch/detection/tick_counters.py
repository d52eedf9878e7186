"""What each target received in one tick, whether or not its window was judged."""

import numpy as np

from surgewatch.core.jit import Records, kernel, record
from surgewatch.core.traffic_class import CLASSES
from surgewatch.detection.state import State

# A host's row has all its traffic. A prefix's has only that of the quiet hosts that feed it.
TICK_COUNTERS = record(
    high=np.uint64,
    low=np.uint64,
    level=np.uint8,
    is_suspect=np.bool_,
    observed=np.float32,  # packets, before the sampling is undone
    brief_packets=np.float32,  # those of single packets and short records
    lasting_pps=np.float32,  # the rates of long records
    baseline_pps=np.float32,
    packets=(np.float32, CLASSES),
    ip_bytes=(np.float32, CLASSES),
)
TickCounters = Records


def take_tick_counters(state: State) -> TickCounters:
    rows = np.empty(state.totals["open_windows"][0], TICK_COUNTERS)
    return rows[: _take(state, rows)]


@kernel
def _take(state: State, rows: TickCounters) -> int:
    count = 0
    for index in state.open_targets[: len(rows)]:
        target = state.targets[index]
        if not target.tick_observed:
            continue
        row = rows[count]
        count += 1
        row.high, row.low, row.level = target.high, target.low, target.level
        row.is_suspect = target.is_suspect
        row.observed = target.tick_observed
        row.brief_packets = target.tick_brief_packets
        row.lasting_pps = target.tick_lasting_pps
        target.tick_observed = target.tick_brief_packets = target.tick_lasting_pps = 0
        row.baseline_pps = 0
        for traffic_class in range(CLASSES):
            counters = state.counters[index, traffic_class]
            row.baseline_pps += counters.baseline_pps
            row.packets[traffic_class] = counters.tick_packets
            row.ip_bytes[traffic_class] = counters.tick_bytes
            counters.tick_packets = counters.tick_bytes = 0
    return count
