"""The autonomous system of each source prefix, as exporters have lately told it.

Networks announce nothing longer than a /24 or a /48, so one entry serves all hosts in one.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import Halves, is_ipv4
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import mix
from surgewatch.core.jit import helper, kernel, signed

SourceNetworks = NDArray[np.uint64]
"""Each entry has some bits of its prefix's hash, and then the number."""
_ENTRIES = 1 << 20
_HALF = np.uint64(32)
_NUMBER = np.uint64(0xFFFF_FFFF)
_AS_TRANS = 23_456
"""It stands for a number that does not fit in 16 bits (RFC 6793)."""


def new_source_networks() -> SourceNetworks:
    return np.zeros(_ENTRIES, np.uint64)


@helper
def _hash_of(high: np.uint64, low: np.uint64) -> np.uint64:
    return mix(mix(~(low >> np.uint64(8)) if is_ipv4(high, low) else high >> np.uint64(16)))


@helper
def _place_of(hashed: np.uint64) -> int:
    return signed(hashed) & _ENTRIES - 1


@helper
def note_network(table: SourceNetworks, high: np.uint64, low: np.uint64, number: int) -> None:
    if 0 < number < 0xFFFF_FFFF and number != _AS_TRANS:
        hashed = _hash_of(high, low)
        table[_place_of(hashed)] = hashed & ~_NUMBER | np.uint64(number)


def entries_for(table: SourceNetworks, flows: Flows) -> tuple[NDArray[np.intp], SourceNetworks]:
    """The places of these flows' sources, and what those hold now."""
    places = np.empty(len(flows), np.intp)
    _find_places(flows, places)
    return places, table[places]


@kernel
def _find_places(flows: Flows, places: NDArray[np.intp]) -> None:
    for index in range(len(flows)):
        places[index] = _place_of(_hash_of(flows[index].source_high, flows[index].source_low))


def networks_of(table: SourceNetworks, high: Halves, low: Halves) -> list[int]:
    """0 where none is known."""
    numbers = np.zeros(len(high), np.uint64)
    _look_up(table, high.copy(), low.copy(), numbers)
    return list(numbers.tolist())


@kernel
def _look_up(table: SourceNetworks, high: Halves, low: Halves, numbers: NDArray[np.uint64]) -> None:
    for index in range(len(numbers)):
        hashed = _hash_of(high[index], low[index])
        entry = table[_place_of(hashed)]
        if entry >> _HALF == hashed >> _HALF:
            numbers[index] = entry & _NUMBER
