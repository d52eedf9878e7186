"""A flow record with the place where it was seen, as inputs hold it until it has been counted."""

import numpy as np

from surgewatch.core.flow import FLOW
from surgewatch.core.jit import Record, Records, record

OBSERVATION = record(
    flow=FLOW,
    exporter=np.uint32,  # any number that differs between the routers of one input
    ingress_interface=np.uint32,  # 0 if unknown
    egress_interface=np.uint32,
    direction=np.uint8,
)
Observation = Record
Observations = Records

# Values of `direction`: on which of its two interfaces the router metered the flow.
UNKNOWN_DIRECTION = 0
INGRESS = 1
EGRESS = 2
