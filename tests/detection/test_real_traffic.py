"""The bundled model was trained on these captures; benchmarks/ has the figures for unseen ones."""

import csv

import pytest

import surgewatch
from tests.tshark_shares import RANKINGS, by_tshark, largest_difference


def test_every_attack_that_must_be_caught_is(data):
    folder = data / "captures/attack"
    with (folder / "labels.tsv").open() as file:
        labels = [row for row in csv.DictReader(file, delimiter="\t") if row["alert"] == "must"]
    assert len(labels) == 9
    for label in labels:
        found = {
            (each.target, each.vectors[0].name)
            for each in surgewatch.detect(folder / label["file"])
        }
        assert found == {(label["victim"], label["main_vector"])}, label["file"]


def test_a_short_real_capture_gives_its_true_volume(data):
    (incident,) = surgewatch.detect(data / "captures/attack/snmp-amplification.pcapng")
    assert (incident.packets, incident.sources) == pytest.approx((4373, 4276), rel=0.01)
    assert incident.vectors[0].service == "snmp"


def test_no_benign_capture_raises_an_incident(data):
    paths = sorted(data.glob("captures/benign/*/*"))
    assert len(paths) == 158
    assert [(path.name, each.target) for path in paths for each in surgewatch.detect(path)] == []


@pytest.mark.parametrize(
    ("name", "vector"), [("Syn.head.csv", "syn_flood"), ("DrDoS_SSDP.head.csv", "udp_flood")]
)
def test_tables_with_addresses(data, name, vector):
    (incident,) = surgewatch.detect(data / "tables/cic-ddos2019/01-12" / name)
    assert (incident.target, incident.vectors[0].name) == ("192.168.50.1", vector)


@pytest.mark.parametrize("dialect", ["surgewatch", "cic2019"])
def test_our_own_tables_give_the_verdict_of_their_packets(data, tmp_path, dialect):
    def targets(capture):
        surgewatch.flows(data / "captures" / capture, dialect=dialect).write(tmp_path / "f.csv")
        return [
            (each.target, each.vectors[0].name) for each in surgewatch.detect(tmp_path / "f.csv")
        ]

    assert targets("attack/cic2019-syn-flood.pcap") == [("192.168.50.4", "syn_flood")]
    assert targets("benign/compactor/knot-live.raw.pcap") == []


def test_a_table_without_addresses_points_to_score(data):
    with pytest.raises(surgewatch.InputError, match=r"victims cannot be named.*surgewatch score"):
        list(surgewatch.detect(data / "tables/cic-ddos2019-cleaned/01-12/Syn.parquet"))


def test_unclear_times_need_a_format(data):
    table = data / "tables/other/ids2017-friday-head.csv"
    with pytest.raises(surgewatch.InputError, match="--time-format"):
        list(surgewatch.detect(table))
    detection = surgewatch.detect(table, time_format="%d/%m/%Y %H:%M")
    assert (list(detection), detection.survey.windows > 0) == ([], True)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("attacks/cic2017-slowhttptest-c.pcap", "192.168.10.50"),
        ("attacks/greedos-spoofed-syn.pcap", "192.168.0.200"),
        ("faults/carpet-on-a-56.pcap", "/56"),
    ],
)
def test_an_attack_with_pauses_or_steps_in_time_or_many_hosts_is_one_incident(data, name, target):
    (incident,) = surgewatch.detect(data / "field" / f"{name}.zst")
    assert incident.target.endswith(target)


@pytest.mark.parametrize("name", ["synack-reflection.pcap", "snmp-amplification.pcapng"])
def test_sources_and_ports_are_those_of_tshark(data, program, name):
    program("tshark")
    counts = by_tshark(data / "captures/attack" / name, "10.10.10.10")
    (incident,) = surgewatch.detect(data / "captures/attack" / name)
    packets = counts["top_sources"].total()
    for ranking in RANKINGS:
        assert largest_difference(getattr(incident, ranking), counts[ranking], packets) < 0.02
    assert incident.sources == pytest.approx(len(counts["top_sources"]), rel=0.03)
