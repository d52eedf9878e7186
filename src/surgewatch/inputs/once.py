"""Routers' records as deltas in which each packet counts once, whatever the routers' habits."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.flow import FLOW, Flow, Flows
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix, new_key
from surgewatch.core.jit import Records, helper, kernel, record, signed
from surgewatch.core.wording import counted, some_of
from surgewatch.inputs.duplicates import (
    METERED_INTERFACE,
    MeteredInterfaces,
    keep_uncounted,
    was_metered_at_ingress,
)
from surgewatch.inputs.flow_memory import (
    BUCKET_SIZE,
    ENTRY,
    Entries,
    bucket_at,
    overdue_ms,
    place_in,
    prefetch_bucket,
    since,
)
from surgewatch.inputs.observation import EGRESS, Observation, Observations
from surgewatch.inputs.overlap import Overlaps, new_overlaps, note_sample, overlapping
from surgewatch.inputs.running_counters import continues, keep_news

_MOST_FLOWS = 1 << 21
_MOST_INTERFACES = 1 << 16
_MOST_NAMES = 1 << 14
_LOOK_AHEAD = 8
_MILLISECOND = 1_000_000
_EXPORT_DELAY_MS = 5000  # by which one router's record commonly follows another's
_COUNTS = record(duplicates=np.int64, totals=np.int64, forgotten=np.int64)
_SETTING = "Name the places where traffic enters your network with --count-at, or count_at."


class _Tables(NamedTuple):
    key: Key
    entries: Entries
    interfaces: MeteredInterfaces
    overlaps: Overlaps
    exporters: NDArray[np.uint32]
    """By their 16-bit hashes."""
    counts: Records


class CountOnce:
    """With `count_at`, only what entered there counts. A `seed` of None draws a secret key."""

    def __init__(
        self,
        count_at: Sequence[CountingPoint] = (),
        seed: int | None = 0,
        most_flows: int = _MOST_FLOWS,
    ) -> None:
        self._tables = _Tables(
            new_key(seed),
            np.zeros(most_flows, ENTRY),
            np.zeros(_MOST_INTERFACES, METERED_INTERFACE),
            new_overlaps(),
            np.zeros(1 << 16, np.uint32),
            np.zeros(1, _COUNTS),
        )
        self._count_at = count_at
        self._names: dict[int, tuple[str, int]] = {}
        self._wanted: set[int] = set()
        """An exporter's number, and below it an interface's or 0."""
        self._left_out = self._taken = 0

    def number_of(self, address: str, port: int = 0) -> int:
        """For `exporter`. A port tells apart the routers behind a relay's address."""
        number = zlib.crc32(address.encode(), port)
        if len(self._names) < _MOST_NAMES:
            self._names[number] = address, port
        self._wanted.update(
            number << 32 | point.interface
            for point in self._count_at
            if point.address == address and point.port in (0, port)
        )
        return number

    def flows(self, observations: Observations) -> Flows:
        """From observations in the order of their arrival."""
        if self._count_at:
            observations = self._at_counting_points(observations)
        flows = np.empty(len(observations), FLOW)
        hashes = np.empty((len(observations), 2), np.uint64)
        return flows[: _count(observations, self._tables, hashes, flows)]

    def _at_counting_points(self, observations: Observations) -> Observations:
        wanted = np.fromiter(self._wanted, np.uint64)
        routers = observations["exporter"].astype(np.uint64) << np.uint64(32)
        interfaces = routers | observations["ingress_interface"]
        taken = observations[np.isin(routers, wanted) | np.isin(interfaces, wanted)]
        self._left_out += len(observations) - len(taken)
        self._taken += len(taken)
        return taken

    def remarks(self) -> list[str]:
        """What was left out so far, and the warnings."""
        remarks = []
        if duplicates := int(self._tables.counts["duplicates"][0]):
            remarks.append(
                f"{counted(duplicates, 'record')} repeated traffic that another router or "
                "interface had reported; it was counted once."
            )
        if self._left_out and self._taken:
            remarks.append(f"Left out {counted(self._left_out, 'record')} by --count-at.")
        return remarks + self.warnings()

    def warnings(self) -> list[str]:
        """Why figures may be wrong. The text of each stays the same while it holds."""
        warnings = []
        for one, other, is_known in overlapping(self._tables.overlaps):
            numbers = self._tables.exporters[[one, other]].tolist()
            routers = [self._names.get(each, (f"number {each}", 0)) for each in numbers]
            names = sorted(
                _label(*each, with_port=routers[0][0] == routers[1][0]) for each in routers
            )
            what = (
                "overlap: they sample the same traffic, and its short flows count twice"
                if is_known
                else "may overlap: both sample traffic to the same targets, which counts twice "
                "if it passes through both"
            )
            warnings.append(f"The exporters {' and '.join(names)} {what}. {_SETTING}")
        duplicates, totals, forgotten = self._tables.counts[0].tolist()
        if min(forgotten, duplicates + totals) * 100 > len(self._tables.entries):
            warnings.append("There were more flows than can be remembered, so some counted twice.")
        if self._left_out and not self._taken:
            heard = (
                some_of(sorted({address for address, _ in self._names.values()}))
                or "not named in the input"
            )
            warnings.append(f"No record matches --count-at or count_at; the exporters are {heard}.")
        return warnings


def _label(address: str, port: int, with_port: bool) -> str:
    """As `count_at` takes it."""
    if not with_port:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


@kernel
def _count(
    observations: Observations, tables: _Tables, hashes: NDArray[np.uint64], flows: Flows
) -> int:
    for index in range(len(observations)):
        hashes[index, 0], hashes[index, 1] = _hashes(observations[index].flow, tables.key)
    filled = 0
    for index in range(len(observations)):
        prefetch_bucket(tables.entries, hashes[min(index + _LOOK_AHEAD, len(hashes) - 1), 0])
        seen = observations[index]
        if was_metered_at_ingress(seen, tables.interfaces, tables.key):
            tables.counts[0].duplicates += 1
            continue
        flows[filled] = seen.flow
        filled += _keep(flows[filled], seen, hashes[index, 0], hashes[index, 1], tables)
    return filled


@helper
def _hashes(flow: Flow, key: Key) -> tuple[np.uint64, np.uint64]:
    """Of this direction of the flow, and of its destination."""
    source = hash_address(flow.source_high, flow.source_low, key)
    destination = hash_address(flow.destination_high, flow.destination_low, key)
    both_ways, _ = hash_flow(flow, source, destination, key)
    return mix(both_ways + destination + np.uint64(flow.destination_port)), destination


@helper
def _keep(
    flow: Flow, seen: Observation, flow_hash: np.uint64, destination: np.uint64, tables: _Tables
) -> bool:
    """Cuts the flow down to what has not been counted. False if that is nothing."""
    at, counts = bucket_at(tables.entries, flow_hash), tables.counts[0]
    bucket, tag = tables.entries[at : at + BUCKET_SIZE], signed(flow_hash >> np.uint64(32)) | 1
    router = signed(mix(np.uint64(seen.exporter) ^ tables.key[1]) & np.uint64(0xFFFE))
    point = router | (seen.direction == EGRESS)
    interfaces = np.uint64(seen.ingress_interface) << np.uint64(8) | np.uint64(flow.icmp_type)
    cache = signed(mix(interfaces ^ tables.key[2]) & np.uint64(0xFFFF))
    end_ms = flow.end_ns // _MILLISECOND
    start_ms = end_ms - signed(flow.seconds * 1000.0 + 0.5)

    place, is_known = place_in(bucket, tag, point, cache, end_ms)
    entry = bucket[place]
    new_ms = since(end_ms, entry.end_ms) if is_known else 0
    if not is_known:
        counts.forgotten += entry.flow != 0 and overdue_ms(entry, end_ms) < _EXPORT_DELAY_MS
        entry.flow, entry.point, entry.cache, entry.counted_until_ms = tag, point, cache, 0
    if is_known and continues(entry, start_ms):
        counts.totals += seen.is_total
        if not keep_news(flow, seen.is_total, entry, end_ms):
            return False
    else:
        entry.start_ms, entry.end_ms = start_ms, end_ms
        entry.packets, entry.ip_bytes = flow.packets, flow.ip_bytes

    is_kept, other = keep_uncounted(flow, entry, bucket, end_ms, new_ms)
    counts.duplicates += other >= 0
    if flow.sampling_rate > 1:
        tables.exporters[router] = seen.exporter
        note_sample(tables.overlaps, flow, destination, router, other & ~1, is_known)
    return is_kept
