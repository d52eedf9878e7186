"""The samples of an sFlow datagram (sflow.org, "sFlow Version 5", section 5)."""

from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.jit import Bytes, helper
from surgewatch.core.packet import IPV4_MAPPED, IPV6, TCP, Packet
from surgewatch.inputs.netflow.agent_drops import missed_samples
from surgewatch.inputs.netflow.data_sets import DecodeTables
from surgewatch.inputs.netflow.records import (
    ExportedRecord,
    ExportedRecords,
    Fault,
    Outcome,
    Part,
    clear_extras,
    take_header,
)
from surgewatch.inputs.netflow.sampling import rate_of
from surgewatch.inputs.observation import EGRESS, INGRESS, UNKNOWN_DIRECTION
from surgewatch.inputs.pcap import links
from surgewatch.inputs.pcap.decode import Counts, decode_header
from surgewatch.inputs.pcap.tunnels import Tunnels
from surgewatch.inputs.pcap.wire import u32, u64
from surgewatch.inputs.source_networks import note_network

LEAST_SAMPLE_SIZE = 40
_FLOW_SAMPLE = 1
_EXPANDED_FLOW_SAMPLE = 3
_SAMPLED_HEADER = 1
_SAMPLED_IPV4 = 3
_SAMPLED_IPV6 = 4
_EXTENDED_GATEWAY = 1003
_NO_INTERFACE = 0x3FFFFFFF


@helper
def read_samples(
    data: Bytes, part: Part, tables: DecodeTables, outcome: Outcome, records: ExportedRecords
) -> int:
    """The part starts at the number of samples. Those of counters are passed over."""
    at, kept = part.start + 4, 0
    packet, counts, tunnels = tables.packets[0], tables.header_counts, tables.tunnels
    for _ in range(u32(data, part.start)):
        end = _end_of(data, at, part.end)
        if end > part.end:
            outcome.faults[Fault.CUT.value] += 1
            break
        kind = u32(data, at)
        if kind in (_FLOW_SAMPLE, _EXPANDED_FLOW_SAMPLE):
            outcome.decoded += 1
            exported, records_at = records[kept], at + (40 if kind == _FLOW_SAMPLE else 52)
            if records_at <= end:
                _read_head(data, at, tables, outcome, exported)
            if _read_sample(data, records_at, end, packet, counts, tunnels, exported):
                high, low = exported.source_high, exported.source_low
                note_network(tables.source_networks, high, low, _network_in(data, records_at, end))
                exported.start_ns = exported.end_ns = part.arrival_ns
                exported.skew_ns, kept = 0, kept + 1
            else:
                outcome.faults[Fault.NO_ADDRESSES.value] += 1
        at = end
    return kept


@helper
def _read_head(
    data: Bytes, at: int, tables: DecodeTables, outcome: Outcome, exported: ExportedRecord
) -> None:
    """The expanded form gives a word of their own to the kinds of the source and the interfaces."""
    clear_extras(exported)
    if u32(data, at) == _FLOW_SAMPLE:
        rate_at, source = at + 16, (u32(data, at + 12) >> 24 << 32 | u32(data, at + 12) & 0xFFFFFF)
        ingress, egress = u32(data, at + 28), u32(data, at + 32)
    else:
        rate_at, source = at + 20, (u32(data, at + 12) & 0xFF) << 32 | u32(data, at + 16)
        ingress = 0 if u32(data, at + 32) else u32(data, at + 36)
        egress = 0 if u32(data, at + 40) else u32(data, at + 44)
    exported.ingress_interface = ingress if ingress < _NO_INTERFACE else 0
    exported.egress_interface = egress if egress < _NO_INTERFACE else 0
    exported.direction = UNKNOWN_DIRECTION
    if source and source in (ingress, egress):
        exported.direction = INGRESS if source == ingress else EGRESS
    exported.sampling_rate = rate_of(float(u32(data, rate_at)), 0.0, 0.0, 0.0)
    counts = u32(data, at + 8), u32(data, rate_at + 4), u32(data, rate_at + 8)
    rate = max(exported.sampling_rate, 1.0)
    exported.missed, rose = missed_samples(
        tables.sample_sources, outcome.agent, source, counts, rate
    )
    outcome.faults[Fault.AGENT_DROPS.value] += rose


@helper
def _end_of(data: Bytes, at: int, end: int) -> int:
    """Of a structure that begins with its kind and its length."""
    return at + 8 + u32(data, at + 4) if at + 8 <= end else end + 1


@helper
def _read_sample(
    data: Bytes,
    at: int,
    end: int,
    packet: Packet,
    counts: Counts,
    tunnels: Tunnels,
    exported: ExportedRecord,
) -> bool:
    """The sampled header if there is one, and otherwise the agent's digest of it."""
    found = False
    while _end_of(data, at, end) <= end:
        kind, after = u32(data, at), _end_of(data, at, end)
        at += 8
        if kind == _SAMPLED_HEADER and at + 16 <= after:
            layer, frame_bytes = _layer_of(u32(data, at)), u32(data, at + 4)
            size = min(u32(data, at + 12), after - at - 16)
            on_wire = frame_bytes - u32(data, at + 8)
            if decode_header(data, layer, at + 16, size, on_wire, packet, counts, tunnels) >= 0:
                take_header(exported, packet, frame_bytes)
                return True
        elif kind == _SAMPLED_IPV4 and at + 28 <= after:
            exported.source_high = exported.destination_high = 0
            exported.source_low = IPV4_MAPPED | u32(data, at + 8)
            exported.destination_low = IPV4_MAPPED | u32(data, at + 12)
            found = _digest(data, at, at + 16, IS_AGGREGATE, exported)
        elif kind == _SAMPLED_IPV6 and at + 52 <= after:
            exported.source_high, exported.source_low = u64(data, at + 8), u64(data, at + 16)
            exported.destination_high = u64(data, at + 24)
            exported.destination_low = u64(data, at + 32)
            found = _digest(data, at, at + 40, IS_AGGREGATE | IPV6, exported)
        at = after
    return found


@helper
def _network_in(data: Bytes, at: int, end: int) -> int:
    """The source's AS, or 0. In a gateway record it follows the next hop and the router's own."""
    while _end_of(data, at, end) <= end:
        after = _end_of(data, at, end)
        if u32(data, at) == _EXTENDED_GATEWAY and at + 12 <= after:
            kind = u32(data, at + 8)
            number_at = at + 16 + (16 if kind == 2 else 4 if kind == 1 else 0)
            return u32(data, number_at) if number_at + 4 <= after else 0
        at = after
    return 0


@helper
def _layer_of(protocol: int) -> int:
    if protocol == 1:
        return links.ETHERNET
    if protocol in (11, 12):
        return links.ANY_IP
    if protocol in (7, 14):
        return links.PPP
    return links.MPLS if protocol == 13 else links.UNSUPPORTED


@helper
def _digest(
    data: Bytes, at: int, ports_at: int, record_flags: int, exported: ExportedRecord
) -> bool:
    exported.packets, exported.bytes, exported.protocol = 1, u32(data, at), u32(data, at + 4)
    exported.source_port, exported.destination_port = u32(data, ports_at), u32(data, ports_at + 4)
    exported.flags = u32(data, ports_at + 8) if exported.protocol == TCP else 0
    exported.record_flags, exported.icmp_type = record_flags, exported.source_port
    exported.reverse_packets = exported.reverse_bytes = exported.reverse_flags = 0
    return True
