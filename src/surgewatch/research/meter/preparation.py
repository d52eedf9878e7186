"""Changes to packets before they are metered."""

import numpy as np

from surgewatch.core.jit import kernel
from surgewatch.core.packet import FIRST_FRAGMENT, IPV6, LATER_FRAGMENT, PACKET, TCP, UDP, Packets
from surgewatch.core.units import NANOSECONDS

_REMEMBERED_DATAGRAMS = 1 << 14
_REASSEMBLY_NS = 30 * NANOSECONDS


def new_fragment_memory() -> Packets:
    return np.zeros(_REMEMBERED_DATAGRAMS, PACKET)


@kernel
def tie_fragments(packets: Packets, first_fragments: Packets) -> None:
    """Give a later fragment the ports of its first fragment, if that came by just before."""
    for index in range(len(packets)):
        packet = packets[index]
        if not packet.record_flags & (FIRST_FRAGMENT | LATER_FRAGMENT):
            continue
        mixed = packet.source_low * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
        position = (mixed + np.uint64(packet.fragment_id)) % np.uint64(_REMEMBERED_DATAGRAMS)
        first = first_fragments[position]
        if packet.record_flags & FIRST_FRAGMENT:
            first_fragments[position] = packet
        elif (
            first.fragment_id == packet.fragment_id
            and first.protocol == packet.protocol
            and (first.source_high, first.source_low) == (packet.source_high, packet.source_low)
            and first.destination_high == packet.destination_high
            and first.destination_low == packet.destination_low
            and abs(packet.time_ns - first.time_ns) < _REASSEMBLY_NS
        ):
            packet.source_port, packet.destination_port = first.source_port, first.destination_port


@kernel
def as_cic2019_saw(packets: Packets) -> int:
    """Drop IPv6, and blank all but TCP and UDP. Returns how many packets remain, at the front."""
    kept = 0
    for index in range(len(packets)):
        packet = packets[index]
        if packet.record_flags & IPV6:
            continue
        if packet.record_flags & LATER_FRAGMENT or not (
            packet.protocol == TCP or packet.protocol == UDP
        ):
            packet.protocol = packet.source_port = packet.destination_port = 0
            packet.payload_bytes = packet.header_bytes = 0
        packets[kept] = packet
        kept += 1
    return kept
