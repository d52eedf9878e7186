"""The back ends for the formats that the user has chosen."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import assert_never

from surgewatch.core.rule import BGP_FORMATS, RuleFormat
from surgewatch.mitigation.backends.base import Backend
from surgewatch.mitigation.backends.bgp import BgpBackend
from surgewatch.mitigation.backends.nftables import MANUAL_TABLE, NftablesBackend
from surgewatch.mitigation.policy import Policy


@dataclass(frozen=True)
class BackendChoice:
    """All that is needed to reach the back ends and clear their rules.

    It is stored, for `rules withdraw --all` and for a later start with other settings. So it may
    name the file that holds a secret, but never the secret itself.
    """

    via: tuple[RuleFormat, ...] = ()
    routes_file: str | None = None
    owner: str = ""
    """It tells this service's rules from those of another on the same machine."""

    @classmethod
    def of(cls, policy: Policy, routes_file: Path | None, state: Path | None) -> BackendChoice:
        if not policy.enforces:
            return cls()
        has_bgp = set(policy.via) & set(BGP_FORMATS)
        owner = hashlib.sha256(bytes((state or Path()).resolve())).hexdigest()[:8]
        return cls(policy.via, str(routes_file) if has_bgp else None, owner)

    def without(self, other: BackendChoice) -> BackendChoice:
        routes_file = None if self.routes_file == other.routes_file else self.routes_file
        return BackendChoice(tuple(set(self.via) - set(other.via)), routes_file, self.owner)

    def backends(self, policy: Policy) -> list[Backend]:
        backends: list[Backend] = []
        if "nftables" in self.via:
            backends.append(NftablesBackend(policy, owner=self.owner))
        if self.routes_file:
            backends.append(BgpBackend(policy, self.via, Path(self.routes_file)))
        return backends


def backend_for_text(format: RuleFormat, policy: Policy) -> Backend:
    """For rules that the user loads by hand."""
    match format:
        case "nftables":
            return NftablesBackend(policy, MANUAL_TABLE)
        case "flowspec" | "rtbh":
            return BgpBackend(policy, (format,), None)
    assert_never(format)
