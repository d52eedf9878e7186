"""The peak rates that are usual for a target: lately, at this time of day, and on this weekday.

They are learned from calm windows alone, so an attack never becomes usual by coming back. A
minute's peak counts only once the next has passed in calm. Peaks that are high enough to hide
a surge also rise slowly, so that a ramp does not drag its baseline along.

The table is larger than that of the targets, so a host keeps its past while it is quiet.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.baseline import DAYS, HOURS, RATES, LongBaseline
from surgewatch.core.jit import helper, signed
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection import holds
from surgewatch.detection.partitions import slot_of
from surgewatch.detection.state import State
from surgewatch.detection.targets import ClassCounters, Target, Window

MINUTE_NS = 60 * NANOSECONDS
_DAY_MINUTES = 60 * HOURS
_WAYS = 32
_STEPS_PER_DOUBLING = 8
"""A stored peak loses one step a day, so a weekly event is still known at over half its size."""
_MOST_STEPS = 255
_STORED_UNITS = (1, 100)
"""Of packets and of bytes, so that a byte holds up to 3 Tbit/s."""


@helper
def place_of(state: State, fingerprint: np.uint64, makes_room: bool) -> int:
    """Its place among the fingerprints, or -1. A new one displaces the longest unchanged."""
    fingerprints = state.long_fingerprints
    first = slot_of(fingerprint, len(fingerprints)) & -_WAYS
    for place in range(first, first + _WAYS):
        if fingerprints[place] == fingerprint:
            return place
    if not makes_room:
        return -1
    place = _vacancy(state, first)
    if not fingerprints[place]:
        state.long_rows[place] = state.totals[0].long_baselines_used
        state.totals[0].long_baselines_used += 1
    fingerprints[place] = fingerprint
    state.long_baselines[signed(state.long_rows[place])].last_minute = 0
    return place


@helper
def _vacancy(state: State, first: int) -> int:
    chosen, oldest = first, 1 << 62
    for place in range(first, first + _WAYS):
        if not state.long_fingerprints[place]:
            return place
        own = state.long_baselines[signed(state.long_rows[place])]
        if own.last_minute < oldest:
            chosen, oldest = place, own.last_minute
    return chosen


@helper
def _row_of(state: State, index: int, now_ns: int, makes_room: bool) -> int:
    """Of a target's long baseline, which is brought up to date; or -1."""
    target, fingerprint = state.targets[index], state.fingerprints[index]
    if target.is_outside:
        return -1
    if state.long_fingerprints[target.long_baseline] != fingerprint:
        place = place_of(state, fingerprint, makes_room)
        if place < 0:
            return -1
        target.long_baseline = place
    row = signed(state.long_rows[target.long_baseline])
    own = state.long_baselines[row]
    if not own.last_minute:
        _begin(own, target, _known_since_ns(state), now_ns)
    elif own.last_minute < now_ns // MINUTE_NS:
        _pass_time(state, own, now_ns // MINUTE_NS)
    own.last_minute = now_ns // MINUTE_NS
    return row


@helper
def _known_since_ns(state: State) -> int:
    return int(state.totals[0].remembered_since_ns or state.totals[0].started_ns)


@helper
def _begin(own: LongBaseline, target: Target, known_since_ns: int, now_ns: int) -> None:
    own.created_ns = own.busy_until_ns = now_ns
    own.high, own.low, own.known_since_ns = target.high, target.low, known_since_ns
    own.level, own.network_slice = target.level, target.network_slice
    for rate in range(RATES):
        own.minute_peak[rate] = own.hour_peak[rate] = own.recent_peak[rate] = 0
        own.earlier_peak[rate] = own.first_peak[rate] = 0
    _fade(own, _MOST_STEPS)


@helper
def fading_in(minutes: int) -> float:
    return float(0.5 ** (minutes / tuning.RECENT_HALF_LIFE_MINUTES))


@helper
def _pass_time(state: State, own: LongBaseline, minute: int) -> None:
    surge, hour = state.surge[0], own.last_minute // 60 % HOURS
    fading = fading_in(minute - own.last_minute)
    is_next = minute == own.last_minute + 1
    silent_minutes = max(minute - own.busy_until_ns // MINUTE_NS - 1, 0)
    each_minute = 0.5 ** (1 / tuning.FIRST_SIGHT_HALF_LIFE_MINUTES)
    growth = 2 ** (1 / tuning.DOUBLING_MINUTES + 1 / tuning.RECENT_HALF_LIFE_MINUTES)
    for rate in range(RATES):
        harmless = (surge.byte_rate if rate % 2 else surge.pps) / surge.factor
        latest, first = own.minute_peak[rate], own.first_peak[rate]
        own.first_peak[rate] = max(first * each_minute, min(first, latest))
        own.first_peak[rate] *= each_minute**silent_minutes
        peak = own.earlier_peak[rate] if is_next else max(own.earlier_peak[rate], latest)
        own.earlier_peak[rate], recent = latest * is_next, own.recent_peak[rate]
        recent = max(recent, min(peak, max(harmless, growth * recent)))
        own.recent_peak[rate], own.minute_peak[rate] = recent * fading, 0
        own.hour_peak[rate] = max(own.hour_peak[rate], peak)
        if own.hour_peak[rate] and minute // 60 > own.last_minute // 60:
            before = tuning.DAILY_GROWTH * _rate_of(own.by_hour[hour, rate], rate)
            keep_peak(
                own, own.last_minute, rate, min(own.hour_peak[rate], max(harmless, recent, before))
            )
            own.hour_peak[rate] = 0
    days = minute // _DAY_MINUTES - own.last_minute // _DAY_MINUTES
    if days:
        _fade(own, days)


@helper
def _fade(own: LongBaseline, steps: int) -> None:
    for rate in range(RATES):
        for hour in range(HOURS):
            own.by_hour[hour, rate] = max(signed(own.by_hour[hour, rate]) - steps, 0)
        for day in range(DAYS):
            own.by_weekday[day, rate] = max(signed(own.by_weekday[day, rate]) - steps, 0)


@helper
def keep_peak(own: LongBaseline, minute: int, rate: int, peak: float) -> None:
    """As usual for that minute's hour and weekday, less what it has faded since."""
    days = max(own.last_minute // _DAY_MINUTES - minute // _DAY_MINUTES, 0)
    peak *= 0.5 ** (days / _STEPS_PER_DOUBLING)
    steps = min(
        int(_STEPS_PER_DOUBLING * np.log2(1 + peak / _STORED_UNITS[rate % 2]) + 0.5), _MOST_STEPS
    )
    hour, weekday = minute // 60 % HOURS, minute // _DAY_MINUTES % DAYS
    own.by_hour[hour, rate] = max(own.by_hour[hour, rate], steps)
    own.by_weekday[weekday, rate] = max(own.by_weekday[weekday, rate], steps)


@helper
def _rate_of(steps: int, rate: int) -> float:
    return (
        float((2 ** (steps / _STEPS_PER_DOUBLING) - 1) * _STORED_UNITS[rate % 2]) if steps else 0.0
    )


@helper
def _usual(own: LongBaseline, rate: int, knows_week: bool) -> float:
    hour, day = own.last_minute // 60, own.last_minute // _DAY_MINUTES
    steps = 0
    for near in range(hour - 1, hour + 2):  # jobs start late, and clocks change for summer
        steps = max(steps, signed(own.by_hour[near % HOURS, rate]))
    if knows_week:  # what came yesterday may have become daily
        on_day = max(own.by_weekday[day % DAYS, rate], own.by_weekday[(day - 1) % DAYS, rate])
        steps = min(steps, signed(on_day))
    return float(max(_rate_of(steps, rate), own.recent_peak[rate], own.first_peak[rate]))


@helper
def _is_older_than_watch(state: State, own: LongBaseline) -> bool:
    return bool(own.created_ns < state.totals[0].first_record_ns - tuning.TICK_NS)


@helper
def recall(state: State, index: int, now_ns: int) -> None:
    """Put a target's usual peaks into its counters."""
    target, row = state.targets[index], _row_of(state, index, now_ns, False)
    own = state.long_baselines[max(row, 0)]
    since_ns = own.known_since_ns if row >= 0 else _known_since_ns(state)
    target.remembered_seconds = max(now_ns - since_ns, 0) / NANOSECONDS * (not target.is_outside)
    if row >= 0 and _is_older_than_watch(state, own):
        target.window.first_sights = 0
    knows_week = target.remembered_seconds > 60 * _DAY_MINUTES * DAYS
    for traffic_class in range(RATES // 2):
        counters = state.counters[index, traffic_class]
        counters.usual_pps = counters.usual_byte_rate = 0
        if target.is_outside:  # it has only the short baseline, which counts no bytes
            counters.usual_pps, counters.usual_byte_rate = counters.baseline_pps, np.inf
        elif row >= 0:
            counters.usual_pps = _usual(own, 2 * traffic_class, knows_week)
            counters.usual_byte_rate = _usual(own, 2 * traffic_class + 1, knows_week)


@helper
def learn(
    state: State, index: int, by_class: ClassCounters, window: Window, seconds: float, now_ns: int
) -> None:
    """From a calm window. Traffic that may be older than the watch is usual while it goes on."""
    seconds = max(seconds, tuning.TICK_NS / NANOSECONDS)
    row = _row_of(state, index, now_ns, window.packets >= tuning.MIN_PPS * seconds)
    if row < 0:
        return
    own, held_until_ns = state.long_baselines[row], state.targets[index].held_until_ns
    own.busy_until_ns = max(now_ns, held_until_ns)
    first_sights = window.first_sights * (not _is_older_than_watch(state, own))
    for traffic_class in range(len(by_class)):
        rates = holds.class_rates(
            by_class, window, state.holds[index], traffic_class, seconds, now_ns
        )
        for unit, peak in enumerate(rates):
            rate = 2 * traffic_class + unit
            own.minute_peak[rate] = max(own.minute_peak[rate], peak)
            if first_sights >> traffic_class & 1:
                own.first_peak[rate] = max(own.first_peak[rate], peak)


@helper
def forget_minute(state: State, index: int, now_ns: int) -> None:
    """An attack's first windows may have passed for calm."""
    row = _row_of(state, index, now_ns, False)
    for rate in range(RATES if row >= 0 else 0):
        own = state.long_baselines[row]
        own.minute_peak[rate] = own.earlier_peak[rate] = 0
