"""What the benchmarks share: where data lives, and timing of whole processes."""

import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ.get("SURGEWATCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
LABELS = Path(__file__).parents[1] / "data"
WORK = Path(os.environ.get("SURGEWATCH_WORK", Path(tempfile.gettempdir(), "surgewatch-benchmarks")))
SURGEWATCH = Path(sys.executable).with_name("surgewatch")
WORK.mkdir(exist_ok=True)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    output: str


def run(*command: object, stdin: int | None = None) -> Run:
    # GNU time, because a child of this process would inherit our own peak memory.
    with tempfile.NamedTemporaryFile("r") as peak:
        call = ["time", "--format=%M", f"--output={peak.name}", *map(str, command)]
        started = time.perf_counter()
        done = subprocess.run(call, stdin=stdin, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr}")
        return Run(seconds, int(peak.read()) / 1024, done.stdout)


def median_run(*command: object, repeats: int = 3) -> Run:
    runs = [run(*command) for _ in range(repeats)]
    seconds = statistics.median(each.seconds for each in runs)
    return Run(seconds, max(each.peak_mib for each in runs), runs[0].output)


def cached(path: Path) -> Path:
    """Read a file or folder twice, so that it stays in memory and no tool waits for the disk."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    subprocess.run(["cat", *files, *files], stdout=subprocess.DEVNULL, check=True)
    return path


def in_parallel(function, tasks) -> list:
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.map(function, tasks, chunksize=1)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def isolate(module: str) -> None:
    """Start this module again in a network namespace that has nothing but loopback."""
    if not os.environ.get("SURGEWATCH_ISOLATED"):
        os.environ["SURGEWATCH_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", module, *sys.argv[1:]])
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
