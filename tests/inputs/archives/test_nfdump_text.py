import gzip
import json
import subprocess
from ipaddress import ip_address

import numpy as np
import pytest

import surgewatch
from tests.archive_builders import Row, nfdump_csv, nfdump_json, read, reflection, totals
from tests.packet_builders import SERVER

ATTACK = "captures/attack/snmp-amplification.pcapng"
HEADER = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
ROW = "2027-01-02 10:00:00.250,1.500,17,192.0.2.1,123,2001:db8::7,4000,{},{},1\n"


def records_of(path):
    return read(path, time_zone=None)[0]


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
        lambda text: text.replace("4000,3,1400", '"4,000",3,"1,400"'),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace(",3,1400", ",3.0,1\N{NO-BREAK SPACE}400"),
        lambda text: "\ufeffExport of Monday\n\n" + text.upper().replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ";").replace("1.500", "1,5"),
        lambda text: text.replace("2027-01-02 10", "2 Jan 2027 10").replace(".250", ".250 AM"),
        lambda text: text + "Summary\nflows,bytes,packets,avg_bps\n1,2,3,4\n" + HEADER,
    ],
)
def test_the_newer_csv_as_people_save_it(save, saved, local_zone):
    local_zone("CET-1")
    (flow,) = records_of(save(saved(HEADER + ROW.format(3, 1400)).encode()))
    assert flow["end_ns"] // 10**6 == np.datetime64("2027-01-02T09:00:01.750").astype(int)
    assert flow[["seconds", "packets", "ip_bytes", "destination_port"]].item() == (
        1.5,
        3,
        1400,
        4000,
    )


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
    with pytest.raises(surgewatch.InputError, match="every record has"):
        list(surgewatch.detect(save(b'[{"export_sysid": 1, "first": ]}]')))


def test_a_firewall_event_with_bytes_alone_is_read(save):
    event = {"export_sysid": 1, "t_event": "2027-01-02T10:00:00.000", "proto": 6, "in_bytes": 7000}
    event |= {"src4_addr": "192.0.2.1", "dst4_addr": "192.0.2.2"}
    assert records_of(save(json.dumps([event]).encode()))["packets"].tolist() == [11]


def test_an_archive_without_one_readable_record_is_refused(save):
    with pytest.raises(surgewatch.InputError, match="every record has a time, an address or a"):
        records_of(save((HEADER + ROW.format("three", "1.2 M")).encode()))


def test_the_out_counters_are_the_other_direction(save):
    queries = [
        Row(row.start, 1, SERVER, 40000, row.source, 123, packets=1, size=76, out=(3000, 1_404_000))
        for row in reflection(600)
    ]
    records = records_of(save(nfdump_json(queries)))
    answers = records[records["source_port"] == 123]
    assert set(answers["destination_low"] & 0xFFFFFFFF) == {int(ip_address(SERVER))}
    assert (answers["packets"].sum(), records["packets"].sum()) == (1_800_000, 1_800_600)


@pytest.mark.parametrize("has_in_counters", [False, True])
def test_out_counters_of_the_same_packets_are_no_answers(save, has_in_counters):
    rows = [
        Row(n, packets=2 * has_in_counters, size=(100 + n) * has_in_counters, out=(2, 100 + n))
        for n in range(30)
    ]
    flows, _ = read(save(nfdump_json([row._replace(port=row.start) for row in rows])))
    assert flows[["source_port", "packets"]].tolist() == [(123, 2)] * 30


@pytest.mark.parametrize("given", [1, 3000])
def test_an_exporter_with_few_records_is_sampled_like_the_others(save, given):
    busy = [Row(n, port=n, packets=3000, size=3000 * (99 + n), sampled=True) for n in range(30)]
    quiet = Row(50, packets=6000, size=6000 * 52, sampled=True, exporter=2)
    flows, _ = read(save(nfdump_json([*busy, quiet])), sampling_rate=given)
    assert flows[["packets", "sampling_rate"]].tolist() == [(1, 3000)] * 30 + [(2, 3000)]
    flows, _ = read(save(nfdump_json([quiet])), sampling_rate=given)
    assert totals(flows)[0] == 6000
    assert flows["sampling_rate"] >= 3000


@pytest.mark.parametrize(("write", "sizes"), [(nfdump_json, 50), (nfdump_csv, 1)])
def test_round_counters_alone_are_no_sampling(save, write, sizes):
    rows = [Row(n, port=n, packets=400, size=400 * (468 + n % sizes)) for n in range(50)]
    assert set(read(save(write(rows)))[0][["packets", "sampling_rate"]].tolist()) == {(400, 1)}


def test_counters_that_nfdump_has_not_multiplied_get_the_given_rate(save):
    flows, _ = read(save(nfdump_json(reflection(50))), sampling_rate=1000)
    assert totals(flows)[0] == 50 * 30 * 1000


def test_a_protocol_word_is_read_or_counted(save):
    rows = [Row(n, protocol=word) for n, word in enumerate(["SCTP", "IPIP", "Frag6", "Leaf9"])]
    flows, remarks = read(save(nfdump_csv(rows)))
    assert flows["protocol"].tolist() == [132, 4, 44, 255]
    assert remarks == "Kept 1 record with an unknown protocol, as number 255."


def test_a_missing_column_is_named(save):
    with pytest.raises(surgewatch.InputError, match=r"lacks the column .*ibyt"):
        read(save(HEADER.replace(",bytes", "").encode()))


@pytest.mark.parametrize("duration", ["inf", "n/a"])
def test_a_duration_that_is_none_is_counted(save, duration):
    flows, remarks = read(
        save(nfdump_csv([Row(), Row(9, seconds=2.5)]).replace(b"2.5", duration.encode()))
    )
    assert flows["seconds"].tolist() == [1.5, 0]
    assert remarks == "Kept 1 record with a duration that is none, as 0."


def old_csv(end, duration):
    row = f'2027-01-15 08:00:10,{end},"{duration}",11.0.0.1,203.0.113.7,UDP,3,900'
    return f"ts,te,td,sa,da,pr,ipkt,ibyt,tr\n{row},2027-01-15 08:01:00\n".encode()


@pytest.mark.parametrize(
    ("end", "duration", "seconds"),
    [
        ("2027-01-15 08:00:04", "18446744073709548.000", 6),
        ("2027-01-15 08:20:10", "1,200.5", 1200.5),
        ("2027-01-15 08:20:10", "1.200,5", 1200.5),
    ],
)
def test_durations_that_wrapped_or_have_thousands(save, end, duration, seconds):
    flows, remarks = read(save(old_csv(end, duration)))
    assert (flows["seconds"].tolist(), remarks) == ([seconds], "")


def test_a_firewalls_csv_is_said_to_lack_its_events(save):
    flows, remarks = read(save(old_csv("1970-01-01 00:00:00", "18446742273709552.000")))
    assert flows["seconds"].tolist() == [50]
    assert "Give the nfcapd files" in remarks
