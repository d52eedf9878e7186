"""The parts of many datagrams, gathered to be decoded in one call."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import Halves
from surgewatch.core.jit import Bytes, Records, helper, kernel
from surgewatch.core.packet import PACKET, FrameFault
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.netflow import elements
from surgewatch.inputs.netflow.agent_drops import SampleSources
from surgewatch.inputs.netflow.data_sets import LAYOUT, RATE, DecodeTables, read_set
from surgewatch.inputs.netflow.exporter import LEAST_AGE_NS, MOST_AGE_NS, Domain
from surgewatch.inputs.netflow.records import (
    EXPORTED,
    OUTCOME,
    PART,
    SFLOW_LAYOUT,
    ExportedRecord,
    ExportedRecords,
    Fault,
    Outcome,
    Outcomes,
    Part,
    Parts,
)
from surgewatch.inputs.netflow.sflow import LEAST_SAMPLE_SIZE, read_samples
from surgewatch.inputs.netflow.templates import STEP, Template
from surgewatch.inputs.pcap.tunnels import Tunnels
from surgewatch.inputs.source_networks import SourceNetworks
from surgewatch.inputs.two_way import is_possible

# A record that is kept has two addresses, or the start of a packet.
_LEAST_KEPT_SIZE = 8


@dataclass(frozen=True)
class Decoded:
    records: ExportedRecords
    streams: list[Domain]
    offsets_ns: NDArray[np.int64]
    """For each stream."""
    protected: Halves
    """These decide between an address and its translation."""


class DatagramBatch:
    def __init__(self) -> None:
        self.parts: list[int] = []
        """The fields of one `PART` after another."""
        self.streams: dict[Domain, int] = {}
        self._layouts: list[tuple[float, ...]] = []
        self._places: dict[tuple[Domain, int, int, int], int] = {}
        self._borrowers: list[tuple[int, Domain, int, Template, int]] = []
        self._steps, self._rates = _Shelf(STEP), _Shelf(RATE)

    def layout(self, stream: Domain, number: int, template: Template, rate: int = 0) -> int:
        """`rate` is one that the datagram's header gives."""
        key = stream, number, rate, stream.exporter.revision
        place = self._places.get(key)
        if place is None:
            place = self._places[key] = len(self._layouts)
            self._layouts.append(self._layout(stream, number, template, rate))
            if not (rate or stream.has_announced):
                self._borrowers.append((place, stream, number, template, stream.neighbour_count))
        return place

    def _layout(
        self, stream: Domain, number: int, template: Template, rate: int = 0
    ) -> tuple[float, ...]:
        return (
            *self._steps.stretch_of(template.steps),
            template.least_size,
            template.present,
            template.counter,
            *template.time_forms,
            *self._rates.stretch_of(stream.rates()),
            rate or stream.usual_rate(number, template),
            stream.boot_ms or stream.exporter.boot_of(stream),
        )

    def _return_borrowed_rates(self) -> None:
        """Later datagrams may have shown that the lender is another router."""
        for place, stream, number, template, neighbour_count in self._borrowers:
            stream.rates()
            if stream.neighbour_count > neighbour_count:
                self._layouts[place] = self._layout(stream, number, template)

    def decode(
        self, data: Bytes, tunnels: Tunnels, sample_sources: SampleSources, networks: SourceNetworks
    ) -> tuple[Records, Records, list[int]]:
        """The records, each stream's outcome, and how many records came before each part."""
        self._return_borrowed_rates()
        parts = np.array(self.parts, np.int64).view(PART)
        tables = DecodeTables(
            np.array(self._layouts, LAYOUT),
            self._steps.joined(),
            self._rates.joined(),
            np.zeros(elements.SLOTS, np.uint64),
            np.zeros(1, PACKET),
            np.zeros(len(FrameFault), np.int64),
            tunnels,
            sample_sources,
            networks,
        )
        outcomes = np.zeros(len(self.streams), OUTCOME)
        outcomes["supplied_rate"] = [stream.exporter.supplied_rate for stream in self.streams]
        outcomes["agent"] = [stream.domain for stream in self.streams]
        outcomes["offset_ns"] = [stream.offset_ns for stream in self.streams]
        sizes = np.append(tables.layouts["least_size"], LEAST_SAMPLE_SIZE)[parts["layout"]]
        most = ((parts["end"] - parts["start"]) // np.maximum(sizes, _LEAST_KEPT_SIZE)).sum()
        records, before = np.empty(most + 1, EXPORTED), np.zeros(len(parts) + 1, np.int64)
        kept = _decode(data, parts, tables, outcomes, records, before)
        return records[:kept], outcomes, before.tolist()


class _Shelf:
    """Arrays end to end, each once, since a kernel takes no list of them."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._arrays: list[Records] = [np.empty(0, dtype)]
        self._stretches: dict[int, tuple[int, int]] = {}
        self._size = 0

    def stretch_of(self, array: Records) -> tuple[int, int]:
        if id(array) not in self._stretches:
            self._stretches[id(array)] = self._size, self._size + len(array)
            self._arrays.append(array)
            self._size += len(array)
        return self._stretches[id(array)]

    def joined(self) -> Records:
        joined = bytearray().join(array.tobytes() for array in self._arrays)
        return np.frombuffer(joined, self._arrays[0].dtype)


@kernel
def _decode(
    data: Bytes,
    parts: Parts,
    tables: DecodeTables,
    outcomes: Outcomes,
    records: ExportedRecords,
    before: NDArray[np.int64],
) -> int:
    filled = 0
    for index in range(len(parts)):
        part, room = parts[index], records[filled:]
        outcome = outcomes[part.stream]
        earlier = outcome.decoded
        tables.packets[0].time_ns = part.arrival_ns
        if part.layout == SFLOW_LAYOUT:
            kept = read_samples(data, part, tables, outcome, room)
        else:
            kept = read_set(data, part, tables, outcome, room)
        for number in range(kept):
            _complete(room[number], part, outcome)
        before[index + 1] = before[index] + outcome.decoded - earlier
        filled += kept
    return filled


@helper
def _complete(exported: ExportedRecord, part: Part, outcome: Outcome) -> None:
    exported.arrival_ns, exported.stream = part.arrival_ns, part.stream
    exported.sampling_rate = outcome.supplied_rate or exported.sampling_rate or 1
    outcome.sampling_rate = max(outcome.sampling_rate, exported.sampling_rate)
    outcome.faults[Fault.NO_COUNTERS.value] += not (
        exported.packets | exported.bytes | exported.reverse_bytes | exported.firewall_event
    )
    outcome.faults[Fault.IMPOSSIBLE.value] += not is_possible(exported.packets, exported.bytes)
    age = part.exported_ns - exported.end_ns
    outcome.youngest_ns = min(outcome.youngest_ns, age) if outcome.kept else age
    outcome.kept += 1
    if LEAST_AGE_NS <= age - outcome.offset_ns <= MOST_AGE_NS:
        outcome.timely += 1
        outcome.total_age += max(age - outcome.offset_ns, 0) / NANOSECONDS
