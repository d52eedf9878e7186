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
_Kind = tuple[VectorName, str | None]
# Some routers export no flags, and their replies then have no vector of their own.
_WITHOUT_FLAGS = VectorName.OTHER, "tcp"
# What each kind of reply can answer. Each can also answer those above it.
_CAUSES: dict[_Kind, list[TrafficClass]] = {
    (VectorName.SYNACK_FLOOD, None): _OPENING,
    (VectorName.RST_FLOOD, None): [*_OPENING, TrafficClass.TCP_SYNACK],
    _WITHOUT_FLAGS: [*_OPENING, TrafficClass.TCP_SYNACK],
    (VectorName.ICMP_FLOOD, None): list(TrafficClass),
}


def _kind_of(incident: OpenIncident) -> _Kind:
    main = incident.vectors()[0]
    return main.name, main.service


def causes_first(incident: OpenIncident) -> tuple[int, float]:
    """A key for sorting."""
    kind = _kind_of(incident)
    return list(_CAUSES).index(kind) if kind in _CAUSES else -1, -incident.volume.packets


def cause_of(
    replies: OpenIncident, incident_at: Callable[[Prefix], OpenIncident | None]
) -> OpenIncident | None:
    """The attack that this traffic answers, if it is backscatter."""
    kind = _kind_of(replies)
    source = replies.main_source() if kind in _CAUSES else None
    cause = incident_at(source) if source else None
    if source is None or cause is None or cause is replies:
        return None
    if kind == _WITHOUT_FLAGS and cause.main_source() == replies.target:
        return None  # either of the two may be the victim
    received = cause.hosts.recent_peak(source, replies.start_ns)
    cause_pps = received[_CAUSES[kind]].sum()
    return cause if replies.highest_pps <= tuning.BACKSCATTER_FACTOR * cause_pps else None
