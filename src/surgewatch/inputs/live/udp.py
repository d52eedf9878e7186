"""A UDP socket, read many datagrams at a call."""

import ctypes
import errno
import os
import socket
import struct
import time

import numpy as np

from surgewatch.core.addresses import Endpoint
from surgewatch.core.errors import InputError
from surgewatch.core.jit import Bytes, Records, kernel, record
from surgewatch.core.packet import IPV4_MAPPED
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.live.forwarding import Forwarder
from surgewatch.inputs.live.messages import MESSAGE, addresses_of
from surgewatch.inputs.pcap.datagrams import DATAGRAM, Datagrams
from surgewatch.inputs.pcap.wire import u16, u32, u64

WANTED_BUFFER_BYTES = 16 << 20
_SLOTS = 256
_SLOT_BYTES = (1 << 16) + 192
_NAME_BYTES = 28
_SO_RCVBUFFORCE = 33
_SO_MEMINFO = 55
_MSG_WAITFORONE = 0x10000
_SO_TIMESTAMPNS = 35
_GATHERING_SECONDS = 0.002
_WAIT_MICROSECONDS = 100_000

# struct cmsghdr, with a struct timespec.
_STAMP = record(size=np.uintp, level=np.int32, kind=np.int32, seconds=np.intp, nanoseconds=np.intp)
_recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg
_recvmmsg.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p


def bound(endpoint: Endpoint, kind: int) -> socket.socket:
    """[::] takes IPv4 too."""
    made = socket.socket(socket.AF_INET6 if endpoint.host.version == 6 else socket.AF_INET, kind)
    try:
        if kind == socket.SOCK_STREAM:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if endpoint.host.version == 6:
            made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        made.bind((str(endpoint.host), endpoint.port))
    except OSError as error:
        made.close()
        raise InputError(f"cannot listen on {endpoint}: {error.strerror}") from None
    return made


class Listener:
    unit, is_down, undecoded = "datagrams", False, 0
    comfortable = 1 << 14
    """So many may wait before any is passed over. Large ones count as several."""

    def __init__(self, endpoint: Endpoint, forwarder: Forwarder | None = None) -> None:
        self._forwarder = forwarder
        self._socket = bound(endpoint, socket.SOCK_DGRAM)
        self.endpoint = Endpoint(endpoint.host, self._socket.getsockname()[1])
        self.name = str(self.endpoint)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, WANTED_BUFFER_BYTES)
        except PermissionError:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, WANTED_BUFFER_BYTES)
        # The kernel caps the request silently, and reports twice what it granted.
        self.buffer_bytes = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2
        timeout = struct.pack("ll", 0, _WAIT_MICROSECONDS)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

        self._stamps = np.zeros(_SLOTS, _STAMP)
        self._slots = np.empty((_SLOTS, _SLOT_BYTES), np.uint8)
        self._names = np.zeros((_SLOTS, _NAME_BYTES), np.uint8)
        self._vectors = np.full((_SLOTS, 2), _SLOT_BYTES, np.uintp)
        self._vectors[:, 0] = addresses_of(self._slots)
        self._messages = np.zeros(_SLOTS, MESSAGE)
        headers = self._messages["header"]
        headers["name"], headers["name_size"] = addresses_of(self._names), _NAME_BYTES
        headers["vectors"], headers["vector_count"] = addresses_of(self._vectors), 1
        headers["control"], headers["control_size"] = addresses_of(self._stamps), _STAMP.itemsize
        self.is_drained = True
        self._gathered(0)  # compiles now, and not while datagrams wait

    def receive(self) -> tuple[Datagrams, int, int] | None:
        """A batch, its count and its load. Waits for a tenth of a second at most."""
        if self.is_drained:
            time.sleep(_GATHERING_SECONDS)
        address = self._messages.ctypes.data
        count = _recvmmsg(self._socket.fileno(), address, _SLOTS, _MSG_WAITFORONE, None)
        self.is_drained = count < _SLOTS
        if count < 0:
            if (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
                raise OSError(code, os.strerror(code))
            return None
        datagrams = self._gathered(count)
        if self._forwarder:
            self._forwarder.send(datagrams)
        return datagrams, count, max(count, len(datagrams.data) // 1500)

    def _gathered(self, count: int) -> Datagrams:
        messages = self._messages[:count]
        data, places = np.empty(messages["size"].sum(), np.uint8), np.empty(count, DATAGRAM)
        is_ipv6 = self.endpoint.host.version == 6
        _gather(messages, self._slots, self._names, self._stamps, is_ipv6, data, places)
        return Datagrams(data, places)

    def kernel_drops(self) -> int:
        return int(
            struct.unpack("9I", self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))[8]
        )

    def close(self) -> None:
        self._socket.close()


@kernel
def _gather(
    messages: Records,
    slots: Bytes,
    names: Bytes,
    stamps: Records,
    is_ipv6: bool,
    data: Bytes,
    places: Records,
) -> None:
    at = 0
    for index in range(len(messages)):
        datagram, name, slot = places[index], names[index], slots[index]
        datagram.time_ns = stamps[index].seconds * NANOSECONDS + stamps[index].nanoseconds
        datagram.start, datagram.end = at, at + messages[index].size
        datagram.sender_port = u16(name, 2)
        if is_ipv6:
            datagram.sender_high, datagram.sender_low = u64(name, 8), u64(name, 16)
        else:
            datagram.sender_high, datagram.sender_low = 0, IPV4_MAPPED | u32(name, 4)
        room = data[at : datagram.end]
        for byte in range(len(room)):
            room[byte] = slot[byte]
        at = datagram.end
