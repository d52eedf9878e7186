"""The database's schema, as numbered steps. A new database takes them all.

A released step never changes, and uses no type or constant of the rest of the program, since those
will. Times are seconds since 1970, and bodies are JSON.
"""

import io
import json
import sqlite3
import zlib
from collections.abc import Callable
from typing import Any

APPLICATION_ID = int.from_bytes(b"SRGW")
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, SyntaxError)


def _version_1(database: sqlite3.Connection) -> None:
    for statement in (
        """CREATE TABLE incidents (
            id TEXT PRIMARY KEY, target TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
            is_open INTEGER NOT NULL, absorbed_by TEXT, body TEXT NOT NULL, timeline TEXT NOT NULL
        )""",
        "CREATE INDEX incidents_in_order ON incidents (is_open, start)",
        "CREATE TABLE lessons (incident TEXT PRIMARY KEY, is_attack INTEGER, npz BLOB)",
        """CREATE TABLE outbox (
            key TEXT NOT NULL, receiver TEXT NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (key, receiver)
        )""",
        """CREATE TABLE exporters (
            address TEXT PRIMARY KEY, heard REAL NOT NULL, body TEXT NOT NULL
        )""",
        "CREATE TABLE baselines (saved REAL NOT NULL, npy BLOB NOT NULL)",
        "CREATE TABLE enforcement (body TEXT NOT NULL)",
        """CREATE TABLE audit (
            time REAL NOT NULL, action TEXT NOT NULL, by TEXT NOT NULL,
            rule TEXT NOT NULL, incident TEXT NOT NULL, text TEXT NOT NULL
        )""",
        "CREATE INDEX audit_in_order ON audit (time)",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ):
        database.execute(statement)


def _version_2(database: sqlite3.Connection) -> None:
    """Whatever was known by its position gets a name, and networks are watched in slices."""
    database.execute("ALTER TABLE lessons RENAME TO marks")
    for (body,) in database.execute("SELECT body FROM enforcement").fetchall():
        state, backends = json.loads(body)
        named = json.dumps({"state": state, "backends": backends})
        database.execute("UPDATE enforcement SET body = ?", [named])
    for (npy,) in database.execute("SELECT npy FROM baselines").fetchall():
        try:
            database.execute("UPDATE baselines SET npy = ?", [_baselines_of_version_2(npy)])
        except _DAMAGE:  # they are learned again in a minute, and must not lock away the rest
            database.execute("DELETE FROM baselines")


def _baselines_of_version_2(npy: bytes) -> bytes:
    import numpy as np

    classes = "answer tcp_syn tcp_synack tcp_reset tcp_session tcp_stray udp_reflected udp_other"
    classes += " later_fragment icmp_error icmp_other other"
    network_level, slices = 2, 16
    old: Any = np.load(io.BytesIO(npy), allow_pickle=False)
    copies = np.where(old["level"] == network_level, slices, 1)
    old, shares = np.repeat(old, copies), np.repeat(1 / copies, copies)

    renamed = {"history_seconds": "baseline_seconds", "uses": "service_profile"}
    by_class = {"normal_pps": "baseline_pps", "normal_flow_rate": "baseline_flow_rate"}
    kept = {name: renamed.get(name, name) for name in old.dtype.names if name not in by_class}
    columns = [(new_name, old.dtype[name]) for name, new_name in kept.items()]
    columns += [(name, [(each, "<f4") for each in classes.split()]) for name in by_class.values()]
    new = np.zeros(len(old), [*columns, ("network_slice", "u1")])
    for name, new_name in kept.items():
        new[new_name] = old[name]
    for name, new_name in by_class.items():
        for position, each in enumerate(classes.split()):
            new[new_name][each] = old[name][:, position] * shares
    new["last_pps"] *= shares
    new["network_slice"] = np.arange(len(old)) - np.repeat(np.cumsum(copies) - copies, copies)
    np.save(saved := io.BytesIO(), new, allow_pickle=False)
    return saved.getvalue()


def _version_3(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE long_baselines (npz BLOB NOT NULL)")


def _version_4(database: sqlite3.Connection) -> None:
    """Addresses are 32 hexadecimal digits. The store derives the facts from the incidents."""
    database.create_function("packed", 1, zlib.compress)
    for statement in (
        "UPDATE baselines SET npy = packed(npy)",
        "UPDATE incidents SET timeline = packed(CAST(timeline AS BLOB))",
        """CREATE TABLE incident_facts (
            id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
            severity INTEGER NOT NULL, target_first TEXT NOT NULL, target_last TEXT NOT NULL,
            own_first TEXT, own_last TEXT, vectors TEXT NOT NULL, words TEXT NOT NULL
        )""",
        "CREATE INDEX facts_in_order ON incident_facts (is_open, start)",
        "CREATE INDEX facts_by_owner ON incident_facts (own_first)",
        """CREATE INDEX facts_of_prefixes ON incident_facts (own_first, own_last)
            WHERE own_first < own_last""",
        "CREATE INDEX marks_by_verdict ON marks (is_attack, incident)",
        "CREATE INDEX audit_by_incident ON audit (incident)",
        "CREATE TABLE sources (incident TEXT PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE customers (prefix TEXT PRIMARY KEY, name TEXT NOT NULL)",
        """CREATE TABLE silences (
            id TEXT PRIMARY KEY, target TEXT, vector TEXT, reason TEXT NOT NULL,
            by TEXT NOT NULL, until REAL NOT NULL
        )""",
    ):
        database.execute(statement)


STEPS: list[Callable[[sqlite3.Connection], None]] = [_version_1, _version_2, _version_3, _version_4]


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection) -> None:
    """To the latest version, or, if anything fails, not at all."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        for step in STEPS[version_of(database) :]:
            try:
                step(database)
            except _DAMAGE as error:
                raise sqlite3.DatabaseError(f"what it holds is damaged: {error}") from error
        database.execute(f"PRAGMA user_version = {len(STEPS)}")
