"""Surges and limits, under a model that sees no attack."""

import numpy as np
import pytest

from surgewatch.core.addresses import parsed
from surgewatch.core.thresholds import Limit, Thresholds
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.views import FlowCache
from tests.traffic_builders import START_NS, Blind, Traffic, incidents_in

HOST, OTHER, PEER = 0x7107, 0x0907, 0x0B000001
_RECORDS = {"is_exported": True, "cache": FlowCache(5, 10, 1), "arrival": "when due"}
VIEWS = {
    "packets": View(),
    "one direction": View(inbound_only=True),
    "1:100": View(sampling_rate=100),
    "records": View(**_RECORDS),
    "records at 1:100": View(True, 100, **_RECORDS),
}


@pytest.fixture(params=["IPv4", "IPv6"])
def traffic(request):
    traffic = Traffic(ipv6=request.param == "IPv6")
    traffic.web(0, 20, 2, OTHER)
    return traffic


def found_in(flows, *limits, **options):
    return incidents_in(flows, classifier=Blind(), thresholds=Thresholds(limits=limits), **options)


def sampled_flood(traffic, start, end, pps, flows=1, port=40_000, payload=1400, **fields):
    times = traffic.times(start, end, pps / 1000)
    source = PEER + traffic.rng.integers(flows, size=len(times)), port
    traffic.send(times, source, (HOST, 5004), payload=payload, sampling_rate=1000, **fields)


@pytest.mark.parametrize("flows", [1, 32])
def test_5_gbit_to_an_idle_host_is_an_incident_for_as_long_as_it_lasts(traffic, flows):
    sampled_flood(traffic, 20, 620, 440_000, flows)
    (incident,) = found_in(traffic.flows())
    assert (incident.target, incident.trigger) == (traffic.address(HOST), "surge")
    assert incident.vectors[0].name == "udp_flood"
    assert (incident.end - incident.start).total_seconds() == pytest.approx(600, abs=1)
    assert incident.packets == pytest.approx(600 * 440_000, rel=0.01)
    assert (incident.detected_at - incident.start).total_seconds() < 1.5


@pytest.mark.parametrize(
    ("flood", "vector"),
    [
        ({"flows": 4, "port": 11211}, ("udp_amplification", "memcached")),
        ({"flags": "S", "payload": 0}, ("syn_flood", None)),
        ({"protocol": 47}, ("other", "gre")),
        ({"flows": 300, "port": 32_000}, ("udp_amplification", "port 32000")),
    ],
)
def test_a_surge_is_named(traffic, flood, vector):
    sampled_flood(traffic, 20, 30, 300_000, **flood)
    (incident,) = found_in(traffic.flows())
    assert [(each.name, each.service) for each in incident.vectors] == [vector]


def test_one_long_record_is_enough(traffic):
    traffic.records(20, 200, 440_000, (PEER, 40_000), (HOST, 5004), every=60, sampling_rate=1000)
    (incident,) = found_in(traffic.flows())
    assert incident.peak_pps == pytest.approx(440_000, rel=0.02)


@pytest.mark.parametrize(("pps", "seconds"), [(70_000, 300), (400_000, 0.2)])
def test_less_traffic_or_a_brief_burst_is_no_surge(traffic, pps, seconds):
    sampled_flood(traffic, 20, 20 + seconds, pps)
    assert found_in(traffic.flows()) == []


def test_a_surge_needs_ten_times_the_usual_peak(traffic):
    sampled_flood(traffic, 0, 100, 150_000)
    sampled_flood(traffic, 30, 60, 900_000)
    assert found_in(traffic.flows()) == []
    sampled_flood(traffic, 80, 100, 4_000_000)
    assert len(found_in(traffic.flows())) == 1


@pytest.mark.parametrize("kind", ["tcp", "quic", "answered", "beside a session"])
def test_a_transfer_is_no_surge(traffic, kind):
    fields = {"tcp": {"flags": "A"}, "quic": {"port": 443}}.get(kind, {})
    sampled_flood(traffic, 20, 40, 800_000, **fields)
    if kind == "answered":
        traffic.send(np.array([20.01]), (HOST, 5004), (PEER, 40_000), payload=20)
    if kind == "beside a session":
        ends = (PEER, 40_001), (HOST, 5201)
        traffic.send(np.array([19.0]), *ends, "PA", 37)
        traffic.send(np.array([19.1]), *ends[::-1], "PA", 1)
    assert found_in(traffic.flows()) == []


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("limit", "target"),
    [
        ({"prefix": parsed("203.0.113.0/24")}, "203.0.113.7"),
        ({"prefix": parsed("203.0.112.0/20"), "per": "total"}, "203.0.112.0/20"),
        ({"per": "total"}, "0.0.0.0/0"),
    ],
)
def test_a_limit_fires_on_legitimate_traffic_above_it_and_not_below(view, limit, target):
    traffic = Traffic()
    traffic.download(0, 40, 2000, HOST)
    flows = traffic.flows()
    flows = VIEWS[view].of(RandomSource(0), flows, flows["destination_port"] == 50_000)

    def found(**rate):
        return found_in(flows, Limit(**limit, **rate), protect=["203.0.0.0/16"], targets=256)

    for rate in ({"pps": 1400}, {"bps": 16e6}):
        (incident,) = found(**rate)
        assert (incident.target, incident.trigger) == (target, "limit")
        assert incident.peak_pps == pytest.approx(2000, rel=0.2)
    assert found(pps=2600, bps=31e6) == []


def test_the_narrowest_limit_holds_for_a_host_and_totals_add_up():
    traffic = Traffic()
    for host in (HOST, HOST + 1, OTHER):
        traffic.download(0, 10, 1000, host)
    limits = [Limit(pps=500), Limit(parsed("203.0.113.7"), pps=5000)]
    limits += [
        Limit(parsed(prefix), "total", pps)
        for prefix, pps in [("203.0.0.0/16", 2400), ("203.0.113.0/24", 2400), ("203.0.9.0/24", 700)]
    ]
    found = found_in(traffic.flows(), *limits, protect=["203.0.0.0/16"])
    expected = {"203.0.113.8", "203.0.9.7", "203.0.0.0/16", "203.0.9.0/24"}
    assert {each.target for each in found} == expected
    assert all(each.start.timestamp() < START_NS / 1e9 + 6 for each in found)
