import json

import polars as pl
import pytest

import surgewatch
from surgewatch.learning import table_adaptation, traffic_adaptation
from surgewatch.model.adaptation import Adaptation, Check
from tests.builders import flow_table
from tests.own_service import meters
from tests.packet_builders import SERVER


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    for module in (table_adaptation, traffic_adaptation):
        monkeypatch.setattr(module, "_REHEARSED", range(150))
        monkeypatch.setattr(module, "_HELD_OUT", range(150, 190))
        monkeypatch.setattr(module, "_CHANGES", module._CHANGES | {"steps_per_epoch": 120})
    monkeypatch.setattr(traffic_adaptation, "_FLOODS", 60)
    monkeypatch.setattr(traffic_adaptation, "_HELD_OUT_FLOODS", 10)


def test_a_service_is_silenced_and_a_flood_on_it_still_caught(command, save, tmp_path):
    first, later = save(meters(0, 30), "first.pcap"), save(meters(30, 90), "later.pcap")
    flooded, model = save(meters(90, 110, flood=(100, 103)), "flooded.pcap"), tmp_path / "own.onnx"
    assert len(list(surgewatch.detect(later))) == 1
    status, output, _ = command("adapt", "--benign", first, "-o", model, "--json")
    own = json.loads(output)["checks"][0]
    assert (status, own["name"], own["wrong_after"]) == (0, "benign windows of yours", 0)
    assert own["wrong_before"] > 0
    assert list(surgewatch.detect(later, model=model)) == []
    (flood,) = surgewatch.detect(flooded, model=model)
    assert (flood.target, flood.vectors[0].name) == (SERVER, "udp_flood")


def test_tables_adapt_the_table_model_by_their_labels(command, tmp_path):
    # The classes change places, so that the bundled model cannot be right by chance.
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
    monkeypatch.setattr(table_adaptation, "_check", lambda name, *_: Check(name, 500, 5, 16, True))
    (tmp_path / "m").write_text("the old one")
    with pytest.raises(surgewatch.InputError, match="would miss 16 instead of 5"):
        surgewatch.adapt(tmp_path / "m", benign=table)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old one"]
    Adaptation("table", [Check("", 500, 5, 15, True), Check("", 9, 0, 9)], []).refuse_if_forgetful()


def test_too_little_to_learn_from_is_refused(tmp_path):
    flow_table(5).write_csv(tmp_path / "t.csv")
    with pytest.raises(surgewatch.InputError, match="give normal traffic"):
        surgewatch.adapt(tmp_path / "m")
    with pytest.raises(surgewatch.InputError, match="needs 10 benign flows or more"):
        surgewatch.adapt(tmp_path / "m", benign=tmp_path / "t.csv")
