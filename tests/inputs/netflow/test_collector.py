import json
import struct
from datetime import UTC

import pytest

import surgewatch
from surgewatch.core.addresses import number_of, parsed
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.packet import FLAGS_UNKNOWN, LATER_FRAGMENT, PORTS_UNKNOWN
from surgewatch.inputs.netflow import collector as collector_module
from surgewatch.inputs.netflow.collector import Collector
from surgewatch.inputs.netflow.elements import REVERSE
from surgewatch.inputs.netflow.exporter import MOST_STREAMS, MOST_TEMPLATES
from surgewatch.inputs.netflow.frames import records_frame
from surgewatch.inputs.netflow.records import Fault
from tests.export_builders import (
    RECORD,
    ROUTER,
    UPTIME_MS,
    a_set,
    batch_of,
    capture_of,
    data,
    flows_from,
    message,
    netflow5,
    new_collector,
    options_template,
    record,
    rows_of,
    sflow,
    template,
)
from tests.packet_builders import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    START,
    ethernet,
    ip,
    pcap,
    tcp,
    udp,
)

SAMPLED = RECORD | {48: (1, 7)}
SAMPLER = {144: (4, 1), 48: (1, 7), 50: (4, 512)}
SYN = CLIENT, 40000, SERVER, 443, 6, 2, 1, 60
both_versions = pytest.mark.parametrize("version", [9, 10])


def only_exporter(collector):
    (exporter,) = collector.exporters.values()
    return exporter


def one_record(fields, version=10, **header):
    return message(template(fields, version=version), data(fields), version=version, **header)


def seconds_of(time):
    return time.replace(tzinfo=UTC).timestamp() - START


def test_four_protocols_on_one_port():
    datagrams = netflow5(SYN), one_record(RECORD, 9), one_record(RECORD), sflow(ethernet(ip(tcp())))
    rows = rows_of(new_collector(), *datagrams)
    assert [row["format"] for row in rows] == ["NetFlow v5", "NetFlow v9", "IPFIX", "sFlow"]
    assert {(row["src_ip"], row["dst_ip"], row["dst_port"]) for row in rows} == {
        (CLIENT, SERVER, 443)
    }


@both_versions
def test_template_options_and_data_are_taken_in_wire_order(version):
    def announced(rate):
        return data(SAMPLER | {50: (4, rate)}, number=300)

    sets = template(SAMPLED, version=version), options_template(SAMPLER, version=version)
    sets += announced(512), data(SAMPLED), announced(64), data(SAMPLED)
    rows = rows_of(new_collector(), message(*sets, version=version))
    assert [(row["sampling_rate"], row["packets"]) for row in rows] == [(512, 3), (64, 3)]


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({149: (4, 1), 34: (4, 1000)}, 1000),
        ({149: (4, 1), 305: (4, 2), 306: (4, 198)}, 100),
        ({149: (4, 1), 309: (4, 1), 310: (4, 4096)}, 4096),
        ({149: (4, 1), 305: (4, 4096), 309: (4, 1), 310: (4, 4096)}, 4096),
        ({149: (4, 1), 307: (4, 100), 308: (4, 900)}, 10),
        ({149: (4, 1), 311: (8, struct.pack(">d", 0.004))}, 250),
        ({10: (4, 3), 34: (4, 20)}, 20),
        ({145: (2, 256), 34: (4, 30)}, 30),
        ({149: (4, 1), 311: (8, struct.pack(">d", float("nan")))}, 1),
    ],
)
def test_ways_to_announce_a_rate(options, rate):
    announcement = message(options_template(options), data(options, number=300), domain=6)
    (row,) = rows_of(new_collector(), announcement, one_record(RECORD | {10: (4, 3)}, domain=256))
    assert row["sampling_rate"] == rate


def test_a_sampler_without_a_rate_is_named_and_can_be_given_one(save, command, tmp_path):
    path = save(capture_of([(0, one_record(SAMPLED))]))
    _, _, said = command("flows", path, "--exports", "-o", tmp_path / "f.csv")
    assert f"From {ROUTER}, 1 record named a sampler" in said
    assert "--sampling-rate" in said
    table = surgewatch.flows(path, exports=True, sampling_rate=500)
    assert table.collect()["sampling_rate"].to_list() == [500]
    assert not table.notes.capture.remarks


def test_options_from_another_port_count_but_not_from_another_exporter():
    collector = new_collector()
    rows_of(collector, message(options_template(SAMPLER), data(SAMPLER, number=300)), port=1)
    assert rows_of(collector, one_record(SAMPLED), port=2)[0]["sampling_rate"] == 512
    assert rows_of(collector, one_record(SAMPLED), sender="2001:db8::9")[0]["sampling_rate"] == 1


def test_saved_templates_decode_at_once_and_other_sets_are_counted():
    before, after = new_collector(), new_collector()
    rows_of(
        before, message(template(SAMPLED), options_template(SAMPLER), data(SAMPLER, number=300))
    )
    assert not rows_of(after, message(data(SAMPLED)))
    assert only_exporter(after).faults == {Fault.NO_TEMPLATE: 1}
    only_exporter(after).restore(json.loads(json.dumps(only_exporter(before).saved())))
    assert rows_of(after, message(data(SAMPLED)))[0]["sampling_rate"] == 512


def test_the_newest_definition_wins_within_its_domain():
    collector, other = new_collector(), {27: (16, CLIENT6), 28: (16, SERVER6), 2: (8, 5)}
    rows_of(collector, one_record(RECORD, domain=1), one_record(RECORD, domain=2))
    as_options = options_template(SAMPLER, 256), data(SAMPLER)
    assert not rows_of(collector, message(*as_options, domain=1))
    rows = rows_of(collector, one_record(other, domain=1), message(data(RECORD), domain=2))
    assert [row["dst_ip"] for row in rows] == [SERVER6, SERVER]


def test_a_malformed_redefinition_voids_the_old_template():
    collector = new_collector()
    broken = a_set(2, struct.pack(">HHHH", 256, 5, 8, 4))
    assert len(rows_of(collector, one_record(RECORD), message(broken, data(RECORD)))) == 1
    assert only_exporter(collector).faults == {Fault.MALFORMED: 1, Fault.NO_TEMPLATE: 1}


def test_variable_and_enterprise_fields_are_stepped_over():
    def fields(text):
        return {96: (0xFFFF, text), 9 << 16 | 8: (4, "9.9.9.9"), **RECORD, 82: (0xFFFF, b"")}

    records = data(fields(b"x"), fields(bytes(300)), fields(b""))
    rows = rows_of(new_collector(), message(template(fields(b"")), records))
    assert [(row["src_ip"], row["bytes"]) for row in rows] == [(CLIENT, 180)] * 3


def test_a_two_way_record_is_one_row_and_two_flows():
    fields = RECORD | {REVERSE + 2: (4, 9), REVERSE + 1: (4, 9000), REVERSE + 6: (1, 18)}
    decoded = new_collector().decode(batch_of(one_record(fields)))
    assert records_frame(decoded).select("packets", "reverse_packets").rows() == [(3, 9)]
    flows = flows_from(decoded)[["source_port", "packets", "flags"]]
    assert flows.tolist() == [(40000, 3, 2), (443, 9, 18)]


@pytest.mark.parametrize(
    ("changes", "record_flags", "payload"),
    [
        ({}, 0, 0),
        ({6: (1, 24), 1: (4, 3000)}, 0, 3 * 948),
        ({6: (1, 0)}, FLAGS_UNKNOWN, 0),
        ({4: (1, 17), 7: (2, 0), 11: (2, 0), 1: (4, 4500)}, LATER_FRAGMENT, 4440),
        ({4: (1, 17), 7: (0, 0), 11: (0, 0)}, PORTS_UNKNOWN, 96),
    ],
)
def test_what_a_record_lacks_is_inferred(changes, record_flags, payload):
    (flow,) = flows_from(new_collector().decode(batch_of(one_record(RECORD | changes))))
    assert (flow["record_flags"] & 31, flow["payload_bytes"]) == (record_flags, payload)


def test_an_sflow_header_that_ends_before_the_flags_is_kept():
    datagram = sflow(ethernet(ip(tcp(flags="S", payload=900))), header_bytes=14 + 20 + 8)
    (flow,) = flows_from(new_collector().decode(batch_of(datagram)))
    assert flow["record_flags"] == FLAGS_UNKNOWN | IS_AGGREGATE
    assert flow[["destination_port", "ip_bytes", "sampling_rate"]].item() == (443, 940, 100)


@pytest.mark.parametrize(("kind", "form"), [(1, ">4xI8xI12x"), (3, ">8xI8xI20x")])
def test_a_rise_in_the_drops_of_an_sflow_source_is_counted(kind, form):
    collector = new_collector()
    for source, drops in ((1, 30), (2, 900), (1, 30), (1, 45), (2, 900), (1, 2)):
        sample = struct.pack(form, source, drops)
        rows_of(collector, sflow()[:-4] + struct.pack(">III", 1, kind, len(sample)) + sample)
    assert only_exporter(collector).faults[Fault.AGENT_DROPS] == 1


def _ntp(seconds):
    return int((START + 2_208_988_800 + seconds) * 2**32)


@pytest.mark.parametrize(
    ("version", "fields"),
    [
        (9, {22: (4, UPTIME_MS - 7000), 21: (4, UPTIME_MS - 2000)}),
        (10, {22: (4, 3000), 21: (4, 8000), 160: (8, (START - 10) * 1000)}),
        (10, {150: (4, START - 7), 151: (4, START - 2)}),
        (10, {152: (8, (START - 7) * 1000), 153: (8, (START - 2) * 1000)}),
        (10, {156: (8, _ntp(-7)), 157: (8, _ntp(-2))}),
        (10, {158: (4, 7_000_000), 159: (4, 2_000_000)}),
        (10, {150: (4, START - 7), 161: (4, 5000)}),
    ],
)
def test_forms_of_time(version, fields):
    (row,) = rows_of(new_collector(), one_record(RECORD | fields, version))
    assert (seconds_of(row["start"]), seconds_of(row["end"])) == (-7, -2)


def test_an_uptime_that_wrapped():
    fields = RECORD | {22: (4, 2**32 - 4000), 21: (4, 500)}
    (row,) = rows_of(new_collector(), one_record(fields, 9, uptime_ms=1000))
    assert (seconds_of(row["start"]), seconds_of(row["end"])) == (-5, -0.5)


def test_uptimes_without_a_boot_time_are_tied_to_the_export():
    records = [RECORD | {22: (4, 1000), 21: (4, end)} for end in (4000, 9000)]
    rows = rows_of(new_collector(), message(template(records[0]), data(*records)))
    assert [seconds_of(row["end"]) for row in rows] == [-5, 0]


@pytest.mark.parametrize("wrong_by", [0, -3 * 86_400, 9 * 86_400, -START + 100])
def test_a_wrong_clock_is_put_right_and_shown(wrong_by):
    collector, time = new_collector(), START + wrong_by
    fields = RECORD | {150: (4, time - 30), 151: (4, time - 20)}
    (flow,) = flows_from(collector.decode(batch_of(one_record(fields, time=time))))
    assert flow["end_ns"] / 1e9 - START == pytest.approx(-20, abs=1)
    assert flow["seconds"] == 10
    assert only_exporter(collector).skew_ns / 1e9 == pytest.approx(-wrong_by, abs=1)
    assert only_exporter(collector).delay_seconds == 20


@pytest.mark.parametrize(
    ("sequences", "lost"),
    [
        ([10, 12, 14], 0),
        ([10, 12, 20], 6),
        ([10, 14, 12, 16], 0),
        ([5000, 5002, 0, 2], 0),
        ([2**32 - 4, 2**32 - 2, 2], 2),
    ],
)
def test_losses_by_sequence_number(sequences, lost):
    collector = new_collector()
    sets = template(RECORD), data(RECORD, RECORD)
    rows_of(collector, *(message(*sets, sequence=number) for number in sequences))
    assert only_exporter(collector).stream(10, 0, 5000).lost == lost


def test_a_late_message_makes_up_for_its_gap_in_a_later_batch():
    collector = new_collector()
    for number in (1, 2, 4, 3, 5):
        rows_of(collector, sflow(sequence=number))
    assert only_exporter(collector).lost_share == 0


def test_a_rate_that_is_no_longer_repeated_expires():
    collector, options = new_collector(), {149: (4, 1), 34: (4, 1000)}
    rows_of(collector, *[message(options_template(options), data(options, number=300))] * 2)
    rates = [
        rows_of(collector, one_record(RECORD), time=START + 600 * step)[0]["sampling_rate"]
        for step in range(16)
    ]
    assert (rates[11], rates[15]) == (1000, 1)


def test_a_flow_that_is_weeks_old_keeps_its_duration():
    fields = RECORD | {22: (4, 1000), 21: (4, 1000 + 26 * 86_400_000)}
    decoded = new_collector().decode(batch_of(one_record(fields, 9, uptime_ms=fields[21][1])))
    assert flows_from(decoded)["seconds"] == 26 * 86_400


def test_counters_full_of_ones_are_counted_and_not_believed():
    collector, fields = new_collector(), RECORD | {2: (8, 2**64 - 1), 1: (8, 2**64 - 1)}
    assert not len(flows_from(collector.decode(batch_of(one_record(fields)))))
    assert only_exporter(collector).faults == {Fault.IMPOSSIBLE: 1}


def test_silent_exporters_give_way_and_named_ones_always_get_in(monkeypatch):
    monkeypatch.setattr(collector_module, "MOST_EXPORTERS", 1)
    collector = Collector({parsed("192.0.2.0/24"): 0, parsed("192.0.2.99"): 0})
    sent = ((1, 0), (2, 20), (2, 700), (99, 701))
    counts = [
        len(rows_of(collector, netflow5(SYN), sender=f"192.0.2.{n}", time=START + t))
        for n, t in sent
    ]
    assert counts == [1, 0, 1, 1]


def test_a_cut_message_gives_its_whole_records():
    collector = new_collector()
    whole = message(template(RECORD), data(RECORD, RECORD, RECORD)), netflow5(SYN, SYN, SYN)
    assert len(rows_of(collector, *(each[:-5] for each in whole))) == 4
    assert only_exporter(collector).faults == {Fault.CUT: 2}


def test_strangers_and_other_datagrams_leave_no_exporter(monkeypatch):
    monkeypatch.setattr(collector_module, "MOST_EXPORTERS", 2)
    collector = Collector({parsed("192.0.2.0/24"): 0, parsed("192.0.2.2"): 8})
    assert not rows_of(collector, netflow5(SYN), sender="198.51.100.9")
    assert not rows_of(collector, b"", b"GET / HTTP/1.1 and so on", record(RECORD))
    rates = [
        row["sampling_rate"]
        for host in (1, 2, 3)
        for row in rows_of(collector, netflow5(SYN), sender=f"192.0.2.{host}")
    ]
    assert rates == [1, 8]
    assert list(collector.strangers) == ["198.51.100.9"]
    assert collector.faults == {
        Fault.NOT_ALLOWED: 1,
        Fault.NOT_AN_EXPORT: 3,
        Fault.TOO_MANY_EXPORTERS: 1,
    }


def test_templates_and_domains_are_capped():
    collector = new_collector()
    rows_of(collector, *(message(template(RECORD), domain=number) for number in range(3000)))
    exporter = collector.exporter(*divmod(number_of(parsed(ROUTER)), 1 << 64))
    assert (len(exporter.templates), len(exporter.streams)) == (MOST_TEMPLATES, MOST_STREAMS)
    assert len(rows_of(collector, message(data(RECORD), domain=2999))) == 1


def test_a_capture_without_exports_is_refused(save):
    with pytest.raises(surgewatch.InputError, match="leave out --exports"):
        list(surgewatch.detect(save(pcap([(0, ip(udp(payload=50)))])), exports=True))
