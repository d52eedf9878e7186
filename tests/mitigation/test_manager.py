from dataclasses import replace

import pytest

from surgewatch import InputError
from surgewatch.config import Settings
from surgewatch.core.incident import Event
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.announcer import Announcer
from surgewatch.mitigation.manager import EnforcementState, RuleManager
from surgewatch.mitigation.policy import PENDING
from tests.traffic_builders import an_incident


def manager_of(enforcement=None, now=0, **response):
    response = {"mode": "automatic", "routes_file": "routes", **response}
    settings = Settings(protect=["203.0.113.0/24"], response=response)
    return RuleManager(settings.policy(), enforcement or EnforcementState(), now)


def event(kind="start", host=7, name="a", coverage=1, needs_approval=False, **changes):
    target, formats = f"203.0.113.{host}", ("nftables", "flowspec")
    rule = Rule(target, Match(17, ((19, 19),)), None, 500, coverage, 0, formats, "", needs_approval)
    fields = {"id": name, "target": target, "severity": "high", "rules": [rule], **changes}
    return Event(kind, replace(an_incident(), **fields))


def in_force(manager):
    return [(each.rule.target, each.until) for each in manager.entries() if each.until]


@pytest.mark.parametrize(
    ("response", "changes"),
    [
        ({"mode": "propose"}, {}),
        ({"mode": "approve"}, {}),
        ({}, {"severity": "low"}),
        ({}, {"needs_approval": True}),
    ],
)
def test_these_are_only_proposed(response, changes):
    manager = manager_of(**response)
    manager.enter(event(**changes), 0)
    assert [each.until for each in manager.entries()] == [None]


def test_approval_is_logged_with_who_gave_it():
    manager = manager_of(mode="approve")
    manager.enter(event(), 0)
    manager.approve(["a"], "user root", 5)
    assert in_force(manager) == [("203.0.113.7", 605)]
    assert [(audit_entry.action, audit_entry.by) for audit_entry in manager.audit_entries] == [
        ("applied", "user root")
    ]
    with pytest.raises(InputError, match="under the ID 'b'"):
        manager.approve(["b"], "", 5)
    with pytest.raises(InputError, match="enforcement is off"):
        manager_of(mode="propose").approve(["a"], "", 5)


def test_a_rule_is_renewed_while_the_attack_lasts():
    manager = manager_of()
    for now in range(0, 1000, 10):
        manager.enter(event("update"), now)
        manager.tick(now)
    assert in_force(manager)[0][1] > 1500
    assert {audit_entry.action for audit_entry in manager.audit_entries} == {"applied", "renewed"}


def test_when_traffic_vanishes_the_rule_is_held_and_then_held_longer():
    manager = manager_of(via=["rtbh"])
    manager.enter(event(), 0)
    manager.enter(event("end"), 90)
    manager.tick(599)
    assert in_force(manager) == [("203.0.113.7", 600)]
    manager.tick(600)
    assert not in_force(manager)
    manager.enter(event(name="b"), 610)
    assert in_force(manager) == [("203.0.113.7", 1810)]


@pytest.mark.parametrize(("coverage", "count"), [(0.9, 1), (0.2, 2)])
def test_a_black_hole_is_the_last_resort(coverage, count):
    manager = manager_of(via=["flowspec", "rtbh"])
    manager.enter(event(coverage=coverage), 0)
    manager.approve(["a"], "", 0)
    assert len(in_force(manager)) == count


def test_a_black_hole_waits_for_the_rules_to_be_derived():
    manager = manager_of(via=["nftables", "rtbh"])
    manager.enter(event(rules=[], rule_notes=[PENDING]), 0)
    assert [each.waiting for each in manager.entries()] == ["filters come first"]


def test_a_veto_passes_to_the_incident_that_absorbs_its_own():
    manager = manager_of()
    manager.enter(event(), 0)
    manager.withdraw(["a"], "", 1)
    manager.enter(replace(event(host="0/24", name="wide"), absorbed=("a",)), 2)
    assert not in_force(manager)


def test_the_cap_holds_and_decoys_give_way():
    manager = manager_of(max_rules=3)
    for host in range(10):
        manager.enter(event(host=host, name=str(host), peak_pps=20_000), 0)
    manager.enter(event(host=99, peak_pps=900_000), 0)
    assert [target[10:] for target, _ in in_force(manager)] == ["1", "2", "99"]
    assert [audit_entry.action for audit_entry in manager.audit_entries].count("refused") == 7


def test_what_was_withdrawn_does_not_come_back_until_resumed():
    manager = manager_of()
    manager.enter(event(), 0)
    manager.withdraw(["a"], "", 1)
    manager.enter(event("update"), 2)
    manager.enter(event(host=8, name="b"), 2)
    assert in_force(manager) == [("203.0.113.8", 602)]
    manager.withdraw([], "", 3)
    manager = manager_of(manager.enforcement)
    manager.enter(event(host=9, name="c"), 4)
    assert not in_force(manager)
    manager.resume("", 5)
    manager.enter(event("update"), 6)
    assert in_force(manager) == [("203.0.113.7", 606)]


@pytest.mark.parametrize(
    ("now", "response", "actions"),
    [
        (10, {}, []),
        (700, {}, ["expired"]),
        (-5000, {}, ["shortened"]),
        (10, {"mode": "propose"}, ["withdrawn"]),
        (10, {"never_mitigate": ["203.0.113.0/28"]}, ["withdrawn"]),
    ],
)
def test_a_restart_checks_the_stored_rules(now, response, actions):
    manager = manager_of()
    manager.enter(event(), 0)
    assert [
        audit_entry.action
        for audit_entry in manager_of(manager.enforcement, now, **response).audit_entries
    ] == actions


def test_the_announcer_expires_routes_by_a_clock_that_cannot_be_set():
    announcer, routes = Announcer(), {"route a": 110, "route old": 50}
    assert list(announcer.commands(routes, 100, 0)) == ["announce route a", "withdraw route old"]
    assert not list(announcer.commands(routes, 20, 9))
    assert list(announcer.commands(routes, 20, 10)) == ["withdraw route a"]
    assert not list(announcer.commands(routes, 20, 11))
    assert list(announcer.commands({"route a": 200}, 120, 20)) == ["announce route a"]
    assert list(announcer.commands({}, 121, 21)) == ["withdraw route a"]
