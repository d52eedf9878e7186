import json
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests

from tests.live import TOKEN, amplification, eventually
from tests.packet_builders import SERVER

NAME = '<img src=x> "shop"'
GRAFANA = Path(__file__).parents[2] / "deploy" / "grafana.json"


@pytest.fixture
def attacked(watching, new_hook):
    settings = f"[protect.'203.0.113.0/24']\nname = '{NAME}'\n[exporters.'127.0.0.1']\n"
    settings += f"name = '{NAME}'\n[[webhooks]]\nurl = 'http://{new_hook().address}'"
    watched = watching(settings, http="127.0.0.1:0")
    with amplification(watched.port):
        watched.event("update")
        eventually(lambda: watched.service.status.top_targets)
        yield watched


def test_the_api(attacked):
    def get(path):
        return requests.get(attacked.url(path))

    (incident,) = get("/api/incidents?open=true").json()
    assert (incident["target"], incident["open"]) == (SERVER, True)
    assert get(f"/api/incidents/{incident['id']}").json()["start"] == incident["start"]
    assert get("/api/incidents?open=false").json() == []
    assert [get(path).status_code for path in ("/api/incidents/x", "/healthz")] == [404, 200]
    status = get("/api/status").json()
    assert status["top_targets"][0]["target"] == SERVER
    assert status["exporters"][0]["sampling_rate"] == 100


def test_promtool_accepts_the_metrics_and_grafana_uses_only_those(attacked, program):
    text = requests.get(attacked.url("/metrics")).text
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stderr) == (0, "")
    assert 'surgewatch_incidents_total{vector="udp_amplification"} 1.0' in text
    assert re.search(r'surgewatch_dropped_total\{reason="kernel",source="127.0.0.1:\d+"\} 0', text)
    panels = json.loads(GRAFANA.read_text())["panels"]
    queries = " ".join(target["expr"] for panel in panels for target in panel["targets"])
    used = set(re.findall(r"surgewatch_\w+", queries))
    assert len(used) > 10
    assert used <= set(re.findall(r"^surgewatch_\w+", text, re.MULTILINE))


def test_promtool_accepts_the_alert_rules_and_they_use_only_our_metrics(attacked, program):
    rules = GRAFANA.with_name("prometheus-alerts.yml")
    subprocess.run([program("promtool"), "check", "rules", rules], check=True, capture_output=True)
    text = requests.get(attacked.url("/metrics")).text
    used = set(re.findall(r"surgewatch_\w+", rules.read_text()))
    assert len(used) > 5
    assert used <= set(re.findall(r"^surgewatch_\w+", text, re.MULTILINE))
    assert re.search(r'surgewatch_customer_incidents_open\{customer="<img.*\} 1', text)


def test_idle_connections_lock_nobody_out(watching):
    watched = watching(http="127.0.0.1:0")
    with ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(("127.0.0.1", watched.service.http.port)))
        assert watched.get("/healthz").status_code == 200


def test_the_host_header_and_the_token_are_checked(watching):
    watched = watching(
        f'[http]\naddress = "127.0.0.1:0"\ntoken = "{TOKEN}"\nhosts = ["Noc.Example"]'
    )

    def status(path="/api/status", auth=None, **headers):
        return requests.get(watched.url(path), headers=headers, auth=auth).status_code

    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert [status(path) for path in ("/", "/metrics", "/feeds", "/healthz")] == [401] * 3 + [200]
    assert status(Authorization="Bearer wrong") == status(Authorization="Basic \xe9") == 401
    assert status(**bearer) == status(auth=("anyone", TOKEN)) == 200
    assert status(Host="noc.example:1", **bearer) == status(Host="[::1]:80", **bearer) == 200
    assert status(Host="rebound.example", **bearer) == status("/healthz", Host="x") == 400


@pytest.mark.parametrize("token", ["", TOKEN])
def test_a_change_needs_the_token_and_cannot_come_from_another_site(watching, tmp_path, token):
    settings = f'protect = "{SERVER}"\n[response]\nmode = "approve"\nvia = "flowspec"\n'
    settings += 'routes_file = "routes"\n' + f'[http]\ntoken = "{token}"' * bool(token)
    watched = watching(settings, http="127.0.0.1:0", state=tmp_path / "state")
    with amplification(watched.port):
        rule = watched.event("start").incident.rules[0].id
    ours, auth = {"X-Surgewatch": "1"}, ("", TOKEN)

    def status(action="approve", **options):
        return requests.post(watched.url(f"/api/rules/{rule}/{action}"), **options).status_code

    assert status(headers=ours) == (401 if token else 403)
    assert status(auth=auth) == 403
    assert status(auth=auth, headers=ours | {"Sec-Fetch-Site": "cross-site"}) == 403
    assert not (tmp_path / "routes").read_text()
    if token:
        assert status(auth=auth, headers=ours) == 200
        assert f"destination {SERVER}/32" in (tmp_path / "routes").read_text()
        assert requests.get(watched.url("/api/rules"), auth=auth).json()[0]["by"] == "web 127.0.0.1"
        assert status("withdraw", auth=auth, headers=ours) == 200
