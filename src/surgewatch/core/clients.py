"""The peers that a target has had, and whether it still serves them.

Times are whole seconds by the detector's clock.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.jit import Record, Records, helper, record

# A peer of one service of a target.
CLIENT = record(
    high=np.uint64,
    low=np.uint64,
    served=np.uint64,  # a bit for each second with an answer to it; the lowest is `last_second`
    first_second=np.uint32,
    last_second=np.uint32,
    service=np.uint32,  # its protocol and port, or 0 if the peer was not seen to be answered
    check=np.uint32,  # some bits of its target's fingerprint
)
Client = Record
Clients = Records
REMEMBERED_SECONDS = 64
_MOST_SERVICES = 8
_LAST_SECONDS = 2


@helper
def service_of(protocol: int, port: int) -> int:
    return int(protocol << 16 | port)


def known_at(clients: Clients, attack_second: int) -> Clients:
    """An attack's start is not exact, and its own sources must not pass for old clients."""
    return clients[clients["first_second"] < attack_second - 1]


def _served_between(clients: Clients, first: int, end: int) -> np.ndarray:
    """For each client, in how many of those seconds."""
    ages = clients["last_second"].astype(np.int64)[:, None] - np.arange(first, end)
    is_remembered = (ages >= 0) & (ages < REMEMBERED_SECONDS)
    bits = clients["served"][:, None] >> (ages * is_remembered).astype(np.uint64) & np.uint64(1)
    return np.asarray((bits * is_remembered).sum(axis=1))


@dataclass(frozen=True)
class ServiceUsage:
    clients_per_second: float
    newcomers: float
    """The share of its answers that went to new clients, just before the attack."""


@dataclass(frozen=True)
class Usage:
    """How much a target served the clients that it knew before an attack, at some moment."""

    attack_second: int
    second: int
    by_service: dict[int, ServiceUsage]
    """The busiest before the attack."""

    @classmethod
    def at(cls, second: int, clients: Clients, attack_second: int) -> Usage:
        known, span = known_at(clients, attack_second), tuning.USAGE_SECONDS
        # Late in an attack, the time before it is forgotten. Clients that are still there stay.
        end = attack_second - 1 if second - attack_second < REMEMBERED_SECONDS / 2 else second
        calm = _served_between(known, end - span, end)
        lately = _served_between(known, second - span, second)
        # A service that the attack has just brought down has nothing left to lose.
        last_span = _LAST_SECONDS if second > attack_second else span
        last = _served_between(known, second - last_span, second)
        is_new = known["first_second"] >= end - span
        by_service = {}
        for service, _ in Counter(known["service"][calm > 0].tolist()).most_common(_MOST_SERVICES):
            own = known["service"] == service
            newcomers = calm[own & is_new].sum() / calm[own].sum()
            rate = min(lately[own].sum() / span, last[own].sum() / last_span)
            by_service[service] = ServiceUsage(float(rate), float(newcomers))
        return cls(attack_second, second, by_service)

    def fallen(self, clients: Clients, now: int) -> set[int]:
        """The services that answer under half of their clients, by more than chance."""
        return {
            service
            for service, served, expected in self._compared(clients, now)
            if served < expected / 2 - math.sqrt(expected)
        }

    def working(self, clients: Clients, now: int) -> set[int]:
        compared = self._compared(clients, now)
        return {service for service, served, expected in compared if served > expected / 2}

    def _compared(self, clients: Clients, now: int) -> Iterator[tuple[int, float, float]]:
        first, known = now - tuning.OUTAGE_SECONDS, known_at(clients, self.attack_second)
        served = _served_between(known, first, now)
        for service, usage in self.by_service.items() if first > self.second else ():
            # Old clients leave as fast as new ones came.
            staying = (1 - usage.newcomers) ** ((now - self.second) / tuning.USAGE_SECONDS)
            expected = usage.clients_per_second * tuning.OUTAGE_SECONDS * staying
            yield service, served[known["service"] == service].sum(), expected
