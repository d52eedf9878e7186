import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surgewatch.core.packet import (
    FIRST_FRAGMENT,
    FLAGS_UNKNOWN,
    FRAME,
    LATER_FRAGMENT,
    PACKET,
    SKIPPED,
    FrameFault,
)
from surgewatch.inputs.pcap.decode import decode_frames
from surgewatch.inputs.pcap.links import LINK_LAYERS
from surgewatch.inputs.pcap.tunnels import new_tunnels
from tests.packet_builders import (
    CLIENT,
    CLIENT6,
    MACS,
    SERVER,
    SERVER6,
    WRAPPINGS,
    address_of,
    ethernet,
    ip,
    tcp,
    udp,
)

EXTENDED = (0, b"\x2b\0" + bytes(6) + b"\x3c\1" + bytes(14) + b"\6\0" + bytes(6) + tcp()[1])


def decode(frame, link=101, on_wire=None, captured=None):
    """The buffer is exactly the frame, so that a read past it fails the bounds check."""
    captured = len(frame) if captured is None else captured
    frames = np.array([(0, 0, captured, on_wire or len(frame), LINK_LAYERS[link])], FRAME)
    packets, counts = np.zeros(1, PACKET), np.zeros(len(FrameFault), np.int64)
    data = np.frombuffer(bytearray(frame), np.uint8)
    found = decode_frames(data, frames, packets, counts, new_tunnels(seed=0))
    return packets[0] if found else None, [FrameFault(at) for at in np.flatnonzero(counts)]


def test_the_tests_do_check_bounds():
    with pytest.raises(IndexError):
        decode(ip(tcp())[:10], captured=40)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("addresses", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
def test_the_innermost_packet_is_found(wrapping, addresses):
    link, wrap = WRAPPINGS[wrapping]
    inner = ip(tcp(1234, 80, "SE", payload=3, window=77), *addresses)
    packet, reasons = decode(wrap(inner), link)
    assert (address_of(packet, "source"), address_of(packet, "destination")) == addresses
    fields = "source_port", "destination_port", "flags", "window", "payload_bytes", "ip_bytes"
    assert [packet[name] for name in fields] == [1234, 80, 0x42, 77, 3, len(inner)]
    assert reasons == []


def test_ipv6_extension_headers():
    packet, _ = decode(ip(EXTENDED, CLIENT6, SERVER6))
    assert (packet["protocol"], packet["destination_port"], packet["payload_bytes"]) == (6, 443, 0)


def test_later_fragments_have_no_ports():
    def ipv6_fragment(field):
        return ip((44, struct.pack(">BxHI", 17, field, 9) + udp(53, 7, 8)[1]), CLIENT6, SERVER6)

    for frame in (ip(udp(53, 7, 8), fragment=0x2000), ipv6_fragment(1)):
        packet, _ = decode(frame)
        assert packet["record_flags"] & FIRST_FRAGMENT
        assert (packet["source_port"], packet["payload_bytes"]) == (53, 8)
    for frame in (ip(udp(53, 7, 8), fragment=185), ipv6_fragment(185 << 3)):
        packet, _ = decode(frame)
        assert packet["record_flags"] & LATER_FRAGMENT
        assert (packet["protocol"], packet["source_port"], packet["payload_bytes"]) == (17, 0, 16)


@pytest.mark.parametrize("addresses", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
def test_an_offloaded_segment_takes_the_frames_length(addresses):
    frame = ip(tcp(payload=90_000), *addresses, length=0)
    packet, reasons = decode(frame[:96], on_wire=len(frame))
    assert (packet["payload_bytes"], reasons) == (90_000, [FrameFault.OFFLOADED])


def test_a_header_cut_before_its_flags_keeps_ports_and_length():
    packet, reasons = decode(ip(tcp(payload=500))[:28], on_wire=540)
    assert (packet["destination_port"], packet["payload_bytes"]) == (443, 500)
    assert packet["record_flags"] & FLAGS_UNKNOWN
    assert reasons == [FrameFault.CUT_TRANSPORT]


@pytest.mark.parametrize(
    "frame",
    [
        ip(udp(5, 4789, b"\x08" + bytes(7) + MACS + b"\x08\x06" + bytes(28))),
        ip(udp(5, 4789, b"not a tunnel at all")),
        ip((4, ip(tcp(), "192.0.2.1", "192.0.2.2")), fragment=0x2000),
    ],
)
def test_a_tunnel_without_a_usable_inside_counts_as_its_outer_packet(frame):
    packet, reasons = decode(frame)
    assert (address_of(packet, "source"), packet["ip_bytes"]) == (CLIENT, len(frame))
    assert reasons == [FrameFault.CLOSED_TUNNEL]


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (MACS + b"\x08\x06" + bytes(28), FrameFault.ARP),
        (MACS + b"\x88\xcc" + bytes(28), FrameFault.NOT_IP),
        (MACS + b"\x81\x00\0\0" * 500, FrameFault.NOT_IP),
        (ethernet(ip(tcp()))[:30], FrameFault.CUT_BEFORE_IP),
        (ethernet(ip(tcp(), length=19)), FrameFault.MALFORMED_IP),
    ],
)
def test_all_else_is_counted_by_reason(frame, reason):
    assert decode(frame, link=1) == (None, [reason])


INNER = [ip(tcp(payload=9)), ip(udp(payload=9), fragment=9), ip(EXTENDED, CLIENT6, SERVER6)]


def check_accounted_for(frame, link):
    packet, reasons = decode(frame, link)
    assert (packet is None) == any(reason in SKIPPED for reason in reasons)
    if packet is not None:
        assert int(packet["payload_bytes"]) + int(packet["header_bytes"]) <= packet["ip_bytes"]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_cut_of_every_header_stays_in_bounds(wrapping):
    link, wrap = WRAPPINGS[wrapping]
    for frame in map(wrap, INNER):
        for size in range(len(frame)):
            check_accounted_for(frame[:size], link)


@settings(max_examples=1500)
@given(
    st.sampled_from(list(WRAPPINGS.values())),
    st.sampled_from(INNER),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=6),
    st.integers(0, 200),
)
def test_mutated_headers_stay_in_bounds(wrapping, inner, edits, cut):
    link, wrap = wrapping
    frame = bytearray(wrap(inner))
    for at, value in edits:
        frame[at % len(frame)] = value
    check_accounted_for(frame, link)
    check_accounted_for(frame[:cut], link)
