"""When a target's window opens and closes.

A busy target is judged every tick. A quiet one's window stays open until it holds enough, so thin
evidence adds up and the model's work follows the traffic, not the number of addresses.
"""

import math

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.forensics import LoggedRecords
from surgewatch.core.jit import Records, helper, kernel, record
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, SUBNET, Samples
from surgewatch.detection import (
    baselines,
    holds,
    long_baselines,
    record_log,
    safety_net,
    sampling,
    targets,
)
from surgewatch.detection.state import State
from surgewatch.detection.targets import OWN_SLOTS, SLOTS, TARGET, ClassCounters, Target, Window

# A window that waits for the model.
DUE = record(
    index=np.int64,
    partition=np.int64,
    opened_ns=np.int64,
    packets=np.float64,  # as they count toward filling it
)
DueWindows = Records

# What is kept of a window beside its counters and samples.
HEADER = record(
    target=TARGET,
    fingerprint=np.uint64,
    closed_ns=np.int64,
    span_seconds=np.float64,  # that its rates are taken over
    first_record=np.int64,
)
Headers = Records

_TICK_SECONDS = tuning.TICK_NS / NANOSECONDS
_NEAR_LIMIT = 0.5


def floor_pps(sampling_rate: float) -> float:
    """The least traffic to a host that is judged: twice the samples that a window needs."""
    samples_per_second = 2 * tuning.MIN_OBSERVED_PACKETS / tuning.LONGEST_WINDOW_SECONDS
    return max(tuning.MIN_PPS, math.ceil(samples_per_second * sampling_rate))


@helper
def admit(
    state: State,
    high: np.uint64,
    low: np.uint64,
    level: int,
    network_slice: int,
    partition: int,
    is_outside: bool,
    activity: float,
    now_ns: int,
) -> int:
    """Make a target of an address, or of the prefix around it. Returns its index, or -1."""
    totals = state.totals[0]
    fingerprint = targets.fingerprint_of(high, low, level, partition, state.key)
    index, least = targets.least_active(state.targets, state.fingerprints, fingerprint, now_ns)
    if activity < least * targets.floor_factor(HOST, is_outside):
        totals.records_without_room += not is_outside
        return -1
    displaced = state.targets[index]
    if displaced.is_open and displaced.window.observed >= tuning.MIN_OBSERVED_PACKETS:
        totals.targets_displaced += 1
    record_log.give_back(state, displaced)
    holds.clear(displaced, state.holds[index])
    is_listed = displaced.is_listed

    state.fingerprints[index] = fingerprint
    state.targets[index] = state.blank_target[0]
    target = state.targets[index]
    target.high, target.low = targets.prefix_at(high, low, level)
    target.level, target.network_slice, target.partition = level, network_slice, partition
    target.is_listed, target.is_outside, target.last_pps = is_listed, is_outside, activity
    safety_net.set_limits(state, target)
    # It has been too quiet to be a target since the start, which belongs in its baseline.
    target.closed_ns = totals.started_ns
    for counters in state.counters[index]:
        counters.baseline_pps = counters.baseline_byte_rate = counters.baseline_flow_rate = 0
        counters.tick_packets = counters.tick_bytes = counters.released_packets = 0
    for entry in state.service_profiles[index]:
        entry.role = entry.last_ns = entry.first_ns = entry.is_served = 0
    return index


@helper
def open_window(state: State, index: int, now_ns: int, covered_seconds: float) -> None:
    """Its first record reaches `covered_seconds` back, so that time was no silence."""
    totals, target = state.totals[0], state.targets[index]
    idle_seconds = max(now_ns - target.closed_ns, 0) / NANOSECONDS
    holds.release_all(target, state.counters[index], state.holds[index], now_ns)
    baselines.learn_pause(state, index, now_ns, covered_seconds)
    _fade(target, idle_seconds)
    target.is_open = True
    target.is_busy = target.is_busy and idle_seconds < tuning.SLOW_WINDOW_SECONDS
    target.window = state.blank_target[0].window
    target.window.opened_ns = now_ns
    target.window.earliest_start_ns = 1 << 62
    for counters in state.counters[index]:
        counters.packets = counters.ip_bytes = counters.routine_packets = counters.brief_packets = 0
        counters.lasting_pps = counters.new_flows = counters.new_peers = 0
    if not target.is_listed:
        target.is_listed = True
        state.open_targets[totals.open_windows] = index
        totals.open_windows += 1


@helper
def _closing_time(target: Target, tick_end_ns: int, is_last: bool) -> int:
    """In the last tick, a window ends with its own last record, so short inputs get true rates."""
    return int(max(target.last_seen_ns, tick_end_ns - tuning.TICK_NS)) if is_last else tick_end_ns


@helper
def _span_of(window: Window, now_ns: int) -> float:
    """Routers export in bursts, so the records' own times can span more than their arrival."""
    span_ns = max(now_ns - window.opened_ns, window.latest_end_ns - window.earliest_start_ns)
    return float(max(span_ns / NANOSECONDS, tuning.SHORTEST_WINDOW_SECONDS))


@kernel
def find_due(state: State, tick_end_ns: int, is_last: bool, due: DueWindows) -> int:
    """List the windows to judge, and close those that will never hold enough."""
    totals = state.totals[0]
    still_open = count = 0
    for index in state.open_targets[: totals.open_windows]:
        target = state.targets[index]
        now_ns = _closing_time(target, tick_end_ns, is_last)
        if target.is_open and _is_due(state, index, now_ns, is_last):
            entry = due[count]
            entry.index, entry.partition = index, target.partition
            entry.opened_ns = target.window.opened_ns
            entry.packets = target.window.notable / targets.floor_factor(
                target.level, target.is_outside
            )
            count += 1
        target.is_listed = target.is_open
        if target.is_open:
            state.open_targets[still_open] = index
            still_open += 1
    totals.open_windows = still_open
    return count


@helper
def _is_due(state: State, index: int, now_ns: int, is_last: bool) -> bool:
    totals, target = state.totals[0], state.targets[index]
    window, floor_factor = target.window, targets.floor_factor(target.level, target.is_outside)
    seconds = (now_ns - window.opened_ns) / NANOSECONDS
    packets = window.notable / floor_factor
    span = _span_of(window, now_ns)
    is_near_limit = safety_net.share_of_limit(state, index, span, now_ns)[0] > _NEAR_LIMIT
    is_full = packets >= tuning.FULL_WINDOW_PACKETS or is_near_limit
    is_full &= seconds >= _TICK_SECONDS / 2
    is_old = seconds >= tuning.SLOW_WINDOW_SECONDS or is_last
    if not is_full and not is_old:
        return False
    has_enough_samples = window.observed >= tuning.MIN_OBSERVED_PACKETS
    lasted = max(seconds, tuning.SLOW_WINDOW_SECONDS)
    if window.aggregates:  # records that come at once may cover minutes
        pps = baselines.total_pps(state.counters[index], span)
        lasted = max(lasted, window.packets / pps)
    is_active = packets >= tuning.MIN_PPS * lasted or is_near_limit
    is_expired = seconds > tuning.LONGEST_WINDOW_SECONDS + 1
    if has_enough_samples and is_active and not is_expired:
        return True
    if is_old and (is_expired or is_last or not is_active):
        # The end of an attack counts too, though it is below the floor. Carpets have many ends.
        is_tail = target.is_suspect and window.observed >= tuning.CONFIRMING_MARKS
        if is_tail and seconds <= tuning.LONGEST_WINDOW_SECONDS + tuning.SLOW_WINDOW_SECONDS:
            return True
        is_heavy = packets >= tuning.THIN_WARNING_PPS * max(seconds, 1)
        is_busy = has_enough_samples and window.packets / floor_factor >= tuning.MIN_PPS * seconds
        totals.windows_over_budget += has_enough_samples and is_active
        totals.windows_too_thin += is_heavy and not has_enough_samples
        totals.windows_routine += is_busy and not is_active
        _close_unjudged(state, index, now_ns, is_busy)
    return False


@helper
def _close_unjudged(state: State, index: int, now_ns: int, is_busy: bool) -> None:
    target, samples = state.targets[index], state.scratch_samples
    target.is_suspect = False
    holds.release_all(target, state.counters[index], state.holds[index], now_ns)
    if baselines.is_calm(target, now_ns) and not _is_in_suspect_subnet(state, target, now_ns):
        _learn_rates(state, index, state.counters[index], target.window, now_ns)
    sampling.look_up(state, index, now_ns, OWN_SLOTS, samples)
    for number in range(OWN_SLOTS):
        baselines.learn_service(state, index, samples[number], 0, now_ns)
    _close(state, index, now_ns, is_busy)


@helper
def _learn_rates(
    state: State, index: int, counters: ClassCounters, window: Window, now_ns: int
) -> None:
    baselines.learn_rates(state, index, counters, (now_ns - window.opened_ns) / NANOSECONDS)
    span = _span_of(window, now_ns)
    long_baselines.learn(state, index, counters, window, span, now_ns)


@kernel
def close_for_judging(
    state: State,
    indexes: NDArray[np.int64],
    tick_end_ns: int,
    is_last: bool,
    headers: Headers,
    counters: ClassCounters,
    samples: Samples,
    records: LoggedRecords,
) -> None:
    """Copy these targets' windows into the last four arrays, and close them."""
    state.totals[0].windows_judged += len(indexes)
    copied = 0
    for number in range(len(indexes)):
        index, header = indexes[number], headers[number]
        target = state.targets[index]
        now_ns = _closing_time(target, tick_end_ns, is_last)
        header.closed_ns, header.span_seconds = now_ns, _span_of(target.window, now_ns)
        header.first_record = copied
        holds.release_all(target, state.counters[index], state.holds[index], now_ns)
        sampling.look_up(state, index, now_ns, SLOTS, samples[number])
        long_baselines.recall(state, index, now_ns)
        sampling.look_beside(state, target, now_ns, samples[number])
        safety_net.assess(state, index, samples[number], header.span_seconds, now_ns)
        target.is_in_suspect_subnet = _is_in_suspect_subnet(state, target, now_ns)
        header.target, header.fingerprint = target, state.fingerprints[index]
        for traffic_class in range(counters.shape[1]):
            counters[number, traffic_class] = state.counters[index, traffic_class]
        record_log.copy_out(state, target, records[copied:])
        copied += target.window.logged
        _close(state, index, now_ns, True)


@helper
def _is_in_suspect_subnet(state: State, target: Target, now_ns: int) -> bool:
    if target.level != HOST:
        return False
    subnet = targets.fingerprint_of(target.high, target.low, SUBNET, target.partition, state.key)
    index = targets.find(state.fingerprints, subnet)
    if index < 0 or not state.targets[index].last_suspect_ns:
        return False
    return bool(now_ns - state.targets[index].last_suspect_ns < tuning.SUSPECT_TIMEOUT_NS)


@helper
def _close(state: State, index: int, now_ns: int, is_busy: bool) -> None:
    target = state.targets[index]
    _fade(target, (now_ns - target.window.opened_ns) / NANOSECONDS)
    record_log.give_back(state, target)
    for counters in state.counters[index]:
        counters.released_packets = 0
    target.is_open, target.is_busy, target.closed_ns = False, is_busy, now_ns
    target.last_pps = target.window.packets / _span_of(target.window, now_ns)
    target.window.packets = 0


@helper
def _fade(target: Target, seconds: float) -> None:
    fading = np.exp(-seconds / tuning.RECENT_FLOW_SECONDS)
    target.recent_flows *= fading
    for protocol in range(targets.PROTOCOLS):
        target.received_lately[protocol] *= fading
        target.answered_lately[protocol] *= fading
    fading = np.exp(-seconds / tuning.CONNECTION_COUNT_SECONDS)
    target.flows_received *= fading
    target.flows_two_way *= fading
    target.connections_opened *= fading
    target.connections_served *= fading
    target.connections_closed *= fading


@kernel
def learn_from_verdicts(
    state: State,
    headers: Headers,
    counters: ClassCounters,
    samples: Samples,
    log_odds: NDArray[np.float32],
) -> None:
    for number in range(len(headers)):
        header = headers[number]
        index, now_ns = targets.find(state.fingerprints, header.fingerprint), header.closed_ns
        if index < 0:  # displaced since
            continue
        target = state.targets[index]
        target.is_suspect = log_odds[number, 0] > 0
        if target.is_suspect:
            # The attack is in the rates until its long records have been released.
            target.last_suspect_ns = max(now_ns, header.target.held_until_ns)
            long_baselines.forget_minute(state, index, now_ns)
        if baselines.is_calm(target, now_ns) and not target.is_in_suspect_subnet:
            _learn_rates(state, index, counters[number], header.target.window, now_ns)
        for slot in range(OWN_SLOTS):
            sample = samples[number, slot]
            baselines.learn_service(state, index, sample, log_odds[number, 1 + slot], now_ns)
