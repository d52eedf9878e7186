"""The ordinary traffic of one host, or of a whole network."""

import math
from dataclasses import dataclass, replace

import numpy as np

from surgewatch.training.simulation import legitimate
from surgewatch.training.simulation.parties import (
    Draw,
    always,
    among,
    any_of,
    anyone,
    counting,
    crowd,
)
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.sessions import CROWDS, SESSION_KINDS, SESSION_LIMITS, sessions
from surgewatch.training.simulation.stream import Stream, packets_per_start, pulses, ramp
from surgewatch.training.simulation.wire import Activity

_ROLES = {"tcp server": 8, "tcp client": 2.5, "udp server": 3, "udp client": 2.5, "sessions": 8}
_ROLES |= {"monitor": 0.5}


@dataclass(frozen=True)
class Load:
    """Streams of a given number of packets a second, in a capture of `seconds`.

    One simulated packet may stand for `boost` real ones, which lets a sampled view show rates far
    above what can be simulated. Traffic that is only ordinary while it is slow is thinned to match.
    """

    random: RandomSource
    seconds: float
    boost: float = 1

    def stream(self, activity: Activity, pps: float, most_pps: float = math.inf) -> Stream:
        cost = packets_per_start(self.random, activity)
        # Begun early, so that the capture starts in the middle of things.
        warm_up = min(self.seconds, 10)
        return Stream(activity, min(pps, most_pps / self.boost) / cost, cost, -warm_up)

    def role(self, hosts: Draw, pps: float, role: str | None = None) -> Stream:
        random = self.random
        role = role or random.weighted(_ROLES)
        fewest, most = random.weighted({(1, 1): 2, (2, 30): 2, (30, 50_000): 5})
        others, brisk = crowd(random, fewest, most), most <= 30 and pps > 60
        largest = min(max(pps * self.seconds * 30, 500), 3e5)
        if role == "tcp server":
            return self.stream(
                legitimate.connections(random, others, hosts, largest=largest, brisk=brisk), pps
            )
        if role == "tcp client":
            activity = legitimate.connections(
                random, hosts, others, outbound=True, largest=largest, brisk=brisk
            )
            return self.stream(activity, pps)
        if role == "udp server":
            return self.stream(legitimate.queries(random, others, hosts), pps)
        if role == "udp client":
            return self.stream(legitimate.queries(random, hosts, others, outbound=True), pps)
        if role == "monitor":
            return self.stream(legitimate.pings(random, hosts, crowd(random, 200, 5000)), pps, 100)
        kind = random.pick(*SESSION_KINDS) if role == "sessions" else role
        ends = (anyone(random), hosts) if random.chance(0.7) else (others, hosts)
        if random.chance(0.35):
            ends = ends[::-1]
        ends = (anyone(random), hosts) if kind in CROWDS else ends
        opened_at = random.between(0, self.seconds / 2) if random.chance(0.4) else None
        activity = sessions(random, kind, *ends, opened_at is not None, pps * self.boost)
        stream = self.stream(activity, pps, SESSION_LIMITS.get(kind, math.inf))
        return replace(stream, start=opened_at or -0.3, paced=random.chance(0.5))

    def varied(self, stream: Stream) -> Stream:
        """Sometimes a flash crowd, a sudden start, or bursts."""
        random = self.random
        style = random.weighted({"steady": 5, "crowd": 2, "sudden": 1.5, "bursts": 1.5})
        if style == "bursts":
            return replace(stream, shape=pulses(random.scale(0.05, 3), random.scale(0.1, 5)))
        if style == "steady":
            return stream
        start = max(stream.start, random.between(0.1, 0.8) * self.seconds)
        if style == "sudden":
            return replace(stream, start=start)
        rise, before = ramp(random.scale(0.01, 0.5) * self.seconds), random.scale(0.003, 0.2)
        delay = start - stream.start
        return replace(stream, shape=lambda seconds: np.maximum(rise(seconds - delay), before))

    def noise(self, host: int) -> list[Stream]:
        """What reaches a host unasked, and is no attack."""
        random, streams = self.random, []
        if random.chance(0.5):
            streams.append(
                self.stream(
                    legitimate.background_scans(random, always(host)), random.scale(0.1, 8), 8
                )
            )
        if random.chance(0.15):
            pings = legitimate.pings(random, crowd(random, 1, 30), always(host))
            streams.append(self.stream(pings, random.scale(2, 80), 80))
        if random.chance(0.15):
            checks = self.stream(legitimate.checks(random, crowd(random, 1, 6), always(host)), 1)
            streams.append(replace(checks, rate=random.scale(0.3, 4) / self.boost))
        if random.chance(0.05):  # load balancers, each checking once a second
            balancers = random.count(3, 25)
            members = among(random, anyone(random)(balancers), 1)
            checks = self.stream(legitimate.checks(random, members, always(host), is_up=True), 1)
            streams.append(replace(checks, rate=balancers / self.boost))
        if random.chance(0.02):  # a landmark that probes from all over measure
            pings = legitimate.pings(random, crowd(random, 500, 10_000), always(host), count=3)
            streams.append(self.stream(pings, random.scale(30, 200), 200))
        if random.chance(0.12):
            group = random.pick(0xE00000FB, 0xEFFFFFFA, 0xFFFFFFFF, host | 255)
            services, pps = random.pick(1, 1, 3, 6), random.scale(3, 60)
            for _ in range(services):
                calls = legitimate.announcements(random, group)
                streams.append(self.stream(calls, pps / services, 60 / services))
        if random.chance(0.03) and self.boost == 1:
            scan = self.stream(legitimate.sweep(random, always(host), 1000), random.scale(10, 2000))
            start = random.between(0, self.seconds)
            streams.append(replace(scan, start=start, end=start + 1000 / scan.rate))
        return streams

    def network(self, first: int, hosts: int, pps: float, services: int) -> list[Stream]:
        """Many hosts with a few roles each, under the scans that every prefix gets."""
        random, streams = self.random, []
        addresses = first + np.arange(hosts)
        for share in random.rng.dirichlet(np.ones(services)):
            members = random.rng.permutation(addresses)[: random.count(1, hosts)]
            streams.append(self.role(among(random, members), pps * share))
        scanned = legitimate.background_scans(random, any_of(random, first, first + hosts))
        streams.append(self.stream(scanned, hosts * random.scale(0.01, 0.5), hosts / 2))
        if random.chance(0.5) and self.boost == 1:
            scan = self.stream(
                legitimate.sweep(random, counting(random, first, first + hosts), 1),
                random.scale(100, 5000),
            )
            start = random.between(0, self.seconds)
            streams.append(replace(scan, start=start, end=start + 2 * hosts / scan.rate))
        return streams
