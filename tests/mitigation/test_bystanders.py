"""A target's own clients are never named, and its defences spare them."""

import json

import numpy as np
import pytest

import surgewatch
from tests.mitigation.test_derivation import VICTIM, flood, ruled
from tests.traffic_builders import Traffic

PLAYERS = (77 << 24) + 256 * np.arange(40)


def playing(traffic, end=50, players=PLAYERS):
    times = traffic.times(0, end, 300)
    clients = players(times) if callable(players) else traffic.rng.choice(players, len(times))
    ends = (clients, 40_000), (VICTIM, 27_015)
    traffic.send(times, *ends, payload=traffic.rng.integers(20, 200, len(times)))
    traffic.send(times + 1e-3, *ends[::-1], payload=300)


def nftables_rule(traffic):
    (rule,) = [each for each in ruled(traffic).rules if "nftables" in each.formats]
    return rule


def test_players_come_first_in_a_forged_flood_on_their_port():
    traffic = Traffic()
    playing(traffic)
    times = traffic.times(40, 43, 20_000)
    ends = (traffic.outsiders(len(times)), traffic.ports(len(times))), (VICTIM, 27_015)
    traffic.send(times, *ends, payload=100)
    traffic.send(times[::5] + 1e-3, ends[1], (ends[0][0][::5], ends[0][1][::5]), payload=20)
    rule = nftables_rule(traffic)
    assert set(rule.spared) == set(map(traffic.address, PLAYERS))
    assert (rule.limit_pps, rule.collateral, rule.needs_approval) == (300, 0, False)
    assert str(rule).endswith("but for 40 known sources")
    assert "77.0." not in json.dumps(rule.as_dict())


def test_that_waits_for_approval_where_clients_keep_changing():
    traffic = Traffic()
    playing(traffic, players=lambda times: (77 << 24) + (times * 10).astype(int))
    times = traffic.times(40, 43, 20_000)
    sources = traffic.outsiders(len(times)), traffic.ports(len(times))
    traffic.send(times, sources, (VICTIM, 27_015), payload=100)
    rule = nftables_rule(traffic)
    assert (rule.collateral > 0.8, rule.needs_approval) == (True, True)


def test_a_flood_in_a_players_name_does_not_get_the_player_named():
    traffic = Traffic()
    playing(traffic)
    traffic.send(traffic.times(40, 43, 200_000), (PLAYERS[3], 999), (VICTIM, 27_015), payload=100)
    for rule in ruled(traffic).rules:
        assert not rule.match.sources
        assert not rule.spared or traffic.address(PLAYERS[3]) in rule.spared


def test_many_heavy_bots_are_each_limited():
    traffic = Traffic()
    playing(traffic)
    times = traffic.times(40, 42, 200_000)
    bots = traffic.outsiders(len(times), 60), traffic.ports(len(times))
    traffic.send(times, bots, (VICTIM, 27_015), payload=100)
    rule = nftables_rule(traffic)
    assert (rule.tool, rule.needs_approval) == ("source_rate", False)
    assert rule.coverage == pytest.approx(1 - 60 * 500 / 200_000, abs=0.06)


def test_connections_from_many_sources_are_limited_for_each():
    traffic = Traffic()
    traffic.web(0, 60, 10, VICTIM)
    times = traffic.times(40, 60, 300)
    ends = (traffic.outsiders(len(times), 40), traffic.ports(len(times))), (VICTIM, 443)
    for step, (is_server, flags) in enumerate([(0, "S"), (1, "SA"), (0, "A")]):
        traffic.send(times + 0.01 * step, *ends[:: -1 if is_server else 1], flags)
    rule = nftables_rule(traffic)
    assert str(rule).startswith("limit tcp to port 443 to 32 connections for each source")


@pytest.mark.parametrize("is_down", [False, True])
def test_an_attack_that_stops_the_service_is_at_least_medium(is_down):
    traffic = Traffic()
    playing(traffic, end=41 if is_down else 50)
    times = traffic.times(0, 50, 300)  # another service goes on for the same clients
    ends = (traffic.rng.choice(PLAYERS, len(times)), 40_000), (VICTIM, 9987)
    traffic.send(times, *ends, payload=60)
    traffic.send(times + 1e-3, *ends[::-1], payload=60)
    traffic.amplification(40, 50, 500, VICTIM, 389, 1400)
    incident = ruled(traffic)
    assert (incident.service_down, incident.severity) == (is_down, "medium" if is_down else "low")


def test_visitors_who_come_once_are_no_outage():
    traffic = Traffic()
    traffic.web(0, 60, 100, VICTIM)
    flood(traffic, None, 443, flags="S")
    traffic.amplification(43, 60, 500, VICTIM, 389, 1400)
    assert not ruled(traffic).service_down


@pytest.mark.parametrize(
    "name", ["lab/slow-post", "lab/slowloris", "lab/wrk-expensive", "attacks/corelight-slowloris"]
)
def test_only_the_attacker_is_named_when_clients_retry_a_full_server(data, name):
    protect = ["198.18.0.0/20"] * name.startswith("lab")
    (incident,) = surgewatch.detect(data / f"field/{name}.pcap.zst", protect=protect)
    named = {source for rule in incident.rules for source in rule.match.sources}
    assert named == {incident.top_sources[0].value}
    assert "reset" in [each.tool for each in incident.rules]


def test_an_outbound_flood_gets_a_rule_that_waits_for_approval(data):
    path = data / "field/lab/outbound-syn.pcap.zst"
    (incident,) = surgewatch.detect(path, protect=["198.18.0.0/20"])
    (rule,) = incident.rules
    assert (rule.target, rule.match.sources) == ("198.19.0.251", ("198.18.15.20",))
    assert (rule.is_outbound, rule.needs_approval, rule.coverage) == (True, True, 1)
