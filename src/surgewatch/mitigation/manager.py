"""Which rules are in force, and why. It decides, and leaves the doing to the enforcer."""

from dataclasses import dataclass, field, replace
from typing import Any

from surgewatch.core.errors import InputError
from surgewatch.core.incident import SEVERITIES, Event, Incident, iso_time, moment
from surgewatch.core.rule import Rule
from surgewatch.mitigation.policy import PENDING, Policy

AUTOMATIC = "automatic"
# The detector reports a running attack at least every ten seconds.
_RUNNING_SECONDS = 12
_RENEWAL_SECONDS = 60
_LONGEST_HOLD = 8
_MOST_VETOES = 1000
_FILTERED_ENOUGH = 0.5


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

    def as_dict(self) -> dict[str, Any]:
        until = iso_time(moment(int(self.until * 1e9))) if self.until else None
        return self.rule.as_dict() | {
            "incident": self.incident,
            "until": until,
            "by": self.by,
            "waiting": self.waiting,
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


class RuleManager:
    def __init__(self, policy: Policy, enforcement: EnforcementState, now: float) -> None:
        self._policy, self.enforcement = policy, enforcement
        self.audit_entries: list[AuditEntry] = []
        """Not yet carried out."""
        self._open: dict[str, tuple[Incident, float]] = {}
        self._refused: set[str] = set()
        self._last_holds: dict[str, tuple[float, float]] = {}
        """By target: how long its rules were held, and when they expired."""
        self.tick(now)
        room = policy.max_rules
        for entry in list(enforcement.in_force.values()):
            room -= self._size_of(entry)
            if not self._may_stay(entry.rule) or room < 0:
                self._remove(entry, "withdrawn", "settings", now)

    def _may_stay(self, rule: Rule) -> bool:
        is_used = self._policy.mode != "propose" and set(rule.formats) & set(self._policy.via)
        return bool(is_used and self._policy.allows(rule))

    def entries(self) -> list[ManagedRule]:
        """Those in force, and then those proposed."""
        proposed = [
            ManagedRule(
                rule,
                incident.id,
                incident.peak_pps,
                waiting=self._why_waiting(rule, incident) or "max_rules is reached",
            )
            for incident, _ in sorted(self._open.values(), key=lambda each: -each[0].peak_pps)
            for rule in self._policy.rules_for(incident, self._policy.via)
            if rule.id not in self.enforcement.in_force
        ]
        return [*self.enforcement.in_force.values(), *proposed]

    def enter(self, event: Event, now: float) -> None:
        """An end withdraws nothing: the attack may only have vanished behind the rule."""
        incident = event.incident
        self._open[incident.id] = incident, now
        if set(event.absorbed) & set(self.enforcement.vetoed):
            self._veto(incident.id)
        if event.kind == "end":
            del self._open[incident.id]
            self._refused.discard(incident.id)
        for rule in (
            self._policy.rules_for(incident, self._policy.via) if event.kind != "end" else ()
        ):
            if rule.id in self.enforcement.in_force or self._why_waiting(rule, incident):
                continue
            is_added = self._add(
                entry := ManagedRule(rule, incident.id, incident.peak_pps), AUTOMATIC, now
            )
            if not is_added and incident.id not in self._refused:
                self._refused.add(incident.id)
                self.audit_entries.append(_audit_entry(entry, "refused", "max_rules", now))
        for entry in list(self.enforcement.in_force.values()):
            if entry.incident != incident.id and entry.rule.target == incident.target:
                self.enforcement.in_force[entry.rule.id] = replace(entry, incident=incident.id)

    def _why_waiting(self, rule: Rule, incident: Incident) -> str:
        """Empty if it goes in by itself."""
        policy, enforcement = self._policy, self.enforcement
        if policy.mode != AUTOMATIC:
            return f"the mode is {policy.mode}"
        if enforcement.is_paused:
            return "enforcement is paused"
        if incident.id in enforcement.vetoed:
            return "a rule of this incident was withdrawn"
        if SEVERITIES.index(incident.severity) < SEVERITIES.index(policy.automatic_severity):
            return f"the severity is below {policy.automatic_severity}"
        if rule.needs_approval:
            return "it could do harm"
        if "rtbh" in rule.formats and self._is_filtered(incident):
            return "filters come first"
        return ""

    def _is_filtered(self, incident: Incident) -> bool:
        """Whether filters stop enough of the attack, or may do so once they are derived."""
        formats = [each for each in self._policy.via if each != "rtbh"]
        rules = self._policy.rules_for(incident, formats)
        active = (r for r in rules if not r.needs_approval or r.id in self.enforcement.in_force)
        is_pending = bool(formats) and PENDING in incident.rule_notes
        return is_pending or sum(rule.coverage for rule in active) >= _FILTERED_ENOUGH

    def _size_of(self, entry: ManagedRule) -> int:
        return self._policy.size_of(entry.rule, self._policy.via)

    def _veto(self, incident: str) -> None:
        if incident not in self.enforcement.vetoed:
            self.enforcement.vetoed = [*self.enforcement.vetoed[1 - _MOST_VETOES :], incident]

    def tick(self, now: float) -> None:
        for entry in list(self.enforcement.in_force.values()):
            hold, left = entry.hold_seconds, (entry.until or 0) - now
            if left < max(hold - _RENEWAL_SECONDS, hold / 2) and self._is_needed(entry, now):
                self._put(replace(entry, until=now + hold), "renewed", AUTOMATIC, now)
            elif left > hold + 1:  # the clock was set back
                self._put(replace(entry, until=now + hold), "shortened", "clock", now)
            elif left <= 0:
                self._last_holds[entry.rule.target] = hold, entry.until or now
                self._remove(entry, "expired", "clock", now)
        self._last_holds = {
            target: (hold, ended)
            for target, (hold, ended) in self._last_holds.items()
            if now - ended < hold
        }

    def _is_needed(self, entry: ManagedRule, now: float) -> bool:
        incident, heard = self._open.get(entry.incident, (None, 0))
        if not incident or now - heard > _RUNNING_SECONDS:
            return False
        if "rtbh" in entry.rule.formats and entry.by == AUTOMATIC and self._is_filtered(incident):
            return False
        return entry.rule.id in {r.id for r in self._policy.rules_for(incident, self._policy.via)}

    def approve(self, names: list[str], by: str, now: float) -> None:
        if self._policy.mode == "propose":
            raise InputError('enforcement is off: set mode = "approve" under [response]')
        named = self._named(names)
        # A black hole is approved by its own ID only.
        chosen = [
            each for each in named if each.rule.id in names or "rtbh" not in each.rule.formats
        ]
        for entry in chosen:
            if not entry.until and not self._add(entry, by, now):
                raise InputError(f"rule {entry.rule.id} would exceed max_rules")

    def withdraw(self, names: list[str], by: str, now: float) -> None:
        """Without names: all rules, and none comes back by itself until `resume`."""
        enforcement = self.enforcement
        if not names:
            self.audit_entries += withdrawal(enforcement, by, now)
        for entry in self._named(names):
            self._veto(entry.incident)
            if entry.until:
                self._remove(entry, "withdrawn", by, now)
            else:
                self.audit_entries.append(_audit_entry(entry, "vetoed", by, now))

    def resume(self, by: str, now: float) -> None:
        self.enforcement.is_paused, self.enforcement.vetoed = False, []
        self.audit_entries.append(AuditEntry(now, "resumed", by))

    def _named(self, names: list[str]) -> list[ManagedRule]:
        """By their own IDs or their incidents'."""
        found = [each for each in self.entries() if {each.rule.id, each.incident} & set(names)]
        known = {name for each in found for name in (each.rule.id, each.incident)}
        if missing := [name for name in names if name not in known]:
            raise InputError(f"no rule is in force or proposed under the ID '{missing[0]}'")
        return found

    def _add(self, entry: ManagedRule, by: str, now: float) -> bool:
        policy, others = self._policy, list(self.enforcement.in_force.values())
        # Decoys must not use up the room that a much larger attack needs.
        smaller = [
            each for each in others if each.by == AUTOMATIC and each.peak_pps < entry.peak_pps / 2
        ]
        lacking = sum(self._size_of(each) for each in (entry, *others)) - policy.max_rules
        if lacking > sum(self._size_of(each) for each in smaller):
            return False
        for other in sorted(smaller, key=lambda each: each.peak_pps):
            if lacking > 0:
                lacking -= self._size_of(other)
                self._remove(other, "displaced", AUTOMATIC, now)
        # An attack that is back as soon as its rule has gone is held off for longer each time.
        last_hold, _ = self._last_holds.get(entry.rule.target, (0, 0))
        hold = min(max(2 * last_hold, policy.rule_seconds), _LONGEST_HOLD * policy.rule_seconds)
        self._put(
            replace(entry, until=now + hold, hold_seconds=hold, by=by, waiting=""),
            "applied",
            by,
            now,
        )
        return True

    def _put(self, entry: ManagedRule, action: str, by: str, now: float) -> None:
        self.enforcement.in_force[entry.rule.id] = entry
        self.audit_entries.append(
            _audit_entry(entry, action, by, now, f", for {entry.hold_seconds:g} s")
        )

    def _remove(self, entry: ManagedRule, action: str, by: str, now: float) -> None:
        del self.enforcement.in_force[entry.rule.id]
        self.audit_entries.append(_audit_entry(entry, action, by, now))


def withdrawal(enforcement: EnforcementState, by: str, now: float) -> list[AuditEntry]:
    audit_entries = [
        _audit_entry(entry, "withdrawn", by, now) for entry in enforcement.in_force.values()
    ]
    enforcement.in_force, enforcement.is_paused = {}, True
    return [*audit_entries, AuditEntry(now, "paused", by)]


def _audit_entry(
    entry: ManagedRule, action: str, by: str, now: float, more: str = ""
) -> AuditEntry:
    rule = entry.rule
    return AuditEntry(now, action, by, rule.id, entry.incident, f"{rule.target}: {rule}{more}")
