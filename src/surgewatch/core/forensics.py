"""What is known of some attack traffic, from all of its records. Two such sums add up."""

from dataclasses import dataclass

import numpy as np

from surgewatch.core import rates, tuning
from surgewatch.core.distinct import DistinctSources
from surgewatch.core.hashing import Key
from surgewatch.core.heavy_hitters import HeavyHitters
from surgewatch.core.jit import Records, kernel, record
from surgewatch.core.timeline import Timeline, Weights, start_of
from surgewatch.core.traffic_class import CLASSES

# What a window keeps of a flow record. Its fields mean what they do in `FLOW`.
LOGGED = record(
    source_high=np.uint64,
    source_low=np.uint64,
    end_ns=np.int64,  # by the detector's time
    seconds=np.float32,
    sampling_rate=np.float32,
    packets=np.float32,
    ip_bytes=np.float32,
    connection=np.uint32,  # its place in the table, and some bits of its fingerprint
    connection_check=np.uint16,
    source_port=np.uint16,
    destination_port=np.uint16,
    protocol=np.uint8,
    flags=np.uint8,
    record_flags=np.uint8,
    icmp_type=np.uint8,
    traffic_class=np.uint8,
    is_served=np.bool_,  # as its connection stood when the window closed
    is_passed_on=np.bool_,  # it also fed the prefix around its target
)
LoggedRecords = Records

_CLASS_TOTALS = record(
    packets=np.float64,
    observed=np.float64,
    longest_record_seconds=np.float64,
    first_ns=np.int64,
    last_ns=np.int64,
)


@dataclass(frozen=True)
class Forensics:
    packets: float
    by_class: Records
    timeline: Timeline
    sources: DistinctSources
    heavy_hitters: HeavyHitters

    @classmethod
    def of(cls, records: LoggedRecords, weights: Weights, key: Key) -> Forensics:
        """Some weight is not zero."""
        by_class = np.zeros(CLASSES, _CLASS_TOTALS)
        packets, observed = _total_records(records, weights, by_class), by_class["observed"]
        # A sample or two of another class are more likely wrong marks than another vector.
        is_confirmed = observed >= min(tuning.CONFIRMING_MARKS, observed.max())
        return cls(
            packets,
            by_class,
            Timeline.of(records, weights),
            DistinctSources.of(records, weights, is_confirmed, key),
            HeavyHitters.of(records, weights, key),
        )

    @property
    def observed(self) -> float:
        """Its packets, before the sampling is undone."""
        return float(self.by_class["observed"].sum())

    def __add__(self, other: Forensics) -> Forensics:
        by_class = self.by_class.copy()
        _add_totals(other.by_class, by_class)
        return Forensics(
            self.packets + other.packets,
            by_class,
            self.timeline + other.timeline,
            self.sources + other.sources,
            self.heavy_hitters + other.heavy_hitters,
        )


@kernel
def _total_records(records: LoggedRecords, weights: Weights, by_class: Records) -> float:
    for totals in by_class:
        totals.first_ns = 1 << 62
    all_packets = 0.0
    for index in range(len(records)):
        each, weight = records[index], weights[index]
        if weight:
            totals, packets = by_class[each.traffic_class], weight * rates.packets_of(each)
            all_packets += packets
            totals.packets += packets
            totals.observed += weight * each.packets
            totals.longest_record_seconds = max(totals.longest_record_seconds, each.seconds)
            totals.first_ns = min(totals.first_ns, start_of(each))
            totals.last_ns = max(totals.last_ns, each.end_ns)
    return all_packets


@kernel
def _add_totals(more: Records, by_class: Records) -> None:
    for index in range(len(more)):
        totals, other = by_class[index], more[index]
        totals.packets += other.packets
        totals.observed += other.observed
        totals.longest_record_seconds = max(
            totals.longest_record_seconds, other.longest_record_seconds
        )
        totals.first_ns = min(totals.first_ns, other.first_ns)
        totals.last_ns = max(totals.last_ns, other.last_ns)
