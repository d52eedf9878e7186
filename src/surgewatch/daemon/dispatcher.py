"""Hands each event on: to the enforcer, the database, the caller, and the receivers of alerts.

An event is stored before it is announced. If the disk fails, it is announced all the same.
"""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from threading import Event as Flag

from surgewatch.config import Settings
from surgewatch.core.incident import SEVERITIES, Event, Incident, Severity
from surgewatch.core.rule import Mitigation
from surgewatch.daemon.alerts import Message, Receiver, message_for, message_on_rule
from surgewatch.daemon.announced import LONGEST_STOP_SECONDS, AnnouncedIncidents
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.health import Health
from surgewatch.daemon.queue import DroppingQueue
from surgewatch.daemon.status import Status
from surgewatch.daemon.storage.store import MOST_INCIDENTS, Store, StoredIncident
from surgewatch.daemon.storage.writer import StateWriter
from surgewatch.mitigation.managed import RuleNews

_WAIT_SECONDS = 0.25
_MOST_MITIGATIONS = 50
_Change = tuple[Event, Incident | None]
"""With the incident as it was announced before."""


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
        self.enforcer = enforcer
        self.outbox = outbox
        self.inbox: DroppingQueue[Event | Status] = DroppingQueue()
        self.writer = StateWriter(store, settings.retention_days, outbox.put)
        left_open = [each.incident for each in store.incidents(MOST_INCIDENTS, is_open=True)]
        interrupted = store.interrupted_incidents(time.time() - LONGEST_STOP_SECONDS)
        self.announced = AnnouncedIncidents(left_open, interrupted, time.time(), settings.policy())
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
        changes: list[_Change] = []
        alerts: list[tuple[Receiver, Message]] = []
        for news in self.enforcer.take_news():
            for earlier in news.earlier_incidents:
                self._note(earlier, news.mitigation)
            alerts += self._alerts_on_rule(news, self._note(news.incident, news.mitigation))
        for item in items:
            if isinstance(item, Event):
                changes += self._enforced(self.announced.enter(item))
            else:
                alerts += self._alerts_on_feeds(item)
        changes += self._enforced(self.announced.expire(now))
        for event, before in changes:
            stored = StoredIncident(
                event.incident,
                event.kind != "end",
                event.absorbed_by,
                is_interrupted=event.interrupted,
            )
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

    def _enforced(self, changes: Iterable[_Change]) -> list[_Change]:
        return [(self._with_mitigation(event, before), before) for event, before in changes]

    def _with_mitigation(self, event: Event, before: Incident | None) -> Event:
        lifted = [each for each in (before.mitigation if before else ()) if each.state == "lifted"]
        present = self.enforcer.enter(event)
        # A rule that was lifted may be proposed again, which says less.
        by_id = {each.id: each for each in present + lifted}
        by_id |= {each.id: each for each in present if each.state != "proposed"}
        incident = replace(event.incident, mitigation=list(by_id.values())[-_MOST_MITIGATIONS:])
        self.announced.amend(incident)
        return replace(event, incident=incident)

    def _note(self, name: str, mitigation: Mitigation) -> Incident | None:
        """Bring an incident up to date, which may be over by now."""
        try:
            stored = self.writer.incident(name)
        except sqlite3.Error:
            return None
        if not stored:
            return None
        by_id = {each.id: each for each in (*stored.incident.mitigation, mitigation)}
        incident = replace(stored.incident, mitigation=list(by_id.values()))
        self.announced.amend(incident)
        self.writer.add_incident(replace(stored, incident=incident), None)
        return incident

    def _alerts_on_rule(
        self, news: RuleNews, incident: Incident | None
    ) -> list[tuple[Receiver, Message]]:
        """To those who hear of its incident. Everyone hears of a failure, and of a ban by hand."""
        message, receivers = message_on_rule(news), self._receivers
        if incident and news.mitigation.state != "failed":
            rank = SEVERITIES.index(incident.severity)
            receivers = [
                each
                for each in receivers
                if rank >= SEVERITIES.index(self._least_for(each, incident))
            ]
        return [(receiver, message) for receiver in receivers]

    def _least_for(self, receiver: Receiver, incident: Incident) -> Severity:
        own = self._settings.of_incident(incident)
        return max(receiver.severity, own.alert_from, key=SEVERITIES.index)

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
            least = self._least_for(receiver, event.incident)
            if message := message_for(event, before, least, own.name):
                alerts.append((receiver, message))
        return alerts

    def save(self, is_last: bool) -> None:
        for receiver in self._receivers:
            while receiver.finished:
                self.writer.strike_alert(receiver.id, receiver.finished.popleft())
        self.writer.save(is_last)
