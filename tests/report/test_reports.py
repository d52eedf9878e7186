import polars as pl
import pytest

import surgewatch
from tests.builders import QUICK, flow_table


def test_the_training_report_draws_and_labels_stay_text(browse, tmp_path):
    label = pl.col("Label").replace("Syn", "DDoS </script><img src=x>")
    table = flow_table(200).with_columns(label)
    surgewatch.train(table, tmp_path / "m", recipe="paper", report=tmp_path / "r.html", **QUICK)
    page, drawn = browse((tmp_path / "r.html").as_uri())
    assert drawn == ["radar", "accuracy", "classes", "labels", "loss", "validation"]
    assert "<img" not in page
    assert "DDoS &lt;/script&gt;" in page
    assert "Naive Bayes" in page


@pytest.mark.parametrize("vectors", [[], ["syn_flood"]])
def test_the_incident_report_draws_and_file_names_stay_text(browse, tmp_path, vectors):
    capture = tmp_path / "<img src=x>.pcap"
    surgewatch.simulate(capture, vectors=vectors, seconds=8, flow_rate=50)
    list(surgewatch.detect(capture, report=tmp_path / "r.html"))
    page, drawn = browse((tmp_path / "r.html").as_uri())
    assert drawn == ["timeline"]
    assert "<img" not in page
    assert ("What the model went by" in page) == bool(vectors)
