"""How `detect` gains from a second core, and what more would give: python -m benchmarks.scaling

Times are of the Python call, after a first run, so they leave out start-up.
"""

import logging
import statistics
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numba

import surgewatch
from benchmarks.captures import capture
from benchmarks.common import cached, heading, row
from surgewatch.api.reading import Files, Reading
from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.hashing import new_key
from surgewatch.detection.partitions import steerings_of
from surgewatch.detector.events import EventMaker
from surgewatch.inputs.base import ReadOptions

_PACKETS, _RUNS = 5_000_000, 3


def _seconds(job, *arguments) -> float:
    began = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - began


def _detect(path, workers: int) -> None:
    list(surgewatch.detect(path, workers=workers))


def _read(path) -> None:
    key, everything = new_key(0), PrefixSet([]).ranges
    files = Files([path], ReadOptions(False, 1, None, None), [], has_timeline=False)
    steer = partial(steerings_of, key=key, protected=everything)
    deque(Reading(files, None).steered(steer, cores=1), maxlen=0)


def _seconds_for_incidents(path) -> float:
    times, take_up = [], EventMaker.take_up

    def timed(maker, ended):
        events = []
        times.append(_seconds(lambda: events.extend(take_up(maker, ended))))
        return events

    with mock.patch.object(EventMaker, "take_up", timed):
        _detect(path, 1)
    return sum(times)


@numba.njit(nogil=True)
def _arithmetic(steps: int) -> int:
    first, second, third, fourth = 1, 2, 3, 4
    for step in range(steps):
        first, second = first + (second ^ step), second + (third >> 3)
        third, fourth = third + (fourth ^ first), fourth + (step >> 1)
    return first + second + third + fourth


def _gain_of_plain_loop() -> float:
    """Virtual cores may share a physical one."""
    with ThreadPoolExecutor(2) as pool:
        one, two = (_seconds(list, pool.map(_arithmetic, [10**9] * count)) for count in (1, 2))
    return 2 * one / two


if __name__ == "__main__":
    logging.disable()
    _arithmetic(1)
    titles = "One worker", "Two", "Gain", "A plain loop's gain", "Reading", "Incidents"
    heading("Capture", *titles, "Estimate: 16 cores", "64 cores")
    for kind in ("mixed", "one-network"):
        path = cached(capture(kind, _PACKETS))
        incidents = _seconds_for_incidents(path)
        runs = [
            (_seconds(_detect, path, 1), _seconds(_detect, path, 2), _seconds(_read, path))
            for _ in range(_RUNS)
        ]
        one, two, reading = map(statistics.median, zip(*runs, strict=True))
        # Reading runs beside the workers, which wait while incidents are made.
        spread = one - reading - incidents
        times = [
            max(reading, spread / min(cores - 1, tuning.PARTITIONS) + incidents)
            for cores in (16, 64)
        ]
        row(
            kind,
            *(f"{each:.1f} s" for each in (one, two)),
            *(f"{each:.2f}x" for each in (one / two, _gain_of_plain_loop())),
            *(f"{each / one:.0%}" for each in (reading, incidents)),
            *(f"{one / each:.1f}x" for each in times),
        )
