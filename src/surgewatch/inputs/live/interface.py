"""An interface, read through a TPACKET_V3 ring (the kernel's networking/packet_mmap.rst)."""

import ctypes
import errno
import fcntl
import mmap
import select
import socket
import struct
import time

import numpy as np

from surgewatch.core.errors import InputError
from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.jit import Bytes, helper, kernel
from surgewatch.core.packet import FRAME, PACKET, FrameFault, Frames
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.pcap.decode import decode_frames
from surgewatch.inputs.pcap.wire import ordered_u16, ordered_u32, u8, u16

RETIRE_MILLISECONDS = 10
_BLOCKS = 128
_BLOCK_BYTES = 1 << 19
_SMALLEST_FRAME = 80
_HEADER_BYTES = 192  # enough for the headers inside a tunnel
_SOL_PACKET = 263
_ADD_MEMBERSHIP = 1
_RX_RING = 5
_STATISTICS = 6
_VERSION = 10
_TPACKET_V3 = 2
_PROMISCUOUS = 1
_SO_ATTACH_FILTER = 26
_BPF_RETURN = 6
_ALL_PROTOCOLS = 3
_GET_FLAGS = 0x8913
_RUNNING = 0x40
_OUTGOING = 4
_LOOPBACK_DEVICE = 772
_BLOCK_STATUS = struct.Struct("8xIII")  # and the block's count and first packet
_IS_BIG_ENDIAN = not np.little_endian


class InterfaceRing:
    unit = "packets"
    comfortable = 1 << 19

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            index = socket.if_nametoindex(name)
        except (OSError, ValueError):
            known = ", ".join(each for _, each in socket.if_nameindex())
            raise InputError(f"there is no interface '{name}'; this machine has {known}") from None
        try:
            # With SOCK_DGRAM the kernel takes off the link header, whatever its kind.
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0)
        except PermissionError:
            raise InputError(
                f"capturing on {name} needs the capability CAP_NET_RAW: run as root, or give the "
                "service AmbientCapabilities=CAP_NET_RAW"
            ) from None
        self._index, self._block, self._drops = index, 0, 0
        self.is_drained, self.is_down, self.undecoded = True, False, 0
        self._set_up()
        self._data = np.frombuffer(self._map, np.uint8)
        self._frames = np.empty(_BLOCK_BYTES // _SMALLEST_FRAME, FRAME)
        self._counts = np.zeros(len(FrameFault), np.int64)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._flows(0, 0)  # compiles now, and not while packets wait
        self._bind()

    def _set_up(self) -> None:
        program = ctypes.create_string_buffer(struct.pack("HBBI", _BPF_RETURN, 0, 0, _HEADER_BYTES))
        cut_to_headers = struct.pack("HP", 1, ctypes.addressof(program))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, cut_to_headers)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        sizes = _BLOCK_BYTES, _BLOCKS, _BLOCK_BYTES, _BLOCKS
        self._socket.setsockopt(
            _SOL_PACKET, _RX_RING, struct.pack("7I", *sizes, RETIRE_MILLISECONDS, 0, 0)
        )
        self._map = mmap.mmap(self._socket.fileno(), _BLOCKS * _BLOCK_BYTES)

    def _bind(self) -> None:
        self._socket.bind((self.name, _ALL_PROTOCOLS))
        # A mirror port's frames are addressed to others.
        membership = struct.pack("iHH8x", self._index, _PROMISCUOUS, 0)
        self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)

    def receive(self) -> tuple[Flows, int, int] | None:
        """One block's packets, their count and their load."""
        start = self._block * _BLOCK_BYTES
        status, count, first = _BLOCK_STATUS.unpack_from(self._map, start)
        self.is_drained = not status & 1
        if self.is_drained:
            if not self._poll.poll(100):
                self._follow_name()
            elif self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ENETDOWN:
                time.sleep(0.1)
            return None
        flows = self._flows(start + first, count)
        struct.pack_into("I", self._map, start + 8, 0)
        self._block = (self._block + 1) % _BLOCKS
        return flows, len(flows), len(flows)

    def _follow_name(self) -> None:
        """A tunnel or a virtual interface may be deleted and made again."""
        try:
            if (index := socket.if_nametoindex(self.name)) != self._index:
                self._index = index
                self._bind()
            answer = fcntl.ioctl(
                self._socket, _GET_FLAGS, struct.pack("16s24x", self.name.encode())
            )
            self.is_down = not struct.unpack_from("16xH", answer)[0] & _RUNNING
        except OSError:
            self._index, self.is_down = 0, True

    def _flows(self, at: int, count: int) -> Flows:
        frames = self._frames[: _find_frames(self._data, at, count, self._frames)]
        packets = np.empty(len(frames), PACKET)
        found = decode_frames(self._data, frames, packets, self._counts)
        self.undecoded, self.is_down = self.undecoded + len(frames) - found, False
        return flows_of(packets[:found])

    def kernel_drops(self) -> int:
        self._drops += struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]
        return int(self._drops)

    def close(self) -> None:
        del self._data
        self._map.close()
        self._socket.close()


@helper
def _word(data: Bytes, at: int) -> int:
    return ordered_u32(data, at, _IS_BIG_ENDIAN)


@kernel
def _find_frames(data: Bytes, at: int, count: int, frames: Frames) -> int:
    """Each has a struct tpacket3_hdr, and 48 bytes in, a struct sockaddr_ll."""
    found = 0
    for _ in range(min(count, len(frames))):
        frame = frames[found]
        frame.time_ns = _word(data, at + 4) * NANOSECONDS + _word(data, at + 8)
        frame.captured, frame.on_wire = _word(data, at + 12), _word(data, at + 16)
        frame.start = at + ordered_u16(data, at + 24, _IS_BIG_ENDIAN)
        frame.link = u16(data, at + 50)
        # Loopback shows every packet twice.
        is_loopback = ordered_u16(data, at + 56, _IS_BIG_ENDIAN) == _LOOPBACK_DEVICE
        found += not (is_loopback and u8(data, at + 58) == _OUTGOING)
        at += _word(data, at)
    return found
