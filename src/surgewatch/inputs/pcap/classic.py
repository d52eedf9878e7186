"""The pcap format (draft-ietf-opsawg-pcap)."""

import struct

from surgewatch.core.jit import Bytes, kernel
from surgewatch.core.packet import Frames
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.pcap import links
from surgewatch.inputs.pcap.container import DamageError
from surgewatch.inputs.pcap.wire import ordered_u32

# Magic number to big-endianness and nanoseconds per tick.
MAGICS = {
    b"\xd4\xc3\xb2\xa1": (False, 1000),
    b"\xa1\xb2\xc3\xd4": (True, 1000),
    b"\x4d\x3c\xb2\xa1": (False, 1),
    b"\xa1\xb2\x3c\x4d": (True, 1),
}
_FILE_HEADER = 24
_RECORD_HEADER = 16
# Twice the largest offloaded segment that Linux makes.
_MAX_CAPTURED = 1 << 20
# Some writers leave a link's own header out of the length on the wire, or give that length as 0.
_SLACK = 1024


class Pcap:
    def __init__(self, magic: bytes) -> None:
        self._big_endian, self._tick_ns = MAGICS[magic]
        self.link_types: set[int] = set()
        self._link = links.UNSUPPORTED

    def find_frames(self, data: Bytes, at: int, frames: Frames) -> tuple[int, int]:
        if not self.link_types:
            if len(data) < _FILE_HEADER:
                return at, 0
            (field,) = struct.unpack_from(">I" if self._big_endian else "<I", data.data, 20)
            self.link_types = {link_type := field & 0xFFFF}  # the rest describes a checksum
            self._link = links.LINK_LAYERS.get(link_type, links.UNSUPPORTED)
            return _FILE_HEADER, 0
        at, count, absurd = _find(data, at, frames, self._big_endian, self._tick_ns, self._link)
        if absurd:
            raise DamageError(at, f"a packet claims {absurd:,} bytes")
        return at, count


@kernel
def _find(
    data: Bytes, at: int, frames: Frames, big_endian: bool, tick_ns: int, link: int
) -> tuple[int, int, int]:
    count = 0
    while count < len(frames) and at + _RECORD_HEADER <= len(data):
        captured = ordered_u32(data, at + 8, big_endian)
        on_wire = ordered_u32(data, at + 12, big_endian)
        if captured > min(on_wire + _SLACK if on_wire else 0xFFFF, _MAX_CAPTURED):
            return at, count, captured
        if at + _RECORD_HEADER + captured > len(data):
            break
        frame = frames[count]
        seconds, ticks = ordered_u32(data, at, big_endian), ordered_u32(data, at + 4, big_endian)
        frame.time_ns = seconds * NANOSECONDS + ticks * tick_ns
        frame.start, frame.captured = at + _RECORD_HEADER, captured
        frame.on_wire, frame.link = on_wire, link
        at += _RECORD_HEADER + captured
        count += 1
    return at, count, 0
