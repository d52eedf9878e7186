"""Headers between and below the IP headers.

Each function takes a header's place and the frame's end, and returns the next layer and its place.
A layer is named by its EtherType, or by one of the negative numbers here.
"""

from surgewatch.core.jit import Bytes, helper
from surgewatch.inputs.pcap.wire import u8, u16, u32

IPV4 = 0x0800
IPV6 = 0x86DD
ARP = 0x0806
ETHERNET = 0x6558
PPP = 0x880B
MPLS = 0x8847
MPLS_MULTICAST = 0x8848
PPPOE = 0x8864
VLAN_TAGS = (0x8100, 0x88A8, 0x9100, 0x9200, 0x9300)
ERSPAN_2 = 0x88BE
ERSPAN_3 = 0x22EB
CISCO_METADATA = 0x8909
_LARGEST_LENGTH = 1500  # IEEE 802.3: below this, the type field is a length

CUT, OTHER, UNSUPPORTED, MALFORMED = range(-1, -5, -1)  # these end the walk
ANY_IP, SLL, SLL2, LOOPBACK, GRE, VXLAN, GENEVE, GTP = range(-5, -13, -1)

# The LINKTYPE_ numbers of capture files.
LINK_LAYERS = {
    0: LOOPBACK,
    1: ETHERNET,
    9: PPP,
    12: ANY_IP,
    14: ANY_IP,
    50: PPP,
    51: PPPOE,
    101: ANY_IP,
    108: LOOPBACK,
    113: SLL,
    228: IPV4,
    229: IPV6,
    276: SLL2,
}


@helper
def _typed(data: Bytes, at: int, end: int, size: int, type_at: int) -> tuple[int, int]:
    if at + size > end:
        return CUT, at
    return u16(data, at + type_at), at + size


@helper
def _by_ip_version(data: Bytes, at: int, end: int) -> tuple[int, int]:
    if at >= end:
        return CUT, at
    version = u8(data, at) >> 4
    return (IPV4 if version == 4 else IPV6 if version == 6 else OTHER), at


@helper
def _snap(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """RFC 1042"""
    if at + 8 <= end and u32(data, at) == 0xAAAA0300 and u16(data, at + 4) == 0:
        return u16(data, at + 6), at + 8
    return OTHER, at


@helper
def _mpls(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """RFC 3032. The stack does not name its payload; the first nibble tells (RFC 4385)."""
    while at + 4 < end:
        at += 4
        if u8(data, at - 2) & 1:
            return (ETHERNET, at + 4) if u8(data, at) >> 4 == 0 else (ANY_IP, at)
    return CUT, at


@helper
def _ppp(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """RFC 1661 and 1662. Address and control may be absent, and the protocol may be one byte."""
    if at + 2 <= end and u16(data, at) == 0xFF03:
        at += 2
    if at + 2 > end:
        return CUT, at
    protocol, at = (u8(data, at), at + 1) if u8(data, at) & 1 else (u16(data, at), at + 2)
    if protocol == 0x21 or protocol == 0x57:
        return ANY_IP, at
    return (MPLS if protocol == 0x281 or protocol == 0x283 else OTHER), at


@helper
def _gre(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """RFC 2784 and 2890; version 1 is PPTP (RFC 2637)."""
    if at + 4 > end:
        return CUT, at
    bits, layer = u16(data, at), u16(data, at + 2)
    checksum, routing, key, sequence = bits >> 15, bits >> 14 & 1, bits >> 13 & 1, bits >> 12 & 1
    version = bits & 7
    if routing or version > 1:
        return OTHER, at
    acknowledgement = version & bits >> 7
    at += 4 * (1 + checksum + key + sequence + acknowledgement)
    if layer == ERSPAN_2:  # type I has no sequence number and no header of its own
        return ETHERNET, at + 8 * sequence
    if layer == CISCO_METADATA:  # inside GRE, the next type comes first
        return _typed(data, at, end, 8, 0)
    return layer, at


@helper
def _erspan_3(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """draft-foschiano-erspan-03, section 4.3"""
    if at + 12 > end:
        return CUT, at
    frame_type, has_subheader = u8(data, at + 10) >> 2 & 31, u8(data, at + 11) & 1
    layer = ETHERNET if frame_type == 0 else ANY_IP if frame_type == 2 else OTHER
    return layer, at + 12 + 8 * has_subheader


@helper
def _udp_tunnel(layer: int, data: Bytes, at: int, end: int) -> tuple[int, int]:
    if at + 8 > end:
        return CUT, at
    first = u8(data, at)
    if layer == VXLAN and first & 8:  # RFC 7348, section 5
        return ETHERNET, at + 8
    if layer == GENEVE and first >> 6 == 0:  # RFC 8926, section 3.1
        return u16(data, at + 2), at + 8 + 4 * (first & 63)
    if layer == GTP and first >> 4 == 3 and u8(data, at + 1) == 255:  # 3GPP TS 29.281, section 5
        at += 12 if first & 7 else 8
        while first & 4 and at < end and u8(data, at - 1) and u8(data, at):
            at += 4 * u8(data, at)
        return ANY_IP, at
    return OTHER, at


@helper
def next_layer(layer: int, data: Bytes, at: int, end: int) -> tuple[int, int]:
    if layer == ETHERNET:
        return _typed(data, at, end, 14, 12)
    if layer in VLAN_TAGS:
        return _typed(data, at, end, 4, 2)
    if layer == ANY_IP:
        return _by_ip_version(data, at, end)
    if layer == CISCO_METADATA:
        return _typed(data, at, end, 8, 6)
    if layer == SLL:
        return _typed(data, at, end, 16, 14)
    if layer == SLL2:
        return _typed(data, at, end, 20, 0)
    if layer == LOOPBACK:  # systems disagree on the number and byte order of the address family
        return ANY_IP, at + 4
    if layer in (MPLS, MPLS_MULTICAST):
        return _mpls(data, at, end)
    if layer == PPPOE:  # RFC 2516
        return PPP, at + 6
    if layer == PPP:
        return _ppp(data, at, end)
    if layer == GRE:
        return _gre(data, at, end)
    if layer == ERSPAN_3:
        return _erspan_3(data, at, end)
    if layer in (VXLAN, GENEVE, GTP):
        return _udp_tunnel(layer, data, at, end)
    if 0 <= layer <= _LARGEST_LENGTH:
        return _snap(data, at, end)
    return OTHER, at
