"""Attacks by protected hosts."""

import numpy as np
import pytest

from surgewatch.core.addresses import PrefixSet
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.observation import OBSERVATION
from surgewatch.inputs.once import CountOnce
from tests.traffic_builders import Traffic, incidents_in

HOST, VICTIM = 0x7107, 0x0B000001
PROTECTED = ["203.0.0.0/16", "2001:db8::/48"]


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_host_that_floods_is_named(ipv6):
    traffic = Traffic(ipv6)
    traffic.web(0, 8, 200, HOST)
    times = traffic.times(3, 8, 4000)
    traffic.send(times, (HOST, traffic.ports(len(times))), (1 << 30, 80), "S")
    (incident,) = incidents_in(traffic.flows(), protect=PROTECTED)
    assert (incident.direction, incident.vectors[0].name) == ("outbound", "syn_flood")
    assert (incident.target, incident.origin) == (traffic.address(1 << 30), traffic.address(HOST))
    assert incident.packets == pytest.approx(20_000, rel=0.02)


def test_a_victims_replies_and_a_servers_answers_are_no_outbound_attack():
    traffic = Traffic()
    traffic.syn_flood(0, 6, 5000, HOST, sources=1, answered=True)
    traffic.udp_service(0, 6, 5000, HOST + 1, 53, (30, 70), (80, 500), clients=2)
    (incident,) = incidents_in(traffic.flows(), protect=PROTECTED)
    assert (incident.target, incident.direction, incident.origin) == (
        "203.0.113.7",
        "inbound",
        None,
    )


@pytest.mark.parametrize(("interface", "origins"), [(7, ["192.0.2.1@7"]), (1, [])])
def test_forged_sources_are_named_by_the_inside_interface_that_they_enter(interface, origins):
    traffic = Traffic()
    traffic.web(0, 8, 50, HOST)
    traffic.syn_flood(3, 8, 4000, VICTIM)
    inside = InsideInterfaces(PrefixSet(PROTECTED))
    once, flows = CountOnce(most_flows=1 << 16, inside=inside), traffic.flows()
    seen = np.zeros(len(flows), OBSERVATION)
    seen["flow"], seen["exporter"] = flows, once.number_of("192.0.2.1")
    seen["ingress_interface"] = np.where(flows["source_port"] == 443, 7, 1)
    seen["ingress_interface"][flows["destination_low"] & 0xFFFFFFFF == VICTIM] = interface
    found = incidents_in(once.flows(seen), protect=PROTECTED, interface_names=inside.names)
    assert [each.origin for each in found] == origins
