"""Frames to the headers of their innermost IP packet, or of a tunnel that stays closed."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.jit import Bytes, helper, kernel
from surgewatch.core.packet import (
    FIRST_FRAGMENT,
    FLAGS_UNKNOWN,
    ICMP,
    ICMPV6,
    IPV4_MAPPED,
    IPV6,
    LATER_FRAGMENT,
    PORTS_UNKNOWN,
    SCTP,
    TCP,
    UDP,
    UDP_LITE,
    Frame,
    FrameFault,
    Frames,
    Packet,
    Packets,
)
from surgewatch.inputs.pcap import links
from surgewatch.inputs.pcap.tunnels import Tunnels, ends_of, is_opened
from surgewatch.inputs.pcap.wire import u8, u16, u32, u64

Counts = NDArray[np.int64]
Place = tuple[int, int, int, int]
"""A layer, its start, and where it ends in the buffer and on the wire."""

_MAX_LAYERS = 32
_HOP_BY_HOP = 0
_ROUTING = 43
_FRAGMENT = 44
_AUTHENTICATION = 51
_DESTINATION_OPTIONS = 60
_TEREDO_PORT = 3544
_L2TP_PORT = 1701
_LONGEST_PACKET = 1 << 24


@kernel
def decode_frames(
    data: Bytes, frames: Frames, packets: Packets, counts: Counts, tunnels: Tunnels
) -> int:
    """Fill `packets`, which has room for every frame, and return how many frames held one."""
    found = 0
    for index in range(len(frames)):
        found += decode_frame(data, frames[index], packets[found], counts, tunnels) >= 0
    return found


@helper
def decode_frame(
    data: Bytes, frame: Frame, packet: Packet, counts: Counts, tunnels: Tunnels
) -> int:
    packet.time_ns = frame.time_ns
    return decode_header(
        data, frame.link, frame.start, frame.captured, frame.on_wire, packet, counts, tunnels
    )


@helper
def decode_header(
    data: Bytes,
    layer: int,
    at: int,
    captured: int,
    on_wire: int,
    packet: Packet,
    counts: Counts,
    tunnels: Tunnels,
) -> int:
    """Returns the place of the packet's payload, or -1 if there is no IP packet.

    The packet must have its time already.
    """
    end, wire_end = at + captured, at + max(on_wire, captured)
    layer, at = _find_ip(layer, data, at, end)
    if layer != links.IPV4 and layer != links.IPV6:
        counts[_reason_to_skip(layer)] += 1
        return -1
    header = layer, at, end, wire_end
    payload = _read_ip(data, header, packet, counts)
    if payload[0] == links.OTHER:
        return payload[1]
    return _unwrap(data, header, payload, packet, counts, tunnels)


@helper
def _unwrap(
    data: Bytes, outer: Place, payload: Place, packet: Packet, counts: Counts, tunnels: Tunnels
) -> int:
    """Go on from a tunnel's packet to the innermost one that counts."""
    for _ in range(_MAX_LAYERS):
        layer, at, end, wire_end = payload
        if layer == links.OTHER:
            return at
        # The inner lengths would count the later fragments a second time.
        if packet.record_flags & (FIRST_FRAGMENT | LATER_FRAGMENT):
            break
        layer, at = _find_ip(layer, data, at, end)
        if layer != links.IPV4 and layer != links.IPV6:
            break
        inner, outer_ends = (layer, at, end, wire_end), ends_of(packet)
        payload = _read_ip(data, inner, packet, counts)
        if not is_opened(tunnels, outer_ends, packet):
            counts[FrameFault.DOUBTFUL_TUNNEL.value] += 1
            return _read_ip(data, outer, packet, counts)[1]  # the inner one has overwritten it
        outer = inner
    counts[FrameFault.CLOSED_TUNNEL.value] += 1
    return payload[1]


@helper
def _find_ip(layer: int, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A sound IP header and its place, or the layer at which the search ended."""
    if layer == links.ETHERNET:  # the usual frame is faster if it need not go round the loop
        layer, at = links.next_layer(links.ETHERNET, data, at, end)
    for _ in range(_MAX_LAYERS):
        if layer == links.IPV4 or layer == links.IPV6:
            return _checked_ip(layer, data, at, end), at
        if layer == links.ARP or links.MALFORMED <= layer < 0:
            return layer, at
        layer, at = links.next_layer(layer, data, at, end)
    return links.OTHER, at


@helper
def _read_ip(data: Bytes, header: Place, packet: Packet, counts: Counts) -> Place:
    """Fill the packet from its IP and transport headers, and return the place of its payload."""
    layer, at, end, wire_end = header
    after_ip = _ipv4(data, at, packet) if layer == links.IPV4 else _ipv6(data, at, packet)
    if packet.ip_bytes == 0:
        packet.ip_bytes = min(wire_end - at, _LONGEST_PACKET)
        counts[FrameFault.OFFLOADED.value] += 1
    wire_end = at + packet.ip_bytes
    end = min(end, wire_end)  # what follows is Ethernet's padding
    at = _skip_extensions(data, after_ip, end, packet)
    _transport(data, at, end, wire_end, packet, counts)
    return _tunnel_in(packet), at + int(packet.header_bytes), end, wire_end


@helper
def _reason_to_skip(layer: int) -> int:
    if layer == links.CUT:
        return FrameFault.CUT_BEFORE_IP.value
    if layer == links.MALFORMED:
        return FrameFault.MALFORMED_IP.value
    if layer == links.UNSUPPORTED:
        return FrameFault.UNSUPPORTED_LINK.value
    return FrameFault.ARP.value if layer == links.ARP else FrameFault.NOT_IP.value


@helper
def _checked_ip(layer: int, data: Bytes, at: int, end: int) -> int:
    if at + (20 if layer == links.IPV4 else 40) > end:
        return links.CUT
    version = u8(data, at) >> 4
    if layer == links.IPV6:
        return layer if version == 6 else links.MALFORMED
    header, total = 4 * (u8(data, at) & 15), u16(data, at + 2)
    sound = version == 4 and header >= 20 and (total >= header or total == 0)
    return layer if sound else links.MALFORMED


@helper
def _ipv4(data: Bytes, at: int, packet: Packet) -> int:
    """RFC 791, section 3.1. Returns the place of the next header."""
    packet.ip_bytes = u16(data, at + 2)
    packet.fragment_id = u16(data, at + 4)
    fragment = u16(data, at + 6)
    packet.record_flags = _fragment_trait(fragment & 0x1FFF, fragment & 0x2000)
    packet.protocol = u8(data, at + 9)
    packet.source_high = packet.destination_high = 0
    packet.source_low = IPV4_MAPPED | u32(data, at + 12)
    packet.destination_low = IPV4_MAPPED | u32(data, at + 16)
    return at + 4 * (u8(data, at) & 15)


@helper
def _ipv6(data: Bytes, at: int, packet: Packet) -> int:
    """RFC 8200, section 3. Jumbograms and offloaded segments give their length as 0."""
    payload, no_next_header = u16(data, at + 4), 59
    packet.protocol = u8(data, at + 6)
    packet.ip_bytes = 40 + payload if payload or packet.protocol == no_next_header else 0
    packet.fragment_id = 0
    packet.record_flags = IPV6
    packet.source_high, packet.source_low = u64(data, at + 8), u64(data, at + 16)
    packet.destination_high, packet.destination_low = u64(data, at + 24), u64(data, at + 32)
    return at + 40


@helper
def _fragment_trait(offset: int, more: int) -> int:
    return LATER_FRAGMENT if offset else FIRST_FRAGMENT if more else 0


@helper
def _skip_extensions(data: Bytes, at: int, end: int, packet: Packet) -> int:
    """RFC 8200, section 4, and RFC 4302. Returns the place of the transport header."""
    while at + 8 <= end and not packet.record_flags & LATER_FRAGMENT:
        kind, length = packet.protocol, u8(data, at + 1)
        if kind == _AUTHENTICATION:
            size = 4 * (length + 2)
        elif not packet.record_flags & IPV6:
            break
        elif kind == _FRAGMENT:
            size, fragment = 8, u16(data, at + 2)
            packet.record_flags |= _fragment_trait(fragment >> 3, fragment & 1)
            packet.fragment_id = u32(data, at + 4)
        elif kind in (_HOP_BY_HOP, _ROUTING, _DESTINATION_OPTIONS):
            size = 8 * (length + 1)
        else:
            break
        packet.protocol = u8(data, at)
        at += size
    return at


@helper
def _transport(
    data: Bytes, at: int, end: int, wire_end: int, packet: Packet, counts: Counts
) -> None:
    packet.source_port = packet.destination_port = packet.window = 0
    packet.flags = packet.icmp_type = packet.icmp_code = 0
    protocol, header = packet.protocol, 0
    if packet.record_flags & LATER_FRAGMENT:
        packet.record_flags |= PORTS_UNKNOWN | FLAGS_UNKNOWN
    elif protocol in (TCP, UDP, SCTP, UDP_LITE):
        header = 20 if protocol == TCP else 12 if protocol == SCTP else 8
        if at + 4 <= end:
            packet.source_port, packet.destination_port = u16(data, at), u16(data, at + 2)
        else:
            packet.record_flags |= PORTS_UNKNOWN
        if protocol == TCP:
            header = _tcp(data, at, end, wire_end, packet, counts)
        if packet.record_flags & (PORTS_UNKNOWN | FLAGS_UNKNOWN):
            counts[FrameFault.CUT_TRANSPORT.value] += 1
    elif protocol in (ICMP, ICMPV6):
        header = 8
        if at + 2 <= end:
            packet.icmp_type, packet.icmp_code = u8(data, at), u8(data, at + 1)
    segment = max(wire_end - at, 0)
    packet.header_bytes = min(header, segment)
    packet.payload_bytes = max(segment - header, 0)


@helper
def _tcp(data: Bytes, at: int, end: int, wire_end: int, packet: Packet, counts: Counts) -> int:
    """RFC 9293, section 3.1. Returns the header's length."""
    if at + 14 > end:
        packet.record_flags |= FLAGS_UNKNOWN
        return 20
    packet.flags = u8(data, at + 13)
    if at + 16 <= end:
        packet.window = u16(data, at + 14)
    header = 4 * (u8(data, at + 12) >> 4)
    if header < 20 or (at + header > wire_end and not packet.record_flags & FIRST_FRAGMENT):
        counts[FrameFault.MALFORMED_TCP.value] += 1
        return 20
    return header


@helper
def _tunnel_in(packet: Packet) -> int:
    protocol, port = packet.protocol, packet.destination_port
    if protocol == TCP:
        return links.OTHER
    if protocol == UDP:
        if port == 4789:
            return links.VXLAN
        if port == 6081:
            return links.GENEVE
        if port == 2152:
            return links.GTP
        if port == 6635:  # RFC 7510
            return links.MPLS
        return links.UNSUPPORTED if port in (_TEREDO_PORT, _L2TP_PORT) else links.OTHER
    if protocol == 4:
        return links.IPV4
    if protocol == 41:
        return links.IPV6
    if protocol == 47:
        return links.GRE
    if protocol == 137:  # RFC 4023
        return links.MPLS
    return links.ETHERNET if protocol == 143 else links.OTHER  # RFC 8986
