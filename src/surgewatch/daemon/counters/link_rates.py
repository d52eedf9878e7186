"""The rates of all traffic. A record counts at its own rate, for as long as it lasted."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import rates, tuning
from surgewatch.core.flow import Flows
from surgewatch.core.jit import kernel


class LinkRates:
    def __init__(self) -> None:
        self.records = 0
        self.packets = self.ip_bytes = 0.0
        # Packets and bytes a second, by how many more seconds they last.
        self._rates = np.zeros((tuning.LONGEST_ACTIVE_TIMEOUT_SECONDS, 2))

    def add(self, flows: Flows) -> None:
        self.records += len(flows)
        _add(flows, self._rates)

    def close_second(self, seconds: float) -> tuple[int, int]:
        packets, ip_bytes = self._rates.sum(axis=0).tolist()
        self._rates[:-1], self._rates[-1] = self._rates[1:].copy(), 0
        self.packets, self.ip_bytes = self.packets + packets, self.ip_bytes + ip_bytes
        return round(packets / seconds), round(8 * ip_bytes / seconds)


@kernel
def _add(flows: Flows, by_length: NDArray[np.float64]) -> None:
    for index in range(len(flows)):
        flow = flows[index]
        held = rates.held_seconds(flow)
        seconds = max(int(held + 0.5), 1)
        share = held / rates.seconds_of(flow) if held else 1
        by_length[seconds - 1, 0] += share * rates.packets_of(flow) / seconds
        by_length[seconds - 1, 1] += share * rates.bytes_of(flow) / seconds
