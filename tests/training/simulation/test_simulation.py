import subprocess

import numpy as np
import pytest

import surgewatch
from surgewatch.core.incident import VectorName
from surgewatch.training.simulation.attacks import Attack
from surgewatch.training.simulation.capture_file import write_capture
from surgewatch.training.simulation.network import BusyNetwork
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import random_scenario
from surgewatch.training.simulation.views import FlowCache
from tests.packet_builders import read_packets
from tests.traffic_builders import Traffic


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_written_capture_reads_back_as_the_same_packets(tmp_path, program, ipv6):
    attacks = [Attack(vector, 200, 0, 3) for vector in VectorName]
    packets = np.concatenate(
        list(BusyNetwork(RandomSource(0), 50, 50, 3, attacks, ipv6=ipv6).packets())
    )
    write_capture([packets], tmp_path / "c.pcap")
    read, notes = read_packets(tmp_path / "c.pcap")
    fields = ["time_ns", "source_low", "destination_high", "source_port", "ip_bytes", "flags"]
    assert read[fields].tolist() == packets[fields].tolist()
    assert not notes.skipped
    options = ["-o", "ip.check_checksum:TRUE", "-Y", "ip.checksum.status == 1 or ipv6"]
    call = [program("tshark"), "-n", "-r", tmp_path / "c.pcap", *options]
    assert len(subprocess.run(call, capture_output=True, check=True).stdout.splitlines()) == len(
        packets
    )


@pytest.mark.parametrize("vector", VectorName)
def test_each_vector_is_detected_as_labelled(tmp_path, vector):
    options = {
        "rate": 200 if vector == VectorName.SLOW_CONNECTIONS else 2000,
        "seconds": 30,
        "attack_start": 5,
        "attack_seconds": 25,
        "flow_rate": 50,
    }
    label = surgewatch.simulate(tmp_path / "c.pcap", vectors=[vector], **options)
    (incident,) = surgewatch.detect(tmp_path / "c.pcap")
    assert (incident.target, incident.vectors[0].name) == (label.target, vector)
    assert abs((incident.start - label.start).total_seconds()) < 5


def test_a_seed_repeats():
    first, again, other = (random_scenario(RandomSource(seed)).flows for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_training_and_test_ranges_do_not_meet():
    training, test = (
        [random.scale(10, 1e6) for _ in range(300)]
        for random in (RandomSource(0, False), RandomSource(0, True))
    )
    leading = [
        {int(f"{value:.3e}"[:4].replace(".", "")) // 10 for value in part}
        for part in (training, test)
    ]
    assert leading[0].isdisjoint(range(20, 31))
    assert leading[1] <= set(range(19, 32))


def test_an_exporter_merges_and_delays_but_loses_nothing():
    traffic = Traffic()
    traffic.download(0, 100, 100, 1)
    flows = traffic.flows()
    records = FlowCache(idle=15, active=60, sweep=1).export(flows)
    assert len(records) == 4
    assert (records["packets"].sum(), records["ip_bytes"].sum()) == (
        15_000,
        flows["ip_bytes"].sum(dtype=float),
    )
    assert (records["arrival_ns"][2:] - records["end_ns"][2:] > 15e9).all()
