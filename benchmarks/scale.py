"""Full size, and Ray: python -m benchmarks.scale [rows|ray]

The rows are tiled from the real slices, so they say nothing of accuracy. It needs 20 GB of disk,
and root for the cluster's network namespace.
"""

import os
import subprocess
import sys
import time
from functools import partial

import polars as pl

from benchmarks import inputs
from benchmarks.common import SURGEWATCH, WORK, cached, heading, row, run
from benchmarks.score_speed import tiled_table
from tests.ray_cluster import ADDRESS, TOKEN, kill_worker_reading, two_nodes

_SCORES = WORK / "scores.parquet"


def rows() -> None:
    heading("Job", "Rows", "Time", "Microseconds a row", "Peak memory")
    for count in (2_000_000, 20_000_000):
        for job, output in (("score", _SCORES), ("train", WORK / "out.onnx")):
            done = run(SURGEWATCH, job, cached(tiled_table(count)), "-o", output)
            figures = f"{done.seconds:.1f} s", f"{1e6 * done.seconds / count:.2f}"
            row(job, f"{count:,}", *figures, f"{done.peak_mib:,.0f} MiB")


def _outcome(net, job: list, *options: str, killed=None) -> tuple[float, object]:
    _SCORES.unlink(missing_ok=True)
    began, call = time.perf_counter(), [*net.prefix, SURGEWATCH, *job, *options]
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while killed and not kill_worker_reading(net, killed):
            assert process.poll() is None, "no worker was killed"
            time.sleep(0.02)
        output = process.communicate()[0]
    seconds = time.perf_counter() - began
    assert not process.returncode
    return seconds, output or pl.read_parquet(_SCORES).hash_rows().to_numpy().tobytes()


def ray() -> None:
    os.environ.update(TOKEN)
    tables, captures = (
        inputs.many_tables(4_000_000, 500_000),
        inputs.rotated(20_000_000, 2_500_000, "flood"),
    )
    jobs = {
        "score, 8 tables of 500,000 rows": ["score", tables, "-o", _SCORES],
        "detect, a flood in 8 captures of 2.5M packets": ["detect", captures, "--json"],
    }
    heading("Job", "No Ray", "Two nodes", "A worker killed", "--ray local", "Same results")
    with two_nodes() as net:
        for name, job in jobs.items():
            outcome = partial(_outcome, net, job)
            outcome("--ray", ADDRESS)  # compiles, and fills the page cache
            killed = sorted(job[1].iterdir())[4]
            runs = [outcome(), outcome("--ray", ADDRESS), outcome("--ray", ADDRESS, killed=killed)]
            runs.append(outcome("--ray", "local"))
            row(name, *(f"{seconds:.1f} s" for seconds, _ in runs), len({r for _, r in runs}) == 1)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("rows", "ray"):
        {"rows": rows, "ray": ray}[part]()
