import gzip
import os
import re
import subprocess
import sys

import polars as pl
import pytest

import surgewatch
from tests.builders import flow_table
from tests.live import SURGEWATCH
from tests.namespaces import namespace
from tests.own_service import meters
from tests.ray_cluster import ADDRESS, TOKEN, kill_worker_reading, two_nodes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(isolated):
    with two_nodes() as net:
        yield net


@pytest.fixture(autouse=True)
def token(monkeypatch):
    for name, value in TOKEN.items():
        monkeypatch.setenv(name, value)


def survives_a_kill(cluster, path, *arguments):
    call = [*cluster.prefix, SURGEWATCH, *arguments, "--ray", ADDRESS]
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        while not kill_worker_reading(cluster, path):
            assert job.poll() is None, job.communicate()
        output, diagnostics = job.communicate(timeout=120)
    return job.returncode, output, diagnostics


def test_scores_are_the_local_ones_though_a_worker_dies(cluster, command, tmp_path):
    (tables := tmp_path / "tables").mkdir()
    for number, rows in enumerate((1000, 60_000, 0, 33)):
        flow_table(rows + 1, number % 3).head(rows).write_csv(tables / f"{number}.csv")
    job = "score", tables, "-o", tmp_path / "scores.parquet"
    local = command(*job)
    scores = pl.read_parquet(tmp_path / "scores.parquet")
    (tmp_path / "scores.parquet").unlink()
    status, output, diagnostics = survives_a_kill(cluster, tables / "1.csv", *job)
    assert (status, output) == (0, "")
    assert "A worker died" in diagnostics
    assert set(local[2].splitlines()) < set(diagnostics.splitlines())
    assert pl.read_parquet(tmp_path / "scores.parquet").equals(scores)
    assert scores.height == 61_033


def test_an_incident_that_spans_files_comes_out_once(cluster, command, tmp_path):
    whole = meters(0, 1, flood=(0, 6))
    header, size = whole[:24], 16 + 64
    for number, at in enumerate(range(24, len(whole), 40_000 * size)):
        part = header + whole[at : at + 40_000 * size + 5]  # the last frame is cut
        (tmp_path / f"{9 - number}.pcap.gz").write_bytes(gzip.compress(part, 1))
    status, output, diagnostics = command("detect", tmp_path, "--json")
    assert (status, len(output.splitlines()), diagnostics.count("cut short")) == (0, 1, 2)
    found = survives_a_kill(cluster, tmp_path / "9.pcap.gz", "detect", tmp_path, "--json")
    assert found[:2] == (0, output)
    assert set(diagnostics.splitlines()[-3:]) < set(found[2].splitlines())


def test_workers_on_two_nodes_find_in_an_archive_what_one_finds_here(
    cluster, command, data, tmp_path
):
    (tmp_path / "s.toml").write_text('[[limits]]\nper = "total"\npps = 1000')
    job = "detect", data / "field/networks/backbone.ndjson.zst", "--json", "--time-zone", "UTC"
    job += "--config", tmp_path / "s.toml", "--state"
    _, output, diagnostics = command(*job, tmp_path / "here", "--workers", 1)
    call = [*cluster.prefix, SURGEWATCH, *job, tmp_path / "there", "--ray", ADDRESS]
    done = subprocess.run(call, capture_output=True, text=True, timeout=600)
    assert sorted(done.stdout.splitlines()) == sorted(output.splitlines())
    assert {'"limit"', '"model"'} <= set(re.findall(r'"trigger": ("\w+")', output))
    assert diagnostics.splitlines()[-1] in done.stderr


def test_a_local_cluster_names_a_faulty_file_and_writes_nothing(isolated, tmp_path):
    (tmp_path / "t.csv").write_text(flow_table(3).write_csv() + '"' + "x" * (10 << 20))
    with namespace() as net:
        call = [*net.prefix, SURGEWATCH, "score", "t.csv", "-o", "s.csv", "--ray", "local"]
        done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert done.stderr.startswith("surgewatch: t.csv: a row is longer")
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_what_cannot_be_spread_is_refused(table):
    with pytest.raises(surgewatch.InputError, match="must be a file"):
        surgewatch.score(flow_table(3), ray="local").collect()
    with pytest.raises(surgewatch.InputError, match="HOST:PORT"):
        surgewatch.score(table, ray="somewhere").collect()
    with pytest.raises(surgewatch.InputError, match="must be a file"):
        list(surgewatch.detect("-", ray="local"))


def test_without_the_flag_nothing_imports_ray(table):
    code = f"import sys, surgewatch as s; s.score({str(table)!r}).collect(); "
    code += f"list(s.detect({str(table)!r})); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_ray_is_kept_from_uploading_the_working_folder(table, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(surgewatch.InputError, match="HOST:PORT"):
        surgewatch.score(table, ray="somewhere").collect()
    assert os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"


def test_workers_that_find_different_files_give_an_error_and_no_incident(cluster, tmp_path):
    (folder := tmp_path / "rotated").mkdir()
    (folder / "1.pcap").write_bytes(meters(0, 3, flood=(0, 3)))
    (tmp_path / "2.pcap").write_bytes(meters(3, 6, flood=(3, 6)))
    script = f"""
import shutil, surgewatch
from surgewatch.detector import Detector
follow = Detector.follow
def with_a_late_file(detector, steps):
    detector.clock  # the first worker lists the folder
    shutil.move({str(tmp_path / "2.pcap")!r}, {str(folder)!r})
    return follow(detector, steps)
Detector.follow = with_a_late_file
print(next(surgewatch.detect({str(folder)!r}, ray={ADDRESS!r}, workers=2)))
"""
    call = [*cluster.prefix, sys.executable, "-c", script]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.stdout == ""
    assert "InputError: the input has changed while the workers read it" in done.stderr
