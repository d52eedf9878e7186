"""Packets as a pcap file of headers alone, which no tool can replay as whole packets."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from surgewatch.core.files import whole_file
from surgewatch.core.jit import Bytes, helper, kernel
from surgewatch.core.packet import FIRST_FRAGMENT, IPV6, LATER_FRAGMENT, TCP, UDP, Packet, Packets
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.pcap.wire import u16

_SNAP_LENGTH = 128
_ETHERNET = 14
_RECORD_HEADER = 16
_FILE_HEADER = struct.pack(">IHH8xII", 0xA1B2C3D4, 2, 4, _SNAP_LENGTH, 1)


def write_capture(batches: Iterable[Packets], path: Path) -> int:
    """Returns the number of packets."""
    count = 0
    with whole_file(path) as scratch, scratch.open("wb") as file:
        file.write(_FILE_HEADER)
        for packets in batches:
            data = np.zeros(len(packets) * (_RECORD_HEADER + _SNAP_LENGTH), np.uint8)
            file.write(data[: _encode(packets, data)].data)
            count += len(packets)
    return count


@helper
def _put(data: Bytes, at: int, size: int, value: int) -> None:
    for index in range(size):
        data[at + index] = np.int64(value) >> 8 * (size - 1 - index) & 255


@kernel
def _encode(packets: Packets, data: Bytes) -> int:
    at = 0
    for index in range(len(packets)):
        packet, frame = packets[index], at + _RECORD_HEADER
        data[frame] = data[frame + 6] = 2  # locally administered addresses
        _put(data, frame + 12, 2, 0x86DD if packet.record_flags & IPV6 else 0x0800)
        ip = frame + _ETHERNET
        transport = (
            _ipv6(data, ip, packet) if packet.record_flags & IPV6 else _ipv4(data, ip, packet)
        )
        if packet.header_bytes:
            _transport(data, transport, packet)
        end = transport + packet.header_bytes
        _put(data, at, 4, packet.time_ns // NANOSECONDS)
        _put(data, at + 4, 4, packet.time_ns % NANOSECONDS // 1000)
        _put(data, at + 8, 4, end - frame)
        _put(data, at + 12, 4, _ETHERNET + packet.ip_bytes)
        at = end
    return at


@helper
def _ipv4(data: Bytes, at: int, packet: Packet) -> int:
    data[at], data[at + 8], data[at + 9] = 0x45, 64, packet.protocol
    _put(data, at + 2, 2, packet.ip_bytes)
    _put(
        data,
        at + 6,
        2,
        185
        if packet.record_flags & LATER_FRAGMENT
        else (packet.record_flags & FIRST_FRAGMENT != 0) << 13,
    )
    _put(data, at + 12, 4, packet.source_low)
    _put(data, at + 16, 4, packet.destination_low)
    total = 0
    for index in range(at, at + 20, 2):
        total += u16(data, index)
    _put(data, at + 10, 2, -total % 0xFFFF)
    return at + 20


@helper
def _ipv6(data: Bytes, at: int, packet: Packet) -> int:
    data[at], data[at + 6], data[at + 7] = 0x60, packet.protocol, 64
    _put(data, at + 4, 2, packet.ip_bytes - 40)
    _put(data, at + 8, 8, packet.source_high)
    _put(data, at + 16, 8, packet.source_low)
    _put(data, at + 24, 8, packet.destination_high)
    _put(data, at + 32, 8, packet.destination_low)
    if not packet.record_flags & (FIRST_FRAGMENT | LATER_FRAGMENT):
        return at + 40
    data[at + 6], data[at + 40] = 44, packet.protocol
    _put(data, at + 42, 2, 185 << 3 if packet.record_flags & LATER_FRAGMENT else 1)
    return at + 48


@helper
def _transport(data: Bytes, at: int, packet: Packet) -> None:
    _put(data, at, 2, packet.source_port)
    _put(data, at + 2, 2, packet.destination_port)
    if packet.protocol == TCP:
        data[at + 12], data[at + 13] = packet.header_bytes << 2, packet.flags
        _put(data, at + 14, 2, packet.window)
    elif packet.protocol == UDP:
        _put(data, at + 4, 2, 8 + packet.payload_bytes)
    else:
        data[at] = packet.icmp_type
