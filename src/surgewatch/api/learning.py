"""`detect` with a state folder: past traffic fills the long baselines that `watch` goes on from."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.store import Store, StoredIncident, readable
from surgewatch.detector import Detector


def kept_in(folder: Path, detector: Detector, incidents: Iterator[Incident]) -> Iterator[Incident]:
    """Passes the incidents on. The folder changes only once the whole input has been read."""
    with readable(folder), locked(folder), closing(Store(folder)) as store:
        if (kept := store.long_baselines()) is not None:
            detector.restore_long(kept)
        detector.excuse(store.false_incidents())
        found = []
        for incident in incidents:
            found.append(StoredIncident(incident, is_open=False))
            yield incident
        try:
            with store.transaction():
                store.put_incidents(found)
                store.put_long_baselines(detector.long_baselines())
        except sqlite3.Error as error:
            raise InputError(f"{folder}: the state cannot be saved ({error})") from None
