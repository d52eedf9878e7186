"""Exported records as observations of flows, by our own clock."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import Halves
from surgewatch.core.aggregates import infer
from surgewatch.core.flow import IS_AGGREGATE, Flow
from surgewatch.core.jit import helper, kernel
from surgewatch.core.packet import FLAGS_UNKNOWN, LATER_FRAGMENT
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.netflow.batch import Decoded
from surgewatch.inputs.netflow.exporter import MOST_AGE_NS
from surgewatch.inputs.netflow.records import ExportedRecord, ExportedRecords
from surgewatch.inputs.observation import OBSERVATION, Observations
from surgewatch.inputs.two_way import counters_of, is_possible, set_direction


def observations_from(decoded: Decoded, number_of: Callable[[str, int], int]) -> Observations:
    """One for each direction that has counters. `number_of` is that of `CountOnce`."""
    return observations_by(decoded, [number_of(*stream.router) for stream in decoded.streams])


def observations_by(decoded: Decoded, exporters: list[int]) -> Observations:
    """With an exporter's number for each stream."""
    records, routers = decoded.records, np.array(exporters, np.uint32)
    observations = np.empty(2 * len(records), OBSERVATION)
    filled = _convert(records, decoded.offsets_ns, routers, decoded.protected, observations)
    return observations[:filled]


@kernel
def _convert(
    records: ExportedRecords,
    offsets_ns: NDArray[np.int64],
    routers: NDArray[np.uint32],
    protected: Halves,
    observations: Observations,
) -> int:
    filled = 0
    for index in range(len(records)):
        exported = records[index]
        for is_reverse in (False, True):
            packets, size = counters_of(exported, is_reverse)
            if packets | size and is_possible(packets, size):
                seen, filled = observations[filled], filled + 1
                seen.exporter = routers[exported.stream]
                set_direction(seen, exported, is_reverse, protected)
                _set_times(seen.flow, exported, offsets_ns[exported.stream])
                _set_counters(seen.flow, exported, packets, size)
    return filled


@helper
def _set_counters(flow: Flow, exported: ExportedRecord, packets: int, size: int) -> None:
    flow.packets, flow.sampling_rate = packets, exported.sampling_rate * (1 + exported.missed)
    if exported.record_flags & IS_AGGREGATE:
        flow.ip_bytes = size
        infer(flow)
    else:
        flow.ip_bytes, flow.payload_bytes = exported.ip_bytes, exported.payload_bytes
        flow.tcp_window = exported.window
        # Cut before its flags, a header says no more than the record of a router that keeps none.
        if flow.record_flags & (FLAGS_UNKNOWN | LATER_FRAGMENT) == FLAGS_UNKNOWN:
            infer(flow)


@helper
def _set_times(flow: Flow, exported: ExportedRecord, offset_ns: int) -> None:
    flow.arrival_ns = exported.arrival_ns
    age = float(exported.arrival_ns - exported.end_ns)
    # Times that fit our clock and not their header's need no correction.
    correction_ns = 0 if offset_ns and 0 <= age <= MOST_AGE_NS else exported.skew_ns + offset_ns
    age -= float(correction_ns)
    is_timely = 0 <= age <= MOST_AGE_NS
    flow.end_ns = exported.end_ns + correction_ns if is_timely else flow.arrival_ns
    seconds = (exported.end_ns - exported.start_ns) / NANOSECONDS
    flow.seconds = max(seconds, 0)
