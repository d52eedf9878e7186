"""Carries out what the rule manager decides: stores it, puts it in force, and logs it."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from threading import Event as Flag
from threading import Lock
from typing import Any

from pydantic import BaseModel, Field

from surgewatch.config import Settings
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Event
from surgewatch.daemon.control import Command, ControlRequest, ListRequest
from surgewatch.daemon.storage.store import Store
from surgewatch.mitigation.backends.base import Backend, Expiries
from surgewatch.mitigation.backends.selection import BackendChoice
from surgewatch.mitigation.manager import (
    AuditEntry,
    EnforcementState,
    ManagedRule,
    RuleManager,
    withdrawal,
)
from surgewatch.mitigation.policy import Policy

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 5
_MOST_UNSAVED = 10_000


class SavedEnforcement(BaseModel):
    state: EnforcementState = Field(default_factory=EnforcementState)
    backends: BackendChoice = BackendChoice()


def saved_enforcement(store: Store) -> SavedEnforcement:
    return SavedEnforcement.model_validate_json(store.enforcement() or "{}")


def withdraw_all(store: Store, by: str) -> list[str]:
    """When no service is running."""
    saved = saved_enforcement(store)
    audit_entries = withdrawal(saved.state, by, time.time())
    for backend in saved.backends.backends(Policy()):
        backend.apply({}, time.time())
    try:
        with store.transaction():
            store.put_enforcement(saved.model_dump_json(), map(astuple, audit_entries))
    except sqlite3.Error as error:
        raise InputError(f"the rules are withdrawn, but that was not saved ({error})") from None
    return list(map(str, audit_entries))


@dataclass
class _Problems:
    failures: list[str] = field(default_factory=list)
    """Of back ends as a whole."""
    refusals: list[str] = field(default_factory=list)
    """Of single rules."""

    @property
    def first(self) -> str:
        return next(iter(self.failures + self.refusals), "")


def _apply(backends: list[Backend], rules: Expiries) -> _Problems:
    problems = _Problems()
    for backend in backends:
        try:
            refused = backend.apply(rules, time.time())
            problems.refusals += [f"rule {rule.id}: {cause}" for rule, cause in refused.items()]
        except InputError as error:
            problems.failures.append(str(error))
    return problems


class Enforcer:
    def __init__(self, settings: Settings, store: Store, say: Callable[[AuditEntry], None]) -> None:
        """What is in force is brought in line with the store and the settings at once."""
        policy, saved = settings.policy(), saved_enforcement(store)
        self._store, self._say = store, say
        self._manager = RuleManager(policy, saved.state, time.time())
        self._choice = BackendChoice.of(policy, settings.response.routes_file)
        self._backends = self._choice.backends(policy)
        self._deciding, self._acting = Lock(), Lock()
        self._unsaved: deque[AuditEntry] = deque(maxlen=_MOST_UNSAVED)
        self.problem, self._tried_at = "", 0.0
        unused = saved.backends.without(self._choice).backends(policy)
        for failure in _apply(unused, {}).failures:
            text = f"earlier rules are left to expire: {failure}"
            self._manager.audit_entries.append(
                AuditEntry(time.time(), "failed", "system", text=text)
            )
        if failures := self._act(is_forced=True).failures:
            raise InputError(f"rules cannot be enforced: {failures[0]}")

    @property
    def is_paused(self) -> bool:
        return self._manager.enforcement.is_paused

    def entries(self) -> list[ManagedRule]:
        with self._deciding:
            return self._manager.entries()

    def enter(self, event: Event) -> None:
        with self._deciding:
            self._manager.enter(event, time.time())

    def answer(self, request: ControlRequest, by: str) -> list[Any]:
        if isinstance(request, ListRequest):
            return [entry.as_dict() for entry in self.entries()]
        return self.command(request.action, request.names, by)

    def command(self, action: Command, names: list[str], by: str) -> list[str]:
        """Returns what was done, once it is in force."""
        manager = self._manager
        try:
            with self._deciding:
                now, before = time.time(), len(manager.audit_entries)
                match action:
                    case "approve":
                        manager.approve(names, by, now)
                    case "withdraw":
                        manager.withdraw(names, by, now)
                    case "resume":
                        manager.resume(by, now)
                done = list(map(str, manager.audit_entries[before:]))
        finally:
            problem = self._act(is_forced=True).first
        if problem:
            raise InputError(problem)
        return done

    def run(self, stopping: Flag) -> None:
        """Rules stay when it stops, so that a restart opens no gap. They expire by themselves."""
        while not stopping.wait(_TICK_SECONDS):
            with self._deciding:
                self._manager.tick(time.time())
            is_behind = bool(self.problem or self._unsaved)
            self._act(is_behind and time.monotonic() - self._tried_at > _RETRY_SECONDS)

    def _act(self, is_forced: bool) -> _Problems:
        """Carry out what has been decided."""
        manager = self._manager
        with self._acting:
            with self._deciding:
                if not manager.audit_entries and not is_forced:
                    return _Problems()
                audit_entries, manager.audit_entries = manager.audit_entries, []
                state = manager.enforcement
                saved = SavedEnforcement(state=state, backends=self._choice).model_dump_json()
                rules = {each.rule: each.until or 0 for each in state.in_force.values()}
            self._tried_at = time.monotonic()
            self._save(saved, audit_entries)
            problems = _apply(self._backends, rules)
            problem = f"Not all rules are in force: {problems.first}." if problems.first else ""
            if problem != self.problem:
                action = "failed" if problem else "recovered"
                audit_entries.append(AuditEntry(time.time(), action, "system", text=problem))
                self._save(saved, audit_entries[-1:])
            self.problem = problem
            for audit_entry in audit_entries:
                self._say(audit_entry)
            return problems

    def _save(self, enforcement: str, audit_entries: list[AuditEntry]) -> None:
        self._unsaved += audit_entries
        try:
            with self._store.transaction():
                self._store.put_enforcement(enforcement, map(astuple, self._unsaved))
        except sqlite3.Error:  # the state writer reports it, and the rules must go in all the same
            return
        self._unsaved.clear()
