import polars as pl
import pytest

import surgewatch
from tests.builders import QUICK, flow_table
from tests.pages import broken_words, clipped_on_paper, drawn_charts


def test_the_training_report_draws_and_labels_stay_text(visit, tmp_path):
    label = pl.col("Label").replace("Syn", "DDoS </script><img src=x>")
    table = flow_table(200).with_columns(label)
    surgewatch.train(table, tmp_path / "m", recipe="paper", report=tmp_path / "r.html", **QUICK)
    page = visit((tmp_path / "r.html").as_uri())
    assert set(drawn_charts(page)) == {
        "radar",
        "accuracy",
        "classes",
        "labels",
        "loss",
        "validation",
        "roc",
        "precision",
    }
    assert not page.locator("img").count()
    assert "DDoS </script>" in page.inner_text("main")
    assert "Naive Bayes" in page.inner_text("main")
    assert not clipped_on_paper(page)


def test_an_lstm_is_called_one(table, tmp_path, command):
    surgewatch.train(table, tmp_path / "m", encoder="lstm", report=tmp_path / "r.html", **QUICK)
    printed = command("evaluate", table, "--model", tmp_path / "m")[1]
    for text in (printed, (tmp_path / "r.html").read_text()):
        assert ("LSTM" in text, "Transformer" in text) == (True, False)


@pytest.mark.parametrize("vectors", [[], ["syn_flood"]])
def test_the_incident_report_draws_and_file_names_stay_text(visit, tmp_path, vectors):
    capture = tmp_path / "<img src=x>.pcap"
    surgewatch.simulate(capture, vectors=vectors, seconds=8, flow_rate=50)
    list(surgewatch.detect(capture, protect=["0.0.0.0/0"], report=tmp_path / "r.html"))
    page = visit((tmp_path / "r.html").as_uri())
    assert drawn_charts(page) == ["timeline"] + ["attack1"] * len(vectors)
    assert not page.locator("img").count()
    assert ("What the model went by" in page.inner_text("main")) == bool(vectors)
    assert "Only attacks on or from 0.0.0.0/0." in page.inner_text("main")
    assert not clipped_on_paper(page)
    assert not broken_words(visit(page.url, width=360))
