"""Exported records as the detector's flows, by our own clock."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.exports.batch import Decoded
from surgewatch.exports.exporter import MOST_AGE_NS
from surgewatch.exports.records import is_possible
from surgewatch.jit import Record, Records, helper, kernel
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.records import ICMP
from surgewatch.records.flow import FLOW, MERGED
from surgewatch.records.merged import infer


def flows_from(decoded: Decoded) -> Records:
    """One for each direction that has counters."""
    records = decoded.records
    flows = np.empty(2 * len(records), FLOW)
    return flows[: _convert(records, decoded.offsets_ns, flows)]


@kernel
def _convert(records: Records, offsets_ns: NDArray[np.int64], flows: Records) -> int:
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
            flow.weight, flow.traits, flow.tag = exported.sampling_rate, exported.traits, 0
            if exported.traits & MERGED:
                flow.ip_bytes = size
                infer(flow)
            else:
                flow.ip_bytes, flow.payload_bytes = exported.ip_bytes, exported.payload_bytes
                flow.window = exported.window
    return filled


@helper
def _set_ends(flow: Record, exported: Record, is_reverse: bool) -> None:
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
def _set_times(flow: Record, exported: Record, offset_ns: int) -> None:
    flow.arrival_ns = exported.arrival_ns
    age = float(exported.arrival_ns - exported.end_ns) - float(exported.skew_ns) - float(offset_ns)
    is_timely = 0 <= age <= MOST_AGE_NS
    flow.end_ns = exported.end_ns + exported.skew_ns + offset_ns if is_timely else flow.arrival_ns
    seconds = (exported.end_ns - exported.start_ns) / NANOSECONDS
    flow.seconds = max(seconds, 0)
