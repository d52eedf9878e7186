"""Routers that sample the same traffic.

Two samplers seldom catch the same short flow, so their records cannot be matched. A long flow is
caught by both if it passes both, and so tells whether they share a path or split the traffic.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surgewatch.core.flow import Flow
from surgewatch.core.hashing import mix
from surgewatch.core.jit import Record, Records, helper, record, signed

_DESTINATION = record(
    hash=np.uint64,
    heard_ns=np.int64,  # when the router last changed
    router=np.int64,
    other=np.int64,
    changes=np.int64,  # one alone is a new path, or a router that restarted
)
# Counts of sampled records toward destinations that both routers report.
_PAIR = record(routers=np.int64, short=np.int64, long=np.int64, matched=np.int64)
_DESTINATIONS = 1 << 14
_PAIRS = 1 << 10
_SHARED_NS = 120_000_000_000
_LONG_FLOW_SAMPLES = 5
_LEAST_SHORT = 500
_LEAST_TELLING = 10
_MOST_TELLING = 100_000


class Overlaps(NamedTuple):
    destinations: Records
    pairs: Records


def new_overlaps() -> Overlaps:
    return Overlaps(np.zeros(_DESTINATIONS, _DESTINATION), np.zeros(_PAIRS, _PAIR))


@helper
def note_sample(
    overlaps: Overlaps, flow: Flow, destination: np.uint64, router: int, matched: int, is_long: bool
) -> None:
    """Routers are 16-bit numbers. `matched` is the one that had counted the record, or -1."""
    entry = overlaps.destinations[signed(destination & np.uint64(_DESTINATIONS - 1))]
    if entry.hash != destination or abs(flow.arrival_ns - entry.heard_ns) > _SHARED_NS:
        entry.hash, entry.router, entry.other = destination, router, router
        entry.heard_ns, entry.changes = flow.arrival_ns, 0
    if entry.router != router:
        entry.router, entry.other, entry.heard_ns = router, entry.router, flow.arrival_ns
        entry.changes += 1
    if matched >= 0 and matched != router:
        _pair(overlaps, router, matched).matched += 1
    elif entry.changes > 1:
        pair = _pair(overlaps, router, entry.other)
        if is_long or flow.packets >= _LONG_FLOW_SAMPLES:
            pair.long += 1
        else:
            pair.short += 1


@helper
def note_sampled_twin(overlaps: Overlaps, router: int, sampler: int, samples: float) -> None:
    """Of an unsampled record whose flow a sampler had counted, as standing for many others."""
    pair = _pair(overlaps, router, sampler)
    pair.matched += 1
    pair.short += samples < _LONG_FLOW_SAMPLES


@helper
def _pair(overlaps: Overlaps, one: int, other: int) -> Record:
    routers = min(one, other) << 16 | max(one, other)
    pair = overlaps.pairs[signed(mix(np.uint64(routers)) & np.uint64(_PAIRS - 1))]
    if pair.routers != routers:
        pair.routers, pair.short, pair.long, pair.matched = routers, 0, 0, 0
    if pair.long + pair.matched > _MOST_TELLING:  # paths change, so old evidence fades
        pair.long, pair.matched = pair.long // 2, pair.matched // 2
    return pair


def overlapping(overlaps: Overlaps) -> Iterator[tuple[int, int, bool]]:
    """Two routers whose records may count twice, and whether they are known to share flows."""
    pairs = overlaps.pairs[overlaps.pairs["short"] >= _LEAST_SHORT]
    for routers, _, long, matched in pairs.tolist():
        is_known = matched >= max(_LEAST_TELLING, long / _LEAST_TELLING)
        if is_known or long < _LEAST_TELLING:
            yield routers >> 16, routers & 0xFFFF, is_known
