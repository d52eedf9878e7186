import json
from dataclasses import replace

import pytest

import surgewatch
from surgewatch.core.incident import Vector
from surgewatch.daemon.silences import NewSilence
from surgewatch.daemon.storage.store import Store
from tests.live import WITH_TOKEN, amplification, announced, eventually, webhook
from tests.packet_builders import SERVER
from tests.traffic_builders import an_incident

AUTOMATIC = 'protect = "203.0.113.0/24"\n[response]\nmode = "automatic"\nvia = "flowspec"\n'
AUTOMATIC += 'routes_file = "routes"\n' + WITH_TOKEN


@pytest.mark.parametrize(
    ("silence", "changes", "is_covered"),
    [
        ({"target": "203.0.113.0/24"}, {}, True),
        ({"target": SERVER}, {"target": "203.0.113.0/24"}, False),
        ({"target": "2001:db8::/32"}, {}, False),
        ({"vector": "udp_amplification"}, {}, True),
        ({"vector": "syn_flood", "target": SERVER}, {}, False),
        ({"target": "203.0.113.9"}, {"direction": "outbound", "origin": "203.0.113.9"}, True),
        (
            {"vector": "udp_flood"},
            {"vectors": [Vector("udp_flood", None, 0.9), Vector("syn_flood", None, 0.1)]},
            False,
        ),
    ],
)
def test_what_a_silence_covers(silence, changes, is_covered):
    made = NewSilence(reason="a test", **silence).made("", 0)
    assert made.covers(replace(an_incident(), **changes)) == is_covered


def test_a_silenced_attack_is_recorded_and_is_news_when_the_silence_ends(
    watching, new_hook, new_script, tmp_path, command
):
    hook, script, state = new_hook(), new_script(), tmp_path / "state"
    watched = watching(AUTOMATIC + webhook(hook) + script.settings(), state=state)
    for _ in range(2):
        assert command("silences", "add", SERVER, "--reason", "a drill", "--state", state)[0] == 0
    (silence,) = watched.get("/api/silences").json()
    assert json.loads(command("silences", "--state", state, "--json")[1]) == silence
    with amplification(watched.port):
        eventually(lambda: [each for each in watched.events if each.incident.severity == "medium"])
        assert surgewatch.incidents(state)[0].silenced == "a drill"
        assert watched.get("/api/rules").json()[0]["waiting"] == "the incident is silenced"
        assert not hook.received + script.calls
        assert watched.change(f"/api/silences/{silence['id']}", "DELETE").ok
        eventually(lambda: hook.received and script.calls and (tmp_path / "routes").read_text())
    actions = [each["action"] for each in surgewatch.Rules(state).audit()]
    assert actions[:4] == ["silenced", "silenced", "unsilenced", "applied"]


def test_a_false_mark_lifts_the_rules_and_says_so(watching, new_hook, tmp_path):
    hook, routes = new_hook(), tmp_path / "routes"
    watched = watching(AUTOMATIC + webhook(hook), state=tmp_path / "state")
    with amplification(watched.port):
        eventually(routes.read_text)
        path = f"/api/incidents/{watched.event('start').incident.id}/mark/false"
        assert "withdrawn" in watched.change(path).json()["done"][1]
        assert len(watched.change(path).json()["done"]) == 1
        eventually(lambda: "rule_lifted" in [each["event"] for each in hook.received])
        assert [each["event"] for each in hook.received].count("marked_false") == 1
        assert not announced(routes)


def test_a_ban_by_http_is_alerted_and_can_be_lifted(watching, new_hook, tmp_path):
    hook = new_hook()
    watched = watching(AUTOMATIC + webhook(hook), state=tmp_path / "state")
    assert watched.change("/api/bans", target=SERVER, protocol="udp", source_port=19).ok
    assert SERVER in (tmp_path / "routes").read_text()
    assert watched.change("/api/bans", target="198.51.100.1", protocol="udp").status_code == 409
    assert watched.change(f"/api/bans/{SERVER}", "DELETE").ok
    (lifted,) = eventually(lambda: [each for each in hook.received if "lifted" in each["event"]])
    assert (lifted["target"], announced(tmp_path / "routes")) == (SERVER, [])


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        (["--reason", "x"], "needs a target, a vector or both"),
        ([SERVER, "--reason", " "], "needs a reason"),
        ([SERVER, "--reason", "x", "--seconds", "nan"], "from one second to one year"),
        (["--vector", "syn", "--reason", "x"], "there is no vector 'syn'"),
    ],
)
def test_a_silence_is_checked_also_without_a_service(command, tmp_path, arguments, refusal):
    Store(tmp_path).close()
    status, _, said = command("silences", "add", *arguments, "--state", tmp_path)
    assert (status, refusal in said, surgewatch.Silences(tmp_path).entries()) == (2, True, [])
