"""Inputs that overlap in time, or whose time runs back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import surgewatch
from surgewatch.core.remarks import Remarks
from surgewatch.inputs import merging, sorting
from surgewatch.inputs.archives import text
from surgewatch.inputs.merging import TimedFile, interleaved
from tests.export_builders import capture_of, sflow
from tests.live import reflected
from tests.packet_builders import SERVER, START, pcap

TIMED = np.dtype([("time", np.int64), ("file", np.int64)])


def file_of(number, times, size, opened):
    records = np.array([(time, number) for time in times], TIMED)

    def read():
        opened.add(number)
        yield from (records[at : at + size] for at in range(0, len(records), size))
        opened.remove(number)

    return TimedFile(str(number), min(times, default=0), read)


@given(st.lists(st.lists(st.integers(0, 300), max_size=60), max_size=6), st.integers(1, 25))
def test_every_record_comes_once_and_in_order(contents, size):
    files = [file_of(n, sorted(times), size, set()) for n, times in enumerate(contents)]
    found = np.concatenate([np.empty(0, TIMED), *interleaved(files, "time", Remarks())])
    assert sorted(found.tolist()) == sorted((t, n) for n, ts in enumerate(contents) for t in ts)
    assert found["time"].tolist() == sorted(found["time"].tolist())


def test_only_files_whose_time_has_come_are_open_and_no_more_than_the_limit(monkeypatch):
    monkeypatch.setattr(merging, "MOST_OPEN", 5)
    for spacing, most in ((50, 3), (0, 5)):
        opened = set()
        files = [file_of(n, range(spacing * n, spacing * n + 100), 10, opened) for n in range(20)]
        assert max(len(opened) for _ in interleaved(files, "time", Remarks())) <= most


def flood(start, end, pps, seed=0):
    rng = np.random.default_rng(seed)
    return [(time, reflected(rng)) for time in np.arange(start, end, 1 / pps)]


def the_incident(*arguments, **options):
    detection = surgewatch.detect(*arguments, **options)
    (incident,) = detection
    assert incident.target == SERVER
    return incident, " ".join(detection.survey.remarks)


def test_two_links_captures_of_the_same_time_add_up(save):
    paths = [save(pcap(flood(0, 8, 500, seed), link=1), f"{seed}.pcap") for seed in range(2)]
    incident, remarks = the_incident(paths)
    assert (incident.packets, incident.peak_pps) == pytest.approx((8000, 1000), rel=0.02)
    assert "Merged by time" in remarks


def test_two_routers_exports_of_the_same_time_add_up(save):
    def exports(router):
        timed = [(time, sflow(frame)) for time, frame in flood(0, 20, 50, router)]
        return save(capture_of(timed, f"192.0.2.{router}"), f"{router}.pcap")

    incident, _ = the_incident([exports(1), exports(2)], exports=True)
    assert (incident.packets, incident.peak_pps) == pytest.approx((200_000, 10_000), rel=0.05)


def test_two_routers_archives_that_outgrow_the_sorting_buffer_add_up(save, monkeypatch):
    monkeypatch.setattr(sorting, "RUN_RECORDS", 500)
    monkeypatch.setattr(text, "CHUNK_BYTES", 20_000)

    def archive(router):
        times = np.datetime64(START, "s") + np.arange(0, 60_000, 10).astype("m8[ms]")
        line = '{{"first": "{}", "src4_addr": "{}.1.{}.{}", "dst4_addr": "' + SERVER + '", '
        line += '"proto": 17, "src_port": 123, "dst_port": {}, "in_packets": 7, "in_bytes": 3277}}'
        lines = (line.format(t, router, n // 250, n % 250, 2000 + n) for n, t in enumerate(times))
        return save("\n".join(lines).encode(), f"{router}.json")

    incident, remarks = the_incident([archive(11), archive(12)])
    assert (incident.packets, incident.peak_pps) == pytest.approx((84_000, 1400), rel=0.05)
    assert "runs back" not in remarks


def test_an_attack_goes_on_where_time_steps_back_and_that_is_said(save):
    incident, remarks = the_incident(save(pcap(flood(0, 25, 200) + flood(5, 30, 200), link=1)))
    assert incident.packets == pytest.approx(10_000, rel=0.01)
    assert incident.peak_pps < 300
    times = incident.start.timestamp() - START, incident.end.timestamp() - START
    assert times == pytest.approx((0, 30), abs=0.1)
    assert "runs back by 19.7 s at 2027-01-15T08:00:24.9" in remarks


def test_a_capture_that_two_clocks_have_stamped_is_one_incident(save):
    frames = [
        (time + 200 * (number % 1000 < 100), frame)
        for number, (time, frame) in enumerate(flood(0, 10, 500))
    ]
    incident, remarks = the_incident(save(pcap(frames, link=1)))
    assert incident.packets == pytest.approx(5000, rel=0.01)
    assert "runs back 5 times" in remarks


def test_a_true_restart_is_said(save):
    detection = surgewatch.detect(save(pcap(flood(7200, 7203, 500) + flood(0, 3, 500), link=1)))
    assert [round(each.start.timestamp() - START) for each in detection] == [7200, 0]
    assert "another recording" in detection.survey.remarks[0]


@pytest.mark.parametrize("wrong", [0, 2000])
def test_one_wrong_time_in_overlapping_files_changes_nothing(save, wrong):
    frames = flood(0, 8, 500)
    frames[wrong] = 86_400, frames[wrong][1]
    paths = [save(pcap(frames, link=1), "a"), save(pcap(flood(0, 8, 500, 1), link=1), "b")]
    incident, remarks = the_incident(paths)
    assert (incident.packets, incident.peak_pps) == pytest.approx((8000, 1000), rel=0.02)
    assert "runs back" not in remarks


def test_a_file_keeps_its_step_back_beside_another_file(save):
    stepping = save(pcap(flood(0, 25, 200) + flood(5, 30, 200), link=1), "a")
    incident, remarks = the_incident([stepping, save(pcap(flood(3, 4, 1), link=1), "b")])
    assert incident.peak_pps < 300
    assert "runs back" in remarks
