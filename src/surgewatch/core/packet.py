"""What the packet engine passes on: frames, packet headers, and counts of all else."""

from enum import IntEnum

import numpy as np

from surgewatch.core.jit import Record, Records, record

FRAME = record(
    time_ns=np.int64,
    start=np.int64,  # in the buffer
    captured=np.int64,
    on_wire=np.int64,
    link=np.int64,
)
Frame = Record
Frames = Records

# One cache line. An IPv4 address is held as ::ffff:a.b.c.d, so both versions share one path.
PACKET = record(
    time_ns=np.int64,
    source_high=np.uint64,
    source_low=np.uint64,
    destination_high=np.uint64,
    destination_low=np.uint64,
    ip_bytes=np.uint32,
    payload_bytes=np.uint32,
    fragment_id=np.uint32,
    source_port=np.uint16,
    destination_port=np.uint16,
    window=np.uint16,
    protocol=np.uint8,
    header_bytes=np.uint8,  # of the transport header
    flags=np.uint8,
    record_flags=np.uint8,
    icmp_type=np.uint8,
    icmp_code=np.uint8,
)
Packet = Record
Packets = Records
IPV4_MAPPED = 0xFFFF << 32

# Bits of `record_flags`.
IPV6 = 1
FIRST_FRAGMENT = 2
LATER_FRAGMENT = 4
PORTS_UNKNOWN = 8
FLAGS_UNKNOWN = 16
# Bits of `flags`.
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
# Values of `protocol`.
ICMP = 1
TCP = 6
UDP = 17
ESP = 50
ICMPV6 = 58
SCTP = 132
UDP_LITE = 136


class FrameFault(IntEnum):
    UNSUPPORTED_LINK = 0
    ARP = 1
    NOT_IP = 2
    CUT_BEFORE_IP = 3
    MALFORMED_IP = 4
    CUT_TRANSPORT = 5
    MALFORMED_TCP = 6
    OFFLOADED = 7
    CLOSED_TUNNEL = 8
    DOUBTFUL_TUNNEL = 9


SKIPPED = {
    FrameFault.UNSUPPORTED_LINK: "unsupported link type",
    FrameFault.ARP: "ARP",
    FrameFault.NOT_IP: "another protocol than IP",
    FrameFault.CUT_BEFORE_IP: "cut off before the end of the IP header",
    FrameFault.MALFORMED_IP: "malformed IP header",
}
KEPT = {
    FrameFault.CUT_TRANSPORT: "a cut transport header, so without ports or flags",
    FrameFault.MALFORMED_TCP: "an impossible TCP header length, taken as 20",
    FrameFault.OFFLOADED: "an IP length of 0, so the frame's length was taken",
    FrameFault.CLOSED_TUNNEL: "an unopened tunnel (fragmented, cut, no IP inside, Teredo or L2TP)",
    FrameFault.DOUBTFUL_TUNNEL: "the outer header of a tunnel that may be forged",
}
