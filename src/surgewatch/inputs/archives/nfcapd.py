"""The records of nfcapd, sfcapd and nfpcapd files. All numbers are little-endian.

A record of nfdump 1.7 is a list of elements that state their type and size. One of 1.6 has fixed
fields, and then the extensions that an earlier record, its map, has listed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.flow import FROM_INITIATOR
from surgewatch.core.jit import Bytes, helper, kernel, signed
from surgewatch.core.packet import ICMP, ICMPV6, IPV4_MAPPED
from surgewatch.core.units import LATEST_SECOND
from surgewatch.inputs.archives.blocks import blocks_of
from surgewatch.inputs.archives.nfdump import nfdump_observations
from surgewatch.inputs.archives.notes import MALFORMED, NO_ADDRESSES, ArchiveNotes
from surgewatch.inputs.archives.records import ARCHIVED, SAMPLED, UNSAMPLED, Row, Rows
from surgewatch.inputs.observation import EGRESS, INGRESS, Observations
from surgewatch.inputs.pcap.wire import ordered_u16, ordered_u32, u8
from surgewatch.inputs.sources import Source
from surgewatch.inputs.two_way import LARGEST_COUNT

# Types of record.
_EARLY_OLD_FLOW = 1  # of the first releases of 1.6, without an exporter
_MAP = 2
_EXPORTER = 7
_OLD_SAMPLER = 9
_OLD_FLOW = 10
_FLOW = 11
_SAMPLER = 15

# Types of element, and the size of what is read of each.
_GENERIC = 1
_IPV4 = 2
_IPV6 = 3
_MISCELLANEOUS = 4
_OUT_COUNTERS = 5
_ROUTER_V4 = 12
_ROUTER_V6 = 13
_FIREWALL = 19
_NAT_V4 = 20
_NAT_V6 = 21
_NAT_PORTS = 22
_ELEMENT_SIZES = np.zeros(_NAT_PORTS + 1, np.int64)
_ELEMENT_SIZES[[_GENERIC, _IPV4, _IPV6, _MISCELLANEOUS, _OUT_COUNTERS]] = 48, 8, 32, 14, 24
_ELEMENT_SIZES[[_ROUTER_V4, _ROUTER_V6, _FIREWALL]] = 4, 16, 15
_ELEMENT_SIZES[[_NAT_V4, _NAT_V6, _NAT_PORTS]] = 8, 32, 4

# Types of extension. Those in pairs come with narrow and with wide numbers.
_OLD_INTERFACES = 4, 5
_OLD_DIRECTION = 8
_OLD_OUT_PACKETS = 14, 15
_OLD_OUT_BYTES = 16, 17
_OLD_ROUTER = 23, 24
_OLD_RECEIVED = 27
_OLD_FIREWALL = 37
_OLD_NAT_PORTS = 38
_OLD_NAT = 39, 40
_EXTENSION_SIZES = np.array(
    [
        *(0, 0, 0, 0, 4, 8, 4, 8, 4, 4),
        *(16, 4, 16, 4, 4, 8, 4, 8, 4, 8),
        *(16, 16, 40, 4, 16, 4, 8, 8, 0, 0),
        *(0, 0, 0, 0, 0, 0, 0, 20, 4, 8),
        *(32, 24, 24, 72, 0, 24, 12, 0, 8, 0),
    ]
)

# Bits of a record's flags.
_IS_SAMPLED = 2
_OLD_IS_IPV6 = 1
_OLD_WIDE_PACKETS = 2
_OLD_WIDE_BYTES = 4
_OLD_IS_SAMPLED = 128

_SOURCE_BEGAN = 1  # of biflowDirection, RFC 5103, section 6.3
_IDS = 1 << 16
_MOST_EXTENSIONS = 62
_MOST_ROWS = 1 << 14


class _Definitions(NamedTuple):
    """What a file has said so far, by the number of the map or the exporter."""

    maps: Bytes
    """A 1 if it is defined, and then its extensions up to a 0."""
    routers: NDArray[np.uint64]
    """The two halves of each one's address."""
    rates: NDArray[np.uint32]


def read_nfcapd(source: Source, notes: ArchiveNotes) -> Iterator[Observations]:
    known = _Definitions(
        np.zeros((_IDS, _MOST_EXTENSIONS + 2), np.uint8),
        np.zeros((_IDS, 2), np.uint64),
        np.zeros(_IDS, np.uint32),
    )
    for block in blocks_of(source):
        at = 0
        while at < len(block):
            rows = np.zeros(min(len(block) // 40 + 1, _MOST_ROWS), ARCHIVED)
            at, filled, malformed, without_addresses = _read_block(block, at, known, rows)
            notes.skipped.update({MALFORMED: malformed, NO_ADDRESSES: without_addresses})
            if at < 0:
                if not source.cut:
                    notes.say_once(f"{source.name} has a damaged block, whose rest was skipped.")
                at = len(block)
            rows = rows[:filled]
            yield nfdump_observations(rows, notes, known.rates[rows["exporter"]])


@kernel
def _read_block(data: Bytes, at: int, known: _Definitions, rows: Rows) -> tuple[int, int, int, int]:
    """Returns where to go on, or -1 after damage, and the records that were kept and skipped."""
    filled = malformed = without_addresses = 0
    while at < len(data) and filled + malformed + without_addresses < len(rows):
        size = _u16(data, at + 2) if at + 4 <= len(data) else 0
        if size < 4 or at + size > len(data):
            return -1, filled, malformed, without_addresses
        kind, row = _u16(data, at), rows[filled]
        if kind in (_FLOW, _OLD_FLOW, _EARLY_OLD_FLOW):
            if kind == _FLOW:
                is_whole = _read_flow(data, at, at + size, row)
            else:
                is_whole = _read_old_flow(data, at, at + size, known.maps, row)
            if is_whole and row.source_low | row.destination_low | row.destination_high:
                if not row.router_low:
                    row.router_high = known.routers[row.exporter, 0]
                    row.router_low = known.routers[row.exporter, 1]
                if row.protocol in (ICMP, ICMPV6):
                    row.icmp_type = row.destination_port >> 8
                filled += 1
            else:
                malformed += not is_whole
                without_addresses += is_whole
                rows[filled] = rows[len(rows) - 1]  # blank, unless the loop ends here
        else:
            _read_definition(data, at, size, known)
        at += size
    return at, filled, malformed, without_addresses


@helper
def _read_definition(data: Bytes, at: int, size: int, known: _Definitions) -> None:
    kind = _u16(data, at)
    if kind == _MAP and size >= 8:
        listed, count = known.maps[_u16(data, at + 4)], (size - 8) // 2
        listed[:] = 0
        listed[0] = count <= _MOST_EXTENSIONS
        for index in range(min(count, _MOST_EXTENSIONS)):
            listed[index + 1] = min(_u16(data, at + 8 + 2 * index), 255)
    elif kind == _EXPORTER and size >= 28:
        is_ipv6, router = _u64(data, at + 8) != 0, known.routers[_u16(data, at + 26)]
        router[0], router[1] = _address(data, at + (8 if is_ipv6 else 16), is_ipv6)
    elif kind == _OLD_SAMPLER and size >= 16:
        known.rates[_u16(data, at + 14)] = _u32(data, at + 8)
    elif kind == _SAMPLER and size >= 24:
        taken, skipped = _u32(data, at + 16), _u32(data, at + 20)
        known.rates[_u16(data, at + 4)] = (taken + skipped) // max(taken, 1)


@helper
def _read_flow(data: Bytes, at: int, end: int, row: Row) -> bool:
    if at + 12 > end:
        return False
    elements, row.exporter = _u16(data, at + 4), _u16(data, at + 8)
    row.sampling = SAMPLED if u8(data, at + 10) & _IS_SAMPLED else UNSAMPLED
    at += 12
    for _ in range(elements):
        if at + 4 > end:
            return False
        kind, size = _u16(data, at), _u16(data, at + 2)
        least = _ELEMENT_SIZES[kind] if kind < len(_ELEMENT_SIZES) else 0
        if size < 4 + least or at + size > end:
            return False
        _read_element(data, at + 4, kind, row)
        at += size
    return True


@helper
def _read_element(data: Bytes, at: int, kind: int, row: Row) -> None:
    if kind == _GENERIC:
        row.start_ns, row.end_ns = _time(data, at), _time(data, at + 8)
        row.received_ns = _time(data, at + 16)
        row.packets, row.bytes = _count(data, at + 24, True), _count(data, at + 32, True)
        row.source_port, row.destination_port = _u16(data, at + 40), _u16(data, at + 42)
        row.protocol, row.flags = u8(data, at + 44), u8(data, at + 45)
    elif kind in (_IPV4, _IPV6):
        # Of a template with both families, the one that is not used is all zeros.
        if not row.source_high | row.destination_high and _has_address(data, at, kind == _IPV6):
            _set_addresses(data, at, kind == _IPV6, row)
    elif kind == _MISCELLANEOUS:
        row.ingress_interface, row.egress_interface = _u32(data, at), _u32(data, at + 4)
        row.direction = EGRESS if u8(data, at + 10) == 1 else INGRESS
        if u8(data, at + 12) == _SOURCE_BEGAN:
            row.record_flags |= FROM_INITIATOR
    elif kind == _OUT_COUNTERS:
        row.reverse_packets = _count(data, at + 8, True)
        row.reverse_bytes, row.has_reverse = _count(data, at + 16, True), True
    elif kind in (_ROUTER_V4, _ROUTER_V6):
        row.router_high, row.router_low = _address(data, at, kind == _ROUTER_V6)
    elif kind == _FIREWALL:
        _set_event(data, at, row)
    elif kind in (_NAT_V4, _NAT_V6):
        _set_translation(data, at, kind == _NAT_V6, row)
    elif kind == _NAT_PORTS:
        row.nat_source_port, row.nat_destination_port = _u16(data, at), _u16(data, at + 2)


@helper
def _read_old_flow(data: Bytes, at: int, end: int, maps: Bytes, row: Row) -> bool:
    fixed_size = 32 if _u16(data, at) == _OLD_FLOW else 28
    if at + fixed_size > end:
        return False
    flags, listed = u8(data, at + 4), maps[_u16(data, at + 6)]
    row.start_ns = (1000 * _u32(data, at + 12) + _u16(data, at + 8)) * 1_000_000
    row.end_ns = (1000 * _u32(data, at + 16) + _u16(data, at + 10)) * 1_000_000
    row.flags, row.protocol = u8(data, at + 21), u8(data, at + 22)
    row.source_port, row.destination_port = _u16(data, at + 24), _u16(data, at + 26)
    row.exporter = _u16(data, at + 28) if fixed_size == 32 else u8(data, at + 5)
    row.sampling = SAMPLED if flags & _OLD_IS_SAMPLED else UNSAMPLED
    packets_at = at + fixed_size + (32 if flags & _OLD_IS_IPV6 else 8)
    bytes_at = packets_at + (8 if flags & _OLD_WIDE_PACKETS else 4)
    extension_at = bytes_at + (8 if flags & _OLD_WIDE_BYTES else 4)
    if extension_at > end or not listed[0]:
        return False
    _set_addresses(data, at + fixed_size, flags & _OLD_IS_IPV6 != 0, row)
    row.packets = _count(data, packets_at, flags & _OLD_WIDE_PACKETS != 0)
    row.bytes = _count(data, bytes_at, flags & _OLD_WIDE_BYTES != 0)
    for kind in listed[1:]:
        if not 0 < kind < len(_EXTENSION_SIZES):
            break
        if extension_at + _EXTENSION_SIZES[kind] > end:
            return False
        _read_extension(data, extension_at, kind, row)
        extension_at += _EXTENSION_SIZES[kind]
    return True


@helper
def _read_extension(data: Bytes, at: int, kind: int, row: Row) -> None:
    size = _EXTENSION_SIZES[kind]
    if kind in _OLD_INTERFACES:
        row.ingress_interface = _u32(data, at) if size == 8 else _u16(data, at)
        row.egress_interface = _u32(data, at + 4) if size == 8 else _u16(data, at + 2)
    elif kind == _OLD_DIRECTION:
        row.direction = EGRESS if u8(data, at + 1) == 1 else INGRESS
    elif kind in _OLD_OUT_PACKETS:
        row.reverse_packets = _count(data, at, size == 8)
    elif kind in _OLD_OUT_BYTES:
        row.reverse_bytes, row.has_reverse = _count(data, at, size == 8), True
    elif kind in _OLD_ROUTER:
        row.router_high, row.router_low = _address(data, at, size == 16)
    elif kind == _OLD_RECEIVED:
        row.received_ns = _time(data, at)
    elif kind == _OLD_FIREWALL:
        _set_event(data, at, row)
        if row.protocol in (ICMP, ICMPV6):
            row.destination_port = _u16(data, at + 12)
    elif kind in _OLD_NAT:
        _set_translation(data, at, size == 32, row)
    elif kind == _OLD_NAT_PORTS:
        row.nat_source_port, row.nat_destination_port = _u16(data, at), _u16(data, at + 2)


@helper
def _set_event(data: Bytes, at: int, row: Row) -> None:
    row.event_ns, row.firewall_event = _time(data, at), u8(data, at + 14)


@helper
def _has_address(data: Bytes, at: int, is_ipv6: bool) -> bool:
    return not is_ipv6 or bool(_u64(data, at) | _u64(data, at + 16))


@helper
def _set_addresses(data: Bytes, at: int, is_ipv6: bool, row: Row) -> None:
    row.source_high, row.source_low = _address(data, at, is_ipv6)
    at += 16 if is_ipv6 else 4
    row.destination_high, row.destination_low = _address(data, at, is_ipv6)


@helper
def _set_translation(data: Bytes, at: int, is_ipv6: bool, row: Row) -> None:
    if _has_address(data, at, is_ipv6):
        row.nat_source_high, row.nat_source_low = _address(data, at, is_ipv6)
        at += 16 if is_ipv6 else 4
        row.nat_destination_high, row.nat_destination_low = _address(data, at, is_ipv6)


@helper
def _address(data: Bytes, at: int, is_ipv6: bool) -> tuple[np.uint64, np.uint64]:
    if is_ipv6:
        return _u64(data, at), _u64(data, at + 8)
    return np.uint64(0), np.uint64(IPV4_MAPPED | _u32(data, at))


@helper
def _time(data: Bytes, at: int) -> int:
    return min(_count(data, at, True), 1000 * LATEST_SECOND) * 1_000_000


@helper
def _count(data: Bytes, at: int, is_wide: bool) -> int:
    return signed(min(_u64(data, at), np.uint64(LARGEST_COUNT))) if is_wide else _u32(data, at)


@helper
def _u16(data: Bytes, at: int) -> int:
    return ordered_u16(data, at, False)


@helper
def _u32(data: Bytes, at: int) -> int:
    return ordered_u32(data, at, False)


@helper
def _u64(data: Bytes, at: int) -> np.uint64:
    return np.uint64(_u32(data, at + 4)) << np.uint64(32) | np.uint64(_u32(data, at))
