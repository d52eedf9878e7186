"""`surgewatch flows` beside nfpcapd and NFStream, as whole processes. Needs 15 GB of disk."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.captures import capture, piped
from benchmarks.common import DATA, SURGEWATCH, WORK, cached, heading, median_run, row, run

NFSTREAM = (
    "import sys; from nfstream import NFStreamer; NFStreamer(source=sys.argv[1], "
    "statistical_analysis=True, n_dissections=0).to_csv(sys.argv[2])"
)


def ours(path: Path, suffix: str = "parquet"):
    return median_run(SURGEWATCH, "flows", path, "-o", WORK / f"flows.{suffix}")


def nfpcapd(path: Path):
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        return median_run("nfpcapd", "-r", path, "-w", folder)


def nfstream(path: Path):
    return run(sys.executable, "-c", NFSTREAM, path, WORK / "nfstream.csv")


def start_up() -> None:
    small = DATA / "cicflowmeter/benign-skype.pcap"
    shutil.rmtree(WORK / "cache", ignore_errors=True)
    os.environ["NUMBA_CACHE_DIR"] = str(WORK / "cache")
    heading("Start-up", "Seconds")
    first = run(SURGEWATCH, "flows", small, "-o", WORK / "flows.parquet")
    row("first run, compiling", f"{first.seconds:.1f}")
    row("a capture of 3,000 packets", f"{ours(small).seconds:.2f}")
    row("--help", f"{median_run(SURGEWATCH, '--help').seconds:.2f}")


def against_peers() -> None:
    heading("Capture", "To Parquet", "To CSV", "Peak memory", "Peer", "Peer's time", "Ratio")
    for kind, millions, peer in (
        ("mixed", 10, nfpcapd),
        ("flood", 5, nfpcapd),
        ("mixed", 5, nfstream),
        ("flood", 1, nfstream),
    ):
        path = capture(kind, millions * 10**6)
        parquet, csv, other = ours(cached(path)), ours(cached(path), "csv"), peer(cached(path))
        row(
            f"{kind}, {millions}M packets",
            f"{parquet.seconds:.2f} s",
            f"{csv.seconds:.2f} s",
            f"{parquet.peak_mib:.0f} MiB",
            peer.__name__,
            f"{other.seconds:.1f} s",
            f"{other.seconds / parquet.seconds:.1f}x",
        )


def memory_at_ten_times() -> None:
    heading("Flood through a pipe", "Peak memory")
    for packets in (5_000_000, 50_000_000):
        with piped("flood", packets) as pipe:
            result = run(SURGEWATCH, "flows", "-", "-o", WORK / "flows.parquet", stdin=pipe)
        row(f"{packets // 10**6}M packets", f"{result.peak_mib:.0f} MiB")


if __name__ == "__main__":
    start_up()
    against_peers()
    memory_at_ten_times()
