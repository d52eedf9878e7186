"""Carries out what the rule book decides: stores it, puts it in force, and logs it."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import astuple
from threading import Event as Flag
from threading import Lock
from typing import Any

from pydantic import TypeAdapter

from surgewatch.errors import InputError
from surgewatch.records.incident import Event
from surgewatch.response.policy import Policy
from surgewatch.service.outlets import Outlets
from surgewatch.service.rule_book import Act, Entry, RuleBook, Standing, withdrawal
from surgewatch.service.settings import Settings
from surgewatch.service.store import Store

_TICK_SECONDS, _RETRY_SECONDS, _MOST_UNSAVED = 0.1, 5, 10_000
_SAVED = TypeAdapter(tuple[Standing, Outlets])


def saved_standing(store: Store) -> tuple[Standing, Outlets]:
    saved = store.enforcement()
    return _SAVED.validate_json(saved) if saved else (Standing(), Outlets())


def withdraw_all(store: Store, by: str) -> list[str]:
    """When no service is running."""
    standing, outlets = saved_standing(store)
    acts = withdrawal(standing, by, time.time())
    if problems := outlets.set({}, Policy(), time.time()):
        raise InputError(problems[0])
    try:
        with store.transaction():
            store.put_enforcement(
                _SAVED.dump_json((standing, outlets)).decode(), map(astuple, acts)
            )
    except sqlite3.Error as error:
        raise InputError(f"the rules are withdrawn, but that was not saved ({error})") from None
    return list(map(str, acts))


class Enforcer:
    def __init__(self, settings: Settings, store: Store, say: Callable[[Act], None]) -> None:
        """What is in force is brought in line with the store and the settings at once."""
        response, self._policy = settings.response, settings.policy()
        self._store, self._say = store, say
        standing, earlier = saved_standing(store)
        self._book = RuleBook(response, self._policy, standing, time.time())
        self._outlets = Outlets()
        if response.mode != "propose":
            has_bgp = set(response.via) - {"nftables"}
            self._outlets = Outlets(
                tuple(response.via), str(response.routes_file) if has_bgp else None
            )
        self._deciding, self._acting = Lock(), Lock()
        self._unsaved: deque[Act] = deque(maxlen=_MOST_UNSAVED)
        self.problem, self._tried_at = "", 0.0
        unused = Outlets(
            tuple(set(earlier.via) - set(self._outlets.via)),
            None if earlier.routes_file == self._outlets.routes_file else earlier.routes_file,
        )
        for problem in unused.set({}, self._policy, time.time()):
            text = f"earlier rules are left to expire: {problem}"
            self._book.acts.append(Act(time.time(), "failed", "system", text=text))
        if problems := [each for each in self._act(is_forced=True) if not each.startswith("rule ")]:
            raise InputError(f"rules cannot be enforced: {problems[0]}")

    @property
    def is_paused(self) -> bool:
        return self._book.standing.is_paused

    def entries(self) -> list[Entry]:
        with self._deciding:
            return self._book.entries()

    def enter(self, event: Event) -> None:
        with self._deciding:
            self._book.enter(event, time.time())

    def answer(self, request: dict[str, Any], by: str) -> list[Any]:
        if request["action"] == "list":
            return [entry.as_dict() for entry in self.entries()]
        return self.command(request["action"], request["names"], by)

    def command(self, action: str, names: list[str], by: str) -> list[str]:
        """Returns what was done, once it is in force."""
        try:
            with self._deciding:
                now, before = time.time(), len(self._book.acts)
                if action == "resume":
                    self._book.resume(by, now)
                elif action == "withdraw":
                    self._book.withdraw(names, by, now)
                else:
                    self._book.approve(names, by, now)
                done = list(map(str, self._book.acts[before:]))
        finally:
            problems = self._act(is_forced=True)
        if problems:
            raise InputError(problems[0])
        return done

    def run(self, stopping: Flag) -> None:
        """Rules stay when it stops, so that a restart opens no gap. They expire by themselves."""
        while not stopping.wait(_TICK_SECONDS):
            with self._deciding:
                self._book.tick(time.time())
            is_behind = bool(self.problem or self._unsaved)
            self._act(is_behind and time.monotonic() - self._tried_at > _RETRY_SECONDS)

    def _act(self, is_forced: bool) -> list[str]:
        with self._acting:
            with self._deciding:
                if not self._book.acts and not is_forced:
                    return []
                acts, self._book.acts, standing = self._book.acts, [], self._book.standing
                saved = _SAVED.dump_json((standing, self._outlets)).decode()
                until = {each.rule: each.until or 0 for each in standing.in_force.values()}
            self._tried_at = time.monotonic()
            self._save(saved, acts)
            problems = self._outlets.set(until, self._policy, time.time())
            problem = f"Not all rules are in force: {problems[0]}." if problems else ""
            if problem != self.problem:
                acts.append(
                    Act(time.time(), "failed" if problem else "recovered", "system", text=problem)
                )
                self._save(saved, acts[-1:])
            self.problem = problem
            for act in acts:
                self._say(act)
            return problems

    def _save(self, standing: str, acts: list[Act]) -> None:
        self._unsaved += acts
        try:
            with self._store.transaction():
                self._store.put_enforcement(standing, map(astuple, self._unsaved))
        except sqlite3.Error:  # the journal reports it, and the rules must go in all the same
            return
        self._unsaved.clear()
