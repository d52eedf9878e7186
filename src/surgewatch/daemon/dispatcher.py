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

from surgewatch.core.evidence import Evidence
from surgewatch.core.incident import Event, Incident
from surgewatch.core.rule import Mitigation
from surgewatch.daemon.alerts.messages import Message
from surgewatch.daemon.alerts.router import Alerts, Router
from surgewatch.daemon.announced import LONGEST_STOP_SECONDS, AnnouncedIncidents
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.health import Health
from surgewatch.daemon.queue import DroppingQueue
from surgewatch.daemon.setup import Setup
from surgewatch.daemon.silences import Silence
from surgewatch.daemon.sources import sources_of
from surgewatch.daemon.status import Status
from surgewatch.daemon.storage.incident_filter import IncidentFilter
from surgewatch.daemon.storage.store import MOST_INCIDENTS, Store
from surgewatch.daemon.storage.stored_incident import StoredIncident
from surgewatch.daemon.storage.writer import Snapshot, StateWriter
from surgewatch.mitigation.managed import AuditEntry
from surgewatch.mitigation.manager import MARKED_FALSE

_WAIT_SECONDS = 0.25
_MOST_MITIGATIONS = 50
_MOST_UNLISTED = 500
_OUTGROWN_FACTOR = 4
_LISTING_SECONDS = 0.02
_LAST_LISTING_SECONDS = 2
_Change = tuple[Event, Incident | None]
"""With the incident as it was announced before."""
Item = Event | Status | Message | Setup


class Dispatcher:
    def __init__(
        self,
        setup: Setup,
        store: Store,
        health: Health,
        enforcer: Enforcer,
        outbox: DroppingQueue[Event | str],
    ) -> None:
        """`outbox` takes the events for the caller, and lines for the log."""
        self._health = health
        self.enforcer = enforcer
        self.outbox = outbox
        self.inbox: DroppingQueue[Item] = DroppingQueue()
        self.writer = StateWriter(store, setup.settings.retention_days, outbox.put)
        self.router = Router(outbox.put)
        left_open = store.find(IncidentFilter(is_open=True), MOST_INCIDENTS)
        interrupted = store.interrupted_incidents(time.time() - LONGEST_STOP_SECONDS)
        self.announced = AnnouncedIncidents(
            [each.incident for each in left_open], interrupted, time.time(), setup.settings.policy()
        )
        self.started: Counter[str] = Counter()
        """Incidents by their main vector."""
        self._false: dict[str, Incident] = {}
        """As they were when they were marked."""
        self._unlisted: dict[str, Evidence] = {}
        """By incident: its sources are listed when no alert waits."""
        self._lost_feeds_ns: list[int] = []
        self._follow(setup)
        for each in left_open:
            self.router.resume(each.incident, each.told)
        self._undelivered = store.alerts()
        self.writer.save()

    def _follow(self, setup: Setup) -> None:
        settings, self._origins = setup.settings, setup.origins
        self.announced.policy = settings.policy()
        self.writer.retention_days = settings.retention_days
        self.writer.add_snapshot(Snapshot(customers=settings.ownership))
        for receiver in self.router.follow(settings, setup.subscriptions):
            receiver.close()
            for key in [*receiver.finished, *(each.key for each in receiver.waiting)]:
                self.writer.strike_alert(receiver.id, key)

    def run(self, engine_stopped: Flag) -> None:
        for name, message in self._undelivered:
            if receiver := self.router.receivers.get(name):
                receiver.add(message)
            else:
                self.writer.strike_alert(name, message.key)
        while not engine_stopped.is_set():
            self._step(self.inbox.take(_WAIT_SECONDS), time.time())
            self._list_sources(_LISTING_SECONDS)
        self._step(self.inbox.take(0), math.inf)
        self._list_sources(_LAST_LISTING_SECONDS)

    def _step(self, items: list[Item], now: float) -> None:
        events: list[Event] = []
        alerts = self._on_false_marks() + self._on_rules() + self.router.on_scripts()
        for item in items:
            match item:
                case Event():
                    alerts += self._on_changes(self.announced.enter(item), events)
                case Status():
                    alerts += self._on_status(item)
                case Message():
                    alerts += self.router.on_service(item)
                case Setup():
                    self._follow(item)
        alerts += self._on_changes(self.announced.expire(now, self._lost_feeds_ns), events)
        for receiver, message in alerts:
            self.writer.add_alert(receiver.id, message)
        self.save(is_last=now == math.inf)
        self.outbox.put(*events)
        for receiver, message in alerts:
            receiver.add(message)

    def silence_of(self, incident: Incident) -> Silence | None:
        now = time.time()
        covering = (each for each in self.writer.silences if each.covers(incident))
        return next((each for each in covering if each.until > now), None)

    def _why_muted(self, incident: Incident) -> str:
        if incident.id in self._false:
            return MARKED_FALSE
        return "silenced" if self.silence_of(incident) else ""

    def _on_changes(self, changes: Iterable[_Change], events: list[Event]) -> Alerts:
        """Adds to `events` what the caller is to get."""
        alerts = []
        for change, before in changes:
            self._unmark_if_outgrown(change.incident)
            muted = self._why_muted(change.incident)
            incident = replace(
                self._with_origins(change, before),
                mitigation=_joined(self.enforcer.enter(change, muted), before),
            )
            self.announced.amend(incident)
            events.append(event := replace(change, incident=incident, evidence=None))
            alerts += self.router.on_incident(event, bool(muted))
            self._store(event, change.evidence)
            if event.kind == "start":
                self.started[incident.vectors[0].name] += 1
        return alerts

    def _with_origins(self, event: Event, before: Incident | None) -> Incident:
        if event.evidence and len(event.evidence.attack):
            return self._origins.added_to(event.incident, event.evidence)
        return replace(
            event.incident,
            top_source_networks=(before or event.incident).top_source_networks,
            top_source_countries=(before or event.incident).top_source_countries,
        )

    def _store(self, event: Event, evidence: Evidence | None) -> None:
        incident, silence = event.incident, self.silence_of(event.incident)
        stored = StoredIncident(
            incident,
            event.kind != "end",
            event.absorbed_by,
            is_interrupted=event.interrupted,
            feed_lost=event.feed_lost,
            silenced=silence.reason if silence else None,
            told=self.router.told.get(incident.id),
        )
        self.writer.add_incident(stored, evidence.windows if evidence else None)
        if evidence and (len(self._unlisted) < _MOST_UNLISTED or incident.id in self._unlisted):
            self._unlisted[incident.id] = evidence

    def _list_sources(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._unlisted and time.monotonic() < deadline:
            name = next(iter(self._unlisted))
            self.writer.add_sources(name, sources_of(self._unlisted.pop(name), self._origins))

    def _on_false_marks(self) -> Alerts:
        marked, alerts = {each.id: each for each in self.writer.false_incidents}, []
        new = marked.keys() - self._false.keys()
        self._false = {name: self._false.get(name, each) for name, each in marked.items()}
        for name in new & self.announced.open.keys():
            alerts += self.router.on_false_mark(incident := self.announced.open[name])
            self._store(Event("update", incident), None)
        return alerts

    def _unmark_if_outgrown(self, incident: Incident) -> None:
        """A real attack that comes on top of a false alarm joins its incident."""
        if not (marked := self._false.get(incident.id)):
            return
        is_other = {each.name for each in incident.vectors} - {each.name for each in marked.vectors}
        if is_other or incident.peak_pps > _OUTGROWN_FACTOR * marked.peak_pps:
            del self._false[incident.id]
            self.writer.unmark(incident.id)
            self.router.forget(incident)
            text = f"Incident {incident.id} has outgrown its mark as false, and counts again."
            self.writer.add_audit(
                [AuditEntry(time.time(), "unmarked", "system", "", incident.id, text)]
            )
            self.outbox.put(text)

    def _on_rules(self) -> Alerts:
        alerts = []
        for news in self.enforcer.take_news():
            for earlier in news.earlier_incidents:
                self._note(earlier, news.mitigation)
            incident = self._note(news.incident, news.mitigation)
            is_muted = bool(incident and self._why_muted(incident))
            alerts += self.router.on_rule(news, incident, is_muted)
        return alerts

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

    def _on_status(self, status: Status) -> Alerts:
        self._lost_feeds_ns, alerts = status.lost_feeds_ns, []
        for news in self._health.review(status):
            self.outbox.put(news if isinstance(news, str) else news.text)
            if isinstance(news, Message):
                alerts += self.router.on_service(news)
        return alerts

    def save(self, is_last: bool) -> None:
        for receiver in self.router.receivers.values():
            while receiver.finished:
                self.writer.strike_alert(receiver.id, receiver.finished.popleft())
        self.writer.add_audit(self.router.take_script_runs())
        self.writer.save(is_last)


def _joined(present: list[Mitigation], before: Incident | None) -> list[Mitigation]:
    lifted = [each for each in (before.mitigation if before else ()) if each.state == "lifted"]
    # A rule that was lifted may be proposed again, which says less.
    by_id = {each.id: each for each in present + lifted}
    by_id |= {each.id: each for each in present if each.state != "proposed"}
    return list(by_id.values())[-_MOST_MITIGATIONS:]
