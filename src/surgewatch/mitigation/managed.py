"""Rules as a service holds them, and the record of their changes."""

from dataclasses import dataclass, field, replace
from typing import Any

from surgewatch.core.incident import iso_time, moment
from surgewatch.core.rule import Mitigation, Rule, RuleState

_MOST_EARLIER = 100


@dataclass(frozen=True)
class ManagedRule:
    rule: Rule
    incident: str
    peak_pps: int
    until: float | None = None
    """None while it is only proposed."""
    hold_seconds: float = 0
    by: str = ""
    waiting: str = ""
    """Why it is only proposed."""
    since: float = 0
    is_confirmed: bool = False
    """By its back ends."""
    problem: str = ""
    """Why it is not in force, though it should be."""
    is_surely_out: bool = False
    dropped: tuple[int, int] | None = None
    """Packets and bytes."""
    earlier_incidents: tuple[str, ...] = ()
    """Those that it has served before, and that must hear when it is lifted."""

    def passed_to(self, incident: str) -> ManagedRule:
        earlier = (*self.earlier_incidents, self.incident)[-_MOST_EARLIER:]
        return replace(self, incident=incident, earlier_incidents=earlier)

    def news(self, mitigation: Mitigation) -> RuleNews:
        return RuleNews(self.rule.target, self.incident, mitigation, self.earlier_incidents)

    @property
    def is_ban(self) -> bool:
        """Someone has made it by hand."""
        return not self.incident

    @property
    def state(self) -> RuleState:
        if not self.until:
            return "proposed"
        return "failed" if self.problem else "in force" if self.is_confirmed else "pending"

    @property
    def mitigation(self) -> Mitigation:
        detail = self.problem or self.waiting
        return Mitigation(self.rule.id, str(self.rule), self.state, detail, *self.dropped or ())

    def as_dict(self) -> dict[str, Any]:
        until = iso_time(moment(int(self.until * 1e9))) if self.until else None
        return self.rule.as_dict() | {
            "incident": self.incident,
            "until": until,
            "by": self.by,
            "waiting": self.waiting,
            "state": self.state,
            "problem": self.problem,
            "dropped_packets": self.mitigation.dropped_packets,
            "dropped_bytes": self.mitigation.dropped_bytes,
        }


@dataclass(frozen=True)
class AuditEntry:
    """A line of the audit log."""

    time: float
    action: str
    by: str
    rule: str = ""
    incident: str = ""
    text: str = ""

    def __str__(self) -> str:
        what = f"Rule {self.rule} {self.action}" if self.rule else f"Enforcement {self.action}"
        return f"{what} ({self.by})" + (f": {self.text}" if self.text else "")


@dataclass
class EnforcementState:
    """What outlasts a restart."""

    in_force: dict[str, ManagedRule] = field(default_factory=dict)
    is_paused: bool = False
    vetoed: list[str] = field(default_factory=list)
    """Incidents from which someone took a rule away. They get no more by themselves."""


@dataclass(frozen=True)
class RuleNews:
    """A rule has come in force, has failed or has been lifted."""

    target: str
    incident: str
    mitigation: Mitigation
    earlier_incidents: tuple[str, ...] = ()
