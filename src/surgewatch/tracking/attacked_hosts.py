"""Which addresses an incident's attack reaches, and how hard."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, prefix_of
from surgewatch.core.verdict import HOST, NETWORK, AttackTraffic, WindowVerdict

_MOST_KEPT = 4096
Value = TypeVar("Value")


def destinations_of(attack: AttackTraffic) -> list[Prefix]:
    """One for each sample that stands for packets."""
    flows = attack.samples["flow"][attack.packets > 0]
    return [prefix_of(*each) for each in flows[["destination_high", "destination_low"]].tolist()]


class AttackedHosts:
    def __init__(self) -> None:
        self._pps: dict[Prefix, float] = {}
        """Of the hosts that have verdicts of their own, by the latest."""
        self._pps_when_absorbed: dict[Prefix, float] = {}
        self.quiet: dict[Prefix, Prefix] = {}
        """The hosts that only show in the window of a prefix, each with that prefix."""
        self._prefix_pps: dict[Prefix, float] = {}

    def add(self, verdict: WindowVerdict, attack: AttackTraffic, hosts: list[Prefix]) -> None:
        """`hosts` are the quiet ones that a prefix's verdict shows."""
        if verdict.level == HOST:
            _update(self._pps, {verdict.target: attack.pps})
            return
        slices = tuning.PARTITIONS if verdict.level == NETWORK else 1
        _update(self._prefix_pps, {verdict.target: attack.pps * slices})
        _update(self.quiet, dict.fromkeys(hosts, verdict.target))

    def absorb(self, other: "AttackedHosts") -> None:
        _update(self._pps, other._pps)
        _update(self._pps_when_absorbed, other._pps_when_absorbed or other._pps)
        _update(self._prefix_pps, other._prefix_pps)
        _update(self.quiet, other.quiet)

    def pps_when_absorbed(self, host: Prefix) -> float:
        return self._pps_when_absorbed.get(host, 0)

    def rates(self) -> list[float]:
        """Packets a second, for each host. Quiet ones share their prefix's evenly."""
        counts: defaultdict[Prefix, int] = defaultdict(int)
        for prefix in self.quiet.values():
            counts[prefix] += 1
        rates = list(self._pps.values())
        for prefix, count in counts.items():
            rates += [self._prefix_pps.get(prefix, 0) / count] * count
        return rates


def typical_pps(attacked: Iterable[AttackedHosts]) -> float:
    return float(np.median([rate for each in attacked for rate in each.rates()]))


def _update(kept: dict[Prefix, Value], newer: dict[Prefix, Value]) -> None:
    kept |= newer
    while len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
