"""The kernel's ring, in namespaces that lead nowhere."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from surgewatch.core.flow import FLOW, IS_AGGREGATE
from surgewatch.inputs.live import interface
from tests.live import eventually
from tests.namespaces import namespace
from tests.packet_builders import CLIENT, MACS, SERVER, TUNNELS, address_of, ip, udp

_UDP_SEGMENT = 103
_ETHTOOL, _SET_TSO, _SET_GRO = 0x8946, 0x1F, 0x2C
_MAKE_TUN, _TUN_WITHOUT_PREFIX = 0x400454CA, 0x1001
_DATA_SEGMENTS_OUT = 156  # in struct tcp_info


@pytest.fixture
def link(isolated):
    """Two ends of a veth. The test runs at the receiving one."""
    with namespace() as sender, namespace() as receiver, receiver.entered():
        sender.join(receiver, "out0", "in0")
        for end, name, address in ((sender, "out0", CLIENT), (receiver, "in0", SERVER)):
            end.ip(f"link set {name} mtu 1500", f"address add {address} dev {name}")
            end.ip(f"route add default dev {name}")
        eventually(lambda: "state UP" in sender.run("ip", "link", "show", "out0"))
        yield sender, receiver


@pytest.fixture(params=["recent kernel", "old kernel"])
def kernel(request, monkeypatch):
    if request.param == "old kernel":
        monkeypatch.setattr(interface, "_SEGMENT_SIZES_SINCE", (99, 0))


@pytest.fixture
def ring(link):
    with closing(interface.InterfaceRing("in0")) as opened:
        yield opened


def captured(ring, port, payload_bytes):
    """The records to that port, once they hold so much."""
    parts = [np.empty(0, FLOW)]

    def is_complete():
        while received := ring.receive():
            parts.append(received[0][received[0]["destination_port"] == port])
        return sum(part["payload_bytes"].sum() for part in parts) >= payload_bytes

    eventually(is_complete, 10)
    return np.concatenate(parts)


def send_frames(sender, frames):
    with sender.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        for frame in frames:
            wire.sendto(frame, ("out0", 0))


def set_offload(name, command, is_on):
    value = ctypes.create_string_buffer(struct.pack("II", command, is_on))
    with socket.socket() as any_socket:
        request = struct.pack("16sP16x", name.encode(), ctypes.addressof(value))
        fcntl.ioctl(any_socket, _ETHTOOL, request)


def test_any_stack_of_vlans_is_decoded(kernel, link, ring):
    stacks = "", "8100", "88a8 8100", "8100 8100", "9100 8100", "88a8 88a8 8100 8100"
    tags = [b"".join(bytes.fromhex(f"{tag}000a") for tag in stack.split()) for stack in stacks]
    packet = ip(udp(123, 4000, 440))
    send_frames(link[0], [MACS + each + b"\x08\0" + packet for each in tags] * 10)
    flows = captured(ring, 4000, 60 * 440)
    assert [(address_of(each, "source"), each["ip_bytes"]) for each in flows] == [
        (CLIENT, 468)
    ] * 60


def test_an_interface_without_a_link_header(kernel, link):
    with Path("/dev/net/tun").open("r+b", buffering=0) as tun:
        fcntl.ioctl(tun, _MAKE_TUN, struct.pack("16sH22x", b"tun0", _TUN_WITHOUT_PREFIX))
        link[1].ip("link set tun0 up")
        with closing(interface.InterfaceRing("tun0")) as ring:
            for ends in ((CLIENT, SERVER), ("2001:db8::1", "2001:db8::2")):
                os.write(tun.fileno(), ip(udp(123, 4000, 440), *ends))
            assert captured(ring, 4000, 880)["ip_bytes"].tolist() == [468, 488]


def test_a_flood_that_looks_tunnelled_counts_for_its_outer_destination(link, ring):
    inner = ip(udp(), CLIENT, "203.0.113.53")
    frames = [TUNNELS["vxlan"](inner, f"192.0.2.{number}", SERVER) for number in range(50)]
    send_frames(link[0], frames)
    flows = captured(ring, 4789, 46 * (len(frames[0]) - 42))
    assert [address_of(each, "destination") for each in flows] == [SERVER] * 46


def test_offloaded_udp_counts_as_its_datagrams(link, ring):
    with link[0].entered(), socket.socket(type=socket.SOCK_DGRAM) as out:
        out.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, 300)
        for _ in range(40):
            out.sendto(bytes(49 * 300 + 10), (SERVER, 4000))
    flows = captured(ring, 4000, payload := 40 * (49 * 300 + 10))
    assert (len(flows), flows["packets"].sum()) == (40, 2000)
    assert flows["ip_bytes"].sum() == payload + 2000 * 28
    assert not (flows["record_flags"] & IS_AGGREGATE).any()


def transfer(sender, ring, segment_size):
    """Returns the records with payload, and the segments that the sender counted."""
    size = 200_000
    with socket.create_server((SERVER, 4000)) as server:
        with sender.entered():
            client = socket.socket()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, segment_size)
        client.connect((SERVER, 4000))
        with client, server.accept()[0] as accepted:
            for _ in range(10):
                client.sendall(bytes(size // 10))
                accepted.recv(size // 10, socket.MSG_WAITALL)
            info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
    flows = captured(ring, 4000, size)
    return flows[flows["payload_bytes"] > 0], struct.unpack_from("I", info, _DATA_SEGMENTS_OUT)[0]


@pytest.mark.parametrize("offload", ["TSO", "GRO"])
def test_offloaded_tcp_counts_as_its_segments(offload, link, ring):
    if offload == "GRO":
        set_offload("in0", _SET_GRO, True)
        with link[0].entered():
            set_offload("out0", _SET_TSO, False)
    flows, segments = transfer(link[0], ring, 512)
    assert len(flows) < segments / 2
    assert flows["packets"].sum() == segments
    assert flows["ip_bytes"].sum() == flows["payload_bytes"].sum() + 52 * segments


def test_segments_that_fill_the_mtu_are_counted_on_any_kernel(kernel, link, ring):
    flows, segments = transfer(link[0], ring, 1460)
    assert len(flows) < flows["packets"].sum() == segments
