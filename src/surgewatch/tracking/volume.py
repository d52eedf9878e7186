"""How much attack traffic there was, and when."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.timeline import Timeline, steps_of
from surgewatch.tracking.attribution import WindowVerdict

_TICKS_KEPT = 1024


class Volume:
    def __init__(self) -> None:
        self.packets = self.ip_bytes = self.sources = self.connections = 0.0
        self.timeline = Timeline()
        # Packets and bytes: of each recent tick, and of the busiest second before those.
        self._ticks: defaultdict[int, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
        self._earlier_peak = np.zeros(2)

    def add(self, verdict: WindowVerdict, origin_ns: int) -> None:
        packets = float(verdict.packets.sum())
        self.packets += packets
        self.ip_bytes += verdict.ip_bytes
        self.sources += verdict.new_sources
        self.connections += verdict.new_connections
        self.timeline.add_interval(verdict.start_ns, verdict.end_ns, packets)
        for tick, share in steps_of(
            verdict.start_ns - origin_ns, verdict.end_ns - origin_ns, tuning.TICK_NS
        ):
            self._ticks[tick] += share * packets, share * verdict.ip_bytes
        if len(self._ticks) > _TICKS_KEPT:
            self._earlier_peak = self.peak_second()
            for tick in sorted(self._ticks)[: _TICKS_KEPT // 2]:
                del self._ticks[tick]

    def absorb(self, other: "Volume") -> None:
        self.packets += other.packets
        self.ip_bytes += other.ip_bytes
        self.sources += other.sources
        self.connections += other.connections
        self.timeline.absorb(other.timeline)
        self._earlier_peak = np.maximum(self._earlier_peak, other._earlier_peak)
        for tick, amounts in other._ticks.items():
            self._ticks[tick] += amounts

    def peak_second(self) -> NDArray[np.float64]:
        seconds = (amounts + self._ticks.get(tick + 1, 0) for tick, amounts in self._ticks.items())
        return np.asarray(np.max([self._earlier_peak, *seconds], axis=0))
