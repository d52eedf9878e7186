"""The state database."""

import io
import json
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter

from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident
from surgewatch.daemon.storage import migrations
from surgewatch.daemon.storage.lock import locked

if TYPE_CHECKING:
    from surgewatch.core.baseline import Baselines, LongBaselines
    from surgewatch.core.jit import Records

log = logging.getLogger(__name__)

FILE_NAME = "surgewatch.sqlite"
MOST_INCIDENTS = 100_000
_MOST_IN_MEMORY = 5000
Access = Literal["read", "write", "own"]
"""Only the service, which holds the folder's lock, owns the database and may create it."""
_INCIDENT = TypeAdapter(Incident)


@dataclass(frozen=True)
class StoredIncident:
    incident: Incident
    is_open: bool
    absorbed_by: str | None = None
    is_attack: bool | None = None
    """As someone has marked it."""
    is_interrupted: bool = False

    def body(self) -> str:
        """While it is open, its rules may still be applied, and so keep whom they spare."""
        fields = self.incident.as_dict() | {"interrupted": self.is_interrupted}
        if self.is_open:
            fields["rules"] = [asdict(rule) for rule in self.incident.rules]
        return json.dumps(fields)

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

    def __init__(self, folder: Path | None, access: Access = "own") -> None:
        self._lock = RLock()
        self._most = MOST_INCIDENTS if folder else _MOST_IN_MEMORY
        self.path = folder / FILE_NAME if folder else None
        if self.path and access != "own" and not self.path.exists():
            raise InputError(f"{folder}: no state of 'surgewatch watch' is kept here")
        try:
            self._db = sqlite3.connect(self.path or ":memory:", timeout=1, check_same_thread=False)
        except sqlite3.Error as error:
            raise InputError(f"{self.path}: cannot be opened ({error})") from error
        try:
            self._check_schema(access)
        except BaseException as error:
            self._db.close()
            if isinstance(error, sqlite3.Error):
                raise InputError(f"{self.path}: cannot be opened ({error})") from error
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
        # A commit then outlasts the process without waiting for the disk.
        self._db.execute("PRAGMA synchronous = NORMAL")

    def _migrate(self, access: Access) -> None:
        """An older release may be running on the file, so only the lock's holder changes it."""
        if access == "read":
            with closing(self._db) as original:
                self._db = sqlite3.connect("", check_same_thread=False)  # a temporary file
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
        rows = (
            (
                (incident := each.incident).id,
                incident.target,
                incident.start.timestamp(),
                incident.end.timestamp(),
                each.is_open,
                each.absorbed_by,
                each.body(),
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

    def interrupted_incidents(self, since: float) -> list[Incident]:
        """Those that were ended by a stop of the service."""
        stopped = self._incidents("is_open = 0 AND end > ?", since)
        return [each.incident for each in stopped if each.is_interrupted]

    def false_incidents(self) -> list[Incident]:
        marked = self._incidents("id IN (SELECT incident FROM marks WHERE is_attack = 0)")
        return [each.incident for each in marked]

    def _incidents(self, condition: str, *values: object) -> list[StoredIncident]:
        query = "SELECT body, timeline, is_open, absorbed_by, is_attack FROM incidents "
        query += f"LEFT JOIN marks ON incident = id WHERE {condition}"
        return [
            StoredIncident(
                _INCIDENT.validate_python(
                    (fields := json.loads(body)) | {"timeline": json.loads(timeline)}
                ),
                bool(is_open),
                absorbed_by,
                None if is_attack is None else bool(is_attack),
                fields.get("interrupted", False),
            )
            for body, timeline, is_open, absorbed_by, is_attack in self.rows(query, *values)
        ]

    def put_windows(self, incident: str, windows: Records) -> None:
        import numpy as np

        np.savez_compressed(npz := io.BytesIO(), windows=windows)
        change = "ON CONFLICT DO UPDATE SET npz = excluded.npz"
        self.rows(f"INSERT INTO marks VALUES (?, NULL, ?) {change}", incident, npz.getvalue())

    def mark(self, incident: str, is_attack: bool) -> None:
        if not self.incident(incident):
            raise InputError(f"there is no incident '{incident}'")
        change = "ON CONFLICT DO UPDATE SET is_attack = excluded.is_attack"
        self.rows(f"INSERT INTO marks VALUES (?, ?, NULL) {change}", incident, is_attack)

    def marked_windows(self) -> list[tuple[Records | None, bool]]:
        import numpy as np

        rows = self.rows("SELECT npz, is_attack FROM marks WHERE is_attack NOTNULL")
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

    def put_baselines(self, baselines: Baselines) -> None:
        import numpy as np

        np.save(npy := io.BytesIO(), baselines, allow_pickle=False)
        self.rows("DELETE FROM baselines")
        self.rows("INSERT INTO baselines VALUES (?, ?)", time.time(), npy.getvalue())

    def baselines(self) -> Baselines | None:
        """With the columns of this release, whichever they were saved with."""
        import numpy as np
        from numpy.lib.recfunctions import require_fields

        from surgewatch.core.baseline import BASELINE

        for (npy,) in self.rows("SELECT npy FROM baselines"):
            return np.asarray(
                require_fields(np.load(io.BytesIO(npy), allow_pickle=False), BASELINE)
            )
        return None

    def put_long_baselines(self, baselines: LongBaselines) -> None:
        from surgewatch.daemon.storage.long_baselines import packed

        self.rows("DELETE FROM long_baselines")
        self.rows("INSERT INTO long_baselines VALUES (?)", packed(baselines))

    def long_baselines(self) -> LongBaselines | None:
        from surgewatch.daemon.storage.long_baselines import DAMAGE, unpacked

        for (content,) in self.rows("SELECT npz FROM long_baselines"):
            try:
                return unpacked(content)
            except DAMAGE:
                log.warning("%s: the long baselines are damaged, and are learned anew.", self.path)
        return None

    def last_alive(self) -> float:
        """When the service last saved its baselines, or 0."""
        return float(self.rows("SELECT coalesce(max(saved), 0) FROM baselines")[0][0])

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
            "DELETE FROM marks WHERE is_attack ISNULL "
            "AND incident NOT IN (SELECT id FROM incidents)"
        )
