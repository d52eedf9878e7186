import os
import re
import subprocess

import polars as pl
import pytest

import surgewatch
from tests.builders import QUICK, flow_table


@pytest.fixture
def rendered(program, tmp_path):
    """The report as a browser has it, and the charts that were drawn."""

    def render():
        flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
        flags += ["--disable-component-update", f"--user-data-dir={tmp_path / 'browser'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        call = [program("chromium"), *flags, "--dump-dom", (tmp_path / "r.html").as_uri()]
        page = subprocess.run(call, capture_output=True, text=True, check=True, timeout=120).stdout
        # The chart library sizes a canvas when it draws on it.
        return page, re.findall(r'<canvas id="(\w+)"[^>]* width=', page)

    return render


def test_the_training_report_draws_and_labels_stay_text(rendered, tmp_path):
    label = pl.col("Label").replace("Syn", "DDoS </script><img src=x>")
    table = flow_table(200).with_columns(label)
    surgewatch.train(table, tmp_path / "m", recipe="paper", report=tmp_path / "r.html", **QUICK)
    page, drawn = rendered()
    assert drawn == ["radar", "accuracy", "classes", "labels", "loss", "validation"]
    assert "<img" not in page
    assert "DDoS &lt;/script&gt;" in page
    assert "Naive Bayes" in page


@pytest.mark.parametrize("vectors", [[], ["syn_flood"]])
def test_the_incident_report_draws_and_file_names_stay_text(rendered, tmp_path, vectors):
    capture = tmp_path / "<img src=x>.pcap"
    surgewatch.simulate(capture, vectors=vectors, seconds=8, flow_rate=50)
    list(surgewatch.detect(capture, report=tmp_path / "r.html"))
    page, drawn = rendered()
    assert drawn == ["timeline"]
    assert "<img" not in page
    assert ("What the model went by" in page) == bool(vectors)
