"""The last minutes of traffic, by the second: of the link, each customer and each busy host.

A record is spread over the time in which its packets passed, so recent seconds still grow. The
arrays hold each cell's difference from the one before, so a long record costs no more than a short.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import rates
from surgewatch.core.addresses import (
    Halves,
    Prefix,
    PrefixSet,
    is_within,
    last_starting_by,
    number_of,
    prefix_of,
    text_of,
)
from surgewatch.core.customers import Customers
from surgewatch.core.flow import Flow, Flows
from surgewatch.core.hashing import Key, hash_address, new_key
from surgewatch.core.jit import Records, helper, kernel, record, signed
from surgewatch.core.series import (
    COLUMNS,
    INBOUND,
    LINK,
    OUTBOUND,
    SERIES_CLASSES,
    SHAPE,
    WATCHED,
    Points,
    customer_series,
    target_series,
)
from surgewatch.core.timeline import start_of
from surgewatch.core.traffic_class import TrafficClass, class_of
from surgewatch.core.units import NANOSECONDS

OPEN_SECONDS = 180
"""The first of these minutes is closed when the last is full."""
_SECONDS = OPEN_SECONDS + 12
_LATE_MINUTES = 64
BUSY_HOSTS = 200
_MOST_PINNED = 100
_HOST_ROWS = 512
_INDEX_SIZE = 4 * _HOST_ROWS
_CANDIDATES = 1 << 16
_LEAST_ADMISSION_PACKETS = 200
_ADMISSION_SAMPLES = 8
_ACTIVITY_KEPT = 0.9
"""At each review."""
_LEAST_ACTIVITY = 20
_BYTES_LIKE_A_PACKET = 1000

_CLASS_NUMBERS = np.zeros(len(TrafficClass), np.int64)
for _number, _class in enumerate(SERIES_CLASSES.values()):
    _CLASS_NUMBERS[list(_class.members)] = _number

_HOST = record(high=np.uint64, low=np.uint64, since=np.int64, is_used=np.bool_)
_PROGRESS = record(
    origin=np.int64,  # the first cell's second since 1970, a whole minute
    free_rows=np.int64,
    admission_packets=np.float64,
    longest_age=np.float64,  # from a record's first packet to its arrival, in seconds
)


class _Tables(NamedTuple):
    """The rows of the last three are the hosts', the link's, and then the customers'."""

    progress: Records
    key: Key
    protected: Halves
    customer_ranges: Halves
    """A first address, a last one, and a row."""
    hosts: Records
    host_index: NDArray[np.int64]
    """Rows, or -1, by open addressing."""
    free: NDArray[np.int64]
    candidates: NDArray[np.float64]
    """Recent packets of the hosts that have no row."""
    totals: NDArray[np.float64]
    """[row, direction, unit]"""
    seconds: NDArray[np.float64]
    """[row, direction, class, cell, unit]"""
    late_minutes: NDArray[np.float64]
    """The same, for the minutes before the origin, which only long records still reach."""


@dataclass(frozen=True)
class Block:
    """Some consecutive points of one series."""

    series: str
    step: int
    first_second: int
    points: Points


class SeriesCounter:
    def __init__(self, protected: PrefixSet, customers: Customers, now: int) -> None:
        self._rows = {LINK: _HOST_ROWS}
        for name in customers.prefixes:
            self._rows[customer_series(name)] = _HOST_ROWS + len(self._rows)
        ranges = [
            (*divmod(first, 1 << 64), *divmod(last, 1 << 64), self._rows[customer_series(name)])
            for first, last, name in customers.ranges
        ]
        rows, (directions, classes, units) = _HOST_ROWS + len(self._rows), SHAPE
        self._tables = _Tables(
            np.zeros(1, _PROGRESS),
            new_key(),
            protected.ranges,
            np.array(ranges, np.uint64).reshape(-1, 5),
            np.zeros(_HOST_ROWS, _HOST),
            np.empty(_INDEX_SIZE, np.int64),
            np.empty(_HOST_ROWS, np.int64),
            np.zeros(_CANDIDATES),
            np.zeros((rows, directions, units)),
            np.zeros((rows, directions, classes, _SECONDS + 2, units)),
            np.zeros((rows, directions, classes, _LATE_MINUTES + 2, units)),
        )
        self._progress = self._tables.progress[0]
        self._progress["origin"] = now // 60 * 60 + 60 - OPEN_SECONDS
        self._watched = np.zeros(_SECONDS)
        self._activity = np.zeros(_HOST_ROWS)
        self.review([], now)

    @property
    def origin(self) -> int:
        return int(self._progress["origin"])

    def add(self, flows: Flows, ahead_ns: int) -> None:
        """`ahead_ns` leads from the records' clock to the system's."""
        _count(self._tables, flows, ahead_ns)

    def mark_watched(self, first: int, end: int) -> None:
        self._watched[max(first - self.origin, 0) : max(end - self.origin, 0)] = 1

    def take_longest_age(self) -> float:
        age, self._progress["longest_age"] = float(self._progress["longest_age"]), 0
        return age

    def take_totals(self) -> dict[str, NDArray[np.float64]]:
        """Of the link and the customers: [direction, unit]."""
        taken = {name: self._tables.totals[row].copy() for name, row in self._rows.items()}
        self._tables.totals[_HOST_ROWS:] = 0
        return taken

    def review(self, pinned: list[Prefix], now: int) -> None:
        """Keep the busiest hosts and the `pinned` ones, and make room for new ones."""
        tables, hosts = self._tables, self._tables.hosts
        packets, ip_bytes = tables.totals[:_HOST_ROWS].sum(axis=1).T
        tables.totals[:_HOST_ROWS] = 0
        self._activity = _ACTIVITY_KEPT * self._activity + packets + ip_bytes / _BYTES_LIKE_A_PACKET
        ranked = np.argsort(-self._activity)[:BUSY_HOSTS]
        is_kept = np.zeros(_HOST_ROWS, bool)
        is_kept[ranked] = self._activity[ranked] >= _LEAST_ACTIVITY
        known = self._host_rows()
        wanted = [divmod(number_of(each), 1 << 64) for each in pinned[:_MOST_PINNED]]
        is_kept[[known[each] for each in wanted if each in known]] = True
        dropped = np.flatnonzero(hosts["is_used"] & ~is_kept)
        for array in (hosts, tables.seconds, tables.late_minutes, self._activity):
            array[dropped] = 0
        unused = np.flatnonzero(~hosts["is_used"])
        for row, address in zip(unused, set(wanted) - known.keys(), strict=False):
            hosts[row] = *address, now, True
        # Candidates fade five times as fast as the activity does.
        least_busy = self._activity[ranked[-1]] / 5
        self._progress["admission_packets"] = max(least_busy, _LEAST_ADMISSION_PACKETS)
        tables.candidates[:] /= 2
        _index_hosts(tables)

    def take_hosts_of(self, earlier: SeriesCounter) -> None:
        """So that their history has no gap."""
        self._tables.hosts[:], self._activity = earlier._tables.hosts, earlier._activity
        _index_hosts(self._tables)

    def _host_rows(self) -> dict[tuple[int, int], int]:
        hosts = enumerate(self._tables.hosts.tolist())
        return {(high, low): row for row, (high, low, _, is_used) in hosts if is_used}

    def _all_rows(self) -> dict[str, int]:
        hosts = self._host_rows().items()
        return self._rows | {target_series(text_of(prefix_of(*each))): row for each, row in hosts}

    def _seconds_of(self, row: int, count: int) -> Points:
        points = _points(self._tables.seconds[row], count)
        points[:, WATCHED] = self._watched[:count]
        if row < _HOST_ROWS:
            points[: max(self._tables.hosts[row]["since"] - self.origin, 0), WATCHED] = 0
        return points

    def peek(self, series: str) -> list[Block]:
        """What has not been given out yet."""
        row = self._all_rows().get(series)
        return [] if row is None else self._blocks_of(series, row, _SECONDS)

    def _blocks_of(self, series: str, row: int, seconds: int) -> list[Block]:
        blocks = [Block(series, 1, self.origin, self._seconds_of(row, seconds))]
        if (late := self._tables.late_minutes[row]).any():
            first_second = self.origin - 60 * _LATE_MINUTES
            blocks.append(Block(series, 60, first_second, _points(late, _LATE_MINUTES)))
        return blocks

    def close(self, seconds: int) -> list[Block]:
        """Give out so many of the first seconds, and what has come for earlier minutes."""
        tables, blocks = self._tables, []
        for series, row in self._all_rows().items():
            blocks += self._blocks_of(series, row, seconds)
            changes = tables.seconds[row]
            changes[:, :, seconds] += changes[:, :, :seconds].sum(axis=2)
            changes[:, :, :-seconds], changes[:, :, -seconds:] = changes[:, :, seconds:].copy(), 0
            tables.late_minutes[row] = 0
        self._watched = np.append(self._watched[seconds:], np.zeros(seconds))
        self._progress["origin"] += seconds
        return blocks

    def close_all(self) -> list[Block]:
        """It is of no use afterwards."""
        return self.close(_SECONDS)


def _points(changes: NDArray[np.float64], count: int) -> Points:
    points = np.zeros((count, COLUMNS), np.float32)
    sums = np.moveaxis(changes[:, :, :count].cumsum(axis=2), 2, 0).reshape(count, -1)
    points[:, :WATCHED] = np.where(sums > 1e-4, sums, 0)  # the rest is rounding
    return points


@helper
def _place_of(tables: _Tables, hashed: np.uint64, high: np.uint64, low: np.uint64) -> int:
    """In the index: the host's own, or the empty one that it would get."""
    place = signed(hashed) & _INDEX_SIZE - 1
    while tables.host_index[place] >= 0:
        host = tables.hosts[tables.host_index[place]]
        if host.high == high and host.low == low:
            break
        place = place + 1 & _INDEX_SIZE - 1
    return place


@kernel
def _index_hosts(tables: _Tables) -> None:
    progress = tables.progress[0]
    tables.host_index[:] = -1
    progress.free_rows = 0
    for row in range(_HOST_ROWS):
        host = tables.hosts[row]
        if host.is_used:
            hashed = hash_address(host.high, host.low, tables.key)
            tables.host_index[_place_of(tables, hashed, host.high, host.low)] = row
        else:
            tables.free[progress.free_rows] = row
            progress.free_rows += 1


@helper
def _host_row(tables: _Tables, high: np.uint64, low: np.uint64, flow: Flow, now: int) -> int:
    """Or -1. A host that has become busy gets one."""
    progress, hashed = tables.progress[0], hash_address(high, low, tables.key)
    place = _place_of(tables, hashed, high, low)
    if tables.host_index[place] < 0:
        candidate = signed(hashed >> np.uint64(32)) & _CANDIDATES - 1
        each_sample = min(flow.sampling_rate, progress.admission_packets / _ADMISSION_SAMPLES)
        tables.candidates[candidate] += flow.packets * each_sample
        if tables.candidates[candidate] >= progress.admission_packets and progress.free_rows:
            tables.candidates[candidate] = 0
            progress.free_rows -= 1
            tables.host_index[place] = tables.free[progress.free_rows]
            host = tables.hosts[tables.host_index[place]]
            host.high, host.low, host.since, host.is_used = high, low, now, True
    return int(tables.host_index[place])


@helper
def _customer_row(ranges: Halves, high: np.uint64, low: np.uint64) -> int:
    found = last_starting_by(ranges, high, low)
    is_inside = found >= 0 and (high, low) <= (ranges[found, 2], ranges[found, 3])
    return signed(ranges[found, 4]) if is_inside else -1


@kernel
def _count(tables: _Tables, flows: Flows, ahead_ns: int) -> None:
    progress, protected = tables.progress[0], tables.protected
    origin_ns = progress.origin * NANOSECONDS - ahead_ns
    for index in range(len(flows)):
        flow = flows[index]
        now = (flow.arrival_ns + ahead_ns) // NANOSECONDS
        age = (flow.arrival_ns - start_of(flow)) / NANOSECONDS
        progress.longest_age = max(progress.longest_age, age)
        last = min(
            max((flow.end_ns - origin_ns) / NANOSECONDS, -60.0 * _LATE_MINUTES), _SECONDS - 1
        )
        times = max(last - flow.seconds, -60.0 * _LATE_MINUTES), last
        kind, link_direction = _CLASS_NUMBERS[class_of(flow, False, True).value], INBOUND
        for direction in (OUTBOUND, INBOUND):
            high = flow.destination_high if direction == INBOUND else flow.source_high
            low = flow.destination_low if direction == INBOUND else flow.source_low
            if not len(protected) or is_within(protected, high, low):
                link_direction = direction
                host = _host_row(tables, high, low, flow, now)
                for row in (host, _customer_row(tables.customer_ranges, high, low)):
                    if row >= 0:
                        _add(tables, (row, direction, kind), flow, times)
        _add(tables, (_HOST_ROWS, link_direction, kind), flow, times)


@helper
def _add(tables: _Tables, at: tuple[int, int, int], flow: Flow, times: tuple[float, float]) -> None:
    """`times` are those of its first and its last packet, in seconds from the origin."""
    first, last = times
    tables.totals[at[0], at[1], 0] += rates.packets_of(flow)
    tables.totals[at[0], at[1], 1] += rates.bytes_of(flow)
    seconds, late = tables.seconds[at], tables.late_minutes[at]
    if first == last:
        _add_span(seconds, late, last, last, flow, 1.0)
    else:
        at_each_end = rates.share_at_each_end(flow)
        _add_span(seconds, late, first, first, flow, at_each_end)
        _add_span(seconds, late, last, last, flow, at_each_end)
        _add_span(seconds, late, first, last, flow, 1 - 2 * at_each_end)


@helper
def _add_span(
    seconds: NDArray[np.float64],
    late: NDArray[np.float64],
    first: float,
    last: float,
    flow: Flow,
    share: float,
) -> None:
    late_share = 0.0 if first >= 0 else 1.0 if last <= 0 else first / (first - last)
    if late_share > 0:
        first_minute = min(first / 60 + _LATE_MINUTES, _LATE_MINUTES - 1e-9)
        last_minute = min(last / 60 + _LATE_MINUTES, _LATE_MINUTES - 1e-9)
        _spread(late, first_minute, last_minute, flow, share * late_share)
    if late_share < 1:
        _spread(seconds, max(first, 0.0), last, flow, share * (1 - late_share))


@helper
def _spread(
    changes: NDArray[np.float64], first: float, last: float, flow: Flow, share: float
) -> None:
    """Evenly from one position to another, both counted in cells."""
    first_cell, last_cell = int(first), int(last)
    for unit, whole in enumerate((rates.packets_of(flow), rates.bytes_of(flow))):
        if first_cell == last_cell:
            changes[first_cell, unit] += share * whole
            changes[first_cell + 1, unit] -= share * whole
            continue
        rate = share * whole / (last - first)
        changes[first_cell, unit] += rate * (first_cell + 1 - first)
        changes[first_cell + 1, unit] += rate * (first - first_cell)
        changes[last_cell, unit] -= rate * (last_cell + 1 - last)
        changes[last_cell + 1, unit] -= rate * (last - last_cell)
