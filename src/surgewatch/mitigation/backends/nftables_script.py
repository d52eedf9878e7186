"""Rules as a script for `nft -f`, which replaces one table in a single step.

nft has time-outs on set elements only, so each rule finds its target in a set of its own.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from ipaddress import collapse_addresses
from typing import Any

from surgewatch.core.addresses import parsed, text_of
from surgewatch.core.packet import ICMP
from surgewatch.core.rule import (
    PROTOCOL_NAMES,
    SOURCE_CONNECTIONS,
    Match,
    Rule,
    flag_names,
    range_texts,
)
from surgewatch.mitigation.policy import Policy

# Connection tracking puts fragments together at -400, and knows a packet's state from -200 on.
_HOOKS = {
    "early": [("prerouting", -450)],
    "untracked": [("prerouting", -440), ("output", -440)],
    "unproven": [("prerouting", -300)],
    "stateful": [("prerouting", -190)],
    "proxy": [("input", -10), ("forward", -10)],
    "replies": [("output", -10), ("forward", -10)],
    "outbound": [("output", -10), ("forward", -10)],
}
# The attacker's own segment has the right sequence number, so as a reset it ends its connection.
# Some kernels refuse `tcp flags set`. A raw write leaves the checksum alone, so the urgent pointer,
# which is not in use, takes away what the flag adds.
_RESETTING = [
    "tcp flags & (syn | rst) == 0 tcp urgptr 0 limit rate 2000/second burst 2000 packets "
    "@th,104,8 set @th,104,8 | 0x04 @th,144,16 set 0xfffb accept",
    "tcp flags & (syn | rst) == rst limit rate 2000/second burst 2000 packets accept",
    "drop",
]
_PROXY_MSS = 1380
"""It fits most paths. Other TCP options would have to be the same as the server's."""
_MOST_SOURCES = 65_536
_IPV6_HEADER = 40


def needs_tracking(rule: Rule) -> bool:
    return rule.match.unsolicited or rule.tool in ("syn_proxy", "source_connections")


def target_set(rule_id: str) -> str:
    return f"rule_{rule_id}"


class Script:
    def __init__(self, policy: Policy, table: str, owner: str = "") -> None:
        self._policy, self._table, self._owner = policy, table, owner
        self._sets: dict[str, str] = {}
        self._chains: defaultdict[str, list[str]] = defaultdict(list)

    def __str__(self) -> str:
        lines = [f"table inet {self._table}", f"delete table inet {self._table}"]
        if self._chains:
            lines.append(f"table inet {self._table} {{")
            lines += [f"    set {name} {{ {body} }}" for name, body in self._sets.items()]
            for name, statements in self._chains.items():
                lines += [
                    f"    chain {name} {{",
                    *(f"        {each}" for each in statements),
                    "    }",
                ]
            lines += [f"    {each}" for each in self._hooks()] + ["}"]
        return "\n".join(lines) + "\n"

    def _hooks(self) -> Iterable[str]:
        for name in self._chains:
            hooks = [f"{hook} priority {priority}" for hook, priority in _HOOKS.get(name, ())]
            if name == "early" and self._policy.interfaces:
                hooks = [f'ingress device "{each}" priority 0' for each in self._policy.interfaces]
            for number, hook in enumerate(hooks):
                yield f"chain {name}_{number} {{ type filter hook {hook}; jump {name}; }}"

    def _set(self, name: str, prefixes: Iterable[object], seconds: float | None = None) -> str:
        version, merged = _merged(tuple(map(str, prefixes)))
        timeout = "" if seconds is None else f" timeout {max(math.ceil(round(seconds, 3)), 1)}s"
        elements = ", ".join(each + timeout for each in merged)
        flags = "interval, timeout" if timeout else "interval"
        self._sets[name] = f"type ipv{version}_addr; flags {flags}; elements = {{ {elements} }};"
        return f"@{name}"

    def add(self, rule: Rule, seconds: float, dropped: tuple[int, int] = (0, 0)) -> None:
        """The comment on its counter names it and its owner, for reading it back."""
        target = parsed(rule.target)
        family = "ip" if target.version == 4 else "ip6"
        destinations = self._set(target_set(rule.id), self._policy.destinations_of(rule), seconds)
        scope = f"{family} daddr {destinations}"
        if trusted := self._policy.trusted_for(target):
            scope += f" {family} saddr != {self._set(f'trusted_{target.version}', trusted)}"
        if spared := [each for each in rule.spared if (":" in each) == (target.version == 6)]:
            scope += f" {family} saddr != {self._set(f'spared_{rule.id}', spared)}"
        head = " ".join([scope, *_conditions(rule.match, family)])
        chain = "outbound" if rule.is_outbound else "stateful" if needs_tracking(rule) else "early"
        ports = _any_of(range_texts(rule.match.destination_ports) or ["0-65535"])
        test, verdict = "", "drop"
        if rule.limit_pps:
            test = f"limit rate over {rule.limit_pps}/second burst {rule.limit_pps // 4} packets"
        if rule.tool in ("source_rate", "source_connections"):
            is_rate = rule.tool == "source_rate"
            expiry = ", timeout; timeout 10s" if is_rate else ""
            self._sets[f"sources_{rule.id}"] = (
                f"type ipv{target.version}_addr; size {_MOST_SOURCES}; flags dynamic{expiry};"
            )
            test = test if is_rate else f"ct count over {SOURCE_CONNECTIONS}"
            test = (
                f"{'update' if is_rate else 'add'} @sources_{rule.id} {{ {family} saddr {test} }}"
            )
        if rule.tool in ("reset", "source_connections"):
            self._chains["resetting"], verdict = _RESETTING, "goto resetting"
        if rule.tool == "reset":
            self._chains["replies"].append(
                f"{family} saddr {destinations} {family} daddr {_any_of(rule.match.sources)} "
                f"tcp sport {ports} tcp flags & rst == 0 reject with tcp reset"
            )
        if rule.tool == "syn_proxy":
            chain, verdict = "unproven", "notrack"
            own, proxy = f"{scope} tcp dport {ports}", f"synproxy mss {_PROXY_MSS}"
            # With the kernel's default settings, the ACK that ends a handshake counts as new.
            self._chains["proxy"] += [
                f"{own} ct state invalid,untracked {proxy}",
                f"{own} ct state new tcp flags == ack {proxy}",
                f"{own} ct state invalid drop",
            ]
        counter = "counter packets {} bytes {}".format(*dropped) if any(dropped) else "counter"
        comment = f'comment "{rule.id} {self._owner}'.rstrip() + '"'
        self._chains[chain] += [
            f"# {rule.target}: {rule}; {rule.estimates}. {rule.note}".strip(),
            " ".join(filter(None, [head, test, counter, verdict, comment])),
        ]

    def track_only(self, seconds_left: Mapping[Rule, float]) -> None:
        """Keep all but these rules' targets out of connection tracking, until they expire."""
        for family, everything in (("ip", parsed("0.0.0.0/0")), ("ip6", parsed("::/0"))):
            unexpired = self._set(f"all_{family}", [everything], max(seconds_left.values()))
            words = [f"{family} daddr {unexpired}"]
            targets = [parsed(rule.target) for rule in seconds_left]
            if own := [each for each in targets if each.version == everything.version]:
                tracked = self._set(f"tracked_{family}", own)
                words += [f"{family} {end} != {tracked}" for end in ("saddr", "daddr")]
            self._chains["untracked"].append(" ".join([*words, "notrack"]))


@lru_cache(512)
def _merged(prefixes: tuple[str, ...]) -> tuple[int, list[str]]:
    """With their IP version. Each change loads all rules again, with thousands of clients each."""
    networks: list[Any] = list(map(parsed, prefixes))
    return networks[0].version, list(map(text_of, collapse_addresses(networks)))


def _any_of(values: Iterable[str]) -> str:
    values = list(values)
    return values[0] if len(values) == 1 else f"{{ {', '.join(values)} }}"


def _conditions(match: Match, family: str) -> list[str]:
    name = PROTOCOL_NAMES.get(match.protocol or 0)
    words = [f"{family} saddr {_any_of(match.sources)}"] if match.sources else []
    if match.later_fragments and family == "ip":
        words.append(f"ip protocol {match.protocol} ip frag-off & 0x1fff != 0")
    elif match.later_fragments:
        words.append(f"frag nexthdr {match.protocol} frag frag-off != 0")
    elif not match.reads_transport and match.protocol is not None:
        words.append(f"meta l4proto {match.protocol}")
    elif match.reads_transport and family == "ip":
        words.append("ip frag-off & 0x1fff == 0")  # some kernels read a later one's data as ports
    # The frame's length would count Ethernet's padding at ingress. IPv6 states only its payload's.
    header = _IPV6_HEADER * (family == "ip6")
    lengths = tuple((max(low - header, 0), max(high - header, 0)) for low, high in match.lengths)
    for field, ranges in (
        (f"{name} sport", match.source_ports),
        (f"{name} dport", match.destination_ports),
        (f"{name} type", match.icmp_types),
        (f"{family} length", lengths),
    ):
        if ranges:
            words.append(f"{field} {_any_of(range_texts(ranges))}")
    if match.protocol == ICMP and (3, 3) in match.icmp_types:
        words.append("icmp code != 4")
    if checked := match.flags_set | match.flags_clear:
        wanted = " | ".join(flag_names(match.flags_set)) or "0"
        words.append(f"tcp flags & ({' | '.join(flag_names(checked))}) == {wanted}")
    return words + ["ct state new,invalid"] * match.unsolicited
