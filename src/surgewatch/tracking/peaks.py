"""An attack's highest rate, over an interval that its records can resolve.

The busiest of many short intervals is mostly the luck of sampling, so the interval grows until it
holds enough samples. A shorter one still wins where it stands clearly above that, as a pulse does
(Lepski's method). The luck that is left is taken off.
"""

import math
from dataclasses import dataclass

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.forensics import Forensics
from surgewatch.core.timeline import (
    BYTE_VARIANCE,
    BYTES,
    PACKET_VARIANCE,
    PACKETS,
    RECORD_SECONDS,
    Steps,
)
from surgewatch.core.units import NANOSECONDS

# In standard errors.
_CLEARLY_ABOVE = 2.5
_AS_BUSY = 4


@dataclass(frozen=True)
class Peak:
    seconds: float
    record_seconds: float
    """The mean length of its records. What happens within one cannot be seen."""
    pps: float
    bps: float
    pps_error: float
    bps_error: float
    """Standard errors, from sampling."""

    @property
    def is_resolved(self) -> bool:
        return self.seconds >= self.record_seconds / 2

    @property
    def is_exact(self) -> bool:
        is_precise = self.pps_error <= tuning.PEAK_STANDARD_ERROR * self.pps
        return is_precise and self.is_resolved and self.seconds >= tuning.PEAK_SECONDS

    @property
    def interval_seconds(self) -> float:
        return max(self.seconds, self.record_seconds)


def peak_of(forensics: Forensics, attack_seconds: float) -> Peak:
    timeline = forensics.timeline
    count, step_seconds = len(timeline.steps), timeline.step_ns / NANOSECONDS
    sums = np.zeros((count + 1, timeline.steps.shape[1]))
    np.cumsum(timeline.steps, axis=0, out=sums[1:])
    width = math.ceil(tuning.PEAK_SECONDS / step_seconds)
    has_many_packets = forensics.by_class["observed"].sum() >= tuning.EXTRAPOLATION_PACKETS
    if attack_seconds < tuning.PEAK_SECONDS and has_many_packets:
        seconds = max(attack_seconds, tuning.SHORTEST_PEAK_SECONDS)
        return _busiest(sums, min(width, count), seconds)

    longest_seconds = max(attack_seconds, tuning.PEAK_SECONDS)
    peaks: list[Peak] = []
    while not peaks or not (peaks[-1].is_exact or peaks[-1].seconds == longest_seconds):
        peaks.append(_busiest(sums, min(width, count), min(width * step_seconds, longest_seconds)))
        width *= 2
    chosen = peaks.pop()
    for peak in reversed(peaks):
        if peak.is_resolved and peak.pps - _CLEARLY_ABOVE * peak.pps_error > chosen.pps:
            chosen = peak
    return chosen


def _busiest(sums: Steps, width: int, seconds: float) -> Peak:
    intervals = sums[width:] - sums[:-width]
    packets, packets_error = _highest(intervals[:, PACKETS], intervals[:, PACKET_VARIANCE], width)
    ip_bytes, bytes_error = _highest(intervals[:, BYTES], intervals[:, BYTE_VARIANCE], width)
    busiest = intervals[intervals[:, PACKETS].argmax()]
    return Peak(
        seconds=seconds,
        record_seconds=float(busiest[RECORD_SECONDS] / busiest[PACKETS]),
        pps=packets / seconds,
        bps=8 * ip_bytes / seconds,
        pps_error=packets_error / seconds,
        bps_error=8 * bytes_error / seconds,
    )


def _highest(amounts: Steps, variances: Steps, width: int) -> tuple[float, float]:
    """With its standard error.

    The highest of n like ones is about sqrt(2 ln n) errors too high, and varies less than one does.
    """
    highest, error = float(amounts.max()), math.sqrt(variances[amounts.argmax()])
    rivals = (np.count_nonzero(amounts >= highest - _AS_BUSY * error) - 1) / width
    luck = math.sqrt(2 * math.log1p(rivals))
    return max(highest - luck * error, highest / 2), error / (1 + luck / 10)
