import json
import subprocess
import sys

import pytest

import surgewatch
from tests.packet_builders import ip, pcap, udp


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "c.pcap"
    surgewatch.simulate(path, vectors=["syn_flood"], seconds=8, flow_rate=50)
    return path


def test_json_lines_hold_the_documented_fields(command, capture):
    status, out, err = command("detect", capture, "--json")
    (incident,) = map(json.loads, out.splitlines())
    names = "id target start end detected_at severity confidence packets bytes peak_pps peak_bps"
    assert set(incident) >= {*names.split(), "sources", "vectors"}
    assert incident["start"].startswith("2027-01-02T10:00:0")
    assert incident["start"].endswith("Z")
    assert incident["vectors"] == [{"name": "syn_flood", "service": None, "share": 1.0}]
    assert (status, "1 incident in" in err) == (0, True)


def test_a_pipe_gives_the_same_incidents(command, capture):
    call = [sys.executable, "-m", "surgewatch", "detect", "-", "--json"]
    piped = subprocess.run(call, input=capture.read_bytes(), capture_output=True, check=True)
    assert piped.stdout.decode() == command("detect", capture, "--json")[1]


def test_silence_is_told_from_too_little_evidence(command, capture, save):
    assert command("detect", capture, "--protect", "198.18.0.0/30")[1].startswith("No attack in")
    few = save(pcap((at, ip(udp(at))) for at in range(8)))
    _, out, err = command("detect", few, "--sampling-rate", 1000)
    assert out.startswith("Too little evidence in 8 packets")
    assert "detection floor: 1,250 packets/s" in out
    assert "Too little evidence for 1 window" in err


def test_the_demo_finds_its_attack_and_nothing_else(command, tmp_path):
    status, out, _ = command("demo", "-o", tmp_path)
    assert status == 0
    assert out.count("attack on") == out.count("attack on 198.18.0.7") == 1
    assert "syn_flood" in out
    assert "udp_amplification" in out
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect notes.txt", "nor is it a pcap"),
        ("detect c.pcap --protect lan", "'lan' is not an IP address"),
        ("detect c.pcap --sampling-rate 0", "sampling rate"),
        ("detect c.pcap --report c.pcap", "would replace an input"),
        ("simulate -o s.pcap --vector smurf", "no vector 'smurf'"),
        ("simulate -o s.pcap --vector syn_flood --rate 1e12", "would hold over"),
    ],
)
def test_bad_usage(command, save, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    save(pcap([]), "c.pcap"), save(b"hello", "notes.txt")
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err


def test_a_table_model_is_refused(command, capture, model):
    assert "needs a traffic model" in command("detect", capture, "--model", model)[2]


def test_the_settings_and_prefixes_are_safe_from_slips(command, save):
    capture, settings = save(pcap([])), save(b"", "settings.toml")
    for options, message in (
        (("--config", settings, "--report", settings), "would replace an input"),
        (("--protect", "192.0.2.0/2"), "did you mean 192.0.0.0/2?"),
    ):
        status, _, error = command("detect", capture, *options)
        assert (status, message in error) == (2, True)


def test_withdrawing_an_empty_list_withdraws_nothing(tmp_path):
    assert surgewatch.Rules(tmp_path).withdraw([]) == []
