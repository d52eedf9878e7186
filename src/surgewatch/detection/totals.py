"""Limits on all the traffic of a prefix, or of the whole link.

Such traffic lies in every partition. So its records are copied to a stand-in address, which a
worker of its own watches like any host with a limit.
"""

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import IPv6Network

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import (
    Halves,
    Prefix,
    PrefixSet,
    contains,
    is_within,
    last_starting_by,
    text_of,
)
from surgewatch.core.flow import Flows
from surgewatch.core.jit import kernel
from surgewatch.core.thresholds import WHOLE_LINK, Limit

STAND_INS = "100::/16"
"""Each has a network of its own, so that none are taken together for a carpet."""
_FIRST_STAND_IN = 0x100 << 48
_NETWORK_BITS = 16


class Totals:
    def __init__(
        self, limits: Sequence[Limit], protected: PrefixSet, earlier: Totals | None = None
    ) -> None:
        """A prefix keeps the stand-in that it had `earlier`, so that its incident goes on."""
        self._numbers: dict[Prefix | None, int] = earlier._numbers if earlier else {}
        self.limits: list[Limit] = []
        """Of the stand-ins."""
        self.targets: dict[str, str] = earlier.targets if earlier else {}
        """What each stand-in stands for."""
        rows = []
        for limit in _lowest(limits):
            number = self._numbers.setdefault(limit.prefix, len(self._numbers))
            high = _FIRST_STAND_IN | number << _NETWORK_BITS
            stand_in = IPv6Network(high << 64 | 1)
            self.limits.append(replace(limit, prefix=stand_in, per="host"))
            self.targets[text_of(stand_in)] = text_of(limit.prefix) if limit.prefix else WHOLE_LINK
            rows += [(*each, high) for each in _counted_for(limit, protected).ranges.tolist()]
        rows.sort(key=lambda row: (row[0], row[1], -row[2], -row[3]))
        self._ranges = np.array(rows, np.uint64).reshape(-1, 5)
        self._parents = np.full(len(rows), -1)
        depths = [1] * len(rows)
        for index, row in enumerate(rows):
            parent = index - 1
            while parent >= 0 and rows[parent][2:4] < row[2:4]:
                parent = self._parents[parent]
            self._parents[index] = parent
            depths[index] += depths[parent] * (parent >= 0)
        self._most_copies = max(depths, default=0)

    def copies_of(self, flows: Flows) -> Flows:
        copies = np.empty(self._most_copies * len(flows), flows.dtype)
        return copies[: _copy(flows, self._ranges, self._parents, copies)]


def _lowest(limits: Sequence[Limit]) -> list[Limit]:
    """One for each prefix."""
    lowest: dict[Prefix | None, Limit] = {}
    for limit in limits:
        other = lowest.get(limit.prefix, limit)
        pps, bps = min(limit.pps, other.pps), min(limit.bps, other.bps)
        lowest[limit.prefix] = replace(limit, pps=pps, bps=bps)
    return list(lowest.values())


def _counted_for(limit: Limit, protected: PrefixSet) -> PrefixSet:
    """The protected part of its prefix."""
    if limit.prefix is None:
        return protected or PrefixSet(["::/0"])
    inside = [str(each) for each in protected.networks if contains(limit.prefix, each)]
    is_all_protected = any(contains(each, limit.prefix) for each in protected.networks)
    return PrefixSet(inside if inside and not is_all_protected else [str(limit.prefix)])


@kernel
def _copy(flows: Flows, ranges: Halves, parents: NDArray[np.int64], copies: Flows) -> int:
    filled = 0
    for index in range(len(flows)):
        high, low = flows[index].destination_high, flows[index].destination_low
        row = last_starting_by(ranges, high, low)
        while row >= 0:
            if is_within(ranges[row : row + 1], high, low):
                copies[filled] = flows[index]
                copies[filled].destination_high, copies[filled].destination_low = ranges[row, 4], 1
                filled += 1
            row = parents[row]
    return filled
