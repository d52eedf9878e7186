"""Archives as people have them: python -m benchmarks.archives [totals] [speed]

`totals` reads every file of real traffic as it is, beside nfdump's own totals where it has them.
`speed` compares a folder of nfcapd files with the same records through `nfdump -o json`.
"""

import csv
import io
import json
import logging
import re
import resource
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.common import DATA, SURGEWATCH, WORK, cached, heading, row, run
from surgewatch.inputs.archives.reader import ArchiveInput
from surgewatch.inputs.archives.recognition import NFCAPD_MAGIC
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import kind_of, open_files
from surgewatch.inputs.sources import first_bytes, open_source
from surgewatch.inputs.summary import InputSummary

FOLDERS = "networks", "attacks", "formats"
RECORDS = 1_000_000
RECORDS_IN_A_FILE = 100_000
COMPRESSIONS = {"none": [], "LZ4": ["-y"], "LZO": ["-z"], "bzip2": ["-j"]}
READ_ONLY = """
import sys, pathlib
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import open_files
from surgewatch.inputs.summary import InputSummary
opened = open_files([pathlib.Path(sys.argv[1])], ReadOptions(), InputSummary(1, None))
print(sum(map(len, opened.batches())))
"""


def our_totals(path: Path) -> tuple[int, int, int]:
    """Of an archive, before what two routers have both seen is counted once."""
    opened = open_files([path], ReadOptions(), InputSummary(1, None))
    is_archive = isinstance(opened, ArchiveInput)
    batches = (each["flow"] for each in opened.observations()) if is_archive else opened.batches()
    totals = np.zeros(3)
    for flows in batches:
        rates = flows["sampling_rate"].astype(float)
        totals += len(flows), flows["packets"] @ rates, flows["ip_bytes"] @ rates
    return tuple(map(round, totals))


def nfdumps_totals(path: Path) -> tuple[int, int, int] | None:
    """From its summary of an nfcapd file, or summed from what it has printed."""
    head = first_bytes(path, 200)
    if head.startswith(NFCAPD_MAGIC):
        summary = run("nfdump", "-r", path, "-N", "-s", "proto").output
        found = re.search(r"flows: (\d+), total bytes: (\d+), total packets: (\d+)", summary)
        return int(found[1]), int(found[3]), int(found[2])
    if not head.startswith(b"ts,te,") and b"export_sysid" not in head:
        return None
    with open_source(path) as source:
        lines = io.StringIO(source.read(1 << 28).decode())
    if head.startswith(b"ts,"):
        counts = [(int(each["ipkt"]), int(each["ibyt"])) for each in csv.DictReader(lines)]
    else:
        counts = [(each["in_packets"], each["in_bytes"]) for each in map(json.loads, lines)]
    return len(counts), *map(sum, zip(*counts, strict=True))


def totals() -> None:
    heading("File", "Read as", "Records", "Packets", "Bytes", "nfdump's totals")
    paths = [path for name in FOLDERS for path in sorted((DATA / "field" / name).iterdir())]
    paths = [path for path in paths if not path.name.endswith("labels.tsv")]
    for path in paths:
        ours, theirs = our_totals(path), nfdumps_totals(path)
        assert ours[0], path
        # Flow records hold their counters as 32-bit floats.
        is_same = theirs and np.allclose(ours, theirs, rtol=1e-7, atol=0)
        verdict = "the same" if is_same else f"DIFFER: {theirs}" if theirs else ""
        row(path.name, kind_of([path]), *(f"{each:,}" for each in ours), verdict)
    print(f"\nAll {len(paths)} files were read.")


def archive(compression: str) -> Path:
    """A flood in which each packet is a flow, in files that follow each other in time."""
    folder = WORK / f"nfcapd-{RECORDS}-{compression}"
    if not folder.exists():
        scratch = folder.with_suffix(".part")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        if compression == "none":
            _collect(scratch)
        else:
            for path in archive("none").iterdir():
                run("nfdump", "-r", path, *COMPRESSIONS[compression], "-w", scratch / path.name)
        scratch.rename(folder)
    return cached(folder)


def _collect(folder: Path) -> None:
    run("editcap", "-c", RECORDS_IN_A_FILE, inputs.capture("flood", RECORDS), folder / "part.pcap")
    for number, part in enumerate(sorted(folder.iterdir())):
        (written := folder / "written").mkdir()
        run("nfpcapd", "-r", part, "-w", written)
        run("nfdump", "-R", written, "-w", folder / f"nfcapd.{number:04}")
        shutil.rmtree(written)
        part.unlink()


def timed(command: str, *arguments: object) -> tuple[float, float, float]:
    """The best of three: seconds, seconds of all processors, and MiB of the largest process."""
    results = []
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = run("bash", "-o", "pipefail", "-c", command, *arguments)
        processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        results.append((done.seconds, processor, done.peak_mib))
    return tuple(np.min(results, axis=0))


def speed() -> None:
    heading("Job", "Input", "Seconds", "CPU seconds", "MiB", "Times as fast", "By CPU")
    for job, command in {
        "read": (sys.executable, "-c", READ_ONLY),
        "detect": (SURGEWATCH, "detect"),
    }.items():
        for compression in COMPRESSIONS:
            if compression in ("none", "bzip2"):  # LZ4 and LZO add next to nothing to the pipe
                piped = timed('nfdump -R "$0" -o json | "$@" -', archive(compression), *command)
                row(job, f"nfdump -o json, {compression}", *(f"{x:.1f}" for x in piped), "", "")
            direct = timed('"$@" "$0"', archive(compression), *command)
            ratios = (f"{piped[at] / direct[at]:.1f}" for at in (0, 1))
            row(job, f"nfcapd, {compression}", *(f"{each:.1f}" for each in direct), *ratios)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in sys.argv[1:] or ("totals", "speed"):
        {"totals": totals, "speed": speed}[part]()
