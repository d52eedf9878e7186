"""How many different sources there are, in bounded memory.

It keeps the smallest hashes of their addresses (Bar-Yossef and others, 2002). Up to their number
the count is exact, and beyond it they are an even sample of all sources.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.hashing import Key, hash_address, mix
from surgewatch.core.jit import Records, kernel
from surgewatch.core.timeline import Weights

KEPT = 1 << 14
"""The standard error beyond it is 0.8%."""
_MANY = np.uint64(3)
"""The last two bits of a hash count its source's observed packets, up to this."""
_LEAST_WEIGHT = 0.5

Hashes = NDArray[np.uint64]
Chosen = NDArray[np.bool_]


class DistinctSources:
    def __init__(self, hashes: Hashes) -> None:
        self._hashes = hashes

    @classmethod
    def of(cls, records: Records, weights: Weights, classes: Chosen, key: Key) -> DistinctSources:
        """Of these traffic classes. A record that is more likely ordinary adds no source."""
        hashes = np.empty(len(records), np.uint64)
        return cls(_smallest(hashes[: _hash_all(records, weights, classes, key, hashes)]))

    def __add__(self, other: DistinctSources) -> DistinctSources:
        hashes = np.concatenate([self._hashes, other._hashes])
        return DistinctSources(hashes if len(hashes) <= KEPT else _smallest(hashes))

    def counts(self) -> tuple[int, int, int, float]:
        """The sources kept; those of one and of two packets; and how many each stands for."""
        hashes = _smallest(self._hashes.copy())
        once, twice = (int(np.count_nonzero(hashes & _MANY == each)) for each in (1, 2))
        each = (1 - 1 / KEPT) * 2.0**64 / float(hashes[-1]) if len(hashes) == KEPT else 1
        return len(hashes), once, twice, each


def _smallest(hashes: Hashes) -> Hashes:
    """It overwrites its argument."""
    hashes.sort()
    return hashes[: _join_repeats(hashes)].copy()


@kernel
def _hash_all(records: Records, weights: Weights, classes: Chosen, key: Key, hashes: Hashes) -> int:
    count = 0
    for index in range(len(records)):
        each = records[index]
        if weights[index] >= _LEAST_WEIGHT and classes[each.traffic_class]:
            hashed = mix(hash_address(each.source_high, each.source_low, key))
            hashes[count] = hashed & ~_MANY | min(np.uint64(each.packets + 0.5), _MANY)
            count += 1
    return count


@kernel
def _join_repeats(hashes: Hashes) -> int:
    count = 0
    for each in hashes:
        if count and hashes[count - 1] ^ each <= _MANY:
            packets = min((hashes[count - 1] & _MANY) + (each & _MANY), _MANY)
            hashes[count - 1] = each & ~_MANY | packets
        elif count == KEPT:
            break
        else:
            hashes[count] = each
            count += 1
    return count
