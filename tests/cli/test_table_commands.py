import json
import subprocess
import sys

import polars as pl
import pytest

from tests.builders import flow_table


@pytest.mark.parametrize(("name", "load"), [("s.csv", pl.read_csv), ("s.parquet", pl.read_parquet)])
def test_score_and_evaluate_agree(command, table, model, tmp_path, name, load):
    assert command("score", table, "-o", tmp_path / name, "--model", model)[:2] == (0, "")
    scores = load(tmp_path / name)
    assert scores["Source Port"].to_list() == pl.read_csv(table)["Source Port"].to_list()
    assert scores["prediction"].to_list() == (scores["attack_probability"] >= 0.5).to_list()
    result = json.loads(command("evaluate", table, "--model", model, "--json")[1])
    assert result["tp"] == scores.filter(Label="Syn", prediction=1).height
    assert result["tn"] == scores.filter(Label="BENIGN", prediction=0).height
    assert result["accuracy"] == (result["tp"] + result["tn"]) / 600


def test_train_says_what_it_did(command, tmp_path):
    frame = flow_table(200)
    frame[0, "Label"] = "PortScan"
    frame.write_csv(tmp_path / "t.csv")
    options = ["--epochs", 1, "--steps-per-epoch", 5, "--width", 8, "--json"]
    status, out, err = command("train", tmp_path / "t.csv", "-o", tmp_path / "m", *options)
    result = json.loads(out)
    assert status == 0
    assert result["tp"] + result["fn"] == result["tn"] + result["fp"] == 20
    assert result["settings"]["width"] == 8
    for text in ("attack (1): Syn 100", "denial of service: PortScan 1", "Epoch 1: training loss"):
        assert text in err


def test_score_takes_a_pipe_without_addresses_and_needs_no_pytorch(tmp_path):
    script = (
        "import sys; sys.modules.update(torch=None, onnx=None, sklearn=None);"
        "from surgewatch.cli import main; main()"
    )
    text = flow_table(3).drop("Source IP", "Destination IP", "Label").write_csv()
    call = [sys.executable, "-c", script, "score", "-", "-o", tmp_path / "s.csv"]
    subprocess.run(call, input=text, text=True, check=True)
    assert pl.read_csv(tmp_path / "s.csv")["line"].to_list() == [2, 3, 4]


def test_text_stays_text_in_a_spreadsheet(command, tmp_path):
    flow_table(2).with_columns(Label=pl.Series(["=1+1", "-1"])).write_csv(tmp_path / "t.csv")
    command("score", tmp_path / "t.csv", "-o", tmp_path / "s.csv")
    assert pl.read_csv(tmp_path / "s.csv")["Label"].to_list() == ["'=1+1", "-1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("score none.csv -o s.csv", "none.csv: no such file"),
        ("score t.csv -o t.csv", "would replace an input"),
        ("score t.csv -o s.txt", "must end in .csv or .parquet"),
        ("score t.csv -o none/s.csv", "does not exist"),
        ("score t.csv -o s.csv --model t.csv", "not a surgewatch model"),
        ("score t.csv faulty.csv -o s.csv", "quotation mark"),
        ("score t.csv faulty.csv -o s.parquet", "quotation mark"),
        ("score t.csv", "--output"),
        ("train t.csv -o m --report m", "would replace the model"),
        ("train t.csv -o m --recipe best", "best"),
    ],
)
def test_bad_usage_gives_one_message_and_no_file(
    command, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    text = flow_table(50).write_csv()
    (tmp_path / "t.csv").write_text(text)
    (tmp_path / "faulty.csv").write_text(text + '"' + text)
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["faulty.csv", "t.csv"]
    assert (tmp_path / "t.csv").read_text() == text
