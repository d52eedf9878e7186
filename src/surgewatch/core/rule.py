"""A filter rule, whatever it is rendered for."""

import hashlib
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from typing import Any, Literal

RuleFormat = Literal["nftables", "flowspec", "rtbh"]
STATEFUL_FORMATS: tuple[RuleFormat, ...] = ("nftables",)
"""Filters that track connections, and so can drop only what is unsolicited."""
STATELESS_FORMATS: tuple[RuleFormat, ...] = ("flowspec",)
BGP_FORMATS: tuple[RuleFormat, ...] = ("flowspec", "rtbh")
Ranges = tuple[tuple[int, int], ...]
"""Each from a first value to a last. No range at all matches everything."""

TCP_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg")
PROTOCOL_NAMES = {1: "icmp", 6: "tcp", 17: "udp", 47: "gre", 50: "esp", 58: "icmpv6"}
# A further field of `Match` enters a rule's ID only where it is used, so older IDs stay.
_ALWAYS_IN_ID = (
    "protocol",
    "source_ports",
    "destination_ports",
    "flags_set",
    "flags_clear",
    "lengths",
    "icmp_types",
    "later_fragments",
    "sources",
    "unsolicited",
)


@dataclass(frozen=True)
class Match:
    protocol: int | None = None
    source_ports: Ranges = ()
    destination_ports: Ranges = ()
    flags_set: int = 0
    flags_clear: int = 0
    lengths: Ranges = ()
    """Of the IP packet."""
    icmp_types: Ranges = ()
    """What path MTU discovery needs never matches."""
    later_fragments: bool = False
    sources: tuple[str, ...] = ()
    unsolicited: bool = False
    """Only packets outside the connections that have been answered. It needs a stateful filter."""

    @property
    def reads_transport(self) -> bool:
        flags = self.flags_set | self.flags_clear
        return bool(self.source_ports or self.destination_ports or self.icmp_types or flags)

    def __str__(self) -> str:
        if self.protocol is None:
            return "all traffic"
        words = ["unsolicited"] * self.unsolicited
        words.append(PROTOCOL_NAMES.get(self.protocol, f"protocol {self.protocol}"))
        words += ["later fragments"] * self.later_fragments
        if self.flags_set | self.flags_clear:
            words.append("+".join(flag_names(self.flags_set)) or "without flags")
        for name, ranges in (
            ("type", self.icmp_types),
            ("from port", self.source_ports),
            ("to port", self.destination_ports),
            ("of length", self.lengths),
        ):
            if len(ranges) > 1 and ranges[0][0] <= 1 and ranges[-1][1] == 0xFFFF:
                gaps = tuple((low[1] + 1, high[0] - 1) for low, high in pairwise(ranges))
                name, ranges = f"{name} other than", ((0, 0),) * ranges[0][0] + gaps
            words += [f"{name} {', '.join(range_texts(ranges))}"] * bool(ranges)
        return " ".join(words + [f"from {', '.join(self.sources)}"] * bool(self.sources))


@dataclass(frozen=True)
class Rule:
    target: str
    match: Match
    limit_pps: int | None
    """So many packets a second still pass. None drops all."""
    mean_length: int
    coverage: float
    """The share of the attack's packets that it is expected to drop."""
    collateral: float
    """The largest share that it is expected to drop of any one service of the target."""
    formats: tuple[RuleFormat, ...]
    note: str = ""
    needs_approval: bool = False
    """It harms a service, or is safe only if something holds that the feed does not show."""

    @property
    def id(self) -> str:
        """It is stored, and names the rule in the kernel, so every release must give the same."""
        conditions = ", ".join(
            f"{field.name}={value!r}"
            for field in fields(self.match)
            if (value := getattr(self.match, field.name)) != field.default
            or field.name in _ALWAYS_IN_ID
        )
        identity = f"({self.target!r}, Match({conditions}), {self.limit_pps is None})"
        return hashlib.sha256(identity.encode()).hexdigest()[:10]

    def __str__(self) -> str:
        if self.limit_pps is None:
            return f"drop {self.match}"
        return f"limit {self.match} to {self.limit_pps:,} packets/s"

    @property
    def estimates(self) -> str:
        return f"stops {self.coverage:.0%} of the attack, collateral {self.collateral:.1%}"

    def as_dict(self) -> dict[str, Any]:
        action = "drop" if self.limit_pps is None else "rate_limit"
        return {"id": self.id, "text": str(self), "action": action, **asdict(self)}


def flag_names(bits: int) -> list[str]:
    return [name for bit, name in enumerate(TCP_FLAGS) if bits >> bit & 1]


def range_texts(ranges: Ranges) -> list[str]:
    return [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
