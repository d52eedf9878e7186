import gzip
import json
import subprocess
import time

import numpy as np
import pytest

import surgewatch
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.summary import InputSummary
from surgewatch.inputs.tables.nfdump import NfdumpInput

ATTACK = "captures/attack/snmp-amplification.pcapng"
HEADER = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
ROW = "2027-01-02 10:00:00.250,1.500,17,192.0.2.1,123,2001:db8::7,4000,{},{},1\n"


def records_of(path):
    return np.concatenate(list(NfdumpInput([path], ReadOptions(), InputSummary(1, None)).batches()))


@pytest.mark.parametrize("form", ["csv", "json", "ndjson"])
def test_a_real_archive_gives_what_the_packets_give(data, program, tmp_path, save, form):
    (archive := tmp_path / "archive").mkdir()
    call = [program("nfpcapd"), "-r", data / ATTACK, "-w", archive]
    subprocess.run(call, check=True, capture_output=True)
    call = [program("nfdump"), "-R", archive, "-o", form.removeprefix("nd")]
    text = subprocess.run(call, check=True, capture_output=True).stdout
    if form == "ndjson":
        text = "\n".join(map(json.dumps, json.loads(text))).encode()
    (found,), (expected,) = (
        surgewatch.detect(save(gzip.compress(text))),
        surgewatch.detect(data / ATTACK),
    )
    assert (found.target, found.vectors[0].service) == (expected.target, "snmp")
    assert abs((found.start - expected.start).total_seconds()) < 1


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",3,1400", ",3.0,1\N{NO-BREAK SPACE}400"),
        lambda text: "\ufeffExport of Monday\n\n" + text.upper().replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ";").replace("1.500", "1,5"),
        lambda text: text.replace("2027-01-02 10", "2 Jan 2027 10").replace(".250", ".250 AM"),
        lambda text: text + "Summary\nflows,bytes,packets,avg_bps\n1,2,3,4\n" + HEADER,
    ],
)
def test_the_newer_csv_as_people_save_it(save, saved, monkeypatch):
    monkeypatch.setenv("TZ", "CET-1")
    time.tzset()
    try:
        (flow,) = records_of(save(saved(HEADER + ROW.format(3, 1400)).encode()))
    finally:
        monkeypatch.undo()
        time.tzset()
    assert flow["end_ns"] // 10**6 == np.datetime64("2027-01-02T09:00:01.750").astype(int)
    assert flow[["seconds", "packets", "ip_bytes", "source_port"]].item() == (1.5, 3, 1400, 123)


def test_counters_that_nfdump_multiplied_are_taken_as_samples(save):
    rows = [ROW.format(1000 * count, 1000 * (400 + count)) for count in range(1, 40)]
    flows = records_of(save((HEADER + "".join(rows)).encode()))
    assert set(flows["sampling_rate"]) == {1000}
    assert flows["packets"].tolist() == list(range(1, 40))


@pytest.mark.parametrize("text", ["[\nNo matching flows\n]\n", HEADER + "No matching flows\n"])
def test_an_empty_archive_is_too_little_evidence(save, command, text):
    status, output, _ = command("detect", save(text.encode()))
    assert (status, output[:19]) == (0, "Too little evidence")


def test_damaged_json_is_refused(save):
    with pytest.raises(surgewatch.InputError, match="not as nfdump writes it"):
        list(surgewatch.detect(save(b'[{"export_sysid": 1, "first": ]}]')))


def test_a_firewall_event_with_bytes_alone_is_read(save):
    event = {"export_sysid": 1, "t_event": "2027-01-02T10:00:00.000", "proto": 6, "in_bytes": 7000}
    event |= {"src4_addr": "192.0.2.1", "dst4_addr": "192.0.2.2"}
    assert records_of(save(json.dumps([event]).encode()))["packets"].tolist() == [11]


def test_an_archive_without_one_readable_record_is_refused(save):
    with pytest.raises(surgewatch.InputError, match="every record has a time, an address or a"):
        records_of(save((HEADER + ROW.format("three", "1.2 M")).encode()))
