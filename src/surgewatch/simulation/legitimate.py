"""Ordinary traffic. Each function fixes one service's habits at random and returns its activity.

Given many clients and one server, it is a busy server; given one client and many servers, it is a
resolver, a crawler or a NAT address.
"""

from typing import Any

import numpy as np

from surgewatch.packets.records import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP
from surgewatch.records.services import WEB_PORTS
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.parties import (
    Draw,
    always,
    any_of,
    client_ports,
    counting,
    crowd,
    service_port,
)
from surgewatch.simulation.wire import (
    ECHO,
    ECHO_REPLY,
    SEGMENT,
    TIME_EXCEEDED,
    Activity,
    Parties,
    Path,
    Talks,
    Times,
    Wire,
)


def transfer(talks: Talks, up: bool, sizes: Any, gap: float) -> None:
    """Data one way, acknowledged every second segment."""
    full, rest = np.divmod(np.maximum(sizes, 1).astype(np.int64) - 1, SEGMENT)
    talks.send(up, ACK, SEGMENT, full, gap)
    sent = talks.time + full * gap
    talks.wait(talks.path.server_delay if up else talks.path.client_delay)
    talks.send(not up, ACK, 0, full // 2, 2 * gap)
    acknowledged, talks.time = talks.time + full * gap, sent
    talks.send(up, PSH | ACK, rest + 1)
    talks.time = acknowledged


def close(talks: Talks, by_client: bool) -> None:
    talks.turn(by_client, FIN | ACK)
    talks.turn(not by_client, FIN | ACK)
    talks.send(by_client, ACK)


def retry(talks: Talks, count: int) -> None:
    for attempt in range(count):
        talks.send(True, SYN)
        talks.wait(2**attempt, 0.02)


def connections(
    dice: Dice,
    clients: Draw,
    servers: Draw,
    *,
    outbound: bool = False,
    largest: float = 3e5,
    brisk: bool = False,
) -> Activity:
    """Web, mail and other services over TCP, with the failures that every real service has.

    A few machines that open many connections, like proxies and load tests, are `brisk`: they leave
    none idle for long.
    """
    port = service_port(dice, 80, 80, 443, 443, 443, 8080, 25, 22, 993, 53, 445, 3306, 6379, 502)
    is_peer_to_peer = outbound and dice.chance(0.25)
    servers = crowd(dice, 500, 50_000) if is_peer_to_peer else servers
    ports = any_of(dice, 1024, 65536) if is_peer_to_peer else always(port)
    begin = Parties(clients, servers, client_ports(dice), ports, TCP, Path.random(dice))
    request, response = dice.scale(10, 1500), dice.scale(10, largest)
    if dice.chance(0.15):
        request, response = response, request
    spread, rounds = dice.pick(0, 0.3, 1, 1.5), dice.pick(1, 1, 1, 2, 4, 12, 30)
    think, work, linger = dice.scale(1e-4, 5), dice.scale(5e-5, 0.2), dice.scale(1e-4, 20)
    if brisk and port in WEB_PORTS:
        think, linger = min(think, 0.2), min(linger, 0.3)
    gap, has_tls, has_banner = dice.scale(1e-5, 5e-3), dice.chance(0.45), dice.chance(0.12)
    failing = 0.45 if is_peer_to_peer else 0.06
    unanswered, refused, unused = dice.share(failing), dice.share(failing), dice.share(0.15)
    reset = dice.share(0.25 if port in WEB_PORTS and (brisk or not outbound) else 1)
    client_closes, acknowledges = dice.pick(0, 0.5, 1), dice.pick(0, 0.5, 1)

    def act(wire: Wire, times: Times) -> None:
        lost, talks = begin(wire, times).split(unanswered)
        retry(lost, 3)
        lost, talks = talks.split(refused)
        lost.turn(True, SYN)
        lost.send(False, RST | ACK, window=0)
        talks.handshake()
        lost, talks = talks.split(unused)
        lost.wait(linger)
        close(lost, by_client=True)
        if has_banner:
            talks.turn(False, PSH | ACK, 40)
        if has_tls:
            talks.turn(True, PSH | ACK, 517)
            transfer(talks, False, dice.around(len(talks), 2500, 0.7), gap)
            talks.send(True, PSH | ACK, 80)
        for done in range(1, rounds + 1):
            transfer(talks, True, dice.around(len(talks), request, spread / 2), gap)
            talks.split(acknowledges)[0].send(False, ACK)
            talks.wait(work)
            transfer(talks, False, dice.around(len(talks), response / rounds**0.5, spread), gap)
            talks.split(max(acknowledges, 0.5))[0].send(True, ACK)
            ending, talks = talks.split(1 if done == rounds else 1 / rounds)
            talks.wait(think, 1)
            ending.wait(linger)
            aborted, ending = ending.split(reset)
            aborted.send(True, RST | ACK, count=1 + (spread > 1), gap=1e-4, window=0)
            for part, by_client in zip(ending.split(client_closes), (True, False), strict=True):
                close(part, by_client)

    return act


def queries(dice: Dice, clients: Draw, servers: Draw, *, outbound: bool = False) -> Activity:
    """Questions and answers over UDP: DNS, NTP, and the rest."""
    service = dice.weighted({"dns": 5, "ntp": 2, "other": 2, "peers": 2})
    port, ask, answer, spreads = {
        "dns": (53, dice.between(32, 60), dice.scale(60, 330), (0.22, dice.between(0.3, 0.75))),
        "ntp": (123, 48, 48, (0, 0)),
    }.get(service) or (
        service_port(dice, 161, 1812, 5060, 3478, 11211, 27015, 137, 389, 5683, 88, 6881),
        dice.scale(15, 400),
        dice.scale(20, 500),
        (dice.pick(0.1, 0.5), dice.pick(0.2, 0.6)),
    )
    among_peers = service == "peers"
    ports = always(port)
    if among_peers and outbound:
        servers, ports = crowd(dice, 500, 50_000), any_of(dice, 1024, 65536)
    is_fixed = outbound and dice.chance(0.9 if among_peers else 0.15)
    source_ports = always(service_port(dice, port)) if is_fixed else client_ports(dice)
    unanswered = dice.share(0.6 if among_peers and outbound else 0.12)
    begin = Parties(clients, servers, source_ports, ports, UDP, Path.random(dice))
    work, repeats = dice.scale(2e-5, 0.05), dice.pick(1, 1, 1, 2, 3)
    pause, symmetric = dice.scale(1e-4, 2), dice.between(0, 0.7) * (service == "ntp")

    def act(wire: Wire, times: Times) -> None:
        talks, count = begin(wire, times), len(times)
        talks.client_port[dice.which(count, symmetric)] = port
        for _ in range(repeats):
            talks.turn(True, payload=dice.around(count, ask, spreads[0]))
            lost, answered = talks.split(unanswered)
            lost.split(0.25)[0].refuse(False, quoted=28 + int(ask))
            answered.wait(work, 1)
            answered.datagram(False, dice.around(len(answered), answer, spreads[1]))
            answered.split(unanswered / 4)[0].refuse(True, quoted=28 + int(answer))
            talks.wait(pause)

    return act


def pings(dice: Dice, clients: Draw, servers: Draw, count: int = 1) -> Activity:
    begin = Parties(clients, servers, always(0), always(0), ICMP, Path.random(dice))
    size, lost = dice.pick(56, 56, 32, 20, 1000), dice.share(0.3)
    pause = dice.pick(0.02, 0.5, 1)
    traced = dice.share(0.5)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        talks.turn(True, payload=size, count=count, gap=pause, icmp_type=ECHO)
        silent, talks = talks.split(lost)
        silent.server = silent.server ^ 0x10000  # a router on the way
        silent.split(traced)[0].refuse(False, TIME_EXCEEDED)
        talks.send(False, 0, size, count, pause, icmp_type=ECHO_REPLY)

    return act


def probes(dice: Dice, sources: Draw, targets: Draw, ports: Draw, source_ports: Draw) -> Activity:
    """Scans, and the stray packets that every address gets."""
    begin = Parties(sources, targets, source_ports, ports, TCP, Path.random(dice))
    refusing, stray = dice.pick(0, 0.2, 1), dice.share(0.3)
    window = dice.pick(1024, 65535, 14600)

    def act(wire: Wire, times: Times) -> None:
        datagrams, talks = begin(wire, times).split(stray)
        datagrams.send(True, payload=dice.around(len(datagrams), 50), protocol=UDP)
        backscatter, talks = talks.split(stray / 2)
        backscatter.send(True, SYN | ACK, source_port=80)
        talks.turn(True, SYN, window=window, header=20)
        talks.split(refusing)[0].send(False, RST | ACK, window=0)

    return act


def background_scans(dice: Dice, targets: Draw) -> Activity:
    ports = any_of(dice, 1, dice.pick(1024, 10_000, 65536))
    return probes(dice, crowd(dice, 20, 5000), targets, ports, any_of(dice, 1024, 65536))


def sweep(dice: Dice, targets: Draw, ports: int) -> Activity:
    """One scanner, from one port, that tries each address or port once."""
    tried = (
        counting(dice, 1, 65536, 7919) if ports > 1 else always(service_port(dice, 22, 23, 80, 445))
    )
    return probes(dice, crowd(dice, 1, 1), targets, tried, always(int(client_ports(dice)(1)[0])))


def checks(dice: Dice, clients: Draw, servers: Draw, is_up: bool = False) -> Activity:
    """A few machines that test a port, or that keep trying a service which is down."""
    port = always(service_port(dice, 80, 443, 22, 445))
    begin = Parties(clients, servers, client_ports(dice), port, TCP, Path.random(dice))
    outcome = dice.pick("open", "reset", *(() if is_up else ("half", "refused", "silent")))

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        if outcome == "open":
            talks.handshake()
            close(talks, by_client=True)
        elif outcome == "reset":
            talks.handshake()
            talks.send(True, RST | ACK, window=0)
        elif outcome == "silent":
            retry(talks, 3)
        else:
            talks.turn(True, SYN)
            talks.turn(False, SYN | ACK if outcome == "half" else RST | ACK)
            talks.split(outcome == "half")[0].send(True, RST)

    return act


def announcements(dice: Dice, group: int) -> Activity:
    """Discovery on a local network: a few hosts call a group, and no one answers there."""
    port = dice.pick(5353, 1900, 1900, 137, 137, 138, 5355, 67, 3702, 17500, 47808)
    hosts, size = crowd(dice, 1, 400), 50 if port == 137 else dice.scale(30, 450)
    own_ports = always(port) if dice.chance(0.6) else client_ports(dice)
    begin = Parties(hosts, always(group), own_ports, always(port), UDP, Path.random(dice))
    repeats = dice.pick(1, 1, 3, 10)

    def act(wire: Wire, times: Times) -> None:
        begin(wire, times).send(
            True, 0, dice.around(len(times), size, 0.3 * (port != 137)), repeats, 0.02
        )

    return act


def unheard(dice: Dice, hosts: Draw, is_stream: bool) -> Activity:
    """A few machines that send a stream, or keep asking a service that does not answer."""
    port = int(dice.rng.integers(1024, dice.pick(2000, 65536)))
    size, spread = dice.scale(30, 1500), dice.pick(0, 0.3, 0.8, 1.5)
    if not is_stream:
        port = service_port(dice, 53, 53, 53, 123, 161, 5060, 0, 443, 3478)
        size, spread = dice.scale(1, 120), dice.pick(0, 0.2, 0.5)
    own_ports = dice.pick(always(port), always(int(client_ports(dice)(1)[0])))
    if not is_stream and (port < 1024 or dice.chance(0.5)):
        own_ports = dice.pick(always(int(client_ports(dice)(1)[0])), client_ports(dice))
    begin = Parties(crowd(dice, 1, 3), hosts, own_ports, always(port), UDP, Path.random(dice))
    burst, control = dice.pick(1, 1, 2, 5), dice.share(0.15)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        payload = np.minimum(dice.around(len(talks), size, spread), 1450)
        talks.send(True, 0, payload, burst if is_stream else 1, 1e-3)
        reports = talks.split(control)[0]
        reports.client_port, reports.server_port = reports.client_port ^ 2, reports.server_port ^ 2
        reports.send(True, payload=dice.around(len(reports), 200, 0.8))

    return act
