import os
import re
import subprocess

import polars as pl

import surgewatch
from tests.builders import QUICK, flow_table

HOSTILE = "DDoS </script><img src=x onerror=document.title='taken'>"


def test_the_report_draws_in_a_browser_and_labels_stay_text(program, tmp_path):
    flow_table(200).with_columns(pl.col("Label").replace("Syn", HOSTILE)).write_csv(
        tmp_path / "t.csv"
    )
    surgewatch.train(tmp_path / "t.csv", tmp_path / "m", report=tmp_path / "r.html", **QUICK)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", f"--user-data-dir={tmp_path / 'browser'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    call = [program("chromium"), *flags, "--dump-dom", (tmp_path / "r.html").as_uri()]
    page = subprocess.run(call, capture_output=True, text=True, check=True, timeout=120).stdout
    # The chart library sizes a canvas when it draws on it.
    drawn = re.findall(r'<canvas id="(\w+)"[^>]* width=', page)
    assert drawn == ["radar", "accuracy", "classes", "labels", "loss", "validation"]
    assert "<img" not in page
    assert "DDoS &lt;/script&gt;" in page
