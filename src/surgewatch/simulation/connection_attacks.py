"""Attacks that finish the TCP handshake."""

import numpy as np

from surgewatch.packets.records import ACK, FIN, PSH, RST, TCP
from surgewatch.records.services import WEB_PORTS
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.legitimate import close, retry, transfer
from surgewatch.simulation.parties import Draw, always, client_ports, crowd, service_port
from surgewatch.simulation.wire import Activity, Parties, Path, Talks, Times, Wire


def _attackers(dice: Dice, victims: Draw, port: int, few: bool = False) -> Parties:
    sources = crowd(dice, *dice.weighted({(1, 1): 5, (2, 12): 3, (12, 3000): 2 * (not few)}))
    return Parties(sources, victims, client_ports(dice), always(port), TCP, Path.random(dice), True)


def connection_flood(dice: Dice, victims: Draw, sees_answers: bool) -> Activity:
    """Connections left empty, requests abandoned, or more requests than the server can serve."""
    style = dice.weighted(
        {
            "empty": 2,
            "abandoned": 3,
            "reset": 2 * sees_answers,
            "overload": 5 if sees_answers else 2,
        }
    )
    port = (
        service_port(dice, 80, 443, 22, 25) if style == "empty" else dice.pick(80, 80, *WEB_PORTS)
    )
    # A crowd that is served and then resets is a crowd of browsers.
    begin, request = _attackers(dice, victims, port, few=style == "reset"), dice.scale(16, 900)
    response, pause = dice.scale(150, 15_000), dice.scale(1e-4, 0.3)
    ends_by_reset, dropped = (
        dice.chance(0.5),
        dice.share(0.7) if style != "reset" else dice.share(0.3),
    )
    # From one side, only a reset tells an abandoned request from a served one.
    ends_by_reset |= style == "abandoned" and not sees_answers
    server_closes, lingers = dice.chance(0.5), dice.scale(1e-4, 5)
    if style == "overload" and not sees_answers:  # it shows only in SYNs sent again and again
        dropped = dice.between(0.25, 0.8)
    unserved, delay = dice.between(0.3, 1), dice.scale(1.5, 30)
    failure, requests = (
        dice.pick("silence", "silence", "late", "reset", "close"),
        dice.pick(1, 1, 1, 3, 10),
    )

    def act(wire: Wire, times: Times) -> None:
        lost, talks = begin(wire, times).split(dropped)
        retry(lost, 3)
        talks.handshake()
        if style == "empty":
            talks.wait(pause)
            _leave(talks, ends_by_reset)
            return
        talks.send(True, PSH | ACK, dice.around(len(talks), request, 0.15), requests, pause / 10)
        if style == "abandoned":
            talks.wait(1e-5)
            talks.turn(True, RST | ACK if ends_by_reset else FIN | ACK)
            late = talks.split(1 - unserved / 2)[0]
            late.wait(pause / 10 + 1e-3)
            late.turn(False, PSH | ACK, min(int(response), 1448))
            late.send(True, RST, count=2, gap=1e-4, window=0)
            return
        talks.wait(talks.path.server_delay)
        talks.send(False, ACK)
        if style == "overload":
            stuck, talks = talks.split(unserved)
            _fail(stuck, failure, delay, int(request))
        talks.wait(pause / 10)
        transfer(talks, False, dice.around(len(talks), response, 0.05), 1e-4)
        if style == "reset" or ends_by_reset:
            if server_closes:
                talks.turn(False, FIN | ACK)
                talks.send(True, ACK)
            talks.wait(lingers)
            talks.send(True, RST | ACK, window=0)
        else:
            close(talks, by_client=True)

    return act


def _leave(talks: Talks, by_reset: bool) -> None:
    if by_reset:
        talks.send(True, RST | ACK, window=0)
    else:
        close(talks, by_client=True)


def _fail(talks: Talks, failure: str, delay: float, request: int) -> None:
    if failure == "silence":
        unheard = talks.split(0.3)[0]
        unheard.wait(0.2)
        unheard.send(True, PSH | ACK, request, 3, 0.6)
        talks.wait(delay)
        talks.turn(True, FIN | ACK)
        talks.send(False, ACK)
    elif failure == "late":
        talks.wait(delay)
        transfer(talks, False, np.full(len(talks), 10 * request), 1e-4)
        close(talks, by_client=False)
    elif failure == "reset":
        talks.send(False, RST | ACK, window=0)
    else:
        close(talks, by_client=False)


def slow_connections(dice: Dice, victims: Draw, hold: float) -> Activity:
    """Connections kept open for `hold` seconds: idle, dripping a request or reading slowly."""
    style = dice.weighted({"drip": 6, "idle": 2, "read": 2, "served": 2.5})
    port = dice.pick(80, 80, *WEB_PORTS) if style != "idle" else service_port(dice, 80, 443, 22)
    # From a crowd, connections left idle after an answer are ordinary keep-alives.
    begin, dropped = _attackers(dice, victims, port, few=style == "served"), dice.share(0.6)
    response = dice.scale(150, 15_000)
    interval, drop = dice.scale(max(hold / 60, 0.1), min(hold / 2, 15)), dice.scale(1, 70)
    opening, pieces = dice.scale(16, 500), dice.pick(1, 1, 2, 4)
    in_step, times_out, has_tls = (
        dice.chance(0.5),
        dice.chance(0.5),
        port == 443 and dice.chance(0.3),
    )
    syn = {"window": dice.pick(28, 512, 1152)} if style == "read" and dice.chance(0.7) else {}

    def act(wire: Wire, times: Times) -> None:
        lost, talks = begin(wire, times).split(dropped)
        retry(lost, 5)
        talks.handshake(**syn)
        if has_tls and style == "drip":
            talks.turn(True, PSH | ACK, 517)
            talks.turn(False, PSH | ACK, 1400)
        if style != "idle":
            for _ in range(pieces):
                talks.turn(True, PSH | ACK, dice.around(len(talks), opening / pieces, 0.1) + 1)
                talks.send(False, ACK)
        if style == "served":
            transfer(talks, False, dice.around(len(talks), response, 0.05), 1e-4)
            talks.send(True, ACK)
        if style == "read":
            talks.turn(False, ACK, int(opening))
            talks.send(True, ACK, window=0)
        beats = int(hold / interval)
        # A loop over all sockets drips into them at the same moments.
        talks.time = (talks.time // interval + 1) * interval if in_step else talks.time + interval
        talks.time += dice.rng.random(len(talks)) * interval / 20
        if style == "drip":
            talks.send(True, PSH | ACK, dice.around(len(talks), drop, 0.15) + 1, beats, interval)
            talks.wait(talks.path.server_delay)
            talks.send(False, ACK, 0, beats, interval)
        elif style == "read":
            talks.send(False, ACK, 0, beats, interval)
            talks.wait(talks.path.client_delay)
            talks.send(True, ACK, 0, beats, interval, window=0)
        talks.time += beats * interval
        if times_out:
            talks.send(False, PSH | ACK, 400)
        close(talks, by_client=not times_out)

    return act
