import contextlib
import gzip
import struct
from compression import zstd

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surgewatch import InputError
from surgewatch.inputs.pcap import capture
from tests.packet_builders import (
    START,
    block,
    ethernet,
    interface,
    ip,
    packet_block,
    pcap,
    read_packets,
    section,
    udp,
)

FRAMES = [(at / 4, ip(udp(1000 + at, payload=at * 10))) for at in range(20)]
PCAP = pcap(FRAMES)
PCAPNG = section() + interface(offset=START)
PCAPNG += b"".join(packet_block(frame, round(time * 1e6)) for time, frame in FRAMES)


@pytest.mark.parametrize("read_bytes", [7, 1 << 19])
@pytest.mark.parametrize(
    "content",
    [
        PCAP,
        pcap(FRAMES, order=">"),
        pcap(FRAMES, nano=True),
        pcap(FRAMES, snap=28),
        PCAPNG,
        gzip.compress(PCAP),
        zstd.compress(PCAPNG),
    ],
    ids=["pcap", "big-endian", "nanoseconds", "small snap length", "pcapng", "gzip", "zstd"],
)
def test_every_container_gives_the_same_packets(save, monkeypatch, content, read_bytes):
    monkeypatch.setattr(capture, "READ_BYTES", read_bytes)
    packets, notes = read_packets(save(content))
    assert packets["time_ns"].tolist() == [START * 10**9 + at * 250_000_000 for at in range(20)]
    assert packets["payload_bytes"].tolist() == list(range(0, 200, 10))
    assert (notes.packets, notes.remarks) == (20, [])


def test_each_pcapng_interface_has_its_own_link_and_clock(save):
    frame = ip(udp())
    content = section() + interface(101, resolution=9) + interface(1, resolution=0x80 | 10)
    content += interface(105) + packet_block(frame, 5) + packet_block(ethernet(frame), 1536, 1)
    content += packet_block(frame, 0, 2) + block(0xBAD, b"unknown") + section(">")
    content += interface(101, resolution=3, offset=7, order=">") + packet_block(frame, 2, order=">")
    content += block(3, struct.pack(">I", len(frame)) + frame, ">")
    packets, notes = read_packets(save(content))
    assert packets["time_ns"].tolist() == [5, 1_500_000_000, 7_002_000_000, 7_002_000_000]
    assert notes.skipped == {"unsupported link type": 1}


@pytest.mark.parametrize("content", [PCAP[:-5], PCAPNG[:-5], gzip.compress(PCAP)[:-14]])
def test_a_cut_capture_gives_every_whole_packet(save, content):
    packets, notes = read_packets(save(content))
    assert len(packets) == 19
    assert "is cut short" in notes.remarks[0]


def test_a_wrapped_ring_of_files_is_one_stream(save, tmp_path):
    save(pcap(FRAMES[10:]), "ring0")
    save(gzip.compress(pcap(FRAMES[:10])), "ring1")
    save(b"", "ring2")
    packets, notes = read_packets(tmp_path)
    assert packets["source_port"].tolist() == list(range(1000, 1020))
    assert notes.remarks == [f"Passed over {tmp_path / 'ring2'}: it is empty."]


def test_repeated_and_overlapping_files_are_never_silent(save):
    first, second = save(PCAP, "a"), save(PCAPNG, "b")
    packets, notes = read_packets([first, first, second])
    assert len(packets) == 40
    assert "given twice" in notes.remarks[0]
    assert (np.diff(packets["time_ns"]) >= 0).all()
    assert "Merged by time" in notes.remarks[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"Flow ID,Source IP\n", "not a pcap or pcapng capture"),
        (pcap(FRAMES, link=105), r"link type 105 \(802\.11\) is not supported"),
        (section() + interface(999) + packet_block(b"x"), "link type 999 is not supported"),
        (
            PCAP + struct.pack("<4I", 0, 0, 1 << 31, 0),
            f"byte {len(PCAP):,}: .* 2,147,483,648 bytes",
        ),
        (PCAP + struct.pack("<4I", 0, 0, 900_000, 60), "claims 900,000 bytes"),
        (PCAPNG + struct.pack("<3I", 6, 1 << 31, 0), "impossible length"),
        (PCAPNG + struct.pack("<3I", 6, 0, 0), "impossible length"),
        (PCAPNG + struct.pack("<3I", 1, 1 << 31, 0), "impossible length"),
        (PCAPNG + packet_block(b"x", number=1), "never described"),
        (PCAPNG + block(6, struct.pack("<5I", 0, 0, 0, 99, 99)), "longer than its block"),
        (section() + interface() * 5000, "over 4,096 interfaces"),
        (section() + interface(resolution=100), "impossible clock"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file_and_the_cause(save, content, message):
    with pytest.raises(InputError, match=rf"capture\.pcap: .*{message}"):
        read_packets(save(content))


@settings(max_examples=600)
@given(
    st.sampled_from([PCAP[:400], PCAPNG[:400], pcap(FRAMES[:4], order=">")]),
    st.lists(st.tuples(st.integers(0, 399), st.integers(0, 255)), max_size=5),
    st.integers(0, 400),
)
def test_mutated_containers_are_read_or_refused(save, original, edits, cut):
    content = bytearray(original)
    for at, value in edits:
        content[at % len(content)] = value
    with contextlib.suppress(InputError):
        packets, notes = read_packets(save(content[: 400 - cut]))
        assert len(packets) == notes.packets <= len(content) / 16
        assert (packets["time_ns"] >= 0).all()
