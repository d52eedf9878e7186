"""What passes between the parts of the collector."""

from enum import IntEnum

import numpy as np

from surgewatch.core.jit import Record, Records, helper, record
from surgewatch.core.packet import Packet
from surgewatch.core.wording import counted
from surgewatch.inputs.two_way import TWO_WAY_FIELDS

EXPORTED = record(
    **TWO_WAY_FIELDS,  # its times are by the exporter's clock
    arrival_ns=np.int64,
    skew_ns=np.int64,  # from the exporter's clock to ours
    sampling_rate=np.float64,
    missed=np.float32,  # samples that an sFlow agent dropped, and this one stands for
    stream=np.int32,  # among those of its batch
    ip_bytes=np.uint32,  # this and the next two of a sampled header only
    payload_bytes=np.uint32,
    window=np.uint16,
)
ExportedRecord = Record
ExportedRecords = Records

# A NetFlow data set, or the samples of an sFlow datagram.
PART = record(
    start=np.int64,
    end=np.int64,
    layout=np.int64,
    stream=np.int64,
    arrival_ns=np.int64,
    exported_ns=np.int64,
    uptime_ms=np.int64,  # at `exported_ns`, or -1
    skew_ns=np.int64,  # from the exporter's clock to ours
)
Part = Record
Parts = Records
SFLOW_LAYOUT = -1


class Fault(IntEnum):
    NO_TEMPLATE = 0
    CUT = 1
    MALFORMED = 2
    NO_ADDRESSES = 3
    NO_COUNTERS = 4
    NO_SAMPLING_RATE = 5
    TOO_MANY_TEMPLATES = 6
    NOT_AN_EXPORT = 7
    NOT_ALLOWED = 8
    TOO_MANY_EXPORTERS = 9
    REDEFINED = 10
    IMPOSSIBLE = 11
    AGENT_DROPS = 12


# What is counted, and what is wrong with it.
_FAULTS = {
    Fault.NO_TEMPLATE: ("data set", "came before the template and could not be decoded"),
    Fault.CUT: ("message", "ended too early; every whole record was used"),
    Fault.MALFORMED: ("template", "could not be read"),
    Fault.NO_ADDRESSES: ("record", "had no IP addresses"),
    Fault.NO_COUNTERS: ("record", "had neither packets nor bytes"),
    Fault.NO_SAMPLING_RATE: ("record", "named a sampler whose rate is not known, so 1 was taken"),
    Fault.IMPOSSIBLE: ("record", "had impossible counters"),
    Fault.AGENT_DROPS: ("sample", "told of others that the agent dropped; volumes allow for them"),
    Fault.REDEFINED: ("template", "changed"),
    Fault.TOO_MANY_TEMPLATES: ("template", "had to make room for newer ones"),
    Fault.NOT_AN_EXPORT: ("datagram", "held no NetFlow v5 or v9, IPFIX or sFlow v5"),
    Fault.NOT_ALLOWED: ("datagram", "came from a sender that is not among the exporters"),
    Fault.TOO_MANY_EXPORTERS: ("datagram", "came from senders beyond the limit on exporters"),
}


def fault_text(fault: Fault, count: int) -> str:
    noun, what = _FAULTS[fault]
    return f"{counted(count, noun)} {what}"


# One stream's share of a batch: first what the kernel needs, then what it found.
OUTCOME = record(
    supplied_rate=np.float64,  # 0 if none
    agent=np.int64,  # a number for an sFlow agent
    offset_ns=np.int64,
    decoded=np.int64,  # with those that were left out
    kept=np.int64,
    timely=np.int64,
    youngest_ns=np.int64,  # the least time from a record's end to its export
    total_age=np.float64,
    sampling_rate=np.float64,
    faults=(np.int64, len(Fault)),
)
Outcome = Record
Outcomes = Records


@helper
def take_header(exported: ExportedRecord, packet: Packet, frame_bytes: int) -> None:
    exported.source_high, exported.source_low = packet.source_high, packet.source_low
    exported.destination_high = packet.destination_high
    exported.destination_low = packet.destination_low
    exported.source_port, exported.destination_port = packet.source_port, packet.destination_port
    exported.packets, exported.bytes = 1, frame_bytes
    exported.reverse_packets = exported.reverse_bytes = exported.reverse_flags = 0
    exported.ip_bytes, exported.payload_bytes = packet.ip_bytes, packet.payload_bytes
    exported.window, exported.protocol = packet.window, packet.protocol
    exported.flags, exported.record_flags = packet.flags, packet.record_flags
    exported.icmp_type = packet.icmp_type


@helper
def clear_extras(exported: ExportedRecord) -> None:
    """What only some records have."""
    exported.nat_source_high = exported.nat_source_low = 0
    exported.nat_destination_high = exported.nat_destination_low = 0
    exported.missed = exported.firewall_event = exported.is_total = exported.lacks_start = 0
