"""Records that go back to their flow's first packet, cut down to what is new in them.

Juniper MX and Cisco ASA repeat the first start beside delta counters. Other exporters repeat the
start and send totals (elements 85 and 86), and some give no start at all.
"""

from surgewatch.core.flow import Flow
from surgewatch.core.jit import helper, signed
from surgewatch.inputs.flow_memory import IS_CLOSED, Entry, since

CLOCK_TOLERANCE_MS = 2000
"""Export headers have whole seconds, so times that were moved to our clock can be this far off."""
_ROUNDING = 1e-5  # of sums in 32-bit floats
_LONGEST_TIMEOUT_MS = 3_600_000
_USUAL_TIMEOUT_MS = 60_000
_USUAL_GAP_MS = 100
_SHORTEST_TIMEOUT_MS = 1000
_STEADY_RATE_TOLERANCE = 0.05
_LEAST_TELLING_PACKETS = 100  # a few samples may look steady by chance

# What a router's counters have shown themselves to be. Before that, 0.
TOTALS = 1
_DELTAS = 2


@helper
def habit_after(habit: int, flow: Flow, entry: Entry, end_ms: int) -> int:
    """For unmarked counters, from a record that continues the entry's flow.

    A total grows with the flow's age, as a delta does only on a perfect ramp from nothing. And a
    total never falls, so on a real network some flow soon proves deltas, for good.
    """
    lasted_ms, new_ms = since(entry.end_ms, entry.start_ms), since(end_ms, entry.end_ms)
    if habit == _DELTAS or min(lasted_ms, new_ms) < _SHORTEST_TIMEOUT_MS:
        return habit
    if flow.ip_bytes <= entry.ip_bytes:
        return _DELTAS
    steady_bytes = entry.ip_bytes * (lasted_ms + new_ms) / lasted_ms
    is_steady = abs(flow.ip_bytes / steady_bytes - 1) < _STEADY_RATE_TOLERANCE
    return TOTALS if is_steady and entry.packets >= _LEAST_TELLING_PACKETS else habit


@helper
def goes_on_without_start(entry: Entry, is_total: bool, new_ms: int) -> bool:
    """Whether a record that gives no start is of the entry's flow, rather than of a new one."""
    if entry.cache & IS_CLOSED:
        return new_ms <= 0
    return abs(new_ms) <= _LONGEST_TIMEOUT_MS and (is_total or new_ms > 0)


@helper
def guessed_length_ms(flow: Flow) -> int:
    """Of a flow's first record without a start. As an instant, a download would be a flood."""
    return signed(min(_USUAL_GAP_MS * (flow.packets - 1), _USUAL_TIMEOUT_MS))


@helper
def continues(entry: Entry, start_ms: int) -> bool:
    """Whether a record starts where the last one started, rather than where that ended."""
    lasted_ms = abs(since(entry.end_ms, entry.start_ms))
    latest_ms = min(CLOCK_TOLERANCE_MS, lasted_ms // 2 + 1)
    return -CLOCK_TOLERANCE_MS <= since(start_ms, entry.start_ms) <= latest_ms


@helper
def keep_news(flow: Flow, is_total: bool, entry: Entry, end_ms: int) -> bool:
    """Of a record that continues the entry's flow. False if nothing in it is new."""
    new_ms = since(end_ms, entry.end_ms)
    is_same = flow.packets == entry.packets and flow.ip_bytes == entry.ip_bytes
    if is_same and not new_ms and flow.seconds:
        return False
    # A firewall's last update may come after the total that includes it.
    if entry.cache & IS_CLOSED and new_ms <= 0 and not is_total:
        return False
    if is_total:
        packets, size = flow.packets - entry.packets, flow.ip_bytes - entry.ip_bytes
        grown = size / flow.ip_bytes if flow.ip_bytes else packets / flow.packets
        if grown > _ROUNDING:
            flow.packets, flow.ip_bytes = max(packets, 1), size
            flow.payload_bytes *= grown
        elif grown > -_ROUNDING or new_ms <= 0:  # otherwise the counter has begun again
            return False
        else:
            entry.packets = entry.ip_bytes = 0
    if new_ms >= 0:
        # Its first packet came one gap after the last record's end.
        seconds = new_ms / 1000 * (flow.packets - 1) / flow.packets
        # So soon, it may instead run beside the last, parted by a key such as the type of service.
        if new_ms < _SHORTEST_TIMEOUT_MS:
            seconds = max(seconds, flow.seconds * (flow.packets - 1) / max(entry.packets, 1))
        flow.seconds, entry.end_ms = min(flow.seconds, seconds), end_ms
    entry.packets += flow.packets
    entry.ip_bytes += flow.ip_bytes
    return True
