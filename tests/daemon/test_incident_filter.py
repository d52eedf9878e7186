import json

import pytest

import surgewatch
from surgewatch.core.incident import Vector
from tests.stored_state import fill, stored

SETTINGS = """
[protect."203.0.112.0/22"]
name = "hosting"
[customers."O'Neil & co"]
prefixes = ["203.0.113.0/26", "2001:db8:1::/48"]
"""
CASES = [
    ({}, "host six out link other carpet"),
    ({"target": "203.0.113.7"}, "host link carpet"),
    ({"target": "203.0.113.8/29"}, "out link carpet"),
    ({"target": "2001:db8::/32"}, "six"),
    ({"customer": "O'Neil & co"}, "host six out carpet"),
    ({"customer": "Hosting"}, "other carpet"),
    ({"since": "150m"}, "host six"),
    ({"since": "210m", "until": "90m"}, "six out"),
    ({"severity": "medium"}, "six"),
    ({"vector": "ack_flood"}, "other"),
    ({"search": "NTP 2001:db8"}, "six"),
    ({"search": "%"}, ""),
    ({"limit": 2, "offset": 1}, "six out"),
]
MISTAKES = [
    ({"customer": "hostin"}, "did you mean 'hosting'"),
    ({"target": "203.0.113.7/24"}, "host bits"),
    ({"since": "1h", "until": "2h"}, "since must be before until"),
    ({"vector": "flood"}, "there is no vector"),
]


@pytest.fixture
def served(watching, tmp_path):
    incidents = [
        stored("host", 3600),
        stored("six", 7200, target="2001:db8:1::1", severity="high"),
        stored("out", 10_800, target="198.51.100.1", direction="outbound", origin="203.0.113.9"),
        stored("link", 14_400, target="0.0.0.0/0"),
        stored("other", 18_000, target="203.0.113.64", vectors=[Vector("ack_flood", None, 1)]),
        stored("carpet", 21_600, target="203.0.112.0/22"),
    ]
    watched = watching(SETTINGS, state=fill(tmp_path / "s", incidents), http="127.0.0.1:0")
    return watched, tmp_path / "s"


def options(filters):
    return [part for name, value in filters.items() for part in (f"--{name}", value)]


def test_the_three_interfaces_find_the_same(served, command):
    watched, state = served
    for filters, wanted in CASES:
        lines = command("incidents", "--state", state, "--json", *options(filters))[1].splitlines()
        assert [
            each.incident.id for each in surgewatch.incidents(state, **filters)
        ] == wanted.split()
        assert [json.loads(each)["id"] for each in lines] == wanted.split()
        assert [
            each["id"] for each in watched.get("/api/incidents", **filters).json()
        ] == wanted.split()
    assert watched.get("/api/incidents", limit=1).headers["X-Total-Count"] == "6"
    assert watched.get("/api/incidents/carpet").json()["customers"] == ["hosting", "O'Neil & co"]


def test_they_refuse_the_same(served, command):
    watched, state = served
    for filters, refusal in MISTAKES:
        assert refusal in command("incidents", "--state", state, *options(filters))[2]
        assert refusal in watched.get("/api/incidents", **filters).json()["detail"]
    for query in ("targt=203.0.113.7", "target=", "since=1h&since=2h", "limit=x"):
        assert watched.get(f"/api/incidents?{query}").status_code == 422
    assert watched.get("/api/rules", target="203.0.113.7").status_code == 422
