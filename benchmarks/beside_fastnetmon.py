"""Verdicts beside FastNetMon's: python -m benchmarks.beside_fastnetmon [folds | bundled]

Both get the same datagrams in real time, on the loopback of a namespace of their own. These hold
the busiest 100 s of each real network, sampled, with simulated attacks and fast downloads laid over
some of its hosts. Addresses on the inside are moved into a /16 of each network's own, since
FastNetMon keeps a counter for every protected one. IPv6 is left out, and so are the backbone's
hosts with under ten samples; each of the others gets a subnet of its own.
"""

import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np

from benchmarks import fastnetmon
from benchmarks.common import WORK, heading, isolate, row
from benchmarks.watch_latency import frame_of
from surgewatch.core.flow import flows_of
from surgewatch.core.packet import ICMP, TCP, UDP
from surgewatch.core.tuning import MIN_OBSERVED_PACKETS
from surgewatch.core.units import NANOSECONDS
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.overlay import attack_in, heavy_attack, merged, moved
from surgewatch.training.simulation.parties import always, anyone
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.sessions import sessions
from surgewatch.training.simulation.stream import packets_of
from surgewatch.training.simulation.views import START_NS, address_of, as_packets
from surgewatch.training.simulation.wire import joined
from tests.export_builders import data, message, sflow, template
from tests.live import Process
from tests.packet_builders import ethernet, ip
from training.folds import FOLDS, fold_of
from training.networks import NETWORKS, ROUTER, Network

_SECONDS, _ATTACKS, _DOWNLOADS = 100, 8, 2
_RATE = 1000
_MOST_SUBNETS = 250
_FAMILY = 9
_PROTECTED = "100.64.0.0/13"
_CACHE = replace(ROUTER, active=15, idle=5)
_VIEWS = {
    "sFlow": View(True, _RATE),
    "IPFIX": View(True, _RATE, is_exported=True, cache=_CACHE, arrival="when due"),
}


def _rate_of(network: Network) -> int:
    """FastNetMon takes one rate from its settings, so each rate gets a run of its own."""
    return max(int(network.recorded.sampling_rate), _RATE)


def _background(random: RandomSource, network: Network, kind: str) -> np.ndarray:
    """From `START_NS` on. A network that came as records is only sent as IPFIX."""
    flows = network.seen(random, _VIEWS[kind])
    flows = flows[flows["destination_high"] == 0]
    if network.recorded.sampling_rate > 1:  # neither detector could raise the others
        hosts = np.unique(flows["destination_low"], return_inverse=True)[1]
        flows = flows[np.bincount(hosts, flows["packets"])[hosts] >= MIN_OBSERVED_PACKETS]
    stretches = (flows["arrival_ns"] - flows["arrival_ns"][0]) // (_SECONDS * NANOSECONDS)
    flows = flows[stretches == np.bincount(stretches.clip(0), flows["packets"]).argmax()]
    return moved(flows, (0, 0), (0, 0), START_NS - int(flows["arrival_ns"].min()))


def _download(random: RandomSource, view: View, host: int) -> np.ndarray:
    activity = sessions(random, "download", always(host), anyone(random))
    stream = Load(random, 40, 250).stream(activity, random.scale(50_000, 400_000) / 250)
    simulated = joined(list(packets_of(random, [replace(stream, start=10)], 40)))
    return view.of(random, flows_of(as_packets(simulated)), simulated["destination"] == host, 250)


def _traffic(number: int, kind: str) -> tuple[np.ndarray, set[str], set[str], set[str]]:
    """With the addresses that are attacked, that download, and that either verdict is fair for."""
    network, random = NETWORKS[number], RandomSource([_FAMILY, number])
    flows, first = (
        _background(random, network, kind),
        int(IPv4Address("100.64.0.0")) + (number << 16),
    )
    must, either = (network.goes_to(network.labelled(each), flows) for each in ("must", "either"))
    subnets = np.unique(flows["destination_low"] >> 8, return_inverse=True)[1]
    hosts = first + (subnets << 8 | flows["destination_low"].astype(np.int64) & 255)
    if subnets.max() >= _MOST_SUBNETS:
        hosts = first + np.unique(flows["destination_low"], return_inverse=True)[1]
    if network.recorded.sampling_rate > 1:  # packed together, a backbone's hosts would be carpets
        hosts = first + (np.unique(flows["destination_low"], return_inverse=True)[1] << 8 | 1)
    flows["destination_low"] = hosts | 0xFFFF << 32
    victims = random.rng.permutation(
        np.union1d(hosts[~must & ~either], first + 0xFF01 + 16 * np.arange(10))
    )
    view = replace(_VIEWS[kind], sampling_rate=_rate_of(network))
    victims, parts = victims[: _ATTACKS + _DOWNLOADS].tolist(), [flows]
    for victim in victims[:_ATTACKS]:
        attack = replace(heavy_attack(random, 10_000), end=20)
        attack = replace(attack, pps=min(attack.pps, 200_000))
        start_ns = START_NS + int(random.between(10, 60) * NANOSECONDS)
        parts.append(attack_in(random, view, attack, address_of(victim, False), start_ns, 20))
    parts += [_download(random, view, host) for host in victims[_ATTACKS:]]
    groups = [*victims[:_ATTACKS], *hosts[must]], victims[_ATTACKS:], hosts[either]
    return merged(*parts), *({str(IPv4Address(int(each))) for each in group} for group in groups)


def _datagram(flows: np.ndarray, kind: str, sequence: int, later_ns: int) -> bytes:
    records, frames = [], []
    for flow in flows:
        source, target = (
            str(IPv4Address(int(flow[f"{end}_low"]) & 0xFFFFFFFF))
            for end in ("source", "destination")
        )
        source_port, port, protocol, flags, packets, size = (
            int(flow[name])
            for name in (
                "source_port",
                "destination_port",
                "protocol",
                "flags",
                "packets",
                "ip_bytes",
            )
        )
        if kind == "IPFIX":
            end_ms = (flow["end_ns"] + later_ns) // 10**6
            fields = {
                8: (4, source),
                12: (4, target),
                7: (2, source_port),
                11: (2, port),
                4: (1, protocol),
            }
            fields |= {6: (1, flags), 2: (8, packets), 1: (8, size)}
            records.append(
                fields | {152: (8, end_ms - int(1000 * flow["seconds"])), 153: (8, end_ms)}
            )
        elif protocol in (TCP, UDP):
            frames.append(frame_of(source, source_port, target, port, protocol, flags, 1, size))
        else:
            payload = bytes([8 * (protocol == ICMP)]) + bytes(max(size - 21, 7))
            frames.append(ethernet(ip((protocol, payload), source, target)))
    if kind == "sFlow":
        return sflow(*frames, rate=_RATE, sequence=sequence)
    return message(template(records[0]), data(*records), time=time.time(), sequence=sequence)


def _verdicts(kind: str, traffic: dict[int, np.ndarray], models: str) -> tuple[set[str], set[str]]:
    """The targets of surgewatch and of FastNetMon. Each fold's networks go to its own model."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rate = _rate_of(NETWORKS[min(traffic)])
        (folder / "settings.toml").write_text(f'[exporters."127.0.0.1"]\nsampling_rate = {rate}\n')
        watches = {}
        for fold in {fold_of(NETWORKS[number].name) for number in traffic}:
            call = [
                "--listen",
                "127.0.0.1:0",
                "--protect",
                _PROTECTED,
                "--config",
                folder / "settings.toml",
            ]
            call += ["--model", WORK / f"fold-{fold}.onnx"] * (models == "folds")
            watches[fold] = stack.enter_context(Process(*call))
        peer = fastnetmon.started(folder, [_PROTECTED], rate if kind == "IPFIX" else 1)
        stack.callback(stack.enter_context(peer).kill)
        out = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        time.sleep(5)
        peer_port = fastnetmon.SFLOW_PORT if kind == "sFlow" else fastnetmon.NETFLOW_PORT
        began_ns, sequences = time.time_ns(), [0] * len(FOLDS)
        for step in range(10 * (_SECONDS + 10)):
            edges = START_NS + np.array([step, step + 1]) * NANOSECONDS // 10
            time.sleep(max(edges[1] - START_NS + began_ns - time.time_ns(), 0) / NANOSECONDS)
            for number, flows in traffic.items():
                fold, due = (
                    fold_of(NETWORKS[number].name),
                    flows[slice(*np.searchsorted(flows["arrival_ns"], edges))],
                )
                for some in (due[at : at + 8] for at in range(0, len(due), 8)):
                    datagram = _datagram(some, kind, sequences[fold], began_ns - START_NS)
                    sequences[fold] += 1 if kind == "sFlow" else len(some)
                    for port in (watches[fold].port, peer_port):
                        out.sendto(datagram, ("127.0.0.1", port))
                    time.sleep(0.0002)
        (folder / "alerted").touch()
        ours = {event["target"] for each in watches.values() for event in each.events}
        return ours, set((folder / "alerted").read_text().split())


def report(models: str) -> None:
    heading(
        "Format",
        "Detector",
        "Attacks caught",
        "Caught by it alone",
        "False alarms on the networks",
        "On the downloads",
    )
    for kind in _VIEWS:
        numbers = [
            at
            for at, each in enumerate(NETWORKS)
            if kind == "IPFIX" or not each.recorded.is_exported
        ]
        made = {number: _traffic(number, kind) for number in numbers}
        attacked, downloading, either = (
            set().union(*(each[at] for each in made.values())) for at in (1, 2, 3)
        )
        found = set(), set()
        for rate in {_rate_of(NETWORKS[number]) for number in numbers}:
            traffic = {at: each[0] for at, each in made.items() if _rate_of(NETWORKS[at]) == rate}
            for targets, more in zip(found, _verdicts(kind, traffic, models), strict=True):
                targets |= more
        for name, own, other in zip(("surgewatch", "FastNetMon"), found, found[::-1], strict=True):
            caught, false = own & attacked, own - attacked - downloading - either
            alone = len(caught - other)
            row(
                kind,
                name,
                f"{len(caught)} of {len(attacked)}",
                alone,
                len(false),
                f"{len(own & downloading)} of {len(downloading)}",
            )
        print(
            "Ours, missed:",
            attacked - found[0],
            "false:",
            found[0] - attacked - either,
            file=sys.stderr,
        )


if __name__ == "__main__":
    isolate("benchmarks.beside_fastnetmon")
    report(sys.argv[1] if sys.argv[1:] else "folds")
