"""The back end for nftables: a script for `nft -f` replaces one table of ours in a single step.

nft has time-outs on set elements only, so each rule finds its target in a set of its own.
"""

import math
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress

from surgewatch.core.addresses import Prefix, parsed, text_of
from surgewatch.core.errors import InputError
from surgewatch.core.packet import ICMP
from surgewatch.core.rule import PROTOCOL_NAMES, Match, Rule, flag_names, range_texts
from surgewatch.mitigation.backends.base import Expiries
from surgewatch.mitigation.policy import Policy

LIVE_TABLE = "surgewatch"
MANUAL_TABLE = "surgewatch_manual"
_NFT_SECONDS = 20
# Connection tracking puts fragments together at -400, and knows a packet's state from -200 on.
_CHAINS = {"early": -450, "stateful": -190}


class NftablesBackend:
    def __init__(self, policy: Policy, table: str = LIVE_TABLE) -> None:
        self._policy, self._table = policy, table

    def can_express(self, rule: Rule) -> bool:
        return "nftables" in rule.formats and rule.match.protocol is not None

    def render(self, rules: Expiries, now: float) -> str:
        own = {rule: until - now for rule, until in rules.items() if self.can_express(rule)}
        return _script(own, self._policy, self._table)

    def apply(self, rules: Expiries, now: float) -> dict[Rule, str]:
        """nft takes all or nothing, and a rule that the kernel refuses must not cost the others."""
        with suppress(InputError):
            _load(self.render(rules, now))
            return {}
        _load(self.render({}, now), "--check")
        refused = {}
        for rule, until in rules.items():
            try:
                _load(self.render({rule: until}, now), "--check")
            except InputError as error:
                refused[rule] = str(error)
        _load(self.render({rule: rules[rule] for rule in rules if rule not in refused}, now))
        return refused


def _load(script: str, *options: str) -> None:
    nft = shutil.which("nft", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not nft:
        raise InputError("nft is not installed")
    try:
        done = subprocess.run(
            [nft, *options, "-f", "-"],
            input=script,
            capture_output=True,
            text=True,
            timeout=_NFT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"nft failed: {error}") from None
    if "not permitted" in done.stderr:
        raise InputError("nft needs the capability CAP_NET_ADMIN")
    if done.returncode:
        raise InputError(f"nft failed: {done.stderr.strip().partition(chr(10))[0]}")


def _script(seconds_left: Mapping[Rule, float], policy: Policy, table: str) -> str:
    sets: list[str] = []
    chains: dict[str, list[str]] = {}
    for rule, seconds in seconds_left.items():
        pieces, name = policy.pieces_of(rule.target), f"rule_{rule.id}"
        sets += _set(name, pieces, f" timeout {max(math.ceil(round(seconds, 3)), 1)}s")
        chain = chains.setdefault("stateful" if rule.match.unsolicited else "early", [])
        chain += [
            f"# {rule.target}: {rule}; {rule.estimates}. {rule.note}".strip(),
            _statement(rule, name, policy),
        ]
    for version in {parsed(rule.target).version for rule in seconds_left}:
        if trusted := policy.trusted_for(parsed("0.0.0.0" if version == 4 else "::")):
            sets += _set(f"trusted_{version}", trusted, "")
    lines = [f"table inet {table}", f"delete table inet {table}"]
    if seconds_left:
        lines += [f"table inet {table} {{", *(f"    {line}" for line in sets)]
        for name, statements in chains.items():
            hook = f"type filter hook prerouting priority {_CHAINS[name]}; policy accept;"
            body = [f"        {line}" for line in (hook, *statements)]
            lines += [f"    chain {name} {{", *body, "    }"]
        lines.append("}")
    return "\n".join(lines) + "\n"


def _set(name: str, networks: list[Prefix], timeout: str) -> list[str]:
    flags = "interval, timeout" if timeout else "interval"
    elements = ", ".join(text_of(each) + timeout for each in networks)
    kind = f"ipv{networks[0].version}_addr"
    return [f"set {name} {{ type {kind}; flags {flags}; elements = {{ {elements} }}; }}"]


def _any_of(values: Iterable[str]) -> str:
    values = list(values)
    return values[0] if len(values) == 1 else f"{{ {', '.join(values)} }}"


def _statement(rule: Rule, name: str, policy: Policy) -> str:
    target = parsed(rule.target)
    family = "ip" if target.version == 4 else "ip6"
    words = [f"{family} daddr @{name}"]
    if policy.trusted_for(target):
        words.append(f"{family} saddr != @trusted_{target.version}")
    words += _conditions(rule.match, family)
    if rule.limit_pps:
        words.append(f"limit rate over {rule.limit_pps}/second burst {rule.limit_pps // 4} packets")
    return " ".join([*words, "counter drop"])


def _conditions(match: Match, family: str) -> list[str]:
    name = PROTOCOL_NAMES.get(match.protocol or 0)
    words = [f"{family} saddr {_any_of(match.sources)}"] if match.sources else []
    if match.later_fragments and family == "ip":
        words.append(f"ip protocol {match.protocol} ip frag-off & 0x1fff != 0")
    elif match.later_fragments:
        words.append(f"frag nexthdr {match.protocol} frag frag-off != 0")
    elif not match.reads_transport:
        words.append(f"meta l4proto {match.protocol}")
    for field, ranges in (
        (f"{name} sport", match.source_ports),
        (f"{name} dport", match.destination_ports),
        (f"{name} type", match.icmp_types),
        ("meta length", match.lengths),
    ):
        if ranges:
            words.append(f"{field} {_any_of(range_texts(ranges))}")
    if match.protocol == ICMP and (3, 3) in match.icmp_types:
        words.append("icmp code != 4")
    if checked := match.flags_set | match.flags_clear:
        wanted = " | ".join(flag_names(match.flags_set)) or "0"
        words.append(f"tcp flags & ({' | '.join(flag_names(checked))}) == {wanted}")
    return words + ["ct state new,invalid"] * match.unsolicited
