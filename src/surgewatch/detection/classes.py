"""The kinds of traffic that a target's counters and history keep apart."""

import numpy as np

from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.jit import Record, helper
from surgewatch.core.packet import ACK, FIN, ICMP, ICMPV6, LATER_FRAGMENT, PSH, RST, SYN, TCP, UDP
from surgewatch.core.ports import REFLECTORS

CLASS_NAMES = (
    "answers to the target",
    "TCP SYN",
    "TCP SYN-ACK",
    "TCP reset",
    "TCP in a connection",
    "TCP without a handshake",
    "UDP from reflector ports",
    "other UDP",
    "later fragments",
    "ICMP errors",
    "other ICMP",
    "other protocols",
)
(
    ANSWER,
    TCP_SYN,
    TCP_SYNACK,
    TCP_RESET,
    TCP_SESSION,
    TCP_STRAY,
    UDP_REFLECTED,
    UDP_OTHER,
    FRAGMENT,
    ICMP_ERROR,
    ICMP_OTHER,
    OTHER,
) = range(len(CLASS_NAMES))

IS_REFLECTOR = np.isin(np.arange(1 << 16), list(REFLECTORS))


@helper
def is_icmp(flow: Record) -> bool:
    return flow.protocol in (ICMP, ICMPV6)


@helper
def is_icmp_error(flow: Record) -> bool:
    if flow.protocol == ICMPV6:
        return bool(flow.icmp_type < 128)
    return flow.protocol == ICMP and flow.icmp_type in (3, 4, 5, 11, 12)


@helper
def is_synack(flow: Record) -> bool:
    if flow.flags & (SYN | ACK) != SYN | ACK:
        return False
    # ORed flags show SYN and ACK for a whole connection too.
    bare = not flow.flags & (PSH | FIN) and flow.source_port < flow.destination_port
    return bool(bare or not flow.record_flags & IS_AGGREGATE)


@helper
def class_of(flow: Record, is_answer: bool, had_syn: bool) -> int:
    if flow.record_flags & LATER_FRAGMENT:
        return FRAGMENT
    if is_icmp_error(flow):
        return ICMP_ERROR
    if is_answer:
        return ANSWER
    if flow.protocol == TCP:
        if flow.flags & (SYN | ACK) == SYN:
            return TCP_SYN
        if is_synack(flow):
            return TCP_SYNACK
        if flow.flags & RST and not flow.flags & (SYN | PSH):
            return TCP_RESET
        return TCP_SESSION if had_syn else TCP_STRAY
    if flow.protocol == UDP:
        return UDP_REFLECTED if IS_REFLECTOR[flow.source_port] else UDP_OTHER
    return ICMP_OTHER if is_icmp(flow) else OTHER
