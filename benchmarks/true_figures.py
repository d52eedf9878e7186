"""An incident's figures beside the truth: python -m benchmarks.true_figures [SEED] [VIEW...]

A flood of NTP answers hits a web server or its /24, and is seen through each kind of feed. The
traffic is the tests' own, which shares no code with the simulator that the model learned from.
"""

import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

import surgewatch
from benchmarks.common import WORK, heading, row
from surgewatch.core.incident import Incident
from surgewatch.core.packet import PACKET, TCP
from surgewatch.training.simulation.capture_file import write_capture
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import FlowCache, bundled, sampled
from tests.packet_builders import START, ip, pcap, udp
from tests.real_exporters import export, recorded
from tests.traffic_builders import START_NS, Traffic, incidents_in

PEAK_PPS, BEGIN, SECONDS = 20_000, 40, 130
SUBNET, HOST, IP_BYTES = 113 << 8, 113 << 8 | 7, 468
SHAPES = {
    "steady": lambda seconds: 1,
    "ramped": lambda seconds: 0.05 + seconds / 60,
    "pulsed": lambda seconds: seconds % 30 < 10,
}
SPREADS = [("host", flows) for flows in (1, 32, 1000, 30_000, 1_000_000)]
SPREADS += [("prefix", flows) for flows in (1000, 30_000, 1_000_000)]
TIMEOUTS = {"records 10/5": (10, 5), "records 60/15": (60, 15), "records 1800/15": (1800, 15)}
VIEWS = ["packets", "sFlow 1:1000", *TIMEOUTS, "softflowd 60/15", "nfpcapd 60/15"]
SAMPLED_RUNS = 20
LIMITS = {"packets": 0.05, "bytes": 0.05, "peak_pps": 0.1, "sources": 0.1, "start": 2}


@dataclass
class Case:
    name: str
    flows: np.ndarray
    times: np.ndarray
    sources: int

    def peak_over(self, seconds: float) -> float:
        ends = np.searchsorted(self.times, self.times[::10] + seconds)
        return float((ends - np.arange(0, len(self.times), 10)).max() / seconds)


def case_of(shape: str, target: str, flow_count: int, seed: int) -> Case:
    traffic = Traffic(seed=seed)
    traffic.web(0, BEGIN + SECONDS + 20, 20, HOST)
    times = traffic.times(0, SECONDS, PEAK_PPS)
    times = times[traffic.rng.random(len(times)) < SHAPES[shape](times)] + BEGIN
    flow = traffic.rng.permutation(np.arange(len(times)) % flow_count)
    sources, ports = traffic.outsiders(flow_count)[flow], traffic.ports(flow_count)[flow]
    victims = HOST if target == "host" else SUBNET + flow % 256
    traffic.send(times, (sources, 123), (victims, ports), None, IP_BYTES - 28)
    name = f"{shape}, {flow_count:,} flows, {target}"
    return Case(name, traffic.flows(), times, len(np.unique(sources)))


def _as_capture(flows: np.ndarray) -> Path:
    packets = np.zeros(len(flows), PACKET)
    for name in set(PACKET.names) & set(flows.dtype.names):
        packets[name] = flows[name]
    packets["time_ns"], packets["window"] = flows["end_ns"], flows["tcp_window"]
    packets["header_bytes"] = np.where(flows["protocol"] == TCP, 20, 8)
    write_capture([packets], WORK / "truth.pcap")
    return WORK / "truth.pcap"


def _through_softflowd(flows: np.ndarray) -> list[Incident]:
    """It reads the capture at once, so each datagram is taken to arrive at its header's time."""
    capture, options = _as_capture(flows), ["-a", "-A", "milli", "-m", "2000000"]
    options += ["-t", "maxlife=60", "-t", "udp=15", "-t", "expint=1"]
    datagrams = recorded(lambda port: export("IPFIX", capture, port, WORK, *options))
    timed = [(int.from_bytes(each[4:8]) + 1 - START, each) for _, each in datagrams]
    exports = WORK / "truth-exports.pcap"
    exports.write_bytes(pcap([(at, ip(udp(5000, 4739, each))) for at, each in timed]))
    return list(surgewatch.detect(exports, exports=True))


def _through_nfpcapd(flows: np.ndarray) -> list[Incident]:
    shutil.rmtree(folder := WORK / "truth-nfcapd", ignore_errors=True)
    folder.mkdir()
    call = ["nfpcapd", "-r", _as_capture(flows), "-w", folder, "-e", "60,15", "-B", "2000000"]
    subprocess.run(call, check=True, capture_output=True)
    return list(surgewatch.detect(folder))


def runs_of(view: str, flows: np.ndarray, seed: int) -> list[list[Incident]]:
    if view == "packets":
        return [incidents_in(flows)]
    if view in TIMEOUTS:
        active, idle = TIMEOUTS[view]
        return [incidents_in(FlowCache(idle, active, sweep=1).export(flows))]
    if view.startswith("sFlow"):
        randoms = (RandomSource([seed, run]) for run in range(SAMPLED_RUNS))
        return [incidents_in(bundled(sampled(each, flows, 1000), 7)) for each in randoms]
    return [(_through_softflowd if "softflowd" in view else _through_nfpcapd)(flows)]


@dataclass
class Figure:
    error: float
    """A share of the truth; for the start, seconds."""
    low: float
    high: float
    """The stated range, as errors too."""

    @property
    def is_covered(self) -> bool:
        return self.low <= 0 <= self.high


def figures_of(case: Case, incident: Incident) -> dict[str, Figure]:
    truths = {
        "packets": len(case.times),
        "bytes": len(case.times) * IP_BYTES,
        "peak_pps": case.peak_over(incident.peak_seconds),
        "sources": case.sources,
    }
    figures = {}
    for name, truth in truths.items():
        value = getattr(incident, name)
        ends = incident.ranges.get(name, (value, value))
        figures[name] = Figure(*(each / truth - 1 for each in (value, *ends)))
    late = incident.start.timestamp() - START_NS / 1e9 - case.times[0]
    figures["start"] = Figure(late, late - incident.start_margin_seconds, late + 0.001)
    one_second = incident.peak_pps / case.peak_over(1) - 1
    return figures | {"1 s peak": Figure(one_second, one_second, one_second)}


def _shown(name: str, errors: list[float]) -> str:
    worst = max(errors, key=abs)
    return f"{worst:+.1f} s" if name == "start" else f"{worst:+.1%}"


def _print_stated_errors(by_case: list[list[dict[str, Figure]]]) -> None:
    """The spread is the width that holds the truth and 95% of one case's reports."""
    heading("Sampled figure", "Runs", "Within its limit", "Truth in the range", "Range / spread")
    for name, limit in LIMITS.items():
        ratios = []
        for runs in by_case:
            errors = [run[name].error for run in runs]
            if name == "sources":  # the figure itself is only those that were seen
                errors = [(run[name].low + run[name].high) / 2 for run in runs]
            low, high = np.quantile(errors, [0.025, 0.975])
            if spread := max(high, 0) - min(low, 0):
                ratios.append(np.median([run[name].high - run[name].low for run in runs]) / spread)
        figures = [run[name] for runs in by_case for run in runs]
        within = np.mean([abs(each.error) <= limit for each in figures])
        covered = np.mean([each.is_covered for each in figures])
        ratio = f"{np.median(ratios):.1f}, at most {max(ratios):.1f}"
        row(name, len(figures), f"{within:.0%}", f"{covered:.1%}", ratio)


def main(seed: int, views: list[str]) -> None:
    results, faults = defaultdict(list), defaultdict(int)
    heading("Traffic", "View", "Incidents", *LIMITS, "1 s peak")
    for number, (shape, spread) in enumerate(product(SHAPES, SPREADS)):
        case = case_of(shape, *spread, 100 * seed + number)
        for view in views:
            runs = runs_of(view, case.flows, 100 * seed + number)
            faults[view] += sum(len(found) != 1 for found in runs)
            largest = [max(found, key=lambda each: each.packets) for found in runs if found]
            figures = [figures_of(case, each) for each in largest]
            counts = "/".join(map(str, sorted({len(found) for found in runs})))
            names = figures[0] if figures else ()
            cells = (_shown(name, [run[name].error for run in figures]) for name in names)
            row(case.name, view, counts, *cells)
            results[view] += [figures] * bool(figures)

    heading("Worst of all traffic", "Runs without exactly one incident", *LIMITS, "1 s peak")
    for view, by_case in results.items():
        runs = [run for runs in by_case for run in runs]
        row(view, faults[view], *(_shown(n, [run[n].error for run in runs]) for n in runs[0]))
    if "sFlow 1:1000" in results:
        _print_stated_errors(results["sFlow 1:1000"])


if __name__ == "__main__":
    seed, *chosen = sys.argv[1:] or ["1"]
    main(int(seed), [view for view in VIEWS if not chosen or view.startswith(tuple(chosen))])
