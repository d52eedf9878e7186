"""The state database."""

import io
import json
import logging
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import astuple, replace
from itertools import batched
from pathlib import Path
from threading import RLock
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, Literal

from surgewatch.core.addresses import parsed, text_of
from surgewatch.core.customers import Customers
from surgewatch.core.errors import InputError, NotFoundError
from surgewatch.core.incident import Incident
from surgewatch.daemon.alerts.messages import Message
from surgewatch.daemon.private_files import make_private
from surgewatch.daemon.silences import Silence
from surgewatch.daemon.storage import migrations
from surgewatch.daemon.storage.incident_filter import IncidentFilter, facts_of
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.stored_incident import DAMAGE, Source, StoredIncident

if TYPE_CHECKING:
    from surgewatch.core.baseline import Baselines, LongBaselines
    from surgewatch.core.jit import Records

log = logging.getLogger(__name__)

FILE_NAME = "surgewatch.sqlite"
MOST_INCIDENTS = 100_000
_MOST_IN_MEMORY = 5000
_MOST_WITH_DETAILS = 10_000
"""Only the newest keep their sources, and unless they are marked, their windows for `adapt`."""
Access = Literal["read", "write", "own"]
"""Only the service, which holds the folder's lock, owns the database and may create it."""


@contextmanager
def readable(folder: Path | None, file_name: str = FILE_NAME) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{folder}: the database cannot be read ({error}); move {file_name} away to start anew"
        ) from None


class Store:
    """Threads may share it. Without a folder it lives in memory."""

    def __init__(self, folder: Path | None, access: Access = "own") -> None:
        self._lock = RLock()
        self._damaged: set[str] = set()
        self.customers = Customers({})
        self._most = MOST_INCIDENTS if folder else _MOST_IN_MEMORY
        self.path = folder / FILE_NAME if folder else None
        if self.path and access != "own" and not self.path.exists():
            raise InputError(f"{folder}: no state of 'surgewatch watch' is kept here")
        try:
            if self.path and access == "own":
                make_private(self.path)
            self._db = sqlite3.connect(self.path or ":memory:", timeout=1, check_same_thread=False)
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{self.path}: cannot be opened ({error})") from error
        try:
            self._db.text_factory = lambda text: text.decode(errors="replace")
            self._check_schema(access)
            with self.unless_damaged("the list of customers"):
                rows = self.rows("SELECT prefix, name FROM customers ORDER BY rowid")
                self.customers = Customers({parsed(prefix): name for prefix, name in rows})
        except BaseException as error:
            self._db.close()
            if isinstance(error, sqlite3.OperationalError):
                raise InputError(f"{self.path}: cannot be opened ({error})") from error
            with readable(folder):
                raise

    def _check_schema(self, access: Access) -> None:
        version = migrations.version_of(self._db)
        ((application,),) = self.rows("PRAGMA application_id")
        ((tables,),) = self.rows("SELECT count(*) FROM sqlite_master")
        if (tables or access != "own") and application != migrations.APPLICATION_ID:
            raise InputError(f"{self.path}: not a surgewatch database")
        if version > len(migrations.STEPS):
            raise InputError(f"{self.path}: schema version {version} needs a newer surgewatch")
        if not tables:
            self._db.execute("PRAGMA journal_mode = WAL")
        if version < len(migrations.STEPS):
            self._migrate(access)
        if version < len(migrations.STEPS) or access == "own":
            self._complete_facts()
        # A commit then outlasts the process without waiting for the disk.
        self._db.execute("PRAGMA synchronous = NORMAL")

    def _migrate(self, access: Access) -> None:
        """An older release may be running on the file, so only the lock's holder changes it."""
        if access == "read":
            with closing(self._db) as original:
                self._db = sqlite3.connect("", check_same_thread=False)  # a temporary file
                self._db.text_factory = original.text_factory
                original.backup(self._db)
        with locked(self.path.parent) if self.path and access == "write" else nullcontext():
            migrations.migrate(self._db)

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
        incidents = list(incidents)
        rows = (each.row() for each in incidents)
        self._db.executemany("REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._put_facts(incidents)

    def _put_facts(self, incidents: list[StoredIncident]) -> None:
        statement = f"REPLACE INTO incident_facts VALUES ({', '.join('?' * 11)})"
        self._db.executemany(statement, map(facts_of, incidents))

    def _complete_facts(self) -> None:
        """A little at a time, as 100,000 incidents would fill the memory."""
        lacking = self.rows("SELECT id FROM incidents EXCEPT SELECT id FROM incident_facts")
        with self._db:
            for some in batched((name for (name,) in lacking), 1000, strict=False):
                self._put_facts(self._named(some))

    def find(
        self, wanted: IncidentFilter, limit: int, offset: int = 0, worst_first: bool = False
    ) -> list[StoredIncident]:
        """The open ones first, and then the newest."""
        if not (1 <= limit < 1 << 31 and 0 <= offset < 1 << 31):
            raise InputError("the limit must be at least 1, and the offset at least 0")
        condition, values = wanted.condition(self.customers, time.time())
        order = "is_open DESC, " + "is_open * severity DESC, " * worst_first + "start DESC"
        query = f"SELECT id FROM incident_facts WHERE {condition} ORDER BY {order} "
        with self._lock:
            rows = self._db.execute(f"{query} LIMIT {offset:d}, {limit:d}", values).fetchall()
        return self._named([name for (name,) in rows])

    def count(self, wanted: IncidentFilter) -> int:
        condition, values = wanted.condition(self.customers, time.time())
        with self._lock:
            query = f"SELECT count(*) FROM incident_facts WHERE {condition}"
            return int(self._db.execute(query, values).fetchone()[0])

    def incident(self, name: str) -> StoredIncident | None:
        return next(iter(self._named([name])), None)

    def _named(self, names: Sequence[str]) -> list[StoredIncident]:
        found = self._incidents("id IN (SELECT value FROM json_each(?))", json.dumps(names))
        by_name = {each.incident.id: each for each in found}
        return [by_name[name] for name in names if name in by_name]

    def interrupted_incidents(self, since: float) -> list[Incident]:
        """Those that were ended by a stop of the service."""
        recent = "SELECT id FROM incident_facts WHERE NOT is_open AND end > ?"
        stopped = self._incidents(f"id IN ({recent})", since)
        return [each.incident for each in stopped if each.is_interrupted]

    def false_incidents(self) -> list[Incident]:
        marked = self._incidents("id IN (SELECT incident FROM marks WHERE is_attack = 0)")
        return [each.incident for each in marked]

    def _incidents(self, condition: str, *values: object) -> list[StoredIncident]:
        query = "SELECT id, CAST(body AS BLOB), timeline, is_open, absorbed_by, is_attack "
        query += f"FROM incidents LEFT JOIN marks ON incident = id WHERE {condition}"
        found = []
        for name, *row in self.rows(query, *values):
            with self.unless_damaged(f"incident {name}"):
                stored = StoredIncident.of_row(*row)
                found.append(replace(stored, customers=self.customers.of(stored.incident)))
        return found

    @contextmanager
    def unless_damaged(self, what: str) -> Iterator[None]:
        """One damaged value must not lock away the rest."""
        try:
            yield
        except (*DAMAGE, EOFError, SyntaxError, TokenError, InputError):
            if what not in self._damaged:
                self._damaged.add(what)
                log.warning("%s: %s is damaged, and is left out.", self.path, what)

    def put_customers(self, customers: Customers) -> None:
        self.customers = customers
        self.rows("DELETE FROM customers")
        rows = [(str(each), name) for name, own in customers.prefixes.items() for each in own]
        self._db.executemany("INSERT INTO customers VALUES (?, ?)", rows)

    def put_sources(self, incident: str, sources: list[Source]) -> None:
        body = zlib.compress(json.dumps(sources).encode())
        self.rows("REPLACE INTO sources VALUES (?, ?)", incident, body)

    def sources(self, incident: str) -> list[Source] | None:
        for (body,) in self.rows("SELECT body FROM sources WHERE incident = ?", incident):
            with self.unless_damaged(f"the list of sources of {incident}"):
                return [Source(*each) for each in json.loads(zlib.decompress(body))]
        return None

    def put_silence(self, silence: Silence) -> None:
        self.rows("REPLACE INTO silences VALUES (?, ?, ?, ?, ?, ?)", *astuple(silence))

    def delete_silence(self, name: str) -> None:
        self.rows("DELETE FROM silences WHERE id = ?", name)

    def silences(self, now: float) -> list[Silence]:
        rows = self.rows("SELECT * FROM silences WHERE until > ? ORDER BY until", now)
        return [Silence(*row) for row in rows]

    def put_windows(self, incident: str, windows: Records) -> None:
        import numpy as np

        np.savez_compressed(npz := io.BytesIO(), windows=windows)
        change = "ON CONFLICT DO UPDATE SET npz = excluded.npz"
        self.rows(f"INSERT INTO marks VALUES (?, NULL, ?) {change}", incident, npz.getvalue())

    def mark(self, incident: str, is_attack: bool) -> StoredIncident:
        if not (stored := self.incident(incident)):
            raise NotFoundError(f"there is no incident '{incident}'")
        change = "ON CONFLICT DO UPDATE SET is_attack = excluded.is_attack"
        self.rows(f"INSERT INTO marks VALUES (?, ?, NULL) {change}", incident, is_attack)
        return stored

    def unmark(self, incident: str) -> None:
        self.rows("UPDATE marks SET is_attack = NULL WHERE incident = ?", incident)

    def marked_windows(self) -> list[tuple[Records | None, bool]]:
        import numpy as np

        rows = self.rows("SELECT npz, is_attack FROM marks WHERE is_attack NOTNULL")
        return [(npz and np.load(io.BytesIO(npz))["windows"], bool(mark)) for npz, mark in rows]

    def put_alert(self, receiver: str, key: str, body: dict[str, Any]) -> None:
        self.rows("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?)", key, receiver, json.dumps(body))

    def delete_alert(self, receiver: str, key: str) -> None:
        self.rows("DELETE FROM outbox WHERE key = ? AND receiver = ?", key, receiver)

    def alerts(self) -> list[tuple[str, Message]]:
        found = []
        for receiver, body in self.rows("SELECT receiver, body FROM outbox ORDER BY rowid"):
            with self.unless_damaged("an alert"):
                found.append((receiver, Message(**json.loads(body))))
        return found

    def put_exporter(self, address: str, heard_ns: int, body: dict[str, Any]) -> None:
        self.rows(
            "REPLACE INTO exporters VALUES (?, ?, ?)", address, heard_ns / 1e9, json.dumps(body)
        )

    def note_heard(self, address: str, heard_ns: int) -> None:
        self.rows("UPDATE exporters SET heard = ? WHERE address = ?", heard_ns / 1e9, address)

    def exporters(self) -> list[tuple[str, float, dict[str, Any]]]:
        found = []
        for address, heard, body in self.rows("SELECT * FROM exporters ORDER BY heard DESC"):
            with self.unless_damaged(f"what is known of exporter {address}"):
                found.append((text_of(parsed(address)), float(heard), json.loads(body)))
        return found

    def put_baselines(self, baselines: Baselines) -> None:
        import numpy as np

        np.save(npy := io.BytesIO(), baselines, allow_pickle=False)
        checked = zlib.compress(npy.getbuffer(), level=0)  # for its checksum
        self.rows("DELETE FROM baselines")
        self.rows("INSERT INTO baselines VALUES (?, ?)", time.time(), checked)

    def baselines(self) -> Baselines | None:
        """With the columns of this release, whichever they were saved with."""
        import numpy as np
        from numpy.lib.recfunctions import require_fields

        from surgewatch.core.baseline import BASELINE

        for (npy,) in self.rows("SELECT npy FROM baselines"):
            with self.unless_damaged("the table of baselines"):
                kept = np.load(io.BytesIO(zlib.decompress(npy)), allow_pickle=False)
                return np.asarray(require_fields(kept, BASELINE))
        return None

    def put_long_baselines(self, baselines: LongBaselines) -> None:
        from surgewatch.daemon.storage.long_baselines import packed

        self.rows("DELETE FROM long_baselines")
        self.rows("INSERT INTO long_baselines VALUES (?)", packed(baselines))

    def long_baselines(self) -> LongBaselines | None:
        from surgewatch.daemon.storage import long_baselines

        for (content,) in self.rows("SELECT npz FROM long_baselines"):
            try:
                return long_baselines.unpacked(content)
            except long_baselines.DAMAGE:
                log.warning("%s: the long baselines are damaged, and are learned anew.", self.path)
        return None

    def last_alive(self) -> float:
        """When the service last saved its baselines, or 0."""
        return float(self.rows("SELECT coalesce(max(saved), 0) FROM baselines")[0][0])

    def put_enforcement(self, body: str, audit_entries: Iterable[tuple[Any, ...]]) -> None:
        self.rows("DELETE FROM enforcement")
        self.rows("INSERT INTO enforcement VALUES (?)", body)
        self.add_audit(audit_entries)

    def add_audit(self, audit_entries: Iterable[tuple[Any, ...]]) -> None:
        self._db.executemany("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)", audit_entries)

    def enforcement(self) -> str | None:
        return next((body for (body,) in self.rows("SELECT body FROM enforcement")), None)

    def audit(self, limit: int, incident: str | None = None) -> list[Any]:
        """The latest entries, oldest first."""
        if incident:
            query = "SELECT * FROM audit WHERE incident = ? ORDER BY rowid DESC LIMIT ?"
            return self.rows(query, incident, limit)[::-1]
        return self.rows("SELECT * FROM audit ORDER BY rowid DESC LIMIT ?", limit)[::-1]

    def forget(self, before: float) -> None:
        self.rows("DELETE FROM audit WHERE time < ?", before)
        self.rows("DELETE FROM exporters WHERE heard < ?", before)
        self.rows("DELETE FROM baselines WHERE saved < ?", before)
        self.rows("DELETE FROM silences WHERE until < ?", time.time())
        expired = "SELECT id FROM incident_facts WHERE is_open = 0 AND start < ?1 AND end < ?1"
        gone = [name for (name,) in self.rows(expired, before)] + self._beyond(self._most)
        among = "IN (SELECT value FROM json_each(?))"
        for table in ("incidents", "incident_facts"):
            self.rows(f"DELETE FROM {table} WHERE id {among}", json.dumps(gone))
        newest = "SELECT id FROM incident_facts ORDER BY is_open DESC, start DESC LIMIT ?"
        self.rows(f"DELETE FROM sources WHERE incident NOT IN ({newest})", _MOST_WITH_DETAILS)
        self.rows(
            f"DELETE FROM marks WHERE is_attack ISNULL AND incident NOT IN ({newest})",
            _MOST_WITH_DETAILS,
        )

    def _beyond(self, most: int) -> list[str]:
        query = "SELECT id FROM incident_facts WHERE is_open = 0 ORDER BY start DESC LIMIT ?, -1"
        return [name for (name,) in self.rows(query, most)]
