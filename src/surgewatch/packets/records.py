"""What the packet engine passes on: frames, packet headers, and counts of all else."""

from enum import IntEnum

import numpy as np

from surgewatch.jit import record

FRAME = record(
    time_ns=np.int64,
    start=np.int64,  # in the buffer
    captured=np.int64,
    on_wire=np.int64,
    link=np.int64,
)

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
    traits=np.uint8,
    icmp_type=np.uint8,
    icmp_code=np.uint8,
)
IPV4_MAPPED = 0xFFFF << 32

# Bits of `traits`.
IPV6, FIRST_FRAGMENT, LATER_FRAGMENT, PORTS_UNKNOWN, FLAGS_UNKNOWN = 1, 2, 4, 8, 16
# Bits of `flags`.
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
# Values of `protocol`.
ICMP, TCP, UDP, ICMPV6, SCTP, UDP_LITE = 1, 6, 17, 58, 132, 136


class Reason(IntEnum):
    UNSUPPORTED_LINK = 0
    ARP = 1
    NOT_IP = 2
    CUT_BEFORE_IP = 3
    MALFORMED_IP = 4
    CUT_TRANSPORT = 5
    MALFORMED_TCP = 6
    OFFLOADED = 7
    CLOSED_TUNNEL = 8


SKIPPED = {
    Reason.UNSUPPORTED_LINK: "unsupported link type",
    Reason.ARP: "ARP",
    Reason.NOT_IP: "another protocol than IP",
    Reason.CUT_BEFORE_IP: "cut off before the end of the IP header",
    Reason.MALFORMED_IP: "malformed IP header",
}
KEPT = {
    Reason.CUT_TRANSPORT: "a cut transport header, so without ports or flags",
    Reason.MALFORMED_TCP: "an impossible TCP header length, taken as 20",
    Reason.OFFLOADED: "an IP length of 0, so the frame's length was taken",
    Reason.CLOSED_TUNNEL: "an unopened tunnel (fragmented, cut, no IP inside, Teredo or L2TP)",
}
