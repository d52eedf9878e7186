"""What each cache of each router last said of a flow, in a table of a fixed size.

The entries of one flow share a bucket, so one look finds a record's predecessor and its duplicates.
Times are milliseconds that wrap at 32 bits, which keeps a bucket within four cache lines.
"""

import numpy as np

from surgewatch.core.jit import Record, Records, helper, prefetch, record, signed

ENTRY = record(
    flow=np.uint32,  # a hash of its addresses, ports and protocol; 0 in an empty entry
    point=np.uint16,  # a hash of the router, and in the lowest bit whether it is an egress
    cache=np.uint16,  # a hash of what else parts the router's records, and the two bits below
    start_ms=np.uint32,  # this and the next as last exported
    end_ms=np.uint32,
    packets=np.float32,  # this and the next since that start
    ip_bytes=np.float32,
    counted_from_ms=np.uint32,  # the time for which the detector got the flow from this cache
    counted_until_ms=np.uint32,  # 0 if there is none
)
Entry = Record
Entries = Records
IS_SAMPLED = 1
IS_CLOSED = 2
CACHE_HASH = 0xFFFC
BUCKET_SIZE = 8
_LONGEST_WAIT_MS = 3_600_000


@helper
def since(later_ms: int, earlier_ms: int) -> int:
    return (signed(later_ms) - signed(earlier_ms) + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


@helper
def bucket_at(entries: Entries, flow_hash: np.uint64) -> int:
    return signed(flow_hash & np.uint64(len(entries) - BUCKET_SIZE))


@helper
def prefetch_bucket(entries: Entries, flow_hash: np.uint64) -> None:
    prefetch(entries, bucket_at(entries, flow_hash), BUCKET_SIZE)


@helper
def place_in(bucket: Entries, flow: int, point: int, cache: int, now_ms: int) -> tuple[int, bool]:
    """Of the cache's entry and True, or else of the entry that is needed least."""
    place, most_overdue = 0, -(1 << 32)
    for index in range(len(bucket)):
        entry = bucket[index]
        if not entry.flow:  # buckets fill from the front
            return index, False
        if entry.flow == flow and entry.point == point and entry.cache & CACHE_HASH == cache:
            return index, True
        overdue = overdue_ms(entry, now_ms)
        if overdue > most_overdue:
            place, most_overdue = index, overdue
    return place, False


@helper
def overdue_ms(entry: Entry, now_ms: int) -> int:
    """A long flow is expected again, so a flood of one-packet flows does not push it out."""
    lasted_ms = abs(since(entry.end_ms, entry.start_ms))
    return abs(since(now_ms, entry.end_ms)) - min(2 * lasted_ms, _LONGEST_WAIT_MS)
