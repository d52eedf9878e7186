"""State folders with made-up incidents."""

import time
from contextlib import closing
from dataclasses import replace

from surgewatch.config import Settings
from surgewatch.daemon.storage.store import Store
from surgewatch.daemon.storage.stored_incident import StoredIncident
from tests.traffic_builders import an_incident


def stored(name, seconds_ago=0, is_open=False, **changes):
    incident = an_incident()
    shift = time.time() - seconds_ago - incident.end.timestamp()
    return StoredIncident(replace(incident.shifted(int(shift * 1e9)), id=name, **changes), is_open)


def fill(folder, incidents, **settings):
    folder.mkdir(exist_ok=True)
    with closing(Store(folder)) as store, store.transaction():
        store.put_incidents(incidents)
        store.put_customers(Settings(**settings).ownership)
    return folder
