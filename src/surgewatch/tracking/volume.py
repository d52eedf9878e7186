"""An incident's traffic, with each packet counted once although several verdicts may hold it.

A quiet host's records are passed on to its subnet, and a quiet subnet's to its network. What was
passed on is taken from whichever level saw more of it as attack.
"""

from collections import Counter
from functools import reduce
from operator import add

from surgewatch.core.forensics import Forensics
from surgewatch.core.verdict import HOST, NETWORK, AttackTraffic


class Volume:
    def __init__(self) -> None:
        self._parts: dict[tuple[int, bool], Forensics] = {}
        """By the level of the target, and whether the records were passed on."""
        self._connections: Counter[int] = Counter()

    def add(self, level: int, attack: AttackTraffic) -> None:
        self._add_parts({(level, name): part for name, part in attack.forensics.items()})
        self._connections[level] += round(attack.new_connections)

    def absorb(self, other: Volume) -> None:
        self._add_parts(other._parts)
        self._connections += other._connections

    def _add_parts(self, parts: dict[tuple[int, bool], Forensics]) -> None:
        for name, part in parts.items():
            self._parts[name] = self._parts[name] + part if name in self._parts else part

    def _disjoint_parts(self) -> list[Forensics]:
        chosen: list[Forensics] = []
        for level in range(NETWORK, HOST - 1, -1):
            passed_on = self._parts.get((level, True))
            if passed_on and passed_on.packets > sum(each.packets for each in chosen):
                chosen = [passed_on]
            if own := self._parts.get((level, False)):
                chosen.append(own)
        return chosen

    @property
    def packets(self) -> float:
        return sum(each.packets for each in self._disjoint_parts())

    @property
    def observed(self) -> float:
        return sum(each.observed for each in self._disjoint_parts())

    @property
    def connections(self) -> int:
        return max(self._connections.values(), default=0)

    def forensics(self) -> Forensics:
        return reduce(add, self._disjoint_parts())
