"""The records of NetFlow and IPFIX data sets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, IS_AGGREGATE
from surgewatch.core.jit import Bytes, Record, Records, helper, record
from surgewatch.core.packet import ICMP, ICMPV6, IPV4_MAPPED, IPV6, PORTS_UNKNOWN, Packets
from surgewatch.core.units import LATEST_SECOND, NANOSECONDS
from surgewatch.inputs.netflow import elements as e
from surgewatch.inputs.netflow.agent_drops import SampleSources
from surgewatch.inputs.netflow.records import (
    ExportedRecord,
    ExportedRecords,
    Fault,
    Outcome,
    Part,
    clear_extras,
    take_header,
)
from surgewatch.inputs.netflow.sampling import (
    NUMBER_MASK,
    OF_INTERFACE,
    OF_SAMPLER,
    rate_of,
    unswapped,
)
from surgewatch.inputs.netflow.templates import UNWANTED, VARIABLE, Steps
from surgewatch.inputs.observation import EGRESS, INGRESS, UNKNOWN_DIRECTION
from surgewatch.inputs.pcap import links
from surgewatch.inputs.pcap.decode import Counts, decode_header
from surgewatch.inputs.pcap.tunnels import Tunnels
from surgewatch.inputs.pcap.wire import u8, u16
from surgewatch.inputs.source_networks import SourceNetworks, note_network
from surgewatch.inputs.two_way import FLOW_DELETED, FLOW_DENIED, LARGEST_COUNT

FieldValues = NDArray[np.uint64]

# A template, with what its exporter had announced when the set came.
LAYOUT = record(
    first_step=np.int64,
    last_step=np.int64,
    least_size=np.int64,
    present=np.int64,  # a bit for each slot that is filled
    counter=np.int64,
    start_form=np.int64,
    end_form=np.int64,
    first_rate=np.int64,
    last_rate=np.int64,
    usual_rate=np.float64,  # for records that name no sampler with a rate; 0 if unknown
    boot_ms=np.int64,
)
Layout = Record
Layouts = Records
RATE = record(key=np.int64, rate=np.float64)
Rates = Records

_MILLISECOND = 1_000_000
_NTP_TO_UNIX_SECONDS = 2_208_988_800
_DISORDER_MS = 60_000
# Values of element 239, biflowDirection (RFC 5103, section 6.3).
_INITIATOR_FIRST = 1
_RESPONDER_FIRST = 2


class DecodeTables(NamedTuple):
    layouts: Layouts
    steps: Steps
    rates: Rates
    """Sorted by key, within each layout's stretch."""
    values: FieldValues
    """Room for one record's slots, and the next two for one sampled header."""
    packets: Packets
    header_counts: Counts
    tunnels: Tunnels
    sample_sources: SampleSources
    source_networks: SourceNetworks


@helper
def read_set(
    data: Bytes, part: Part, tables: DecodeTables, outcome: Outcome, records: ExportedRecords
) -> int:
    """Returns the number of records kept."""
    layout, at, values, kept = tables.layouts[part.layout], part.start, tables.values, 0
    values[:] = 0
    while at + layout.least_size <= part.end:
        at = _load(data, at, part.end, tables.steps[layout.first_step : layout.last_step], values)
        if at > part.end:
            outcome.faults[Fault.CUT.value] += 1
            break
        outcome.decoded += 1
        exported = records[kept]
        clear_extras(exported)
        if not (_header(data, tables, exported) or _flow(layout, values, exported)):
            outcome.faults[Fault.NO_ADDRESSES.value] += 1
            continue
        network = _count(values, e.SOURCE_NETWORK)
        note_network(tables.source_networks, exported.source_high, exported.source_low, network)
        _times(part, layout, values, exported)
        _place(layout, values, exported)
        exported.sampling_rate = _rate(layout, tables.rates, values)
        if not exported.sampling_rate and values[e.SAMPLER] and not outcome.supplied_rate:
            outcome.faults[Fault.NO_SAMPLING_RATE.value] += 1
        kept += 1
    return kept


@helper
def _load(data: Bytes, at: int, end: int, steps: Steps, values: FieldValues) -> int:
    """Returns where the record ends, which is past `end` if it is cut."""
    for index in range(len(steps)):
        step = steps[index]
        at, size = at + step.skip, int(np.int64(step.size))
        if size == VARIABLE:  # RFC 7011, section 7
            if at >= end or (u8(data, at) == 255 and at + 3 > end):
                return end + 1
            size, at = (
                (u16(data, at + 1), at + 3) if u8(data, at) == 255 else (u8(data, at), at + 1)
            )
        if at + size > end:
            return end + 1
        if step.slot == e.FRAME or step.slot == e.IP_HEADER:
            values[step.slot] = at << 16 | size if size else 0
        elif step.slot != UNWANTED:
            value = np.uint64(0)
            for position in range(at, at + size):
                value = value << np.uint64(8) | np.uint64(u8(data, position))
            values[step.slot] = value
        at += size
    return at


@helper
def _has(layout: Layout, slot: int) -> bool:
    return bool(layout.present >> slot & 1)


@helper
def _count(values: FieldValues, slot: int) -> int:
    return int(np.int64(min(values[slot], np.uint64(LARGEST_COUNT))))


@helper
def _header(data: Bytes, tables: DecodeTables, exported: ExportedRecord) -> bool:
    """A record may hold the start of a sampled packet (RFC 7133; RFC 5477, section 8.5)."""
    values, packet = tables.values, tables.packets[0]
    section = _count(values, e.FRAME) or _count(values, e.IP_HEADER)
    if not section:
        return False
    layer, size = links.ETHERNET if values[e.FRAME] else links.ANY_IP, section & 0xFFFF
    on_wire = _count(values, e.FRAME_BYTES)
    counts, tunnels = tables.header_counts, tables.tunnels
    if decode_header(data, layer, section >> 16, size, on_wire, packet, counts, tunnels) < 0:
        return False
    take_header(exported, packet, on_wire or packet.ip_bytes)
    return True


@helper
def _flow(layout: Layout, values: FieldValues, exported: ExportedRecord) -> bool:
    has_ipv4 = _has(layout, e.SOURCE_V4) and _has(layout, e.DESTINATION_V4)
    has_ipv6 = _has(layout, e.SOURCE_HIGH) and _has(layout, e.DESTINATION_HIGH)
    if has_ipv6 and (not has_ipv4 or values[e.SOURCE_HIGH] | values[e.DESTINATION_HIGH]):
        exported.source_high, exported.source_low = values[e.SOURCE_HIGH], values[e.SOURCE_LOW]
        exported.destination_high = values[e.DESTINATION_HIGH]
        exported.destination_low = values[e.DESTINATION_LOW]
        exported.record_flags = IS_AGGREGATE | IPV6
    elif has_ipv4:
        exported.source_high = exported.destination_high = 0
        exported.source_low = IPV4_MAPPED | _count(values, e.SOURCE_V4)
        exported.destination_low = IPV4_MAPPED | _count(values, e.DESTINATION_V4)
        exported.record_flags = IS_AGGREGATE
    else:
        return False
    if not (_has(layout, e.SOURCE_PORT) and _has(layout, e.DESTINATION_PORT)):
        exported.record_flags |= PORTS_UNKNOWN
    exported.source_port = values[e.SOURCE_PORT]
    exported.destination_port = values[e.DESTINATION_PORT]
    exported.protocol, exported.icmp_type = values[e.PROTOCOL], 0
    exported.flags, exported.reverse_flags = values[e.FLAGS], values[e.REVERSE_FLAGS]
    if exported.protocol in (ICMP, ICMPV6):
        # Without a field of its own, the type and the code stand in a port.
        both = values[e.ICMP_TYPE_AND_CODE] or values[e.DESTINATION_PORT] or values[e.SOURCE_PORT]
        exported.icmp_type = values[e.ICMP_TYPE] if _has(layout, e.ICMP_TYPE) else both >> 8
    exported.packets = _count(values, e.PACKETS) or _count(values, e.OUT_PACKETS)
    exported.bytes = _count(values, e.BYTES) or _count(values, e.OUT_BYTES)
    exported.reverse_packets = _count(values, e.REVERSE_PACKETS)
    exported.reverse_bytes = _count(values, e.REVERSE_BYTES)
    _translation(values, exported)
    _connection(layout, values, exported)
    return True


@helper
def _translation(values: FieldValues, exported: ExportedRecord) -> None:
    exported.nat_source_port = values[e.NAT_SOURCE_PORT]
    exported.nat_destination_port = values[e.NAT_DESTINATION_PORT]
    if exported.record_flags & IPV6:
        exported.nat_source_high = values[e.NAT_SOURCE_HIGH]
        exported.nat_source_low = values[e.NAT_SOURCE_LOW]
        exported.nat_destination_high = values[e.NAT_DESTINATION_HIGH]
        exported.nat_destination_low = values[e.NAT_DESTINATION_LOW]
    elif values[e.NAT_SOURCE_V4] | values[e.NAT_DESTINATION_V4]:
        exported.nat_source_low = IPV4_MAPPED | _count(values, e.NAT_SOURCE_V4)
        exported.nat_destination_low = IPV4_MAPPED | _count(values, e.NAT_DESTINATION_V4)


@helper
def _connection(layout: Layout, values: FieldValues, exported: ExportedRecord) -> None:
    """Who began it, and whether the counters cover all of it."""
    event, by_initiator = _count(values, e.FIREWALL_EVENT), layout.counter in e.INITIATOR_COUNTERS
    exported.firewall_event = event
    is_teardown = by_initiator and event == FLOW_DELETED
    exported.is_total = is_teardown or layout.counter in e.TOTAL_COUNTERS
    order = _count(values, e.BIFLOW_DIRECTION)
    if order == _RESPONDER_FIRST:
        exported.record_flags |= FROM_RESPONDER
    elif order == _INITIATOR_FIRST or by_initiator or (event == FLOW_DENIED and not layout.counter):
        exported.record_flags |= FROM_INITIATOR


@helper
def _place(layout: Layout, values: FieldValues, exported: ExportedRecord) -> None:
    exported.ingress_interface = values[e.INTERFACE]
    exported.egress_interface = values[e.EGRESS_INTERFACE]
    exported.direction = UNKNOWN_DIRECTION
    if _has(layout, e.DIRECTION):
        exported.direction = EGRESS if _count(values, e.DIRECTION) == 1 else INGRESS


@helper
def _times(part: Part, layout: Layout, values: FieldValues, exported: ExportedRecord) -> None:
    boot_ms = _count(values, e.BOOT_MS) or layout.boot_ms
    start = _time(part, layout.start_form, values[e.START], boot_ms)
    end = _time(part, layout.end_form, values[e.END], boot_ms)
    if layout.start_form == layout.end_form == e.UPTIME_MS and start > end:  # weeks old
        lasted_ms = _count(values, e.END) - _count(values, e.START) & NUMBER_MASK
        if lasted_ms < NUMBER_MASK - _DISORDER_MS:
            start = max(end - lasted_ms * _MILLISECOND, 0)
    duration = min(_count(values, e.DURATION_MS), NUMBER_MASK) * _MILLISECOND
    if end < 0:
        end = start + duration if start >= 0 and duration else part.exported_ns
    exported.start_ns, exported.end_ns = start if start >= 0 else max(end - duration, 0), end
    is_packet = not exported.record_flags & IS_AGGREGATE
    exported.lacks_start = start < 0 and not (is_packet or _has(layout, e.DURATION_MS))
    # An age by uptime is exact, while the header's time is cut to the second.
    is_by_age = layout.end_form == e.UPTIME_MS and part.uptime_ms >= 0
    exported.skew_ns = part.arrival_ns - part.exported_ns if is_by_age else part.skew_ns


@helper
def _time(part: Part, form: int, value: np.uint64, boot_ms: int) -> int:
    """Nanoseconds since 1970, or -1. An uptime with no known boot counts from 1970."""
    number = int(np.int64(min(value, np.uint64(1000 * LATEST_SECOND))))
    if form == e.UPTIME_MS:
        now_ms = part.uptime_ms
        if now_ms < 0:
            if not boot_ms:
                return (number & NUMBER_MASK) * _MILLISECOND
            now_ms = part.exported_ns // _MILLISECOND - boot_ms
        # The counter wraps after 49 days.
        ago_ms = (now_ms - number + (1 << 31) & NUMBER_MASK) - (1 << 31)
        return int(max(part.exported_ns - ago_ms * _MILLISECOND, 0))
    if form == e.MICROSECONDS_AGO:
        return int(max(part.exported_ns - (number & NUMBER_MASK) * 1000, 0))
    if form < 0 or not value:
        return -1
    if form == e.NTP:  # RFC 7011, section 6.1.9; its seconds wrap in 2036
        seconds = int(np.int64(value >> np.uint64(32))) - _NTP_TO_UNIX_SECONDS & NUMBER_MASK
        fraction = int(np.int64(value & np.uint64(NUMBER_MASK)))
        return seconds * NANOSECONDS + (fraction * NANOSECONDS >> 32)
    return min(number, LATEST_SECOND) * NANOSECONDS if form == e.SECONDS else number * _MILLISECOND


@helper
def _rate(layout: Layout, rates: Rates, values: FieldValues) -> float:
    rate = rate_of(
        float(unswapped(_count(values, e.INTERVAL))),
        float(values[e.TAKEN]),
        float(values[e.SKIPPED]),
        float(values[e.POPULATION]),
    )
    known = rates[layout.first_rate : layout.last_rate]
    if not rate and _has(layout, e.SAMPLER):
        rate = _look_up(known, OF_SAMPLER + (_count(values, e.SAMPLER) & NUMBER_MASK))
    interface = e.EGRESS_INTERFACE if _count(values, e.DIRECTION) == 1 else e.INTERFACE
    for slot in (interface, e.INTERFACE):
        if not rate and _has(layout, slot):
            rate = _look_up(known, OF_INTERFACE + (_count(values, slot) & NUMBER_MASK))
    return float(rate or layout.usual_rate)


@helper
def _look_up(rates: Rates, key: int) -> float:
    low, high = 0, len(rates)
    while low < high:
        middle = (low + high) // 2
        if rates[middle].key == key:
            return float(rates[middle].rate)
        low, high = (middle + 1, high) if rates[middle].key < key else (low, middle)
    return 0.0
