"""The hosts that have received most in the last seconds, for the dashboard."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import prefix_of, text_of
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST
from surgewatch.detection.tick_counters import TICK_COUNTERS, TickCounters

_SECONDS = 4
_SHOWN = 10
_KEPT_OF_EACH_TICK = 256


@dataclass(frozen=True)
class BusyTarget:
    target: str
    pps: int
    normal_pps: int
    is_suspect: bool


class TopTargets:
    def __init__(self) -> None:
        self._ticks: deque[tuple[int, TickCounters]] = deque()

    def add(self, end_ns: int, counters: TickCounters) -> None:
        hosts = counters[counters["level"] == HOST]
        self._ticks.append((end_ns, hosts[np.argsort(-_pps_of(hosts))[:_KEPT_OF_EACH_TICK]]))
        while self._ticks[0][0] <= end_ns - _SECONDS * NANOSECONDS:
            self._ticks.popleft()

    def busiest(self) -> list[BusyTarget]:
        rows = np.concatenate([np.empty(0, TICK_COUNTERS), *(rows for _, rows in self._ticks)])
        facts = rows[["high", "low", "is_suspect", "baseline_pps"]].tolist()
        totals: dict[tuple[int, int], tuple[float, int, bool]] = {}
        for (high, low, is_suspect, baseline), pps in zip(
            facts, _pps_of(rows).tolist(), strict=True
        ):
            earlier = totals.get((high, low), (0,))[0]
            totals[high, low] = earlier + pps, round(baseline), is_suspect
        top = sorted(totals.items(), key=lambda item: -item[1][0])[:_SHOWN]
        return [
            BusyTarget(text_of(prefix_of(*address)), round(pps), baseline, is_suspect)
            for address, (pps, baseline, is_suspect) in top
            if pps >= 1
        ]


def _pps_of(rows: TickCounters) -> NDArray[np.float32]:
    return np.asarray(rows["packets"].sum(axis=1) / _SECONDS)
