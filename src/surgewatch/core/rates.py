"""How a record becomes traffic over time. Every rate, peak, baseline and chart rests on this.

A record gives the times of its first and its last packet, and the others are taken to lie evenly
between them. So n packets have n - 1 gaps, and a single packet has no rate of its own.
"""

from surgewatch.core import tuning
from surgewatch.core.flow import Flow
from surgewatch.core.jit import helper


@helper
def packets_of(flow: Flow) -> float:
    """With the sampling undone."""
    return float(flow.packets * flow.sampling_rate)


@helper
def bytes_of(flow: Flow) -> float:
    return float(flow.ip_bytes * flow.sampling_rate)


@helper
def seconds_of(flow: Flow) -> float:
    """The time that it stands for: one gap for each packet, so a flow's records join up."""
    return float(flow.seconds * flow.packets / max(flow.packets - 1, 1))


@helper
def share_at_each_end(flow: Flow) -> float:
    """Spreading these two packets as well would pile up small records in an attack's middle."""
    return float(1 / max(flow.packets, 2))


@helper
def held_seconds(flow: Flow) -> float:
    """How long after its arrival it counts toward the present rate, or 0 if it counts at once.

    A router reports a long flow late, and the flow is taken to go on until its next record is due.
    """
    if flow.seconds < tuning.LASTING_RECORD_SECONDS:
        return 0.0
    return min(seconds_of(flow), tuning.LONGEST_ACTIVE_TIMEOUT_SECONDS)
