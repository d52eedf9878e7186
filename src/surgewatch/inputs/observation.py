"""A flow record with the place where it was seen, as inputs hold it until it has been counted."""

import numpy as np

from surgewatch.core.flow import FLOW
from surgewatch.core.jit import Record, Records, record

OBSERVATION = record(
    flow=FLOW,
    exporter=np.uint32,  # differs between routers; `CountOnce.number_of` gives one
    ingress_interface=np.uint32,  # 0 if unknown
    egress_interface=np.uint32,
    direction=np.uint8,
    is_total=np.bool_,  # its counters include those of the flow's earlier records
    may_be_total=np.bool_,  # nfdump keeps totals and deltas in the same fields
    lacks_start=np.bool_,  # its exporter has not said when the flow began
    is_last=np.bool_,  # a firewall has closed the connection
    is_reverse=np.bool_,  # it is the second half of a two-way record
    is_entrance=np.bool_,  # the user has named its ingress interface as a place to count at
)
Observation = Record
Observations = Records
ARRIVAL = "flow.arrival_ns"
"""The field that observations are ordered by."""

# Values of `direction`: on which of its two interfaces the router metered the flow.
UNKNOWN_DIRECTION = 0
INGRESS = 1
EGRESS = 2
