"""Hands each event on: to the enforcer, the database, the caller, and the receivers of alerts.

An event is stored before it is announced. If the disk fails, it is announced all the same.
"""

import math
import time
from collections import Counter
from dataclasses import replace
from threading import Event as Flag

from surgewatch.config import Settings
from surgewatch.core.incident import SEVERITIES, Event, Incident
from surgewatch.daemon.alerts import Message, Receiver, message_for
from surgewatch.daemon.announced import AnnouncedIncidents
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.health import Health
from surgewatch.daemon.queue import DroppingQueue
from surgewatch.daemon.status import Status
from surgewatch.daemon.storage.store import MOST_INCIDENTS, Store, StoredIncident
from surgewatch.daemon.storage.writer import StateWriter

_WAIT_SECONDS = 0.25


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        receivers: list[Receiver],
        health: Health,
        enforcer: Enforcer,
        outbox: DroppingQueue[Event | str],
    ) -> None:
        """`outbox` takes the events for the caller, and lines for the log."""
        self._settings = settings
        self._receivers = receivers
        self._health = health
        self._enforcer = enforcer
        self.outbox = outbox
        self.inbox: DroppingQueue[Event | Status] = DroppingQueue()
        self.writer = StateWriter(store, settings.retention_days, outbox.put)
        left_open = [each.incident for each in store.incidents(MOST_INCIDENTS, is_open=True)]
        self.announced = AnnouncedIncidents(left_open, time.time(), settings.policy())
        self.started: Counter[str] = Counter()
        """Incidents by their main vector."""
        by_id = {receiver.id: receiver for receiver in receivers}
        for receiver, key, body in store.alerts():
            if receiver in by_id:
                by_id[receiver].add(Message(**body))
            else:
                self.writer.strike_alert(receiver, key)

    def run(self, engine_stopped: Flag) -> None:
        while not engine_stopped.is_set():
            self._step(self.inbox.take(_WAIT_SECONDS), time.time())
        self._step(self.inbox.take(0), math.inf)

    def _step(self, items: list[Event | Status], now: float) -> None:
        changes: list[tuple[Event, Incident | None]] = []
        alerts: list[tuple[Receiver, Message]] = []
        for item in items:
            if isinstance(item, Event):
                changes += self.announced.enter(item)
            else:
                alerts += self._alerts_on_feeds(item)
        changes += self.announced.expire(now)
        for event, before in changes:
            self._enforcer.enter(event)
            stored = StoredIncident(event.incident, event.kind != "end", event.absorbed_by)
            self.writer.add_incident(stored, event.evidence.windows if event.evidence else None)
            if event.kind == "start":
                self.started[event.incident.vectors[0].name] += 1
            alerts += self._alerts_on_incident(event, before)
        for receiver, message in alerts:
            self.writer.add_alert(receiver.id, message)
        self.save(is_last=now == math.inf)
        self.outbox.put(*(replace(event, evidence=None) for event, _ in changes))
        for receiver, message in alerts:
            receiver.add(message)

    def _alerts_on_feeds(self, status: Status) -> list[tuple[Receiver, Message]]:
        alerts = []
        for news in self._health.review(status):
            self.outbox.put(news if isinstance(news, str) else news.text)
            if isinstance(news, Message):
                alerts += [(receiver, news) for receiver in self._receivers]
        return alerts

    def _alerts_on_incident(
        self, event: Event, before: Incident | None
    ) -> list[tuple[Receiver, Message]]:
        alerts, own = [], self._settings.of_incident(event.incident)
        for receiver in self._receivers:
            least = max(receiver.severity, own.alert_from, key=SEVERITIES.index)
            if message := message_for(event, before, least, own.name):
                alerts.append((receiver, message))
        return alerts

    def save(self, is_last: bool) -> None:
        for receiver in self._receivers:
            while receiver.finished:
                self.writer.strike_alert(receiver.id, receiver.finished.popleft())
        self.writer.save(is_last)
