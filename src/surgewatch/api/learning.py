"""`detect` with a state folder: past traffic fills the long baselines that `watch` goes on from."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from surgewatch.core.baseline import LongBaselines
from surgewatch.core.customers import Customers
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.store import Store, readable
from surgewatch.daemon.storage.stored_incident import StoredIncident
from surgewatch.detection.clock import Clock
from surgewatch.detection.long_baselines import MINUTE_NS
from surgewatch.detector import Detector
from surgewatch.inputs.summary import InputSummary

_DAY_NS = 1440 * MINUTE_NS
"""A wrong time zone explains less."""


def kept_in(
    folder: Path,
    detector: Detector,
    incidents: Iterator[Incident],
    summary: InputSummary,
    customers: Customers | None,
) -> Iterator[Incident]:
    """Passes the incidents on. The folder changes only once the whole input has been read."""
    with readable(folder), locked(folder), closing(Store(folder)) as store:
        if (kept := store.long_baselines()) is not None:
            detector.restore_long(kept)
        detector.excuse(store.false_incidents())
        found = []
        for incident in incidents:
            found.append(StoredIncident(incident, is_open=False))
            yield incident
        if obstacle := _obstacle(kept, detector.clock):
            summary.remark(f"Nothing was learned, since {obstacle}.")
        try:
            with store.transaction():
                store.put_incidents(found)
                if customers:
                    store.put_customers(customers)
                if not obstacle:
                    store.put_long_baselines(detector.long_baselines())
        except sqlite3.Error as error:
            raise InputError(f"{folder}: the state cannot be saved ({error})") from None


def _obstacle(kept: LongBaselines | None, clock: Clock) -> str:
    """Long baselines fade as time passes, so they cannot be taken back in it."""
    last_ns = clock.now_ns - clock.offset_ns
    if last_ns > time.time_ns() + _DAY_NS:  # no input could follow it until then
        return "the input's time lies in the future"
    latest_minute = 0 if kept is None else kept["last_minute"].max(initial=0)
    if clock.restarts.count or last_ns // MINUTE_NS + 1 < latest_minute:
        return "time runs back: give the oldest files first"
    return ""
