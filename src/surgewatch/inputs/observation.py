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
)
Observation = Record
Observations = Records

# Values of `direction`: on which of its two interfaces the router metered the flow.
UNKNOWN_DIRECTION = 0
INGRESS = 1
EGRESS = 2

# Values of element 233, firewallEvent. A Cisco ASA's updates are deltas and its teardown a total.
FLOW_DELETED = 2
FLOW_DENIED = 3
ATTEMPT_BYTES = 60
"""Of a connection that a firewall has no counters for: a SYN with the usual options."""
