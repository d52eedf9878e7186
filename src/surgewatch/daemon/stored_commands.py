"""Marks and silences: the commands that only change the state database. Each is audited."""

import sqlite3
import time
from dataclasses import astuple

from surgewatch.core.errors import InputError
from surgewatch.core.wording import duration
from surgewatch.daemon.commands import MarkRequest, SilenceRequest, StoredCommand
from surgewatch.daemon.silences import MOST_SILENCES
from surgewatch.daemon.storage.store import Store
from surgewatch.mitigation.managed import AuditEntry


def carry_out(command: StoredCommand, store: Store, by: str) -> str:
    """Returns what was done."""
    try:
        with store.transaction():
            entry = _changed(command, store, by, time.time())
            store.add_audit([astuple(entry)])
    except sqlite3.Error as error:
        raise InputError(f"nothing was changed, as the state cannot be saved ({error})") from None
    return entry.text


def _changed(command: StoredCommand, store: Store, by: str, now: float) -> AuditEntry:
    if isinstance(command, MarkRequest):
        name = command.incident
        target = store.mark(name, command.is_attack).incident.target
        what = "a real attack" if command.is_attack else "a false alarm"
        text = f"Incident {name} on {target} is marked as {what}."
        return AuditEntry(now, "marked", by, incident=name, text=text)
    silences = {each.id: each for each in store.silences(now)}
    if isinstance(command, SilenceRequest):
        silence = command.silence.made(by, now)
        if len(silences.keys() - {silence.id}) >= MOST_SILENCES:
            raise InputError(f"there may be {MOST_SILENCES:,} silences at most")
        store.put_silence(silence)
        length = duration(command.silence.seconds)
        text = f"Silence {silence.id} covers {silence.subject} for {length}: {silence.reason}"
        return AuditEntry(now, "silenced", by, text=text)
    if command.silence not in silences:
        raise InputError(f"no silence '{command.silence}' is in force")
    store.delete_silence(command.silence)
    text = f"Silence {command.silence} of {silences[command.silence].subject} has ended."
    return AuditEntry(now, "unsilenced", by, text=text)
