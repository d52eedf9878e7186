import json
from contextlib import nullcontext
from ipaddress import ip_address

import numpy as np
import polars as pl
import pytest

import surgewatch
from surgewatch.core.flow import FLOW
from surgewatch.daemon.storage.store import FILE_NAME, Store
from surgewatch.research import table_adaptation
from surgewatch.training import adaptation, traffic_adaptation
from surgewatch.training.adaptation import Adaptation, Check
from surgewatch.training.hyperparameters import UNLABELLED
from surgewatch.training.own_examples import attack_alone, tagged
from surgewatch.training.traffic_examples import TrafficExamples
from tests.builders import flow_table
from tests.own_service import meters
from tests.packet_builders import SERVER, ip, pcap, udp


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    changes = traffic_adaptation._CHANGES | {"steps_per_epoch": 200}
    monkeypatch.setattr(traffic_adaptation, "_CHANGES", changes)
    monkeypatch.setattr(traffic_adaptation, "_REHEARSED", range(800))
    monkeypatch.setattr(traffic_adaptation, "_HELD_OUT", range(1400, 1500))
    monkeypatch.setattr(traffic_adaptation, "_FLOODS", 60)
    monkeypatch.setattr(traffic_adaptation, "_HELD_OUT_FLOODS", 10)


@pytest.mark.slow
def test_a_service_is_silenced_and_a_flood_on_it_still_caught(command, save, tmp_path):
    first, later = save(meters(0, 30), "first.pcap"), save(meters(30, 90), "later.pcap")
    flooded, model = save(meters(90, 110, flood=(100, 103)), "flooded.pcap"), tmp_path / "own.onnx"
    assert len(list(surgewatch.detect(later))) == 1
    status, output, notes = command("adapt", "--benign", first, "-o", model, "--json")
    assert output, notes
    own = json.loads(output)["checks"][0]
    assert (status, own["name"], own["wrong_after"]) == (0, "benign windows, of yours", 0)
    assert own["wrong_before"] > 0
    assert f"udp_flood on {SERVER}" in json.loads(output)["remarks"][0]
    assert list(surgewatch.detect(later, model=model)) == []
    (flood,) = surgewatch.detect(flooded, model=model)
    assert (flood.target, flood.vectors[0].name) == (SERVER, "udp_flood")


@pytest.mark.slow
def test_tables_adapt_the_table_model_by_their_labels(command, tmp_path, monkeypatch):
    # The classes change places, so that the bundled model cannot be right by chance.
    # That teaches it to miss attacks, which it would otherwise refuse.
    monkeypatch.setattr(adaptation, "_MOST_LOST_RECALL", 1)
    errors = []
    for labels in ({}, {"Syn": "BENIGN", "BENIGN": "Syn"}):
        given, others = (
            flow_table(200, seed).with_columns(pl.col("Label").replace(labels)) for seed in (0, 1)
        )
        errors.append((surgewatch.evaluate(others).accuracy, given, others))
    before, given, others = min(errors, key=lambda each: each[0])
    given.write_csv(tmp_path / "given.csv")
    status, output, notes = command(
        "adapt", "--benign", tmp_path / "given.csv", "-o", tmp_path / "m"
    )
    assert status == 0, notes
    assert "Wrong before" in output
    assert "Took 100 rows as attack, by the label" in notes
    assert before <= 0.5
    assert surgewatch.evaluate(others, model=tmp_path / "m").accuracy > 0.95


def test_a_model_that_lost_its_recall_is_not_written(monkeypatch, table, tmp_path):
    monkeypatch.setattr(table_adaptation, "_CHANGES", {"epochs": 1, "steps_per_epoch": 1})
    for scenarios in ("_REHEARSED", "_HELD_OUT"):
        monkeypatch.setattr(table_adaptation, scenarios, range(20))
    monkeypatch.setattr(table_adaptation, "_checks", lambda *_: [Check("", 500, 5, 16, 10)])
    (tmp_path / "m").write_text("the old one")
    with pytest.raises(surgewatch.InputError, match="would miss 16 instead of 5"):
        surgewatch.adapt(tmp_path / "m", benign=table)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old one"]


@pytest.mark.parametrize(("lost", "is_refused"), [(10, False), (11, True)])
def test_two_percent_of_the_recall_may_go(lost, is_refused):
    truth = np.arange(1000) < 500
    checks = Check.of_each_class("", truth, truth, np.arange(1000) >= lost)
    with pytest.raises(surgewatch.InputError) if is_refused else nullcontext():
        Adaptation("table", checks, []).refuse_if_forgetful()
    assert [check.wrong_after for check in checks] == [500, lost]


def test_a_flood_over_many_ports_is_all_attack_and_the_rest_is_unlabelled():
    victim, neighbour = "2001:db8:1::1", "2001:db8:2::1"
    flows = np.zeros(900, FLOW)
    flows["packets"], flows["sampling_rate"], flows["protocol"] = 1, 1, 6
    flows["source_port"] = flows["destination_port"] = np.arange(900)
    for part, host in ((slice(600), victim), (slice(600, None), neighbour)):
        halves = divmod(int(ip_address(host)), 1 << 64)
        flows["destination_high"][part], flows["destination_low"][part] = halves
    flows["protocol"][:50] = 17
    assert np.flatnonzero(tagged(flows, None)["tag"]).tolist() == list(range(50, 600))
    assert np.flatnonzero(tagged(flows, neighbour)["tag"]).tolist() == list(range(600, 900))
    windows = TrafficExamples(np.zeros((2, 3, 1)), np.array([[0, 0, 0], [1, 1, 0]], np.int8))
    assert attack_alone(windows).labels.tolist() == [[1, 1, UNLABELLED]]


def test_labelled_attacks_are_never_learned_as_normal_traffic(table, tmp_path):
    with pytest.raises(surgewatch.InputError, match="has rows labelled 'Syn'"):
        surgewatch.adapt(tmp_path / "m", benign=table, kind="traffic")


def test_the_state_database_is_no_output(tmp_path):
    Store(tmp_path).close()
    with pytest.raises(surgewatch.InputError, match="would replace an input"):
        surgewatch.adapt(tmp_path / FILE_NAME, state=tmp_path)


def test_too_little_to_learn_from_is_refused(tmp_path):
    flow_table(5).write_csv(tmp_path / "t.csv")
    with pytest.raises(surgewatch.InputError, match="give normal traffic"):
        surgewatch.adapt(tmp_path / "m")
    with pytest.raises(surgewatch.InputError, match="needs 10 benign flows or more"):
        surgewatch.adapt(tmp_path / "m", benign=tmp_path / "t.csv")
    (tmp_path / "few.pcap").write_bytes(pcap([(0, ip(udp(1, 2), 1, SERVER))]))
    with pytest.raises(surgewatch.InputError, match="no target in the input gets enough traffic"):
        surgewatch.adapt(tmp_path / "m", benign=tmp_path / "few.pcap")
