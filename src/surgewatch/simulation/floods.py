"""Floods that keep no state, and what their victims say back."""

from collections.abc import Callable

import numpy as np

from surgewatch.packets.records import (
    ACK,
    FIN,
    ICMP,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    URG,
)
from surgewatch.records.services import COLLECTOR_PORTS, REFLECTORS
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.parties import (
    Draw,
    always,
    among,
    any_of,
    anyone,
    client_ports,
    counting,
    crowd,
    service_port,
)
from surgewatch.simulation.wire import (
    AS_LATER_FRAGMENT,
    ECHO,
    ECHO_REPLY,
    Activity,
    Parties,
    Path,
    Talks,
    Times,
    Wire,
)

# Payloads of amplified answers, where the service decides them.
_ANSWER_SIZES = {
    53: (700, 4200),
    123: (300, 482),
    161: (60, 5000),
    1900: (250, 420),
    11211: (1400, 1400),
    389: (1300, 3500),
    19: (200, 4000),
    137: (150, 450),
    111: (300, 1100),
    1434: (200, 900),
    69: (30, 516),
}


def _attackers(dice: Dice) -> Draw:
    kind = dice.weighted({"spoofed": 4, "one": 3, "few": 2, "botnet": 2, "range": 0.7})
    if kind == "range":
        first = int(anyone(dice)(1)[0]) & ~0xFFFF
        return any_of(dice, first, first + dice.pick(256, 65536))
    sizes = {"one": (1, 1), "few": (2, 20), "botnet": (20, 20_000)}
    return crowd(dice, *sizes[kind]) if kind in sizes else anyone(dice)


def _source_ports(dice: Dice, fixed: float) -> Draw:
    if dice.chance(fixed):
        return among(dice, client_ports(dice)(dice.pick(1, 1, 4, 30)), 1)
    return dice.pick(counting(dice, 0, 65536), any_of(dice, 0, 65536), client_ports(dice))


def _target_ports(dice: Dice, *usual: int) -> Draw:
    if dice.chance(0.72):
        return always(service_port(dice, *usual))
    return dice.pick(any_of(dice, 1, 65536), counting(dice, 1, 65536), any_of(dice, 1, 1024))


def _disguised(dice: Dice, source_ports: Draw, ports: Draw, to_any: bool) -> tuple[Draw, Draw]:
    """Sometimes from a service's port, to slip through filters.

    Data from there to a client's port would look like a download, so it is not sent `to_any` port.
    """
    if not dice.chance(0.2):
        return source_ports, ports
    port = dice.pick(53, 53, 80, 443, 123, 20, 0, dice.count(1, 1023), dice.count(1024, 65535))
    return always(port), ports if to_any else always(dice.pick(80, 443, 22, dice.count(1, 1023)))


def _sizes(dice: Dice, low: int, high: int) -> Draw:
    if dice.chance(0.7):
        return always(dice.count(low + 1, high + 1) - 1)
    top = dice.count(low + 20, high)
    return any_of(dice, max(low, dice.pick(0, top // 2)), top + 1)


def _opening(
    dice: Dice, protocol: int, sources: Draw, victims: Draw, source_ports: Draw, ports: Draw
) -> Callable[[Wire, Times], Talks]:
    parties = Parties(sources, victims, source_ports, ports, protocol, Path.random(dice), True)
    mirrored = dice.pick(0.3, 1) * dice.chance(0.1)
    is_known = dice.chance(0.15)

    def begin(wire: Wire, times: Times) -> Talks:
        talks, count = parties(wire, times), len(times)
        talks.server_port = np.where(
            dice.which(count, mirrored), talks.client_port, talks.server_port
        )
        if is_known:  # the victim has had dealings with the first attacker
            earlier = talks.only(np.arange(count) == 0)
            earlier.time = earlier.time - 0.01
            earlier.send(False, payload=56, protocol=ICMP, icmp_type=ECHO_REPLY)
        return talks

    return begin


def _answering(dice: Dice) -> float:
    return dice.pick(0, 0, 1, 1, dice.scale(0.003, 1))


def syn_flood(dice: Dice, victims: Draw) -> Activity:
    ports = _target_ports(dice, 80, 80, 80, 443, 443, 443, 8080, 22, 53, 25565, 0)
    ends = _disguised(dice, _source_ports(dice, 0.12), ports, to_any=True)
    begin = _opening(dice, TCP, _attackers(dice), victims, *ends)
    payload = _sizes(dice, 0, 1400) if dice.chance(0.2) else always(0)
    habits = {
        "header": dice.pick(20, 20, 24, 32, 40),
        "window": dice.pick(0, 512, 1024, 5840, 8192, 29200, 65535),
    }
    answering, is_open, resets = _answering(dice), dice.chance(0.65), dice.pick(0, 0, 0.2, 1)
    repeats, attempts = dice.pick(1, 1, 2, 4), dice.pick(1, 1, 1, 1, 3)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        talks.send(True, SYN, payload(len(talks)), attempts, 1.5, **habits)
        talks = talks.split(answering)[0]
        talks.wait(talks.path.server_delay)
        if not is_open:
            talks.send(False, RST | ACK, window=0)
            return
        talks.turn(False, SYN | ACK)
        real, spoofed = talks.split(resets)
        real.send(True, RST, window=0)
        spoofed.wait(1, 0.02)
        spoofed.send(False, SYN | ACK, 0, repeats - 1, 2)

    return act


def synack_flood(dice: Dice, victims: Draw) -> Activity:
    reflector_ports = among(dice, np.array(dice.pick([80], [443], [80, 443, 22, 179, 21])))
    if is_direct := dice.chance(0.4):  # or reflected by any service at all
        odd = always(dice.pick(53, dice.count(1, 1023), dice.count(1024, 65535)))
        reflector_ports = dice.pick(reflector_ports, odd, _source_ports(dice, 0.1))
    sources = _attackers(dice) if is_direct else crowd(dice, 20, 50_000)
    header = dice.pick(20, 24, 24, 28, 40)
    ports = any_of(dice, 0, 65536) if dice.chance(0.6) else _target_ports(dice, 80, 443, 22, 0)
    begin = _opening(dice, TCP, sources, victims, reflector_ports, ports)
    closed, filtered, repeats = dice.share(0.35), dice.share(0.15), dice.pick(1, 1, 2, 5)
    answering = _answering(dice)

    def act(wire: Wire, times: Times) -> None:
        refusing, talks = begin(wire, times).split(closed)
        refusing.send(True, RST | ACK, window=0)
        refusing, talks = talks.split(filtered)
        refusing.refuse(True)
        reset, unanswered = talks.split(answering)
        unanswered.send(True, SYN | ACK, 0, repeats, 1.5, header=header)
        reset.turn(True, SYN | ACK)
        reset.send(False, RST, window=0)

    return act


def _flag_flood(dice: Dice, victims: Draw, flags: int, payload: Draw) -> Activity:
    # A single flow of bare acknowledgements is what a download looks like from one side.
    ports = _target_ports(dice, 80, 443, 22, 0)
    ends = _disguised(dice, _source_ports(dice, 0), ports, flags not in (ACK, PSH | ACK))
    begin = _opening(dice, TCP, _attackers(dice), victims, *ends)
    answering, window = _answering(dice) * (not flags & RST), dice.pick(0, 512, 8192, 65535)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        talks.turn(True, flags, payload(len(talks)), header=20, window=window)
        talks.split(answering)[0].send(False, RST, window=0)

    return act


def ack_flood(dice: Dice, victims: Draw) -> Activity:
    payload = _sizes(dice, 0, 1400) if dice.chance(0.5) else always(0)
    return _flag_flood(dice, victims, dice.pick(ACK, ACK, PSH | ACK, FIN | ACK), payload)


def rst_flood(dice: Dice, victims: Draw) -> Activity:
    return _flag_flood(dice, victims, dice.pick(RST, RST | ACK, RST | FIN), always(0))


def udp_amplification(dice: Dice, victims: Draw) -> Activity:
    services = [dice.pick(*(_ANSWER_SIZES if dice.chance(0.7) else REFLECTORS)) for _ in range(3)]
    is_unknown = dice.chance(0.06)
    ports = (
        any_of(dice, 1024, 65536) if dice.chance(0.5) else _target_ports(dice, 80, 443, 22, 4444)
    )
    sources, answering, filtered = crowd(dice, 4, 30_000), _answering(dice) ** 3, dice.share(0.15)
    vectors = []
    for port in services[: dice.pick(1, 1, 1, 2, 3)]:
        own_ports = always(int(client_ports(dice)(1)[0]) if is_unknown else port)
        size = dice.scale(*_ANSWER_SIZES.get(port, (20, 1400)))
        burst = (
            dice.count(1, 100 if port in (123, 11211) else 10)
            if dice.chance(0.5) and size < 1450
            else 1
        )
        begin = _opening(dice, UDP, sources, victims, own_ports, ports)
        vectors.append((begin, size, dice.pick(0, 0.05, 0.4 if port != 123 else 0), burst))

    def act(wire: Wire, times: Times) -> None:
        chosen = dice.rng.integers(len(vectors), size=len(times))
        for number, (begin, size, spread, burst) in enumerate(vectors):
            refusing, talks = begin(wire, times[chosen == number]).split(filtered)
            refusing.refuse(True)
            sizes = dice.around(len(talks), size, spread)
            if burst > 1:
                talks.send(True, 0, np.minimum(sizes, 1472), burst, 2e-4)
            else:
                talks.datagram(True, sizes)
            talks.wait(talks.path.server_delay)
            talks.split(answering)[0].refuse(False, quoted=min(int(size) + 28, 548))

    return act


def udp_flood(dice: Dice, victims: Draw) -> Activity:
    sources, is_one_flow = _attackers(dice), dice.chance(0.35)
    ports, sizes, answering = (
        _target_ports(dice, 80, 80, 53, 443, 27015, 123, 0),
        _sizes(dice, 0, 1472),
        _answering(dice) ** 3,
    )
    if dice.chance(0.3):
        sizes = always(dice.pick(512, 1000, 1024, 1024, 1400, 1472, 1490))
    if not is_one_flow and dice.chance(0.04):
        sources, ports = crowd(dice, 500, 20_000), always(dice.pick(*COLLECTOR_PORTS))
    if is_one_flow and dice.chance(0.75):
        # One steady flow to an unknown port is a media stream, unless it is refused or empty.
        if dice.chance(0.45):
            ports = always(dice.pick(80, 80, 80, 22, 53, 21, 8080, 0))
        elif dice.chance(0.3):
            sizes = always(dice.count(1, 25) - 1)
        elif dice.chance(0.5):
            answering = dice.scale(0.0005, 1)
        else:
            ports = any_of(dice, 1, 65536)
    elif is_one_flow:
        sources = crowd(dice, 40, 20_000)
    ends = _source_ports(dice, is_one_flow), ports
    if not is_one_flow and dice.chance(0.1):  # to a port that no client would ask from
        ends = always(dice.pick(53, 80, 443, 123)), always(dice.pick(80, 22, 21, 0))
    begin = _opening(dice, UDP, sources, victims, *ends)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        talks.datagram(True, sizes(len(talks)))
        talks.wait(talks.path.server_delay)
        talks.split(answering)[0].refuse(False)

    return act


def socket_flood(dice: Dice, victims: Draw, sees_answers: bool) -> Activity:
    """Many bots, each pouring large datagrams of one size from one socket."""
    # From one side, the same to any other port is a peer-to-peer download.
    usual = (443, 443, 27015, 80, 53)
    ports = (
        _target_ports(dice, *usual)
        if sees_answers and dice.chance(0.5)
        else always(dice.pick(*usual))
    )
    bots = Parties(anyone(dice), victims, client_ports(dice), ports, UDP, Path.random(dice), True)
    sockets = bots(Wire(dice), np.zeros(dice.count(25, 3000)))
    size, answering = (
        dice.pick(512, 516, 1024, 1250, 1400, dice.count(500, 1472)),
        _answering(dice) ** 3,
    )

    def act(wire: Wire, times: Times) -> None:
        talks = sockets.only(dice.rng.integers(len(sockets), size=len(times)))
        talks.wire, talks.time = wire, times
        talks.turn(True, payload=size)
        talks.split(answering)[0].refuse(False)

    return act


def query_flood(dice: Dice, victims: Draw) -> Activity:
    """More DNS questions than the server can answer."""
    begin = _opening(dice, UDP, _attackers(dice), victims, _source_ports(dice, 0), always(53))
    size, answered = dice.between(30, 70), dice.scale(0.02, 0.4)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        talks.turn(True, payload=dice.around(len(talks), size, 0.1))
        talks.split(answered)[0].send(False, payload=int(size) + 60)

    return act


def fragment_flood(dice: Dice, victims: Draw) -> Activity:
    protocol, sizes = dice.pick(UDP, UDP, UDP, ICMP, TCP), _sizes(dice, 8, 1480)
    is_whole = protocol != TCP and dice.chance(0.35)
    ports, size = _target_ports(dice, 80, 53, 443), dice.scale(3000, 65_000)
    begin = _opening(dice, protocol, _attackers(dice), victims, _source_ports(dice, 0), ports)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        if is_whole:
            talks.datagram(True, size, icmp_type=ECHO * (protocol == ICMP))
        else:
            talks.send(True, 0, sizes(len(talks)), **AS_LATER_FRAGMENT)

    return act


def icmp_flood(dice: Dice, victims: Draw) -> Activity:
    begin = _opening(dice, ICMP, _attackers(dice), victims, always(0), always(0))
    icmp_type = dice.weighted({ECHO: 7, ECHO_REPLY: 1.5, 3: 1, 11: 0.3, 13: 0.3})
    sizes = always(dice.pick(0, 0, 32, 56)) if dice.chance(0.5) else _sizes(dice, 0, 1472)
    answering = _answering(dice) * (icmp_type == ECHO)

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        payload = sizes(len(talks))
        talks.turn(True, payload=payload, icmp_type=icmp_type)
        answered = dice.which(len(talks), answering)
        talks.only(answered).send(False, payload=payload[answered], icmp_type=ECHO_REPLY)

    return act


def other_flood(dice: Dice, victims: Draw) -> Activity:
    if dice.chance(0.6):
        return _flag_flood(dice, victims, dice.pick(0, FIN, FIN | PSH | URG, URG, PSH), always(0))
    protocol, sizes = dice.pick(47, 50, 2, 255, 0), _sizes(dice, 0, 1400)
    sources = anyone(dice) if dice.chance(0.5) else crowd(dice, 100, 20_000)
    begin = _opening(dice, protocol, sources, victims, always(0), always(0))

    def act(wire: Wire, times: Times) -> None:
        talks = begin(wire, times)
        talks.send(True, payload=sizes(len(talks)))

    return act
