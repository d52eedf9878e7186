"""Who takes part in connections, and on which ports.

Addresses are IPv4 numbers throughout; `views` turns a whole scenario into IPv6.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from surgewatch.training.simulation.randomness import RandomSource

Numbers = NDArray[np.int64]
Draw = Callable[[int], Numbers]
"""Gives that many addresses or ports."""

_FIRST_ADDRESS = 1 << 24
_MULTICAST = 224 << 24


def always(value: int) -> Draw:
    return lambda count: np.full(count, value)


def any_of(random: RandomSource, low: int, high: int) -> Draw:
    return lambda count: random.rng.integers(low, high, count)


def anyone(random: RandomSource) -> Draw:
    return any_of(random, _FIRST_ADDRESS, _MULTICAST)


def among(random: RandomSource, members: Numbers, skew: float | None = None) -> Draw:
    """The first members take part more often, by `skew`; 1 is none."""
    power = random.between(1, 3) if skew is None else skew
    return lambda count: members[(random.rng.random(count) ** power * len(members)).astype(int)]


def crowd(random: RandomSource, fewest: int, most: int) -> Draw:
    return among(random, anyone(random)(random.count(fewest, most)))


def counting(random: RandomSource, low: int, high: int, step: int = 1) -> Draw:
    position = int(random.rng.integers(high - low))

    def draw(count: int) -> Numbers:
        nonlocal position
        position += count * step
        return low + (position - step * np.arange(count, 0, -1)) % (high - low)

    return draw


def client_ports(random: RandomSource) -> Draw:
    low, high = random.pick((32768, 61000), (49152, 65536), (1024, 65536), (1025, 5000))
    return counting(random, low, high) if random.chance(0.3) else any_of(random, low, high)


def service_port(random: RandomSource, *usual: int) -> int:
    odd = int(random.rng.integers(1024, random.pick(10_000, 65536)))
    return random.pick(*usual) if random.chance(0.75) else odd
