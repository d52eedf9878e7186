"""Which addresses an incident's attack reaches, how hard, and with what."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, prefix_of
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.verdict import HOST, NETWORK, AttackTraffic, WindowVerdict, level_of

ClassRates = NDArray[np.float64]
"""Packets a second, by traffic class."""


def destinations_of(attack: AttackTraffic) -> list[Prefix]:
    """One for each sample that stands for packets."""
    flows = attack.samples["flow"][attack.packets > 0]
    return [prefix_of(*each) for each in flows[["destination_high", "destination_low"]].tolist()]


def _class_rates(attack: AttackTraffic) -> ClassRates:
    packets = np.bincount(attack.samples["traffic_class"], attack.packets, CLASSES)
    return np.asarray(packets * (attack.pps / packets.sum()))


def main_classes(attack: AttackTraffic) -> set[int]:
    rates = _class_rates(attack)
    return set(np.flatnonzero(rates >= tuning.MAIN_CLASS_SHARE * rates.max()).tolist())


@dataclass(frozen=True)
class _Load:
    """Of one target, as of its latest verdict."""

    pps: float
    peak: ClassRates
    end_ns: int
    """By the input's own times."""
    current_until_ns: int
    """By the detector's time. If the attack goes on, the next verdict comes before then."""
    sampling_rate: float
    sightings: int
    """Of quiet hosts in a prefix's verdicts, counting repeats."""

    def peak_at(self, time_ns: int) -> ClassRates:
        return np.asarray(
            self.peak * 0.5 ** (max(time_ns - self.end_ns, 0) / tuning.PEAK_HALF_LIFE_NS)
        )


class AttackedHosts:
    def __init__(self) -> None:
        self.classes: set[int] = set()
        """The traffic classes that have been a main part of the attack."""
        self.quiet: dict[Prefix, Prefix] = {}
        """The hosts that only show in the verdicts on a prefix, each with that prefix."""
        self._hosts: dict[Prefix, _Load] = {}
        self._prefixes: dict[Prefix, _Load] = {}
        self._pps_when_absorbed: dict[Prefix, float] = {}
        self._baselines: dict[Prefix, NDArray[np.float32]] = {}
        """Of each target, as of its first verdict."""

    def add(self, verdict: WindowVerdict, attack: AttackTraffic, quiet: list[Prefix]) -> None:
        self.classes |= main_classes(attack)
        slices = tuning.PARTITIONS if verdict.level == NETWORK else 1
        lasts_ns = tuning.SUSPECT_TIMEOUT_NS + tuning.EXPORT_DELAY_NS * attack.has_aggregates
        rates, until_ns = _class_rates(attack) * slices, verdict.closed_ns + lasts_ns
        sampling_rate = float(attack.samples["flow"]["sampling_rate"].max())
        pps = attack.least_pps if verdict.level == HOST else attack.pps * slices
        load = _Load(pps, rates, attack.end_ns, until_ns, sampling_rate, len(quiet))
        loads = self._hosts if verdict.level == HOST else self._prefixes
        if before := loads.get(verdict.target):
            peak = np.maximum(rates, before.peak_at(attack.end_ns))
            load = replace(load, peak=peak, sightings=before.sightings + len(quiet))
        _update(loads, {verdict.target: load})
        if attack.baseline_pps is not None and verdict.target not in self._baselines:
            _update(self._baselines, {verdict.target: attack.baseline_pps * slices})
        _update(self.quiet, dict.fromkeys(quiet, verdict.target))

    def absorb(self, other: AttackedHosts) -> None:
        self.classes |= other.classes
        _update(self._pps_when_absorbed, {host: load.pps for host, load in other._hosts.items()})
        _update(self._hosts, other._hosts)
        _update(self._prefixes, other._prefixes)
        _update(self.quiet, other.quiet)
        _update(self._baselines, other._baselines | self._baselines)

    def baseline_pps(self) -> NDArray[np.float32] | None:
        """Of all its targets, by traffic class. A quiet host is in its prefix's baseline too."""
        by_level = np.zeros((NETWORK + 1, CLASSES), np.float32)
        for target, pps in self._baselines.items():
            by_level[level_of(target)] += pps
        return by_level.max(axis=0) if self._baselines else None

    def pps_when_absorbed(self, host: Prefix) -> float:
        return self._pps_when_absorbed.get(host, 0)

    def rates(self, now_ns: int = 0) -> list[float]:
        """Packets a second, for each host that is still attacked at `now_ns`."""
        rates = [load.pps for load in self._hosts.values() if load.current_until_ns >= now_ns]
        for prefix, seen in Counter(self.quiet.values()).items():
            if (load := self._prefixes.get(prefix)) and load.current_until_ns >= now_ns:
                least_pps = tuning.QUIET_HOST_SAMPLES_PER_SECOND * load.sampling_rate
                rates += [max(load.pps / _all_hosts(seen, load.sightings), least_pps)] * seen
        return rates

    def recent_peak(self, host: Prefix, time_ns: int) -> ClassRates:
        """What one host has lately received, or its share of what its prefix has."""
        if host in self._hosts:
            return self._hosts[host].peak_at(time_ns)
        seen = Counter(self.quiet.values())
        shares = [
            load.peak_at(time_ns) / max(seen[prefix], 1)
            for prefix, load in self._prefixes.items()
            if host.network_address in prefix
        ]
        return np.asarray(np.max([np.zeros(CLASSES), *shares], axis=0))


def _all_hosts(seen: int, sightings: int) -> float:
    """The fewer repeats among the sightings, the more hosts are unseen (Good and Turing)."""
    return seen * max(sightings, seen) / max(sightings - seen, 1)


def _update[Value](kept: dict[Prefix, Value], newer: dict[Prefix, Value]) -> None:
    kept |= newer
    while len(kept) > tuning.MAX_CARPET_HOSTS:
        del kept[next(iter(kept))]
