"""Carries out what the rule manager decides: stores it, puts it in force, and logs it."""

import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import astuple, replace
from threading import Event as Flag
from threading import Lock

from pydantic import BaseModel, Field

from surgewatch.config import Settings
from surgewatch.core.addresses import Prefix, parsed, text_of
from surgewatch.core.clients import Clients
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Event
from surgewatch.core.rule import Mitigation
from surgewatch.daemon.commands import (
    BanRequest,
    ChangeRequest,
    MarkRequest,
    ResumeRequest,
    RuleCommand,
    UnbanRequest,
)
from surgewatch.daemon.storage.store import Store
from surgewatch.daemon.storage.stored_incident import StoredIncident
from surgewatch.mitigation.backends.base import Backend, Expiries
from surgewatch.mitigation.backends.selection import BackendChoice
from surgewatch.mitigation.backends.several import Causes, apply_all, effects_of
from surgewatch.mitigation.managed import AuditEntry, EnforcementState, ManagedRule, RuleNews
from surgewatch.mitigation.manager import RuleManager, withdrawal
from surgewatch.mitigation.policy import Policy

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 5
_READ_BACK_SECONDS = 2
_PENDING_SECONDS = 0.5
_MOST_UNSAVED = 10_000


class SavedEnforcement(BaseModel):
    state: EnforcementState = Field(default_factory=EnforcementState)
    backends: BackendChoice = BackendChoice()


def saved_enforcement(store: Store) -> SavedEnforcement:
    try:
        return SavedEnforcement.model_validate_json(store.enforcement() or "{}")
    except ValueError:
        log.warning("%s: the stored rules are damaged, and are left out.", store.path)
        return SavedEnforcement()


def withdraw_all(store: Store, by: str) -> list[str]:
    """When no service is running."""
    saved = saved_enforcement(store)
    incidents = [
        store.incident(name) for name in {e.incident for e in saved.state.in_force.values()}
    ]
    audit_entries = withdrawal(saved.state, by, time.time())
    for backend in saved.backends.backends(Policy()):
        backend.apply({}, time.time())
    try:
        with store.transaction():
            store.put_enforcement(saved.model_dump_json(), map(astuple, audit_entries))
            store.put_incidents(_without_rules(each, by) for each in incidents if each)
    except sqlite3.Error as error:
        raise InputError(f"the rules are withdrawn, but that was not saved ({error})") from None
    return list(map(str, audit_entries))


def _without_rules(stored: StoredIncident, by: str) -> StoredIncident:
    mitigation = [
        replace(each, state="lifted", detail=f"withdrawn ({by})")
        if each.state not in ("proposed", "lifted")
        else each
        for each in stored.incident.mitigation
    ]
    return replace(stored, incident=replace(stored.incident, mitigation=mitigation))


def _problem_of(failures: list[str], failed: list[ManagedRule]) -> str:
    causes = failures + [f"rule {each.rule.id}: {each.problem}" for each in failed]
    return f"Not all rules are in force: {causes[0]}." if causes else ""


class Enforcer:
    def __init__(self, settings: Settings, store: Store, say: Callable[[AuditEntry], None]) -> None:
        """What is in force is brought in line with the store and the settings at once."""
        self._store, self._say = store, say
        self._deciding, self._acting = Lock(), Lock()
        self._unsaved: deque[AuditEntry] = deque(maxlen=_MOST_UNSAVED)
        self.problem, self._tried_at, self._read_at, self._has_lost = "", 0.0, 0.0, False
        self._news: deque[RuleNews] = deque(maxlen=_MOST_UNSAVED)
        self._lifts: deque[RuleNews] = deque(maxlen=_MOST_UNSAVED)
        self._failures: list[str] = []
        self._left_out: dict[Backend, Causes] = {}
        saved = saved_enforcement(store)
        self._manager = RuleManager(settings.policy(), saved.state, time.time())
        self._choice = saved.backends
        for incident in store.false_incidents():  # it may have been marked while we were down
            self._manager.withdraw_false(incident.id, "mark", time.time())
        if failures := self.follow(settings):
            raise InputError(f"rules cannot be enforced: {failures[0]}")

    def check(self, settings: Settings) -> None:
        """Try the back ends that the settings add, before any rule is moved to them."""
        policy = settings.policy()
        choice = BackendChoice.of(policy, settings.response.routes_file, settings.state)
        if failures := apply_all(choice.without(self._choice).backends(policy), {})[0]:
            raise InputError(f"rules cannot be enforced: {failures[0]}")

    def follow(self, settings: Settings) -> list[str]:
        """Rules that the settings still allow stay in force. Returns the back ends' failures."""
        policy = settings.policy()
        choice = BackendChoice.of(policy, settings.response.routes_file, settings.state)
        with self._acting:
            failures, _ = apply_all(self._choice.without(choice).backends(policy), {})
            with self._deciding:
                self._manager.follow(policy, time.time())
                self._choice, self._backends = choice, choice.backends(policy)
                self._is_automatic = "automatic" in policy.modes
                for failure in failures:
                    text = f"earlier rules are left to expire: {failure}"
                    entry = AuditEntry(time.time(), "failed", "system", text=text)
                    self._manager.audit_entries.append(entry)
        return self._act(is_forced=True)

    @property
    def is_paused(self) -> bool:
        """Rules would go in by themselves otherwise."""
        return self._manager.enforcement.is_paused and self._is_automatic

    def entries(self) -> list[ManagedRule]:
        with self._deciding:
            return self._manager.entries()

    def enter(self, event: Event, muted: str) -> list[Mitigation]:
        """Returns how the incident's rules stand."""
        with self._deciding:
            self._manager.enter(event, time.time(), muted)
            own = self._manager.entries_of(event.incident) if self._backends else []
        return [each.mitigation for each in own]

    def take_news(self) -> list[RuleNews]:
        return [self._news.popleft() for _ in range(len(self._news))]

    def review(self, clients_of: Callable[[Prefix], Clients], second: int) -> None:
        """`second` is the present one by the clock of the clients."""
        with self._deciding:
            for target in list(self._manager.trials):
                self._manager.review(target, clients_of(parsed(target)), second, time.time())

    def command(self, request: RuleCommand | MarkRequest, by: str) -> list[str]:
        """Returns what was done, once the back ends have it."""
        manager = self._manager
        try:
            with self._deciding:
                now, before = time.time(), len(manager.audit_entries)
                match request:
                    case ChangeRequest(action="approve"):
                        manager.approve(request.names, by, now)
                    case ChangeRequest():
                        manager.withdraw(request.names, by, now)
                    case ResumeRequest():
                        manager.resume(by, now)
                    case BanRequest(ban=ban):
                        manager.ban(ban.rule(), ban.seconds, by, now)
                    case MarkRequest():
                        manager.withdraw_false(request.incident, by, now)
                    case UnbanRequest():
                        manager.unban(text_of(parsed(request.target)), by, now)
                done = manager.audit_entries[before:]
        finally:
            failures = self._act(is_forced=True)
        changed = {each.rule for each in done}
        failed = [each for each in self.entries() if each.problem and each.rule.id in changed]
        if failures or failed:
            raise InputError(_problem_of(failures, failed))
        return list(map(str, done))

    def run(self, stopping: Flag) -> None:
        """Rules stay when it stops, so that a restart opens no gap. They expire by themselves."""
        while not stopping.wait(_TICK_SECONDS):
            with self._deciding:
                self._manager.tick(time.time())
            is_behind = bool(self._failures or self._unsaved or any(self._left_out.values()))
            self._act(
                self._has_lost or (is_behind and time.monotonic() - self._tried_at > _RETRY_SECONDS)
            )

    def _act(self, is_forced: bool) -> list[str]:
        """Carry out what has been decided, and read it back. Returns the back ends' failures."""
        manager = self._manager
        with self._acting:
            with self._deciding:
                audit_entries, manager.audit_entries = manager.audit_entries, []
                self._lifts += manager.take_lifts()
                in_force = list(manager.enforcement.in_force.values())
            is_changed = is_forced or bool(audit_entries)
            is_pending = any(each.state == "pending" for each in in_force)
            pause = _PENDING_SECONDS if is_pending else _READ_BACK_SECONDS
            if not is_changed and time.monotonic() - self._read_at < pause:
                return self._failures
            rules = {each.rule: each.until or 0 for each in in_force}
            if is_changed:
                self._tried_at = time.monotonic()
                self._save(audit_entries)
                self._failures, self._left_out = apply_all(self._backends, rules)
            if not self._failures:  # only now are they really gone
                self._news += self._lifts
                self._lifts.clear()
            audit_entries += self._read_back(rules)
            # What was lost again at once must not keep us busy.
            self._has_lost &= not is_changed
            for audit_entry in audit_entries:
                self._say(audit_entry)
            return self._failures

    def _read_back(self, rules: Expiries) -> list[AuditEntry]:
        effects, self._read_at = effects_of(self._left_out, rules), time.monotonic()
        self._has_lost = any(each.is_lost for each in effects.values())
        with self._deciding:
            self._news += self._manager.note_effects(effects)
            failed = [each for each in self._manager.enforcement.in_force.values() if each.problem]
        problem, before = _problem_of(self._failures, failed), self.problem
        if problem == before:
            return []
        self.problem = problem
        entry = AuditEntry(
            time.time(), "failed" if problem else "recovered", "system", text=problem
        )
        self._save([entry])
        return [entry]

    def _save(self, audit_entries: list[AuditEntry]) -> None:
        with self._deciding:
            state = self._manager.enforcement
            state = replace(state, in_force=state.in_force.copy())
        enforcement = SavedEnforcement(state=state, backends=self._choice).model_dump_json()
        self._unsaved += audit_entries
        try:
            with self._store.transaction():
                self._store.put_enforcement(enforcement, map(astuple, self._unsaved))
        except sqlite3.Error:  # the state writer reports it, and the rules must go in all the same
            return
        self._unsaved.clear()
