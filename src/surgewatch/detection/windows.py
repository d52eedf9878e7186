"""When a target's window is judged, and what it leaves in the target's history.

A busy target is judged every tick. A quiet one's window stays open until it holds enough, so thin
evidence adds up and the model's work follows the traffic, not the number of addresses.
"""

import math

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.jit import Record, helper, kernel
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection import service_profile
from surgewatch.detection.state import State


def floor_pps(sampling_rate: float) -> float:
    """The least traffic to a host that is judged: twice the samples that a window needs."""
    return max(
        tuning.MIN_PPS,
        math.ceil(2 * tuning.MIN_OBSERVED_PACKETS * sampling_rate / tuning.LONGEST_WINDOW_SECONDS),
    )


@helper
def open_window(state: State, index: int) -> None:
    clock, target = state.clock[0], state.targets[index]
    idle = (clock.now_ns - target.closed_ns) / NANOSECONDS
    _remember(state, index, idle, 0)
    _fade(target, idle)
    target.window = state.scratch[0].window
    target.is_open, target.is_busy = True, target.is_busy and idle < tuning.SLOW_WINDOW_SECONDS
    target.window.opened_ns, target.window.earliest_end_ns = clock.now_ns, 1 << 62
    for counters in state.counters[index]:
        counters.packets = counters.ip_bytes = counters.last_ns = counters.brief_packets = 0
        counters.lasting_pps = counters.new_flows = counters.new_peers = 0
    if not target.is_listed:
        target.is_listed = True
        state.open_targets[clock.open_windows] = index
        clock.open_windows += 1


@helper
def span_of(window: Record, now: int) -> float:
    """Routers export in bursts, so the records' own times can span more than their arrival."""
    spread = window.latest_end_ns - window.earliest_end_ns
    return float(
        max(max(now - window.opened_ns, spread) / NANOSECONDS, tuning.SHORTEST_WINDOW_SECONDS)
    )


@helper
def pps_of(counters: Record, span: float) -> float:
    return float(counters.brief_packets / span + counters.lasting_pps)


@kernel
def find_due(
    state: State, now: int, is_last: bool, due: NDArray[np.int32], suspicion: NDArray[np.float64]
) -> int:
    """List the windows to judge at `now`, and close those that will never hold enough."""
    clock = state.clock[0]
    fading = 1 - tuning.TICK_NS / NANOSECONDS / tuning.TWO_WAY_SECONDS
    clock.flows_begun *= fading
    clock.flows_answered *= fading
    kept = count = 0
    for index in state.open_targets[: clock.open_windows]:
        target = state.targets[index]
        if target.is_open and _is_due(state, index, now, is_last):
            window = target.window
            # It grows while a window waits, so every target's turn comes.
            suspicion[count] = window.notable / tuning.FLOOR_FACTORS[target.level]
            due[count] = index
            count += 1
        target.is_listed = target.is_open
        if target.is_open:
            state.open_targets[kept] = index
            kept += 1
    clock.open_windows = kept
    return count


@helper
def _is_due(state: State, index: int, now: int, is_last: bool) -> bool:
    clock, target = state.clock[0], state.targets[index]
    window, seconds = target.window, (now - target.window.opened_ns) / NANOSECONDS
    packets = window.notable / tuning.FLOOR_FACTORS[target.level]
    is_enough = window.observed >= tuning.MIN_OBSERVED_PACKETS
    is_full = packets >= tuning.FULL_WINDOW_PACKETS and seconds >= tuning.TICK_NS / NANOSECONDS / 2
    is_old = seconds >= tuning.SLOW_WINDOW_SECONDS or is_last
    lasted = max(seconds, tuning.SLOW_WINDOW_SECONDS)
    if window.merged and (is_full or is_old):  # records that come at once may cover minutes
        span, pps = span_of(window, now), 0.0
        for counters in state.counters[index]:
            pps += pps_of(counters, span)
        lasted = max(lasted, window.packets / pps)
    is_active = packets >= tuning.MIN_PPS * lasted
    is_expired = seconds > tuning.LONGEST_WINDOW_SECONDS + 1
    if is_enough and is_active and (is_full or is_old) and not is_expired:
        return True
    if is_old and (is_expired or is_last or not is_active):
        clock.windows_over_budget += is_enough and is_active
        clock.windows_too_thin += not is_enough and packets >= tuning.THIN_WARNING_PPS * max(
            seconds, 1
        )
        target.is_busy = (
            window.packets / tuning.FLOOR_FACTORS[target.level] >= tuning.MIN_PPS * seconds
            and is_enough
        )
        clock.windows_routine += target.is_busy and not is_active
        _close(state, index, now, False, state.no_verdicts)
    return False


@kernel
def settle(
    state: State,
    indexes: NDArray[np.int32],
    suspect: NDArray[np.bool_],
    log_odds: NDArray[np.float32],
    now: int,
) -> None:
    """Close judged windows."""
    state.clock[0].windows_judged += len(indexes)
    for number in range(len(indexes)):
        _close(state, indexes[number], now, suspect[number], log_odds[number, 1:])
        state.targets[indexes[number]].is_busy = True


@helper
def _close(
    state: State, index: int, now: int, is_suspect: bool, log_odds: NDArray[np.float32]
) -> None:
    target = state.targets[index]
    seconds, span = (now - target.window.opened_ns) / NANOSECONDS, span_of(target.window, now)
    target.last_suspect_ns = now if is_suspect else target.last_suspect_ns
    # An attack must not become the target's normal, nor must a window of it that was misjudged.
    is_calm = now - target.last_suspect_ns > tuning.BASELINE_FREEZE_NS
    if is_calm:
        _remember(state, index, seconds, span)
    service_profile.learn(state, index, now, is_calm, log_odds)
    _fade(target, seconds)
    target.is_open, target.is_suspect, target.closed_ns = False, is_suspect, now
    target.last_pps = target.window.packets / span
    target.window.packets = 0


@helper
def _remember(state: State, index: int, seconds: float, span: float) -> None:
    """Average the window's rates, or silence if `span` is 0, into the history."""
    target = state.targets[index]
    if seconds <= 0:
        return
    weight = seconds / (target.history_seconds + seconds)
    target.history_seconds = min(target.history_seconds + seconds, tuning.BASELINE_SECONDS)
    for counters in state.counters[index]:
        pps, flow_rate = (pps_of(counters, span), counters.new_flows / span) if span else (0.0, 0.0)
        counters.normal_pps += weight * (pps - counters.normal_pps)
        counters.normal_flow_rate += weight * (flow_rate - counters.normal_flow_rate)


@helper
def _fade(target: Record, seconds: float) -> None:
    target.recent_flows *= np.exp(-seconds / tuning.RECENT_FLOW_SECONDS)
    fading = np.exp(-seconds / tuning.CONNECTION_COUNT_SECONDS)
    target.connections_opened *= fading
    target.connections_served *= fading
    target.connections_closed *= fading
