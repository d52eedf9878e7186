"""Activities with a rate over time, and the packets of several together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import Activity, SimulatedPackets, Times, Wire, joined

RateCurve = Callable[[Times], Times]
"""From the seconds since the stream's start to the share of its full rate."""
ShapeName = Literal["steady", "ramped", "pulsed"]
SHAPES = get_args(ShapeName)

_PACKETS_PER_SLICE = 400_000


def steady(seconds: Times) -> Times:
    return np.ones_like(seconds)


def ramp(rise: float) -> RateCurve:
    return lambda seconds: np.minimum(seconds / rise, 1)


def pulses(length: float, pause: float) -> RateCurve:
    return lambda seconds: (seconds % (length + pause) < length).astype(float)


def shape_of(random: RandomSource, name: ShapeName, seconds: float) -> RateCurve:
    if name == "ramped":
        return ramp(seconds * random.between(0.1, 0.8))
    if name == "pulsed":
        length = min(seconds * random.between(0.05, 0.3), 20)
        return pulses(length, min(length * random.scale(0.5, 4), 20))
    return steady


def packets_per_start(random: RandomSource, activity: Activity, attack_only: bool = False) -> float:
    wire, starts = Wire(random), 48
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
    shape: RateCurve = steady
    paced: bool = False
    """Evenly spaced, as a program sends, rather than at random, as a crowd does."""

    def starts(self, random: RandomSource, begin: float, end: float) -> Times:
        begin, end = max(begin, self.start), min(end, self.end)
        if begin >= end:
            return np.empty(0)
        if self.paced:
            first, last = (math.ceil((edge - self.start) * self.rate) for edge in (begin, end))
            times = (
                self.start
                + (np.arange(first, last) + 0.2 * random.rng.random(last - first)) / self.rate
            )
        else:
            times = np.sort(
                random.rng.uniform(begin, end, random.rng.poisson(self.rate * (end - begin)))
            )
        return times[random.rng.random(len(times)) < self.shape(times - self.start)]


def packets_of(
    random: RandomSource, streams: list[Stream], seconds: float
) -> Iterator[SimulatedPackets]:
    """What passes from time 0 to `seconds`, in order. Streams may start before 0."""
    begin = min([0, *(stream.start for stream in streams)])
    pending: list[SimulatedPackets] = []
    while begin < seconds:
        end = _slice_end(streams, begin, seconds)
        wire = Wire(random)
        for stream in streams:
            if len(starts := stream.starts(random, begin, end)):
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
