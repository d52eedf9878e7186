"""Long baselines out of an aggregator's state and back into it, and what users add to them."""

from collections.abc import Sequence

import numpy as np

from surgewatch.core.addresses import number_of, parsed
from surgewatch.core.baseline import HOURS, LONG_BASELINE, RATES, LongBaseline, LongBaselines
from surgewatch.core.incident import Incident
from surgewatch.core.jit import helper, kernel, signed
from surgewatch.core.traffic_class import CLASS_TITLES
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import NETWORK, enclosing, level_of
from surgewatch.detection import long_baselines, targets
from surgewatch.detection.partitions import partition_of, slice_of
from surgewatch.detection.state import State


def long_baselines_of(state: State) -> LongBaselines:
    return state.long_baselines[: state.totals[0]["long_baselines_used"]].copy()


def restore(state: State, kept: LongBaselines) -> None:
    """Those of partitions that this state does not hold are passed over."""
    if len(kept):
        state.totals["remembered_since_ns"] = kept["known_since_ns"].min()
        _restore(state, kept)


@kernel
def _restore(state: State, kept: LongBaselines) -> None:
    for number in range(len(kept)):
        row = _row_for(state, kept[number])
        if row >= 0:
            state.long_baselines[row] = kept[number]


@helper
def _row_for(state: State, kept: LongBaseline) -> int:
    level = min(signed(kept.level), NETWORK)
    network_slice = (
        signed(kept.network_slice) if level == NETWORK else slice_of(kept.high, kept.low)
    )
    partition = partition_of(kept.high, kept.low, network_slice, state.key)
    if not state.totals[0].held_partitions >> partition & 1:
        return -1
    fingerprint = targets.fingerprint_of(kept.high, kept.low, level, partition, state.key)
    return signed(state.long_rows[long_baselines.place_of(state, fingerprint, True)])


def excuse(state: State, incidents: Sequence[Incident]) -> None:
    """Make the peaks of incidents usual for their hosts or subnets, at those hours."""
    inbound = [each for each in incidents if each.direction == "inbound"]
    narrow = [each for each in inbound if level_of(parsed(each.target)) < NETWORK]
    peaks = np.zeros(len(narrow), LONG_BASELINE)
    for peak, incident in zip(peaks, narrow, strict=True):
        target = parsed(incident.target)
        peak["level"] = level = level_of(target)
        peak["high"], peak["low"] = divmod(number_of(enclosing(target, level)), 1 << 64)
        peak["known_since_ns"] = peak["created_ns"] = (
            round(incident.start.timestamp()) * NANOSECONDS
        )
        peak["last_minute"] = incident.end.timestamp() // 60
        rates = {each.traffic: each.pps for each in incident.against_normal}
        for traffic_class, title in CLASS_TITLES.items():
            share = rates.get(title, 0) / max([1, *rates.values()])
            own = peak["recent_peak"][2 * traffic_class :]
            own[:2] = share * incident.peak_pps, share * incident.peak_bps / 8
    if len(peaks):
        _raise_to(state, peaks)


@kernel
def _raise_to(state: State, peaks: LongBaselines) -> None:
    for number in range(len(peaks)):
        given, row = peaks[number], _row_for(state, peaks[number])
        if row < 0:
            continue
        if not state.long_baselines[row].last_minute:
            state.long_baselines[row] = peaks[number]
        own, last_hour = state.long_baselines[row], given.last_minute // 60
        first_hour = max(given.known_since_ns // long_baselines.MINUTE_NS // 60, last_hour - HOURS)
        fading = long_baselines.fading_in(abs(own.last_minute - given.last_minute))
        for rate in range(RATES):
            peak = given.recent_peak[rate]
            own.recent_peak[rate] = max(own.recent_peak[rate], fading * peak)
            for hour in range(first_hour, last_hour + 1):
                long_baselines.keep_peak(own, 60 * hour, rate, peak)
