"""A filter rule, whatever it is rendered for."""

import hashlib
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import pairwise
from typing import Any, Literal

from surgewatch.core.wording import counted

RuleFormat = Literal["nftables", "flowspec", "rtbh"]
STATEFUL_FORMATS: tuple[RuleFormat, ...] = ("nftables",)
"""Filters that track connections, and so can drop only what is unsolicited."""
STATELESS_FORMATS: tuple[RuleFormat, ...] = ("flowspec",)
BGP_FORMATS: tuple[RuleFormat, ...] = ("flowspec", "rtbh")
Tool = Literal["syn_proxy", "reset", "source_rate", "source_connections"]
"""What only nftables can do. `reset` drops, and also ends the connections on the target."""
RuleState = Literal["proposed", "pending", "in force", "failed", "lifted"]
SOURCE_CONNECTIONS = 32
"""Those that `source_connections` leaves each source. A browser opens six to a server."""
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
        words = ["unsolicited"] * self.unsolicited
        if self.protocol is None:
            words.append("all traffic")
        else:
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
    collateral: float | None
    """The largest share that it would drop of any one service that the target had before the
    attack. None if the target was not watched then."""
    formats: tuple[RuleFormat, ...]
    note: str = ""
    needs_approval: bool = False
    """It harms a service, or is safe only if something holds that the feed does not show."""
    tool: Tool | None = None
    spared: tuple[str, ...] = field(default=(), repr=False)
    """Sources that it does not apply to. They are the target's clients, so users get only:"""
    spared_sources: int = 0
    is_outbound: bool = False
    """Its target is the victim of a protected host."""

    @property
    def is_plain(self) -> bool:
        """A router could do it, with no state and no list of clients."""
        return not (self.tool or self.spared_sources or self.match.unsolicited)

    @property
    def is_black_hole(self) -> bool:
        return "rtbh" in self.formats

    @property
    def id(self) -> str:
        """It is stored, and names the rule in the kernel, so every release must give the same."""
        conditions = ", ".join(
            f"{each.name}={value!r}"
            for each in fields(self.match)
            if (value := getattr(self.match, each.name)) != each.default
            or each.name in _ALWAYS_IN_ID
        )
        identity = f"({self.target!r}, Match({conditions}), {self.limit_pps is None})"
        identity += (self.tool or "") + "spares" * bool(self.spared_sources)
        return hashlib.sha256(identity.encode()).hexdigest()[:10]

    def __str__(self) -> str:
        spared = f", but for {counted(self.spared_sources, 'known source')}"
        return self._what_it_does() + spared * bool(self.spared_sources)

    def _what_it_does(self) -> str:
        match self.tool:
            case "syn_proxy":
                return f"answer {self.match} with a SYN proxy"
            case "reset":
                return f"drop {self.match}, and reset those connections"
            case "source_rate":
                return f"limit {self.match} to {self.limit_pps:,} packets/s for each source"
            case "source_connections":
                return f"limit {self.match} to {SOURCE_CONNECTIONS} connections for each source"
        if self.limit_pps is None:
            return f"drop {self.match}"
        return f"limit {self.match} to {self.limit_pps:,} packets/s"

    @property
    def estimates(self) -> str:
        return f"stops {self.coverage:.0%} of the attack, collateral {share_text(self.collateral)}"

    def as_dict(self) -> dict[str, Any]:
        action = "drop" if self.limit_pps is None else "rate_limit"
        action = action if self.tool in (None, "reset") else self.tool or action
        own = asdict(replace(self, spared=()))
        del own["spared"]
        return {"id": self.id, "text": str(self), "action": action, **own}


@dataclass(frozen=True)
class Mitigation:
    """What has become of a rule."""

    id: str
    text: str
    state: RuleState
    detail: str = ""
    """Why it waits, has failed or was lifted."""
    dropped_packets: int | None = None
    dropped_bytes: int | None = None
    """These two are None where the back end does not count."""

    def __str__(self) -> str:
        detail = f": {self.detail}" if self.detail else ""
        dropped = (
            f"; {counted(self.dropped_packets, 'packet')} dropped" if self.dropped_packets else ""
        )
        return f"{self.text} ({self.state}{detail}{dropped})"


def share_text(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def flag_names(bits: int) -> list[str]:
    return [name for bit, name in enumerate(TCP_FLAGS) if bits >> bit & 1]


def range_texts(ranges: Ranges) -> list[str]:
    return [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
