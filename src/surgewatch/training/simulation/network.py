"""A busy network, with or without an attack on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgewatch.core.addresses import Prefix, prefix_of
from surgewatch.core.packet import Packets
from surgewatch.training.simulation import legitimate
from surgewatch.training.simulation.attacks import Attack
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.parties import Draw, always, among, any_of, crowd
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.stream import RateCurve, Stream, packets_of
from surgewatch.training.simulation.views import address_of, as_packets
from surgewatch.training.simulation.wire import Times

FIRST_HOST = 198 << 24 | 18 << 16  # 198.18.0.0/15 is set aside for tests (RFC 2544)
_CROWD_EVERY_SECONDS = 600
_CROWD_SECONDS = 40


@dataclass(frozen=True)
class BusyNetwork:
    random: RandomSource
    hosts: int
    flow_rate: float
    """New flows a second, at least."""
    seconds: float
    attacks: Sequence[Attack] = ()
    is_carpet: bool = False
    ipv6: bool = False

    @property
    def victim(self) -> Prefix:
        """A web server, or the subnet around it."""
        bits = 64 if self.ipv6 else 8
        return prefix_of(*address_of(self._web_server, self.ipv6), bits * self.is_carpet)

    @property
    def _web_server(self) -> int:
        return FIRST_HOST + min(7, self.hosts - 1)

    def packets(self) -> Iterator[Packets]:
        random = self.random
        victims = (
            any_of(random, FIRST_HOST, FIRST_HOST + 256)
            if self.is_carpet
            else always(self._web_server)
        )
        streams = self._ordinary() + [attack.stream(random, victims) for attack in self.attacks]
        for simulated in packets_of(random, streams, self.seconds):
            yield as_packets(simulated, self.ipv6)

    def _ordinary(self) -> list[Stream]:
        random, load = self.random, Load(self.random, self.seconds)
        if not self.flow_rate:
            return []
        web, everyone = always(self._web_server), among(random, FIRST_HOST + np.arange(self.hosts))

        def visitors(servers: Draw) -> Stream:
            activity = legitimate.connections(
                random, crowd(random, 1000, 50_000), servers, largest=5000
            )
            return load.stream(activity, 1)

        outside = crowd(random, 1000, 50_000)
        shares = [
            (0.06, visitors(web)),
            (
                0.06,
                load.stream(
                    legitimate.connections(random, everyone, outside, outbound=True, largest=5000),
                    1,
                ),
            ),
            (
                0.45,
                load.stream(
                    legitimate.queries(random, crowd(random, 1000, 50_000), always(FIRST_HOST)), 1
                ),
            ),
            (0.45, load.stream(legitimate.queries(random, everyone, outside, outbound=True), 1)),
        ]
        streams = [replace(stream, rate=share * self.flow_rate) for share, stream in shares]
        streams += load.network(FIRST_HOST, self.hosts, 2 * self.flow_rate, services=12)
        for start in np.arange(random.between(5, 15), self.seconds, _CROWD_EVERY_SECONDS).tolist():
            length = min(_CROWD_SECONDS, self.seconds / 6)
            streams.append(
                replace(
                    visitors(always(int(everyone(1)[0]))),
                    rate=self.flow_rate * random.between(0.2, 0.6),
                    start=start,
                    end=start + length,
                    shape=_surge(length),
                )
            )
        return streams


def _surge(length: float) -> RateCurve:
    def shape(seconds: Times) -> Times:
        return np.minimum(seconds / length * 8, (1 - seconds / length) * 1.5).clip(0, 1)

    return shape
