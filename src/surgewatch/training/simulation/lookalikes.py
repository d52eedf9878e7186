"""What real networks are full of that looks like an attack, and is none."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.packet import ACK, FIN, PSH, RST, SYN, TCP, UDP, URG
from surgewatch.core.ports import COLLECTOR_PORTS, ROUTING_PROTOCOLS
from surgewatch.training.simulation import legitimate
from surgewatch.training.simulation.hosts import Load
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
from surgewatch.training.simulation.scenarios import (
    View,
    after_silence,
    on_one_network,
    with_past,
)
from surgewatch.training.simulation.sessions import sessions
from surgewatch.training.simulation.stream import Stream, packets_of, pulses
from surgewatch.training.simulation.views import as_packets
from surgewatch.training.simulation.wire import (
    Activity,
    Parties,
    Path,
    Times,
    Wire,
    joined,
    single_packets,
)

_PACKET_BUDGET = 50_000
_GRE = 47
Streams = Callable[[Load, int], list[Stream]]


def _own_ports(random: RandomSource, count: int = 1) -> Draw:
    return among(random, client_ports(random)(count), 1)


def _burst(load: Load, stream: Stream, starts: float, seconds: float) -> Stream:
    """So many starts within so many seconds, perhaps again and again."""
    random = load.random
    start, pause = random.between(0, 0.6) * load.seconds, random.scale(4, 200) + seconds
    return replace(
        stream, rate=starts / seconds / load.boost, start=start, shape=pulses(seconds, pause)
    )


def port_scan(load: Load, host: int) -> list[Stream]:
    random = load.random
    kind = random.weighted({"syn": 6, "connect": 2, "flags": 1, "udp": 1})
    own = (
        client_ports(random) if kind == "connect" else _own_ports(random, random.pick(1, 1, 2, 10))
    )
    ports = counting(random, 1, random.pick(1024, 10_000, 65536), random.pick(1, 7919, 7919))
    protocol, closed = UDP if kind == "udp" else TCP, random.pick(0, 0.01, 1, 1)
    begin = Parties(crowd(random, 1, 1), always(host), own, ports, protocol, Path.random(random))
    flags = random.pick(0, FIN, ACK, FIN | PSH | URG) if kind == "flags" else SYN
    habits = {"header": 24 if flags == SYN else 20, "window": random.pick(1024, 1024, 3072, 4096)}
    habits = {"syn": habits, "flags": habits, "connect": {"header": 40, "window": 64240}}.get(
        kind, {}
    )

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, flags, **habits)
        refused, silent = connections.split(closed)
        if kind == "udp":
            refused.split(0.05)[0].refuse(False)
        else:
            refused.send(False, RST | ACK, window=0)
        silent.wait(0.1)
        silent.split(0.5)[0].send(True, flags, **habits)

    pps = random.scale(15, {"udp": 200, "connect": 2000}.get(kind, 7000))
    scan = replace(load.stream(act, 1), rate=pps / load.boost, start=random.between(-1, 5))
    return [replace(scan, end=scan.start + _PACKET_BUDGET / scan.rate / 2, paced=True)]


def page_loads(load: Load, host: int) -> list[Stream]:
    """A browser or a script opens dozens of connections at once, and often resets them."""
    random = load.random
    ends = crowd(random, 1, 2), always(host), client_ports(random), always(random.pick(80, 80, 443))
    parts = _page_parts(random, Parties(*ends, TCP, Path.random(random)))
    return [_burst(load, load.stream(parts, 1), random.scale(10, 110), random.scale(0.2, 4))]


def _page_parts(random: RandomSource, begin: Parties, is_varied: bool = False) -> Activity:
    request, response = random.scale(100, 1400), random.scale(150, 30_000)
    spreads = random.pick(0, 0.05, 0.3), random.pick(0, 0.5, 1.3)
    spreads = (random.between(0.1, 0.5), random.between(0.5, 1.5)) if is_varied else spreads
    linger = random.scale(1e-3, 20)
    unused, reset = random.share(0.2 if is_varied else 0.6), random.pick(0, 0.3, 1, 1)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.handshake()
        spare, used = connections.split(unused)
        legitimate.transfer(used, True, random.around(len(used), request, spreads[0]), 1e-4)
        legitimate.transfer(used, False, random.around(len(used), response, spreads[1]), 1e-3)
        for part in (spare, used):
            part.wait(linger)
            aborted, closed = part.split(reset)
            aborted.split(0.5)[0].turn(False, FIN | ACK)
            aborted.send(True, RST | ACK, window=0)
            legitimate.close(closed, by_client=True)

    return act


def unseen_questions(load: Load, host: int) -> list[Stream]:
    """A few devices answer a poll, or a call's relay its client, and the feed shows one side."""
    random = load.random
    port = random.pick(161, 161, 161, 3478, 123, 53, 5060, 500, 1194, 137, 623, 47808, 27015)
    own = random.pick(client_ports(random), _own_ports(random, random.pick(1, 4)))
    begin = Parties(crowd(random, 1, 8), always(host), always(port), own, UDP, Path.random(random))
    answers = single_packets(random, begin, random.scale(20, 160), random.pick(0, 0.1, 0.4))
    if random.chance(0.4):
        return [load.varied(load.stream(answers, random.scale(8, 100), 100))]
    return [_burst(load, load.stream(answers, 1), random.scale(30, 1500), random.scale(1, 6))]


def discovery(load: Load, host: int) -> list[Stream]:
    """The neighbours answer a broadcast."""
    random = load.random
    port, count = (
        random.pick(137, 137, 1900, 5353, 3702, 161, 47808, 427, 10001),
        random.count(15, 400),
    )
    neighbours = among(random, host & ~0xFFFF | random.rng.integers(1 << 16, size=count), 1)
    begin = Parties(
        neighbours, always(host), always(port), _own_ports(random), UDP, Path.random(random)
    )
    answers = single_packets(random, begin, random.scale(50, 600), random.pick(0, 0.1, 0.3))
    return [
        _burst(load, load.stream(answers, 1), count * random.scale(1, 4), random.scale(0.05, 4))
    ]


def routing(load: Load, host: int) -> list[Stream]:
    """Routers' hellos. In an anonymised capture, their group may have any address."""
    random = load.random
    protocol, port = random.pick(
        *((each, 0) for each in ROUTING_PROTOCOLS), (UDP, 1985), (UDP, 646)
    )
    ends = crowd(random, 2, 300), always(random.pick(host, 0xE0000005)), always(port), always(port)
    begin = Parties(*ends, protocol, Path.random(random))
    hellos = single_packets(random, begin, random.scale(8, 100), random.pick(0, 0.2, 0.8))
    return [load.varied(load.stream(hellos, random.scale(6, 400), 400))]


def one_way_stream(load: Load, host: int) -> list[Stream]:
    """Logs, media and market data, which nobody answers."""
    random = load.random
    kind = random.pick("logs", "media", "multicast")
    own, port = _own_ports(random, random.pick(1, 1, 4)), random.count(1024, 65535)
    size, spread, most = random.scale(40, 1400), random.pick(0, 0.3, 0.8), 6000
    if kind == "logs":
        own, spread = random.pick(own, always(514)), random.between(0.1, 0.8)
        port = random.pick(port, *COLLECTOR_PORTS)
    elif kind == "media" and random.chance(0.5):
        size, spread, most = random.pick(1316, 1328), 0, 60_000
    elif kind == "multicast":
        host, most = 0xE0000000 | host & 0xFFFFFFF, 60_000
    ends = crowd(random, 1, 3), always(host), own, always(port)
    stream = single_packets(random, Parties(*ends, UDP, Path.random(random)), size, spread)
    return [_within_budget(load.varied(load.stream(stream, random.scale(10, most), most)))]


def _within_budget(stream: Stream) -> Stream:
    start = max(stream.start, -0.5)
    return replace(
        stream, start=start, end=start + _PACKET_BUDGET / stream.rate / stream.packets_per_start
    )


def speed_test(load: Load, host: int) -> list[Stream]:
    """A UDP stream beside the TCP connection that has set it up."""
    random = load.random
    peer, port = crowd(random, 1, 1), always(service_port(random, 5201))
    control, data = (
        Parties(peer, always(host), _own_ports(random), port, protocol, Path.random(random))
        for protocol in (TCP, UDP)
    )

    def set_up(wire: Wire, times: Times) -> None:
        connections = control(wire, times[:1])
        connections.handshake()
        connections.turn(True, PSH | ACK, 37)
        connections.send(False, PSH | ACK, 1)

    start = random.between(1.5, 4)
    stream = load.stream(
        single_packets(random, data, random.scale(100, 1460), 0), random.scale(500, 1e5)
    )
    return [
        Stream(set_up, 1, 5, start - 1.5, start - 1, paced=True),
        _within_budget(replace(stream, start=start)),
    ]


def outage(load: Load, host: int) -> list[Stream]:
    """A server stops, or is full, and its clients try again and again."""
    random = load.random
    clients, stop = crowd(random, 20, 20_000), random.between(0.3, 0.7) * load.seconds
    served = legitimate.connections(random, clients, always(host), largest=3000)
    before = replace(load.stream(served, random.scale(30, _PACKET_BUDGET / load.seconds)), end=stop)
    ends = clients, always(host), client_ports(random), always(service_port(random, 80, 443))
    begin, is_refused = Parties(*ends, TCP, Path.random(random)), random.chance(0.5)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        if is_refused:
            connections.turn(True, SYN)
            connections.send(False, RST | ACK, window=0)
        else:
            legitimate.retry(connections, 5)

    return [before, Stream(act, before.rate * random.scale(0.8, 2), 5, stop)]


def fleet(load: Load, host: int) -> list[Stream]:
    """Devices that all ask for the same, and have done so all along."""
    random = load.random
    visits = legitimate.connections(
        random, crowd(random, 40, 20_000), always(host), largest=5000, alike=True
    )
    return [load.stream(visits, random.scale(100, _PACKET_BUDGET / load.seconds))]


def busy_service(load: Load, host: int) -> list[Stream]:
    """A large resolver, web server, gateway or edge, which only sampling can show."""
    random = load.random
    hosts = always(host) if random.chance(0.7) else any_of(random, host & ~127, (host | 127) + 1)
    kind = random.pick(
        "udp server", "udp client", "tcp server", "viewers", "quic", "voice trunk", "vpn", "tunnel"
    )
    pps = random.scale(0.03, 1) * _PACKET_BUDGET / load.seconds
    if " " in kind and kind != "voice trunk":
        return [load.role(hosts, pps, kind)]
    clients, servers = (anyone(random), hosts)[:: random.pick(1, 1, -1)]
    activity = sessions(random, kind, clients, servers, pps=pps * load.boost)
    return [replace(load.stream(activity, pps), start=-0.3)]


def public_resolver(load: Load, host: int) -> list[Stream]:
    """Everyone asks it, and many ping it to see whether they are online."""
    random, pps = load.random, load.random.scale(0.03, 1) * _PACKET_BUDGET / load.seconds
    ends = anyone(random), always(host), client_ports(random), always(53)
    size, spread = random.between(30, 50), random.between(0.1, 0.3)
    begin = Parties(*ends, UDP, Path.random(random))

    def ask(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, payload=random.around(len(times), size, spread))
        connections.send(False, payload=random.around(len(times), 3 * size, 0.5))

    over_tcp = legitimate.connections(random, anyone(random), always(host), largest=500)
    return [
        load.stream(ask, pps),
        load.stream(
            legitimate.pings(random, anyone(random), always(host)), pps * random.share(1) + 1
        ),
        load.stream(over_tcp, pps * random.share(0.5) + 1),
    ]


def behind_proxies(load: Load, host: int) -> list[Stream]:
    """A web server whose clients all come through the machines of a few subnets."""
    random = load.random
    subnets = anyone(random)(random.count(1, 6)) & ~255
    proxies = among(random, random.rng.choice(subnets, 60) + random.rng.integers(16, size=60))
    visits = legitimate.connections(random, proxies, always(host), largest=30_000)
    return [load.stream(visits, random.scale(0.01, 1) * _PACKET_BUDGET / load.seconds)]


def hasty_browsers(load: Load, host: int) -> list[Stream]:
    """Some browsers end every connection with a reset, once they have been served."""
    random = load.random
    ends = crowd(random, 25, 3000), always(host), client_ports(random), always(80)
    visits = _page_parts(random, Parties(*ends, TCP, Path.random(random)), is_varied=True)
    return [load.varied(load.stream(visits, random.scale(60, _PACKET_BUDGET / load.seconds)))]


def calling_peers(load: Load, host: int) -> list[Stream]:
    """Peers call a file-sharing or telephony client, which may have left."""
    random = load.random
    own = random.pick(any_of(random, 1024, 65536), any_of(random, 1024, 65536), always(80))
    ports = among(random, random.rng.integers(1024, 65536, random.pick(1, 1, 4)))
    begin = Parties(crowd(random, 5, 2000), always(host), own, ports, UDP, Path.random(random))
    size, spread = random.scale(15, 200), random.pick(0, 0.1, 0.5)
    repeats, refused = random.pick(1, 1, 3, 30), random.pick(0, 0, 1)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.send(True, 0, random.around(len(times), size, spread), repeats, 0.15)
        connections.split(refused)[0].refuse(False)

    return [load.varied(load.stream(act, random.scale(8, 60), 60))]


def log_messages(load: Load, host: int) -> list[Stream]:
    """A logger that opens a socket for each message, or whose collector has been switched off."""
    random = load.random
    is_refused = random.chance(0.3)
    own = random.pick(always(514), _own_ports(random)) if is_refused else client_ports(random)
    port = random.pick(514, *COLLECTOR_PORTS, *[random.count(1024, 65535)] * 8 * is_refused)
    ends = crowd(random, 1, 10), always(host), own, always(port)
    begin = Parties(*ends, UDP, Path.random(random))
    size, spread = random.scale(40, 800), random.pick(0, 0.02, 0.3, 0.8)

    def act(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.turn(True, payload=np.minimum(random.around(len(times), size, spread), 1472))
        connections.split(is_refused)[0].refuse(False)

    most = 60 if is_refused else 1000
    return [load.varied(load.stream(act, random.scale(8, most), most))]


def scheduled_job(load: Load, host: int) -> list[Stream]:
    """A heavy stream or a wide poll, which is ordinary only because it has come before."""
    random = load.random
    is_poll = random.chance(0.5)
    sources = crowd(random, 5, 3000) if is_poll else crowd(random, 1, 4)
    own = always(random.pick(161, 161, 123, 623, 47808)) if is_poll else _own_ports(random)
    port = _own_ports(random, random.pick(1, 100) if is_poll else 1)
    begin = Parties(sources, always(host), own, port, UDP, Path.random(random))
    if not is_poll and random.chance(0.2):
        begin = replace(begin, client_ports=always(0), server_ports=always(0), protocol=_GRE)
    size = random.scale(40, 700) if is_poll else random.between(900, 1472)
    job = load.stream(single_packets(random, begin, size, random.pick(0, 0.3)), 1)
    pps = random.scale(30, 5000) if is_poll else random.scale(5000, 100_000)
    start = random.between(0, 3)
    return [
        replace(
            job, rate=pps / load.boost, start=start, end=start + min(12_000 * load.boost / pps, 10)
        )
    ]


_KINDS: dict[Streams, float] = {
    port_scan: 4,
    page_loads: 4,
    unseen_questions: 2,
    discovery: 1.5,
    routing: 1,
    one_way_stream: 3,
    speed_test: 0.7,
    outage: 1.5,
    fleet: 1,
    busy_service: 7,
    public_resolver: 1,
    behind_proxies: 2,
    hasty_browsers: 1.5,
    calling_peers: 2,
    log_messages: 1.5,
    scheduled_job: 2,
}


def lookalike(random: RandomSource) -> Flows:
    kind, view = random.weighted(_KINDS), View.random(random)
    is_large = kind in (busy_service, public_resolver, behind_proxies)
    if is_large:
        rate, inbound_only = round(random.scale(100, 4096)), random.chance(0.7)
        view = replace(view, sampling_rate=rate, inbound_only=inbound_only)
    elif kind in (speed_test, outage):
        view = View(inbound_only=kind is outage and view.inbound_only)
    elif kind not in (one_way_stream, scheduled_job):
        view = replace(view, sampling_rate=min(view.sampling_rate, random.pick(1, 1, 10)))
    seconds = random.scale(1 if is_large else 8, 60)
    load, host = Load(random, seconds, view.boost(random)), int(anyone(random)(1)[0])
    streams = kind(load, host)
    if kind is not scheduled_job:
        streams += [
            load.role(always(host), random.scale(1, 200)) for _ in range(random.pick(0, 0, 1, 2))
        ]
    simulated = joined(list(packets_of(random, streams, seconds)))
    inbound = (simulated["destination"] >> 8 == host >> 8) | (simulated["destination"] >> 28 == 14)
    if random.chance(0.3) and not is_large:
        simulated = on_one_network(simulated, host)
    flows = view.of(
        random, flows_of(as_packets(simulated, random.chance(0.08))), inbound, load.boost
    )
    if kind is scheduled_job or random.chance(0.15):
        return with_past(random, flows)
    is_sudden = kind not in (fleet, outage, public_resolver) and random.chance(0.6)
    return after_silence(random, flows, random.chance(0.7)) if is_sudden else flows
