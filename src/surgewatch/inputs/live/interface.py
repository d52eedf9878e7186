"""An interface, read through a TPACKET_V3 ring (the kernel's networking/packet_mmap.rst)."""

import ctypes
import errno
import fcntl
import mmap
import os
import re
import select
import socket
import struct
import time
from contextlib import suppress

import numpy as np

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.errors import InputError
from surgewatch.core.flow import Flows
from surgewatch.inputs.live.ring_blocks import BlockReader
from surgewatch.inputs.pcap.tunnels import new_tunnels

RETIRE_MILLISECONDS = 10
_BLOCKS = 128
_BLOCK_BYTES = 1 << 19
_HEADER_BYTES = 208  # enough for the headers inside a tunnel
_SOL_PACKET = 263
_ADD_MEMBERSHIP = 1
_RX_RING = 5
_STATISTICS = 6
_VERSION = 10
_VNET_HEADER = 15
_TPACKET_V3 = 2
_PROMISCUOUS = 1
_SO_ATTACH_FILTER = 26
_BPF_RETURN = 6
_ALL_PROTOCOLS = 3
_GET_FLAGS = 0x8913
_GET_MTU = 0x8921
_RUNNING = 0x40
_BLOCK_STATUS = struct.Struct("8xIII")  # and the block's count and first packet
_SEGMENT_SIZES_SINCE = 6, 2
"""An older kernel that is asked for the size of segments drops all offloaded UDP instead."""


class InterfaceRing:
    unit = "packets"
    comfortable = 1 << 19

    def __init__(self, name: str, protected: PrefixSet | None = None) -> None:
        self.name = name
        try:
            index = socket.if_nametoindex(name)
        except OSError, ValueError:
            known = ", ".join(each for _, each in socket.if_nameindex())
            raise InputError(f"there is no interface '{name}'; this machine has {known}") from None
        try:
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        except PermissionError:
            raise InputError(
                f"capturing on {name} needs the capability CAP_NET_RAW: run as root, or give the "
                "service AmbientCapabilities=CAP_NET_RAW"
            ) from None
        self._index, self._block, self._drops = index, 0, 0
        self.is_drained, self.is_down, self.undecoded = True, False, 0
        release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        self._has_segment_sizes = release >= _SEGMENT_SIZES_SINCE
        self._mtu, self._packets_per_frame = 0, 1.0
        self._set_up()
        self._reader = BlockReader(np.frombuffer(self._map, np.uint8), new_tunnels(protected))
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._reader.read(0, 0, 0)  # compiles now, and not while packets wait
        self._bind()

    def protect(self, protected: PrefixSet) -> None:
        self._reader.protect(protected)

    def _set_up(self) -> None:
        program = ctypes.create_string_buffer(struct.pack("HBBI", _BPF_RETURN, 0, 0, _HEADER_BYTES))
        cut_to_headers = struct.pack("HP", 1, ctypes.addressof(program))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, cut_to_headers)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        if self._has_segment_sizes:
            self._socket.setsockopt(_SOL_PACKET, _VNET_HEADER, 1)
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
        self._follow_mtu()

    def _follow_mtu(self) -> None:
        if not self._has_segment_sizes:
            with suppress(OSError):  # the interface may have gone
                self._mtu = self._ask(_GET_MTU, "i")

    def _ask(self, request: int, form: str) -> int:
        answer = fcntl.ioctl(self._socket, request, struct.pack("16s24x", self.name.encode()))
        return int(struct.unpack_from(form, answer, 16)[0])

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
        if not self._block:
            self._follow_mtu()
        flows, packets = self._reader.read(start + first, count, self._mtu)
        struct.pack_into("I", self._map, start + 8, 0)
        self._block = (self._block + 1) % _BLOCKS
        self.undecoded, self.is_down = self._reader.undecoded, False
        self._packets_per_frame = packets / len(flows) if packets else 1
        return flows, packets, len(flows)

    def _follow_name(self) -> None:
        """A tunnel or a virtual interface may be deleted and made again."""
        try:
            if (index := socket.if_nametoindex(self.name)) != self._index:
                self._index = index
                self._bind()
            self.is_down = not self._ask(_GET_FLAGS, "H") & _RUNNING
        except OSError:
            self._index, self.is_down = 0, True

    def kernel_drops(self) -> int:
        """The kernel counts frames, which are taken to hold as many packets as the latest did."""
        _, frames, _ = struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))
        self._drops += round(int(frames) * self._packets_per_frame)
        return self._drops

    def close(self) -> None:
        del self._reader
        self._map.close()
        self._socket.close()
