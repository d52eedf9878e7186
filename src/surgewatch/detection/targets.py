"""The hosts and prefixes being watched, each with its open window and its history.

An address becomes a target after a few packets, so the victim's replies to millions of spoofed
sources take no room. A full set gives up its least active target.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import FLOW
from surgewatch.core.jit import Record, Records, helper, record
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classes import CLASS_NAMES

HOST, SUBNET, NETWORK = range(3)
IPV4_HOST_BITS = (0, 8, 16)
IPV6_HOST_BITS = (0, 64, 80)
WAYS = 8

SAMPLES = tuning.BY_PACKET + tuning.BY_FLOW + tuning.RECENT
SAMPLE = record(
    flow=FLOW, fingerprint=np.uint64, gap=np.float32, traffic_class=np.uint8, side=np.uint8
)

COUNTERS = record(
    packets=np.float64,
    ip_bytes=np.float64,
    first_ns=np.int64,
    last_ns=np.int64,
    brief_packets=np.float32,  # those of packets and short records
    lasting_pps=np.float32,  # the rates of long records
    new_flows=np.float32,
    new_peers=np.float32,
    normal_pps=np.float32,
    normal_flow_rate=np.float32,
)
WINDOW = record(
    opened_ns=np.int64,
    earliest_end_ns=np.int64,  # of its short exported records
    latest_end_ns=np.int64,
    last_specimen=np.int64,
    packets=np.float64,
    observed=np.float32,  # packets, before weighting
    flows=np.float32,
    unanswered=np.float32,
    notable=np.float32,  # packets, with routine ones counting for little
    merged=np.float32,
    sent_packets=np.float32,
    sent_payload=np.float32,
    sent_refusals=np.float32,
    sent_synacks=np.float32,
    drawn=(np.int32, 2),  # how many records the first two samples were drawn from
)
TARGET = record(
    high=np.uint64,
    low=np.uint64,
    level=np.uint8,
    is_open=np.bool_,
    is_listed=np.bool_,  # among the open targets, where it may linger for a tick
    is_busy=np.bool_,
    is_suspect=np.bool_,
    recent_filled=np.uint8,
    closed_ns=np.int64,
    last_sent_ns=np.int64,
    last_suspect_ns=np.int64,
    crowded_ns=np.int64,  # when a use of it last had to give way
    history_seconds=np.float32,
    last_pps=np.float32,
    # Fading counts of the flows that others began.
    recent_flows=np.float32,
    connections_opened=np.float32,
    connections_served=np.float32,
    connections_closed=np.float32,
    window=WINDOW,
)
CANDIDATE = record(check=np.uint32, period=np.uint32, packets=np.float32)


def new_counters(targets: int) -> Records:
    return np.zeros((targets, len(CLASS_NAMES)), COUNTERS)


@helper
def set_of(fingerprints: NDArray[np.uint64], fingerprint: np.uint64) -> int:
    return int(np.int64(fingerprint >> np.uint64(8)) & (len(fingerprints) - WAYS))


@helper
def find(fingerprints: NDArray[np.uint64], fingerprint: np.uint64) -> int:
    first = set_of(fingerprints, fingerprint)
    for index in range(first, first + WAYS):
        if fingerprints[np.uint64(index)] == fingerprint:
            return index
    return -1


@helper
def candidate_place(candidates: Records, fingerprint: np.uint64) -> int:
    return int(np.int64(fingerprint >> np.uint64(8)) & (len(candidates) - 1))


@helper
def qualifies(
    candidates: Records, fingerprint: np.uint64, flow: Record, level: int, now: int
) -> bool:
    """A majority vote in each place: one busy address outlasts any number of passing ones."""
    candidate = candidates[candidate_place(candidates, fingerprint)]
    check = np.uint32(fingerprint >> np.uint64(32))
    period = np.uint32(now >> (34 if flow.sampling_rate > 1 else 32))  # about 17 or 4 seconds
    if candidate.period != period or candidate.packets <= 0:
        candidate.check, candidate.period, candidate.packets = check, period, 0
    if candidate.check != check:
        candidate.packets -= flow.packets
        return False
    candidate.packets += flow.packets
    return bool(candidate.packets >= tuning.ADMISSION_PACKETS[level])


@helper
def least_active(targets: Records, first: int, now: int) -> int:
    chosen, least = first, np.inf
    for index in range(first, first + WAYS):
        target = targets[index]
        idle_seconds = 0 if target.is_open else (now - target.closed_ns) / NANOSECONDS
        activity = (target.last_pps + target.window.packets) / (1 + idle_seconds)
        activity *= 100 if target.is_suspect else 1
        if activity < least:
            chosen, least = index, activity
    return chosen
