"""The back end for nftables: one table in the kernel, and what it has dropped."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from surgewatch.core.errors import InputError
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.base import Effect, Expiries
from surgewatch.mitigation.backends.nftables_script import Script, needs_tracking, target_set
from surgewatch.mitigation.policy import Policy

LIVE_TABLE = "surgewatch"
MANUAL_TABLE = "surgewatch_manual"
_NFT_SECONDS = 20
_SET_LISTING_SECONDS = 5
_TRACKING_WORDS = (
    "ct",
    "ct count",
    "ct helper",
    "snat",
    "dnat",
    "masquerade",
    "redirect",
    "flow",
    "xt",
    "synproxy",
)
_OTHER_TRACKERS = ("ip_tables_names", "ip6_tables_names", "ip_vs")


class NftablesBackend:
    def __init__(self, policy: Policy, table: str = LIVE_TABLE, owner: str = "") -> None:
        """If the table is another `owner`'s, it takes one with its own name added."""
        self._policy, self._table, self._owner = policy, table, owner
        self._dropped: dict[str, tuple[int, int]] = {}
        self._tracks_targets_alone = False
        self._sets_listed = 0.0

    def can_express(self, rule: Rule) -> bool:
        return "nftables" in rule.formats and rule.match != Match()

    def render(self, rules: Expiries, now: float) -> str:
        return str(self._script(rules, now, self._table))

    def _script(self, rules: Expiries, now: float, table: str) -> Script:
        script = Script(self._policy, table, self._owner)
        own = {rule: until - now for rule, until in rules.items() if self.can_express(rule)}
        for rule, seconds in own.items():
            script.add(rule, seconds, self._dropped.get(rule.id, (0, 0)))
        tracking = {rule: seconds for rule, seconds in own.items() if needs_tracking(rule)}
        if tracking and self._tracks_targets_alone:
            script.track_only(tracking)
        return script

    def apply(self, rules: Expiries, now: float) -> dict[Rule, str]:
        """nft takes all or nothing, and a rule that the kernel refuses must not cost the others."""
        ruleset = _Ruleset()
        table = ruleset.table_for(self._owner, self._table)
        self._tracks_targets_alone = not ruleset.is_tracking_beside(table)
        dropped = self._dropped | ruleset.dropped(table, self._owner)
        self._dropped = {rule.id: dropped[rule.id] for rule in rules if rule.id in dropped}

        def load(some: Expiries, *options: str) -> None:
            _nft(*options, "-f", "-", script=str(self._script(some, now, table)))

        with suppress(InputError):
            load(rules)
            return {}
        load({}, "--check")
        refused = {}
        for rule, until in rules.items():
            try:
                load({rule: until}, "--check")
            except InputError as error:
                refused[rule] = str(error)
        load({rule: rules[rule] for rule in rules if rule not in refused})
        return refused

    def read_back(self, rules: Expiries, now: float) -> dict[Rule, Effect]:
        if not (own := list(filter(self.can_express, rules))):
            return {}
        ruleset = _Ruleset()
        table = ruleset.table_for(self._owner, self._table)
        has_changed = self._tracks_targets_alone == ruleset.is_tracking_beside(table)
        if has_changed and any(map(needs_tracking, own)):  # as when a firewall has been loaded
            self.apply(rules, now)
        found = ruleset.dropped(table, self._owner)
        self._dropped |= found
        present = found.keys() - self._flushed(table, rules, now)
        return {
            rule: Effect(dropped=found[rule.id])
            if rule.id in present
            else Effect("it has been removed from the kernel", is_lost=True)
            for rule in own
        }

    def _flushed(self, table: str, rules: Expiries, now: float) -> set[str]:
        """The rules whose set of targets is empty. Listing all elements is slow, so seldom."""
        if abs(now - self._sets_listed) < _SET_LISTING_SECONDS:
            return set()
        self._sets_listed, empty = now, _empty_sets(table)
        lasting = (rule for rule, until in rules.items() if until > now + _NFT_SECONDS)
        return {rule.id for rule in lasting if target_set(rule.id) in empty}


class _Ruleset:
    """The kernel's rules, of all tables."""

    def __init__(self) -> None:
        try:
            listed = json.loads(_nft("--json", "--terse", "list", "ruleset"), strict=False)
        except ValueError as error:
            raise InputError(f"nft gave no valid JSON: {error}") from None
        self._rules = [each["rule"] for each in listed["nftables"] if "rule" in each]

    def _counted(self, table: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """The ID, the owner and the rule itself."""
        for rule in self._rules:
            if (rule["family"], rule["table"]) == ("inet", table) and "comment" in rule:
                name, _, owner = rule["comment"].partition(" ")
                yield name, owner, rule

    def table_for(self, owner: str, usual: str) -> str:
        own = f"{usual}_{owner}"
        is_taken = any(other not in (owner, "") for _, other, _ in self._counted(usual))
        return own if is_taken or any(self._counted(own)) else usual

    def dropped(self, table: str, owner: str) -> dict[str, tuple[int, int]]:
        return {
            name: (part["counter"]["packets"], part["counter"]["bytes"])
            for name, own, rule in self._counted(table)
            for part in rule["expr"]
            if own == owner and "counter" in part
        }

    def is_tracking_beside(self, table: str) -> bool:
        """Then traffic must stay tracked, or the machine's own firewall and NAT would break."""
        others = (
            each for each in self._rules if (each["family"], each["table"]) != ("inet", table)
        )
        text = json.dumps([each["expr"] for each in others])
        if (
            any(f'"{word}":' in text for word in _TRACKING_WORDS)
            or Path("/sys/module/openvswitch").exists()
        ):
            return True
        for name in _OTHER_TRACKERS:
            try:
                lines = Path("/proc/thread-self/net", name).read_text().splitlines()
            except FileNotFoundError:
                continue
            except OSError:
                return True
            if any(
                line[:3] in ("TCP", "UDP", "FWM") if name == "ip_vs" else line for line in lines
            ):
                return True
        return False


def _empty_sets(table: str) -> set[str]:
    try:
        listed = json.loads(_nft("--json", "list", "table", "inet", table), strict=False)
    except InputError, ValueError:  # the table has just gone, which the next look will show
        return set()
    sets = [each["set"] for each in listed["nftables"] if "set" in each]
    return {each["name"] for each in sets if not each.get("elem")}


def _nft(*arguments: str, script: str = "") -> str:
    nft = shutil.which("nft", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not nft:
        raise InputError("nft is not installed")
    try:
        done = subprocess.run(
            [nft, *arguments],
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_NFT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"nft failed: {error}") from None
    if "not permitted" in done.stderr:
        raise InputError("nft needs the capability CAP_NET_ADMIN")
    if done.returncode:
        raise InputError(f"nft failed: {done.stderr.strip().partition(chr(10))[0]}")
    return done.stdout
