"""Ordinary traffic in standing sessions: transfers, streams, calls, games and tunnels."""

from typing import Any

import numpy as np

from surgewatch.core.packet import ACK, ESP, PSH, TCP, UDP
from surgewatch.core.ports import COLLECTOR_PORTS, TUNNEL_PORTS
from surgewatch.training.simulation.parties import (
    Draw,
    always,
    any_of,
    client_ports,
    crowd,
    service_port,
)
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import Activity, Parties, Path, Times, Wire

_GRE = 47
_FULL_PAYLOAD = 1150
_FRAGMENTED_PAYLOAD = 2000

# Protocol, usual ports, most members, payloads up and down, and packets up and down in an exchange.
_SESSIONS: dict[str, tuple[int, tuple[int, ...], int, Any, Any, Any, Any]] = {
    "download": (TCP, (443, 80, 445, 22), 16, (0, 0), (1200, 1460), (1, 3), (2, 12)),
    "upload": (TCP, (443, 22, 873, 5201, 1935), 16, (1200, 1460), (0, 0), (2, 12), (1, 3)),
    "viewers": (TCP, (443, 80), 3000, (0, 0), (1200, 1460), (1, 4), (2, 10)),
    "chat": (TCP, (443, 5222, 8883, 22, 3389, 80), 5000, (20, 600), (20, 900), (1, 2), (1, 2)),
    "heartbeat": (TCP, (1883, 8883, 5223, 5228, 443), 20_000, (2, 40), (2, 40), (1, 1), (1, 1)),
    "idle crowd": (TCP, (443, 80, 993), 20_000, (0, 1), (0, 0), (1, 1), (1, 1)),
    "torrent": (UDP, (6881, 51413, 8999, 40000), 200, (1200, 1440), (20, 26), (1, 6), (1, 2)),
    "polling": (TCP, (502, 102, 20000, 3306, 6379), 1000, (1, 200), (1, 400), (1, 1), (1, 1)),
    "telemetry": (TCP, (514, 2003, 1883, 5044), 30, (20, 900), (0, 0), (1, 2), (1, 1)),
    "game": (UDP, (27015, 3074, 7777, 19132, 30120), 500, (20, 200), (40, 900), (1, 1), (1, 2)),
    "voice": (UDP, (10000, 3478, 8801, 5004), 300, (32, 260), (32, 260), (1, 1), (1, 1)),
    "voice trunk": (UDP, (10000,), 20_000, (32, 172), (32, 172), (1, 1), (1, 1)),
    "call": (UDP, (3478, 8801, 19305, 443), 50, (100, 1200), (100, 1200), (1, 3), (1, 3)),
    "quic": (UDP, (443,), 3000, (25, 90), (1200, 1400), (1, 2), (2, 10)),
    "quic upload": (UDP, (443, 51413), 10, (1200, 1400), (25, 60), (2, 10), (1, 1)),
    "vpn": (UDP, TUNNEL_PORTS, 300, (60, 1400), (60, 1400), (1, 4), (1, 4)),
    "tunnel": (ESP, (0,), 20, (60, 1400), (60, 1400), (1, 4), (1, 4)),
    "gre": (_GRE, (0,), 4, (60, 1400), (60, 1400), (1, 4), (1, 4)),
    "video feed": (UDP, (5004, 1234, 5001, 5201), 4, (60, 1900), (0, 0), (1, 7), (0, 0)),
    "large datagrams": (UDP, (2049, 5001, 3956), 2, (2000, 9000), (0, 0), (1, 1), (0, 0)),
    "audio feed": (UDP, (5004, 10000), 3, (60, 400), (0, 0), (1, 1), (0, 0)),
    "logs": (UDP, COLLECTOR_PORTS, 30, (60, 1400), (0, 0), (1, 3), (0, 0)),
    "keep-alive": (TCP, (443, 80, 993), 12, (0, 1), (0, 0), (1, 1), (1, 1)),
}
_VARIED = ("logs", "vpn", "call", "game", "tunnel", "gre")
CROWDS = ("heartbeat", "idle crowd")
"""Kinds that are ordinary only among many clients."""
SESSION_KINDS = tuple(_SESSIONS)
# Packets a second that one member stays under. More traffic means more members.
_MEMBER_LIMITS = {"game": 200, "voice": 120, "voice trunk": 120, "call": 1200, "chat": 200}
_MEMBER_LIMITS |= {"torrent": 1500, "polling": 3000}
_MOST_MEMBERS = 20_000
# Packets a second that all members together stay under.
SESSION_LIMITS = {
    "audio feed": 200,
    "logs": 3000,
    "video feed": 5000,
    "large datagrams": 5000,
    "quic upload": 7000,
    "gre": 7000,
    "keep-alive": 8,
    "heartbeat": 2000,
    "idle crowd": 120,
    "telemetry": 1000,
}


def sessions(
    random: RandomSource,
    kind: str,
    clients: Draw,
    servers: Draw,
    opens: bool = False,
    pps: float = 0,
) -> Activity:
    """Each start is one exchange, in sessions older than the capture unless it `opens` them."""
    protocol, usual, most, *ranges = _SESSIONS[kind]
    ports = always(random.pick(*usual) if kind == "logs" else service_port(random, *usual))
    if kind == "vpn":  # on any other port, a fast one is a flood to whoever sees one side
        ports = always(random.pick(*usual) if pps > 7000 else service_port(random, *usual, 443))
    if kind in ("voice", "call", "audio feed", "video feed") and random.chance(0.5):
        ports = any_of(random, 10_000, 65536)
    own_ports = client_ports(random)
    if protocol not in (TCP, UDP):
        ports = own_ports = always(0)
    begin = Parties(clients, servers, own_ports, ports, protocol, path := Path.random(random))
    count = random.count(most // 40 if kind in CROWDS else 1, most)
    if kind in _MEMBER_LIMITS:
        count = max(count, min(int(random.scale(1, 4) * pps / _MEMBER_LIMITS[kind]), _MOST_MEMBERS))
    members = begin(Wire(random), np.zeros(count))
    if protocol == UDP and random.chance(0.15):
        members.client_port = members.server_port
    sizes = [random.between(*bounds) for bounds in ranges[:2]]
    if kind == "voice trunk":  # calls between a few gateways, in RTP with the usual codecs
        members.client = crowd(random, 1, 30)(len(members))
        members.client_port, members.server_port = 2 * random.rng.integers(
            3000, 32_000, (2, len(members))
        )
        sizes = [random.pick(32, 172, 172, 252, 45)] * 2
    counts = [round(random.between(*bounds)) for bounds in ranges[2:]]
    spread = (
        0
        if random.chance(0.8 if kind == "voice trunk" else 0.4) and kind not in _VARIED
        else random.between(0.1, 0.8)
    )
    gap, skew, acknowledges = random.scale(1e-6, 2e-3), random.between(1, 3), random.chance(0.6)
    is_open = not opens or protocol != TCP
    client_leads = sizes[0] * counts[0] >= sizes[1] * counts[1] or 0 not in sizes

    def act(wire: Wire, times: Times) -> None:
        nonlocal is_open
        members.wire = wire
        if not is_open and times[0] > 0:
            members.time = np.full(len(members), times[0])
            members.handshake()
            times, is_open = times + 2 * (path.client_delay + path.server_delay), True
        connections = members.only(
            (random.rng.random(len(times)) ** skew * len(members)).astype(int)
        )
        connections.time = times
        for up in (client_leads, not client_leads):
            size, count = sizes[not up], counts[not up]
            payload = random.around(
                len(connections), size, spread if size < _FULL_PAYLOAD or kind == "vpn" else 0
            )
            if size > _FRAGMENTED_PAYLOAD:
                connections.datagram(up, payload)
            else:
                flags = ACK | (PSH if 1 <= size < _FULL_PAYLOAD else 0)
                connections.send(up, flags, np.minimum(payload, 1460), count, gap)
            connections.wait(path.server_delay if up else path.client_delay)
        if protocol == TCP and acknowledges and 0 not in sizes:
            connections.send(client_leads, ACK)

    return act
