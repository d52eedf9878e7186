"""Scenarios on both sides of the line, where a model that has learned the rest still errs."""

from dataclasses import replace
from typing import Literal

import numpy as np

from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.packet import ACK, SYN, TCP, UDP
from surgewatch.training.simulation import legitimate
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.parties import (
    always,
    any_of,
    anyone,
    client_ports,
    crowd,
    service_port,
)
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View, after_silence, with_past
from surgewatch.training.simulation.sessions import sessions
from surgewatch.training.simulation.stream import Stream, packets_of
from surgewatch.training.simulation.views import FlowCache, as_packets
from surgewatch.training.simulation.wire import Parties, Path, Times, Wire, joined, single_packets

_PACKET_BUDGET = 25_000
_FLAGS: dict[Literal["all", "first", "none"], float] = {"all": 8, "first": 1, "none": 1}
# The reflectors that most attacks use, with their usual payloads.
_COMMON_ANSWERS = (
    (123, 440),
    (123, 440),
    (123, 440),
    (123, 468),
    (123, 224),
    (53, 1200),
    (1900, 310),
    (389, 1400),
    (11211, 1400),
    (3702, 650),
    (19, 1000),
)


def _seen(load: Load, view: View, host: int, streams: list[Stream], stretch: float = 1) -> Flows:
    random = load.random
    simulated = joined(list(packets_of(random, streams, load.seconds)))
    simulated["time"] *= stretch
    flows = flows_of(as_packets(simulated, random.chance(0.1)))
    flows["tag"] = simulated["attack"]
    flows = view.of(random, flows, simulated["destination"] == host, load.boost)
    if random.chance(0.15):
        return with_past(random, flows)
    return after_silence(random, flows, random.chance(0.7)) if random.chance(0.5) else flows


def plain_reflection(random: RandomSource) -> Flows:
    """The commonest attacks, with nothing else to give them away, often from the first packet."""
    view, host = View.random(random), int(anyone(random)(1)[0])
    boost, (port, size) = view.boost(random), random.pick(*_COMMON_ANSWERS)
    pps = (
        random.scale(max(60, 1.5 * view.sampling_rate), 100 * max(view.sampling_rate, 1000)) / boost
    )
    load = Load(random, min(random.scale(600, _PACKET_BUDGET) / pps, 60), boost)
    ports = random.pick(any_of(random, 1024, 65536), any_of(random, 1024, 65536), always(80))
    ends = crowd(random, 30, 30_000), always(host), always(port), ports
    begin = Parties(*ends, UDP, Path.random(random), True)
    flood = single_packets(random, begin, size, random.pick(0, 0, 0.1 * (port != 123)))
    if random.chance(0.15):  # one server's SYN-ACKs, to requests that were forged
        ends = crowd(random, 1, 3), always(host), always(random.pick(80, 443)), ports
        flood = single_packets(
            random, Parties(*ends, TCP, Path.random(random), True), 0, 0, SYN | ACK
        )
    streams = [Stream(flood, pps, 1, random.pick(0, random.between(0, 0.5) * load.seconds))]
    streams += [
        load.role(always(host), random.scale(0.01, 1) * pps) for _ in range(random.pick(0, 0, 1))
    ]
    return _seen(load, view, host, streams)


def copied_queries(random: RandomSource) -> Flows:
    """A DNS server answers its clients, and may get a flood like them, which it drops."""
    view = View(sampling_rate=random.pick(1, 1, 1, 4), is_exported=random.chance(0.1))
    pps, host = random.scale(100, 4000), int(anyone(random)(1)[0])
    load, path = Load(random, min(_PACKET_BUDGET / pps, 25)), Path.random(random)
    ends = crowd(random, 200, 50_000), always(host), client_ports(random), always(53)
    begin, size, spread = (
        Parties(*ends, UDP, path),
        random.between(35, 65),
        random.between(0.1, 0.3),
    )
    answer, delay = random.scale(80, 450), random.scale(1e-4, 0.5)

    def serve(wire: Wire, times: Times) -> None:
        connections = begin(wire, times)
        connections.send(True, payload=random.around(len(times), size, spread))
        connections.wait(delay, 0.1)
        connections.send(False, payload=random.around(len(times), answer, 0.45))

    streams = [Stream(serve, pps, 2)]
    if random.chance(0.7):
        forged = single_packets(
            random, replace(begin, clients=anyone(random), attack=True), size, spread
        )
        start = random.between(0.4, 0.7) * load.seconds
        streams.append(Stream(forged, pps * random.scale(0.8, 6), 1, start))
    return _seen(load, view, host, streams)


def unseen_poll(random: RandomSource) -> Flows:
    """The feed shows a poller's other traffic both ways, but of its poll only the answers."""
    view = View(is_exported=random.chance(0.3))
    load, host = Load(random, random.scale(8, 40)), int(anyone(random)(1)[0])
    ends = crowd(random, 1, 3), always(host), always(161), always(int(client_ports(random)(1)[0]))
    answers = single_packets(
        random,
        Parties(*ends, UDP, Path.random(random)),
        random.scale(30, 130),
        random.pick(0, 0.1, 0.3),
    )
    seconds, start = random.scale(0.3, 4), random.between(0.2, 0.8) * load.seconds
    others = legitimate.connections(random, crowd(random, 5, 5000), always(host), largest=5000)
    streams = [Stream(answers, random.scale(100, 6000), 1, start, start + seconds)]
    return _seen(load, view, host, [*streams, load.stream(others, random.scale(3, 200))])


def hours_of_records(random: RandomSource) -> Flows:
    """Slow flows that last for hours, whose samples add up in a router with long time-outs."""
    rate, stretch = random.pick(1, round(random.scale(10, 2000))), random.scale(10, 120)
    cache = FlowCache(random.scale(15, 600), random.scale(300, 3600), 1)
    view = View(random.chance(0.8), rate, True, cache=cache, arrival="at its end")
    load, host = Load(random, 60, max(rate / 3, 1)), int(anyone(random)(1)[0])
    kind = random.pick(
        "download", "upload", "torrent", "call", "vpn", "chat", "game", "logs", "peers"
    )
    pps = random.scale(30, _PACKET_BUDGET / 60)
    if kind in ("logs", "peers"):
        own = always(514) if kind == "logs" else client_ports(random)
        sources = crowd(random, 1, 3) if kind == "logs" else crowd(random, 20, 1000)
        begin = Parties(
            sources,
            always(host),
            own,
            always(service_port(random, 6881, 2990)),
            UDP,
            Path.random(random),
        )
        members = begin(Wire(random), np.zeros(random.count(1, 3 if kind == "logs" else 500)))
        size = random.scale(60, 900)

        def activity(wire: Wire, times: Times) -> None:
            chosen = members.only((random.rng.random(len(times)) ** 3 * len(members)).astype(int))
            chosen.wire, chosen.time = wire, times
            chosen.send(
                True,
                payload=np.minimum(
                    random.around(len(times), size * (0.3 + chosen.client_port % 5 / 3), 0.6), 1400
                ),
            )

        return _seen(load, view, host, [Stream(activity, pps, 1)], stretch)
    clients, servers = (anyone(random), always(host))[:: random.pick(1, -1)]
    stream = replace(load.stream(sessions(random, kind, clients, servers), pps), start=0)
    return _seen(load, view, host, [stream], stretch)


def fast_transfers(random: RandomSource) -> Flows:
    """Either side of a few downloads or uploads, in records that hold thousands of packets."""
    rate = random.pick(1, 1000, round(random.scale(10, 4096)))
    cache = FlowCache(
        15, random.pick(60, 60, random.scale(10, 300)), 1, flags=random.weighted(_FLAGS)
    )
    view = View(random.chance(0.85), rate, True, cache=cache, arrival="when due")
    load, host = Load(random, 30, max(rate / 3, 1)), int(anyone(random)(1)[0])
    kind = random.pick("download", "download", "upload", "upload", "viewers", "quic")
    clients, servers = (anyone(random), always(host))[
        :: -1 if kind == "quic" else random.pick(1, -1)
    ]
    transfer = sessions(random, kind, clients, servers, opens=random.chance(0.3))
    stream = replace(load.stream(transfer, random.scale(150, 600)), start=0.01)
    flows = _seen(load, view, host, [stream], stretch=random.scale(2, 20))
    weight = round(random.scale(1, 300 if rate > 1 else 10_000))
    for name in ("packets", "ip_bytes", "payload_bytes"):
        flows[name] *= np.where(flows["packets"] > 2, weight, 1)
    return flows


def parting_crowd(random: RandomSource) -> Flows:
    """A burst of visitors that stops at once, so that its last window has only their goodbyes."""
    view, host = View(inbound_only=random.chance(0.2)), int(anyone(random)(1)[0])
    pps = random.scale(2000, 60_000)
    end = random.between(0.3, 1) * min(2 * _PACKET_BUDGET / pps, 6)
    load, visitors = Load(random, end + random.scale(0.1, 2)), crowd(random, 200, 50_000)
    visits = legitimate.connections(random, visitors, always(host), largest=3000, brisk=True)
    return _seen(load, view, host, [replace(load.stream(visits, pps), start=0, end=end)])
