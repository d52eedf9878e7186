from dataclasses import replace

import numpy as np
import pytest

from surgewatch.core.addresses import parsed
from surgewatch.core.packet import FIRST_FRAGMENT, LATER_FRAGMENT
from surgewatch.mitigation.listing import rules_text
from surgewatch.mitigation.policy import Policy
from surgewatch.training.simulation.views import FlowCache
from tests.traffic_builders import MODEL, Traffic, events_in

VICTIM, RESOLVER = 7, 9 << 24 | 9
both_versions = pytest.mark.parametrize("ipv6", [False, True])


class Suspicious:
    """So that a rule's safety does not rest on the model missing the attack."""

    ordinary = MODEL.ordinary

    def log_odds(self, windows):
        return np.full(windows.shape[:2], 10, np.float32)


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


def test_a_syn_flood_that_looks_real_is_limited_and_says_so():
    traffic = Traffic()
    traffic.web(0, 43, 30, VICTIM)
    flood(traffic, None, 443, flags="S", ip_bytes=60)
    (rule,) = ruled(traffic).rules
    assert str(rule) == "limit tcp syn to port 443 to 1,000 packets/s"
    assert rule.collateral == pytest.approx(0.8, abs=0.02)
    assert rule.needs_approval
    assert "SYN cookies" in rule.note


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
    for rule in ruled(traffic, classifier=Suspicious()).rules:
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


@pytest.mark.parametrize("port", [0, 443])
def test_exported_records_give_no_port_0_flags_or_lengths(port):
    traffic = Traffic()
    flood(traffic, None, port, flags="S")
    times, reflectors = traffic.amplification(40, 43, 3000, VICTIM, 389, 1472)
    traffic.send(
        times + 1e-5, (reflectors, 0), (VICTIM, 0), payload=900, record_flags=LATER_FRAGMENT
    )
    incident = ruled(traffic, cache=FlowCache(1, 60, 1))
    assert {"drop udp from port 389", "drop udp later fragments"} <= set(texts(incident))
    for match in (rule.match for rule in incident.rules):
        assert (match.lengths, match.flags_set, match.flags_clear) == ((), 0, 0)
        assert all(first for first, _ in match.source_ports + match.destination_ports)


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
    assert "drop udp from port 1434" in texts(ruled(traffic, classifier=Suspicious()))
