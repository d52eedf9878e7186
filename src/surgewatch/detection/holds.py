"""Long records, let out over time so that they give a target's present rate.

A router reports a minute of a flow at once. Such a record is held, and its packets are released
over the minute that follows. Records of about the same length share a hold, which ends at the mean
of their ends. None of their packets is lost, and many staggered flows add up to their true rate.
"""

from surgewatch.core import rates, tuning
from surgewatch.core.flow import Flow
from surgewatch.core.jit import Record, Records, helper, signed
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.targets import ClassCounters, Counters, Target, Window

Hold = Record
Holds = Records
LENGTHS = 1 + len(tuning.HOLD_LIMITS_SECONDS)
"""The holds of one traffic class."""


@helper
def add(
    target: Target, counters: Counters, holds: Holds, flow: Flow, after_seconds: float, now_ns: int
) -> float:
    """Returns the rate of all that the traffic class now holds.

    A flow's last record comes early. It follows the one before, which is held for `after_seconds`.
    """
    seconds, length = rates.held_seconds(flow), 0
    for limit in tuning.HOLD_LIMITS_SECONDS:
        length += after_seconds + seconds > limit
    hold = holds[length]
    _release(hold, counters, now_ns)
    share = seconds / rates.seconds_of(flow)
    seconds += 2 * after_seconds  # so that the mean of the two ends is that of both in a row
    extend(hold, share * rates.packets_of(flow), share * rates.bytes_of(flow), seconds, now_ns)
    target.held_until_ns = max(target.held_until_ns, hold.end_ns)
    target.is_holding = True
    return rates_of(holds, now_ns)[0]


@helper
def extend(hold: Hold, packets: float, ip_bytes: float, seconds: float, now_ns: int) -> None:
    """By traffic that is to be released over so many seconds."""
    seconds_left = max(hold.end_ns - now_ns, 0) / NANOSECONDS
    waiting = hold.pps * seconds_left
    ip_bytes += hold.byte_rate * seconds_left
    seconds_left = (waiting * seconds_left + packets * seconds) / (waiting + packets)
    hold.pps, hold.byte_rate = (waiting + packets) / seconds_left, ip_bytes / seconds_left
    hold.end_ns = now_ns + signed(seconds_left * NANOSECONDS)


@helper
def rates_of(holds: Holds, now_ns: int) -> tuple[float, float]:
    """The packets and bytes a second that a traffic class holds."""
    pps = byte_rate = 0.0
    for each in holds:
        if each.end_ns > now_ns:
            pps, byte_rate = pps + each.pps, byte_rate + each.byte_rate
    return pps, byte_rate


@helper
def class_rates(
    by_class: ClassCounters,
    window: Window,
    holds: Holds,
    traffic_class: int,
    seconds: float,
    now_ns: int,
) -> tuple[float, float]:
    """Those of its holds, with the brief records of a window of so many seconds."""
    pps, byte_rate = rates_of(holds[traffic_class], now_ns)
    pps += by_class[traffic_class].brief_packets / seconds
    return pps, byte_rate + window.brief_bytes[traffic_class] / seconds


@helper
def release_all(target: Target, by_class: ClassCounters, holds: Holds, now_ns: int) -> None:
    """`holds` is [traffic classes, lengths]."""
    if target.is_holding:
        for traffic_class in range(len(by_class)):
            for length in range(LENGTHS):
                _release(holds[traffic_class, length], by_class[traffic_class], now_ns)
        target.is_holding = target.held_until_ns > now_ns


@helper
def _release(hold: Hold, counters: Counters, now_ns: int) -> None:
    seconds = max(min(now_ns, hold.end_ns) - hold.released_ns, 0) / NANOSECONDS
    hold.released_ns = max(hold.released_ns, now_ns)
    counters.released_packets += hold.pps * seconds
    counters.tick_packets += hold.pps * seconds
    counters.tick_bytes += hold.byte_rate * seconds


@helper
def clear(target: Target, holds: Holds) -> None:
    if target.is_holding:
        for traffic_class in range(len(holds)):
            for hold in holds[traffic_class]:
                hold.end_ns = 0
