"""Traffic over time, in a bounded number of steps. Two timelines add up to another."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import rates
from surgewatch.core.jit import Record, Records, helper, kernel, signed
from surgewatch.core.units import NANOSECONDS

Weights = NDArray[np.float32]
"""How much of each record counts."""
Steps = NDArray[np.float64]
"""[steps, columns]"""
PACKETS, BYTES, PACKET_VARIANCE, BYTE_VARIANCE, RECORD_SECONDS = range(5)
"""The variances are those of sampling. The last adds up the length of each packet's record."""
_COLUMNS = 5

_FINEST_STEP_NS = NANOSECONDS // 512
_USUAL_STEP_NS = NANOSECONDS // 8
_MOST_FINE_STEPS = 256
_MOST_STEPS = 4096
_MOST_POINTS = 240


class Timeline:
    """Its step starts near two milliseconds, and doubles whenever the time covered outgrows it."""

    def __init__(self, first_ns: int = 0, last_ns: int = -1) -> None:
        self.first_ns, self.last_ns = first_ns, last_ns
        self.step_ns = _FINEST_STEP_NS
        while last_ns - first_ns >= self.step_ns * _most_steps(self.step_ns):
            self.step_ns *= 2
        self.origin_ns = first_ns // self.step_ns * self.step_ns
        self.steps: Steps = np.zeros(((last_ns - self.origin_ns) // self.step_ns + 1, _COLUMNS))

    @classmethod
    def of(cls, records: Records, weights: Weights) -> Timeline:
        """Of any records with the times and counters of a flow. Some weight is not zero."""
        timeline = cls(*_extent(records, weights))
        changes = np.zeros((len(timeline.steps) + 1, _COLUMNS))
        _spread(records, weights, timeline.origin_ns, timeline.step_ns, timeline.steps, changes)
        return timeline

    def __add__(self, other: Timeline) -> Timeline:
        parts = [each for each in (self, other) if len(each.steps)] or [self]
        whole = Timeline(min(each.first_ns for each in parts), max(each.last_ns for each in parts))
        for each in parts:
            shift_ns = each.origin_ns - whole.origin_ns
            _add_steps(each.steps, shift_ns, each.step_ns, whole.steps, whole.step_ns)
        return whole

    def points(self, shift_ns: int = 0, least_seconds: float = 0) -> list[tuple[int, float]]:
        """For a chart: times in nanoseconds, and packets a second over at least so long."""
        count = len(self.steps)
        width = max(count / _MOST_POINTS, least_seconds * NANOSECONDS / self.step_ns, 1)
        width = int(np.ceil(width))
        # The last point takes in the remainder, which would be too short to give a true rate.
        firsts = np.arange(max(count // width, min(count, 1))) * width
        edges = self.origin_ns + np.append(firsts, count) * self.step_ns
        edges = edges.clip(self.first_ns, self.last_ns + 1)
        seconds = np.maximum(np.diff(edges), self.step_ns / 4) / NANOSECONDS
        pps = np.add.reduceat(self.steps[:, PACKETS], firsts) / seconds
        middles = edges[:-1] + np.diff(edges) // 2 + shift_ns
        return list(zip(middles.tolist(), pps.tolist(), strict=True))


def _most_steps(step_ns: int) -> int:
    return _MOST_FINE_STEPS if step_ns < _USUAL_STEP_NS else _MOST_STEPS


@helper
def start_of(record: Record) -> int:
    return int(record.end_ns - signed(np.float64(record.seconds) * NANOSECONDS))


@kernel
def _extent(records: Records, weights: Weights) -> tuple[int, int]:
    first_ns, last_ns = 1 << 62, -(1 << 62)
    for index in range(len(records)):
        if weights[index]:
            first_ns = min(first_ns, start_of(records[index]))
            last_ns = max(last_ns, records[index].end_ns)
    return first_ns, last_ns


@helper
def _add(steps: Steps, step: int, record: Record, share: float) -> None:
    packets, ip_bytes = rates.packets_of(record), rates.bytes_of(record)
    relative_variance = (1 - 1 / record.sampling_rate) / record.packets
    steps[step, PACKETS] += share * packets
    steps[step, BYTES] += share * ip_bytes
    steps[step, PACKET_VARIANCE] += share * packets * packets * relative_variance
    steps[step, BYTE_VARIANCE] += share * ip_bytes * ip_bytes * relative_variance
    steps[step, RECORD_SECONDS] += share * packets * record.seconds


@kernel
def _spread(
    records: Records, weights: Weights, origin_ns: int, step_ns: int, steps: Steps, changes: Steps
) -> None:
    """Whole steps inside a record go through `changes`, so a long record costs no more."""
    last = 0
    for index in range(len(records)):
        record, weight = records[index], weights[index]
        if not weight:
            continue
        start_ns, end_ns = start_of(record) - origin_ns, record.end_ns - origin_ns
        if not 0 <= end_ns - last * step_ns < step_ns:  # spares most records a division
            last = end_ns // step_ns
        if start_ns >= last * step_ns:
            _add(steps, last, record, weight)
            continue
        first, at_each_end = start_ns // step_ns, weight * rates.share_at_each_end(record)
        per_ns = (weight - 2 * at_each_end) / (end_ns - start_ns)
        _add(steps, first, record, at_each_end + per_ns * ((first + 1) * step_ns - start_ns))
        _add(steps, last, record, at_each_end + per_ns * (end_ns - last * step_ns))
        _add(changes, first + 1, record, per_ns * step_ns)
        _add(changes, last, record, -per_ns * step_ns)
    for column in range(_COLUMNS):
        level = 0.0
        for step in range(len(steps)):
            level += changes[step, column]
            steps[step, column] += max(level, 0)


@kernel
def _add_steps(part: Steps, shift_ns: int, part_step_ns: int, whole: Steps, step_ns: int) -> None:
    for index in range(len(part)):
        step = (shift_ns + index * part_step_ns) // step_ns
        for column in range(_COLUMNS):
            whole[step, column] += part[index, column]
