"""Ordinary traffic. Each function fixes one service's habits at random and returns its activity.

Given many clients and one server, it is a busy server; given one client and many servers, it is a
resolver, a crawler or a NAT address.
"""

from typing import Any

import numpy as np

from surgewatch.core.packet import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP
from surgewatch.core.ports import WEB_PORTS
from surgewatch.training.simulation.parties import (
    Draw,
    always,
    any_of,
    client_ports,
    counting,
    crowd,
    service_port,
)
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import (
    ECHO,
    ECHO_REPLY,
    SEGMENT,
    TIME_EXCEEDED,
    Activity,
    Parties,
    Path,
    SimulatedConnections,
    Times,
    Wire,
)


def transfer(connections: SimulatedConnections, up: bool, sizes: Any, gap: float) -> None:
    """Data one way, acknowledged every second segment."""
    full, rest = np.divmod(np.maximum(sizes, 1).astype(np.int64) - 1, SEGMENT)
    connections.send(up, ACK, SEGMENT, full, gap)
    sent = connections.time + full * gap
    connections.wait(connections.path.server_delay if up else connections.path.client_delay)
    connections.send(not up, ACK, 0, full // 2, 2 * gap)
    acknowledged, connections.time = connections.time + full * gap, sent
    connections.send(up, PSH | ACK, rest + 1)
    connections.time = acknowledged


def close(connections: SimulatedConnections, by_client: bool) -> None:
    connections.turn(by_client, FIN | ACK)
    connections.turn(not by_client, FIN | ACK)
    connections.send(by_client, ACK)


def retry(connections: SimulatedConnections, count: int) -> None:
    for attempt in range(count):
        connections.send(True, SYN)
        connections.wait(2**attempt, 0.02)


def connections(
    random: RandomSource,
    clients: Draw,
    servers: Draw,
    *,
    outbound: bool = False,
    largest: float = 3e5,
    brisk: bool = False,
    alike: bool = False,
) -> Activity:
    """Web, mail and other services over TCP, with the failures that every real service has.

    A few machines that open many connections, like proxies and load tests, are `brisk`: they leave
    none idle for long. Only those, and fleets of devices, ask a web server for things all `alike`.
    """
    port = service_port(random, 80, 80, 443, 443, 443, 8080, 25, 22, 993, 53, 445, 3306, 6379, 502)
    is_peer_to_peer = outbound and random.chance(0.25)
    servers = crowd(random, 500, 50_000) if is_peer_to_peer else servers
    ports = any_of(random, 1024, 65536) if is_peer_to_peer else always(port)
    begin = Parties(clients, servers, client_ports(random), ports, TCP, Path.random(random))
    request, response = random.scale(10, 1500), random.scale(10, largest)
    if random.chance(0.15):
        request, response = response, request
    spread, rounds = random.pick(0, 0.3, 1, 1.5), random.pick(1, 1, 1, 2, 4, 12, 30)
    if alike or (port in WEB_PORTS and not (spread or brisk or outbound)):
        spread = 0 if alike else 0.45
    think, work, linger = random.scale(1e-4, 5), random.scale(5e-5, 0.2), random.scale(1e-4, 20)
    if brisk and port in WEB_PORTS:
        think, linger = min(think, 0.2), min(linger, 0.3)
    gap, has_tls, has_banner = random.scale(1e-5, 5e-3), random.chance(0.45), random.chance(0.12)
    failing = 0.45 if is_peer_to_peer else 0.06
    unanswered, refused, unused = random.share(failing), random.share(failing), random.share(0.15)
    reset = random.share(0.25 if port in WEB_PORTS and brisk else 1)
    client_closes, acknowledges = random.pick(0, 0.5, 1), random.pick(0, 0.5, 1)

    def act(wire: Wire, times: Times) -> None:
        lost, connections = begin(wire, times).split(unanswered)
        retry(lost, 3)
        lost, connections = connections.split(refused)
        lost.turn(True, SYN)
        lost.send(False, RST | ACK, window=0)
        connections.handshake()
        lost, connections = connections.split(unused)
        lost.wait(linger)
        close(lost, by_client=True)
        if has_banner:
            connections.turn(False, PSH | ACK, 40)
        if has_tls:
            connections.turn(True, PSH | ACK, 517)
            transfer(connections, False, random.around(len(connections), 2500, 0.7), gap)
            connections.send(True, PSH | ACK, 80)
        for done in range(1, rounds + 1):
            transfer(connections, True, random.around(len(connections), request, spread / 2), gap)
            connections.split(acknowledges)[0].send(False, ACK)
            connections.wait(work)
            transfer(
                connections,
                False,
                random.around(len(connections), response / rounds**0.5, spread),
                gap,
            )
            connections.split(max(acknowledges, 0.5))[0].send(True, ACK)
            ending, connections = connections.split(1 if done == rounds else 1 / rounds)
            connections.wait(think, 1)
            ending.wait(linger)
            aborted, ending = ending.split(reset)
            aborted.send(True, RST | ACK, count=1 + (spread > 1), gap=1e-4, window=0)
            for part, by_client in zip(ending.split(client_closes), (True, False), strict=True):
                close(part, by_client)

    return act


def queries(
    random: RandomSource, clients: Draw, servers: Draw, *, outbound: bool = False
) -> Activity:
    """Questions and answers over UDP: DNS, NTP, and the rest."""
    service = random.weighted({"dns": 5, "ntp": 2, "other": 2, "peers": 2})
    port, ask, answer, spreads = {
        "dns": (
            53,
            random.between(32, 60),
            random.scale(60, 330),
            (0.22, random.between(0.3, 0.75)),
        ),
        "ntp": (123, 48, 48, (0, 0)),
    }.get(service) or (
        service_port(random, 161, 1812, 5060, 3478, 11211, 27015, 137, 389, 5683, 88, 6881),
        random.scale(15, 400),
        random.scale(20, 500),
        (random.pick(0.1, 0.5), random.pick(0.2, 0.6)),
    )
    among_peers = service == "peers"
    ports = always(port)
    if among_peers and outbound:
        servers, ports = crowd(random, 500, 50_000), any_of(random, 1024, 65536)
    is_fixed = outbound and random.chance(0.9 if among_peers else 0.15)
    source_ports = always(service_port(random, port)) if is_fixed else client_ports(random)
    unanswered = random.share(0.6 if among_peers and outbound else 0.12)
    begin = Parties(clients, servers, source_ports, ports, UDP, Path.random(random))
    work, repeats = random.scale(2e-5, 0.05), random.pick(1, 1, 1, 2, 3)
    pause, symmetric = random.scale(1e-4, 2), random.between(0, 0.7) * (service == "ntp")

    def act(wire: Wire, times: Times) -> None:
        connections, count = begin(wire, times), len(times)
        connections.client_port[random.which(count, symmetric)] = port
        for _ in range(repeats):
            connections.turn(True, payload=random.around(count, ask, spreads[0]))
            lost, answered = connections.split(unanswered)
            lost.split(0.25)[0].refuse(False, quoted=28 + int(ask))
            answered.wait(work, 1)
            answered.datagram(False, random.around(len(answered), answer, spreads[1]))
            answered.split(unanswered / 4)[0].refuse(True, quoted=28 + int(answer))
            connections.wait(pause)

    return act


def pings(random: RandomSource, clients: Draw, servers: Draw, count: int = 1) -> Activity:
    begin = Parties(clients, servers, always(0), always(0), ICMP, Path.random(random))
    size, lost = random.pick(56, 56, 32, 20, 1000), random.share(0.3)
    pause = random.pick(0.02, 0.5, 1)
    traced = random.share(0.5)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, payload=size, count=count, gap=pause, icmp_type=ECHO)
        silent, connections = connections.split(lost)
        silent.server = silent.server ^ 0x10000  # a router on the way
        silent.split(traced)[0].refuse(False, TIME_EXCEEDED)
        connections.send(False, 0, size, count, pause, icmp_type=ECHO_REPLY)

    return act


def probes(
    random: RandomSource, sources: Draw, targets: Draw, ports: Draw, source_ports: Draw
) -> Activity:
    """Scans, and the stray packets that every address gets."""
    begin = Parties(sources, targets, source_ports, ports, TCP, Path.random(random))
    refusing, stray = random.pick(0, 0.2, 1), random.share(0.3)
    window = random.pick(1024, 65535, 14600)

    def act(wire: Wire, times: Times) -> None:
        datagrams, connections = begin(wire, times).split(stray)
        datagrams.send(True, payload=random.around(len(datagrams), 50), protocol=UDP)
        backscatter, connections = connections.split(stray / 2)
        backscatter.send(True, SYN | ACK, source_port=80)
        connections.turn(True, SYN, window=window, header=20)
        connections.split(refusing)[0].send(False, RST | ACK, window=0)

    return act


def background_scans(random: RandomSource, targets: Draw) -> Activity:
    ports = any_of(random, 1, random.pick(1024, 10_000, 65536))
    return probes(random, crowd(random, 20, 5000), targets, ports, any_of(random, 1024, 65536))


def sweep(random: RandomSource, targets: Draw, ports: int) -> Activity:
    """One scanner, from one port, that tries each address or port once."""
    tried = (
        counting(random, 1, 65536, 7919)
        if ports > 1
        else always(service_port(random, 22, 23, 80, 445))
    )
    return probes(
        random, crowd(random, 1, 1), targets, tried, always(int(client_ports(random)(1)[0]))
    )


def checks(random: RandomSource, clients: Draw, servers: Draw, is_up: bool = False) -> Activity:
    """A few machines that test a port, or that keep trying a service which is down."""
    port = always(service_port(random, 80, 443, 22, 445))
    begin = Parties(clients, servers, client_ports(random), port, TCP, Path.random(random))
    outcome = random.pick("open", "reset", *(() if is_up else ("half", "refused", "silent")))

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        if outcome == "open":
            connections.handshake()
            close(connections, by_client=True)
        elif outcome == "reset":
            connections.handshake()
            connections.send(True, RST | ACK, window=0)
        elif outcome == "silent":
            retry(connections, 3)
        else:
            connections.turn(True, SYN)
            connections.turn(False, SYN | ACK if outcome == "half" else RST | ACK)
            connections.split(outcome == "half")[0].send(True, RST)

    return act


def announcements(random: RandomSource, group: int) -> Activity:
    """Discovery on a local network: a few hosts call a group, and no one answers there."""
    port = random.pick(5353, 1900, 1900, 137, 137, 138, 5355, 67, 3702, 17500, 47808)
    hosts, size = crowd(random, 1, 400), 50 if port == 137 else random.scale(30, 450)
    own_ports = always(port) if random.chance(0.6) else client_ports(random)
    begin = Parties(hosts, always(group), own_ports, always(port), UDP, Path.random(random))
    repeats = random.pick(1, 1, 3, 10)

    def act(wire: Wire, times: Times) -> None:
        begin(wire, times).send(
            True, 0, random.around(len(times), size, 0.3 * (port != 137)), repeats, 0.02
        )

    return act


def unheard(random: RandomSource, hosts: Draw, is_stream: bool) -> Activity:
    """A few machines that send a stream, or keep asking a service that does not answer."""
    port = int(random.rng.integers(1024, random.pick(2000, 65536)))
    size, spread = random.scale(30, 1500), random.pick(0, 0.3, 0.8, 1.5)
    if not is_stream:
        port = service_port(random, 53, 53, 53, 123, 161, 5060, 0, 443, 3478)
        size, spread = random.scale(1, 120), random.pick(0, 0.2, 0.5)
    own_ports = random.pick(always(port), always(int(client_ports(random)(1)[0])))
    if not is_stream and (port < 1024 or random.chance(0.5)):
        own_ports = random.pick(always(int(client_ports(random)(1)[0])), client_ports(random))
    begin = Parties(crowd(random, 1, 3), hosts, own_ports, always(port), UDP, Path.random(random))
    burst, control = random.pick(1, 1, 2, 5), random.share(0.15)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        payload = np.minimum(random.around(len(connections), size, spread), 1450)
        connections.send(True, 0, payload, burst if is_stream else 1, 1e-3)
        reports = connections.split(control)[0]
        reports.client_port, reports.server_port = reports.client_port ^ 2, reports.server_port ^ 2
        reports.send(True, payload=random.around(len(reports), 200, 0.8))

    return act
