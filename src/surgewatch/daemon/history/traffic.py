"""A series over some period, as rates beside their baseline."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from surgewatch.core.series import COLUMNS, DIRECTIONS, SERIES_CLASSES, SHAPE, WATCHED, Points
from surgewatch.daemon.counters.series import Block
from surgewatch.daemon.history.database import TIERS, Tier, add_block
from surgewatch.daemon.history.period import Period

Reader = Callable[[Tier, int, int], list[Block]]
"""What one series has in a tier, from one second to another."""
Rates = list[float | None]
"""None where nothing is known."""

_SECONDS, _MINUTES, _TEN_MINUTES, _HOURS = TIERS
_STEPS = (1, 2, 5, 10, 20, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10_800, 21_600)
_MOST_POINTS = 400
_DAY = 86_400
_BASELINE_DAYS = 7
_LEAST_BASELINE_MINUTES = 10
_WELL_WATCHED = 0.9
_UNITS = {"pps": 1, "bps": 8}


@dataclass(frozen=True)
class DirectionTraffic:
    packets: int
    bytes: int
    pps: dict[str, Rates]
    """This and the next are by traffic class, for those that have any."""
    bps: dict[str, Rates]
    baseline_pps: Rates
    baseline_bps: Rates


@dataclass(frozen=True)
class Traffic:
    step_seconds: int
    times: list[int]
    """Each step's start, in seconds since 1970."""
    watched: list[float]
    """The share of each step in which this traffic was counted."""
    complete_until: float
    """Routers may still report more for later times."""
    inbound: DirectionTraffic
    outbound: DirectionTraffic

    def watched_seconds(self, now: float) -> float:
        steps = zip(self.times, self.watched, strict=True)
        return sum(share * min(now - start, self.step_seconds) for start, share in steps)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def traffic_of(read: Reader, period: Period, now: float, complete_until: float) -> Traffic:
    """The period is widened to whole steps, and cut to the time that history is kept for."""
    until = min(period.until, now)
    since = max(period.since, now - _HOURS.kept_seconds)
    kept = [each for each in TIERS if each.kept_seconds >= now - since - 1]
    least = max(kept[0].step, (until - since) / _MOST_POINTS)
    step = next(each for each in _STEPS if each >= least)
    tier = [each for each in kept if step % each.step == 0][-1]
    first = int(since // step * step)
    count = max(int(np.ceil((until - first) / step)), 0) * (until > since)
    times = first + step * np.arange(count)
    points = _points(read, tier, first, step, count)
    if tier == _SECONDS and count:
        points += _only_in_minutes(read, first, step, count)
    # The present step is not over yet.
    seconds = np.clip(now - times, 1, step)
    watched = np.minimum(points[:, WATCHED] / seconds, 1)
    amounts = points[:, :WATCHED].reshape(-1, *SHAPE).astype(float)
    rates = amounts / seconds[:, None, None, None]
    rates[~points.any(axis=1)] = np.nan
    baseline = _baseline(read, times, step, now)
    directions = (
        _direction(amounts[:, each], rates[:, each], baseline[:, each])
        for each in range(len(DIRECTIONS))
    )
    return Traffic(step, times.tolist(), watched.round(3).tolist(), complete_until, *directions)


def _points(read: Reader, tier: Tier, first: int, step: int, count: int) -> Points:
    points = np.zeros((count, COLUMNS), np.float32)
    for block in read(tier, first, first + step * count):
        add_block(points, first, step, block)
    return points


def _only_in_minutes(read: Reader, first: int, step: int, count: int) -> Points:
    """What long records added after the seconds had been closed, spread over each minute."""
    first_minute, offset = first // 60 * 60, first % 60 // step
    minutes = (first % 60 + step * count) // 60 + 1
    whole, of_seconds = (
        _points(read, each, first_minute, 60, minutes) for each in (_MINUTES, _SECONDS)
    )
    late = np.where(whole > 1.001 * of_seconds, whole - of_seconds, 0) * (step / 60)
    return np.repeat(late, 60 // step, axis=0)[offset : offset + count].astype(np.float32)


def _totals(read: Reader, tier: Tier, first: int, count: int) -> NDArray[np.float64]:
    """Rates as [time, direction, unit], where the series was watched."""
    points = _points(read, tier, first, tier.step, count)
    totals = points[:, :WATCHED].reshape(-1, *SHAPE).sum(axis=2, dtype=float) / tier.step
    totals[points[:, WATCHED] < _WELL_WATCHED * tier.step] = np.nan
    return np.asarray(totals)


def _baseline(read: Reader, times: NDArray[np.int64], step: int, now: float) -> NDArray[np.float64]:
    """The median of the same time on the seven days before, or else of the hour before."""
    if not len(times):
        return np.empty((0, len(DIRECTIONS), len(_UNITS)))
    is_fine = step < _HOURS.step and now - times[0] < _DAY
    tier = _TEN_MINUTES if is_fine else _HOURS
    group = max(step // tier.step, 1)
    first = int(times[0]) // tier.step * tier.step - _BASELINE_DAYS * _DAY
    totals = _totals(read, tier, first, (int(times[-1]) - first) // tier.step + group)
    days_ago = _DAY // tier.step * np.arange(1, _BASELINE_DAYS + 1)
    places = ((times - first) // tier.step)[:, None, None] - days_ago[:, None] + np.arange(group)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all may be unknown
        baseline = np.nanmedian(totals[places].mean(axis=2), axis=1)
        if is_fine and np.isnan(baseline).any():
            first = int(times[0]) // 60 * 60 - 3600
            minutes = _totals(read, _MINUTES, first, (int(times[-1]) - first) // 60)
            hours = sliding_window_view(minutes, 60, axis=0)[(times - first) // 60 - 60]
            is_enough = np.isfinite(hours).sum(axis=-1) >= _LEAST_BASELINE_MINUTES
            baseline = np.where(np.isnan(baseline) & is_enough, np.nanmedian(hours, -1), baseline)
    return np.asarray(baseline)


def _listed(rates: NDArray[np.float64]) -> Rates:
    return [None if each != each else each for each in rates.round(2).tolist()]


def _direction(
    amounts: NDArray[np.float64], rates: NDArray[np.float64], baseline: NDArray[np.float64]
) -> DirectionTraffic:
    packets, ip_bytes = amounts.sum(axis=(0, 1)).tolist()
    seen = {name: at for at, name in enumerate(SERIES_CLASSES) if amounts[:, at].any()}
    pps, bps = (
        {name: _listed(factor * rates[:, at, unit]) for name, at in seen.items()}
        for unit, factor in enumerate(_UNITS.values())
    )
    usual = (_listed(factor * baseline[:, unit]) for unit, factor in enumerate(_UNITS.values()))
    return DirectionTraffic(round(packets), round(ip_bytes), pps, bps, *usual)
