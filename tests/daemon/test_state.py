import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import requests

import surgewatch
from surgewatch.core.incident import Event
from surgewatch.daemon.announced import AnnouncedIncidents
from surgewatch.daemon.storage.store import FILE_NAME, Store
from surgewatch.daemon.storage.stored_incident import StoredIncident
from surgewatch.mitigation.policy import Policy
from tests.export_builders import RECORD, data, message, sflow, template
from tests.live import amplification, eventually, feeding, send
from tests.packet_builders import SERVER, ethernet, ip, tcp
from tests.stored_state import fill, stored
from tests.traffic_builders import an_incident

pytestmark = pytest.mark.slow


def test_after_kill_9_an_incident_goes_on_under_its_id(process, new_hook, save, tmp_path, command):
    hook, state = new_hook(), tmp_path / "state"
    settings = save(f'[[webhooks]]\nurl = "http://{hook.address}"'.encode(), "s.toml")
    options = "--listen", "127.0.0.1:0", "--state", state, "--config", settings
    first = process(*options)
    send(first.port, message(template(RECORD)))
    with amplification(first.port, rate=20):
        start = first.event("start")
        eventually(lambda: len(first.events) > 2)
    first.end(9)
    assert "open" in command("incidents", "--state", state, "--open")[1]

    second = process(*options, "--http", "127.0.0.1:0")
    send(second.port, message(data(RECORD)))
    with amplification(second.port, rate=20):
        update = second.event("update")
        eventually(lambda: second.said("IPFIX and sFlow"))
    assert not requests.get(second.url("/api/status")).json()["exporters"][0]["faults"]
    assert second.end() == 0
    assert (update["id"], update["start"]) == (start["id"], start["start"])
    assert update["packets"] > first.events[-1]["packets"]
    assert "start" not in [each["event"] for each in second.events]
    assert [each["event"] for each in hook.received] == ["start", "end"]
    (kept,) = map(json.loads, command("incidents", "--state", state, "--json")[1].splitlines())
    assert (kept["id"], kept["open"]) == (start["id"], False)
    assert f"attack on {SERVER}" in command("incidents", start["id"], "--state", state)[1]


def test_baselines_are_warm_after_a_restart(watching, tmp_path):
    watched, download = watching(state=tmp_path), ethernet(ip(tcp(443, 50000, "A", 1400)))
    with feeding(watched.port, lambda _: sflow(download)):
        eventually(lambda: watched.service.status.records > 200)
    watched.stop()
    watched = watching(state=tmp_path)
    with amplification(watched.port):
        comparisons = watched.event("start").incident.against_normal
    assert all(each.normal_pps is not None for each in comparisons)
    (target,) = eventually(lambda: watched.service.status.top_targets)
    assert 1000 < target.normal_pps < 6000


def test_a_full_disk_stops_neither_events_nor_alerts(process, new_hook, save, tmp_path, isolated):
    hook, state = new_hook(), tmp_path / "state"
    state.mkdir()
    settings = save(f'[[webhooks]]\nurl = "http://{hook.address}"'.encode(), "s.toml")
    small_disk = (
        *isolated("--mount"),
        "sh",
        "-c",
        f'mount -t tmpfs -o size=1m x {state} && exec "$@"',
        "-",
    )
    options = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--config", settings
    watch = process(*options, "--state", state, prefix=small_disk)
    filler = Path(f"/proc/{watch.popen.pid}/root{state}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 << 20))
    with amplification(watch.port, rate=20):
        start = watch.event("start")
        eventually(lambda: hook.received and watch.said("state cannot be saved"))
        assert requests.get(watch.url("/api/incidents")).json()[0]["id"] == start["id"]
    filler.unlink()
    eventually(lambda: watch.said("saved again"))
    assert requests.get(watch.url("/api/incidents")).json()[0]["id"] == start["id"]


def test_an_incident_that_is_not_found_again_ends():
    incident = an_incident()
    announced_incidents = AnnouncedIncidents(
        [incident], [], now := incident.end.timestamp() + 5, Policy()
    )
    assert not list(announced_incidents.expire(now + 119, []))
    assert [event for event, _ in announced_incidents.expire(now + 121, [])] == [
        Event("end", incident)
    ]


def test_after_a_long_stop_an_attack_is_a_new_incident():
    announced_incidents = AnnouncedIncidents(
        [an_incident()], [], an_incident().end.timestamp() + 3600, Policy()
    )
    ((event, _),) = announced_incidents.enter(Event("start", replace(an_incident(), id="new")))
    assert (event.kind, event.incident.id) == ("start", "new")


def test_after_a_restart_a_host_does_not_take_over_the_carpet_around_it():
    carpet = replace(an_incident(), id="carpet", target="203.0.0.0/16")
    announced = AnnouncedIncidents([carpet], [], carpet.end.timestamp() + 5, Policy())
    ((host, _),) = announced.enter(Event("start", an_incident()))
    ((again, _),) = announced.enter(
        Event("start", replace(carpet, id="new", target="203.0.0.0/17"))
    )
    assert (host.kind, host.incident.target) == ("start", an_incident().target)
    assert (again.kind, again.incident.id) == ("update", "carpet")


def test_an_absorbed_incident_ends_and_names_its_successor():
    announced_incidents, wide = (
        AnnouncedIncidents([], [], 0, Policy()),
        replace(an_incident(), id="wide", target="203.0.113.0/24"),
    )
    list(announced_incidents.enter(Event("start", an_incident())))
    _, (end, _) = announced_incidents.enter(Event("start", wide, absorbed=(an_incident().id,)))
    assert (end.kind, end.as_dict()["absorbed_by"], list(announced_incidents.open)) == (
        "end",
        "wide",
        ["wide"],
    )


def test_retention_forgets_only_old_incidents_that_have_ended(watching, tmp_path):
    now = an_incident().end.fromtimestamp(time.time(), an_incident().end.tzinfo)
    with closing(Store(tmp_path)) as store, store.transaction():
        for days in (1, 3):
            then = now - timedelta(days)
            old = replace(an_incident(), id=str(days), start=then, end=then)
            store.put_incidents([StoredIncident(old, is_open=False)])
    watching("retention_days = 2", state=tmp_path).stop()
    assert [each.incident.id for each in surgewatch.incidents(tmp_path)] == ["1"]


def test_two_services_cannot_share_a_state(watching, tmp_path):
    watching(state=tmp_path)
    with pytest.raises(surgewatch.InputError, match="another 'surgewatch watch'"):
        watching(state=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 99", "schema version 99 needs a newer surgewatch"),
        ("PRAGMA application_id = 1", "not a surgewatch database"),
    ],
)
def test_a_foreign_database_is_refused_and_left_alone(watching, tmp_path, change, message):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.execute(change)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(surgewatch.InputError, match=message):
        watching(state=tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_damaged_database_is_named(command, tmp_path):
    Store(tmp_path).close()
    with (tmp_path / FILE_NAME).open("r+b") as file:
        file.seek(4096)
        file.write(b"x" * ((tmp_path / FILE_NAME).stat().st_size - 4096))
    status, _, said = command("incidents", "--state", tmp_path)
    assert (status, "move surgewatch.sqlite away" in said) == (2, True)


def test_incidents_says_what_is_missing(command, tmp_path):
    assert "no state of 'surgewatch watch'" in command("incidents", "--state", tmp_path)[2]
    Store(tmp_path).close()
    assert command("incidents", "--state", tmp_path)[1] == "No incidents.\n"
    assert "there is no incident" in command("incidents", "x' OR '1", "--state", tmp_path)[2]


@pytest.mark.parametrize(
    "column", ["baselines.npy", "enforcement.body", "exporters.body", "incidents.timeline"]
)
def test_one_damaged_byte_is_said_and_costs_nothing_else(watching, tmp_path, caplog, column):
    state = fill(tmp_path / "state", [stored("first"), stored("second")])
    watched = watching(state=state)
    send(watched.port, message(template(RECORD), data(*[RECORD] * 20)))
    eventually(lambda: watched.service.status.records)
    watched.stop()
    table, name = column.split(".")
    with closing(sqlite3.connect(state / FILE_NAME)) as database, database:
        row, value = database.execute(f"SELECT rowid, CAST({name} AS BLOB) FROM {table}").fetchone()
        damaged = value[:-1] + bytes([value[-1] ^ 0x80])
        database.execute(f"UPDATE {table} SET {name} = ? WHERE rowid = ?", [damaged, row])
    watched = watching(state=state, http="127.0.0.1:0")
    assert watched.get("/api/incidents").json()[0]["id"] == "second"
    assert "damaged" in caplog.text


def test_the_state_is_private_in_a_folder_that_is_not(watching, tmp_path):
    state = fill(tmp_path / "state", [])
    state.chmod(0o755)
    (state / FILE_NAME).chmod(0o644)
    watching(state=state)
    modes = {each.name: each.stat().st_mode & 0o777 for each in state.glob("*.sqlite*")}
    assert (len(modes), set(modes.values())) == (6, {0o600})


def test_it_starts_on_a_full_disk(process, tmp_path, isolated):
    full = f"mount -t tmpfs -o size=4k x {tmp_path} && head -c 4096 /dev/zero > {tmp_path}/filler"
    prefix = *isolated("--mount"), "sh", "-c", f'{full} && exec "$@"', "-"
    watch = process("--listen", "127.0.0.1:0", "--state", tmp_path, prefix=prefix)
    with amplification(watch.port, rate=20):
        assert watch.event("start")["target"] == SERVER
    assert watch.said("Nothing is saved")
