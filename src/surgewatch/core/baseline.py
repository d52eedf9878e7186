"""A target's baseline as plain data: for deriving rules, and to outlast a restart."""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.evidence import PROFILE_ENTRY
from surgewatch.core.jit import Records, record
from surgewatch.core.traffic_class import TrafficClass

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
    baseline_flow_rate=_BY_CLASS,
    service_profile=(PROFILE_ENTRY, tuning.PROFILE_SIZE),
)
Baselines = Records
