"""Attacks that finish the TCP handshake."""

from dataclasses import replace

import numpy as np

from surgewatch.core.packet import ACK, FIN, PSH, RST, TCP
from surgewatch.core.ports import WEB_PORTS
from surgewatch.training.simulation.legitimate import close, retry, transfer
from surgewatch.training.simulation.parties import Draw, always, client_ports, crowd, service_port
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import (
    Activity,
    Parties,
    Path,
    SimulatedConnections,
    Times,
    Wire,
)


def _attackers(random: RandomSource, victims: Draw, port: int, few: bool = False) -> Parties:
    sources = crowd(random, *random.weighted({(1, 1): 5, (2, 12): 3, (12, 3000): 2 * (not few)}))
    return Parties(
        sources, victims, client_ports(random), always(port), TCP, Path.random(random), True
    )


def connection_flood(random: RandomSource, victims: Draw, sees_answers: bool) -> Activity:
    """Connections left empty, or requests abandoned."""
    return _hasty_connections(
        random, victims, sees_answers, random.weighted({"empty": 2, "abandoned": 3})
    )


def _hasty_connections(
    random: RandomSource, victims: Draw, sees_answers: bool, style: str
) -> Activity:
    port = (
        service_port(random, 80, 443, 22, 25)
        if style == "empty"
        else random.pick(80, 80, *WEB_PORTS)
    )
    # A crowd that is served and then resets is a crowd of browsers.
    begin, request = _attackers(random, victims, port, few=style == "reset"), random.scale(16, 900)
    response, pause = random.scale(150, 15_000), random.scale(1e-4, 0.3)
    ends_by_reset, dropped = (
        random.chance(0.5),
        random.share(0.7) if style != "reset" else random.share(0.3),
    )
    # From one side, only a reset tells an abandoned request from a served one.
    ends_by_reset |= style == "abandoned" and not sees_answers
    server_closes, lingers = random.chance(0.5), random.scale(1e-4, 5)
    if style == "overload" and not sees_answers:  # it shows only in SYNs sent again and again
        dropped = random.between(0.25, 0.8)
    unserved, delay = random.between(0.3, 1), random.scale(1.5, 30)
    failure, requests = (
        random.pick("silence", "silence", "late", "reset", "close"),
        random.pick(1, 1, 1, 3, 10),
    )

    def act(wire: Wire, times: Times) -> None:
        lost, connections = begin(wire, times).split(dropped)
        retry(lost, 3)
        connections.handshake()
        if style == "empty":
            connections.wait(pause)
            _leave(connections, ends_by_reset)
            return
        connections.send(
            True, PSH | ACK, random.around(len(connections), request, 0.15), requests, pause / 10
        )
        if style == "abandoned":
            connections.wait(1e-5)
            connections.turn(True, RST | ACK if ends_by_reset else FIN | ACK)
            late = connections.split(1 - unserved / 2)[0]
            late.wait(pause / 10 + 1e-3)
            late.turn(False, PSH | ACK, min(int(response), 1448))
            late.send(True, RST, count=2, gap=1e-4, window=0)
            return
        connections.wait(connections.path.server_delay)
        connections.send(False, ACK)
        if style == "overload":
            stuck, connections = connections.split(unserved)
            _fail(stuck, failure, delay, int(request))
        connections.wait(pause / 10)
        transfer(connections, False, random.around(len(connections), response, 0.05), 1e-4)
        if style == "reset" or ends_by_reset:
            if server_closes:
                connections.turn(False, FIN | ACK)
                connections.send(True, ACK)
            connections.wait(lingers)
            connections.send(True, RST | ACK, window=0)
        else:
            close(connections, by_client=True)

    return act


def request_flood(
    random: RandomSource, victims: Draw, sees_answers: bool, is_sudden: bool
) -> Activity:
    """A sudden crowd that acts alike, or requests that are reset, queue up or overload a server."""
    is_alike = is_sudden and (random.chance(0.6) or not sees_answers)
    if not is_alike and (not sees_answers or random.chance(0.6)):
        style = random.weighted({"reset": 2 * sees_answers, "overload": 5})
        return _hasty_connections(random, victims, sees_answers, style)
    port = random.pick(80, 80, *WEB_PORTS)
    begin = _attackers(random, victims, port, few=True)
    if is_alike:
        begin = replace(begin, clients=crowd(random, 40, 20_000))
    request, response = random.scale(30, 700), random.scale(150, 15_000)
    spread, dropped = random.pick(0, 0.02, 0.05, 0.08), random.share(0.3)
    rounds = 1 if is_alike else random.count(3, 25)
    delay = random.scale(1e-3, 3) if is_alike else random.scale(0.7, 8)
    has_tls, server_closes = port == 443 and random.chance(0.7), random.chance(0.6)

    def act(wire: Wire, times: Times) -> None:
        lost, connections = begin(wire, times).split(dropped)
        retry(lost, 3)
        connections.handshake()
        if has_tls:
            connections.turn(True, PSH | ACK, 517)
            transfer(connections, False, np.full(len(connections), 2800), 1e-4)
        for _ in range(rounds):
            connections.turn(True, PSH | ACK, random.around(len(connections), request, spread))
            connections.send(False, ACK)
            connections.wait(delay, 0.3)
            transfer(connections, False, np.full(len(connections), response), 1e-4)
            connections.send(True, ACK)
        close(connections, by_client=not server_closes)

    return act


def _leave(connections: SimulatedConnections, by_reset: bool) -> None:
    if by_reset:
        connections.send(True, RST | ACK, window=0)
    else:
        close(connections, by_client=True)


def _fail(connections: SimulatedConnections, failure: str, delay: float, request: int) -> None:
    if failure == "silence":
        unheard = connections.split(0.3)[0]
        unheard.wait(0.2)
        unheard.send(True, PSH | ACK, request, 3, 0.6)
        connections.wait(delay)
        connections.turn(True, FIN | ACK)
        connections.send(False, ACK)
    elif failure == "late":
        connections.wait(delay)
        transfer(connections, False, np.full(len(connections), 10 * request), 1e-4)
        close(connections, by_client=False)
    elif failure == "reset":
        connections.send(False, RST | ACK, window=0)
    else:
        close(connections, by_client=False)


def slow_connections(random: RandomSource, victims: Draw, hold: float) -> Activity:
    """Connections kept open for `hold` seconds: idle, dripping a request or reading slowly."""
    style = random.weighted({"drip": 6, "idle": 2, "read": 2, "served": 2.5})
    port = random.pick(80, 80, *WEB_PORTS) if style != "idle" else service_port(random, 80, 443, 22)
    # From a crowd, connections left idle after an answer are ordinary keep-alives.
    begin, dropped = _attackers(random, victims, port, few=style == "served"), random.share(0.6)
    response = random.scale(150, 15_000)
    interval, drop = random.scale(max(hold / 60, 0.1), min(hold / 2, 15)), random.scale(1, 70)
    opening, pieces = random.scale(16, 500), random.pick(1, 1, 2, 4)
    in_step, times_out, has_tls = (
        random.chance(0.5),
        random.chance(0.5),
        port == 443 and random.chance(0.3),
    )
    syn = {"window": random.pick(28, 512, 1152)} if style == "read" and random.chance(0.7) else {}

    def act(wire: Wire, times: Times) -> None:
        lost, connections = begin(wire, times).split(dropped)
        retry(lost, 5)
        connections.handshake(**syn)
        if has_tls and style == "drip":
            connections.turn(True, PSH | ACK, 517)
            connections.turn(False, PSH | ACK, 1400)
        if style != "idle":
            for _ in range(pieces):
                connections.turn(
                    True, PSH | ACK, random.around(len(connections), opening / pieces, 0.1) + 1
                )
                connections.send(False, ACK)
        if style == "served":
            transfer(connections, False, random.around(len(connections), response, 0.05), 1e-4)
            connections.send(True, ACK)
        if style == "read":
            connections.turn(False, ACK, int(opening))
            connections.send(True, ACK, window=0)
        beats = int(hold / interval)
        # A loop over all sockets drips into them at the same moments.
        connections.time = (
            (connections.time // interval + 1) * interval
            if in_step
            else connections.time + interval
        )
        connections.time += random.rng.random(len(connections)) * interval / 20
        if style == "drip":
            connections.send(
                True, PSH | ACK, random.around(len(connections), drop, 0.15) + 1, beats, interval
            )
            connections.wait(connections.path.server_delay)
            connections.send(False, ACK, 0, beats, interval)
        elif style == "read":
            connections.send(False, ACK, 0, beats, interval)
            connections.wait(connections.path.client_delay)
            connections.send(True, ACK, 0, beats, interval, window=0)
        connections.time += beats * interval
        if times_out:
            connections.send(False, PSH | ACK, 400)
        close(connections, by_client=not times_out)

    return act
