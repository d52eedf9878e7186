from dataclasses import replace

import numpy as np
import pytest

from surgewatch import InputError
from surgewatch.config import Settings
from surgewatch.core.clients import CLIENT
from surgewatch.core.incident import Event, moment
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.announcer import Announcer
from surgewatch.mitigation.backends.base import Effect
from surgewatch.mitigation.bans import Ban
from surgewatch.mitigation.managed import EnforcementState
from surgewatch.mitigation.manager import RuleManager
from surgewatch.mitigation.policy import PENDING
from tests.traffic_builders import an_incident


def manager_of(enforcement=None, now=0, black_hole_bps=None, **response):
    response = {"mode": "automatic", "routes_file": "routes", **response}
    settings = Settings(
        protect={"203.0.113.0/24": {"black_hole_bps": black_hole_bps}}, response=response
    )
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
    proposing = manager_of(mode="propose")
    proposing.enter(event(), 0)
    with pytest.raises(InputError, match="enforcement is off"):
        proposing.approve(["a"], "", 5)


def test_a_rule_is_renewed_while_the_attack_lasts():
    manager = manager_of()
    for now in range(0, 1000, 10):
        manager.enter(event("update"), now)
        manager.tick(now)
    assert in_force(manager)[0][1] > 1500
    assert {audit_entry.action for audit_entry in manager.audit_entries} == {"applied", "renewed"}


def test_when_traffic_vanishes_the_rule_is_held_and_then_held_longer():
    manager = manager_of(via=["rtbh"], black_hole_bps=1e6)
    manager.enter(event(), 0)
    manager.enter(event("end"), 90)
    manager.tick(599)
    assert in_force(manager) == [("203.0.113.7", 600)]
    manager.tick(600)
    assert not in_force(manager)
    manager.enter(event(name="b"), 610)
    assert in_force(manager) == [("203.0.113.7", 1810)]


@pytest.mark.parametrize(
    ("coverage", "threshold", "waiting"),
    [
        (0.2, None, "its prefix has no black_hole_bps"),
        (0.2, 1e8, "the attack is below 100 Mbit/s"),
        (0.9, 1e7, "filters come first"),
        (0.2, 1e7, ""),
    ],
)
def test_a_black_hole_is_the_last_resort(coverage, threshold, waiting):
    manager = manager_of(via=["flowspec", "rtbh"], black_hole_bps=threshold)
    manager.enter(event(coverage=coverage, peak_bps=55e6), 0)
    manager.approve(["a"], "", 0)
    assert [each.waiting for each in manager.entries()] == ["", waiting]


def test_a_filter_that_has_failed_does_not_hold_back_the_black_hole():
    manager = manager_of(via=["flowspec", "rtbh"], black_hole_bps=1e6)
    manager.enter(started := event(), 0)
    manager.note_effects({started.incident.rules[0].id: Effect("refused")})
    manager.enter(event("update"), 1)
    assert [each.state for each in manager.entries()] == ["failed", "pending"]


def test_a_rule_that_matches_nothing_of_a_running_attack_has_failed():
    manager, start = manager_of(), an_incident().end.timestamp()
    manager.enter(started := event(), start)
    name, states = started.incident.rules[0].id, []
    for seconds, dropped in ((1, 0), (10, 0), (11, 5)):
        manager.enter(event("update", end=moment((start + seconds) * 1e9)), start + seconds)
        (news,) = manager.note_effects({name: Effect(dropped=(dropped, dropped))})
        states.append(news.mitigation.state)
    assert states == ["in force", "failed", "in force"]


@pytest.mark.parametrize("effect", [Effect(dropped=(0, 0)), Effect("no status", is_unknown=True)])
def test_a_filter_that_may_work_upstream_holds_back_the_black_hole(effect):
    manager = manager_of(via=["nftables", "flowspec", "rtbh"], black_hole_bps=1e6)
    manager.enter(started := event(), 0)
    manager.note_effects({started.incident.rules[0].id: effect})
    manager.enter(event("update"), 20)
    assert manager.entries()[1].waiting == "filters come first"


def test_the_formats_filters_do_not_add_up():
    manager = manager_of(via=["nftables", "flowspec", "rtbh"], black_hole_bps=1e6)
    rule = event(coverage=0.55).incident.rules[0]
    rules = [
        replace(rule, formats=("flowspec",)),
        replace(rule, formats=("nftables",), tool="reset"),
    ]
    manager.enter(event(rules=rules), 0)
    assert len(in_force(manager)) == 3


@pytest.mark.parametrize(
    ("unserved", "actions"),
    [
        (range(0), ["applied"]),
        (range(1000, 1006), ["applied", "withdrawn"]),
        (range(1000, 2000), ["applied", "withdrawn", "applied"]),
    ],
)
@pytest.mark.parametrize("attack_start", [998, 800])
def test_a_filter_is_lifted_if_clients_fall_away_and_put_back_if_it_was_not_the_cause(
    unserved, actions, attack_start
):
    manager = manager_of()
    for _ in on_trial(manager, unserved, attack_start):
        pass
    assert [each.action for each in manager.audit_entries] == actions
    assert all(each.time <= 1006 for each in manager.audit_entries[:2])
    assert not manager.trials


def test_a_filter_is_not_blamed_for_an_outage_that_began_before_it():
    manager = manager_of()
    list(on_trial(manager, range(997, 1005), attack_start=994))
    assert [each.action for each in manager.audit_entries] == ["applied"]


def test_a_rule_that_names_its_sources_is_not_blamed():
    manager = manager_of()
    rule = replace(event().incident.rules[0], match=Match(6, sources=("198.51.100.1",)))
    list(on_trial(manager, range(1000, 1006), rules=[rule]))
    assert [each.action for each in manager.audit_entries] == ["applied"]


def test_each_incident_that_a_rule_has_served_hears_that_it_is_lifted():
    manager = manager_of()
    for name in "ab":
        manager.enter(event(name=name), 0)
        manager.enter(event("end", name=name), 1)
    manager.tick(601)
    assert [(each.incident, each.earlier_incidents) for each in manager.take_lifts()] == [
        ("b", ("a",))
    ]


def on_trial(manager, unserved, attack_start=998, **changes):
    """Yields each second from 1000 on, when the rule goes in."""
    clients = np.zeros(20, CLIENT)
    for now in range(950, 1045):
        clients["last_second"] = now
        clients["served"] = clients["served"] << 1 | (now not in unserved)
        if now >= 1000:
            manager.enter(event("update", start=moment(attack_start * 1e9), **changes), now)
            manager.review("203.0.113.7", clients, now, now)
            yield now


def test_a_trial_neither_lifts_a_ban_nor_undoes_an_unban():
    banned, unbanned = manager_of(), manager_of()
    ban = Ban(target="203.0.113.7", protocol="udp", source_port=19).rule()
    for now, _ in zip(
        *(on_trial(each, range(1000, 2000)) for each in (banned, unbanned)), strict=True
    ):
        if now == 1001:
            banned.ban(ban, 86_400, "user root", now)
        if now == 1008:
            unbanned.unban("203.0.113.7", "user root", now)
    assert (in_force(banned), in_force(unbanned)) == ([("203.0.113.7", 87_401)], [])


@pytest.mark.parametrize(
    ("ban", "refusal"),
    [
        ({"target": "198.51.100.1", "protocol": "udp"}, "not protected"),
        ({"source": "192.0.2.53"}, "trusted spares"),
        ({"source": "192.0.2.0/24", "seconds": 1e9}, "a ban lasts"),
        ({"source": "2001:db8::1"}, "both be IPv4"),
        ({"port": 80}, "needs the protocol"),
        ({}, "is a black hole"),
    ],
)
def test_a_ban_keeps_to_the_policy(ban, refusal):
    ban = Ban(**{"target": "203.0.113.7", **ban})
    with pytest.raises(InputError, match=refusal):
        manager_of(trusted=["192.0.2.53"]).ban(ban.rule(), ban.seconds, "", 0)


def test_a_black_hole_waits_for_the_rules_to_be_derived():
    manager = manager_of(via=["nftables", "rtbh"], black_hole_bps=1e6)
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


@pytest.mark.parametrize(
    ("host", "waiting", "pieces"),
    [
        (7, "", 1),
        (70, "the mode is approve", 1),
        (130, "the mode is propose", 1),
        ("0/24", "the mode is approve", 2),
    ],
)
def test_each_customer_has_its_own_mode(host, waiting, pieces):
    customers = {
        mode: {"prefixes": f"203.0.113.{64 * number}/26", "response": {"mode": mode}}
        for number, mode in enumerate(["automatic", "approve", "propose"])
    }
    policy = Settings(
        protect="203.0.113.0/24", customers=customers, response={"mode": "automatic"}
    ).policy()
    manager = RuleManager(policy, EnforcementState(), 0)
    manager.enter(event(host=host), 0)
    assert [each.waiting for each in manager.entries()] == [waiting]
    assert len(policy.pieces_of(f"203.0.113.{host}")) == pieces
