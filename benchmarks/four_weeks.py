"""Four simulated weeks of a provider: python -m benchmarks.four_weeks [SEED [DAYS]]

Its servers' load follows the real series under field/series, flash crowds and all, and its routers
export one direction at 1:1000. Each has a stretch of simulated traffic of its own, from which the
records of each minute are drawn. One host is attacked each night, and another gets a backup.
"""

import sys

import numpy as np
import polars as pl

from benchmarks.common import DATA
from benchmarks.real_networks import described
from surgewatch.core.addresses import PrefixSet, prefix_of, text_of
from surgewatch.core.flow import flows_of
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import VectorName
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detector import Detector
from surgewatch.training.simulation.attacks import Attack
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.network import FIRST_HOST
from surgewatch.training.simulation.overlay import attack_in, merged, moved
from surgewatch.training.simulation.parties import always
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.stream import packets_of
from surgewatch.training.simulation.views import START_NS, address_of, as_packets
from surgewatch.training.simulation.wire import joined
from training.networks import ROUTER

_DAYS, _DAY_MINUTES, _MINUTE_NS = 28, 1440, 60 * NANOSECONDS
_VIEW = View(True, 1000, is_exported=True, cache=ROUTER, arrival="when due")
_ROLES = ("tcp server", "tcp server", "viewers", "udp server", "quic", "game", "vpn", "tcp client")
_BACKUP = "upload"
_POOL_PPS = 400_000
_FAMILY = 8


def _loads() -> list[np.ndarray]:
    """For each minute, as a multiple of the series' median."""

    def series(name: str) -> np.ndarray:
        return pl.read_csv(DATA / "field/series" / name).to_series(1).to_numpy()

    cup = series("worldcup98-per-minute.csv.zst")
    clouds = [
        np.repeat(series(f"nab-{name}.csv.zst"), 5) for name in ("ec2-network-in", "elb-requests")
    ]
    minutes = _DAYS * _DAY_MINUTES
    loads = [cup[-minutes - 14 * _DAY_MINUTES :], cup[25 * _DAY_MINUTES :], *clouds]
    return [np.resize(each, minutes) / np.median(np.resize(each, minutes)) for each in loads]


def _pool(random: RandomSource, role: str, host: int) -> np.ndarray:
    """Three minutes of a host's records at `_POOL_PPS`, of which the middle one is typical."""
    boost = _VIEW.sampling_rate / 4
    stream = Load(random, 180, boost).role(always(host), _POOL_PPS / boost, role)
    simulated = joined(list(packets_of(random, [stream], 180)))
    flows = flows_of(as_packets(simulated))
    flows = _VIEW.of(random, flows, simulated["destination"] == host, boost)
    return flows[(flows["arrival_ns"] - START_NS) // _MINUTE_NS == 1]


def _day_of(random: RandomSource, pool: np.ndarray, pps: np.ndarray, day: int) -> np.ndarray:
    """`pps` has a rate for each minute. Few flows get thinner, and many flows get fewer."""
    packets = pool["packets"].astype(np.int64)
    shares = np.minimum(pps * 60 / _VIEW.sampling_rate / packets.sum(), 1)
    chosen = [
        random.rng.choice(packets.sum(), random.rng.binomial(packets.sum(), share), False)
        for share in shares
    ]
    minutes = np.repeat(np.arange(len(pps)), list(map(len, chosen)))
    rows = np.searchsorted(np.cumsum(packets), np.concatenate(chosen), side="right")
    keys, counts = np.unique(minutes * len(pool) + rows, return_counts=True)
    flows = pool[keys % len(pool)]
    for name in ("ip_bytes", "payload_bytes"):
        flows[name] *= counts / flows["packets"]
    flows["seconds"] *= np.where(counts < flows["packets"], (counts - 1) / (counts + 1), 1)
    flows["packets"] = counts
    for name in ("arrival_ns", "end_ns"):
        flows[name] += (day * _DAY_MINUTES + keys // len(pool) - 1) * _MINUTE_NS
    return flows


def report(seed: int = 0, days: int = _DAYS) -> None:
    random, loads = RandomSource([_FAMILY, seed]), _loads()
    hosts = [FIRST_HOST + 257 * number + 9 for number in range(len(_ROLES) + 1)]
    pools = [_pool(random, *each) for each in zip((*_ROLES, _BACKUP), hosts, strict=True)]
    rates = [random.scale(300, 3000) * loads[number % len(loads)] for number in range(len(_ROLES))]
    rates.append(150_000 * (np.arange(_DAYS * _DAY_MINUTES) % _DAY_MINUTES // 20 == 50))
    victim = address_of(hosts[0], False)
    attack = Attack(VectorName.UDP_FLOOD, 30_000, 0, 300, flows=20)
    nightly = attack_in(random, _VIEW, attack, victim, START_NS + 900 * _MINUTE_NS)
    detector = Detector(TrafficModel(), new_key(seed), PrefixSet(["198.18.0.0/20"]), targets=1024)
    events, records = [], 0
    for day in range(days):
        minutes = np.s_[day * _DAY_MINUTES : (day + 1) * _DAY_MINUTES]
        parts = [
            _day_of(random, pool, pps[minutes], day) for pool, pps in zip(pools, rates, strict=True)
        ]
        flows = merged(*parts, moved(nightly, victim, victim, day * _DAY_MINUTES * _MINUTE_NS))
        events += detector.add(flows)
        records += len(flows)
    nights, false = set(), []
    for incident in (each.incident for each in events + detector.finish() if each.kind == "end"):
        day, minute = divmod(
            (incident.start.timestamp() - START_NS / NANOSECONDS) // 60, _DAY_MINUTES
        )
        if incident.target == text_of(prefix_of(*victim)) and abs(minute - 900) < 5:
            nights.add(day)
        else:
            false.append(f"day {day:.0f}: {described(incident)}")
    highest, windows = max(each.max() for each in rates[:-1]), detector.counts.windows_judged
    print(f"{records:,} records, up to {highest:,.0f} packets/s to a host, {windows:,} windows.")
    print(f"The attack was caught on {len(nights)} of {days} nights.")
    print(f"False incidents: {len(false)}", *false, sep="\n")


if __name__ == "__main__":
    report(*map(int, sys.argv[1:]))
