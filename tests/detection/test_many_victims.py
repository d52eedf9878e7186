"""Several attacks at once, from packets to rules."""

import numpy as np
import pytest

from surgewatch.core.addresses import parsed
from surgewatch.core.tuning import MAX_TARGETS
from surgewatch.mitigation.policy import Policy
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import sampled
from tests.traffic_builders import Traffic, events_in, incidents_in, shares_of

HOST = 0x7107


def with_rules(flows):
    events = events_in(flows, targets=MAX_TARGETS)
    ended = [Policy().with_rules(e.incident, e.evidence) for e in events if e.kind == "end"]
    return {incident.target: incident for incident in ended}


@pytest.mark.parametrize(("count", "sampling_rate"), [(12, 1), (40, 1), (40, 1000), (110, 1000)])
def test_separate_victims_in_one_network_each_get_an_incident_and_rules(count, sampling_rate):
    traffic, hosts = Traffic(), [subnet << 8 | 7 for subnet in range(count)]
    for host in hosts:
        if sampling_rate == 1:
            traffic.amplification(0, 2, 1000, host)
        else:
            traffic.amplification(0, 20, 5, host, sampling_rate=sampling_rate)
    incidents = with_rules(traffic.flows())
    assert sorted(incidents) == sorted(map(traffic.address, hosts))
    assert all(each.rules and each.reasons for each in incidents.values())


@pytest.mark.parametrize("sampling_rate", [1, 10])
def test_a_heavy_victim_inside_a_thin_carpet_keeps_its_incident_and_rules(sampling_rate):
    traffic = Traffic()
    traffic.syn_flood(0, 9, 20_000, lambda count: traffic.rng.integers(65_536, size=count))
    traffic.amplification(6, 9, 10_000, HOST)
    incidents = with_rules(sampled(RandomSource(0), traffic.flows(), sampling_rate))
    assert sorted(incidents) == ["203.0.0.0/16", traffic.address(HOST)]
    victim = incidents[traffic.address(HOST)]
    assert victim.packets == pytest.approx(30_000, rel=0.05)
    assert "udp from port 123" in str(victim.rules[0])


@pytest.mark.parametrize(("subnets", "length"), [(256, 56), (4096, 52), (64, 58)])
def test_a_carpet_on_the_first_address_of_many_ipv6_subnets_names_their_prefix(subnets, length):
    traffic = Traffic(ipv6=True)
    traffic.amplification(0, 6, 6000, traffic.rng.integers(subnets, size=36_000) << 8 | 1)
    (incident,) = with_rules(traffic.flows()).values()
    assert incident.target == f"2001:db8::/{length}"
    assert incident.packets == pytest.approx(36_000, rel=0.15)


def test_no_host_stands_out_from_a_sampled_carpet_by_luck():
    traffic = Traffic(ipv6=True)
    hosts = traffic.rng.integers(64, size=25 * 60) << 8 | 1
    traffic.amplification(0, 60, 25, hosts, sampling_rate=1000)
    assert list(with_rules(traffic.flows())) == ["2001:db8::/58"]


@pytest.mark.parametrize(
    ("ipv6", "first", "count", "prefix"),
    [(True, 0x30000, 65_536, "2001:db8:0:300::/56"), (False, 0x4000, 16_384, "203.0.64.0/18")],
)
def test_a_thin_carpet_is_as_wide_as_its_attack(ipv6, first, count, prefix):
    traffic = Traffic(ipv6)
    traffic.amplification(0, 9, 6000, first + traffic.rng.integers(count, size=54_000))
    assert [parsed(each.target) for each in incidents_in(traffic.flows())] == [parsed(prefix)]


def test_a_flood_from_a_host_that_is_itself_flooded_is_no_backscatter():
    traffic = Traffic()
    traffic.syn_flood(0, 8, 100, HOST)
    times = traffic.times(6, 8, 50_000)
    traffic.send(times, (HOST, 443), (9, traffic.ports(len(times))), "SA")
    found = {each.target: each.vectors[0].name for each in incidents_in(traffic.flows())}
    assert found == {traffic.address(HOST): "syn_flood", traffic.address(9): "synack_flood"}


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("connections", [300, 1000])
def test_two_small_vectors_on_a_busy_server_are_counted_whole(connections, answered):
    traffic = Traffic()
    traffic.web(0, 30, connections, HOST)
    traffic.syn_flood(10, 30, 600, HOST, answered=answered)
    traffic.amplification(10, 30, 300, HOST)
    (incident,) = incidents_in(traffic.flows())
    assert incident.packets == pytest.approx(18_000, rel=0.1)
    assert list(shares_of(incident)) == [("syn_flood", None), ("udp_amplification", "ntp")]
    assert np.allclose(list(shares_of(incident).values()), [2 / 3, 1 / 3], atol=0.05)
