"""Where rules take effect: our table in the kernel, and the file that the announcer follows."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from surgewatch.core.errors import InputError
from surgewatch.core.files import whole_file
from surgewatch.core.rule import Format, Rule
from surgewatch.mitigation.backends import bgp, nftables
from surgewatch.mitigation.backends.routes import routes_in, text_of_routes
from surgewatch.mitigation.policy import Policy

_NFT_SECONDS = 20
_REMEMBERED_SECONDS = 86_400
_MOST_REMEMBERED = 2000


@dataclass(frozen=True)
class Outlets:
    via: tuple[Format, ...] = ()
    routes_file: str | None = None

    def set(self, until: Mapping[Rule, float], policy: Policy, now: float) -> list[str]:
        """Put these rules in force and no others. Returns what went wrong."""
        problems: list[str] = []
        try:
            if "nftables" in self.via:
                left = {
                    rule: end - now for rule, end in until.items() if "nftables" in rule.formats
                }
                problems += _load_those_that_load(left, policy)
        except InputError as error:
            problems.append(str(error))
        try:
            if self.routes_file:
                self._write_routes(Path(self.routes_file), until, policy, now)
        except (OSError, ValueError) as error:
            problems.append(str(error))
        return problems

    def _write_routes(
        self, path: Path, until: Mapping[Rule, float], policy: Policy, now: float
    ) -> None:
        """Withdrawn routes stay listed as expired, for an announcer that starts anew."""
        routes: dict[str, float] = {}
        for format in set(self.via) - {"nftables"}:
            routes |= bgp.routes_of(until, policy, format)
        before = routes_in(path.read_text("ascii", "replace")) if path.exists() else {}
        gone = [(min(end, now - 1), route) for route, end in before.items() if route not in routes]
        recent = sorted(each for each in gone if each[0] > now - _REMEMBERED_SECONDS)
        try:
            with whole_file(path) as scratch:
                remembered = {route: end for end, route in recent[-_MOST_REMEMBERED:]}
                scratch.write_text(text_of_routes(routes | remembered))
                scratch.chmod(0o644)
        except InputError:
            if not routes and before:  # withdrawing must work on a full disk
                path.unlink()
            raise


def _load_those_that_load(left: dict[Rule, float], policy: Policy) -> list[str]:
    """nft takes all or nothing, and one rule that this kernel refuses must not cost the others."""
    with suppress(InputError):
        load(nftables.script(left, policy, nftables.LIVE_TABLE))
        return []
    load(nftables.script({}, policy, nftables.LIVE_TABLE), "--check")
    problems = []
    for rule in list(left):
        try:
            load(nftables.script({rule: left[rule]}, policy, nftables.LIVE_TABLE), "--check")
        except InputError as error:
            problems.append(f"rule {rule.id}: {error}")
            del left[rule]
    load(nftables.script(left, policy, nftables.LIVE_TABLE))
    return problems


def load(script: str, *options: str) -> None:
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
