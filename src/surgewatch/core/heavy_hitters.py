"""The sources, source prefixes and ports with the most packets, in bounded memory.

Keys compete for the four places of a set. A newcomer votes the weakest one down and takes its place
at zero, as in Misra and Gries's summary, so a heavy key outlasts any number of forged ones. A count
is never too high, and is too low by about the packets of the light keys in its set.
"""

from enum import IntEnum

import numpy as np

from surgewatch.core import rates
from surgewatch.core.addresses import is_ipv4
from surgewatch.core.hashing import Key, hash_address
from surgewatch.core.jit import Records, helper, joined, kernel, record, signed
from surgewatch.core.packet import LATER_FRAGMENT, PORTS_UNKNOWN, TCP, UDP
from surgewatch.core.timeline import Weights


class Ranking(IntEnum):
    SOURCE = 0
    SOURCE_PREFIX = 1
    SOURCE_PORT = 2
    DESTINATION_PORT = 3


IPV4_PREFIX_HOST_BITS, IPV6_PREFIX_HOST_BITS = 8, 80
"""A /24 and a /48 are the longest prefixes that networks announce to each other."""

_ENTRY = record(
    hash=np.uint64,  # its last two bits are the ranking
    high=np.uint64,  # an address; or a protocol and a port
    low=np.uint64,
    votes=np.float32,
    packets=np.float32,
)
_WAYS = 4
_LARGEST_TABLE = 1 << 15
_KEPT = 1024


class HeavyHitters:
    def __init__(self, entries: Records) -> None:
        self._entries = entries

    @classmethod
    def of(cls, records: Records, weights: Weights, key: Key) -> HeavyHitters:
        table = _table_for(len(Ranking) * len(records))
        _count_records(records, weights, key, table)
        return cls(_strongest(table))

    def __add__(self, other: HeavyHitters) -> HeavyHitters:
        entries = joined([self._entries, other._entries])
        return HeavyHitters(entries if len(entries) <= 2 * _KEPT else _summed(entries))

    def top(self, count: int) -> dict[Ranking, list[tuple[int, int, float]]]:
        """The two halves of each key, and its packets."""
        entries = _summed(self._entries)
        entries = entries[np.lexsort([entries["low"], entries["high"], -entries["packets"]])]
        rankings, shown = entries["hash"] % len(Ranking), entries[["high", "low", "packets"]]
        return {each: shown[np.flatnonzero(rankings == each)[:count]].tolist() for each in Ranking}


def _table_for(keys: int) -> Records:
    """With room to spare, so that small attacks are counted exactly."""
    return np.zeros(min(1 << (_WAYS * keys).bit_length(), _LARGEST_TABLE), _ENTRY)


def _summed(entries: Records) -> Records:
    table = _table_for(len(entries))
    _count_entries(entries, table)
    return _strongest(table)


def _strongest(table: Records) -> Records:
    packets = table["packets"].copy()
    # Sorting is faster than partitioning here, since forged keys all tie.
    least = np.sort(packets)[-min(_KEPT, len(packets))]
    used = np.flatnonzero(packets > least)
    if least:
        used = np.append(used, np.flatnonzero(packets == least)[: _KEPT - len(used)])
    return table.take(used)


@kernel
def _count_records(records: Records, weights: Weights, key: Key, table: Records) -> None:
    for index in range(len(records)):
        each = records[index]
        packets = weights[index] * rates.packets_of(each)
        if not packets:
            continue
        high, low = each.source_high, each.source_low
        _count_key(table, key, Ranking.SOURCE.value, high, low, packets)
        if is_ipv4(high, low):
            low &= ~np.uint64((1 << IPV4_PREFIX_HOST_BITS) - 1)
        else:
            high, low = high & ~np.uint64((1 << IPV6_PREFIX_HOST_BITS - 64) - 1), np.uint64(0)
        _count_key(table, key, Ranking.SOURCE_PREFIX.value, high, low, packets)
        if each.protocol in (TCP, UDP) and not each.record_flags & (LATER_FRAGMENT | PORTS_UNKNOWN):
            protocol = np.uint64(each.protocol)
            source, destination = np.uint64(each.source_port), np.uint64(each.destination_port)
            _count_key(table, key, Ranking.SOURCE_PORT.value, protocol, source, packets)
            _count_key(table, key, Ranking.DESTINATION_PORT.value, protocol, destination, packets)


@kernel
def _count_entries(entries: Records, table: Records) -> None:
    for each in entries:
        _count(table, each.hash, each.high, each.low, each.votes, each.packets)


@helper
def _count_key(
    table: Records, key: Key, ranking: int, high: np.uint64, low: np.uint64, packets: float
) -> None:
    hashed = hash_address(high + np.uint64(ranking), low, key) << np.uint64(2) | np.uint64(ranking)
    _count(table, hashed, high, low, packets, packets)


@helper
def _count(
    table: Records, hashed: np.uint64, high: np.uint64, low: np.uint64, votes: float, packets: float
) -> None:
    first = weakest = signed(hashed >> np.uint64(32)) & len(table) - _WAYS
    fewest = np.float32(np.inf)
    for index in range(first, first + _WAYS):
        entry = table[np.uint64(index)]
        if entry.hash == hashed:
            entry.votes += votes
            entry.packets += packets
            return
        weakest = index if entry.votes < fewest else weakest
        fewest = min(entry.votes, fewest)
    entry = table[np.uint64(weakest)]
    entry.votes = abs(fewest - votes)
    if votes >= fewest:
        entry.hash, entry.high, entry.low, entry.packets = hashed, high, low, packets
