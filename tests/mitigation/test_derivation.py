from dataclasses import replace

import numpy as np
import pytest

import surgewatch
from surgewatch.core.addresses import parsed
from surgewatch.core.packet import FIRST_FRAGMENT, LATER_FRAGMENT
from surgewatch.detection.classifier import FixedVerdict
from surgewatch.mitigation.listing import rules_text
from surgewatch.mitigation.policy import Policy
from surgewatch.training.simulation.views import FlowCache
from tests.traffic_builders import MODEL, Traffic, events_in

VICTIM, RESOLVER = 7, 9 << 24 | 9
both_versions = pytest.mark.parametrize("ipv6", [False, True])


# So that a rule's safety does not rest on the model missing the attack.
SUSPICIOUS = FixedVerdict(10)


def ruled(traffic, policy=None, cache=None, classifier=MODEL):
    flows = cache.export(traffic.flows()) if cache else traffic.flows()
    (end,) = [event for event in events_in(flows, classifier=classifier) if event.kind == "end"]
    return (policy or Policy()).with_rules(end.incident, end.evidence)


def texts(incident, format="nftables"):
    return [str(rule) for rule in incident.rules if format in rule.formats]


def asking(traffic, port, sizes, end=45):
    """The victim's own questions to a server, and the answers."""
    times = traffic.times(0, end, 20)
    ends = (VICTIM, traffic.ports(len(times))), (RESOLVER, port)
    traffic.send(times, *ends, payload=45)
    traffic.send(times + 0.01, *ends[::-1], payload=traffic.rng.integers(*sizes, len(times)))


def flood(traffic, source, port, **fields):
    times = traffic.times(40, 43, 5000)
    sources = traffic.outsiders(len(times), 900) if source is None else source
    traffic.send(times, (sources, traffic.ports(len(times))), (VICTIM, port), **fields)


@both_versions
def test_a_service_that_the_target_does_not_use_is_dropped_by_its_port(ipv6):
    traffic = Traffic(ipv6)
    asking(traffic, 53, (60, 400))
    traffic.amplification(40, 43, 5000, VICTIM, port=11211, payload=1400)
    traffic.amplification(40, 43, 300, VICTIM, port=1900, payload=300)
    (rule,) = ruled(traffic).rules
    assert str(rule) == "drop udp from port 1900, 11211"
    assert (rule.formats, rule.collateral) == (("nftables", "flowspec"), 0)
    assert rule.coverage > 0.98


def test_a_service_that_the_target_uses_is_spared_by_length():
    traffic = Traffic()
    asking(traffic, 161, (60, 300))
    traffic.amplification(40, 43, 5000, VICTIM, port=161, payload=1400)
    (text,) = texts(ruled(traffic))
    assert text.startswith("drop udp from port 161 of length 3")


def test_dns_answers_of_ordinary_sizes_need_state_and_flowspec_only_limits_them():
    traffic = Traffic()
    asking(traffic, 53, (60, 400))
    traffic.amplification(40, 43, 5000, VICTIM, port=53, payload=900)
    incident = ruled(traffic)
    assert texts(incident) == ["drop unsolicited udp from port 53"]
    (limit,) = [rule for rule in incident.rules if "flowspec" in rule.formats]
    assert (limit.limit_pps, limit.needs_approval) == (1000, True)
    assert limit.match.lengths[0][0] > 500
    assert "large DNS answers" in limit.note


def test_later_fragments_get_a_rule_of_their_own():
    traffic = Traffic()
    times, reflectors = traffic.amplification(
        0, 3, 3000, VICTIM, 389, 1472, record_flags=FIRST_FRAGMENT
    )
    traffic.send(
        times + 1e-5, (reflectors, 0), (VICTIM, 0), payload=900, record_flags=LATER_FRAGMENT
    )
    assert sorted(texts(ruled(traffic))) == ["drop udp from port 389", "drop udp later fragments"]


def test_a_syn_flood_that_looks_real_gets_a_proxy_and_a_limit_only_on_approval():
    traffic = Traffic()
    traffic.web(0, 43, 30, VICTIM)
    flood(traffic, None, 443, flags="S", ip_bytes=60)
    proxy, limit = ruled(traffic).rules
    assert str(proxy).startswith("answer tcp syn to port 443 with a SYN proxy, but for 1,0")
    assert (proxy.formats, proxy.collateral, proxy.needs_approval) == (("nftables",), 0, False)
    assert str(limit) == "limit tcp syn to port 443 to 1,000 packets/s"
    assert limit.collateral == pytest.approx(0.8, abs=0.02)
    assert (limit.formats, limit.needs_approval) == (("flowspec",), True)


def test_one_source_is_named():
    traffic = Traffic()
    traffic.web(0, 43, 30, VICTIM)
    flood(traffic, 66 << 24 | 6, 443, flags="S", ip_bytes=60)
    assert texts(ruled(traffic)) == ["drop tcp syn to port 443 from 66.0.0.6"]


@pytest.mark.parametrize(
    ("port", "fields", "spared"),
    [
        (179, {"flags": "S", "ip_bytes": 60}, "BGP"),
        (22, {"flags": "S", "ip_bytes": 60}, "SSH"),
        (22, {"flags": "A"}, "SSH"),
    ],
)
def test_a_forged_source_cannot_have_a_peer_or_the_operator_blocked(port, fields, spared):
    traffic = Traffic()
    flood(traffic, 66 << 24 | 6, port, **fields)
    incident = ruled(traffic)
    assert not incident.rules
    assert f"cannot be told from {spared}" in incident.rule_notes[0]


@pytest.mark.parametrize(
    ("ports", "fields"),
    [
        *(((port, port), {"payload": 300}) for port in (500, 4500, 51820)),
        ((67, 68), {"payload": 300}),
        ((49152, 3784), {"payload": 24}),
        ((40123, 179), {"flags": "A"}),
        ((587, 40123), {"flags": "SA"}),
        ((53, 40123), {"payload": 200}),
    ],
)
def test_fixing_both_ports_does_not_get_a_vital_service_dropped(ports, fields):
    traffic = Traffic()
    times = traffic.times(0, 3, 15_000)
    traffic.send(times, (traffic.outsiders(len(times)), ports[0]), (VICTIM, ports[1]), **fields)
    for rule in ruled(traffic, classifier=SUSPICIOUS).rules:
        assert rule.match.unsolicited
        assert ports[1] == 40123


def test_a_flood_on_random_ports_spares_outbound_udp_and_more_services_than_are_kept():
    traffic = Traffic()
    for port in range(27_000, 27_020):
        traffic.udp_service(0, 43, 30, VICTIM, port, (40, 1200), (40, 1200), clients=4)
    flood(traffic, None, traffic.ports(15_000), payload=traffic.rng.integers(1400, size=15_000))
    assert all(rule.needs_approval for rule in ruled(traffic).rules)


def test_an_ipv6_packet_with_an_ipv4_source_gives_no_source_match():
    traffic = Traffic(ipv6=True)
    mapped = {"source_high": 0, "source_low": 0xFFFF42000006}
    flood(traffic, 1, 443, flags="S", ip_bytes=80, **mapped)
    assert not any(rule.match.sources for rule in ruled(traffic).rules)


def test_a_forged_resolver_is_not_blocked():
    traffic = Traffic()
    asking(traffic, 53, (60, 400))
    times = traffic.times(40, 43, 20_000)
    traffic.send(times, (RESOLVER, 53), (VICTIM, traffic.ports(len(times))), payload=300)
    traffic.amplification(40, 43, 5000, VICTIM, port=53, payload=300)
    incident = ruled(traffic)
    assert texts(incident) == ["drop unsolicited udp from port 53"]
    assert not texts(incident, "flowspec")
    assert incident.rule_notes[0].startswith("FlowSpec keeps no state. No safe rule")


def test_what_bears_a_trusted_address_gets_no_rule():
    traffic = Traffic()
    flood(traffic, 66 << 24 | 6, 443, flags="S")
    incident = ruled(traffic, Policy(trusted=(parsed("66.0.0.0/24"),)))
    assert not incident.rules
    assert "100% of the attack bears trusted source addresses" in incident.rule_notes[0]


def test_a_stateful_rule_needs_approval_if_the_feed_shows_one_direction():
    traffic = Traffic()
    times = traffic.times(0, 3, 5000)
    source = traffic.outsiders(len(times), 3000), 443
    traffic.send(times, source, (VICTIM, traffic.ports(len(times))), "SA")
    (rule,) = ruled(traffic).rules
    assert (str(rule), rule.needs_approval) == ("drop unsolicited tcp syn+ack", True)


def test_records_of_one_packet_give_its_flags_and_length():
    traffic = Traffic()
    flood(traffic, None, 443, flags="S")
    times, reflectors = traffic.amplification(40, 43, 3000, VICTIM, 389, 1472)
    traffic.send(
        times + 1e-5, (reflectors, 0), (VICTIM, 0), payload=900, record_flags=LATER_FRAGMENT
    )
    assert sorted(texts(ruled(traffic, cache=FlowCache(1, 60, 1)), "flowspec")) == [
        "drop tcp syn to port 443 of length 0-43",
        "drop udp from port 389",
        "drop udp later fragments",
    ]


def test_ntp_reflection_in_records_gets_a_length_rule_for_flowspec():
    traffic = Traffic()
    asking(traffic, 123, (48, 49))
    times = traffic.times(40, 50, 3000)
    traffic.send(times, (traffic.outsiders(len(times), 200), 123), (VICTIM, 80), payload=440)
    (rule,) = ruled(traffic, cache=FlowCache(1, 5, 1)).rules
    assert (rule.match.source_ports, rule.coverage) == (((123, 123),), 1)
    assert "flowspec" in rule.formats


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("port-0-to-0", "drop udp from port 0 to port 0"), ("any-port-to-0", "to port 0")],
)
def test_records_with_port_0_get_rules_that_match(data, name, wanted):
    (incident,) = surgewatch.detect(data / f"field/faults/{name}.v9.pcap.zst", exports=True)
    assert wanted in str(incident.rules[0])
    assert incident.rules[0].coverage > 0.95


@pytest.mark.parametrize("has_tunnel", [False, True])
def test_esp_is_dropped_unless_the_host_has_ipsec(has_tunnel):
    traffic = Traffic()
    traffic.web(0, 43, 30, VICTIM)
    traffic.send(traffic.times(0, 43, 20 * has_tunnel), (RESOLVER, 0), (VICTIM, 0), None, 900, 50)
    times = traffic.times(40, 43, 20_000)
    traffic.send(times, (traffic.outsiders(len(times)), 0), (VICTIM, 0), None, 900, 50)
    assert texts(ruled(traffic)) == ["drop esp"] * (not has_tunnel)


def test_a_limit_in_flowspec_leaves_room_for_the_clients_bytes():
    traffic = Traffic()
    traffic.udp_service(0, 43, 400, VICTIM, 27_015, (20, 1400), (40, 1200), clients=50)
    times = traffic.times(40, 43, 60_000)
    sources = traffic.outsiders(len(times)), traffic.ports(len(times))
    traffic.send(times, sources, (VICTIM, 27_015), payload=40)
    (limit,) = [each for each in ruled(traffic).rules if "flowspec" in each.formats]
    assert limit.limit_pps * limit.mean_length > 4 * 400 * 738


@pytest.mark.parametrize("watched_seconds", [0, 40])
def test_collateral_is_unknown_if_the_target_was_not_watched(watched_seconds):
    traffic = Traffic()
    traffic.web(40 - watched_seconds, 43, 1, VICTIM + 1)
    flood(traffic, None, 443, flags="S")
    traffic.amplification(40, 43, 3000, VICTIM, 389, 1400)
    found = {str(each): (each.collateral, each.needs_approval) for each in ruled(traffic).rules}
    collateral = 0 if watched_seconds else None
    assert found == {
        "drop tcp syn to port 443 of length 0-43": (collateral, not watched_seconds),
        "drop udp from port 389": (collateral, False),
    }


def test_a_false_incident_has_the_collateral_of_what_came_before():
    traffic = Traffic()
    traffic.send(traffic.times(0, 43, 20), (RESOLVER, 5000), (VICTIM, 2990), payload=300)
    traffic.send(traffic.times(40, 43, 200_000), (RESOLVER, 5000), (VICTIM, 2990), payload=300)
    rules = ruled(traffic).rules
    assert rules
    assert all(each.collateral != 0 and each.needs_approval for each in rules)
    assert not any(each.match.sources for each in rules)


def test_rules_that_still_work_are_kept_as_they_are():
    traffic = Traffic()
    traffic.amplification(0, 6, 5000, VICTIM, port=1900)
    traffic.amplification(3, 6, 5000, VICTIM, port=19)
    start, *_, end = events_in(traffic.flows(), is_live=True)
    first = Policy().with_rules(start.incident, start.evidence)
    later = Policy().with_rules(end.incident, end.evidence, first)
    assert texts(later) == [*texts(first), "drop udp from port 19"]


@pytest.mark.parametrize(
    ("target", "pieces"),
    [
        ("203.0.113.200", ["203.0.113.200/32"]),
        ("203.0.113.7", []),
        ("198.51.100.1", []),
        ("203.0.112.0/23", ["203.0.113.64/26", "203.0.113.128/25"]),
        ("203.0.0.0/16", []),
        ("2001:db8::1", []),
    ],
)
def test_rules_keep_to_the_protected_prefixes_and_off_the_spared(target, pieces):
    policy = Policy((parsed("203.0.113.0/24"),), never_mitigate=(parsed("203.0.113.0/26"),))
    assert list(map(str, policy.pieces_of(target))) == pieces


def test_a_listing_keeps_to_the_cap_and_a_black_hole_to_single_hosts():
    traffic = Traffic()
    traffic.amplification(0, 2, 2000, VICTIM, port=19)
    incident = ruled(traffic)
    many = [
        replace(
            incident, target=target, peak_pps=n, rules=[replace(incident.rules[0], target=target)]
        )
        for n, target in enumerate(["203.0.0.1", "203.0.0.2", "203.0.0.3", "203.0.1.0/24"])
    ]
    text = rules_text(many, Policy(max_rules=2), "flowspec", 0)
    assert np.array_equal([f"n {each.target}" in text for each in many], [False, False, True, True])
    assert "2 more rules are over the cap" in text
    assert rules_text(many, Policy(), "rtbh", 0).count("announce route 203.0.0.") == 3
    assert "route 203.0.1." not in rules_text(many, Policy(), "rtbh", 0)


def test_a_vector_that_ends_before_the_other_keeps_its_rule():
    traffic = Traffic()
    traffic.amplification(0, 5, 4000, VICTIM, port=1434)
    traffic.syn_flood(0, 12, 4000, VICTIM)
    assert "drop udp from port 1434" in texts(ruled(traffic, classifier=SUSPICIOUS))
