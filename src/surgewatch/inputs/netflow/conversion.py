"""Exported records as the detector's flows, by our own clock."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.aggregates import infer
from surgewatch.core.flow import FLOW, IS_AGGREGATE, Flow, Flows
from surgewatch.core.jit import helper, kernel
from surgewatch.core.packet import ICMP
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.netflow.batch import Decoded
from surgewatch.inputs.netflow.exporter import MOST_AGE_NS
from surgewatch.inputs.netflow.records import ExportedRecord, ExportedRecords, is_possible


def flows_from(decoded: Decoded) -> Flows:
    """One for each direction that has counters."""
    records = decoded.records
    flows = np.empty(2 * len(records), FLOW)
    return flows[: _convert(records, decoded.offsets_ns, flows)]


@kernel
def _convert(records: ExportedRecords, offsets_ns: NDArray[np.int64], flows: Flows) -> int:
    filled = 0
    for index in range(len(records)):
        exported = records[index]
        for is_reverse in (False, True):
            packets = exported.reverse_packets if is_reverse else exported.packets
            size = exported.reverse_bytes if is_reverse else exported.bytes
            if not packets | size or not is_possible(packets, size):
                continue
            flow, filled = flows[filled], filled + 1
            _set_ends(flow, exported, is_reverse)
            _set_times(flow, exported, offsets_ns[exported.stream])
            flow.packets = packets
            flow.sampling_rate, flow.record_flags, flow.tag = (
                exported.sampling_rate,
                exported.record_flags,
                0,
            )
            if exported.record_flags & IS_AGGREGATE:
                flow.ip_bytes = size
                infer(flow)
            else:
                flow.ip_bytes, flow.payload_bytes = exported.ip_bytes, exported.payload_bytes
                flow.tcp_window = exported.window
    return filled


@helper
def _set_ends(flow: Flow, exported: ExportedRecord, is_reverse: bool) -> None:
    source = exported.source_high, exported.source_low, exported.source_port
    destination = exported.destination_high, exported.destination_low, exported.destination_port
    flow.protocol, flow.flags, flow.icmp_type = (
        exported.protocol,
        exported.flags,
        exported.icmp_type,
    )
    if is_reverse:
        source, destination, flow.flags = destination, source, exported.reverse_flags
        flow.icmp_type = 0 if flow.protocol == ICMP else 129  # only echoes have answers
    flow.source_high, flow.source_low, flow.source_port = source
    flow.destination_high, flow.destination_low, flow.destination_port = destination


@helper
def _set_times(flow: Flow, exported: ExportedRecord, offset_ns: int) -> None:
    flow.arrival_ns = exported.arrival_ns
    age = float(exported.arrival_ns - exported.end_ns) - float(exported.skew_ns) - float(offset_ns)
    is_timely = 0 <= age <= MOST_AGE_NS
    flow.end_ns = exported.end_ns + exported.skew_ns + offset_ns if is_timely else flow.arrival_ns
    seconds = (exported.end_ns - exported.start_ns) / NANOSECONDS
    flow.seconds = max(seconds, 0)
