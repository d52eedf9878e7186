"""Packets over time, in a bounded number of steps."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.units import NANOSECONDS

_MOST_STEPS = 240


class Timeline:
    """Its step starts near a millisecond, and doubles whenever the time covered outgrows it."""

    def __init__(self) -> None:
        self._shift = 20
        self._packets: defaultdict[int, float] = defaultdict(float)
        self._first_ns, self._last_ns = 1 << 62, 0

    def add_instants(self, times_ns: NDArray[np.int64], packets: NDArray[np.float32]) -> None:
        self._cover(int(times_ns.min()), int(times_ns.max()))
        first = self._first_ns >> self._shift
        counts = np.bincount((times_ns >> self._shift) - first, packets)
        for step in np.flatnonzero(counts).tolist():
            self._packets[first + step] += float(counts[step])

    def add_interval(self, start_ns: int, end_ns: int, packets: float) -> None:
        self._cover(start_ns, end_ns)
        for step, share in steps_of(start_ns, end_ns, 1 << self._shift):
            self._packets[step] += share * packets

    def absorb(self, other: "Timeline") -> None:
        self._cover(other._first_ns, other._last_ns)
        for step, packets in other._packets.items():
            self._packets[step >> self._shift - other._shift] += packets

    def _cover(self, start_ns: int, end_ns: int) -> None:
        self._first_ns, self._last_ns = min(self._first_ns, start_ns), max(self._last_ns, end_ns)
        while self._last_ns - self._first_ns >> self._shift > _MOST_STEPS:
            finer, self._packets, self._shift = self._packets, defaultdict(float), self._shift + 1
            for step, packets in finer.items():
                self._packets[step >> 1] += packets

    def points(self) -> list[tuple[int, float]]:
        """The middle of each step in nanoseconds, and its packets a second."""
        size, points = 1 << self._shift, []
        for step in range(self._first_ns >> self._shift, (self._last_ns >> self._shift) + 1):
            start, end = max(step * size, self._first_ns), min((step + 1) * size, self._last_ns + 1)
            seconds = max(end - start, size / 4) / NANOSECONDS
            points.append(((start + end) // 2, self._packets.get(step, 0) / seconds))
        return points


def steps_of(start_ns: int, end_ns: int, step_ns: int) -> list[tuple[int, float]]:
    """The steps that an interval touches, each with its share of the interval."""
    end_ns += 1
    return [
        (
            step,
            (min(end_ns, (step + 1) * step_ns) - max(start_ns, step * step_ns))
            / (end_ns - start_ns),
        )
        for step in range(start_ns // step_ns, (end_ns - 1) // step_ns + 1)
    ]
