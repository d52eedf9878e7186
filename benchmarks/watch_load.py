"""IPFIX at full rate: live, from a file, in overload, and for a quarter of an hour."""

import os
import socket
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
import requests

from benchmarks.common import SURGEWATCH, WORK, cached, heading, median_run, row
from surgewatch.core.flow import flows_of
from surgewatch.core.incident import VectorName
from surgewatch.training.simulation.attacks import Attack
from surgewatch.training.simulation.network import BusyNetwork
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import FlowCache
from tests.export_builders import capture_of, message, template
from tests.live import Process

_PER_DATAGRAM, _RATE, _POOL = 30, 500_000, 900_000
_HOSTS = "198.18.0.0/15"
# By information element.
_FIELDS = {8: ">u4", 12: ">u4", 7: ">u2", 11: ">u2", 4: "u1", 6: "u1", 2: ">u4", 1: ">u4"}
_FIELDS |= {10: ">u4", 14: ">u4", 152: ">u8", 153: ">u8"}
_RECORD = np.dtype([(str(element), kind) for element, kind in _FIELDS.items()])
_TEMPLATE = template({element: (np.dtype(kind).itemsize, 0) for element, kind in _FIELDS.items()})


class Router:
    """A simulated network of 20,000 hosts under a SYN flood, over and over with new outsiders."""

    def __init__(self) -> None:
        flood = Attack(VectorName.SYN_FLOOD, 10_000, 0, 16)
        network = BusyNetwork(RandomSource(5), 20_000, 25_000, 16, [flood])
        flows = FlowCache(1, 60, 0.1).export(flows_of(np.concatenate(list(network.packets()))))
        self._flows = np.resize(flows, _POOL)
        self._records = np.zeros(_POOL, _RECORD)
        names = "source_low destination_low source_port destination_port protocol flags"
        names += " packets ip_bytes"
        for element, name in zip(_RECORD.names, names.split(), strict=False):
            self._records[element] = self._flows[name].astype(np.int64)
        self._milliseconds = (1000 * self._flows["seconds"]).astype(np.uint64)
        self.sent = 0

    def datagrams(self, count: int, now: float) -> list[bytes]:
        lap, first = divmod(self.sent, _POOL)
        chosen = slice(first, first + count * _PER_DATAGRAM)
        records = self._records[chosen].copy()
        for address in ("8", "12"):
            records[address] ^= np.uint32(lap * 7919 % (1 << 24)) * (records[address] >> 24 != 198)
        records["153"] = int(1000 * now) - 1000
        records["152"] = records["153"] - self._milliseconds[chosen]
        made = []
        for some in records.reshape(-1, _PER_DATAGRAM):
            sets = struct.pack(">HH", 256, 4 + some.nbytes), some.tobytes()
            sets = sets if self.sent % 30_000 else (_TEMPLATE, *sets)
            made.append(message(*sets, time=now, sequence=self.sent % (1 << 32)))
            self.sent += _PER_DATAGRAM
        return made

    def send(self, port: int, rate: float, seconds: float) -> float:
        """Returns the rate that it reached."""
        began, before = time.time(), self.sent
        with socket.socket(type=socket.SOCK_DGRAM) as out:
            out.connect(("127.0.0.1", port))
            while self.sent - before < rate * seconds and time.time() - began < 1.2 * seconds:
                time.sleep(max(began + (self.sent - before) / rate - time.time(), 0))
                for datagram in self.datagrams(100, time.time()):
                    out.send(datagram)
        return (self.sent - before) / (time.time() - began)


def process_figures(watch: Process) -> tuple[float, float]:
    """Resident MiB, and processor seconds."""
    fields = Path(f"/proc/{watch.popen.pid}/stat").read_text().split()
    return int(fields[23]) / 256, (int(fields[13]) + int(fields[14])) / 100


def _live(rate: float, periods: int, seconds: float, *options: str) -> None:
    print("\nwatch", *options)
    heading("Seconds", "Sent a second", "Not decoded", "Not judged", "Worst lag", "Cores", "Memory")
    router = Router()
    with tempfile.TemporaryDirectory() as state:
        options += "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--state", state
        with Process(*options) as watch:
            for period in range(1, periods + 1):
                used, lags, rates = process_figures(watch)[1], [], []
                for _ in range(int(seconds // 5)):
                    rates.append(router.send(watch.port, rate, 5))
                    lags.append(requests.get(watch.url("/api/status")).json()["lag_seconds"])
                memory, total = process_figures(watch)
                time.sleep(2.5)
                status = requests.get(watch.url("/api/status")).json()
                row(
                    period * seconds,
                    f"{np.mean(rates):,.0f}",
                    f"{router.sent - status['exporters'][0]['records']:,} of {router.sent:,}",
                    f"{router.sent - status['records']:,}",
                    f"{max(lags):.2f} s",
                    f"{(total - used) / seconds:.2f}",
                    f"{memory:.0f} MiB",
                )
            print(f"Packets counted: {status['packets']:,.0f}.", *watch.log[2:])
            for each in (event for event in watch.events if event["event"] == "start"):
                print(each["target"], each["severity"], each["trigger"], each["vectors"][0]["name"])


def _from_file(records: int = 21_000_000) -> None:
    path = WORK / "ipfix.pcap"
    if not path.exists():
        router, times = Router(), np.arange(0, records / _RATE, 100 * _PER_DATAGRAM / _RATE)
        timed = ((t, each) for t in times.tolist() for each in router.datagrams(100, 1.8e9 + t))
        path.write_bytes(capture_of(timed))
    heading("From a file", "Time", "Records/s", "Peak memory")
    for name, *arguments in (
        ("detect",),
        ("detect --protect", _HOSTS),
        ("flows -o", WORK / "flows.parquet"),
    ):
        run = median_run(SURGEWATCH, *name.split(), *arguments, "--exports", cached(path))
        row(
            name, f"{run.seconds:.2f} s", f"{records / run.seconds:,.0f}", f"{run.peak_mib:.0f} MiB"
        )


def load() -> None:
    _from_file()
    for rate in (_RATE, 2 * _RATE):
        _live(rate, 1, 60)
    _live(2 * _RATE, 1, 60, "--protect", _HOSTS)
    print("\nOverload: as fast as the sender goes, with both on one core")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    _live(20 * _RATE, 2, 10)
    os.sched_setaffinity(0, cores)


def soak() -> None:
    _live(_RATE, 5, 180)
