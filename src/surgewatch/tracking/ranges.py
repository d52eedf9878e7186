"""How far an incident's estimates may be from the truth. Each range holds it 19 times in 20."""

import math

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.forensics import Forensics
from surgewatch.core.timeline import BYTE_VARIANCE, BYTES, PACKET_VARIANCE, PACKETS
from surgewatch.core.units import NANOSECONDS
from surgewatch.tracking.peaks import Peak

_STANDARD_ERRORS = 2.3
"""A little over the 1.96 of sampling alone, for the windows that are misjudged."""
_UNSEEN_GAPS = 18
"""Between samples. The first samples only make a target, or are too few for a window."""


def ranges_of(forensics: Forensics, peak: Peak) -> dict[str, tuple[int, int]]:
    """By the name of the figure. One that is exact has none."""
    totals = forensics.timeline.steps.sum(axis=0)
    ranges = {
        "packets": _around(totals[PACKETS], math.sqrt(totals[PACKET_VARIANCE])),
        "bytes": _around(totals[BYTES], math.sqrt(totals[BYTE_VARIANCE])),
        "peak_pps": _around(peak.pps, peak.pps_error),
        "peak_bps": _around(peak.bps, peak.bps_error),
        "sources": _all_sources(forensics),
    }
    return {name: (round(low), round(high)) for name, (low, high) in ranges.items() if low < high}


def _around(value: float, error: float) -> tuple[float, float]:
    return max(value - _STANDARD_ERRORS * error, 0), value + _STANDARD_ERRORS * error


def _sampling_rate(forensics: Forensics) -> float:
    return max(round(forensics.packets / float(forensics.by_class["observed"].sum()), 3), 1)


def source_counts(forensics: Forensics) -> tuple[int, int, int, float]:
    """Under sampling, a lone sample of a minor traffic class is most likely a client's."""
    kept, once, twice, stands_for = forensics.sources.counts()
    if _sampling_rate(forensics) > 1:
        observed = forensics.by_class["observed"]
        minor = observed[observed < tuning.MIN_VECTOR_SHARE * observed.sum()].sum()
        clients = min(round(minor / stands_for), once)
        kept, once = kept - clients, once - clients
    return kept, once, twice, stands_for


def _all_sources(forensics: Forensics) -> tuple[float, float]:
    """With those that sampling missed, which the sources seen once and twice tell of.

    The estimate is Chao and Lin's (2012). It takes the rarely seen sources to be about alike.
    """
    kept, once, twice, stands_for = source_counts(forensics)
    sampling_rate = _sampling_rate(forensics)

    def estimate(direction: int) -> float:
        deviation = direction * _STANDARD_ERRORS
        unseen = 0.0
        if sampling_rate > 1 and (singles := _poisson_bound(once, deviation / 2)):
            doubles = _poisson_bound(twice, -deviation)
            unseen = singles**2 / (2 * doubles + singles / (sampling_rate - 1))
            unseen = _poisson_bound(unseen, deviation) if once else 0
        sketch_error = deviation / math.sqrt(kept) if stands_for > 1 else 0
        return (kept + unseen) * stands_for * (1 + sketch_error)

    return estimate(-1), estimate(1)


def _poisson_bound(count: float, deviation: float) -> float:
    """The mean from which a count lies so many standard errors away."""
    return max(math.sqrt(count + (deviation > 0)) + deviation / 2, 0) ** 2


def start_margin_seconds(forensics: Forensics) -> float:
    """How long the attack may have run before its first sample that counted."""
    timeline, sampling_rate = forensics.timeline, _sampling_rate(forensics)
    samples = np.cumsum(timeline.steps[:, PACKETS]) / sampling_rate
    step = min(int(np.searchsorted(samples, tuning.START_SAMPLES)), len(samples) - 1)
    gap_seconds = (step + 1) * timeline.step_ns / NANOSECONDS / float(samples[step])
    return round(_UNSEEN_GAPS * gap_seconds * (1 - 1 / sampling_rate), 3)
