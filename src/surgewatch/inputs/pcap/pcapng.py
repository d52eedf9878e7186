"""The pcapng format (draft-ietf-opsawg-pcapng). Python reads the rare blocks, a kernel the rest."""

import struct
from collections.abc import Iterator

import numpy as np

from surgewatch.core.jit import Bytes, Record, Records, helper, kernel, record
from surgewatch.core.packet import Frames
from surgewatch.core.units import LATEST_SECOND, NANOSECONDS
from surgewatch.inputs.pcap import links
from surgewatch.inputs.pcap.container import MAX_RECORD_BYTES, DamageError
from surgewatch.inputs.pcap.wire import ordered_u16, ordered_u32

MAGIC = b"\x0a\x0d\x0d\x0a"
MAX_INTERFACES = 4096

_SECTION = 0x0A0D0D0A
_INTERFACE = 1
_OLD_PACKET = 2
_SIMPLE_PACKET = 3
_PACKET = 6
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_TIME_RESOLUTION = 9
_TIME_OFFSET = 14
_EMPTY_BLOCK = 12
_INTERFACE_RECORD = record(
    link=np.int64, snap_length=np.int64, ticks_per_second=np.uint64, offset_seconds=np.int64
)

_PAUSED, _FOR_PYTHON, _BAD_LENGTH, _BAD_TRAILER, _BAD_PACKET, _BAD_INTERFACE = range(6)
_DAMAGE = {
    _BAD_LENGTH: "a block claims an impossible length",
    _BAD_TRAILER: "a block's two length fields differ",
    _BAD_PACKET: "a packet is longer than its block",
    _BAD_INTERFACE: "a packet names an interface that was never described",
}


class Pcapng:
    def __init__(self) -> None:
        self.link_types: set[int] = set()
        self._order = "<"
        self._interfaces = np.empty(MAX_INTERFACES, _INTERFACE_RECORD)
        self._described = 0
        self._time_ns = 0

    def find_frames(self, data: Bytes, at: int, frames: Frames) -> tuple[int, int]:
        interfaces = self._interfaces[: self._described]
        at, count, status = _find(data, at, frames, self._order == ">", interfaces, self._time_ns)
        if count:
            self._time_ns = int(frames[count - 1]["time_ns"])
        if status in _DAMAGE:
            raise DamageError(at, _DAMAGE[status])
        if status == _FOR_PYTHON:
            at += self._description(data.data, at)
        return at, count

    def _description(self, data: memoryview, at: int) -> int:
        """Read a section or interface block and return its size, or 0 if more data is needed."""
        is_section = data[at : at + 4] == MAGIC
        order = _BYTE_ORDERS.get(bytes(data[at + 8 : at + 12])) if is_section else self._order
        if not order:
            raise DamageError(at, "a section has no byte-order mark")
        (size,) = struct.unpack_from(f"{order}I", data, at + 4)
        if size % 4 or not (28 if is_section else 20) <= size <= MAX_RECORD_BYTES:
            raise DamageError(at, _DAMAGE[_BAD_LENGTH])
        if at + size > len(data):
            return 0
        if is_section:
            self._order, self._described = order, 0
            if (version := struct.unpack_from(f"{order}H", data, at + 12)[0]) != 1:
                raise DamageError(at, f"pcapng version {version} is unknown")
        else:
            self._add_interface(bytes(data[at + 8 : at + size - 4]), at)
        return int(size)

    def _add_interface(self, body: bytes, at: int) -> None:
        if self._described == MAX_INTERFACES:
            raise DamageError(at, f"a section describes over {MAX_INTERFACES:,} interfaces")
        link_type, _, snap_length = struct.unpack_from(f"{self._order}HHI", body)
        ticks, offset = 1_000_000, 0
        for code, value in self._options(body[8:]):
            if code == _TIME_RESOLUTION and value:
                ticks = 2 ** (value[0] & 127) if value[0] & 128 else 10 ** value[0]
            elif code == _TIME_OFFSET and len(value) == 8:
                (offset,) = struct.unpack(f"{self._order}q", value)
        if ticks >= 1 << 64 or abs(offset) > LATEST_SECOND:
            raise DamageError(at, "an interface has an impossible clock")
        link = links.LINK_LAYERS.get(link_type, links.UNSUPPORTED)
        self._interfaces[self._described] = link, snap_length, ticks, offset
        self._described += 1
        self.link_types.add(link_type)

    def _options(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        at = 0
        while at + 4 <= len(data):
            code, size = struct.unpack_from(f"{self._order}HH", data, at)
            if not code:
                return
            yield code, data[at + 4 : at + 4 + size]
            at += 4 + (size + 3) // 4 * 4


@kernel
def _find(
    data: Bytes, at: int, frames: Frames, big_endian: bool, interfaces: Records, time_ns: int
) -> tuple[int, int, int]:
    count = 0
    while count < len(frames) and at + _EMPTY_BLOCK <= len(data):
        kind, size = ordered_u32(data, at, big_endian), ordered_u32(data, at + 4, big_endian)
        if kind in (_SECTION, _INTERFACE):
            return at, count, _FOR_PYTHON
        is_packet = kind in (_PACKET, _OLD_PACKET)
        header = 28 if is_packet else 12 if kind == _SIMPLE_PACKET else 8
        if size % 4 or size < header + 4 or size > MAX_RECORD_BYTES:
            return at, count, _BAD_LENGTH
        if at + size > len(data):
            break
        if ordered_u32(data, at + size - 4, big_endian) != size:
            return at, count, _BAD_TRAILER
        if is_packet or kind == _SIMPLE_PACKET:
            number = 0
            if kind == _PACKET:
                number = ordered_u32(data, at + 8, big_endian)
            elif kind == _OLD_PACKET:
                number = ordered_u16(data, at + 8, big_endian)
            if number >= len(interfaces):
                return at, count, _BAD_INTERFACE
            interface, frame, room = interfaces[number], frames[count], size - header - 4
            frame.start, frame.link = at + header, interface.link
            frame.on_wire = ordered_u32(data, at + header - 4, big_endian)
            if is_packet:
                time_ns = _time_ns(data, at + 12, big_endian, interface)
                frame.captured = ordered_u32(data, at + 20, big_endian)
            else:  # it has no time of its own, and takes that of the packet before
                frame.captured = min(frame.on_wire, room, interface.snap_length or room)
            if frame.captured > room:
                return at, count, _BAD_PACKET
            frame.time_ns = time_ns
            count += 1
        at += size
    return at, count, _PAUSED


@helper
def _time_ns(data: Bytes, at: int, big_endian: bool, interface: Record) -> int:
    high, low = ordered_u32(data, at, big_endian), ordered_u32(data, at + 4, big_endian)
    ticks, per_second = (
        np.uint64(high) << np.uint64(32) | np.uint64(low),
        interface.ticks_per_second,
    )
    seconds = (
        np.int64(min(ticks // per_second, np.uint64(LATEST_SECOND))) + interface.offset_seconds
    )
    # Off by under a millionth of a nanosecond, which the addend keeps from rounding down.
    fraction = np.int64(ticks % per_second * (NANOSECONDS / per_second) + 1e-6)
    return int(min(max(seconds, 0), LATEST_SECOND) * NANOSECONDS + fraction)
