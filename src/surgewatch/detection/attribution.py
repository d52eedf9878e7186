"""Which of a suspect window's records are attack, given the few samples that the model marked.

Each traffic class is split into three strata: connections that the target serves, records like the
marked samples, and the rest. A stratum is attack as far as its own samples are marked. One that
is beside the attack, or tiny, needs several marks or more traffic than the target ordinarily gets.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import rates, tuning
from surgewatch.core.forensics import LOGGED, LoggedRecords
from surgewatch.core.hashing import Key, hash_address
from surgewatch.core.jit import Record, Records, helper, joined, kernel, record, signed
from surgewatch.core.timeline import Weights
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.verdict import Samples
from surgewatch.detection import conntrack, record_log
from surgewatch.detection.targets import OWN_SLOTS, ClassCounters

_SERVED, _ALIKE, _UNLIKE = range(3)
_ANY_PORT = -1
_MOST_SOURCE_BUCKETS = 1 << 16

# What the marked samples of a traffic class have in common, and the sums of its strata.
_CLASS = record(
    lightest_source=np.float64,  # packets in the window
    heaviest_source=np.float64,
    source_port=np.int64,
    destination_port=np.int64,
    logged=(np.float64, 3),
    sampled=(np.float64, 3),
    marked=(np.float64, 3),
    weight=(np.float64, 3),
    sampling_rate=np.float64,
    attack_packets=np.float64,
)


class MarkedWindow(NamedTuple):
    counters: ClassCounters
    samples: Samples
    marks: NDArray[np.bool_]
    class_shares: NDArray[np.float64]
    """Of each traffic class that is attack, by its samples alone."""
    seconds: float


class Attribution(NamedTuple):
    records: LoggedRecords
    weights: Weights
    class_packets: NDArray[np.float64]


def attribute(window: MarkedWindow, logged: LoggedRecords, key: Key, offset_ns: int) -> Attribution:
    by_class = np.zeros(CLASSES, _CLASS)
    samples, stand_ins = np.zeros((2, OWN_SLOTS), LOGGED)
    count = _prepare(window, logged, offset_ns, by_class, samples, stand_ins)
    records = joined([logged, stand_ins[:count]]) if count else logged
    by_source = np.zeros(min(1 << (8 * len(records)).bit_length(), _MOST_SOURCE_BUCKETS))
    weights = np.empty(len(records), np.float32)
    _weigh(window, records, samples, key, by_class, by_source, weights)
    return Attribution(records, weights, by_class["attack_packets"])


@kernel
def _prepare(
    window: MarkedWindow,
    logged: LoggedRecords,
    offset_ns: int,
    by_class: Records,
    samples: LoggedRecords,
    stand_ins: LoggedRecords,
) -> int:
    """Write the samples as records. Marked ones stand in for what the log has nothing of."""
    for each in logged:
        by_class[each.traffic_class].logged[_SERVED if each.is_served else _ALIKE] += 1
    count = 0
    for slot in range(OWN_SLOTS):
        sample, entry = window.samples[slot], samples[slot]
        record_log.fill(entry, sample.flow, sample.flow.end_ns + offset_ns, sample.traffic_class)
        entry.is_served = conntrack.is_served(sample.flags_in, sample.payload_out)
        stratum = _SERVED if entry.is_served else _ALIKE
        if window.marks[slot] and not by_class[entry.traffic_class].logged[stratum]:
            stand_ins[count] = entry
            count += 1
    return count


@kernel
def _weigh(
    window: MarkedWindow,
    records: LoggedRecords,
    samples: LoggedRecords,
    key: Key,
    by_class: Records,
    by_source: NDArray[np.float64],
    weights: Weights,
) -> None:
    for each in records:
        if window.class_shares[each.traffic_class]:
            by_source[_bucket_of(each, key, by_source)] += rates.packets_of(each)
    for traffic_class in range(CLASSES):
        _describe_marked(window, samples, traffic_class, key, by_source, by_class[traffic_class])
    for slot in range(OWN_SLOTS):
        if window.samples[slot].is_present:
            own = by_class[samples[slot].traffic_class]
            stratum = _stratum_of(samples[slot], own, key, by_source)
            weight = 1 if slot < tuning.BY_PACKET else tuning.BY_FLOW_WEIGHT
            own.sampled[stratum] += weight
            own.marked[stratum] += weight * window.marks[slot]
    for index in range(len(records)):
        each = records[index]
        own = by_class[each.traffic_class]
        weights[index] = stratum = _stratum_of(each, own, key, by_source)
        own.logged[stratum] += rates.packets_of(each)
        own.sampling_rate = max(own.sampling_rate, each.sampling_rate)
    largest = 0.0
    for traffic_class in range(CLASSES):
        packets = window.class_shares[traffic_class] * window.counters[traffic_class].packets
        largest = max(largest, packets)
    for traffic_class in range(CLASSES):
        if window.class_shares[traffic_class]:
            _weigh_strata(window, traffic_class, largest, by_class[traffic_class])
    for index in range(len(records)):
        weights[index] = by_class[records[index].traffic_class].weight[int(weights[index])]


@helper
def _bucket_of(each: Record, key: Key, by_source: NDArray[np.float64]) -> int:
    hashed = signed(hash_address(each.source_high, each.source_low, key))
    return int(hashed + each.traffic_class & len(by_source) - 1)


@helper
def _describe_marked(
    window: MarkedWindow,
    samples: LoggedRecords,
    traffic_class: int,
    key: Key,
    by_source: NDArray[np.float64],
    own: Record,
) -> None:
    count, log_packets = 0, 0.0
    own.source_port = own.destination_port = _ANY_PORT
    for slot in range(OWN_SLOTS):
        sample = samples[slot]
        if slot == tuning.BY_PACKET and count >= tuning.CONFIRMING_MARKS:
            break  # those by flow favour the ordinary clients of a busy target
        if sample.traffic_class != traffic_class or not window.marks[slot] or sample.is_served:
            continue
        if not count:
            own.source_port, own.destination_port = sample.source_port, sample.destination_port
        if own.source_port != sample.source_port:
            own.source_port = _ANY_PORT
        if own.destination_port != sample.destination_port:
            own.destination_port = _ANY_PORT
        packets = max(by_source[_bucket_of(sample, key, by_source)], 1)
        own.heaviest_source = max(own.heaviest_source, packets * tuning.LIKE_SOURCE_FACTOR)
        count, log_packets = count + 1, log_packets + np.log(packets)
    own.lightest_source = np.exp(log_packets / max(count, 1)) / tuning.LIKE_SOURCE_FACTOR
    if count < tuning.CONFIRMING_MARKS:
        own.source_port = own.destination_port = _ANY_PORT
    for stratum in range(len(own.logged)):
        own.logged[stratum] = 0


@helper
def _stratum_of(each: Record, own: Record, key: Key, by_source: NDArray[np.float64]) -> int:
    if each.is_served:
        return _SERVED
    is_alike = (
        own.source_port in (_ANY_PORT, signed(each.source_port))
        and own.destination_port in (_ANY_PORT, signed(each.destination_port))
        and own.lightest_source
        <= by_source[_bucket_of(each, key, by_source)]
        <= own.heaviest_source
    )
    return _ALIKE if is_alike else _UNLIKE


@helper
def _weigh_strata(window: MarkedWindow, traffic_class: int, largest: float, own: Record) -> None:
    """`largest` is the attack's packets in its main traffic class."""
    counters, logged = window.counters[traffic_class], own.logged
    # Routine records were served. Any others that the log lacks were like those that it has.
    all_logged = logged[_SERVED] + logged[_ALIKE] + logged[_UNLIKE]
    scale = max((counters.packets - counters.routine_packets) / max(all_logged, 1), 1)
    unserved = scale * (logged[_ALIKE] + logged[_UNLIKE])
    served = max(counters.packets - unserved, 0)
    for stratum in range(len(logged)):
        if not logged[stratum]:
            continue
        share = window.class_shares[traffic_class] * (stratum != _SERVED)
        if own.sampled[stratum]:
            share = own.marked[stratum] / own.sampled[stratum]
        packets = served if stratum == _SERVED else scale * logged[stratum]
        has_few_marks = own.marked[stratum] < tuning.CONFIRMING_MARKS
        is_beside_attack = stratum != _ALIKE and logged[_ALIKE] > 0
        if has_few_marks and (is_beside_attack or packets < tuning.STRAY_SHARE * largest):
            ordinary = counters.baseline_pps * window.seconds
            if stratum == _UNLIKE:  # clients that are being served show that more may be waiting
                ordinary = max(ordinary, served * (1 - min(own.weight[_SERVED], 1)))
            noise = np.sqrt(ordinary * own.sampling_rate)
            share *= packets > tuning.ORDINARY_FACTOR * (ordinary + noise)
        own.weight[stratum] = share * packets / logged[stratum]
        own.attack_packets += share * packets
