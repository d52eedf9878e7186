"""How much attack traffic there was, and when."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.timeline import Timeline, steps_of
from surgewatch.core.verdict import AttackTraffic

_TICKS_KEPT = 1024


class Volume:
    def __init__(self, origin_ns: int) -> None:
        """Peaks are sought in steps from `origin_ns`, by the detector's time."""
        self.packets = self.ip_bytes = self.sources = self.connections = 0.0
        self.timeline = Timeline()
        self.origin_ns = origin_ns
        # Packets and bytes: of each recent tick, and of the busiest second before those.
        self._ticks: defaultdict[int, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
        self._earlier_peak = np.zeros(2)

    def add(self, attack: AttackTraffic, offset_ns: int) -> None:
        packets = float(attack.packets.sum())
        self.packets += packets
        self.ip_bytes += attack.ip_bytes
        self.sources += attack.new_sources
        self.connections += attack.new_connections
        self.timeline.add_interval(attack.start_ns, attack.end_ns, packets)
        # Where the input's time has stepped back, the same second is not counted twice.
        shift_ns = offset_ns - self.origin_ns
        start_ns, end_ns = attack.start_ns + shift_ns, attack.end_ns + shift_ns
        for tick, share in steps_of(start_ns, end_ns, tuning.TICK_NS):
            self._ticks[tick] += share * packets, share * attack.ip_bytes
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
        shift = round((other.origin_ns - self.origin_ns) / tuning.TICK_NS)
        for tick, amounts in other._ticks.items():
            self._ticks[tick + shift] += amounts

    def peak_second(self) -> NDArray[np.float64]:
        seconds = (amounts + self._ticks.get(tick + 1, 0) for tick, amounts in self._ticks.items())
        return np.asarray(np.max([self._earlier_peak, *seconds], axis=0))
