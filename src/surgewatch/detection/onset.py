"""When the attack in a window began and ended, apart from stray packets that look like it."""

from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.forensics import Forensics, LoggedRecords
from surgewatch.core.jit import kernel
from surgewatch.core.timeline import PACKETS, Steps, Weights, start_of
from surgewatch.detection.attribution import Attribution


def onset_and_end(attribution: Attribution, parts: list[Forensics]) -> tuple[int, int]:
    """By the detector's time."""
    timeline = reduce(add, (each.timeline for each in parts))
    first, last = _busy_steps(timeline.steps, attribution.class_packets.sum())
    from_ns = max(timeline.origin_ns + first * timeline.step_ns, timeline.first_ns)
    to_ns = min(timeline.origin_ns + (last + 1) * timeline.step_ns, timeline.last_ns)
    observed = np.sum([each.by_class["observed"] for each in parts], axis=0)
    least = max(tuning.MAIN_CLASS_SHARE * observed.max(), tuning.MIN_OBSERVED_PACKETS)
    is_main = observed >= min(least, observed.max())
    return _extent_within(attribution.records, attribution.weights, is_main, from_ns, to_ns)


@kernel
def _busy_steps(steps: Steps, packets: float) -> tuple[int, int]:
    """The stretch with the most packets above a stray rate (Kadane's algorithm)."""
    stray = tuning.STRAY_SHARE * packets / len(steps)
    best, best_first, best_last, total, first = 0.0, 0, len(steps) - 1, 0.0, 0
    for step in range(len(steps)):
        if total <= 0:
            total, first = 0, step
        total += steps[step, PACKETS] - stray
        if total > best:
            best, best_first, best_last = total, first, step
    return best_first, best_last


@kernel
def _extent_within(
    records: LoggedRecords, weights: Weights, is_main: NDArray[np.bool_], from_ns: int, to_ns: int
) -> tuple[int, int]:
    start_ns, end_ns = to_ns, from_ns
    for index in range(len(records)):
        each = records[index]
        is_within = each.end_ns >= from_ns and start_of(each) <= to_ns
        if weights[index] and is_main[each.traffic_class] and is_within:
            start_ns = min(start_ns, max(start_of(each), from_ns))
            end_ns = max(end_ns, min(each.end_ns, to_ns))
    return min(start_ns, end_ns), max(start_ns, end_ns)
