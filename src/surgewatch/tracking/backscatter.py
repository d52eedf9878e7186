"""A victim's replies, which make no victims of the addresses that they go to."""

from collections.abc import Callable

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix
from surgewatch.core.incident import VectorName
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.tracking.open_incident import OpenIncident

# Flow records in the wrong order can make any of these of a SYN.
_OPENING = [
    TrafficClass.TCP_SYN,
    TrafficClass.TCP_SESSION,
    TrafficClass.TCP_STRAY,
    TrafficClass.ANSWER,
]
# What each kind of reply can answer. Each can also answer those above it.
_CAUSES = {
    VectorName.SYNACK_FLOOD: _OPENING,
    VectorName.RST_FLOOD: [*_OPENING, TrafficClass.TCP_SYNACK],
    VectorName.ICMP_FLOOD: list(TrafficClass),
}


def causes_first(incident: OpenIncident) -> tuple[int, float]:
    """A key for sorting."""
    vector = incident.vectors()[0].name
    return list(_CAUSES).index(vector) if vector in _CAUSES else -1, -incident.volume.packets


def cause_of(
    replies: OpenIncident, incident_at: Callable[[Prefix], OpenIncident | None]
) -> OpenIncident | None:
    """The attack that this traffic answers, if it is backscatter."""
    source = replies.main_source() if replies.vectors()[0].name in _CAUSES else None
    cause = incident_at(source) if source else None
    if source is None or cause is None or cause is replies:
        return None
    received = cause.hosts.recent_peak(source, replies.start_ns)
    cause_pps = received[_CAUSES[replies.vectors()[0].name]].sum()
    return cause if replies.highest_pps <= tuning.BACKSCATTER_FACTOR * cause_pps else None
