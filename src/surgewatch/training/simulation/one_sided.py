"""A few ordinary connections of which a feed shows one side, so that they look like attacks."""

from dataclasses import replace

import numpy as np

from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.packet import ACK, PSH, RST, TCP, UDP
from surgewatch.training.simulation import legitimate
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.parties import (
    always,
    anyone,
    client_ports,
    crowd,
    service_port,
)
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View, after_silence, on_one_network, with_past
from surgewatch.training.simulation.stream import Stream, packets_of, pulses
from surgewatch.training.simulation.views import FlowCache, as_packets
from surgewatch.training.simulation.wire import Parties, Path, Times, Wire, joined

_PACKET_BUDGET = 40_000


def small_site(load: Load, host: int) -> Stream:
    """A few visitors fetch pages and large files slowly, over connections that they keep open."""
    random = load.random
    port = always(service_port(random, 80, 80, 80, 443, 443, 3389, 22, 993))
    begin = Parties(
        crowd(random, 1, 20), always(host), client_ports(random), port, TCP, Path.random(random)
    )
    request, response = random.scale(40, 1200), random.scale(2000, 500_000)
    gap, linger, reset = random.scale(1e-3, 0.1), random.scale(0.1, 30), random.share(1)
    rounds, think = random.pick(1, 1, 3, 10), random.scale(0.05, 8)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.handshake()
        for _ in range(rounds):
            legitimate.transfer(connections, True, random.around(len(times), request, 0.3), 1e-4)
            sizes = random.around(len(times), response / rounds, 1.2)
            legitimate.transfer(connections, False, sizes, gap)
            connections.wait(think)
        connections.wait(linger)
        aborted, closed = connections.split(reset)
        aborted.send(True, RST | ACK, window=0)
        legitimate.close(closed, by_client=False)

    stream = load.stream(act, 1)
    rate = min(random.scale(0.1, 2), _PACKET_BUDGET / stream.packets_per_start / load.seconds)
    length, pause = random.scale(0.3, 5), random.scale(3, 30)
    return replace(stream, rate=rate * (1 + pause / length), shape=pulses(length, pause))


def long_session(load: Load, host: int) -> Stream:
    """A transfer or a remote desktop that began long ago, seen from either of its ends."""
    random = load.random
    clients, servers = [crowd(random, 1, 2), always(host)][:: random.pick(1, -1)]
    port = always(service_port(random, 3389, 22, 443, 80, 5900, 1433, 45_000, 51_413))
    members = Parties(clients, servers, client_ports(random), port, TCP, Path.random(random))(
        Wire(random), np.zeros(random.pick(1, 1, 1, 2, 6))
    )
    up, down = random.pick(0, random.scale(8, 300)), random.pick(1448, random.scale(8, 300))
    spread = random.pick(0, 0.05, 0.5)

    def act(wire: Wire, times: Times) -> None:
        connections = members.only(random.rng.integers(len(members), size=len(times)))
        connections.wire, connections.time = wire, times
        for is_up, size in ((False, down), (True, up)):
            payload = np.minimum(random.around(len(times), size, spread), 1448)
            connections.turn(is_up, ACK | PSH * (0 < size < 1448), payload)

    return replace(load.stream(act, random.scale(0.03, 1) * _PACKET_BUDGET / load.seconds), start=0)


def many_downloads(load: Load, host: int) -> Stream:
    """A proxy, a balancer or a test client that is served by a few machines."""
    random = load.random
    ends = [always(host), crowd(random, 1, 40)][:: random.pick(1, 1, -1)]
    fetches = legitimate.connections(random, *ends, outbound=True, largest=30_000, brisk=True)
    return load.stream(fetches, random.scale(0.03, 1) * _PACKET_BUDGET / min(load.seconds, 20))


def table_walk(load: Load, host: int) -> Stream:
    """A device answers thousands of a poller's questions in a moment, each with a few bytes."""
    random = load.random
    own_port = always(int(client_ports(random)(1)[0]))
    port = always(random.pick(161, 161, 161, 3478, 623, 47808))
    begin = Parties(always(host), crowd(random, 1, 3), own_port, port, UDP, Path.random(random))
    size, spread = random.scale(30, 130), random.pick(0, 0.1, 0.3)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, payload=45)
        connections.send(False, payload=random.around(len(times), size, spread))

    seconds, start = random.scale(0.3, 5), random.between(0, 5)
    return Stream(act, random.scale(60, 7000) / seconds, 2, start, start + seconds, paced=True)


def one_sided(random: RandomSource) -> Flows:
    kind = random.weighted({small_site: 4, long_session: 2, many_downloads: 1.5, table_walk: 2})
    is_exported = random.chance(0.7)
    cache = replace(FlowCache.random(random), flags="all") if is_exported else None
    rate = round(random.scale(2, 1000)) if kind is long_session and random.chance(0.5) else 1
    view = View(random.chance(0.85), rate, is_exported, cache=cache)
    seconds = random.scale(10, 20 if kind is many_downloads else 150)
    load, host = Load(random, seconds, view.boost(random)), int(anyone(random)(1)[0])
    streams = [kind(load, host)]
    streams += [load.role(always(host), random.scale(0.3, 20)) for _ in range(random.pick(0, 0, 1))]
    simulated = joined(list(packets_of(random, streams, seconds)))
    inbound = simulated["destination"] == host
    simulated = on_one_network(simulated, host) if random.chance(0.3) else simulated
    flows = view.of(random, flows_of(as_packets(simulated)), inbound, load.boost)
    return (
        with_past(random, flows)
        if random.chance(0.2)
        else after_silence(random, flows, random.chance(0.7))
    )
