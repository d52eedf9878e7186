"""The one record that the detector takes, made for the worst source.

It is one direction of a flow over an interval: a single packet, a router's record, or half a
table row. Counters are as observed, and `sampling_rate` says how many packets each one stands for.
"""

import numpy as np

from surgewatch.core.jit import Record, Records, kernel, record
from surgewatch.core.packet import Packets

FLOW = record(
    arrival_ns=np.int64,  # when it reached us; in an archive, its end. It drives the clock
    end_ns=np.int64,  # its last packet, by the same clock
    source_high=np.uint64,
    source_low=np.uint64,
    destination_high=np.uint64,
    destination_low=np.uint64,
    seconds=np.float32,  # from its first packet to its last
    sampling_rate=np.float32,
    packets=np.float32,
    ip_bytes=np.float32,
    payload_bytes=np.float32,
    source_port=np.uint16,
    destination_port=np.uint16,
    tcp_window=np.uint16,
    protocol=np.uint8,
    flags=np.uint8,
    record_flags=np.uint8,
    icmp_type=np.uint8,
    inside_interface=np.uint8,  # if its source is forged, where it entered: a number from 1
    tag=np.uint8,  # for the caller: it comes back in the samples, and no feature reads it
)
Flow = Record
Flows = Records
IS_AGGREGATE = 32
"""A bit of `record_flags`: it sums up packets, so its TCP flags are ORed and it has no window."""
FROM_INITIATOR = 64
FROM_RESPONDER = 128
"""Bits of `record_flags`, for inputs that know which end began the connection."""


def flows_of(packets: Packets, sampling_rate: float = 1) -> Flows:
    flows = np.empty(len(packets), FLOW)
    _convert(packets, flows, float(sampling_rate))
    return flows


@kernel
def _convert(packets: Packets, flows: Flows, sampling_rate: float) -> None:
    for index in range(len(packets)):
        packet, flow = packets[index], flows[index]
        flow.arrival_ns = flow.end_ns = packet.time_ns
        flow.source_high, flow.source_low = packet.source_high, packet.source_low
        flow.destination_high = packet.destination_high
        flow.destination_low = packet.destination_low
        flow.seconds, flow.sampling_rate, flow.packets = 0, sampling_rate, 1
        flow.ip_bytes, flow.payload_bytes = packet.ip_bytes, packet.payload_bytes
        flow.source_port, flow.destination_port = packet.source_port, packet.destination_port
        flow.tcp_window, flow.protocol, flow.flags = packet.window, packet.protocol, packet.flags
        flow.record_flags, flow.icmp_type = packet.record_flags, packet.icmp_type
        flow.inside_interface = flow.tag = 0
