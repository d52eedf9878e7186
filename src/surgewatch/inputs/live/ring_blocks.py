"""The frames in a block of an interface's ring, as flow records."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.jit import Bytes, helper, kernel, signed
from surgewatch.core.packet import PACKET, FrameFault, Packet, Packets
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.pcap import links
from surgewatch.inputs.pcap.decode import Counts, decode_header
from surgewatch.inputs.pcap.tunnels import Tunnels
from surgewatch.inputs.pcap.wire import ordered_u16, ordered_u32, u8, u16

# Places in struct tpacket3_hdr, and in the struct sockaddr_ll that follows it.
_NEXT_FRAME = 0
_SECONDS = 4
_NANOSECONDS = 8
_CAPTURED = 12
_ON_WIRE = 16
_STATUS = 20
_LINK_HEADER = 24
_NETWORK_HEADER = 26
_ETHER_TYPE = 50
_DEVICE_TYPE = 56
_PACKET_TYPE = 58
# Of gso_size in struct virtio_net_hdr, which ends where the link header begins.
_SEGMENT_SIZE = -6

_IS_FILLED = 1
_ETHERNET_DEVICE = 1
_LOOPBACK_DEVICE = 772
_OUTGOING = 4
_IS_BIG_ENDIAN = not np.little_endian


class BlockReader:
    def __init__(self, data: Bytes, tunnels: Tunnels) -> None:
        self._data, self._tunnels = data, tunnels
        self._counts = np.zeros(len(FrameFault), np.int64)
        self.undecoded = 0

    def protect(self, protected: PrefixSet) -> None:
        self._tunnels = self._tunnels._replace(protected=protected.ranges)

    def read(self, at: int, count: int, mtu: int) -> tuple[Flows, int]:
        """With the packets that they were on the wire, before or after offloading joined them.

        The `mtu` is 0 if the kernel gives the size of segments.
        """
        packets, segments = np.empty(count, PACKET), np.empty(count, np.int64)
        found, undecoded = _read(
            self._data, at, mtu, packets, segments, self._counts, self._tunnels
        )
        self.undecoded += undecoded
        flows, total = flows_of(packets[:found]), int(segments[:found].sum())
        if total > found:
            flows["packets"] = segments[:found]
        return flows, total


@helper
def _word(data: Bytes, at: int) -> int:
    return ordered_u32(data, at, _IS_BIG_ENDIAN)


@helper
def _half_word(data: Bytes, at: int) -> int:
    return ordered_u16(data, at, _IS_BIG_ENDIAN)


@kernel
def _read(
    data: Bytes,
    next_at: int,
    mtu: int,
    packets: Packets,
    segments: NDArray[np.int64],
    counts: Counts,
    tunnels: Tunnels,
) -> tuple[int, int]:
    found = undecoded = 0
    for _ in range(len(packets)):
        at, packet = next_at, packets[found]
        next_at += _word(data, at + _NEXT_FRAME)
        # The kernel drops an offload that it cannot describe (SCTP's), and may leave its frame.
        if not _word(data, at + _STATUS) & _IS_FILLED:
            continue
        device = _half_word(data, at + _DEVICE_TYPE)
        if device == _LOOPBACK_DEVICE and u8(data, at + _PACKET_TYPE) == _OUTGOING:
            continue  # loopback shows every packet twice
        link_at = at + _half_word(data, at + _LINK_HEADER)
        # With stacked VLANs, the type that the kernel gives depends on its version.
        layer, start = links.ETHERNET, link_at
        if device not in (_ETHERNET_DEVICE, _LOOPBACK_DEVICE):
            layer, start = u16(data, at + _ETHER_TYPE), at + _half_word(data, at + _NETWORK_HEADER)
        captured = _word(data, at + _CAPTURED) - (start - link_at)
        on_wire = _word(data, at + _ON_WIRE) - (start - link_at)
        packet.time_ns = _word(data, at + _SECONDS) * NANOSECONDS + _word(data, at + _NANOSECONDS)
        if decode_header(data, layer, start, captured, on_wire, packet, counts, tunnels) < 0:
            undecoded += 1
            continue
        size = _filling_size(packet, mtu) if mtu else _half_word(data, link_at + _SEGMENT_SIZE)
        segments[found] = _split(packet, size)
        found += 1
    return found, undecoded


@helper
def _filling_size(packet: Packet, mtu: int) -> int:
    """The payload of a segment that fills the MTU, which is the usual one in a transfer."""
    return mtu - signed(packet.ip_bytes) + signed(packet.payload_bytes)


@helper
def _split(packet: Packet, segment_size: int) -> int:
    """Returns the number of segments, and adds the headers of all but the first to the bytes."""
    if not 0 < segment_size < packet.payload_bytes:
        return 1
    count: int = (packet.payload_bytes + segment_size - 1) // segment_size
    packet.ip_bytes += (count - 1) * (packet.ip_bytes - packet.payload_bytes)
    return count
