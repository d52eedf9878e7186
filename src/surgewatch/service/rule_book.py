"""Which rules are in force, and why. It decides, and leaves the doing to the enforcer."""

from dataclasses import dataclass, field, replace
from typing import Any

from surgewatch.errors import InputError
from surgewatch.records.incident import SEVERITIES, Event, Incident, iso_time, moment
from surgewatch.records.rule import Rule
from surgewatch.response.policy import PENDING, Policy
from surgewatch.service.settings import Response

AUTOMATIC = "automatic"
# The detector reports a running attack at least every ten seconds.
_RUNNING_SECONDS, _RENEWAL_SECONDS = 12, 60
_LONGEST_HOLD, _MOST_VETOES, _FILTERED_ENOUGH = 8, 1000, 0.5


@dataclass(frozen=True)
class Entry:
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
class Act:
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
class Standing:
    """What outlasts a restart."""

    in_force: dict[str, Entry] = field(default_factory=dict)
    is_paused: bool = False
    vetoed: list[str] = field(default_factory=list)
    """Incidents from which someone took a rule away. They get no more by themselves."""


class RuleBook:
    def __init__(self, response: Response, policy: Policy, standing: Standing, now: float) -> None:
        self._response, self._policy, self.standing = response, policy, standing
        self.acts: list[Act] = []
        """Not yet carried out."""
        self._open: dict[str, tuple[Incident, float]] = {}
        self._refused: set[str] = set()
        self._last_holds: dict[str, tuple[float, float]] = {}
        """By target: how long its rules were held, and when they expired."""
        self.tick(now)
        room = policy.max_rules
        for entry in list(standing.in_force.values()):
            room -= self._size_of(entry)
            if not self._may_stay(entry.rule) or room < 0:
                self._remove(entry, "withdrawn", "settings", now)

    def _may_stay(self, rule: Rule) -> bool:
        is_used = self._response.mode != "propose" and set(rule.formats) & set(self._response.via)
        return bool(is_used and self._policy.allows(rule))

    def entries(self) -> list[Entry]:
        """Those in force, and then those proposed."""
        proposed = [
            Entry(
                rule,
                incident.id,
                incident.peak_pps,
                waiting=self._why_waiting(rule, incident) or "max_rules is reached",
            )
            for incident, _ in sorted(self._open.values(), key=lambda each: -each[0].peak_pps)
            for rule in self._policy.rules_for(incident, self._response.via)
            if rule.id not in self.standing.in_force
        ]
        return [*self.standing.in_force.values(), *proposed]

    def enter(self, event: Event, now: float) -> None:
        """An end withdraws nothing: the attack may only have vanished behind the rule."""
        incident = event.incident
        self._open[incident.id] = incident, now
        if set(event.absorbed) & set(self.standing.vetoed):
            self._veto(incident.id)
        if event.kind == "end":
            del self._open[incident.id]
            self._refused.discard(incident.id)
        for rule in (
            self._policy.rules_for(incident, self._response.via) if event.kind != "end" else ()
        ):
            if rule.id in self.standing.in_force or self._why_waiting(rule, incident):
                continue
            is_added = self._add(
                entry := Entry(rule, incident.id, incident.peak_pps), AUTOMATIC, now
            )
            if not is_added and incident.id not in self._refused:
                self._refused.add(incident.id)
                self.acts.append(_act_on(entry, "refused", "max_rules", now))
        for entry in list(self.standing.in_force.values()):
            if entry.incident != incident.id and entry.rule.target == incident.target:
                self.standing.in_force[entry.rule.id] = replace(entry, incident=incident.id)

    def _why_waiting(self, rule: Rule, incident: Incident) -> str:
        """Empty if it goes in by itself."""
        response, standing = self._response, self.standing
        reasons = {
            f"the mode is {response.mode}": response.mode != AUTOMATIC,
            "enforcement is paused": standing.is_paused,
            "a rule of this incident was withdrawn": incident.id in standing.vetoed,
            f"the severity is below {response.severity}": SEVERITIES.index(incident.severity)
            < SEVERITIES.index(response.severity),
            "it could do harm": rule.needs_approval,
            "filters come first": "rtbh" in rule.formats and self._is_filtered(incident),
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def _is_filtered(self, incident: Incident) -> bool:
        """Or may be, once its rules are derived."""
        formats = [each for each in self._response.via if each != "rtbh"]
        rules = self._policy.rules_for(incident, formats)
        active = (r for r in rules if not r.needs_approval or r.id in self.standing.in_force)
        is_pending = bool(formats) and PENDING in incident.rule_notes
        return is_pending or sum(rule.coverage for rule in active) >= _FILTERED_ENOUGH

    def _size_of(self, entry: Entry) -> int:
        return self._policy.size_of(entry.rule, self._response.via)

    def _veto(self, incident: str) -> None:
        if incident not in self.standing.vetoed:
            self.standing.vetoed = [*self.standing.vetoed[1 - _MOST_VETOES :], incident]

    def tick(self, now: float) -> None:
        for entry in list(self.standing.in_force.values()):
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

    def _is_needed(self, entry: Entry, now: float) -> bool:
        incident, heard = self._open.get(entry.incident, (None, 0))
        if not incident or now - heard > _RUNNING_SECONDS:
            return False
        if "rtbh" in entry.rule.formats and entry.by == AUTOMATIC and self._is_filtered(incident):
            return False
        return entry.rule.id in {r.id for r in self._policy.rules_for(incident, self._response.via)}

    def approve(self, names: list[str], by: str, now: float) -> None:
        if self._response.mode == "propose":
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
        standing = self.standing
        if not names:
            self.acts += withdrawal(standing, by, now)
        for entry in self._named(names):
            self._veto(entry.incident)
            if entry.until:
                self._remove(entry, "withdrawn", by, now)
            else:
                self.acts.append(_act_on(entry, "vetoed", by, now))

    def resume(self, by: str, now: float) -> None:
        self.standing.is_paused, self.standing.vetoed = False, []
        self.acts.append(Act(now, "resumed", by))

    def _named(self, names: list[str]) -> list[Entry]:
        """By their own IDs or their incidents'."""
        found = [each for each in self.entries() if {each.rule.id, each.incident} & set(names)]
        known = {name for each in found for name in (each.rule.id, each.incident)}
        if missing := [name for name in names if name not in known]:
            raise InputError(f"no rule is in force or proposed under the ID '{missing[0]}'")
        return found

    def _add(self, entry: Entry, by: str, now: float) -> bool:
        policy, others = self._policy, list(self.standing.in_force.values())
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

    def _put(self, entry: Entry, action: str, by: str, now: float) -> None:
        self.standing.in_force[entry.rule.id] = entry
        self.acts.append(_act_on(entry, action, by, now, f", for {entry.hold_seconds:g} s"))

    def _remove(self, entry: Entry, action: str, by: str, now: float) -> None:
        del self.standing.in_force[entry.rule.id]
        self.acts.append(_act_on(entry, action, by, now))


def withdrawal(standing: Standing, by: str, now: float) -> list[Act]:
    acts = [_act_on(entry, "withdrawn", by, now) for entry in standing.in_force.values()]
    standing.in_force, standing.is_paused = {}, True
    return [*acts, Act(now, "paused", by)]


def _act_on(entry: Entry, action: str, by: str, now: float, more: str = "") -> Act:
    rule = entry.rule
    return Act(now, action, by, rule.id, entry.incident, f"{rule.target}: {rule}{more}")
