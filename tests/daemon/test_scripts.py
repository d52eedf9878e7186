import json
from dataclasses import replace

import pytest

import surgewatch
from surgewatch.core.incident import Event
from tests.daemon.test_alerts import router_of
from tests.live import amplification, eventually, webhook
from tests.packet_builders import SERVER
from tests.traffic_builders import an_incident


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
