"""What a router's record does not say, and what can be told of it all the same.

Real and simulated exports both pass through here, so the model meets the same guesses in each.
"""

from surgewatch.jit import Record, Records, helper, kernel
from surgewatch.packets.records import (
    FLAGS_UNKNOWN,
    ICMP,
    ICMPV6,
    IPV6,
    LATER_FRAGMENT,
    PORTS_UNKNOWN,
    PSH,
    TCP,
    UDP,
)
from surgewatch.records.flow import MERGED

_USUAL_TCP_HEADER, _LONGEST_TCP_HEADER = 32, 60
_USUAL_PACKET_BYTES = 700  # for firewalls that count bytes alone
_HALF_MILLISECOND = 500_000


@kernel
def infer_all(flows: Records) -> None:
    for index in range(len(flows)):
        infer(flows[index])


@helper
def infer(flow: Record) -> None:
    """From the ports, protocol, flags and counters."""
    flow.window, flow.traits = 0, flow.traits & (IPV6 | PORTS_UNKNOWN) | MERGED
    is_icmp, has_ports = flow.protocol in (ICMP, ICMPV6), flow.protocol in (TCP, UDP)
    flow.packets = flow.packets or flow.ip_bytes // _USUAL_PACKET_BYTES + 1
    flow.flags *= flow.protocol == TCP
    if is_icmp:  # its type stands in a port, which would part a request from its reply
        flow.source_port = flow.destination_port = 0
    if has_ports and not flow.source_port | flow.destination_port | flow.traits & PORTS_UNKNOWN:
        flow.traits |= LATER_FRAGMENT
    segment = flow.ip_bytes / flow.packets - (40 if flow.traits & IPV6 else 20)
    if flow.traits & LATER_FRAGMENT:
        payload = segment
    elif flow.protocol == TCP:
        # Some routers have the field and leave it empty.
        flow.traits |= 0 if flow.flags else FLAGS_UNKNOWN
        is_empty = segment <= _LONGEST_TCP_HEADER and not flow.flags & PSH
        payload = 0 if is_empty else max(segment - _USUAL_TCP_HEADER, 1)
    else:
        payload = segment - 8 * (is_icmp or has_ports)
    flow.payload_bytes = max(payload, 0) * flow.packets
    # Question and answer often bear the same time. Then the client is taken to have begun.
    is_reply = is_icmp and flow.icmp_type == (0 if flow.protocol == ICMP else 129)
    if is_reply or flow.source_port < flow.destination_port:
        flow.end_ns += _HALF_MILLISECOND
