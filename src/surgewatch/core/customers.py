"""Whose each address is."""

import bisect
import difflib
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from surgewatch.core.addresses import Prefix, number_of, parsed
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident


class AddressRange(NamedTuple):
    first: int
    last: int
    customer: str


def ends_of(prefix: Prefix) -> tuple[int, int]:
    return number_of(prefix), number_of(prefix) + prefix.num_addresses - 1


class Customers:
    """Of nested prefixes, the longest wins."""

    def __init__(self, names: Mapping[Prefix, str]) -> None:
        by_name = defaultdict(list)
        for prefix, name in names.items():
            by_name[name].append(prefix)
        self.prefixes: dict[str, list[Prefix]] = dict(by_name)
        self.ranges = _without_overlap([AddressRange(*ends_of(p), n) for p, n in names.items()])

    def within(self, prefix: Prefix) -> list[str]:
        """Those that have an address in it."""
        return list(dict.fromkeys(each.customer for each in self._overlapping(prefix)))

    def owner_of_all(self, prefix: Prefix) -> str | None:
        first, last = ends_of(prefix)
        ranges = self._overlapping(prefix)
        owned = sum(min(each.last, last) - max(each.first, first) + 1 for each in ranges)
        is_one = len({each.customer for each in ranges}) == 1 and owned == prefix.num_addresses
        return ranges[0].customer if is_one else None

    def _overlapping(self, prefix: Prefix) -> list[AddressRange]:
        first, last = ends_of(prefix)
        start = bisect.bisect_left(self.ranges, first, key=lambda each: each.last)
        end = bisect.bisect_right(self.ranges, last, key=lambda each: each.first)
        return self.ranges[start:end]

    def of(self, incident: Incident) -> list[str]:
        return self.within(parsed(side)) if (side := incident.protected_side) else []

    def named(self, name: str) -> str:
        """As the settings spell it."""
        if name in self.prefixes:
            return name
        alike = [each for each in self.prefixes if each.casefold() == name.casefold()]
        if len(alike) == 1:
            return alike[0]
        close = difflib.get_close_matches(name, self.prefixes, 1)
        hint = f"; did you mean '{close[0]}'?" if close else ""
        raise InputError(f"there is no customer '{name}'{hint}")


def _without_overlap(nested: list[AddressRange]) -> list[AddressRange]:
    waiting = sorted(nested, key=lambda each: (-each.first, each.last))
    edges = sorted({edge for each in nested for edge in (each.first, each.last + 1)})
    around: list[AddressRange] = []
    ranges = []
    for first, end in pairwise(edges):
        while around and around[-1].last < first:
            around.pop()
        while waiting and waiting[-1].first == first:
            around.append(waiting.pop())
        if around:
            ranges.append(AddressRange(first, end - 1, around[-1].customer))
    return ranges
