"""Every job on every format, at two sizes: python -m benchmarks.everything [WORD]...

Only rows whose name holds all the words are timed. It needs 20 GB of disk. `watch`, `compare` and
`adapt` have benchmarks of their own.
"""

import logging
import sys
import time
from functools import partial

import surgewatch
from benchmarks import inputs
from benchmarks.captures import capture
from benchmarks.common import SURGEWATCH, WORK, cached, heading, row, run
from benchmarks.flows_speed import nfpcapd
from benchmarks.score_speed import tiled_table

_OUT = WORK / "out.parquet"
_mixed = partial(capture, "mixed")
# The words after the input, and the Python call.
_JOBS = {
    "detect": (["--json"], lambda path: list(surgewatch.detect(path))),
    "flows": (["-o", _OUT], lambda path: surgewatch.flows(path).write(_OUT)),
    "detect --exports": (["--json"], lambda path: list(surgewatch.detect(path, exports=True))),
    "flows --exports": (["-o", _OUT], lambda p: surgewatch.flows(p, exports=True).write(_OUT)),
    "score": (["-o", _OUT], lambda path: surgewatch.score(path).write(_OUT)),
    "evaluate": (["--json"], surgewatch.evaluate),
    "train": (["-o", WORK / "out.onnx"], lambda path: surgewatch.train(path, WORK / "out.onnx")),
    f"detect --report={WORK / 'out.html'}": (
        [],
        lambda path: list(surgewatch.detect(path, report=WORK / "out.html")),
    ),
}
_ON_PACKETS, _ON_EXPORTS, (*_, _REPORT) = ("detect", "flows"), tuple(_JOBS)[2:4], _JOBS
# The input, its large size, its jobs, and whether nfpcapd reads it too.
_INPUTS = {
    "pcap": (_mixed, 2_000_000, _ON_PACKETS, True),
    "pcapng": (inputs.pcapng, 2_000_000, _ON_PACKETS, True),
    "pcap, zstd": (lambda n: inputs.packed(_mixed(n), "zst"), 2_000_000, _ON_PACKETS, False),
    "pcap, gzip": (lambda n: inputs.packed(_mixed(n), "gz"), 2_000_000, _ON_PACKETS, False),
    "IPv6": (partial(capture, "ipv6"), 2_000_000, _ON_PACKETS, True),
    "VXLAN": (partial(capture, "vxlan"), 2_000_000, _ON_PACKETS, False),
    "400 captures": (inputs.rotated, 2_000_000, _ON_PACKETS, False),
    "a target a packet": (partial(capture, "spray"), 2_000_000, _ON_PACKETS, False),
    "IPFIX": (inputs.exports, 3_000_000, _ON_EXPORTS, False),
    "IPFIX, 1,000 exporters": (
        partial(inputs.exports, exporters=1000),
        3_000_000,
        _ON_EXPORTS,
        False,
    ),
    "NetFlow v5": (partial(inputs.exports, kind="NetFlow v5"), 3_000_000, _ON_EXPORTS, False),
    "sFlow": (partial(inputs.exports, kind="sFlow"), 3_000_000, _ON_EXPORTS, False),
    "nfcapd": (inputs.nfcapd, 1_000_000, ["detect"], False),
    "IPFIX file": (inputs.ipfix_file, 3_000_000, ["detect"], False),
    "Zeek": (inputs.zeek, 3_000_000, ["detect"], False),
    "Argus": (inputs.argus, 3_000_000, ["detect"], False),
    "nfdump JSON": (partial(inputs.nfdump_text, form="json"), 1_000_000, ["detect"], False),
    "nfdump CSV": (partial(inputs.nfdump_text, form="csv"), 1_000_000, ["detect"], False),
    "CSV": (tiled_table, 1_000_000, ["score", "evaluate", "detect", "train"], False),
    "CSV, gzip": (lambda n: inputs.packed(tiled_table(n), "gz"), 1_000_000, ["score"], False),
    "CSV, semicolons": (inputs.semicolons, 1_000_000, ["score"], False),
    "200 tables": (inputs.many_tables, 1_000_000, ["score"], False),
    "Parquet": (inputs.parquet, 1_000_000, ["score"], False),
    "1,000 incidents": (inputs.victims, 1000, [_REPORT], False),
}


def _timed(job: str, name: str) -> None:
    (make, size, _, has_peer), (words, call) = _INPUTS[name], _JOBS[job]
    paths, (command, *options) = [make(size // 10), make(size)], job.split()
    call(paths[0])  # loads the libraries, and compiles
    small, large = (run(SURGEWATCH, command, cached(path), *options, *words) for path in paths)
    began = time.perf_counter()
    call(paths[1])
    seconds = time.perf_counter() - began
    row(
        job.split("=")[0],
        name,
        f"{size:,}",
        *(f"{each.seconds:.1f} s, {each.peak_mib:.0f} MiB" for each in (small, large)),
        f"{seconds:.2f} s",
        f"{nfpcapd(paths[1]).seconds:.1f} s" if has_peer and command == "flows" else "",
    )


if __name__ == "__main__":
    logging.disable()
    heading("Job", "Input", "Size", "Command, a tenth", "Command", "Python, warm", "nfpcapd")
    for job in _JOBS:
        for name, (_, _, jobs, _) in _INPUTS.items():
            if job in jobs and all(word in f"{job} {name}" for word in sys.argv[1:]):
                _timed(job, name)
