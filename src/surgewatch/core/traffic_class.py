"""The traffic classes that a target's counters and baseline keep apart."""

from enum import IntEnum

import numpy as np

from surgewatch.core.flow import IS_AGGREGATE, Flow
from surgewatch.core.jit import helper
from surgewatch.core.packet import ACK, FIN, ICMP, ICMPV6, LATER_FRAGMENT, PSH, RST, SYN, TCP, UDP
from surgewatch.core.ports import LOWEST_CLIENT_PORT, REFLECTORS


class TrafficClass(IntEnum):
    """Stored baselines know a class by its name, so one can be added anywhere."""

    ANSWER = 0
    TCP_SYN = 1
    TCP_SYNACK = 2
    TCP_RESET = 3
    TCP_SESSION = 4
    TCP_STRAY = 5
    UDP_REFLECTED = 6
    UDP_OTHER = 7
    LATER_FRAGMENT = 8
    ICMP_ERROR = 9
    ICMP_OTHER = 10
    OTHER = 11


CLASS_TITLES = {
    TrafficClass.ANSWER: "answers to the target",
    TrafficClass.TCP_SYN: "TCP SYN",
    TrafficClass.TCP_SYNACK: "TCP SYN-ACK",
    TrafficClass.TCP_RESET: "TCP reset",
    TrafficClass.TCP_SESSION: "TCP in a connection",
    TrafficClass.TCP_STRAY: "TCP without a handshake",
    TrafficClass.UDP_REFLECTED: "UDP from reflector ports",
    TrafficClass.UDP_OTHER: "other UDP",
    TrafficClass.LATER_FRAGMENT: "later fragments",
    TrafficClass.ICMP_ERROR: "ICMP errors",
    TrafficClass.ICMP_OTHER: "other ICMP",
    TrafficClass.OTHER: "other protocols",
}
CLASSES = len(TrafficClass)
IS_REFLECTOR = np.isin(np.arange(1 << 16), list(REFLECTORS))


@helper
def is_icmp(flow: Flow) -> bool:
    return flow.protocol in (ICMP, ICMPV6)


@helper
def is_icmp_error(flow: Flow) -> bool:
    if flow.protocol == ICMPV6:
        return bool(flow.icmp_type < 128)
    return flow.protocol == ICMP and flow.icmp_type in (3, 4, 5, 11, 12)


@helper
def is_synack(flow: Flow) -> bool:
    if flow.flags & (SYN | ACK) != SYN | ACK:
        return False
    # ORed flags show SYN and ACK for a whole connection too.
    is_from_service = flow.source_port < max(flow.destination_port, LOWEST_CLIENT_PORT)
    bare = not flow.flags & (PSH | FIN) and is_from_service
    return bool(bare or not flow.record_flags & IS_AGGREGATE)


@helper
def class_of(flow: Flow, is_answer: bool, had_syn: bool) -> TrafficClass:
    """`is_answer` if the receiver began the connection; `had_syn` if the sender's SYN was seen."""
    if flow.record_flags & LATER_FRAGMENT:
        return TrafficClass.LATER_FRAGMENT
    if is_icmp_error(flow):
        return TrafficClass.ICMP_ERROR
    if is_answer:
        return TrafficClass.ANSWER
    if flow.protocol == TCP:
        if flow.flags & (SYN | ACK) == SYN:
            return TrafficClass.TCP_SYN
        if is_synack(flow):
            return TrafficClass.TCP_SYNACK
        if flow.flags & RST and not flow.flags & (SYN | PSH):
            return TrafficClass.TCP_RESET
        return TrafficClass.TCP_SESSION if had_syn else TrafficClass.TCP_STRAY
    if flow.protocol == UDP:
        is_reflected = IS_REFLECTOR[flow.source_port]
        return TrafficClass.UDP_REFLECTED if is_reflected else TrafficClass.UDP_OTHER
    return TrafficClass.ICMP_OTHER if is_icmp(flow) else TrafficClass.OTHER
