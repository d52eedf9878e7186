"""Packets as they pass the point of observation, and the connections that make them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.jit import Records, record
from surgewatch.core.packet import ACK, FIRST_FRAGMENT, ICMP, LATER_FRAGMENT, SYN, TCP, UDP
from surgewatch.training.simulation.parties import Draw, Numbers
from surgewatch.training.simulation.randomness import RandomSource

Times = NDArray[np.float64]
Selection = NDArray[np.bool_]

SIMULATED = record(
    time=np.float64,
    source=np.uint32,
    destination=np.uint32,
    source_port=np.uint16,
    destination_port=np.uint16,
    payload=np.uint16,
    window=np.uint16,
    protocol=np.uint8,
    header=np.uint8,
    flags=np.uint8,
    record_flags=np.uint8,
    icmp_type=np.uint8,
    attack=np.bool_,
)
SimulatedPackets = Records
_OPAQUE = np.dtype((np.void, SIMULATED.itemsize))
AS_LATER_FRAGMENT = {
    "record_flags": LATER_FRAGMENT,
    "header": 0,
    "source_port": 0,
    "destination_port": 0,
}
SEGMENT = 1448
_LARGEST_DATAGRAM = 1472
UNREACHABLE = 3
ECHO = 8
ECHO_REPLY = 0
TIME_EXCEEDED = 11


def joined(parts: list[SimulatedPackets]) -> SimulatedPackets:
    """In time order. NumPy moves opaque records far faster than records with fields."""
    whole = np.concatenate([np.empty(0, _OPAQUE), *(part.view(_OPAQUE) for part in parts)])
    return whole.take(np.argsort(whole.view(SIMULATED)["time"])).view(SIMULATED)


class Wire:
    def __init__(self, random: RandomSource) -> None:
        self.random = random
        self.parts: list[SimulatedPackets] = []


Activity = Callable[[Wire, Times], None]
"""Begins one connection, or one exchange in a standing one, at each of the times."""


@dataclass(frozen=True)
class Path:
    """The round trips from the point of observation to either end, and the ends' habits."""

    client_delay: float
    server_delay: float
    tcp_header: int
    syn_window: int

    @classmethod
    def random(cls, random: RandomSource) -> Path:
        delays = [random.scale(1e-4, 0.25), random.scale(2e-5, 0.003)]
        if random.chance(0.3):
            delays.reverse()
        window = random.weighted({64240: 5, 65535: 5, 8192: 2, 29200: 2, 1460: 0.3, 1024: 0.3})
        return cls(delays[0], delays[1], random.pick(20, 32), window)


@dataclass
class SimulatedConnections:
    """Many connections that go through the same steps, each at its own `time`."""

    wire: Wire
    time: Times
    client: Numbers
    server: Numbers
    client_port: Numbers
    server_port: Numbers
    protocol: int
    path: Path
    attack: bool = False

    def __len__(self) -> int:
        return len(self.time)

    def only(self, chosen: Selection | Numbers) -> SimulatedConnections:
        columns = ("time", "client", "server", "client_port", "server_port")
        return replace(self, **{name: getattr(self, name)[chosen] for name in columns})

    def split(self, share: float) -> tuple[SimulatedConnections, SimulatedConnections]:
        chosen = self.wire.random.which(len(self), share)
        return self.only(chosen), self.only(~chosen)

    def wait(self, seconds: float | Times, spread: float = 0.5) -> None:
        self.time = self.time + seconds * self.wire.random.around(len(self), 1, spread)

    def send(
        self,
        up: bool,
        flags: int = 0,
        payload: Any = 0,
        count: Any = 1,
        gap: Any = 0,
        **fields: Any,
    ) -> None:
        """`count` packets in each connection, `gap` apart, from the client if `up`."""
        if not len(self):
            return
        rows: Any = slice(None)
        time = self.time
        if not isinstance(count, int) or count != 1:
            counts = np.broadcast_to(count, len(self)).astype(np.int64)
            rows = np.repeat(np.arange(len(self)), counts)
            steps = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
            time = time[rows] + steps * (gap[rows] if np.ndim(gap) else gap)
        protocol = fields.get("protocol", self.protocol)
        packets = np.zeros(len(time), SIMULATED)
        ends = (self.client, self.client_port), (self.server, self.server_port)
        for side, (address, port) in zip(
            ("source", "destination"), ends[:: 1 if up else -1], strict=True
        ):
            packets[side] = address[rows]
            if protocol != ICMP:
                packets[f"{side}_port"] = port[rows]
        packets["time"], packets["protocol"], packets["attack"] = time, protocol, self.attack and up
        packets["payload"] = payload[rows] if np.ndim(payload) else payload
        packets["header"] = 8 if protocol in (ICMP, UDP) else 0
        if protocol == TCP:
            packets["flags"] = flags
            packets["header"] = self.path.tcp_header + (12 if flags & SYN else 0)
            packets["window"] = self.path.syn_window if flags & SYN else 502
        for name, value in fields.items():
            packets[name] = value[rows] if np.ndim(value) else value
        self.wire.parts.append(packets)

    def turn(self, up: bool, flags: int = 0, payload: Any = 0, **fields: Any) -> None:
        """One packet, and the wait until its answer would pass."""
        self.send(up, flags, payload, **fields)
        self.wait(self.path.server_delay if up else self.path.client_delay)

    def handshake(self, **syn: Any) -> None:
        self.turn(True, SYN, **syn)
        self.turn(False, SYN | ACK)
        self.send(True, ACK)
        self.wait(1e-4)

    def datagram(self, up: bool, size: Any, **fields: Any) -> None:
        """A datagram of any size, in fragments if it is large."""
        size = np.broadcast_to(size, len(self)).astype(np.int64)
        is_large = size > _LARGEST_DATAGRAM
        record_flags = np.where(is_large, FIRST_FRAGMENT, 0)
        self.send(
            up, payload=np.minimum(size, _LARGEST_DATAGRAM), record_flags=record_flags, **fields
        )
        whole, last = np.divmod(size[is_large] - _LARGEST_DATAGRAM, 1480)
        large = self.only(is_large)
        large.wait(1e-5, 0.1)
        large.send(up, 0, 1480, whole, 1e-5, **AS_LATER_FRAGMENT)
        large.wait(1e-5 * (whole + 1), 0.1)
        large.send(up, 0, last + 1, **AS_LATER_FRAGMENT)

    def refuse(self, up: bool, icmp_type: int = UNREACHABLE, quoted: Any = 36) -> None:
        self.send(up, payload=quoted, protocol=ICMP, icmp_type=icmp_type)


@dataclass(frozen=True)
class Parties:
    """Draws the two ends of new connections."""

    clients: Draw
    servers: Draw
    client_ports: Draw
    server_ports: Draw
    protocol: int
    path: Path
    attack: bool = False

    def __call__(self, wire: Wire, times: Times) -> SimulatedConnections:
        count = len(times)
        ends = self.clients(count), self.servers(count)
        ports = self.client_ports(count), self.server_ports(count)
        return SimulatedConnections(
            wire, times, *ends, *ports, self.protocol, self.path, self.attack
        )


def single_packets(
    random: RandomSource, begin: Parties, size: float, spread: float, flags: int = 0
) -> Activity:
    """One for each start, which gets no answer."""

    def act(wire: Wire, times: Times) -> None:
        sizes = np.minimum(random.around(len(times), size, spread), _LARGEST_DATAGRAM)
        begin(wire, times).send(True, flags, sizes)

    return act
