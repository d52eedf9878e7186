"""A record with both directions of a flow, as an observation of each.

The collector's `EXPORTED` and the archives' `ARCHIVED` share the fields that are read here, so a
router's record means the same whether it comes live or from a file.
"""

import numpy as np

from surgewatch.core.addresses import Halves, is_within
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, Flow
from surgewatch.core.jit import Record, helper
from surgewatch.core.packet import ICMP, IPV4_MAPPED, IPV6, SYN
from surgewatch.inputs.observation import EGRESS, INGRESS, UNKNOWN_DIRECTION, Observation

TWO_WAY_FIELDS = {
    "start_ns": np.int64,
    "end_ns": np.int64,
    "source_high": np.uint64,
    "source_low": np.uint64,
    "destination_high": np.uint64,
    "destination_low": np.uint64,
    "nat_source_high": np.uint64,  # the ends after translation, or 0
    "nat_source_low": np.uint64,
    "nat_destination_high": np.uint64,
    "nat_destination_low": np.uint64,
    "packets": np.int64,
    "bytes": np.int64,
    "reverse_packets": np.int64,
    "reverse_bytes": np.int64,
    "ingress_interface": np.uint32,
    "egress_interface": np.uint32,
    "source_port": np.uint16,
    "destination_port": np.uint16,
    "nat_source_port": np.uint16,
    "nat_destination_port": np.uint16,
    "protocol": np.uint8,
    "flags": np.uint8,
    "reverse_flags": np.uint8,
    "icmp_type": np.uint8,
    "record_flags": np.uint8,
    "direction": np.uint8,
    "firewall_event": np.uint8,
    "is_total": np.uint8,
    "lacks_start": np.uint8,
}
TwoWay = Record
_End = tuple[np.uint64, np.uint64, np.uint16]
"""The halves of an address, and a port."""

# Values of element 233, firewallEvent. A Cisco ASA's updates are deltas and its teardown a total.
FLOW_DELETED = 2
FLOW_DENIED = 3
_ATTEMPT_BYTES = 60  # a SYN with the usual options
LARGEST_COUNT = 1 << 56
_LARGEST_PACKET = 1 << 20
_ECHO_REPLY = 0
_ECHO_REPLY_V6 = 129


@helper
def is_possible(packets: int, size: int) -> bool:
    """Some exporters fill a counter that they lack with ones."""
    is_full = packets in (0xFFFFFFFF, LARGEST_COUNT) or size == LARGEST_COUNT
    return not is_full and (not packets or size / packets <= _LARGEST_PACKET)


@helper
def counters_of(both: TwoWay, is_reverse: bool) -> tuple[int, int]:
    """One direction's packets and bytes."""
    if is_reverse:
        return both.reverse_packets, both.reverse_bytes
    return (1, _ATTEMPT_BYTES) if _is_attempt(both) else (both.packets, both.bytes)


@helper
def _is_attempt(both: TwoWay) -> bool:
    """A firewall counts nothing of a connection that it denied, or that never carried data."""
    event, is_idle = both.firewall_event, not both.reverse_bytes
    is_over = event == FLOW_DENIED or (event == FLOW_DELETED and is_idle)
    return bool(is_over and not both.packets | both.bytes)


@helper
def set_direction(seen: Observation, both: TwoWay, is_reverse: bool, protected: Halves) -> None:
    """All but its exporter, its times and its counters."""
    interfaces, direction = (both.ingress_interface, both.egress_interface), both.direction
    if is_reverse:  # the answers cross the same interfaces the other way
        interfaces = both.egress_interface, both.ingress_interface
        if direction != UNKNOWN_DIRECTION:
            direction = EGRESS if direction == INGRESS else INGRESS
    seen.ingress_interface, seen.egress_interface = interfaces
    seen.direction, seen.is_reverse, seen.is_entrance = direction, is_reverse, False
    seen.is_total, seen.lacks_start = both.is_total, both.lacks_start
    seen.is_last, seen.may_be_total = both.firewall_event == FLOW_DELETED, False
    _set_header(seen.flow, both, is_reverse)
    _set_ends(seen.flow, both, is_reverse, protected)


@helper
def _set_header(flow: Flow, both: TwoWay, is_reverse: bool) -> None:
    flow.protocol, flow.flags, flow.icmp_type = both.protocol, both.flags, both.icmp_type
    flow.record_flags, flow.inside_interface, flow.tag = both.record_flags, 0, 0
    if both.source_high | both.destination_high:
        flow.record_flags |= IPV6
    if is_reverse:
        flow.flags = both.reverse_flags
        if both.packets | both.bytes:  # only echoes have answers
            flow.icmp_type = _ECHO_REPLY if both.protocol == ICMP else _ECHO_REPLY_V6
        if both.record_flags & (FROM_INITIATOR | FROM_RESPONDER):
            flow.record_flags ^= FROM_INITIATOR | FROM_RESPONDER
    elif both.firewall_event == FLOW_DENIED and _is_attempt(both):
        flow.flags = flow.flags or SYN


@helper
def _set_ends(flow: Flow, both: TwoWay, is_reverse: bool, protected: Halves) -> None:
    """A NAT router exports the inside address on the way out, and the public one on the way in."""
    source = both.source_high, both.source_low, both.source_port
    destination = both.destination_high, both.destination_low, both.destination_port
    if both.nat_source_high | both.nat_source_low | both.nat_destination_low:
        public = _translated(
            source, (both.nat_source_high, both.nat_source_low, both.nat_source_port)
        )
        inside = _translated(
            destination,
            (both.nat_destination_high, both.nat_destination_low, both.nat_destination_port),
        )
        source = _either(public, source, protected)
        destination = _either(destination, inside, protected)
    if is_reverse:
        source, destination = destination, source
    flow.source_high, flow.source_low, flow.source_port = source
    flow.destination_high, flow.destination_low, flow.destination_port = destination


@helper
def _translated(end: _End, after: _End) -> _End:
    """An address of zeros means none, and one of the other family cannot stand in this flow."""
    high, low, port = after
    is_given = high != 0 if end[0] else high == 0 and low > np.uint64(IPV4_MAPPED)
    return (high, low, port or end[2]) if is_given else end


@helper
def _either(public: _End, inside: _End, protected: Halves) -> _End:
    """Both directions must choose alike to pair, and the user's choice must not be lost."""
    is_chosen = is_within(protected, inside[0], inside[1])
    return inside if is_chosen and not is_within(protected, public[0], public[1]) else public
