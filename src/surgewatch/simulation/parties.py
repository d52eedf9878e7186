"""Who takes part in conversations, and on which ports.

Addresses are IPv4 numbers throughout; `views` turns a whole scenario into IPv6.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from surgewatch.simulation.dice import Dice

Numbers = NDArray[np.int64]
Draw = Callable[[int], Numbers]
"""Gives that many addresses or ports."""

_FIRST_ADDRESS, _MULTICAST = 1 << 24, 224 << 24


def always(value: int) -> Draw:
    return lambda count: np.full(count, value)


def any_of(dice: Dice, low: int, high: int) -> Draw:
    return lambda count: dice.rng.integers(low, high, count)


def anyone(dice: Dice) -> Draw:
    return any_of(dice, _FIRST_ADDRESS, _MULTICAST)


def among(dice: Dice, members: Numbers, skew: float | None = None) -> Draw:
    """The first members take part more often, by `skew`; 1 is none."""
    power = dice.between(1, 3) if skew is None else skew
    return lambda count: members[(dice.rng.random(count) ** power * len(members)).astype(int)]


def crowd(dice: Dice, fewest: int, most: int) -> Draw:
    return among(dice, anyone(dice)(dice.count(fewest, most)))


def counting(dice: Dice, low: int, high: int, step: int = 1) -> Draw:
    position = int(dice.rng.integers(high - low))

    def draw(count: int) -> Numbers:
        nonlocal position
        position += count * step
        return low + (position - step * np.arange(count, 0, -1)) % (high - low)

    return draw


def client_ports(dice: Dice) -> Draw:
    low, high = dice.pick((32768, 61000), (49152, 65536), (1024, 65536), (1025, 5000))
    return counting(dice, low, high) if dice.chance(0.3) else any_of(dice, low, high)


def service_port(dice: Dice, *usual: int) -> int:
    odd = int(dice.rng.integers(1024, dice.pick(10_000, 65536)))
    return dice.pick(*usual) if dice.chance(0.75) else odd
