"""Real exporters and a real interface. The benchmarks do the same with every capture."""

import subprocess

import pytest

import surgewatch
from tests.export_builders import capture_of
from tests.live import SURGEWATCH, eventually
from tests.namespaces import namespace
from tests.real_exporters import FORMATS, export, recorded

pytestmark = pytest.mark.slow
ATTACK = "captures/attack/snmp-amplification.pcapng"
BENIGN = "captures/benign/compactor/knot-live.raw.pcap"


def verdicts(incidents):
    return {(each.target, each.vectors[0].name, each.vectors[0].service) for each in incidents}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_real_exporter_gives_what_the_packets_give(kind, data, program, watching, tmp_path):
    program("pmacctd" if kind == "sFlow" else "softflowd")
    watched = watching()
    export(kind, data / ATTACK, watched.port, tmp_path)
    watched.event("start")
    ended = [event.incident for event in watched.stop() if event.kind == "end"]
    (expected,) = surgewatch.detect(data / ATTACK)
    assert verdicts(ended) == verdicts([expected])
    assert ended[0].packets == pytest.approx(expected.packets, rel=0.05)


@pytest.mark.parametrize("kind", FORMATS[:3])
def test_the_export_of_a_busy_dns_server_is_no_attack(kind, data, program, save, tmp_path):
    program("softflowd")
    datagrams = recorded(lambda port: export(kind, data / BENIGN, port, tmp_path))
    detection = surgewatch.detect(save(capture_of(datagrams)), exports=True)
    assert not list(detection)
    assert detection.survey.windows


def test_a_replay_between_two_namespaces(data, program, isolated, process):
    with namespace() as sender, namespace() as aggregator:
        sender.join(aggregator, "out0", "in0")
        watch = process("--interface", "in0", prefix=aggregator.prefix)
        aggregator.ip("link set in0 down")
        eventually(lambda: watch.said("Interface in0 is down"))
        aggregator.ip("link set in0 up")
        eventually(lambda: "state UP" in sender.run("ip", "link", "show", "out0"))
        sender.run(program("tcpreplay"), "--intf1=out0", "--duration=20", data / ATTACK)
        watch.event("start")
        assert watch.end() == 0
    (expected,) = surgewatch.detect(data / ATTACK)
    end = watch.events[-1]
    assert (end["target"], end["vectors"][0]["service"]) == (expected.target, "snmp")
    assert end["packets"] == pytest.approx(expected.packets, rel=0.02)
    assert end["bytes"] == pytest.approx(expected.bytes, rel=0.02)


def test_a_missing_capability_is_named(isolated):
    without = *isolated("--net"), "setpriv", "--bounding-set=-net_raw"
    call = [*without, SURGEWATCH, "watch", "--interface", "lo"]
    done = subprocess.run(call, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "needs the capability CAP_NET_RAW" in done.stderr
