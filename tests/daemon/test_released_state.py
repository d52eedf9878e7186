"""What release 0.1.0 stored opens whole."""

import io
import json
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured

import surgewatch
from surgewatch.api.own_inputs import marked_windows
from surgewatch.core import baseline
from surgewatch.core.remarks import Remarks
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.daemon.storage import migrations
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.store import FILE_NAME, Store
from tests.builders import RELEASED
from tests.export_builders import RECORD, data, message
from tests.live import amplification, eventually, send
from tests.packet_builders import SERVER

GAINED = {"peak_seconds", "ranges", "start_margin_seconds", "top_source_prefixes"}
GAINED |= {"trigger", "direction", "origin", "service_down", "mitigation"}
GAINED |= {"tool", "spared_sources", "is_outbound"}
GAINED |= {"state", "problem", "dropped_packets", "dropped_bytes"}
GAINED |= {"top_source_networks", "top_source_countries", "customers"}
GAINED |= {"interrupted", "feed_lost", "silenced"}
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture
def state(tmp_path, monkeypatch):
    """A copy, a minute after it was stored."""
    shutil.copytree(RELEASED / "state", tmp_path / "state")
    monkeypatch.chdir(tmp_path)
    real_time, stored = time.time, datetime.fromisoformat(EXPECTED["audit"][-1]["time"])
    behind = real_time() - stored.timestamp() - 60
    monkeypatch.setattr(time, "time", lambda: real_time() - behind)
    return tmp_path / "state"


def contents(state):
    """Without the fields that incidents and rules have gained since."""
    found = {
        "incidents": [each.as_dict() for each in surgewatch.incidents(state)],
        "rules": surgewatch.Rules(state).entries(),
        "audit": surgewatch.Rules(state).audit(),
    }
    return json.loads(json.dumps(found), object_hook=as_released)


def as_released(fields):
    return {name: fields[name] for name in fields.keys() - GAINED}


def query(state, text):
    with closing(sqlite3.connect(state / FILE_NAME)) as database, database:
        return database.execute(text).fetchall()


def test_reading_gives_everything_and_leaves_the_file_as_it_is(state):
    assert contents(state) == EXPECTED
    assert (state / FILE_NAME).read_bytes() == (RELEASED / "state" / FILE_NAME).read_bytes()


def test_migrating_keeps_everything_and_gives_the_schema_of_a_new_database(state, tmp_path):
    Store(state).close()
    assert contents(state) == EXPECTED
    assert set(marked_windows(state, Remarks()).labels[:, 0]) == {0, 1}
    Store(tmp_path).close()
    columns = (
        "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, 2"
    )
    for text in (columns, "PRAGMA user_version"):
        assert query(state, text) == query(tmp_path, text)
    assert query(state, "PRAGMA user_version") == [(len(migrations.STEPS),)]


def test_the_baselines_keep_their_rates_and_services(state):
    old = np.load(io.BytesIO(query(state, "SELECT npy FROM baselines")[0][0]))
    with closing(Store(state)) as store:
        new = store.baselines()
    rates = structured_to_unstructured(new["baseline_pps"])
    assert old["normal_pps"].max() > 1000
    for level in range(3):
        before, after = old["level"] == level, new["level"] == level
        assert rates[after].sum(axis=0) == pytest.approx(old["normal_pps"][before].sum(axis=0))
    is_host = old["level"] == 0
    assert new[new["level"] == 0]["service_profile"].tolist() == old[is_host]["uses"].tolist()


def test_a_networks_baseline_is_shared_among_its_slices(state):
    old = np.load(io.BytesIO(query(state, "SELECT npy FROM baselines")[0][0]))[:1].copy()
    old["level"], old["normal_pps"][0, TrafficClass.UDP_OTHER] = 2, 3200
    np.save(npy := io.BytesIO(), old)
    query(state, f"UPDATE baselines SET npy = x'{npy.getvalue().hex()}'")
    with closing(Store(state)) as store:
        slices = store.baselines()
    assert slices["network_slice"].tolist() == list(range(16))
    assert set(slices["baseline_pps"]["udp_other"]) == {200}


def test_baselines_survive_new_columns_and_a_new_traffic_class(state, monkeypatch):
    with closing(Store(state)) as store:
        before = store.baselines()
        fields = {name: before.dtype[name] for name in before.dtype.names}
        fields["baseline_pps"] = np.dtype([("gre", "f4"), *fields["baseline_pps"].descr])
        monkeypatch.setattr(baseline, "BASELINE", np.dtype([("bps", "f8"), *fields.items()]))
        after = store.baselines()
    assert not after["bps"].any()
    assert not after["baseline_pps"]["gre"].any()
    assert after["low"].tolist() == before["low"].tolist()
    assert after["baseline_pps"]["tcp_stray"].max() == before["baseline_pps"]["tcp_stray"].max() > 0


def test_the_service_goes_on_with_its_rules_templates_baselines_and_incident(state, watching):
    watched = watching((RELEASED / "surgewatch.toml").read_text())
    assert contents(state)["rules"] == EXPECTED["rules"]
    routes = Path("routes").read_text()
    assert all(f"destination {rule['target']}/32" in routes for rule in EXPECTED["rules"])

    send(watched.port, message(data(RECORD)))
    (exporter,) = eventually(
        lambda: watched.service.status.records and watched.service.status.exporters
    )
    assert (exporter.name, exporter.records, exporter.faults) == ("edge", 1, {})
    (left_open,) = (each for each in EXPECTED["incidents"] if each["open"])
    with amplification(watched.port, victim=left_open["target"]):
        assert watched.event("update").incident.id == left_open["id"]
    with closing(Store(state, "read")) as store:
        watched.stop()
        kept = store.baselines()
    download = kept[(kept["low"] & 0xFF == int(SERVER.split(".")[-1])) & (kept["level"] == 0)]
    # It has faded for as long as the service took to start. Nothing sent here comes near it.
    assert download["baseline_pps"]["tcp_stray"] > 100


def test_marking_migrates_unless_the_older_service_still_runs(state):
    name = EXPECTED["incidents"][0]["id"]
    with locked(state), pytest.raises(surgewatch.InputError, match="another 'surgewatch watch'"):
        surgewatch.incidents(state, name, mark=True)
    assert query(state, "PRAGMA user_version") == [(1,)]
    surgewatch.incidents(state, name, mark=True)
    assert surgewatch.incidents(state, name)[0].is_attack


def test_damaged_baselines_cost_nothing_else(state):
    query(state, "UPDATE baselines SET npy = substr(npy, 1, 1500)")
    assert contents(state) == EXPECTED


def test_a_migration_that_fails_changes_nothing(state):
    query(state, "UPDATE enforcement SET body = '[{'")
    with pytest.raises(surgewatch.InputError, match="damaged"):
        Store(state)
    assert query(state, "PRAGMA user_version") == [(1,)]
    assert len(query(state, "SELECT * FROM lessons")) == 3
