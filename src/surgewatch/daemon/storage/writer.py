"""Changes wait here until the database has them, so that a full disk loses nothing at once."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

from surgewatch.core.baseline import Baselines, LongBaselines
from surgewatch.core.customers import Customers
from surgewatch.core.jit import Records
from surgewatch.daemon.alerts.messages import Message
from surgewatch.daemon.storage.store import Store
from surgewatch.daemon.storage.stored_incident import Source, StoredIncident
from surgewatch.mitigation.managed import AuditEntry

_MOST_UNSAVED = 10_000
_MOST_WINDOW_SETS = 200
_MOST_SNAPSHOTS = 30
_RETRY_SECONDS = 2
_FORGET_SECONDS = 60


@dataclass
class Snapshot:
    """What the engine has learned, to be kept for the next start."""

    exporters: dict[str, tuple[int, dict[str, Any]]] = field(default_factory=dict)
    """By address: when it was last heard, and its templates and sampling rates."""
    heard_ns: dict[str, int] = field(default_factory=dict)
    baselines: Baselines | None = None
    long_baselines: LongBaselines | None = None
    customers: Customers | None = None

    def update(self, newer: Snapshot) -> None:
        self.exporters |= newer.exporters
        self.heard_ns |= newer.heard_ns
        self.customers = newer.customers or self.customers
        if newer.baselines is not None:
            self.baselines = newer.baselines
        if newer.long_baselines is not None:
            self.long_baselines = newer.long_baselines


class StateWriter:
    """One thread saves. Others may add snapshots, and read."""

    def __init__(self, store: Store, retention_days: float, say: Callable[[str], None]) -> None:
        self._store = store
        self.retention_days = retention_days
        self._say = say
        self.problem = ""
        self.failed_writes = 0
        self.false_incidents = store.false_incidents()
        self.silences = store.silences(time.time())
        self._audit: list[AuditEntry] = []
        self._unmarked: set[str] = set()
        self._sources: dict[str, list[Source]] = {}
        self._incidents: dict[str, StoredIncident] = {}
        self._windows: dict[str, Records] = {}
        self._alerts: dict[tuple[str, str], Message | None] = {}
        """By receiver and key. None strikes one from the outbox."""
        self._new_snapshots: deque[Snapshot] = deque(maxlen=_MOST_SNAPSHOTS)
        self._snapshot = Snapshot()
        self._tried_at = self._forgot_at = -math.inf

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self._new_snapshots.append(snapshot)

    def add_incident(self, stored: StoredIncident, windows: Records | None) -> None:
        self._incidents[stored.incident.id] = stored
        if windows is not None and len(self._windows) < _MOST_WINDOW_SETS:
            self._windows[stored.incident.id] = windows

    def add_sources(self, incident: str, sources: list[Source]) -> None:
        if len(self._sources) < _MOST_WINDOW_SETS:
            self._sources[incident] = sources

    def add_audit(self, entries: list[AuditEntry]) -> None:
        self._audit = (self._audit + entries)[-_MOST_UNSAVED:]

    def unmark(self, incident: str) -> None:
        self._unmarked.add(incident)
        self.false_incidents = [each for each in self.false_incidents if each.id != incident]

    def read_decisions(self) -> None:
        """After someone has marked an incident, or changed the silences."""
        with self._store.transaction():
            self.false_incidents = self._store.false_incidents()
            self.silences = self._store.silences(time.time())

    def add_alert(self, receiver: str, message: Message) -> None:
        self._alerts[receiver, message.key] = message

    def strike_alert(self, receiver: str, key: str) -> None:
        if not self._alerts.pop((receiver, key), None):
            self._alerts[receiver, key] = None

    def save(self, is_last: bool = False) -> None:
        """After a failure it pauses, unless there will be no other chance."""
        while self._new_snapshots:
            self._snapshot.update(self._new_snapshots.popleft())
        if self.problem and not is_last and time.monotonic() - self._tried_at < _RETRY_SECONDS:
            return
        self._tried_at = time.monotonic()
        try:
            has_written = self._write()
        except sqlite3.Error as error:
            self._failed(error)
            return
        if self.problem and has_written:
            self._say("The state is being saved again.")
            self.problem = ""
        self._incidents, self._windows, self._alerts, self._snapshot = {}, {}, {}, Snapshot()
        self._sources, self._audit, self._unmarked = {}, [], set()

    def _write(self) -> bool:
        store, snapshot = self._store, self._snapshot
        # What only a later start can use is not worth keeping in memory.
        baselines = snapshot.baselines if store.path else None
        with store.transaction():
            store.put_incidents(self._incidents.values())
            store.add_audit(map(astuple, self._audit))
            for name in self._unmarked:
                store.unmark(name)
            for (receiver, key), message in self._alerts.items():
                if message:
                    store.put_alert(receiver, key, asdict(message))
                else:
                    store.delete_alert(receiver, key)
            for address, (heard_ns, body) in snapshot.exporters.items():
                store.put_exporter(address, heard_ns, body)
            for address, heard_ns in snapshot.heard_ns.items():
                store.note_heard(address, heard_ns)
            for name, windows in self._windows.items() if store.path else ():
                store.put_windows(name, windows)
            for name, sources in self._sources.items():
                store.put_sources(name, sources)
            if snapshot.customers:
                store.put_customers(snapshot.customers)
            if baselines is not None:
                store.put_baselines(baselines)
            if snapshot.long_baselines is not None:
                store.put_long_baselines(snapshot.long_baselines)
            if time.monotonic() - self._forgot_at > _FORGET_SECONDS:
                store.forget(time.time() - 86_400 * self.retention_days)
                self._forgot_at = time.monotonic()
        return bool(self._incidents or self._alerts or snapshot.exporters) or baselines is not None

    def _failed(self, error: sqlite3.Error) -> None:
        problem = f"The state cannot be saved ({error}). Detection and alerts go on."
        if not self.problem:
            self._say(problem)
        self.problem = problem
        self.failed_writes += 1
        self._incidents = dict(list(self._incidents.items())[-_MOST_UNSAVED:])
        self._alerts = dict(list(self._alerts.items())[-_MOST_UNSAVED:])

    def unsaved_incidents(self) -> list[StoredIncident]:
        return list(self._incidents.copy().values())

    def incident(self, name: str) -> StoredIncident | None:
        return self._incidents.get(name) or self._store.incident(name)
