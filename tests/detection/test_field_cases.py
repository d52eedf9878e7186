"""Situations in which other detectors failed their users, over IPv4 and IPv6."""

from ipaddress import ip_address, ip_network

import numpy as np
import pytest

from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.packet import FIRST_FRAGMENT, LATER_FRAGMENT
from tests.traffic_builders import Traffic, incidents_in, shares_of

HOST = 0x7107


@pytest.fixture(params=["IPv4", "IPv6"])
def traffic(request):
    return Traffic(ipv6=request.param == "IPv6")


def the_incident(traffic, host=HOST):
    (incident,) = incidents_in(traffic.flows())
    assert incident.target == traffic.address(host)
    return incident


@pytest.mark.parametrize("rate", [500, 200_000])
def test_one_fast_download_or_stream_is_no_attack(traffic, rate):
    traffic.web(0, 12, 5, HOST)
    traffic.download(10, 11.5, rate, HOST)
    times = traffic.times(10, 11.5, rate)
    ends = (traffic.outsiders(1)[0], 40_000), (HOST + 1, 5004)
    traffic.send(times, *ends, payload=1316)
    if rate > 10_000:  # unanswered, that would be a surge
        traffic.send(times[:1], *ends[::-1], payload=32)
    assert incidents_in(traffic.flows()) == []


@pytest.mark.parametrize("history", [0, 30])
def test_a_flash_crowd_and_busy_servers_are_no_attack(traffic, history):
    traffic.web(0, history, 10, HOST)
    traffic.web(history, history + 4, 5000, HOST)
    busy = history, history + 4, 10_000
    traffic.udp_service(*busy, 1, 53, (30, 70), (80, 500))
    traffic.udp_service(*busy, 2, 123, (48, 49), (48, 49))
    traffic.udp_service(*busy, 3, 27015, (30, 120), (100, 700), clients=200)
    traffic.udp_service(*busy, 4, 51820, (80, 1400), (80, 1400), clients=40)
    assert incidents_in(traffic.flows()) == []


def test_a_small_flood_on_a_quiet_host_is_a_low_incident(traffic):
    traffic.web(0, 60, 2, HOST)
    traffic.syn_flood(40, 60, 80, HOST, answered=True)
    incident = the_incident(traffic)
    assert incident.severity == "low"
    assert incident.packets == pytest.approx(1600, rel=0.1)
    assert incident.against_normal[0].normal_pps < 10


@pytest.mark.parametrize("each_host", [2000, 4])
def test_carpet_bombing_is_one_incident_for_the_prefix(traffic, each_host):
    seconds = 1 if each_host > 100 else 10
    traffic.syn_flood(
        0, seconds, 256 * each_host, lambda n: 0x7100 + traffic.rng.integers(256, size=n)
    )
    (incident,) = incidents_in(traffic.flows())
    prefix = ip_network(incident.target)
    assert all(ip_address(traffic.address(host)) in prefix for host in (0x7100, 0x71FF))
    assert ip_address(traffic.address(0x7200)) not in prefix
    assert incident.peak_pps == pytest.approx(256 * each_host, rel=0.15)


def test_mixed_vectors_are_named_with_their_shares(traffic):
    traffic.web(0, 15, 300, HOST)
    traffic.syn_flood(5, 15, 6000, HOST, answered=True)
    traffic.amplification(5, 15, 2000, HOST, port=1900, payload=320)
    incident = the_incident(traffic)
    expected = {("syn_flood", None): 0.75, ("udp_amplification", "ssdp"): 0.25}
    assert shares_of(incident) == pytest.approx(expected, abs=0.04)
    assert incident.packets == pytest.approx(80_000, rel=0.08)


def test_amplification_on_a_busy_nat_address_names_the_service(traffic):
    for _ in range(4):
        traffic.download(0, 12, 5000, HOST)
    times = traffic.times(0, 12, 300)
    asker, resolver = (HOST, traffic.ports(len(times))), (traffic.outsiders(len(times), 3), 53)
    traffic.send(times, asker, resolver, payload=40)
    traffic.send(times + 0.02, resolver, asker, payload=traffic.rng.integers(60, 300, len(times)))
    traffic.amplification(6, 12, 2000, HOST, port=11211, payload=1400)
    incident = the_incident(traffic)
    assert shares_of(incident)["udp_amplification", "memcached"] > 0.95
    assert incident.packets == pytest.approx(12_000, rel=0.15)


def test_later_fragments_count_toward_their_amplification(traffic):
    times, reflectors = traffic.amplification(
        0, 4, 1000, HOST, 53, 1472, record_flags=FIRST_FRAGMENT
    )
    for size in (1480, 900):
        traffic.send(
            times + 1e-5, (reflectors, 0), (HOST, 0), None, size, record_flags=LATER_FRAGMENT
        )
    incident = the_incident(traffic)
    assert shares_of(incident) == {("udp_amplification", "dns"): 1}
    assert incident.packets == pytest.approx(12_000, rel=0.01)
    assert [share.value for share in incident.top_source_ports] == ["53/udp"]


@pytest.mark.parametrize("sources", [1, 20, None])
def test_the_victims_replies_make_no_victims(traffic, sources):
    traffic.syn_flood(0, 4, 10_000, HOST, sources, answered=True)
    times, reflectors = traffic.amplification(0, 4, 10_000, HOST)
    traffic.send(
        times, (HOST, 0), (reflectors, 0), None, 468, 1, icmp_type=1 if traffic.ipv6 else 3
    )
    the_incident(traffic)


def test_resets_and_icmp_errors_belong_to_the_reflection(traffic):
    for rate, flags in ((4000, "SA"), (800, "RA"), (300, None)):
        times = traffic.times(0, 4, rate)
        ports = (80, traffic.ports(len(times))) if flags else (0, 0)
        ends = (traffic.outsiders(len(times)), ports[0]), (HOST, ports[1])
        error = (
            {} if flags else {"protocol": 1, "payload": 48, "icmp_type": 1 if traffic.ipv6 else 3}
        )
        traffic.send(times, *ends, flags, **error)
    incident = the_incident(traffic)
    assert shares_of(incident) == {("synack_flood", None): 1}
    assert incident.packets == pytest.approx(20_400, rel=0.03)


def test_pulses_are_one_incident_and_a_long_pause_ends_it(traffic):
    for start in (0, 47, 94, 300):
        traffic.syn_flood(start, start + 2, 3000, HOST)
    first, second = incidents_in(traffic.flows())
    assert (first.end - first.start).total_seconds() == pytest.approx(96, abs=0.05)
    assert (first.packets, second.packets) == pytest.approx((18_000, 6000), rel=0.01)


@pytest.mark.parametrize("victim", [0x7F000001, 0xE0000105, 0xFFFFFFFF, 0x00010000])
def test_a_victim_may_have_any_address(victim):
    traffic = Traffic()
    traffic.syn_flood(0, 1, 5000, victim)
    the_incident(traffic, victim)


def test_one_late_record_of_a_long_stream_is_no_attack(traffic):
    traffic.web(0, 20, 5, HOST)
    packets = 3 * 3600 * 900
    stream = {
        "packets": packets,
        "ip_bytes": 1344 * packets,
        "seconds": 3 * 3600,
        "record_flags": IS_AGGREGATE,
    }
    ends = (traffic.outsiders(1)[0], 40_000), (HOST, 5004)
    traffic.send(np.array([15.0]), *ends, None, 1316 * packets, **stream)
    assert incidents_in(traffic.flows()) == []


@pytest.mark.parametrize("delay", [0.15, 0.3, 0.45])
def test_a_resolver_that_is_slow_to_answer_is_no_attack_but_a_flood_on_it_is(delay):
    traffic = Traffic()
    traffic.udp_service(0, 30, 1000, HOST, 53, (38, 80), (90, 700), delay=delay)
    assert incidents_in(traffic.flows()) == []
    times = traffic.times(20, 30, 2000)
    forged = traffic.outsiders(len(times)), traffic.ports(len(times))
    traffic.send(times, forged, (HOST, 53), payload=traffic.rng.integers(38, 80, len(times)))
    assert [each.vectors[0].name for each in incidents_in(traffic.flows())] == ["udp_flood"]
