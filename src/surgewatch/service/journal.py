"""Events are stored, and then announced. If the disk fails they are announced all the same."""

import io
import math
import sqlite3
import time
from collections import Counter, deque
from dataclasses import asdict, dataclass, field, replace
from threading import Event as Flag
from typing import Any

import numpy as np

from surgewatch.jit import Records
from surgewatch.packets.addresses import longest_match, parsed
from surgewatch.records.incident import SEVERITIES, Event, Incident
from surgewatch.service.alerts import Message, Receiver, message_for
from surgewatch.service.enforcer import Enforcer
from surgewatch.service.health import Health
from surgewatch.service.ledger import Ledger
from surgewatch.service.mailbox import Mailbox
from surgewatch.service.settings import Protected, Settings
from surgewatch.service.status import Status
from surgewatch.service.store import MOST_INCIDENTS, Store, StoredIncident

_MOST_UNSAVED, _RETRY_SECONDS, _FORGET_SECONDS = 10_000, 2, 60
_MOST_WINDOW_SETS = 200


@dataclass
class Learned:
    exporters: dict[str, tuple[int, dict[str, Any]]] = field(default_factory=dict)
    heard_ns: dict[str, int] = field(default_factory=dict)
    baselines: Records | None = None
    windows: dict[str, Records] = field(default_factory=dict)
    """By incident."""

    def update(self, newer: "Learned") -> None:
        self.exporters |= newer.exporters
        self.heard_ns |= newer.heard_ns
        self.baselines = self.baselines if newer.baselines is None else newer.baselines


class Journal:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        receivers: list[Receiver],
        health: Health,
        enforcer: Enforcer,
        announced: Mailbox[Event | str],
    ) -> None:
        self._settings, self._store, self._receivers = settings, store, receivers
        self._health, self._announced = health, announced
        self._enforcer, self._policy = enforcer, settings.policy()
        left_open = [each.incident for each in store.incidents(MOST_INCIDENTS, is_open=True)]
        self.ledger = Ledger(left_open, time.time(), self._policy)
        self.started: Counter[str] = Counter()
        """Incidents by their main vector."""
        self.inbox: Mailbox[Event | Status] = Mailbox()
        self.unsaved: dict[str, StoredIncident] = {}
        self.problem, self.failed_writes = "", 0
        self._newly_learned: deque[Learned] = deque(maxlen=30)
        self._learned = Learned()
        self._unsaved_alerts: dict[tuple[str, str], Message | None] = {}
        """None strikes one from the outbox."""
        self._tried_at = self._forgot_at = -math.inf
        by_id = {receiver.id: receiver for receiver in receivers}
        for receiver, key, body in store.alerts():
            if receiver in by_id:
                by_id[receiver].add(Message(**body))
            else:
                self._unsaved_alerts[receiver, key] = None

    def add(self, events: list[Event]) -> None:
        self.inbox.put(*events)

    def review(self, status: Status) -> None:
        self.inbox.put(status)

    def keep(self, learned: Learned) -> None:
        self._newly_learned.append(learned)

    def protected(self, target: str) -> Protected:
        return longest_match(self._settings.protect, parsed(target)) or Protected()

    def run(self, engine_stopped: Flag) -> None:
        while not engine_stopped.is_set():
            self._step(self.inbox.take(0.25), time.time())
        self._tried_at = -math.inf
        self._step(self.inbox.take(0), math.inf)

    def _step(self, entries: list[Event | Status], now: float) -> None:
        changes: list[tuple[Event, Incident | None]] = []
        alerts: list[tuple[Receiver, Message]] = []
        for entry in entries:
            if isinstance(entry, Event):
                changes += self.ledger.enter(entry)
                continue
            for news in self._health.review(entry):
                self._announced.put(news if isinstance(news, str) else news.text)
                if isinstance(news, Message):
                    alerts += [(receiver, news) for receiver in self._receivers]
        changes += self.ledger.expire(now)
        for event, before in changes:
            incident = event.incident
            self._enforcer.enter(event)
            if event.evidence and len(self._learned.windows) < _MOST_WINDOW_SETS:
                self._learned.windows[incident.id] = event.evidence.windows
            self.unsaved[incident.id] = StoredIncident(
                incident, event.kind != "end", event.absorbed_by
            )
            self.started[incident.vectors[0].name] += event.kind == "start"
            alerts += self._alerts_for(event, before)
        self._unsaved_alerts |= {(receiver.id, each.key): each for receiver, each in alerts}
        self.save()
        self._announced.put(*(replace(event, evidence=None) for event, _ in changes))
        for receiver, message in alerts:
            receiver.add(message)

    def _alerts_for(self, event: Event, before: Incident | None) -> list[tuple[Receiver, Message]]:
        alerts, protected = [], self.protected(event.incident.target)
        for receiver in self._receivers:
            least = max(receiver.severity, protected.alert_from, key=SEVERITIES.index)
            if message := message_for(event, before, least, protected.name):
                alerts.append((receiver, message))
        return alerts

    def save(self) -> None:
        while self._newly_learned:
            self._learned.update(self._newly_learned.popleft())
        for receiver in self._receivers:
            while receiver.finished:
                key = receiver.id, receiver.finished.popleft()
                if not self._unsaved_alerts.pop(key, None):
                    self._unsaved_alerts[key] = None
        if self.problem and time.monotonic() - self._tried_at < _RETRY_SECONDS:
            return
        self._tried_at = time.monotonic()
        try:
            has_written = self._write()
        except sqlite3.Error as error:
            self._failed(error)
            return
        if self.problem and has_written:
            self._announced.put("The state is being saved again.")
            self.problem = ""
        self.unsaved, self._unsaved_alerts, self._learned = {}, {}, Learned()

    def _write(self) -> bool:
        store, learned = self._store, self._learned
        with store.transaction():
            store.put_incidents(self.unsaved.values())
            for (receiver, key), message in self._unsaved_alerts.items():
                if message:
                    store.put_alert(receiver, key, asdict(message))
                else:
                    store.delete_alert(receiver, key)
            for address, (heard_ns, body) in learned.exporters.items():
                store.put_exporter(address, heard_ns, body)
            for name, windows in learned.windows.items() if store.path else ():
                store.put_windows(name, windows)
            for address, heard_ns in learned.heard_ns.items():
                store.note_heard(address, heard_ns)
            if has_baselines := learned.baselines is not None and bool(store.path):
                np.save(npy := io.BytesIO(), np.asarray(learned.baselines), allow_pickle=False)
                store.put_baselines(npy)
            if time.monotonic() - self._forgot_at > _FORGET_SECONDS:
                store.forget(time.time() - 86_400 * self._settings.retention_days)
                self._forgot_at = time.monotonic()
        return bool(self.unsaved or self._unsaved_alerts or learned.exporters or has_baselines)

    def _failed(self, error: sqlite3.Error) -> None:
        problem = f"The state cannot be saved ({error}). Detection and alerts go on."
        if not self.problem:
            self._announced.put(problem)
        self.problem, self.failed_writes = problem, self.failed_writes + 1
        self.unsaved = dict(list(self.unsaved.items())[-_MOST_UNSAVED:])
        self._unsaved_alerts = dict(list(self._unsaved_alerts.items())[-_MOST_UNSAVED:])

    def incidents(self, limit: int, is_open: bool | None = None) -> list[StoredIncident]:
        """As the store has them, or would have if it could be written."""
        unsaved = self.unsaved.copy()
        found = {each.incident.id: each for each in self._store.incidents(limit, is_open)} | unsaved
        wanted = [each for each in found.values() if is_open in (None, each.is_open)]
        return sorted(wanted, key=lambda each: (each.is_open, each.incident.start))[::-1][:limit]

    def incident(self, name: str) -> StoredIncident | None:
        return self.unsaved.get(name) or self._store.incident(name)

    def mark(self, name: str, is_attack: bool) -> None:
        with self._store.transaction():
            self._store.mark(name, is_attack)
