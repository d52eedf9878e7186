"""The hosts and prefixes being watched, each with its open window and its baseline.

An address becomes a target after a few packets, so the victim's replies to millions of forged
sources take no room. A full set gives up its least active target, but only to a busier one.

A network is watched in slices, one in each partition, since its subnets are spread over all.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import is_ipv4
from surgewatch.core.flow import FLOW, Flow
from surgewatch.core.hashing import Key, hash_address
from surgewatch.core.jit import Record, Records, helper, record, signed
from surgewatch.core.packet import TCP, UDP
from surgewatch.core.traffic_class import CLASSES
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, IPV4_HOST_BITS, IPV6_HOST_BITS
from surgewatch.detection.partitions import fingerprint_in, slot_of

WAYS = 8

# A window's three reservoirs lie side by side: by packet, by flow, and of recent flows.
OWN_SLOTS = tuning.BY_PACKET + tuning.BY_FLOW
"""The first two, which hold only records of the window itself."""
SLOTS = OWN_SLOTS + tuning.RECENT
SLOT = record(
    flow=FLOW,
    connection_id=np.uint64,
    received_ns=np.int64,
    gap_seconds=np.float32,
    traffic_class=np.uint8,
    side=np.uint8,
)
Slot = Record
Slots = Records

# Of one traffic class of one target. `open_window` zeroes those that belong to the window.
COUNTERS = record(
    packets=np.float64,
    ip_bytes=np.float64,
    routine_packets=np.float32,  # those that were not logged for being routine
    released_packets=np.float32,  # from its holds, and not yet in the baseline
    brief_packets=np.float32,  # those of single packets and short records
    lasting_pps=np.float32,  # the rate of its holds, if the window has long records
    new_flows=np.float32,
    new_peers=np.float32,
    baseline_pps=np.float32,
    baseline_byte_rate=np.float32,
    baseline_flow_rate=np.float32,
    usual_pps=np.float32,  # the peaks of its long baseline, as its window closes
    usual_byte_rate=np.float32,
    tick_packets=np.float32,  # since the last tick, however long the window has been open
    tick_bytes=np.float32,
)
Counters = Record
ClassCounters = Records
"""One for each traffic class."""

# All of it is zeroed when a window opens.
WINDOW = record(
    opened_ns=np.int64,
    earliest_start_ns=np.int64,  # of its short flow records
    latest_end_ns=np.int64,
    packets=np.float64,
    observed=np.float32,  # packets, before the sampling is undone
    flows=np.float32,
    unanswered=np.float32,
    notable=np.float32,  # packets, with routine ones counting for little
    aggregates=np.float32,
    sent_packets=np.float32,
    sent_payload=np.float32,
    sent_refusals=np.float32,
    sent_synacks=np.float32,
    offered_by_packet=np.int32,  # how many records each reservoir was drawn from
    offered_by_flow=np.int32,
    handshakes_begun=np.float32,
    handshakes_done=np.float32,
    logged=np.int32,  # its records in the log, and the two ends of their chain
    first_block=np.int32,
    last_block=np.int32,
    brief_bytes=(np.float32, CLASSES),
    first_sights=np.uint16,  # a bit for each class with traffic that may be older than the watch
    offered_by_class=(np.int32, CLASSES),  # to the reservoir by flow
    by_flow_classes=(np.uint8, tuning.BY_FLOW),  # as in its slots, but in one cache line
)
Window = Record

HOLD = record(released_ns=np.int64, end_ns=np.int64, pps=np.float32, byte_rate=np.float32)
PROTOCOLS = 3
"""TCP, UDP and all others."""

TARGET = record(
    high=np.uint64,
    low=np.uint64,
    level=np.uint8,
    network_slice=np.uint8,
    partition=np.uint8,
    is_open=np.bool_,
    is_listed=np.bool_,  # among the open targets, where it may linger for a tick
    is_busy=np.bool_,
    is_suspect=np.bool_,
    is_in_suspect_subnet=np.bool_,  # as its window closes
    is_holding=np.bool_,
    is_outside=np.bool_,  # not protected
    recent_filled=np.uint8,
    last_seen_ns=np.int64,
    last_sent_ns=np.int64,
    held_until_ns=np.int64,
    tick_observed=np.float32,  # since the last tick
    # Fading counts.
    recent_flows=np.float32,
    flows_received=np.float32,
    flows_two_way=np.float32,
    connections_opened=np.float32,
    connections_served=np.float32,
    connections_closed=np.float32,
    received_lately=(np.float32, PROTOCOLS),  # packets
    answered_lately=(np.float32, PROTOCOLS),
    refused_low=np.uint64,  # of the address that its last ICMP error went to
    window=WINDOW,
    closed_ns=np.int64,
    last_suspect_ns=np.int64,
    crowded_ns=np.int64,  # when a proven service last had to leave its profile
    baseline_seconds=np.float32,
    last_pps=np.float32,
    long_baseline=np.int32,  # where it was last found in the table of those
    remembered_seconds=np.float32,  # how far back that reaches
    limit_pps=np.float32,
    limit_byte_rate=np.float32,
    surge_excess=np.float32,  # these two fire at 1
    limit_excess=np.float32,
    assessed_ns=np.int64,
    surging_until_ns=np.int64,
    unasked=HOLD,  # of the long records that surge
)
Target = Record
Targets = Records
Fingerprints = NDArray[np.uint64]

# An address that is no target yet. Its count lapses at the end of a period.
CANDIDATE = record(check=np.uint32, lapses=np.uint16, packets=np.int16)
Candidates = Records
_PERIOD_BITS = 32  # about 4 seconds
_PERIODS_IF_SAMPLED = 4
_MOST_PACKETS = (1 << 15) - 1


@helper
def protocol_of(flow: Flow) -> int:
    return 0 if flow.protocol == TCP else 1 if flow.protocol == UDP else 2


@helper
def answered_share(target: Target, flow: Flow) -> float:
    """The packets of this protocol that the target has lately sent, for each that it received."""
    protocol = protocol_of(flow)
    return float(target.answered_lately[protocol] / (target.received_lately[protocol] + 1))


@helper
def floor_factor(level: int, is_outside: bool) -> float:
    return float(tuning.OUTSIDE_FLOOR_FACTOR if is_outside else tuning.FLOOR_FACTORS[level])


@helper
def prefix_at(high: np.uint64, low: np.uint64, level: int) -> tuple[np.uint64, np.uint64]:
    """The first address of the subnet or network around an address."""
    if level == HOST:
        return high, low
    if is_ipv4(high, low):
        bits = np.uint64(IPV4_HOST_BITS[level])
        return high, low >> bits << bits
    bits = np.uint64(IPV6_HOST_BITS[level] - 64)
    return high >> bits << bits, np.uint64(0)


@helper
def fingerprint_of(
    high: np.uint64, low: np.uint64, level: int, partition: int, key: Key
) -> np.uint64:
    high, low = prefix_at(high, low, level)
    return np.uint64(fingerprint_in(partition, hash_address(high, low, key)) + np.uint64(level))


@helper
def find(fingerprints: Fingerprints, fingerprint: np.uint64) -> int:
    """Its index, or -1."""
    first = slot_of(fingerprint, len(fingerprints)) & -WAYS
    for index in range(first, first + WAYS):
        if fingerprints[np.uint64(index)] == fingerprint:
            return index
    return -1


@helper
def count_candidate(candidates: Candidates, fingerprint: np.uint64, flow: Flow, now_ns: int) -> int:
    """Count a record to an address that is no target, and return its packets in this period."""
    home, check = slot_of(fingerprint, len(candidates)), np.uint32(fingerprint)
    first, period = home & -WAYS, now_ns >> _PERIOD_BITS
    packets, vacant = int(min(flow.packets, _MOST_PACKETS)), -1
    for index in range(first, first + WAYS):
        candidate = candidates[np.uint64(index)]
        periods_left = candidate.lapses - period & 0xFFFF
        if candidate.packets <= 0 or not 0 < periods_left <= _PERIODS_IF_SAMPLED:
            vacant = index
        elif candidate.check == check:
            candidate.packets = min(candidate.packets + packets, _MOST_PACKETS)
            return signed(candidate.packets)
    if vacant < 0:
        # A majority vote: one busy address outlasts any number of passing ones.
        candidates[home].packets -= packets
        if candidates[home].packets >= 0:
            return 0
        vacant = home
    periods = _PERIODS_IF_SAMPLED if flow.sampling_rate > 1 else 1
    candidate = candidates[vacant]
    candidate.check, candidate.packets = check, packets
    candidate.lapses = (period // periods + 1) * periods
    return packets


@helper
def least_active(
    targets: Targets, fingerprints: Fingerprints, fingerprint: np.uint64, now_ns: int
) -> tuple[int, float]:
    """The index to take for a new target, and about how many packets a second its holder gets."""
    first = slot_of(fingerprint, len(fingerprints)) & -WAYS
    chosen, least = first, np.inf
    for index in range(first, first + WAYS):
        if not fingerprints[index]:
            return index, 0.0
        target = targets[index]
        idle_seconds = 0 if target.is_open else max(now_ns - target.closed_ns, 0) / NANOSECONDS
        activity = (target.last_pps + target.window.packets) / (1 + idle_seconds)
        if target.is_suspect:
            activity *= tuning.SUSPECT_ACTIVITY_FACTOR
        elif target.is_outside:
            activity /= tuning.OUTSIDE_FLOOR_FACTOR
        if activity < least:
            chosen, least = index, activity
    return chosen, least
