"""The state database."""

import io
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident

if TYPE_CHECKING:
    from surgewatch.core.jit import Records

SCHEMA_VERSION = 1
FILE_NAME = "surgewatch.sqlite"
MOST_INCIDENTS = 100_000
_MOST_IN_MEMORY = 5000
_APPLICATION_ID = int.from_bytes(b"SRGW")
# Times are seconds since 1970, and bodies are JSON.
_SCHEMA = f"""
BEGIN;
CREATE TABLE incidents (
    id TEXT PRIMARY KEY, target TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
    is_open INTEGER NOT NULL, absorbed_by TEXT, body TEXT NOT NULL, timeline TEXT NOT NULL
);
CREATE INDEX incidents_in_order ON incidents (is_open, start);
CREATE TABLE lessons (incident TEXT PRIMARY KEY, is_attack INTEGER, npz BLOB);
CREATE TABLE outbox (key TEXT NOT NULL, receiver TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (key, receiver));
CREATE TABLE exporters (address TEXT PRIMARY KEY, heard REAL NOT NULL, body TEXT NOT NULL);
CREATE TABLE baselines (saved REAL NOT NULL, npy BLOB NOT NULL);
CREATE TABLE enforcement (body TEXT NOT NULL);
CREATE TABLE audit (
    time REAL NOT NULL, action TEXT NOT NULL, by TEXT NOT NULL,
    rule TEXT NOT NULL, incident TEXT NOT NULL, text TEXT NOT NULL
);
CREATE INDEX audit_in_order ON audit (time);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_INCIDENT = TypeAdapter(Incident)


@dataclass(frozen=True)
class StoredIncident:
    incident: Incident
    is_open: bool
    absorbed_by: str | None = None
    is_attack: bool | None = None
    """As someone has marked it."""

    def as_dict(self) -> dict[str, Any]:
        return self.incident.as_dict() | {
            "open": self.is_open,
            "absorbed_by": self.absorbed_by,
            "marked": self.is_attack,
        }


@contextmanager
def readable(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{folder}: the database cannot be read ({error}); move {FILE_NAME} away to start anew"
        ) from None


class Store:
    """Threads may share it. Without a folder it lives in memory."""

    def __init__(self, folder: Path | None, *, create: bool = True) -> None:
        self._lock = RLock()
        self._most = MOST_INCIDENTS if folder else _MOST_IN_MEMORY
        self.path = folder / FILE_NAME if folder else None
        if self.path and not create and not self.path.exists():
            raise InputError(f"{folder}: no state of 'surgewatch watch' is kept here")
        try:
            self._db = sqlite3.connect(self.path or ":memory:", timeout=1, check_same_thread=False)
        except sqlite3.Error as error:
            raise InputError(f"{self.path}: cannot be opened ({error})") from error
        try:
            self._check_schema(create)
        except BaseException as error:
            self._db.close()
            if isinstance(error, sqlite3.Error):
                raise InputError(f"{self.path}: cannot be opened ({error})") from error
            raise

    def _check_schema(self, create: bool) -> None:
        (version,), (application,), (tables,) = (
            self._db.execute(query).fetchone()
            for query in (
                "PRAGMA user_version",
                "PRAGMA application_id",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if (tables or not create) and application != _APPLICATION_ID:
            raise InputError(f"{self.path}: not a surgewatch database")
        if version > SCHEMA_VERSION:
            raise InputError(f"{self.path}: schema version {version} needs a newer surgewatch")
        if not tables:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(_SCHEMA)
        # A commit then outlasts the process without waiting for the disk.
        self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Every change belongs in one."""
        with self._lock, self._db:
            yield

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def put_incidents(self, incidents: Iterable[StoredIncident]) -> None:
        rows = (
            (
                (incident := each.incident).id,
                incident.target,
                incident.start.timestamp(),
                incident.end.timestamp(),
                each.is_open,
                each.absorbed_by,
                json.dumps(incident.as_dict()),
                json.dumps([(time_ns, round(pps, 1)) for time_ns, pps in incident.timeline]),
            )
            for each in list(incidents)
        )
        self._db.executemany("REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def incidents(self, limit: int, is_open: bool | None = None) -> list[StoredIncident]:
        """The open ones first, and then the newest."""
        states = (0, 1) if is_open is None else (is_open, is_open)
        order = "ORDER BY is_open DESC, start DESC LIMIT ?"
        return self._incidents(f"is_open BETWEEN ? AND ? {order}", *states, limit)

    def incident(self, name: str) -> StoredIncident | None:
        return next(iter(self._incidents("id = ?", name)), None)

    def _incidents(self, condition: str, *values: object) -> list[StoredIncident]:
        query = "SELECT body, timeline, is_open, absorbed_by, is_attack FROM incidents "
        query += f"LEFT JOIN lessons ON incident = id WHERE {condition}"
        return [
            StoredIncident(
                _INCIDENT.validate_python(json.loads(body) | {"timeline": json.loads(timeline)}),
                bool(is_open),
                absorbed_by,
                None if is_attack is None else bool(is_attack),
            )
            for body, timeline, is_open, absorbed_by, is_attack in self.rows(query, *values)
        ]

    def put_windows(self, incident: str, windows: "Records") -> None:
        import numpy as np

        np.savez_compressed(npz := io.BytesIO(), windows=windows)
        change = "ON CONFLICT DO UPDATE SET npz = excluded.npz"
        self.rows(f"INSERT INTO lessons VALUES (?, NULL, ?) {change}", incident, npz.getbuffer())

    def mark(self, incident: str, is_attack: bool) -> None:
        if not self.incident(incident):
            raise InputError(f"there is no incident '{incident}'")
        change = "ON CONFLICT DO UPDATE SET is_attack = excluded.is_attack"
        self.rows(f"INSERT INTO lessons VALUES (?, ?, NULL) {change}", incident, is_attack)

    def marked_windows(self) -> list[tuple["Records | None", bool]]:
        import numpy as np

        rows = self.rows("SELECT npz, is_attack FROM lessons WHERE is_attack NOTNULL")
        return [(npz and np.load(io.BytesIO(npz))["windows"], bool(mark)) for npz, mark in rows]

    def put_alert(self, receiver: str, key: str, body: dict[str, Any]) -> None:
        self.rows("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?)", key, receiver, json.dumps(body))

    def delete_alert(self, receiver: str, key: str) -> None:
        self.rows("DELETE FROM outbox WHERE key = ? AND receiver = ?", key, receiver)

    def alerts(self) -> list[tuple[str, str, dict[str, Any]]]:
        rows = self.rows("SELECT receiver, key, body FROM outbox ORDER BY rowid")
        return [(receiver, key, json.loads(body)) for receiver, key, body in rows]

    def put_exporter(self, address: str, heard_ns: int, body: dict[str, Any]) -> None:
        self.rows(
            "REPLACE INTO exporters VALUES (?, ?, ?)", address, heard_ns / 1e9, json.dumps(body)
        )

    def note_heard(self, address: str, heard_ns: int) -> None:
        self.rows("UPDATE exporters SET heard = ? WHERE address = ?", heard_ns / 1e9, address)

    def exporters(self) -> list[tuple[str, float, dict[str, Any]]]:
        rows = self.rows("SELECT address, heard, body FROM exporters ORDER BY heard DESC")
        return [(address, heard, json.loads(body)) for address, heard, body in rows]

    def put_baselines(self, npy: io.BytesIO) -> None:
        self.rows("DELETE FROM baselines")
        self.rows("INSERT INTO baselines VALUES (?, ?)", time.time(), npy.getbuffer())

    def baselines(self) -> tuple[float, io.BytesIO] | None:
        rows = self.rows("SELECT saved, npy FROM baselines")
        return (rows[0][0], io.BytesIO(rows[0][1])) if rows else None

    def put_enforcement(self, body: str, audit_entries: Iterable[tuple[Any, ...]]) -> None:
        self.rows("DELETE FROM enforcement")
        self.rows("INSERT INTO enforcement VALUES (?)", body)
        self._db.executemany("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)", audit_entries)

    def enforcement(self) -> str | None:
        return next((body for (body,) in self.rows("SELECT body FROM enforcement")), None)

    def audit(self, limit: int) -> list[Any]:
        return self.rows("SELECT * FROM audit ORDER BY rowid DESC LIMIT ?", limit)[::-1]

    def forget(self, before: float) -> None:
        self.rows("DELETE FROM audit WHERE time < ?", before)
        self.rows("DELETE FROM exporters WHERE heard < ?", before)
        self.rows("DELETE FROM baselines WHERE saved < ?", before)
        self.rows(
            """DELETE FROM incidents WHERE is_open = 0 AND (start < ?1 AND end < ?1 OR start <= (
                SELECT start FROM incidents WHERE is_open = 0 ORDER BY start DESC LIMIT 1 OFFSET ?2
            ))""",
            before,
            self._most,
        )
        self.rows(
            "DELETE FROM lessons WHERE is_attack ISNULL "
            "AND incident NOT IN (SELECT id FROM incidents)"
        )
