"""Floods that keep no state, and what their victims say back."""

from collections.abc import Callable

import numpy as np

from surgewatch.core.packet import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP, URG
from surgewatch.core.ports import COLLECTOR_PORTS, REFLECTORS
from surgewatch.training.simulation.parties import (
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
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import (
    AS_LATER_FRAGMENT,
    ECHO,
    ECHO_REPLY,
    Activity,
    Parties,
    Path,
    SimulatedConnections,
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


def _attackers(random: RandomSource) -> Draw:
    kind = random.weighted({"spoofed": 4, "one": 3, "few": 2, "botnet": 2, "range": 0.7})
    if kind == "range":
        first = int(anyone(random)(1)[0]) & ~0xFFFF
        return any_of(random, first, first + random.pick(256, 65536))
    sizes = {"one": (1, 1), "few": (2, 20), "botnet": (20, 20_000)}
    return crowd(random, *sizes[kind]) if kind in sizes else anyone(random)


def _unlike_scanner(random: RandomSource, source_ports: Draw, ports: Draw) -> Draw:
    """One address that tries port after port from a few of its own is scanning."""
    own, tried = (len(np.unique(draw(64))) for draw in (source_ports, ports))
    return crowd(random, 8, 20_000) if own <= 30 < tried else _attackers(random)


def _source_ports(random: RandomSource, fixed: float) -> Draw:
    if random.chance(fixed):
        return among(random, client_ports(random)(random.pick(1, 1, 4, 30)), 1)
    return random.pick(counting(random, 0, 65536), any_of(random, 0, 65536), client_ports(random))


def _target_ports(random: RandomSource, *usual: int) -> Draw:
    if random.chance(0.72):
        return always(service_port(random, *usual))
    return random.pick(
        any_of(random, 1, 65536), counting(random, 1, 65536), any_of(random, 1, 1024)
    )


def _disguised(
    random: RandomSource, source_ports: Draw, ports: Draw, to_any: bool
) -> tuple[Draw, Draw]:
    """Sometimes from a service's port, to slip through filters.

    Data from there to a client's port would look like a download, so it is not sent `to_any` port.
    """
    if not random.chance(0.2):
        return source_ports, ports
    port = random.pick(
        53, 53, 80, 443, 123, 20, 0, random.count(1, 1023), random.count(1024, 65535)
    )
    return always(port), ports if to_any else always(
        random.pick(80, 443, 22, random.count(1, 1023))
    )


def _sizes(random: RandomSource, low: int, high: int) -> Draw:
    if random.chance(0.7):
        return always(random.count(low + 1, high + 1) - 1)
    top = random.count(low + 20, high)
    return any_of(random, max(low, random.pick(0, top // 2)), top + 1)


def _opening(
    random: RandomSource,
    protocol: int,
    sources: Draw,
    victims: Draw,
    source_ports: Draw,
    ports: Draw,
) -> Callable[[Wire, Times], SimulatedConnections]:
    parties = Parties(sources, victims, source_ports, ports, protocol, Path.random(random), True)
    mirrored = random.pick(0.3, 1) * random.chance(0.1)
    is_known = random.chance(0.15)

    def begin(wire: Wire, times: Times) -> SimulatedConnections:
        connections, count = parties(wire, times), len(times)
        connections.server_port = np.where(
            random.which(count, mirrored), connections.client_port, connections.server_port
        )
        if is_known:  # the victim has had dealings with the first attacker
            earlier = connections.only(np.arange(count) == 0)
            earlier.time = earlier.time - 0.01
            earlier.send(False, payload=56, protocol=ICMP, icmp_type=ECHO_REPLY)
        return connections

    return begin


def _answering(random: RandomSource) -> float:
    return random.pick(0, 0, 1, 1, random.scale(0.003, 1))


def syn_flood(random: RandomSource, victims: Draw) -> Activity:
    ports = _target_ports(random, 80, 80, 80, 443, 443, 443, 8080, 22, 53, 25565, 0)
    ends = _disguised(random, _source_ports(random, 0.12), ports, to_any=True)
    begin = _opening(random, TCP, _unlike_scanner(random, *ends), victims, *ends)
    payload = _sizes(random, 0, 1400) if random.chance(0.2) else always(0)
    habits = {
        "header": random.pick(20, 20, 24, 32, 40),
        "window": random.pick(0, 512, 1024, 5840, 8192, 29200, 65535),
    }
    answering, is_open, resets = _answering(random), random.chance(0.65), random.pick(0, 0, 0.2, 1)
    repeats, attempts = random.pick(1, 1, 2, 4), random.pick(1, 1, 1, 1, 3)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.send(True, SYN, payload(len(connections)), attempts, 1.5, **habits)
        connections = connections.split(answering)[0]
        connections.wait(connections.path.server_delay)
        if not is_open:
            connections.send(False, RST | ACK, window=0)
            return
        connections.turn(False, SYN | ACK)
        real, spoofed = connections.split(resets)
        real.send(True, RST, window=0)
        spoofed.wait(1, 0.02)
        spoofed.send(False, SYN | ACK, 0, repeats - 1, 2)

    return act


def synack_flood(random: RandomSource, victims: Draw) -> Activity:
    reflector_ports = among(random, np.array(random.pick([80], [443], [80, 443, 22, 179, 21])))
    if is_direct := random.chance(0.4):  # or reflected by any service at all
        odd = always(random.pick(53, random.count(1, 1023), random.count(1024, 65535)))
        reflector_ports = random.pick(reflector_ports, odd, _source_ports(random, 0.1))
    sources = _attackers(random) if is_direct else crowd(random, 20, 50_000)
    header = random.pick(20, 24, 24, 28, 40)
    ports = (
        any_of(random, 0, 65536) if random.chance(0.6) else _target_ports(random, 80, 443, 22, 0)
    )
    begin = _opening(random, TCP, sources, victims, reflector_ports, ports)
    closed, filtered, repeats = random.share(0.35), random.share(0.15), random.pick(1, 1, 2, 5)
    answering = _answering(random)

    def act(wire: Wire, times: Times) -> None:
        refusing, connections = begin(wire, times).split(closed)
        refusing.send(True, RST | ACK, window=0)
        refusing, connections = connections.split(filtered)
        refusing.refuse(True)
        reset, unanswered = connections.split(answering)
        unanswered.send(True, SYN | ACK, 0, repeats, 1.5, header=header)
        reset.turn(True, SYN | ACK)
        reset.send(False, RST, window=0)

    return act


def _flag_flood(random: RandomSource, victims: Draw, flags: int, payload: Draw) -> Activity:
    # A single flow of bare acknowledgements is what a download looks like from one side.
    ports = _target_ports(random, 80, 443, 22, 0)
    ends = _disguised(random, _source_ports(random, 0), ports, flags not in (ACK, PSH | ACK))
    begin = _opening(random, TCP, _unlike_scanner(random, *ends), victims, *ends)
    answering, window = _answering(random) * (not flags & RST), random.pick(0, 512, 8192, 65535)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, flags, payload(len(connections)), header=20, window=window)
        connections.split(answering)[0].send(False, RST, window=0)

    return act


def ack_flood(random: RandomSource, victims: Draw) -> Activity:
    payload = _sizes(random, 0, 1400) if random.chance(0.5) else always(0)
    return _flag_flood(random, victims, random.pick(ACK, ACK, PSH | ACK, FIN | ACK), payload)


def rst_flood(random: RandomSource, victims: Draw) -> Activity:
    return _flag_flood(random, victims, random.pick(RST, RST | ACK, RST | FIN), always(0))


def udp_amplification(
    random: RandomSource, victims: Draw, may_be_unlisted: bool = True
) -> Activity:
    services = [
        random.pick(*(_ANSWER_SIZES if random.chance(0.7) else REFLECTORS)) for _ in range(3)
    ]
    is_unknown = random.chance(0.1) and may_be_unlisted
    ports = (
        any_of(random, 1024, 65536)
        if random.chance(0.5)
        else _target_ports(random, 80, 443, 22, 4444)
    )
    is_many = random.chance(0.75)
    sources = crowd(random, 60, 30_000) if is_many else crowd(random, 2, 60)
    answering, filtered = _answering(random) ** 3, random.share(0.15)
    vectors = []
    for port in services[: random.pick(1, 1, 1, 2, 3)]:
        own_ports = always(int(client_ports(random)(1)[0]) if is_unknown else port)
        size = random.scale(*_ANSWER_SIZES.get(port, (20, 1400)))
        if is_many and port != 53 and random.chance(0.12):
            size = random.scale(12, 120)
        elif not is_many:  # small answers from a few devices are a poll
            size = max(size, 300)
        burst = (
            random.count(1, 100 if port in (123, 11211) else 10)
            if random.chance(0.5) and size < 1450
            else 1
        )
        begin = _opening(random, UDP, sources, victims, own_ports, ports)
        vectors.append((begin, size, random.pick(0, 0.05, 0.4 if port != 123 else 0), burst))

    def act(wire: Wire, times: Times) -> None:
        chosen = random.rng.integers(len(vectors), size=len(times))
        for number, (begin, size, spread, burst) in enumerate(vectors):
            refusing, connections = begin(wire, times[chosen == number]).split(filtered)
            refusing.refuse(True)
            sizes = random.around(len(connections), size, spread)
            if burst > 1:
                connections.send(True, 0, np.minimum(sizes, 1472), burst, 2e-4)
            else:
                connections.datagram(True, sizes)
            connections.wait(connections.path.server_delay)
            connections.split(answering)[0].refuse(False, quoted=min(int(size) + 28, 548))

    return act


def udp_flood(random: RandomSource, victims: Draw) -> Activity:
    sources, is_one_flow = _attackers(random), random.chance(0.35)
    ports, sizes, answering = (
        _target_ports(random, 80, 80, 53, 443, 27015, 123, 0),
        _sizes(random, 0, 1472),
        _answering(random) ** 3,
    )
    if random.chance(0.3):
        sizes = always(random.pick(512, 1000, 1024, 1024, 1400, 1472, 1490))
    if not is_one_flow and random.chance(0.04):
        sources, ports = crowd(random, 500, 20_000), always(random.pick(*COLLECTOR_PORTS))
    if is_one_flow and random.chance(0.75):
        # One steady flow to an unknown port is a media stream, unless it is refused or empty.
        if random.chance(0.45):
            ports = always(random.pick(80, 80, 80, 22, 53, 21, 8080, 0))
        elif random.chance(0.3):
            sizes = always(random.count(1, 25) - 1)
        elif random.chance(0.5):
            answering = random.scale(0.0005, 1)
        else:
            ports = any_of(random, 1, 65536)
    elif is_one_flow:
        sources = crowd(random, 40, 20_000)
    # From one port of many machines, it would be a reflection.
    ends = _source_ports(random, is_one_flow and len(np.unique(sources(64))) <= 20), ports
    if not is_one_flow and random.chance(0.1):  # to a port that no client would ask from
        ends = always(random.pick(53, 80, 443, 123)), always(random.pick(80, 22, 21, 0))
    begin = _opening(random, UDP, sources, victims, *ends)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.datagram(True, sizes(len(connections)))
        connections.wait(connections.path.server_delay)
        connections.split(answering)[0].refuse(False)

    return act


def socket_flood(random: RandomSource, victims: Draw, sees_answers: bool) -> Activity:
    """Many bots, each pouring large datagrams of one size from one socket."""
    # From one side, the same to any other port is a peer-to-peer download.
    usual = (443, 443, 27015, 80, 53)
    ports = (
        _target_ports(random, *usual)
        if sees_answers and random.chance(0.5)
        else always(random.pick(*usual))
    )
    bots = Parties(
        anyone(random), victims, client_ports(random), ports, UDP, Path.random(random), True
    )
    sockets = bots(Wire(random), np.zeros(random.count(25, 3000)))
    size, answering = (
        random.pick(512, 516, 1024, 1250, 1400, random.count(500, 1472)),
        _answering(random) ** 3,
    )

    def act(wire: Wire, times: Times) -> None:
        connections = sockets.only(random.rng.integers(len(sockets), size=len(times)))
        connections.wire, connections.time = wire, times
        connections.turn(True, payload=size)
        connections.split(answering)[0].refuse(False)

    return act


def lone_flood(random: RandomSource, victims: Draw) -> Activity:
    """One flow that the target ignores on a port where clients are answered, or that it refuses.

    A kernel sends about one refusal a second, however many datagrams come.
    """
    is_refused = random.chance(0.6)
    port = random.count(1024, 65535) if is_refused else random.pick(443, 443, 53, 80, 27015)
    ends = always(int(client_ports(random)(1)[0])), always(port)
    begin, sizes = (
        _opening(random, UDP, crowd(random, 1, 2), victims, *ends),
        _sizes(random, 200, 1472),
    )
    if random.chance(0.5):
        sizes = always(random.pick(1024, 1200, 1400, 1472))

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, payload=sizes(len(connections)))
        is_first = np.diff(np.floor(times - times[0]), prepend=-1) > 0
        connections.only(is_first & is_refused).refuse(False, quoted=548)

    return act


def query_flood(random: RandomSource, victims: Draw) -> Activity:
    """More DNS questions than the server can answer."""
    ends = _attackers(random), victims, _source_ports(random, 0), always(53)
    begin = Parties(*ends, UDP, Path.random(random), True)
    size, answered = random.between(30, 70), random.scale(0.02, 0.6)
    spread = random.pick(0, 0.03, 0.1, 0.2)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, payload=random.around(len(connections), size, spread))
        connections.split(answered)[0].send(False, payload=int(size) + 60)

    return act


def fragment_flood(random: RandomSource, victims: Draw) -> Activity:
    protocol, sizes = random.pick(UDP, UDP, UDP, ICMP, TCP), _sizes(random, 8, 1480)
    is_whole = protocol != TCP and random.chance(0.35)
    ports, size = _target_ports(random, 80, 53, 443), random.scale(3000, 65_000)
    begin = _opening(random, protocol, _attackers(random), victims, _source_ports(random, 0), ports)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        if is_whole:
            connections.datagram(True, size, icmp_type=ECHO * (protocol == ICMP))
        else:
            connections.send(True, 0, sizes(len(connections)), **AS_LATER_FRAGMENT)

    return act


def icmp_flood(random: RandomSource, victims: Draw) -> Activity:
    begin = _opening(random, ICMP, _attackers(random), victims, always(0), always(0))
    icmp_type = random.weighted({ECHO: 7, ECHO_REPLY: 1.5, 3: 1, 11: 0.3, 13: 0.3})
    sizes = always(random.pick(0, 0, 32, 56)) if random.chance(0.5) else _sizes(random, 0, 1472)
    answering = _answering(random) * (icmp_type == ECHO)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        payload = sizes(len(connections))
        connections.turn(True, payload=payload, icmp_type=icmp_type)
        answered = random.which(len(connections), answering)
        connections.only(answered).send(False, payload=payload[answered], icmp_type=ECHO_REPLY)

    return act


def other_flood(random: RandomSource, victims: Draw) -> Activity:
    if random.chance(0.6):
        return _flag_flood(
            random,
            victims,
            random.pick(0, FIN, FIN | PSH | URG, URG, PSH, SYN | FIN, 0x3F, 0xFF),
            always(0),
        )
    protocol, sizes = random.pick(47, 50, 4, 255, 0), _sizes(random, 0, 1400)
    sources = anyone(random) if random.chance(0.5) else crowd(random, 100, 20_000)
    begin = _opening(random, protocol, sources, victims, always(0), always(0))

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.send(True, payload=sizes(len(connections)))

    return act
