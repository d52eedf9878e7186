import pytest

from surgewatch.core import tuning
from surgewatch.core.incident import Event
from surgewatch.daemon.announced import AnnouncedIncidents
from surgewatch.mitigation.policy import Policy
from surgewatch.report.incident_text import headline_of
from tests.live import amplification, eventually
from tests.traffic_builders import an_incident

pytestmark = pytest.mark.slow


def test_an_incident_waits_for_its_feed_and_never_ends_as_over(watching, monkeypatch):
    monkeypatch.setattr(tuning, "PAUSE_NS", 4 * 10**9)
    monkeypatch.setattr(tuning, "EXPORT_DELAY_NS", 0)
    monkeypatch.setattr(tuning, "LONGEST_BLIND_NS", 7 * 10**9)
    watched = watching("silent_seconds = 1", http="127.0.0.1:0")
    with amplification(watched.port):
        name = watched.event("update").incident.id
    eventually(lambda: (each := watched.service.status.exporters) and each[0].silence_seconds > 6)
    assert "end" not in [each.kind for each in watched.events]
    assert "the attack may still be on" in watched.get(f"/incidents/{name}").text
    end = watched.event("end")
    assert (end.feed_lost, end.interrupted, headline_of(end)[:9]) == (True, True, "UNWATCHED")
    overview = watched.get("/").text
    assert "No feed is delivering" in overview
    assert "No attack now" not in overview
    assert "It is over" not in watched.get(f"/incidents/{name}").text


def test_so_does_one_that_was_left_open_by_the_last_run():
    incident = an_incident()
    last = incident.end.timestamp()
    announced, lost = AnnouncedIncidents([incident], [], last + 5, Policy()), [(last + 5) * 1e9]
    assert not list(announced.expire(last + 200, lost))
    ((end, _),) = announced.expire(last + 4000, lost)
    assert end == Event("end", incident, interrupted=True, feed_lost=True)
