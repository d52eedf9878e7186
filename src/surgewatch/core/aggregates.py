"""What a router's record does not say, and what can be told of it all the same.

Real and simulated exports both pass through here, so the model meets the same guesses in each.
"""

from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, IS_AGGREGATE, Flow, Flows
from surgewatch.core.jit import helper, kernel
from surgewatch.core.packet import (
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

_USUAL_TCP_HEADER = 32
_LONGEST_TCP_HEADER = 60
_USUAL_PACKET_BYTES = 700  # for firewalls that count bytes alone
_HALF_MILLISECOND = 500_000
_KNOWN_TO_INPUTS = IPV6 | PORTS_UNKNOWN | FROM_INITIATOR | FROM_RESPONDER


@kernel
def infer_all(flows: Flows) -> None:
    for index in range(len(flows)):
        infer(flows[index])


@helper
def infer(flow: Flow) -> None:
    """From the ports, protocol, flags and counters."""
    flow.tcp_window = 0
    flow.record_flags = flow.record_flags & _KNOWN_TO_INPUTS | IS_AGGREGATE
    is_icmp, has_ports = flow.protocol in (ICMP, ICMPV6), flow.protocol in (TCP, UDP)
    flow.packets = flow.packets or flow.ip_bytes // _USUAL_PACKET_BYTES + 1
    if flow.protocol != TCP:
        flow.flags = 0
    if is_icmp:  # its type stands in a port, which would part a request from its reply
        flow.source_port = flow.destination_port = 0
    if (
        has_ports
        and not flow.source_port | flow.destination_port | flow.record_flags & PORTS_UNKNOWN
    ):
        flow.record_flags |= LATER_FRAGMENT
    segment = flow.ip_bytes / flow.packets - (40 if flow.record_flags & IPV6 else 20)
    if flow.record_flags & LATER_FRAGMENT:
        payload = segment
    elif flow.protocol == TCP:
        # Some routers have the field and leave it empty.
        flow.record_flags |= 0 if flow.flags else FLAGS_UNKNOWN
        is_empty = segment <= _LONGEST_TCP_HEADER and not flow.flags & PSH
        payload = 0 if is_empty else max(segment - _USUAL_TCP_HEADER, 1)
    else:
        payload = segment - 8 * (is_icmp or has_ports)
    flow.payload_bytes = max(payload, 0) * flow.packets
    # Question and answer often bear the same time. Then the client is taken to have begun.
    is_reply = is_icmp and flow.icmp_type == (0 if flow.protocol == ICMP else 129)
    if is_reply or flow.source_port < flow.destination_port:
        flow.end_ns += _HALF_MILLISECOND
