import json
import socket

import surgewatch
from tests.live import amplification, eventually

REQUESTS = [
    b"",
    b"\xff\xfe",
    b"[" * 60_000,
    b"[]",
    b"null",
    b"{}",
    b'{"action": "withdraw"}',
    b'{"action": "resume", "names": ["ID"]}',
    b'{"action": ["approve"], "names": []}',
    b'{"action": "approve", "names": "ID"}',
    b'{"action": "approve", "names": [["ID"]]}',
    b'{"action": "approve", "names": ["ID"], "force": true}',
    b'{"action": "aprove", "names": ["ID"]}',
    b'{"action": "approve", "names": ["\\ud800"]}',
]


def answer_to(request):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("state/control")
        client.sendall(request + b"\n")
        with client.makefile("rb") as lines:
            return json.load(lines)


def test_malformed_requests_are_refused_and_change_nothing(watching, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = 'protect = "203.0.113.0/24"\n[response]\nmode = "approve"\nvia = "flowspec"\n'
    watched = watching(settings + 'routes_file = "routes"', state="state")
    rules = surgewatch.Rules("state")
    with amplification(watched.port):
        name = eventually(rules.entries)[0]["id"]
        for request in REQUESTS:
            assert "refused" in answer_to(request.replace(b"ID", name.encode()))["error"], request
        assert rules.audit() == []
        assert "applied" in rules.approve([name])[0]
