import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgewatch import InputError
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER
from surgewatch.core.packet import PORTS_UNKNOWN, SYN
from surgewatch.inputs.archives import lz
from tests.archive_builders import Row, nfcapd, read, reflection, totals
from tests.packet_builders import CLIENT6, SERVER, SERVER6, START

LAYOUTS = pytest.mark.parametrize("layout", [1, 2])
MIXED = [
    *reflection(1500),
    Row(
        1,
        source=CLIENT6,
        destination=SERVER6,
        protocol=6,
        flags=0x1B,
        size=5 << 30,
        packets=1 << 22,
    ),
    Row(2, protocol=1, source_port=0, port=8 << 8, out=(2, 168), direction=1, interfaces=(7, 8)),
    Row(3, source="10.0.0.5", nat=("198.51.100.9", 61000, SERVER, 4000)),
    *(
        Row(4 + n, packets=500 * n, size=500 * n * (99 + n), sampled=True, exporter=3)
        for n in range(1, 30)
    ),
]


def nfdump(program, *arguments):
    call = [program("nfdump"), *arguments]
    return subprocess.run(call, check=True, capture_output=True, env={"TZ": "UTC"}).stdout


@LAYOUTS
def test_the_records_are_those_that_nfdump_prints(save, program, layout):
    # nfdump 1.7.1 prints no translations from old files.
    rows = [row for row in MIXED if layout == 2 or not row.nat]
    path = save(nfcapd(rows, layout))
    printed = save(nfdump(program, "-r", path, "-o", "json"), "printed")
    flows, expected = read(path)[0], read(printed)[0]
    assert len(flows) == len(rows) + 1
    expected["record_flags"] &= ~np.uint8(PORTS_UNKNOWN)  # it prints none for ICMP
    assert totals(flows) == totals(expected)
    for field in set(flows.dtype.names) - {"packets", "ip_bytes", "payload_bytes", "sampling_rate"}:
        assert flows[field].tolist() == expected[field].tolist(), field


@pytest.mark.parametrize("option", ["-z", "-y", "-j"])
def test_each_compression_of_the_real_nfdump(save, program, tmp_path, option):
    rng = np.random.default_rng(0)
    rows = MIXED + [
        Row(n / 99, port=int(rng.integers(9999)), size=n % 977 + 99) for n in range(9000)
    ]
    plain = save(nfcapd(rows))
    nfdump(program, "-r", plain, option, "-w", packed := tmp_path / "packed")
    assert packed.stat().st_size < plain.stat().st_size / 2
    assert read(packed)[0].tolist() == read(plain)[0].tolist()


@pytest.mark.parametrize("unpack", [lz.unpack_lz4, lz.unpack_lzo])
@given(st.lists(st.sampled_from(b"\0\0\1\2\x0f\x10\x11\x12\x20\x40\xf0\xff"), max_size=60))
def test_no_block_makes_a_decompressor_leave_its_buffers(unpack, packed):
    padded = np.array(packed + [0] * lz.PADDING, np.uint8)
    assert -1 <= unpack(padded, np.empty(300, np.uint8)) <= 300


def test_an_lz4_match_of_no_distance_is_damage():
    packed = np.array([0x10, 7, 0, 0, 0x10, 7] + [0] * lz.PADDING, np.uint8)
    assert lz.unpack_lz4(packed, np.empty(300, np.uint8)) == -1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("formats/nat-router.nfcapd", (3018, 43_558, 27_576_229)),
        ("attacks/tsialchris-syn-flood.nfcapd", (12_946, 27_337, 1_749_127)),
    ],
)
def test_real_files_have_the_totals_that_nfdump_gives(data, name, expected):
    flows, remarks = read(data / "field" / name)
    assert (len(flows), *totals(flows), remarks) == (*expected, "")


@LAYOUTS
@pytest.mark.parametrize(("protected", "port"), [([], 61000), (["10.0.0.0/8"], 5000)])
def test_the_two_directions_through_a_nat_router_pair(save, layout, protected, port):
    public, inside = "198.51.100.9", "10.0.0.5"
    query = Row(0, 0, inside, 5000, SERVER, 53, nat=(public, 61000, SERVER, 53))
    answer = Row(1, 0, SERVER, 53, public, 61000, nat=(SERVER, 53, inside, 5000))
    query, answer = read(save(nfcapd([query, answer], layout)), protected=PrefixSet(protected))[0]
    assert query["source_port"] == port
    sides = ["source_low", "source_port"], ["destination_low", "destination_port"]
    assert [query[side].item() for side in sides] == [answer[side].item() for side in sides[::-1]]


@LAYOUTS
def test_a_firewall_knows_who_began_and_what_it_denied(save, layout):
    allowed = Row(protocol=6, out=(5, 7000), event=2)
    denied = Row(5, protocol=6, port=23, packets=0, size=0, event=3)
    flows, _ = read(save(nfcapd([allowed, denied], layout)))
    by_packets = {flow["packets"]: flow for flow in flows}
    roles = {
        n: flow["record_flags"] & (FROM_INITIATOR | FROM_RESPONDER)
        for n, flow in by_packets.items()
    }
    assert roles == {3: FROM_INITIATOR, 5: FROM_RESPONDER, 1: FROM_INITIATOR}
    assert by_packets[1]["flags"] == SYN


@LAYOUTS
@pytest.mark.parametrize("counters", [{"packets": 0}, {"packets": 10, "out": (0, 0)}])
def test_an_unanswered_connections_teardown_repeats_its_updates(save, layout, counters):
    events = (60, 7000, 5), (90, 7000, 5), (90, 14_000, 2)
    rows = [Row(0, seconds, size=size, event=event, **counters) for seconds, size, event in events]
    flows, _ = read(save(nfcapd(rows, layout)))
    assert flows["ip_bytes"].tolist() == [7000, 7000]
    assert (flows["end_ns"] // 10**9 - START).tolist() == [60, 90]


@LAYOUTS
def test_connections_from_either_side_of_a_firewall_keep_their_answers(save, layout):
    sides = [(3, 4), (4, 3)] * 3
    rows = [Row(n, port=n, out=(5, 7000), event=2, interfaces=sides[n]) for n in range(6)]
    assert totals(read(save(nfcapd(rows, layout)))[0])[0] == 6 * (3 + 5)


@LAYOUTS
@pytest.mark.parametrize("again", [{"router": "192.0.2.2"}, {"direction": 1}])
def test_packets_that_were_seen_twice_count_once(save, layout, again):
    paths = [
        save(nfcapd(reflection(**fields), layout), f"{n}") for n, fields in enumerate(({}, again))
    ]
    flows, remarks = read(*paths)
    assert totals(flows)[0] == 60_000
    assert "counted once" in remarks


@pytest.mark.parametrize(
    ("counters", "deltas"),
    [
        ([100, 201, 350, 360], [100, 101, 149, 10]),
        ([2, 4, 6], [2, 4, 6]),
        ([100, 100, 300, 700], [100, 100, 300, 700]),
        ([100, 300, 500, 700], [100, 300, 500, 700]),
    ],
    ids=["totals", "too few to tell", "deltas", "a ramp of deltas"],
)
def test_running_totals_are_told_from_deltas(save, counters, deltas):
    rows = [Row(0, 10 * n, packets=each, size=99 * each) for n, each in enumerate(counters, 1)]
    assert read(save(nfcapd(rows)))[0]["packets"].tolist() == deltas


def test_an_announced_rate_settles_what_the_counters_cannot(save):
    rows = reflection(50, packets=6000, size=6000 * 468, sampled=True)
    flows, _ = read(save(nfcapd(rows, announced_rate=1000)))
    assert set(flows[["packets", "sampling_rate"]].tolist()) == {(6, 1000)}


def test_times_the_wrong_way_round_or_weeks_ahead_are_mended(save):
    content = bytearray(nfcapd([Row(10, -4), Row(7, port=1), Row(8, port=2), Row(5e6, port=3)]))
    received_at = content.rindex(Row(5e6).times_ms[1].to_bytes(8, "little")) + 8
    content[received_at : received_at + 8] = (1000 * (START + 25)).to_bytes(8, "little")
    flows, remarks = read(save(content))
    assert (flows["end_ns"] // 10**9 - START).tolist() == [8, 9, 10, 25]
    assert flows["seconds"][2] == 4
    assert "Kept 1 record with a time far ahead" in remarks


@pytest.mark.parametrize("compression", [None, "bz2"])
def test_a_cut_file_gives_its_whole_records_and_a_remark(save, compression):
    whole, first_block = (nfcapd(reflection()[:n], compression=compression) for n in (2000, 1000))
    for size in (len(first_block), len(first_block) + 5, len(whole) - 1):
        flows, remarks = read(save(whole[:size]))
        assert 1000 <= len(flows) < 2000
        assert remarks.startswith("Cut short")


@pytest.mark.parametrize(
    ("at", "byte", "message"),
    [(2, 3, "layout 3 is not read; convert"), (17, 1, "encrypted"), (90, 0, "block 1 .* damaged")],
)
def test_what_cannot_be_read_is_named(save, at, byte, message):
    content = bytearray(nfcapd(reflection(), compression="bz2"))
    content[at] = byte
    with pytest.raises(InputError, match=message):
        read(save(content))
