"""Routers' records as deltas in which each packet counts once, whatever the routers' habits."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.flow import FLOW, Flow, Flows
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix, new_key
from surgewatch.core.jit import Records, helper, kernel, record, signed
from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import counted, some_of
from surgewatch.inputs.duplicates import (
    METERED_INTERFACE,
    MeteredInterfaces,
    keep_uncounted,
    was_metered_at_ingress,
)
from surgewatch.inputs.flow_memory import (
    BUCKET_SIZE,
    CACHE_HASH,
    ENTRY,
    IS_CLOSED,
    IS_SAMPLED,
    Entries,
    Entry,
    bucket_at,
    overdue_ms,
    place_in,
    prefetch_bucket,
    since,
)
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.observation import EGRESS, Observation, Observations
from surgewatch.inputs.overlap import (
    Overlaps,
    new_overlaps,
    note_sample,
    note_sampled_twin,
    overlapping,
)
from surgewatch.inputs.running_counters import (
    TOTALS,
    continues,
    goes_on_without_start,
    guessed_length_ms,
    habit_after,
    keep_news,
)

_MOST_FLOWS = 1 << 21
_MOST_INTERFACES = 1 << 16
_MOST_ROUTERS = 1 << 14
_LOOK_AHEAD = 8
_MILLISECOND = 1_000_000
_EXPORT_DELAY_MS = 5000  # by which one router's record commonly follows another's
_COUNTS = record(duplicates=np.int64, totals=np.int64, forgotten=np.int64)
_NOTABLE_SHARE = 0.01


class _Tables(NamedTuple):
    key: Key
    entries: Entries
    interfaces: MeteredInterfaces
    overlaps: Overlaps
    exporters: NDArray[np.uint32]
    """By their 16-bit hashes."""
    habits: NDArray[np.uint8]
    """Likewise, whether their unmarked counters are totals."""
    counts: Records


class CountOnce:
    """With `count_at`, only what entered there counts. A `seed` of None draws a secret key."""

    def __init__(
        self,
        count_at: Sequence[CountingPoint] = (),
        seed: int | None = 0,
        most_flows: int = _MOST_FLOWS,
        inside: InsideInterfaces | None = None,
    ) -> None:
        self._inside = inside
        self._tables = _Tables(
            new_key(seed),
            np.zeros(most_flows, ENTRY),
            np.zeros(_MOST_INTERFACES, METERED_INTERFACE),
            new_overlaps(),
            np.zeros(1 << 16, np.uint32),
            np.zeros(1 << 16, np.uint8),
            np.zeros(1, _COUNTS),
        )
        self._count_at, self._unheard = count_at, set(count_at)
        self._routers: dict[int, CountingPoint] = {}
        self._wanted: dict[int, CountingPoint] = {}
        """By an exporter's number, and below it an interface's or 0."""
        self._left_out = 0

    def count_at(self, points: Sequence[CountingPoint]) -> None:
        """From now on."""
        if set(points) != set(self._count_at):
            self._count_at, self._unheard = points, set(points)
            self._routers, self._wanted = {}, {}

    def number_of(self, address: str, port: int = 0) -> int:
        """For `exporter`. A port tells apart the routers behind a relay's address."""
        number = zlib.crc32(address.encode(), port)
        if number not in self._routers:
            self._routers[number] = CountingPoint(address, port)
            for point in self._count_at:
                if point.address == address and point.port in (0, port):
                    self._wanted[number << 32 | point.interface] = point
        if len(self._routers) > _MOST_ROUTERS:
            del self._routers[oldest := next(iter(self._routers))]
            for point in self._count_at:
                self._wanted.pop(oldest << 32 | point.interface, None)
        return number

    @property
    def forgotten(self) -> int:
        """Flows that lost their entry while another record of them could still come."""
        return int(self._tables.counts["forgotten"][0])

    def flows(self, observations: Observations) -> Flows:
        """From observations in the order of their arrival."""
        if self._inside:
            self._inside.mark(observations, self._routers)
        if self._count_at:
            observations = self._at_counting_points(observations)
        flows = np.empty(len(observations), FLOW)
        hashes = np.empty((len(observations), 2), np.uint64)
        return flows[: _count(observations, self._tables, hashes, flows)]

    def all_flows(self, batches: Iterable[Observations], notes: Remarks) -> Iterator[Flows]:
        """Of files. At their end, the notes get what there is to say."""
        yield from map(self.flows, batches)
        for text in self.remarks():
            notes.remark(text)

    def _at_counting_points(self, observations: Observations) -> Observations:
        wanted = np.fromiter(self._wanted, np.uint64)
        routers = observations["exporter"].astype(np.uint64) << np.uint64(32)
        interfaces = routers | observations["ingress_interface"]
        is_entrance = np.isin(interfaces, wanted) & (interfaces != routers)
        is_taken = is_entrance | np.isin(routers, wanted)
        taken: Observations = observations[is_taken]
        taken["is_entrance"] = is_entrance[is_taken]
        self._left_out += len(observations) - len(taken)
        if self._unheard:
            heard = wanted[np.isin(wanted, routers) | np.isin(wanted, interfaces)]
            self._unheard -= {self._wanted[each] for each in heard.tolist()}
        return taken

    def remarks(self) -> list[str]:
        """What was left out so far, and the warnings."""
        duplicates, totals, forgotten = self._tables.counts[0].tolist()
        remarks = []
        if duplicates:
            remarks.append(
                f"{counted(duplicates, 'record')} repeated traffic that another router or "
                "interface had reported; it was counted once."
            )
        if self._left_out:
            remarks.append(f"Left out {counted(self._left_out, 'record')} by --count-at.")
        if min(forgotten, duplicates + totals) > _NOTABLE_SHARE * len(self._tables.entries):
            remarks.append("There were more flows than can be remembered, so some counted twice.")
        return remarks + self.warnings()

    def warnings(self) -> list[str]:
        """What the user should see to. The text of each stays the same while it holds."""
        warnings = [
            self._overlap_text(one, other, is_known)
            for one, other, is_known in overlapping(self._tables.overlaps)
            if is_known or not self._count_at  # the user has answered a mere doubt
        ]
        if self._left_out and self._unheard:
            places = some_of(sorted(map(str, self._unheard)))
            warnings.append(f"No record has come from {places}, where traffic is to be counted.")
        return warnings

    def _overlap_text(self, one: int, other: int, is_known: bool) -> str:
        numbers = self._tables.exporters[[one, other]].tolist()
        routers = sorted(self._routers.get(each, CountingPoint(str(each))) for each in numbers)
        is_relay = routers[0].address == routers[1].address
        names = " and ".join(str(each) if is_relay else each.address for each in routers)
        what = (
            "overlap: they see the same traffic, and since it is sampled, short flows count twice"
            if is_known
            else "may overlap: both sample traffic to the same targets, which counts twice if it "
            "passes through both"
        )
        return (
            f"The exporters {names} {what}. Name the routers or interfaces where traffic enters "
            "your network with --count-at in detect, or count_at in the settings."
        )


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
    # No packet enters twice, so the entrances are like the interfaces of one router: they add up.
    router = 0 if seen.is_entrance else _router_of(seen, tables.key)
    point, cache = router | (seen.direction == EGRESS), _cache_of(seen, tables.key)
    end_ms = flow.end_ns // _MILLISECOND

    place, is_known = place_in(bucket, tag, point, cache, end_ms)
    entry = bucket[place]
    new_ms = since(end_ms, entry.end_ms) if is_known else 0
    if not is_known:
        counts.forgotten += entry.flow != 0 and overdue_ms(entry, end_ms) < _EXPORT_DELAY_MS
        entry.flow, entry.point, entry.counted_until_ms = tag, point, 0
    goes_on = is_known and _goes_on(flow, seen, entry, end_ms)
    if goes_on:
        is_total = _is_total(seen, entry, end_ms, tables)
        counts.totals += is_total
        is_new = keep_news(flow, is_total, entry, end_ms)
    else:
        is_new = True
        _begin(flow, seen, entry, end_ms)
    is_closed = seen.is_last or (not is_new and entry.cache & IS_CLOSED != 0)
    entry.cache = cache | IS_SAMPLED * (flow.sampling_rate > 1) | IS_CLOSED * is_closed
    if not is_new:
        return False

    is_kept, twin = keep_uncounted(flow, entry, bucket, end_ms, new_ms)
    counts.duplicates += twin >= 0
    other = signed(bucket[twin].point) & ~1 if twin >= 0 else -1
    tables.exporters[router] = seen.exporter
    if flow.sampling_rate > 1:
        note_sample(tables.overlaps, flow, destination, router, other, is_known)
    elif twin >= 0 and other != router and bucket[twin].cache & IS_SAMPLED:
        note_sampled_twin(tables.overlaps, router, other, bucket[twin].packets)
    return is_kept


@helper
def _router_of(seen: Observation, key: Key) -> int:
    return signed(mix(np.uint64(seen.exporter) ^ key[1]) & np.uint64(0xFFFE))


@helper
def _cache_of(seen: Observation, key: Key) -> int:
    place = np.uint64(seen.exporter) << np.uint64(32) | np.uint64(seen.ingress_interface)
    return signed(mix(mix(place ^ key[2]) + np.uint64(seen.flow.icmp_type))) & CACHE_HASH


@helper
def _start_ms(flow: Flow, end_ms: int) -> int:
    return end_ms - signed(flow.seconds * 1000.0 + 0.5)


@helper
def _goes_on(flow: Flow, seen: Observation, entry: Entry, end_ms: int) -> bool:
    """Whether the record goes back to the entry's start. One without a start gets that one."""
    if not seen.lacks_start:
        return continues(entry, _start_ms(flow, end_ms))
    if not goes_on_without_start(entry, seen.is_total, since(end_ms, entry.end_ms)):
        return False
    flow.seconds = max(since(end_ms, entry.start_ms), 0) / 1000
    return True


@helper
def _is_total(seen: Observation, entry: Entry, end_ms: int, tables: _Tables) -> bool:
    if not seen.may_be_total:
        return bool(seen.is_total)
    router = _router_of(seen, tables.key)
    tables.habits[router] = habit_after(tables.habits[router], seen.flow, entry, end_ms)
    return bool(tables.habits[router] == TOTALS)


@helper
def _begin(flow: Flow, seen: Observation, entry: Entry, end_ms: int) -> None:
    if seen.lacks_start:
        flow.seconds = guessed_length_ms(flow) / 1000
    entry.start_ms, entry.end_ms = _start_ms(flow, end_ms), end_ms
    entry.packets, entry.ip_bytes = flow.packets, flow.ip_bytes
