import json
from contextlib import closing
from dataclasses import replace

import pytest

import surgewatch
from surgewatch.core.incident import Event
from surgewatch.daemon.storage.store import Store
from tests.daemon.test_alerts import router_of
from tests.live import amplification, eventually, webhook
from tests.packet_builders import SERVER
from tests.traffic_builders import an_incident

pytestmark = pytest.mark.slow


def test_a_script_gets_one_ban_and_one_unban_past_others_that_hang_or_fail(
    watching, new_script, new_hook
):
    hanging, failing = new_script("hangs", "sleep 60"), new_script("fails", "echo no >&2; exit 3")
    script, only_high, hook = new_script(), new_script("high"), new_hook()
    settings = hanging.settings("timeout_seconds = 1") + failing.settings() + script.settings()
    watched = watching(settings + only_high.settings('severity = "high"') + webhook(hook))

    def failures():
        return sorted(each["message"] for each in hook.received if "script" in each)

    with amplification(watched.port):
        eventually(lambda: len(failures()) == 2 and len(watched.events) > 2)
    assert "timed out after 1 s" in failures()[0]
    assert "ended with status 3 (no)" in failures()[1]
    assert sum("scripts." in each for each in watched.service.problems) == 2
    watched.stop()
    assert script.actions == failing.actions == hanging.actions == ["ban", "unban"]
    address, direction, pps, _, incident = script.calls[0]
    assert (address, direction, json.loads(incident)["target"]) == (SERVER, "incoming", SERVER)
    assert 10_000 <= int(pps) < 40_000
    assert not only_high.calls


def test_a_script_that_works_again_resolves_its_alert(watching, new_script, new_hook, tmp_path):
    script, hook = new_script("flaky", '[ "$4" = unban ] || exit 1'), new_hook()
    watched = watching(script.settings() + webhook(hook), state=tmp_path / "state")

    def events():
        return [each["event"] for each in hook.received if "script" in each]

    with amplification(watched.port):
        eventually(events)
        surgewatch.incidents(tmp_path / "state", watched.events[0].incident.id, mark=False)
        eventually(lambda: len(events()) == 2)
    assert events() == ["script_failed", "script_back"]


def test_a_ban_is_undone_once_after_kill_9_and_a_false_mark(process, new_script, save, tmp_path):
    script, state = new_script(), tmp_path / "state"
    options = "--listen", "127.0.0.1:0", "--state", state
    options += "--config", save(script.settings().encode(), "s.toml")
    first = process(*options)
    with amplification(first.port):
        eventually(lambda: script.calls and (count := len(first.events)) and count > 3)
    first.end(9)
    second = process(*options)
    with amplification(second.port):
        name = second.event("update")["id"]
        surgewatch.incidents(state, name, mark=False)
        eventually(lambda: "unban" in script.actions)
    second.end()
    assert script.actions == ["ban", "unban"]


def runs(router, kind, **changes):
    event = Event(kind, replace(an_incident(), severity="high", **changes))
    return [each.payload["arguments"] for _, each in router.on_incident(event, is_muted=False)]


@pytest.mark.parametrize(
    "changes",
    [
        {"target": "0.0.0.0/0"},
        {"target": "203.0.0.0/16"},
        {"target": "203.0.113.53"},
        {"target": "203.0.113.0/24"},
        {"direction": "outbound", "origin": "192.0.2.1@7"},
    ],
)
def test_no_script_is_given_what_must_not_be_black_holed(new_script, changes):
    router = router_of(
        scripts=[{"path": new_script().path}], response={"never_mitigate": "203.0.113.53"}
    )
    assert not runs(router, "start", **changes) + runs(router, "end", **changes)


def test_a_host_with_two_victims_is_banned_until_the_last_ends(new_script):
    router = router_of(scripts=[{"path": new_script().path}])
    outward = {"direction": "outbound", "origin": "203.0.113.9", "peak_pps": 5}
    steps = [("start", "a"), ("start", "b"), ("end", "a"), ("end", "b")]
    ban, *between, unban = (runs(router, kind, id=name, **outward) for kind, name in steps)
    assert ban + unban == [["203.0.113.9", "outgoing", "5", each] for each in ("ban", "unban")]
    assert between == [[], []]


def test_a_script_that_cannot_run_is_refused_at_once(watching, new_script):
    script = new_script()
    script.path.chmod(0o600)
    with pytest.raises(surgewatch.InputError, match=r"scripts\.1: .* is not executable"):
        watching(script.settings())


def test_bans_follow_hosts_into_a_carpet_and_a_customers_script_keeps_to_its_own(new_script):
    shop = {"prefixes": "203.0.113.16/28", "scripts": [{"path": new_script("own").path}]}
    router = router_of(
        protect="203.0.113.0/24", scripts=[{"path": new_script().path}], customers={"shop": shop}
    )

    def told(kind, name, target, **more):
        incident = replace(an_incident(), severity="high", id=name, target=target)
        alerts = router.on_incident(Event(kind, incident, **more), is_muted=False)
        return [(to.name, *each.payload["arguments"][::3]) for to, each in alerts]

    hosts, whole, own = ["203.0.113.7", "203.0.113.8"], "203.0.113.0/24", "203.0.113.16/28"
    bans = told("start", "a", hosts[0]) + told("start", "b", hosts[1]) + told("update", "b", whole)
    assert bans == [("scripts.1", each, "ban") for each in (*hosts, whole)] + [
        ("customers.shop.scripts.1", own, "ban")
    ]
    assert told("end", "a", hosts[0], absorbed_by="b") + told("update", "b", whole) == []
    assert sorted(told("end", "b", whole)) == sorted((*each[:2], "unban") for each in bans)


def test_a_ban_that_no_script_can_undo_is_alerted():
    router = router_of(webhooks=[{"url": "http://127.0.0.1:9/"}])
    router.resume(an_incident(), {"gone": "203.0.113.7 incoming"})
    ((_, message),) = router.on_incident(Event("end", an_incident()), is_muted=False)
    assert message.text.startswith("203.0.113.7 incoming is still banned")


def test_a_stop_waits_for_a_slow_unban_and_each_run_is_audited(watching, new_script, tmp_path):
    script = new_script(ending='[ "$4" = ban ] || sleep 4')
    watched = watching(script.settings(), state=tmp_path / "state")
    with amplification(watched.port):
        eventually(lambda: script.calls)
    watched.stop()
    watching(script.settings(), state=tmp_path / "state").stop()
    assert script.actions == ["ban", "unban"]
    with closing(Store(tmp_path / "state", "read")) as store:
        audit = store.audit(10, watched.events[0].incident.id)
    assert [each[-1].split()[-1] for each in audit] == ["ban", "unban"]


def test_a_real_attack_on_top_of_a_false_alarm_is_alerted(watching, new_script, tmp_path):
    script, state = new_script(), tmp_path / "state"
    watched = watching(script.settings(), state=state)
    with amplification(watched.port):
        name = watched.event("update").incident.id
        eventually(lambda: script.calls)
        surgewatch.incidents(state, name, mark=False)
        eventually(lambda: "unban" in script.actions)
    with amplification(watched.port, rate=10_000):
        eventually(lambda: script.actions == ["ban", "unban", "ban"])
    watched.stop()
    with closing(Store(state, "read")) as store:
        assert store.false_incidents() == []
