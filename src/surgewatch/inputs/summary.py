"""What a run of the detector looked at."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from surgewatch.core.flow import Flows
from surgewatch.core.jit import kernel
from surgewatch.core.remarks import Remarks
from surgewatch.core.timeline import Timeline
from surgewatch.core.wording import counted, duration

_SHORTEST_SECONDS = 0.5


@dataclass
class InputSummary(Remarks):
    sampling_rate: int
    """The highest in the input."""
    timeline: Timeline | None
    floor_pps: float = 0
    """Slower traffic to a target is never judged."""
    inputs: list[Path] = field(default_factory=list)
    protected: list[str] = field(default_factory=list)
    """If there are any, no other target was examined."""
    packets: int = 0
    """As observed, before any sampling is undone."""
    first_ns: int | None = None
    last_ns: int | None = None
    windows: int = 0
    """Those with enough traffic to tell."""
    windows_judged: int = 0
    """Those of them that needed the model."""
    incidents: int = 0
    scans: int = 0
    """Sources that have scanned ports or addresses."""

    def add(self, flows: Flows) -> Flows:
        """Count a batch, which is not empty, and pass it on."""
        packets, first, last, sampling_rate = _extent(flows)
        self.packets += int(packets)
        self.sampling_rate = max(self.sampling_rate, round(sampling_rate))
        self.first_ns = first if self.first_ns is None else min(self.first_ns, first)
        self.last_ns = max(self.last_ns or 0, last)
        if self.timeline:
            self.timeline += Timeline.of(flows, np.ones(len(flows), np.float32))
        return flows

    def conclusion(self) -> str:
        seconds = ((self.last_ns or 0) - (self.first_ns or 0)) / 1e9
        looked_at = f"{counted(self.packets, 'packet')} over {duration(seconds)}"
        floor = f"{self.floor_pps:,.0f} packets/s"
        if self.sampling_rate > 1:
            looked_at += f", sampled 1:{self.sampling_rate} (detection floor: {floor})"
        scans = f" {counted(self.scans, 'scan')} seen, and not raised." if self.scans else ""
        if self.incidents:
            return f"{counted(self.incidents, 'incident')} in {looked_at}.{scans}"
        if self.windows and seconds < _SHORTEST_SECONDS:
            return f"Too little evidence in {looked_at}: too short to rule out an attack.{scans}"
        if self.windows:
            return f"No attack in {looked_at}.{scans}"
        return f"Too little evidence in {looked_at}: no target got enough traffic to judge."


@kernel
def _extent(flows: Flows) -> tuple[float, int, int, float]:
    packets, first, last, sampling_rate = 0.0, flows[0].arrival_ns, flows[0].arrival_ns, 1.0
    for index in range(len(flows)):
        flow = flows[index]
        packets, sampling_rate = packets + flow.packets, max(sampling_rate, flow.sampling_rate)
        first, last = min(first, flow.arrival_ns), max(last, flow.arrival_ns)
    return packets, first, last, sampling_rate
