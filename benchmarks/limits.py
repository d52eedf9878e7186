"""Inputs past each stated limit, under caps on memory and time: python -m benchmarks.limits

`benchmarks.detection` and `benchmarks.watch` try the limits on sources, targets and rates.
"""

import struct
import subprocess
import time
from compression import zstd

import polars as pl

from benchmarks.common import SURGEWATCH, WORK, heading, row
from tests.builders import flow_table
from tests.export_builders import RECORD, data, message, template
from tests.packet_builders import START, ip, pcap, udp

_CAPS = "prlimit", f"--data={2 << 30}", "timeout", "60"
_PATH, _OUT = WORK / "beyond", ("-o", WORK / "out.csv")


def _endless(start: bytes, filling: bytes) -> bytes:
    """It unpacks to 64 GiB."""
    return zstd.compress(start) + zstd.compress(filling * (1 << 26)) * 1024


def _block(kind: int, body: bytes) -> bytes:
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def _exports(datagrams) -> bytes:
    return pcap((0, ip(udp(1, 2055, datagram), sender)) for sender, datagram in datagrams)


def _cases():
    header = flow_table(3).write_csv().encode()
    section = _block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    labelled = flow_table(50_000).with_columns(Label=pl.int_range(pl.len())).write_csv().encode()
    exporters = ((10 << 24 | n, message(template(RECORD), data(RECORD))) for n in range(100_000))
    templates = (
        ("192.0.2.1", message(template(RECORD, n % 65_000 + 256), data(RECORD), domain=n >> 10))
        for n in range(300_000)
    )
    yield "a row of 64 GiB", _endless(header, b"1"), "score", _PATH, *_OUT
    yield "a quotation of 64 GiB", _endless(header + b'"', b"\n"), "score", _PATH, *_OUT
    yield "a title of 64 GiB", _endless(b"title", b"\n"), "score", _PATH, *_OUT
    yield "50,000 labels", labelled, "evaluate", _PATH
    yield "an nfdump record of 64 GiB", _endless(b'[{"in_packets":', b" "), "detect", _PATH
    huge = pcap([]) + struct.pack("<IIII", START, 0, 1 << 31, 1 << 31)
    yield "a packet of 2 GiB", _endless(huge, b"\0"), "detect", _PATH
    yield (
        "a pcapng block of 2 GiB",
        _endless(section + b"\6\0\0\0\0\0\0\x80", b"\0"),
        "detect",
        _PATH,
    )
    yield "a million interfaces", section + _block(1, b"\1" + bytes(7)) * 10**6, "detect", _PATH
    yield "100,000 exporters", _exports(exporters), "detect", _PATH, "--exports"
    yield "300,000 templates", _exports(templates), "detect", _PATH, "--exports"
    yield "an endless model", header, "score", _PATH, *_OUT, "--model", "/dev/zero"


if __name__ == "__main__":
    heading("Under 2 GiB and 60 s", "Status", "Time", "Last message")
    for name, content, *arguments in _cases():
        _PATH.write_bytes(content)
        began = time.perf_counter()
        done = subprocess.run([*_CAPS, SURGEWATCH, *arguments], capture_output=True, text=True)
        said = (done.stderr or done.stdout).splitlines()[-1:]
        row(name, done.returncode, f"{time.perf_counter() - began:.1f} s", *said)
