"""The row that archives are read into, and its two directions as flow records."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import prefix_of
from surgewatch.core.aggregates import infer
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, Flow
from surgewatch.core.jit import Record, Records, helper, kernel, record
from surgewatch.core.packet import ICMP, IPV6
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.archives.notes import NO_COUNTERS, ArchiveNotes
from surgewatch.inputs.netflow.records import is_possible
from surgewatch.inputs.observation import (
    EGRESS,
    INGRESS,
    OBSERVATION,
    UNKNOWN_DIRECTION,
    Observation,
    Observations,
)

# What a format does not know stays 0.
ARCHIVED = record(
    start_ns=np.int64,
    end_ns=np.int64,
    received_ns=np.int64,
    source_high=np.uint64,
    source_low=np.uint64,
    destination_high=np.uint64,
    destination_low=np.uint64,
    nat_source_high=np.uint64,  # the source after translation
    nat_source_low=np.uint64,
    router_high=np.uint64,
    router_low=np.uint64,
    packets=np.int64,
    bytes=np.int64,
    reverse_packets=np.int64,
    reverse_bytes=np.int64,
    scale=np.float32,  # the sampling rate that the counters have been multiplied by
    exporter=np.uint32,  # nfdump's number for one of a router's exporting processes
    ingress_interface=np.uint32,
    egress_interface=np.uint32,
    source_port=np.uint16,
    destination_port=np.uint16,
    nat_source_port=np.uint16,
    protocol=np.uint8,
    flags=np.uint8,
    reverse_flags=np.uint8,
    icmp_type=np.uint8,
    record_flags=np.uint8,  # PORTS_UNKNOWN, and FROM_INITIATOR if the source began
    direction=np.uint8,
    sampling=np.uint8,
    firewall_event=np.uint8,
    is_total=np.uint8,
)
Row = Record
Rows = Records

# Values of `sampling`.
UNSAMPLED = 1
SAMPLED = 2

_ECHO_REPLY = 0
_ECHO_REPLY_V6 = 129


def observations_of(rows: Rows, notes: ArchiveNotes) -> Observations:
    """One for each direction that has counters."""
    for places in by_exporter(rows):
        first = rows[places[0]]
        router = prefix_of(first["router_high"], first["router_low"]).network_address
        rows["exporter"][places] = notes.exporter_number(router, int(first["exporter"]))
    observations = np.zeros(2 * len(rows), OBSERVATION)
    filled, empty, impossible = _split(rows, observations, notes.options.sampling_rate)
    notes.skipped.update({NO_COUNTERS: empty, "impossible counters": impossible})
    return observations[:filled]


def by_exporter(rows: Rows) -> list[NDArray[np.intp]]:
    """The places of each one's rows. Those that it sampled stand apart from the others."""
    routers = rows["router_high"] * np.uint64(31) + rows["router_low"]
    keys = routers * np.uint64(0x9E3779B97F4A7C15) + (rows["exporter"] << 2 | rows["sampling"])
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else []


@kernel
def _split(rows: Rows, observations: Observations, given_rate: int) -> tuple[int, int, int]:
    filled = empty = impossible = 0
    for index in range(len(rows)):
        row = rows[index]
        empty += not (row.packets | row.bytes | row.reverse_packets | row.reverse_bytes)
        for is_reverse in (False, True):
            packets = row.reverse_packets if is_reverse else row.packets
            size = row.reverse_bytes if is_reverse else row.bytes
            if not packets | size:
                continue
            if not is_possible(packets, size):
                impossible += 1
                continue
            observation, filled = observations[filled], filled + 1
            flow, scale = observation.flow, max(row.scale, 1)
            _set_place(observation, row, is_reverse)
            _set_ends(flow, row, is_reverse)
            # Some routers export the two times the wrong way round.
            flow.arrival_ns = flow.end_ns = max(row.start_ns, row.end_ns)
            flow.seconds = abs(row.end_ns - row.start_ns) / NANOSECONDS
            flow.packets, flow.ip_bytes = packets / scale, size / scale
            flow.sampling_rate = scale if scale > 1 else given_rate
            infer(flow)
    return filled, empty, impossible


@helper
def _set_place(observation: Observation, row: Row, is_reverse: bool) -> None:
    interfaces, direction = (row.ingress_interface, row.egress_interface), row.direction
    if is_reverse:
        interfaces = row.egress_interface, row.ingress_interface
        if direction != UNKNOWN_DIRECTION:
            direction = EGRESS if direction == INGRESS else INGRESS
    observation.ingress_interface, observation.egress_interface = interfaces
    observation.exporter, observation.direction = row.exporter, direction
    observation.is_total = row.is_total


@helper
def _set_ends(flow: Flow, row: Row, is_reverse: bool) -> None:
    source = row.source_high, row.source_low, row.source_port
    destination = row.destination_high, row.destination_low, row.destination_port
    flow.protocol, flow.flags, flow.icmp_type = row.protocol, row.flags, row.icmp_type
    flow.record_flags = row.record_flags | (IPV6 if row.source_high | row.destination_high else 0)
    if is_reverse:
        source, destination, flow.flags = destination, source, row.reverse_flags
        if row.packets | row.bytes:  # only echoes have answers
            flow.icmp_type = _ECHO_REPLY if row.protocol == ICMP else _ECHO_REPLY_V6
        if row.record_flags & FROM_INITIATOR:
            flow.record_flags ^= FROM_INITIATOR | FROM_RESPONDER
    flow.source_high, flow.source_low, flow.source_port = source
    flow.destination_high, flow.destination_low, flow.destination_port = destination
