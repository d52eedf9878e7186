"""A victim's replies, which make no victims of the addresses that they go to."""

from collections.abc import Callable

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix
from surgewatch.core.incident import VectorName
from surgewatch.tracking.open_incident import OpenIncident

# Each can be a reply to those before it, and never the other way round.
_REPLIES = (VectorName.SYNACK_FLOOD, VectorName.RST_FLOOD, VectorName.ICMP_FLOOD)


def causes_first(incident: OpenIncident) -> tuple[int, float]:
    """A key for sorting."""
    vector = incident.vectors()[0].name
    return _REPLIES.index(vector) if vector in _REPLIES else -1, -incident.volume.packets


def cause_of(
    replies: OpenIncident, incident_at: Callable[[Prefix], OpenIncident | None]
) -> OpenIncident | None:
    """The attack that this traffic answers, if it is backscatter."""
    source = replies.rankings.main_source()
    cause = incident_at(source) if source else None
    if cause is None or cause is replies or replies.vectors()[0].name not in _REPLIES:
        return None
    return cause if replies.highest_pps <= tuning.BACKSCATTER_FACTOR * cause.highest_pps else None
