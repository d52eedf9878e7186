"""A target's baseline as plain data: for deriving rules, and to outlast a restart."""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.evidence import PROFILE_ENTRY
from surgewatch.core.jit import Record, Records, record
from surgewatch.core.traffic_class import CLASSES, TrafficClass

_BY_CLASS = record(**{each.name.lower(): np.float32 for each in TrafficClass})

# Stored baselines are read by the names of their columns. A new column starts at zero.
BASELINE = record(
    high=np.uint64,
    low=np.uint64,
    last_suspect_ns=np.int64,
    last_sent_ns=np.int64,
    crowded_ns=np.int64,
    baseline_seconds=np.float32,
    last_pps=np.float32,
    level=np.uint8,
    network_slice=np.uint8,
    baseline_pps=_BY_CLASS,
    baseline_byte_rate=_BY_CLASS,
    baseline_flow_rate=_BY_CLASS,
    service_profile=(PROFILE_ENTRY, tuning.PROFILE_SIZE),
)
Baselines = Records

# A long baseline holds peak rates: for each traffic class its packets, then its bytes, a second.
RATES = 2 * CLASSES
HOURS = 24
DAYS = 7
LONG_BASELINE = record(
    high=np.uint64,
    low=np.uint64,
    last_minute=np.int64,  # since 1970, of its last change
    known_since_ns=np.int64,
    created_ns=np.int64,
    busy_until_ns=np.int64,  # its long records are taken to go on until then
    level=np.uint8,
    network_slice=np.uint8,
    minute_peak=(np.float32, RATES),
    earlier_peak=(np.float32, RATES),  # of the minute before
    first_peak=(np.float32, RATES),  # of traffic that may be older than the watch
    hour_peak=(np.float32, RATES),
    recent_peak=(np.float32, RATES),
    by_hour=(np.uint8, (HOURS, RATES)),  # these two as logarithms
    by_weekday=(np.uint8, (DAYS, RATES)),
)
LongBaseline = Record
LongBaselines = Records
