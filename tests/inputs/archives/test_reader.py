"""What holds for archives of every format."""

import os
import struct
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import surgewatch
from surgewatch import InputError
from surgewatch.inputs import sorting
from surgewatch.inputs.archives.reader import ArchiveInput
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.summary import InputSummary
from tests.archive_builders import (
    WRITERS,
    Row,
    binetflow,
    ipfix_file,
    nfcapd,
    nfdump_csv,
    nfdump_json,
    read,
    reflection,
    totals,
    zeek_log,
)
from tests.export_builders import capture_of, netflow5
from tests.packet_builders import CLIENT, SERVER, START, ip, pcap, udp

FORMATS = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
BERLIN = ZoneInfo("Europe/Berlin")
SUMMER_ENDS = datetime.fromisoformat("2026-10-25T01:00Z").timestamp() - START


@pytest.mark.parametrize("name", ["nfcapd 1.7", "Zeek", "Argus", "IPFIX"])
def test_a_flood_is_found_with_its_true_size(save, name):
    (incident,) = surgewatch.detect(save(WRITERS[name](reflection())), time_zone="UTC")
    assert (incident.target, incident.vectors[0].service) == (SERVER, "ntp")
    assert incident.packets == pytest.approx(60_000, rel=0.02)
    assert incident.start.timestamp() == pytest.approx(START, abs=1)


@FORMATS
@settings(max_examples=5)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 99), st.integers(1, 999)), min_size=1)
)
def test_every_record_comes_out_in_the_order_of_its_end(save, write, drawn):
    rows = [
        Row(start, seconds, port=1000 + n, packets=packets, size=packets * 100 + 1)
        for n, (start, seconds, packets) in enumerate(drawn)
    ]
    flows, _ = read(save(write(rows)))
    found = zip(flows["arrival_ns"] // 10**6, flows["seconds"], flows["ip_bytes"], strict=True)
    rows.sort(key=lambda row: row.times_ms[1])
    assert list(found) == [(row.times_ms[1], row.seconds, row.size) for row in rows]


@FORMATS
@settings(max_examples=20)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), max_size=6), st.floats(0.3, 1.5))
def test_damage_gives_an_error_or_sane_records(save, write, changes, kept):
    content = bytearray(write(reflection(8)))
    for place, byte in changes:
        content[int(place * (len(content) - 1))] = byte
    try:
        flows, _ = read(save(content[: int(kept * len(content))]))
    except InputError as error:
        assert "capture.pcap" in str(error)  # noqa: PT017
    else:
        assert (flows["packets"] > 0).all()
        assert (flows["seconds"] >= 0).all()
        assert (np.diff(flows["arrival_ns"]) >= 0).all()


@pytest.mark.parametrize("name", ["nfdump JSON", "Zeek", "Argus", "IPFIX"])
def test_a_record_that_is_cut_is_said(save, name):
    flows, remarks = read(save(WRITERS[name](reflection(8))[:-30]))
    assert len(flows) < 8
    assert "Skipped 1 record" in remarks or "Cut short" in remarks


@pytest.mark.parametrize("name", ["nfdump JSON", "Zeek JSON"])
def test_half_a_json_record_within_a_file_is_skipped(save, name):
    content = WRITERS[name](reflection(8))
    flows, remarks = read(save(content[:-30] + b"\n" + content.replace(b"4000", b"4001")))
    assert (len(flows), remarks[:16]) == (15, "Skipped 1 record")


def test_a_file_without_its_whole_header_does_not_cost_the_folder(save, tmp_path):
    save(nfcapd([Row()]), "nfcapd.202701150800")
    save(nfcapd([])[:20], "nfcapd.current.77")
    flows, remarks = read(tmp_path)
    assert (len(flows), remarks[:9]) == (1, "Cut short")


def test_an_ipfix_file_keeps_its_flows_times_whenever_it_was_written(save):
    rows = reflection(100, seconds=5000)
    flows, _ = read(save(ipfix_file(rows, written=START + 10**7)), exports=True)
    assert (flows["arrival_ns"] // 10**6).tolist() == [row.times_ms[1] for row in rows]


def test_nested_folders_of_many_files_are_merged_with_few_of_them_open(tmp_path, monkeypatch):
    monkeypatch.setattr("surgewatch.core.files._SCRATCH_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr("surgewatch.inputs.archives.reader._BATCH", 200)
    for router in (1, 2):
        for slot in range(60):
            (folder := tmp_path / f"r{router}/{slot % 7}").mkdir(parents=True, exist_ok=True)
            rows = reflection(20, 330, 300 * slot, port=router)[::-1]
            (folder / f"nfcapd.{slot}").write_bytes(nfcapd(rows))
    already_open, times = len(os.listdir("/proc/self/fd")), []  # noqa: PTH208
    for batch in ArchiveInput([tmp_path], ReadOptions(), InputSummary(1, None)).observations():
        times += batch["flow"]["arrival_ns"].tolist()
        assert len(os.listdir("/proc/self/fd")) < already_open + 12  # noqa: PTH208
    assert (len(times), times) == (2400, sorted(times))


@given(st.lists(st.lists(st.integers(0, 50), max_size=30), max_size=8))
def test_sorting_through_a_scratch_file_is_a_sort(monkeypatch, batches):
    monkeypatch.setattr(sorting, "RUN_RECORDS", 7)
    monkeypatch.setattr(sorting, "_READ_RECORDS", 3)
    arrays = [np.array([(time,) for time in batch], [("time", np.int64)]) for batch in batches]
    found = [time for part in sorting.sorted_by_time(arrays, "time") for time in part["time"]]
    assert found == sorted(time for batch in batches for time in batch)


def test_formats_may_be_mixed_and_a_file_counts_once(save):
    paths = [save(write([Row(port=n)]), str(n)) for n, write in enumerate(WRITERS.values())]
    flows, remarks = read(*paths, paths[0])
    assert totals(flows) == (3 * len(paths), 1404 * len(paths))
    assert "given twice" in remarks


def test_two_sensors_on_one_link_count_once(save):
    paths = save(zeek_log(reflection()), "conn.log"), save(binetflow(reflection()), "binetflow")
    assert totals(read(*paths)[0])[0] == 60_000


def test_two_routers_in_one_ipfix_file_count_once(save):
    rows = reflection(20)
    later = [row._replace(start=row.start + 0.1) for row in rows]
    assert totals(read(save(ipfix_file(rows) + ipfix_file(later, domain=2)))[0])[0] == 600


@pytest.mark.parametrize("write", [nfcapd, zeek_log])
def test_a_capture_and_an_archive_count_what_they_share_once(save, tmp_path, write):
    save(pcap((n / 10, ip(udp(123, 4000, 440))) for n in range(50)))
    same, other = Row(0, 4.9, packets=50, size=50 * 468), Row(2, port=9)
    save(write([other, same]), "archive")
    flows, remarks = read(tmp_path)
    assert (sorted(flows["packets"]), "Passed over" in remarks) == ([1] * 50 + [3], False)


def test_captured_exports_and_an_archive_are_both_read(save, tmp_path):
    save(capture_of([(0, netflow5((CLIENT, 40000, SERVER, 443, 6, 2, 10, 600)))]))
    save(nfcapd([Row()]), "archive")
    assert totals(read(tmp_path, exports=True)[0])[0] == 13


@pytest.mark.parametrize("write", [nfdump_json, nfdump_csv, binetflow])
@pytest.mark.parametrize(
    ("start", "seconds"), [(-10, 20), (-4000, 8000), (3000, 1200), (-600, 300)]
)
def test_the_hour_that_comes_twice_is_told_by_the_order(save, write, start, seconds):
    rows = reflection(200, seconds, SUMMER_ENDS + start)
    rows = [row._replace(seconds=3) for row in rows]
    flows, remarks = read(save(write(rows, BERLIN)), time_zone="Europe/Berlin")
    assert (flows["arrival_ns"] // 10**6).tolist() == [row.times_ms[1] for row in rows]
    assert (set(flows["seconds"]), remarks) == ({3}, "")


def test_the_zone_that_is_assumed_is_said_and_can_be_set(save, local_zone):
    local_zone("Europe/Berlin")
    path = save(nfdump_json(reflection(start=SUMMER_ENDS - 10), BERLIN))
    detection = surgewatch.detect(path)
    assert [f"{each.start:%H:%M:%S}" for each in detection] == ["00:59:50"]
    assert "taken as Europe/Berlin" in detection.survey.remarks[0]
    path = save(nfdump_json([Row()], ZoneInfo("Asia/Kolkata")))
    for zone in ("Asia/Kolkata", "+05:30"):
        assert read(path, time_zone=zone)[0]["arrival_ns"] // 10**6 == Row().times_ms[1]
    with pytest.raises(InputError, match="no time zone 'Berlin'"):
        read(path, time_zone="Berlin")


@pytest.mark.parametrize(
    ("content", "converter"),
    [
        (b"\xde\xad\xbe\xef" + bytes(60), "SiLK.*rwsilk2ipfix"),
        (b"\xcf\x10\x01\x03" + bytes(60), "flow-tools.*ft2nfdump"),
        (b"\x83\x10\x00\x20" + bytes(4) + b"\xe5\x71\x2d\xcb" + bytes(116), "Argus.*ra -r"),
        (
            (struct.pack("<4xIBB", START, 2, 4) + struct.pack(">HHH64x", 80, 0, 60)) * 9,
            "ERF.*editcap",
        ),
        (bytes(257) + b"ustar" + bytes(250), "tar -xf"),
        (b"Date first seen          Duration Proto\n", "nfdump with -o json"),
        (b"         StartTime      Flgs  Proto\n", "ra with -c"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_its_converter(save, tmp_path, content, converter):
    for path in (save(content), tmp_path):
        with pytest.raises(InputError, match=converter):
            read(path)
