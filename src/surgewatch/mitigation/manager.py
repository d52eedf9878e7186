"""Which rules are in force, and why. It decides, and leaves the doing to the enforcer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from surgewatch.core import tuning
from surgewatch.core.clients import Clients
from surgewatch.core.errors import InputError
from surgewatch.core.incident import SEVERITIES, Event, Incident
from surgewatch.core.rule import Rule, RuleFormat
from surgewatch.core.wording import scaled
from surgewatch.mitigation.backends.base import Effect
from surgewatch.mitigation.managed import AuditEntry, EnforcementState, ManagedRule, RuleNews
from surgewatch.mitigation.policy import PENDING, Policy
from surgewatch.mitigation.trials import Trial

AUTOMATIC = "automatic"
MARKED_FALSE = "marked as false"
# The detector reports a running attack at least every ten seconds.
_RUNNING_SECONDS = 12
_RENEWAL_SECONDS = 60
_LONGEST_HOLD = 8
_MOST_VETOES = 1000
_IDLE_SECONDS = 8
_IDLE = "it matches nothing, so the attack does not pass where it is loaded"
_CUT_OFF = "clients went unanswered after it"
_LONGEST_BAN_SECONDS = 7 * 86_400


class RuleManager:
    def __init__(self, policy: Policy, enforcement: EnforcementState, now: float) -> None:
        self._policy, self.enforcement = policy, enforcement
        self.audit_entries: list[AuditEntry] = []
        """Not yet carried out."""
        self._lifts: list[RuleNews] = []
        self.trials: dict[str, Trial] = {}
        """By target."""
        self._open: dict[str, tuple[Incident, float]] = {}
        self._muted: dict[str, str] = {}
        self._refused: set[str] = set()
        self._last_holds: dict[str, tuple[float, float]] = {}
        """By target: how long its rules were held, and when they expired."""
        for name, entry in enforcement.in_force.items():
            enforcement.in_force[name] = replace(entry, since=now)
        self.tick(now)
        self.follow(policy, now)

    def follow(self, policy: Policy, now: float) -> None:
        """Withdraw what this policy does not allow."""
        self._policy, room = policy, policy.max_rules
        for entry in list(self.enforcement.in_force.values()):
            room -= self._size_of(entry)
            if not self._may_stay(entry.rule) or room < 0:
                self._remove(entry, "withdrawn", "settings", now)

    def _may_stay(self, rule: Rule) -> bool:
        policy = self._policy
        is_used = policy.response_to(rule)[0] != "propose" and set(rule.formats) & set(policy.via)
        return bool(is_used and policy.allows(rule))

    def entries(self) -> list[ManagedRule]:
        """Those in force, and then those proposed."""
        incidents = sorted(
            (each for each, _ in self._open.values()), key=lambda each: -each.peak_pps
        )
        proposed = [each for incident in incidents for each in self._proposed(incident)]
        return [*self.enforcement.in_force.values(), *proposed]

    def entries_of(self, incident: Incident) -> list[ManagedRule]:
        own = [each for each in self.enforcement.in_force.values() if each.incident == incident.id]
        return own + self._proposed(incident) * (incident.id in self._open)

    def _proposed(self, incident: Incident) -> list[ManagedRule]:
        return [
            ManagedRule(
                rule,
                incident.id,
                incident.peak_pps,
                waiting=self._why_waiting(rule, incident) or "max_rules is reached",
            )
            for rule in self._policy.rules_for(incident, self._policy.via)
            if rule.id not in self.enforcement.in_force
        ]

    def enter(self, event: Event, now: float, muted: str = "") -> None:
        """An end withdraws nothing: the attack may only have vanished behind the rule.

        If the incident is `muted`, that says why no rule of it goes in by itself.
        """
        incident = event.incident
        self._open[incident.id] = incident, now
        self._muted[incident.id] = muted
        if set(event.absorbed) & set(self.enforcement.vetoed):
            self._veto(incident.id)
        if event.kind == "end":
            del self._open[incident.id], self._muted[incident.id]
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
            if entry.incident not in (incident.id, "") and entry.rule.target == incident.target:
                self.enforcement.in_force[entry.rule.id] = entry.passed_to(incident.id)

    def _why_waiting(self, rule: Rule, incident: Incident) -> str:
        """Empty if it goes in by itself."""
        (mode, least), enforcement = self._policy.response_to(rule), self.enforcement
        if mode != AUTOMATIC:
            return f"the mode is {mode}"
        if muted := self._muted.get(incident.id):
            return f"the incident is {muted}"
        if enforcement.is_paused:
            return "enforcement is paused"
        if incident.id in enforcement.vetoed or self._lifted_on_trial(incident.target):
            return "a rule of this incident was lifted"
        if SEVERITIES.index(incident.severity) < SEVERITIES.index(least):
            return f"the severity is below {least}"
        if rule.needs_approval:
            if rule.collateral is None:
                return "the target was not watched before, so its collateral is unknown"
            return "it could do harm"
        return self._why_no_black_hole(incident) if rule.is_black_hole else ""

    def _why_no_black_hole(self, incident: Incident) -> str:
        """It is the last resort: for an attack that is still too large behind the filters."""
        threshold = self._policy.black_hole_threshold(incident.target)
        if threshold == math.inf:
            return "its prefix has no black_hole_bps"
        if incident.peak_bps < threshold:
            return f"the attack is below {scaled(threshold, 'bit/s')}"
        formats = [each for each in self._policy.via if each != "rtbh"]
        # Each format has its own rules for the same packets.
        coverage = max((self._coverage_in(each, incident) for each in formats), default=0)
        is_pending = bool(formats) and PENDING in incident.rule_notes
        is_filtered = (1 - coverage) * incident.peak_bps < threshold
        return "filters come first" if is_pending or is_filtered else ""

    def _coverage_in(self, format: RuleFormat, incident: Incident) -> float:
        coverage = 0.0
        for rule in self._policy.rules_for(incident, [format]):
            entry = self.enforcement.in_force.get(rule.id)
            coverage += rule.coverage * (
                not entry.is_surely_out if entry else not rule.needs_approval
            )
        return coverage

    def _size_of(self, entry: ManagedRule) -> int:
        return self._policy.size_of(entry.rule, self._policy.via)

    def _veto(self, incident: str) -> None:
        if incident and incident not in self.enforcement.vetoed:
            self.enforcement.vetoed = [*self.enforcement.vetoed[1 - _MOST_VETOES :], incident]

    def tick(self, now: float) -> None:
        for entry in list(self.enforcement.in_force.values()):
            hold, left = entry.hold_seconds, (entry.until or 0) - now
            if left < max(hold - _RENEWAL_SECONDS, hold / 2) and self._is_needed(entry, now):
                self._put(replace(entry, until=now + hold), "renewed", AUTOMATIC, now)
            elif left > hold + 1:  # the clock was set back
                self._put(replace(entry, until=now + hold), "shortened", "clock", now)
            elif left <= 0:
                if not entry.is_ban:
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
        if entry.rule.is_black_hole and entry.by == AUTOMATIC and self._why_no_black_hole(incident):
            return False
        return entry.rule.id in {r.id for r in self._policy.rules_for(incident, self._policy.via)}

    def note_effects(self, effects: Mapping[str, Effect]) -> list[RuleNews]:
        """What the back ends have found, by the rules' IDs. Returns the changes of state."""
        news = []
        for entry in [
            each for each in self.enforcement.in_force.values() if each.rule.id in effects
        ]:
            effect = effects[entry.rule.id]
            problem = effect.problem or _IDLE * (
                effect.dropped == (0, 0) and self._is_overdue(entry)
            )
            noted = replace(
                entry,
                is_confirmed=not effect.is_pending,
                problem=problem,
                is_surely_out=bool(problem) and not effect.is_unknown,
                dropped=effect.dropped or entry.dropped,
            )
            self.enforcement.in_force[entry.rule.id] = noted
            if noted.state != entry.state and noted.state != "pending":
                news.append(entry.news(noted.mitigation))
        return news

    def take_lifts(self) -> list[RuleNews]:
        lifts, self._lifts = self._lifts, []
        return lifts

    def _is_overdue(self, entry: ManagedRule) -> bool:
        """The attack has gone on for a while and still calls for it, and nothing else drops it."""
        for other in self.enforcement.in_force.values():
            is_upstream = set(other.rule.formats) & set(self._policy.via) - {"nftables"}
            has_dropped = other.rule.id != entry.rule.id and any(other.dropped or ())
            if other.rule.target == entry.rule.target and (is_upstream or has_dropped):
                return False
        if entry.incident not in self._open:
            return entry.problem == _IDLE
        incident, _ = self._open[entry.incident]
        is_called_for = any(each.id == entry.rule.id and each.coverage for each in incident.rules)
        return is_called_for and incident.end.timestamp() > entry.since + _IDLE_SECONDS

    def review(self, target: str, clients: Clients, second: int, now: float) -> None:
        """`second` is the present one by the clock of the `clients`."""
        if not (trial := self.trials.get(target)):
            return
        finding = trial.review(clients, second, now)
        if finding == "suspected":
            in_force = self.enforcement.in_force
            own = [in_force[name] for name in sorted(trial.rule_ids & in_force.keys())]
            trial.lifted_rules = [each for each in own if not each.is_ban]
            for entry in trial.lifted_rules:
                self._remove(entry, "withdrawn", AUTOMATIC, now, _CUT_OFF)
        elif finding != "undecided":
            for entry in trial.lifted_rules:
                if finding == "harmful":
                    self._veto(entry.incident)
                elif entry.rule.id not in self.enforcement.in_force:
                    self._add(entry, entry.by, now)
            del self.trials[target]

    def _lifted_on_trial(self, target: str) -> list[ManagedRule]:
        return self.trials[target].lifted_rules if target in self.trials else []

    def _put_on_trial(self, entry: ManagedRule, now: float) -> None:
        """A black hole is meant to cut off all clients, and a rule that names sources cannot."""
        rule = entry.rule
        is_exempt = rule.is_black_hole or rule.is_outbound or rule.match.sources
        if entry.incident in self._open and not is_exempt:
            start = self._open[entry.incident][0].start.timestamp()
            earlier = self.trials.get(rule.target)
            if not earlier or (
                earlier.lifted is None and now - earlier.began > tuning.USAGE_SECONDS
            ):
                self.trials[rule.target] = Trial(start, now)
            self.trials[rule.target].rule_ids.add(rule.id)

    def _check_mode(self, rules: Sequence[Rule]) -> None:
        if not self._policy.enforces:
            raise InputError('enforcement is off: set mode = "approve" under [response]')
        for rule in rules:
            if self._policy.response_to(rule)[0] == "propose":
                raise InputError(f'enforcement is off for {rule.target}: its mode is "propose"')

    def ban(self, rule: Rule, seconds: float, by: str, now: float) -> None:
        self._check_mode([rule])
        if not 1 <= seconds <= _LONGEST_BAN_SECONDS:
            raise InputError(f"a ban lasts from 1 to {_LONGEST_BAN_SECONDS:,} seconds")
        if not set(rule.formats) & set(self._policy.via):
            raise InputError(
                "a ban on all traffic is a black hole, which needs rtbh under via; "
                "or name a source or a protocol"
                if rule.is_black_hole
                else "a ban on some traffic needs nftables or flowspec under via"
            )
        if not self._policy.allows(rule):
            raise InputError(
                f"{rule.target} cannot be banned: it is not protected, is too wide, or "
                "never_mitigate or trusted spares it or the source"
            )
        if not self._add(ManagedRule(rule, "", 1 << 62), by, now, seconds):
            raise InputError("the ban would exceed max_rules")

    def unban(self, target: str, by: str, now: float) -> None:
        """Lift all that is in force for that address or prefix."""
        own = [
            name for name, each in self.enforcement.in_force.items() if each.rule.target == target
        ]
        paused = self._lifted_on_trial(target)
        if not own and not paused:
            raise InputError(f"no rule is in force for {target}")
        for entry in paused:
            self._veto(entry.incident)
            self.audit_entries.append(_audit_entry(entry, "vetoed", by, now))
        self.trials.pop(target, None)
        if own:
            self.withdraw(own, by, now)

    def approve(self, names: list[str], by: str, now: float) -> None:
        named = self._named(names)
        self._check_mode([each.rule for each in named])
        # A black hole is approved by its own ID only.
        chosen = [each for each in named if each.rule.id in names or not each.rule.is_black_hole]
        for entry in chosen:
            if not entry.until and not self._add(entry, by, now):
                raise InputError(f"rule {entry.rule.id} would exceed max_rules")

    def withdraw(self, names: list[str], by: str, now: float) -> None:
        """Without names: all rules, and none comes back by itself until `resume`."""
        enforcement = self.enforcement
        if not names:
            for entry in list(enforcement.in_force.values()):
                self._remove(entry, "withdrawn", by, now)
            self.audit_entries += withdrawal(enforcement, by, now)
            self.trials = {}
        for entry in self._named(names):
            self.trials.pop(entry.rule.target, None)
            self._veto(entry.incident)
            if entry.until:
                self._remove(entry, "withdrawn", by, now)
            else:
                self.audit_entries.append(_audit_entry(entry, "vetoed", by, now))

    def withdraw_false(self, incident: str, by: str, now: float) -> None:
        """The rules of an incident that has been marked as false, if it has any."""
        if incident in self._open:
            self._muted[incident] = MARKED_FALSE
            self.trials.pop(self._open[incident][0].target, None)
        for entry in list(self.enforcement.in_force.values()):
            if entry.incident == incident:
                self._remove(entry, "withdrawn", by, now, f"its incident is {MARKED_FALSE}")

    def resume(self, by: str, now: float) -> None:
        self.enforcement.is_paused, self.enforcement.vetoed = False, []
        self.audit_entries.append(AuditEntry(now, "resumed", by))

    def _named(self, names: list[str]) -> list[ManagedRule]:
        """By their own IDs or their incidents'."""
        found = [
            each for each in self.entries() if {each.rule.id, each.incident} & set(names) - {""}
        ]
        known = {name for each in found for name in (each.rule.id, each.incident)}
        if missing := [name for name in names if name not in known]:
            raise InputError(f"no rule is in force or proposed under the ID '{missing[0]}'")
        return found

    def _add(self, entry: ManagedRule, by: str, now: float, seconds: float = 0) -> bool:
        policy, in_force = self._policy, self.enforcement.in_force
        others = [each for name, each in in_force.items() if name != entry.rule.id]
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
        hold = seconds or hold
        added = ManagedRule(
            entry.rule, entry.incident, entry.peak_pps, now + hold, hold, by, since=now
        )
        self._put(added, "applied", by, now)
        self._put_on_trial(added, now)
        return True

    def _put(self, entry: ManagedRule, action: str, by: str, now: float) -> None:
        self.enforcement.in_force[entry.rule.id] = entry
        self.audit_entries.append(
            _audit_entry(entry, action, by, now, f", for {entry.hold_seconds:g} s")
        )

    def _remove(self, entry: ManagedRule, action: str, by: str, now: float, why: str = "") -> None:
        del self.enforcement.in_force[entry.rule.id]
        self.audit_entries.append(_audit_entry(entry, action, by, now, why and f"; {why}"))
        lifted = replace(entry.mitigation, state="lifted", detail=why or f"{action} ({by})")
        self._lifts.append(entry.news(lifted))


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
