"""Time to alert, beside FastNetMon with its default thresholds, on the very same datagrams."""

import itertools
import socket
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import fastnetmon
from benchmarks.common import heading, row
from surgewatch.core.addresses import prefix_of, text_of
from tests.export_builders import netflow5, sflow
from tests.live import Process
from tests.packet_builders import SERVER, ethernet, ip, tcp, udp
from training.corpus import public_captures

_ONE_IN, _STEP_SECONDS, _QUIET_SECONDS, _PATIENCE_SECONDS = 100, 0.05, 4, 20
_ATTACKS = ("syn-flood-spoofed.pcap", "snmp-amplification.pcapng", "synack-reflection.pcap")
_PORTS = {"sFlow": fastnetmon.SFLOW_PORT, "NetFlow v5": fastnetmon.NETFLOW_PORT}


def _samples(name: str) -> list[tuple]:
    """Of a real attack, in random order."""
    (capture,) = [each for each in public_captures() if each.path.name == name]
    flows = capture.flows[(capture.flows["tag"] > 0) & np.isin(capture.flows["protocol"], (6, 17))]
    return [
        (
            text_of(prefix_of(0, flow["source_low"])),
            int(flow["source_port"]),
            SERVER,
            *map(
                int,
                (flow["destination_port"], flow["protocol"], flow["flags"], 1, flow["ip_bytes"]),
            ),
        )
        for flow in np.random.default_rng(0).permutation(flows)[:5000]
    ]


def frame_of(source, source_port, target, port, protocol, flags, _, size) -> bytes:
    letters = "".join(letter for bit, letter in enumerate("FSRPAU") if flags >> bit & 1)
    if protocol == 6:
        return ethernet(
            ip(tcp(source_port, port, letters, max(size - 40, 0), 29200), source, target)
        )
    return ethernet(ip(udp(source_port, port, max(size - 28, 0)), source, target))


def _alert_times(kind: str, pps: int, attack: list[tuple], folder: Path) -> list[float]:
    download = "198.51.100.1", 443, SERVER, 50_000, 6, 16, 1, 1500
    samples, times, sequence = itertools.cycle(attack), [np.inf, np.inf], 0
    with (
        fastnetmon.started(folder, ["203.0.113.0/24"]) as peer,
        Process("--listen", "127.0.0.1:0", "--protect", "203.0.113.0/24") as watch,
        socket.socket(type=socket.SOCK_DGRAM) as out,
    ):
        try:
            time.sleep(1 + np.random.default_rng().random())  # any phase of either's ticks
            began, owed = time.time() + _QUIET_SECONDS, 0.0
            for step in range(
                -round(_QUIET_SECONDS / _STEP_SECONDS), round(_PATIENCE_SECONDS / _STEP_SECONDS)
            ):
                # What a router sampled in one step leaves at that step's end.
                while time.time() < began + (step + 1) * _STEP_SECONDS:
                    for at, has_alerted in enumerate((watch.events, (folder / "alerted").exists())):
                        times[at] = min(times[at], time.time() - began if has_alerted else np.inf)
                    time.sleep(0.005)
                if max(times) < np.inf:
                    break
                count, owed = divmod(owed + (step >= 0) * pps / _ONE_IN * _STEP_SECONDS, 1)
                flows = [download, *itertools.islice(samples, int(count))]
                for some in (flows[at : at + 7] for at in range(0, len(flows), 7)):
                    if kind == "sFlow":
                        frames = [frame_of(*flow) for flow in some]
                        datagram = sflow(*frames, rate=_ONE_IN, sequence=sequence)
                    else:
                        datagram = netflow5(
                            *some, time=time.time(), sequence=sequence, rate=_ONE_IN
                        )
                    sequence += 1 if kind == "sFlow" else len(some)
                    for port in (watch.port, _PORTS[kind]):
                        out.sendto(datagram, ("127.0.0.1", port))
        finally:
            peer.kill()
    return times


def _seconds(times: list[float]) -> str:
    if min(times) == np.inf:
        return f"none in {_PATIENCE_SECONDS} s"
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def report() -> None:
    attacks = [_samples(name) for name in _ATTACKS]
    heading("Format", "Packets/s", "surgewatch", "FastNetMon")
    for kind, pps in itertools.product(_PORTS, (50_000, 25_000, 15_000)):
        runs = []
        for attack in attacks:
            with tempfile.TemporaryDirectory() as folder:
                runs.append(_alert_times(kind, pps, attack, Path(folder)))
        row(kind, f"{pps:,}", *map(_seconds, zip(*runs, strict=True)))
