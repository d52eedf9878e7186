"""What one point of the traffic history holds. Stored history depends on this layout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.traffic_class import TrafficClass


class SeriesClass(NamedTuple):
    title: str
    members: tuple[TrafficClass, ...]


# These are told by a record alone, without its connection.
SERIES_CLASSES = {
    "tcp": SeriesClass("TCP data and ACK", (TrafficClass.TCP_SESSION,)),
    "tcp_syn": SeriesClass("TCP SYN", (TrafficClass.TCP_SYN,)),
    "tcp_synack": SeriesClass("TCP SYN-ACK", (TrafficClass.TCP_SYNACK,)),
    "tcp_reset": SeriesClass("TCP reset", (TrafficClass.TCP_RESET,)),
    "udp_reflected": SeriesClass("UDP from reflector ports", (TrafficClass.UDP_REFLECTED,)),
    "udp": SeriesClass("other UDP", (TrafficClass.UDP_OTHER,)),
    "fragments": SeriesClass("later fragments", (TrafficClass.LATER_FRAGMENT,)),
    "icmp": SeriesClass("ICMP", (TrafficClass.ICMP_ERROR, TrafficClass.ICMP_OTHER)),
    "other": SeriesClass("other protocols", (TrafficClass.OTHER,)),
}
INBOUND, OUTBOUND = 0, 1
DIRECTIONS = "inbound", "outbound"
SHAPE = len(DIRECTIONS), len(SERIES_CLASSES), 2
"""Of all columns but the last. The two units are packets and IP bytes."""
WATCHED = int(np.prod(SHAPE))
"""The last column: for how many of the point's seconds the series was counted."""
COLUMNS = WATCHED + 1
Points = NDArray[np.float32]
"""[time, columns]"""

LINK = "link"


def customer_series(name: str) -> str:
    return f"customer {name}"


def target_series(address: str) -> str:
    return f"target {address}"
