"""Exported records as observations of flows, by our own clock."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.aggregates import infer
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, IS_AGGREGATE, Flow
from surgewatch.core.jit import helper, kernel
from surgewatch.core.packet import FLAGS_UNKNOWN, ICMP, IPV4_MAPPED, IPV6, LATER_FRAGMENT, SYN
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.netflow.batch import Decoded
from surgewatch.inputs.netflow.exporter import MOST_AGE_NS
from surgewatch.inputs.netflow.records import ExportedRecord, ExportedRecords, is_possible
from surgewatch.inputs.observation import (
    ATTEMPT_BYTES,
    EGRESS,
    FLOW_DELETED,
    FLOW_DENIED,
    INGRESS,
    OBSERVATION,
    Observation,
    Observations,
)


def observations_from(decoded: Decoded, number_of: Callable[[str, int], int]) -> Observations:
    """One for each direction that has counters. `number_of` is that of `CountOnce`."""
    records = decoded.records
    routers = np.array([number_of(*stream.router) for stream in decoded.streams], np.uint32)
    observations = np.empty(2 * len(records), OBSERVATION)
    return observations[: _convert(records, decoded.offsets_ns, routers, observations)]


@kernel
def _convert(
    records: ExportedRecords,
    offsets_ns: NDArray[np.int64],
    routers: NDArray[np.uint32],
    observations: Observations,
) -> int:
    filled = 0
    for index in range(len(records)):
        exported = records[index]
        for is_reverse in (False, True):
            seen = observations[filled]
            _set_ends(seen.flow, exported, is_reverse)
            _set_times(seen.flow, exported, offsets_ns[exported.stream])
            _set_place(seen, exported, is_reverse)
            seen.exporter, seen.is_total = routers[exported.stream], exported.is_total
            filled += _set_counters(seen.flow, exported, is_reverse)
    return filled


@helper
def _set_counters(flow: Flow, exported: ExportedRecord, is_reverse: bool) -> bool:
    packets = exported.reverse_packets if is_reverse else exported.packets
    size = exported.reverse_bytes if is_reverse else exported.bytes
    if not packets | size:
        # A firewall counts nothing of a connection that it denied, or that never carried data.
        event, is_idle = exported.firewall_event, not exported.reverse_bytes
        if is_reverse or not (event == FLOW_DENIED or (event == FLOW_DELETED and is_idle)):
            return False
        packets, size = 1, ATTEMPT_BYTES
        if event == FLOW_DENIED:
            flow.flags = flow.flags or SYN
    if not is_possible(packets, size):
        return False
    flow.packets, flow.tag = packets, 0
    flow.sampling_rate = exported.sampling_rate * (1 + exported.missed)
    flow.record_flags = exported.record_flags
    if is_reverse and flow.record_flags & (FROM_INITIATOR | FROM_RESPONDER):
        flow.record_flags ^= FROM_INITIATOR | FROM_RESPONDER
    if exported.record_flags & IS_AGGREGATE:
        flow.ip_bytes = size
        infer(flow)
    else:
        flow.ip_bytes, flow.payload_bytes = exported.ip_bytes, exported.payload_bytes
        flow.tcp_window = exported.window
        # Cut before its flags, a header says no more than the record of a router that keeps none.
        if flow.record_flags & (FLAGS_UNKNOWN | LATER_FRAGMENT) == FLAGS_UNKNOWN:
            infer(flow)
    return True


@helper
def _set_place(seen: Observation, exported: ExportedRecord, is_reverse: bool) -> None:
    interfaces = exported.ingress_interface, exported.egress_interface
    seen.ingress_interface, seen.egress_interface = interfaces[::-1] if is_reverse else interfaces
    seen.direction = exported.direction
    if is_reverse and exported.direction:  # the answers cross the same interface the other way
        seen.direction = EGRESS if exported.direction == INGRESS else INGRESS


@helper
def _set_ends(flow: Flow, exported: ExportedRecord, is_reverse: bool) -> None:
    low, port = exported.source_low, exported.source_port
    # Behind NAT, answers come to the translated source. So that is the one that pairs with them.
    if exported.nat_source and not exported.record_flags & IPV6:
        low, port = np.uint64(IPV4_MAPPED | exported.nat_source), exported.nat_source_port or port
    source = exported.source_high, low, port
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
