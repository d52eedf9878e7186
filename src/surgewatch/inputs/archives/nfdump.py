"""What nfdump's records mean, whether they come from its files or from its output."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.flow import FROM_INITIATOR
from surgewatch.core.units import MAX_SAMPLING_RATE, NANOSECONDS
from surgewatch.inputs.archives.notes import ArchiveNotes
from surgewatch.inputs.archives.records import (
    SAMPLED,
    UNSAMPLED,
    Rows,
    by_exporter,
    observations_of,
)
from surgewatch.inputs.observation import Observations
from surgewatch.inputs.two_way import FLOW_DELETED

# With so many records and mean packet sizes, what their counters have in common is no accident.
_MANY_RECORDS = 20
_MANY_SIZES = 5
_RECORDS_TO_JUDGE_BY = 2000
_LEAST_GUESSED_RATE = 8
_MOST_KNOWN_RATES = 64
_USUAL_DELAY_NS = 600 * NANOSECONDS
_FAR_AHEAD_NS = 86_400 * NANOSECONDS


def nfdump_observations(
    rows: Rows, notes: ArchiveNotes, announced_rates: NDArray[np.uint32] | None = None
) -> Observations:
    if len(rows):
        _mend_times(rows, notes)
        _settle_out_counters(rows)
        _set_scales(rows, notes, announced_rates)
        _take_firewall_events(rows)
    return observations_of(rows, notes)


def _mend_times(rows: Rows, notes: ArchiveNotes) -> None:
    starts, ends, received = rows["start_ns"], rows["end_ns"], rows["received_ns"]
    # A firewall's event may have only one of the times, or none.
    np.copyto(ends, rows["event_ns"], where=ends == 0)
    rows["lacks_start"] |= starts == 0
    np.copyto(ends, np.where(starts > 0, starts, received), where=ends == 0)
    np.copyto(starts, ends, where=starts == 0)
    # When a router's uptime wraps, nfdump dates some records 49 days ahead.
    ahead = np.maximum(starts, ends) - received
    is_wrong = (ahead > _FAR_AHEAD_NS) & (received > 0)
    if is_wrong.any() and np.mean(abs(ahead) < _USUAL_DELAY_NS) > 0.5:
        ends[is_wrong] = np.minimum(ends, received)[is_wrong]
        starts[is_wrong] = np.minimum(starts, ends)[is_wrong]
        notes.kept["a time far ahead, at the time that they came"] += int(is_wrong.sum())


def _take_firewall_events(rows: Rows) -> None:
    events = rows["firewall_event"]
    # A firewall that counts packets in a record for each direction does not say which began.
    is_connection = (events > 0) & ((rows["packets"] == 0) | (rows["has_reverse"] > 0))
    rows["record_flags"][is_connection] |= FROM_INITIATOR
    rows["is_total"] = is_connection & (events == FLOW_DELETED)
    rows["may_be_total"] = (events == 0) & (rows["lacks_start"] == 0)


def _is_varied(packets: NDArray[np.int64], sizes: NDArray[np.int64]) -> bool:
    if len(packets) < _MANY_RECORDS:
        return False
    step = len(packets) // _RECORDS_TO_JUDGE_BY + 1
    return len(np.unique(sizes[::step] // np.maximum(packets[::step], 1))) >= _MANY_SIZES


def _settle_out_counters(rows: Rows) -> None:
    """They count the answers, except where a router counts the same packets again as they leave."""
    if not rows["reverse_bytes"].any():
        return
    for places in by_exporter(rows):
        places = places[rows["reverse_bytes"][places] > 0]
        packets, sizes = rows["reverse_packets"][places], rows["reverse_bytes"][places]
        in_sizes = rows["bytes"][places]
        if ((in_sizes == sizes) | (in_sizes == 0)).all() and _is_varied(packets, sizes):
            rows["packets"][places], rows["bytes"][places] = packets, sizes
            rows["reverse_packets"][places] = rows["reverse_bytes"][places] = 0


def _set_scales(rows: Rows, notes: ArchiveNotes, announced: NDArray[np.uint32] | None) -> None:
    """nfdump multiplies counters by the sampling rate, so it is a factor that they all share."""
    given, known = notes.options.sampling_rate, notes.sampling_rates
    if given == 1 and (rows["sampling"] == UNSAMPLED).all():
        return
    packets, sizes = rows["packets"], rows["bytes"]
    factors = np.gcd(packets, sizes)
    if rows["reverse_bytes"].any():
        factors = np.gcd(factors, np.gcd(rows["reverse_packets"], rows["reverse_bytes"]))
    unclear = []
    for places in by_exporter(rows):
        factor, said = int(np.gcd.reduce(factors[places])), rows["sampling"][places[0]]
        rate = 0 if announced is None else int(announced[places[0]])
        if not 1 < factor <= MAX_SAMPLING_RATE:
            continue
        if said == UNSAMPLED:
            # nfdump loses the mark when it converts old files.
            rate = given if len(places) >= _MANY_RECORDS and factor % given == 0 else 1
        elif not rate or factor % rate:
            if not _is_varied(packets[places], sizes[places]):
                unclear.append((places, factor, said))
                continue
            is_rate = said == SAMPLED or factor in (given, *known) or factor >= _LEAST_GUESSED_RATE
            rate = factor if is_rate else 1
        rows["scale"][places] = rate
        if rate > 1 and len(known) < _MOST_KNOWN_RATES:
            known.add(rate)
    # A few records may each hold two samples. Their rate is likely that of other exporters.
    of_all = int(np.gcd.reduce([factor for _, factor, said in unclear if said == SAMPLED] or [1]))
    for places, factor, said in unclear:
        rate = max(each for each in (1, given, *known) if factor % each == 0)
        if rate == 1 and said == SAMPLED:
            rate = of_all if of_all >= _LEAST_GUESSED_RATE else factor
        rows["scale"][places] = rate
