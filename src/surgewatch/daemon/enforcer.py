"""Carries out what the rule manager decides: stores it, puts it in force, and logs it."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import astuple
from threading import Event as Flag
from threading import Lock
from typing import Any

from pydantic import TypeAdapter

from surgewatch.config import Settings
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Event
from surgewatch.daemon.storage.store import Store
from surgewatch.mitigation.backends.loading import Outlets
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
_SAVED = TypeAdapter(tuple[EnforcementState, Outlets])


def saved_enforcement(store: Store) -> tuple[EnforcementState, Outlets]:
    saved = store.enforcement()
    return _SAVED.validate_json(saved) if saved else (EnforcementState(), Outlets())


def withdraw_all(store: Store, by: str) -> list[str]:
    """When no service is running."""
    enforcement, outlets = saved_enforcement(store)
    audit_entries = withdrawal(enforcement, by, time.time())
    if problems := outlets.set({}, Policy(), time.time()):
        raise InputError(problems[0])
    try:
        with store.transaction():
            store.put_enforcement(
                _SAVED.dump_json((enforcement, outlets)).decode(), map(astuple, audit_entries)
            )
    except sqlite3.Error as error:
        raise InputError(f"the rules are withdrawn, but that was not saved ({error})") from None
    return list(map(str, audit_entries))


class Enforcer:
    def __init__(self, settings: Settings, store: Store, say: Callable[[AuditEntry], None]) -> None:
        """What is in force is brought in line with the store and the settings at once."""
        response, self._policy = settings.response, settings.policy()
        self._store, self._say = store, say
        enforcement, earlier = saved_enforcement(store)
        self._manager = RuleManager(self._policy, enforcement, time.time())
        self._outlets = Outlets()
        if response.mode != "propose":
            has_bgp = set(response.via) - {"nftables"}
            self._outlets = Outlets(
                tuple(response.via), str(response.routes_file) if has_bgp else None
            )
        self._deciding, self._acting = Lock(), Lock()
        self._unsaved: deque[AuditEntry] = deque(maxlen=_MOST_UNSAVED)
        self.problem, self._tried_at = "", 0.0
        unused = Outlets(
            tuple(set(earlier.via) - set(self._outlets.via)),
            None if earlier.routes_file == self._outlets.routes_file else earlier.routes_file,
        )
        for problem in unused.set({}, self._policy, time.time()):
            text = f"earlier rules are left to expire: {problem}"
            self._manager.audit_entries.append(
                AuditEntry(time.time(), "failed", "system", text=text)
            )
        if problems := [each for each in self._act(is_forced=True) if not each.startswith("rule ")]:
            raise InputError(f"rules cannot be enforced: {problems[0]}")

    @property
    def is_paused(self) -> bool:
        return self._manager.enforcement.is_paused

    def entries(self) -> list[ManagedRule]:
        with self._deciding:
            return self._manager.entries()

    def enter(self, event: Event) -> None:
        with self._deciding:
            self._manager.enter(event, time.time())

    def answer(self, request: dict[str, Any], by: str) -> list[Any]:
        if request["action"] == "list":
            return [entry.as_dict() for entry in self.entries()]
        return self.command(request["action"], request["names"], by)

    def command(self, action: str, names: list[str], by: str) -> list[str]:
        """Returns what was done, once it is in force."""
        try:
            with self._deciding:
                now, before = time.time(), len(self._manager.audit_entries)
                if action == "resume":
                    self._manager.resume(by, now)
                elif action == "withdraw":
                    self._manager.withdraw(names, by, now)
                else:
                    self._manager.approve(names, by, now)
                done = list(map(str, self._manager.audit_entries[before:]))
        finally:
            problems = self._act(is_forced=True)
        if problems:
            raise InputError(problems[0])
        return done

    def run(self, stopping: Flag) -> None:
        """Rules stay when it stops, so that a restart opens no gap. They expire by themselves."""
        while not stopping.wait(_TICK_SECONDS):
            with self._deciding:
                self._manager.tick(time.time())
            is_behind = bool(self.problem or self._unsaved)
            self._act(is_behind and time.monotonic() - self._tried_at > _RETRY_SECONDS)

    def _act(self, is_forced: bool) -> list[str]:
        with self._acting:
            with self._deciding:
                if not self._manager.audit_entries and not is_forced:
                    return []
                audit_entries, self._manager.audit_entries, enforcement = (
                    self._manager.audit_entries,
                    [],
                    self._manager.enforcement,
                )
                saved = _SAVED.dump_json((enforcement, self._outlets)).decode()
                until = {each.rule: each.until or 0 for each in enforcement.in_force.values()}
            self._tried_at = time.monotonic()
            self._save(saved, audit_entries)
            problems = self._outlets.set(until, self._policy, time.time())
            problem = f"Not all rules are in force: {problems[0]}." if problems else ""
            if problem != self.problem:
                audit_entries.append(
                    AuditEntry(
                        time.time(), "failed" if problem else "recovered", "system", text=problem
                    )
                )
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
