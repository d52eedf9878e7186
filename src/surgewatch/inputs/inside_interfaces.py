"""The routers' interfaces that protected hosts lie behind, as their traffic shows.

What enters there from an address that is not protected has a forged source, and only the interface
tells where it comes from.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import Halves, PrefixSet, is_within
from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.hashing import mix
from surgewatch.core.jit import Records, kernel, record, signed
from surgewatch.inputs.observation import Observations

_INTERFACE = record(name=np.uint64, outgoing=np.float64, incoming=np.float64, number=np.uint8)
_MOST_INTERFACES = 1 << 16
_MOST_NUMBERED = 255
_LEAST_OUTGOING = 10
_MOST_INCOMING_SHARE = 0.05


class InsideInterfaces:
    def __init__(self, protected: PrefixSet) -> None:
        self.protected = protected.ranges
        self._interfaces = np.zeros(_MOST_INTERFACES, _INTERFACE)
        self._numbered = np.zeros(_MOST_NUMBERED, np.uint64)
        self.names: list[str] = []
        """Of those that forged traffic has entered by, the first for `inside_interface` 1."""

    def mark(self, observations: Observations, routers: Mapping[int, CountingPoint]) -> None:
        if len(self.protected):
            known = len(self.names)
            count = _mark(observations, self.protected, self._interfaces, self._numbered, known)
            for name in self._numbered[known:count].tolist():
                router = routers.get(name >> 32, CountingPoint("unknown"))
                self.names.append(f"{router._replace(port=0)}@{name & 0xFFFFFFFF}")


@kernel
def _mark(
    observations: Observations,
    protected: Halves,
    interfaces: Records,
    numbered: NDArray[np.uint64],
    count: int,
) -> int:
    for seen in observations:
        if not seen.ingress_interface:
            continue
        name = np.uint64(seen.exporter) << np.uint64(32) | np.uint64(seen.ingress_interface)
        flow, interface = seen.flow, interfaces[signed(mix(name) % np.uint64(len(interfaces)))]
        if interface.name != name:
            interface.name = name
            interface.outgoing = interface.incoming = interface.number = 0
        is_from_inside = is_within(protected, flow.source_high, flow.source_low)
        is_to_inside = is_within(protected, flow.destination_high, flow.destination_low)
        interface.outgoing += is_from_inside and not is_to_inside
        interface.incoming += is_to_inside and not is_from_inside
        if is_from_inside or is_to_inside or interface.outgoing < _LEAST_OUTGOING:
            continue
        if interface.incoming <= _MOST_INCOMING_SHARE * interface.outgoing:
            if not interface.number and count < len(numbered):
                numbered[count] = name
                interface.number = count = count + 1
            flow.inside_interface = interface.number
    return count
