"""Packets and capture files, byte by byte."""

import struct
from ipaddress import ip_address

import numpy as np

from surgewatch.core.packet import PACKET
from surgewatch.inputs.pcap.capture import Captures

CLIENT, SERVER = "198.51.100.1", "203.0.113.7"
CLIENT6, SERVER6 = "2001:db8::1", "2001:db8:0:1::7"
START = 1_800_000_000
MACS = bytes(range(12))


def tcp(source_port=40000, destination_port=443, flags="A", payload=0, window=1000):
    bits = sum(1 << "FSRPAUEC".index(flag) for flag in flags)
    header = struct.pack(">HH8xBBH4x", source_port, destination_port, 5 << 4, bits, window)
    return 6, header + bytes(payload)


def udp(source_port=40000, destination_port=53, payload=0):
    body = payload if isinstance(payload, bytes) else bytes(payload)
    return 17, struct.pack(">HHH2x", source_port, destination_port, 8 + len(body)) + body


def ip(content, source=CLIENT, destination=SERVER, length=None, fragment=0, ident=0):
    protocol, body = content
    addresses = ip_address(source).packed + ip_address(destination).packed
    if len(addresses) == 32:
        length = len(body) if length is None else length
        return struct.pack(">IHBB", 6 << 28, length, protocol, 64) + addresses + body
    length = 20 + len(body) if length is None else length
    return struct.pack(">BxHHHBB2x", 0x45, length, ident, fragment, 64, protocol) + addresses + body


def ether_type(packet):
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(packet):
    return (MACS + ether_type(packet) + packet).ljust(60, b"\0")


def pcap(timed_frames, link=101, order="<", nano=False, snap=1 << 18):
    magic, ticks = (0xA1B23C4D, 10**9) if nano else (0xA1B2C3D4, 10**6)
    parts = [struct.pack(f"{order}IHH8xII", magic, 2, 4, snap, link)]
    for time, frame in timed_frames:
        seconds, fraction = divmod(START * ticks + round(time * ticks), ticks)
        header = struct.pack(f"{order}IIII", seconds, fraction, len(frame[:snap]), len(frame))
        parts += [header, frame[:snap]]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    size = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + size + body + size


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=101, resolution=6, offset=0, order="<"):
    options = struct.pack(f"{order}HHB3xHHq", 9, 1, resolution, 14, 8, offset)
    return block(1, struct.pack(f"{order}HHI", link, 0, 0) + options, order)


def packet_block(frame, ticks=0, number=0, order="<"):
    fields = number, *divmod(ticks, 1 << 32), len(frame), len(frame)
    return block(6, struct.pack(f"{order}5I", *fields) + frame, order)


def read_packets(path):
    captures = Captures(path)
    return np.concatenate([np.empty(0, PACKET), *captures]), captures.notes


def address_of(packet, side):
    address = ip_address(
        (int(packet[f"{side}_high"]) << 64 | int(packet[f"{side}_low"])).to_bytes(16)
    )
    return str(address.ipv4_mapped or address)


def _gre(bits, kind, body, ends=("192.0.2.1", "192.0.2.2")):
    return ethernet(ip((47, struct.pack(">H", bits) + kind + body), *ends))


def _over_udp(port, body, ends=("2001:db8:f::1", "2001:db8:f::2")):
    return ethernet(ip(udp(5, port, body), *ends))


def _ppp(packet):
    return (b"\x00\x21" if packet[0] >> 4 == 4 else b"\x00\x57") + packet


def _in_ip(packet):
    return 4 if packet[0] >> 4 == 4 else 41, packet


_LABEL, _LAST_LABEL = b"\0\1\0\x40", b"\0\1\1\x40"
# Name to link type and a function that wraps an IP packet.
WRAPPINGS = {
    "ethernet": (1, ethernet),
    "raw": (101, lambda p: p),
    "null": (0, lambda p: b"\2\0\0\0" + p),
    "sll": (113, lambda p: bytes(14) + ether_type(p) + p),
    "sll2": (276, lambda p: ether_type(p) + bytes(18) + p),
    "ppp": (9, lambda p: b"\xff\x03" + _ppp(p)),
    "snap": (1, lambda p: MACS + b"\0\x80\xaa\xaa\3\0\0\0" + ether_type(p) + p),
    "qinq": (1, lambda p: MACS + b"\x88\xa8\0\1\x81\0\0\2" + ether_type(p) + p),
    "mpls": (1, lambda p: MACS + b"\x88\x47" + _LABEL + _LAST_LABEL + p),
    "pseudowire": (1, lambda p: MACS + b"\x88\x47" + _LAST_LABEL + bytes(4) + ethernet(p)),
    "pppoe": (1, lambda p: MACS + b"\x88\x64\x11\0\0\1\0\0" + _ppp(p)),
    "gre": (1, lambda p: _gre(0xB000, ether_type(p), bytes(12) + p)),
    "pptp": (1, lambda p: _gre(0x3081, b"\x88\x0b", bytes(12) + _ppp(p))),
    "erspan 1": (1, lambda p: _gre(0, b"\x88\xbe", ethernet(p))),
    "erspan 2": (1, lambda p: _gre(0x1000, b"\x88\xbe", bytes(12) + ethernet(p))),
    "erspan 3": (1, lambda p: _gre(0, b"\x22\xeb", bytes(11) + b"\1" + bytes(8) + ethernet(p))),
    "vxlan": (1, lambda p: _over_udp(4789, b"\x08" + bytes(7) + ethernet(p))),
    "geneve": (1, lambda p: _over_udp(6081, b"\1\0\x65\x58" + bytes(8) + ethernet(p))),
    "gtp": (1, lambda p: _over_udp(2152, b"\x34\xff" + bytes(9) + b"\x85\1\0\0\0" + p)),
    "in ipv4": (1, lambda p: ethernet(ip(_in_ip(p), "192.0.2.1", "192.0.2.2"))),
    "in ipv6": (1, lambda p: ethernet(ip(_in_ip(p), "2001:db8:f::1", "2001:db8:f::2"))),
}
# Name to a function that puts an IP packet into an Ethernet frame between two addresses.
TUNNELS = {
    "gre": lambda p, *ends: _gre(0, ether_type(p), p, ends),
    "gre with ethernet": lambda p, *ends: _gre(0, b"\x65\x58", ethernet(p), ends),
    "erspan": lambda p, *ends: _gre(0x1000, b"\x88\xbe", bytes(12) + ethernet(p), ends),
    "ip in ip": lambda p, *ends: ethernet(ip(_in_ip(p), *ends)),
    "vxlan": lambda p, *ends: _over_udp(4789, b"\x08" + bytes(7) + ethernet(p), ends),
    "geneve": lambda p, *ends: _over_udp(6081, b"\0\0" + ether_type(p) + bytes(4) + p, ends),
    "gtp": lambda p, *ends: _over_udp(2152, b"\x30\xff" + bytes(6) + p, ends),
    "mpls in udp": lambda p, *ends: _over_udp(6635, _LAST_LABEL + p, ends),
}
