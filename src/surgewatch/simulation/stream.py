"""Activities with a rate over time, and the packets of several together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from surgewatch.jit import Records
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.wire import Activity, Times, Wire, joined

Shape = Callable[[Times], Times]
"""From the seconds since the stream's start to the share of its full rate."""
ShapeName = Literal["steady", "ramped", "pulsed"]
SHAPES = get_args(ShapeName)

_PACKETS_PER_SLICE = 400_000


def steady(seconds: Times) -> Times:
    return np.ones_like(seconds)


def ramp(rise: float) -> Shape:
    return lambda seconds: np.minimum(seconds / rise, 1)


def pulses(length: float, pause: float) -> Shape:
    return lambda seconds: (seconds % (length + pause) < length).astype(float)


def shape_of(dice: Dice, name: ShapeName, seconds: float) -> Shape:
    if name == "ramped":
        return ramp(seconds * dice.between(0.1, 0.8))
    if name == "pulsed":
        length = min(seconds * dice.between(0.05, 0.3), 20)
        return pulses(length, min(length * dice.scale(0.5, 4), 20))
    return steady


def packets_per_start(dice: Dice, activity: Activity, attack_only: bool = False) -> float:
    wire, starts = Wire(dice), 48
    activity(wire, np.zeros(starts))
    packets = sum(part["attack"].sum() if attack_only else len(part) for part in wire.parts)
    return max(float(packets), 1) / starts


@dataclass(frozen=True)
class Stream:
    activity: Activity
    rate: float
    """Starts a second."""
    packets_per_start: float
    start: float = 0
    end: float = math.inf
    shape: Shape = steady
    paced: bool = False
    """Evenly spaced, as a program sends, rather than at random, as a crowd does."""

    def starts(self, dice: Dice, begin: float, end: float) -> Times:
        begin, end = max(begin, self.start), min(end, self.end)
        if begin >= end:
            return np.empty(0)
        if self.paced:
            first, last = (math.ceil((edge - self.start) * self.rate) for edge in (begin, end))
            times = (
                self.start
                + (np.arange(first, last) + 0.2 * dice.rng.random(last - first)) / self.rate
            )
        else:
            times = np.sort(
                dice.rng.uniform(begin, end, dice.rng.poisson(self.rate * (end - begin)))
            )
        return times[dice.rng.random(len(times)) < self.shape(times - self.start)]


def packets_of(dice: Dice, streams: list[Stream], seconds: float) -> Iterator[Records]:
    """What passes from time 0 to `seconds`, in order. Streams may start before 0."""
    begin = min([0, *(stream.start for stream in streams)])
    pending: list[Records] = []
    while begin < seconds:
        end = _slice_end(streams, begin, seconds)
        wire = Wire(dice)
        for stream in streams:
            if len(starts := stream.starts(dice, begin, end)):
                stream.activity(wire, starts)
        packets = joined([*pending, *wire.parts])
        first, due, last = np.searchsorted(packets["time"], [0, max(end, 0), seconds])
        pending, begin = [packets[due:last]], end
        if due > first:
            yield packets[first:due]


def _slice_end(streams: list[Stream], begin: float, seconds: float) -> float:
    def packets(end: float) -> float:
        return sum(
            s.rate * s.packets_per_start * max(min(end, s.end) - max(begin, s.start), 0)
            for s in streams
        )

    end = seconds
    while packets(end) > _PACKETS_PER_SLICE:
        end = (begin + end) / 2
    return end
