"""UDP datagrams from their IP fragments, as the kernel would give them to a collector."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from surgewatch.core.jit import Bytes, Record, Records, helper, record, signed
from surgewatch.core.packet import FIRST_FRAGMENT, IPV6, LATER_FRAGMENT, Frame, Packet
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.pcap.wire import u16

# Where a packet's payload belongs in its datagram's. One that is whole is its own last fragment.
FRAGMENT = record(
    destination_high=np.uint64,
    destination_low=np.uint64,
    identification=np.int64,
    offset=np.int64,
    has_more=np.bool_,
)
_UDP_HEADER_BYTES = 8
_PATIENCE = 1024
"""Packets after which a missing fragment is given up. The largest datagram has about 50."""
_PATIENCE_NS = 30 * NANOSECONDS
"""Linux waits as long."""


@helper
def note_fragment(fragment: Record, packet: Packet, data: Bytes, frame: Frame, at: int) -> None:
    """`at` is the place of the packet's payload."""
    fragment.destination_high = packet.destination_high
    fragment.destination_low = packet.destination_low
    fragment.identification, fragment.offset = packet.fragment_id, 0
    fragment.has_more = packet.record_flags & FIRST_FRAGMENT != 0
    if not packet.record_flags & LATER_FRAGMENT or at > frame.start + frame.captured:
        return
    if packet.record_flags & IPV6:  # RFC 8200, section 4.5
        bits = u16(data, at - 6)
        units, fragment.has_more = bits >> 3, bits & 1 != 0
    else:  # RFC 791, section 3.1
        header_bytes = signed(packet.ip_bytes) - signed(packet.payload_bytes)
        bits = u16(data, max(at - header_bytes, frame.start) + 6)
        units, fragment.has_more = bits & 0x1FFF, bits & 0x2000 != 0
    fragment.offset = 8 * units - _UDP_HEADER_BYTES


@dataclass
class _Datagram:
    key: tuple[int, ...]
    time_ns: int
    first_packet: int
    sender_port: int = 0
    length: int | None = None
    pieces: dict[int, bytes] = field(default_factory=dict)
    """By their offset, of those that are not yet in `content`."""
    content: bytes = b""

    def add(self, offset: int, piece: bytes, has_more: bool) -> None:
        if piece and self.holds(offset, piece):  # a mirror port may show it twice
            return
        if not has_more:
            self.length = offset + len(piece)
        self.pieces[offset] = piece
        while (following := self.pieces.pop(len(self.content), None)) is not None:
            self.content += following

    def holds(self, offset: int, piece: bytes) -> bool:
        return self.content.startswith(piece, offset)

    def is_followed_by(self, new: _Datagram, offset: int, piece: bytes) -> bool:
        """Whether a fragment with its key is of a later one, as senders reuse identifications."""
        is_overdue = new.first_packet - self.first_packet > _PATIENCE
        is_overdue |= new.time_ns - self.time_ns > _PATIENCE_NS
        is_taken = self.is_whole or offset < len(self.content)
        return is_overdue or (is_taken and not self.holds(offset, piece))

    @property
    def is_whole(self) -> bool:
        return len(self.content) == self.length


class Reassembly:
    """Datagrams keep their order. One that lacks a fragment ends there, as a cut one does.

    A capture filter on the port lets only first fragments through, so that is common.
    """

    def __init__(self, place: np.dtype[np.void]) -> None:
        self._place = place
        self._queue: deque[_Datagram] = deque()
        self._unfinished: dict[tuple[int, ...], _Datagram] = {}
        self._packets = 0
        self.unused = 0
        """Fragments that came after a gap."""

    def add(self, data: Bytes, places: Records, fragments: Records) -> tuple[Bytes, Records]:
        if not (self._queue or fragments["has_more"].any() or fragments["offset"].any()):
            return data, places
        for place, fragment in zip(places.tolist(), fragments.tolist(), strict=True):
            time_ns, start, end, *sender, port = place
            *identity, offset, has_more = fragment
            self._packets += 1
            datagram = _Datagram((*sender, *identity), time_ns, self._packets)
            piece = data[start:end].tobytes()
            if offset or has_more:
                known = self._unfinished.get(datagram.key)
                if known and not known.is_followed_by(datagram, offset, piece):
                    datagram = known
                self._unfinished[datagram.key] = datagram
            datagram.sender_port = datagram.sender_port or port
            datagram.add(offset, piece, has_more)
            if datagram.first_packet == self._packets:
                self._queue.append(datagram)
        return self._take(self._packets - _PATIENCE)

    def finish(self) -> tuple[Bytes, Records]:
        return self._take(self._packets)

    def _take(self, overdue: int) -> tuple[Bytes, Records]:
        data, places = bytearray(), []
        while self._queue and (self._queue[0].is_whole or self._queue[0].first_packet <= overdue):
            each = self._queue.popleft()
            if self._unfinished.get(each.key) is each:
                del self._unfinished[each.key]
            self.unused += len(each.pieces)
            if each.content:
                ends = len(data), len(data) + len(each.content)
                places.append((each.time_ns, *ends, *each.key[:2], each.sender_port))
                data += each.content
        return np.frombuffer(data, np.uint8), np.array(places, self._place)
