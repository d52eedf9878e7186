"""The same packets, exported by two routers or at two interfaces of one.

The first to report a stretch of a flow's time is believed, unless another saw far more in it.
Flows that take different paths, or one path after another, do not overlap and so add up.
"""

import numpy as np

from surgewatch.core.flow import Flow
from surgewatch.core.hashing import Key, mix
from surgewatch.core.jit import Records, helper, record, signed
from surgewatch.core.packet import IPV6
from surgewatch.inputs.flow_memory import IS_SAMPLED, Entries, Entry, since
from surgewatch.inputs.observation import EGRESS, INGRESS, Observation
from surgewatch.inputs.running_counters import CLOCK_TOLERANCE_MS

METERED_INTERFACE = record(hash=np.uint64, heard_ns=np.int64)
MeteredInterfaces = Records
_METERED_NS = 120_000_000_000
_LONGEST_SPAN_MS = 86_400_000
_MILLISECOND = 1_000_000
_FAR_MORE = 1.25


@helper
def was_metered_at_ingress(seen: Observation, interfaces: MeteredInterfaces, key: Key) -> bool:
    """Of an egress record. This needs no match of flows, so it also holds for sampled ones."""
    # Both halves of a two-way record were metered together, so they stay or go together.
    ingress = seen.egress_interface if seen.is_reverse else seen.ingress_interface
    is_egress = seen.direction == (INGRESS if seen.is_reverse else EGRESS)
    # A probe on one link gives it as both interfaces, and a direction that means something else.
    if not ingress or seen.ingress_interface == seen.egress_interface:
        return False
    name = np.uint64(seen.exporter) << np.uint64(32) | np.uint64(ingress)
    hashed = mix(mix(name ^ key[0]) + np.uint64(seen.flow.record_flags & IPV6))
    interface = interfaces[signed(hashed & np.uint64(len(interfaces) - 1))]
    if not is_egress:
        interface.hash, interface.heard_ns = hashed, seen.flow.arrival_ns
        return False
    is_recent = abs(seen.flow.arrival_ns - interface.heard_ns) < _METERED_NS
    return bool(interface.hash == hashed and is_recent)


@helper
def keep_uncounted(
    flow: Flow, own: Entry, bucket: Entries, end_ms: int, new_ms: int
) -> tuple[bool, int]:
    """Cuts off what other points have counted. Is any left, and that point's place, or -1.

    `new_ms` is the time since the end of this cache's last record of the flow, or 0.
    """
    length_ms = min(signed(flow.seconds * 1000), _LONGEST_SPAN_MS)
    # Within a flow that goes on, a wide tolerance would lose that much at each change of router.
    goes_on = 0 < new_ms <= 2 * length_ms
    tolerance_ms = slack_ms = min(CLOCK_TOLERANCE_MS, length_ms // 4 if goes_on else 1 << 31)
    if flow.sampling_rate > 1:  # two samplers catch a flow's first and last packets gaps apart
        tolerance_ms += signed(2 * length_ms / max(flow.packets - 1, 1))
    # From here on, times count back from the record's end.
    first, last, other = -(1 << 32), 1 << 32, -1
    for index in range(len(bucket)):
        entry = bucket[index]
        if entry.flow == own.flow and entry.point != own.point and entry.counted_until_ms:
            began, ended = (
                since(end_ms, entry.counted_from_ms),
                since(end_ms, entry.counted_until_ms),
            )
            if began >= -tolerance_ms and ended <= length_ms + tolerance_ms:
                first, last, other = max(first, began), min(last, ended), index
    overlap_ms = min(first, length_ms) - max(last, 0)
    is_inside = last <= tolerance_ms and first >= length_ms - tolerance_ms
    if is_inside and (overlap_ms > 0 or length_ms <= CLOCK_TOLERANCE_MS):
        return _keep_surplus(flow, own, bucket, end_ms), other
    if overlap_ms <= slack_ms:
        _note_counted(own, end_ms - length_ms, end_ms)
        return True, -1
    share = 1 - overlap_ms / length_ms
    if flow.packets * share < 0.5:
        return False, other
    _shrink(flow, share)
    if last <= 0:  # only its beginning is new
        flow.end_ns -= first * _MILLISECOND
    from_ms = end_ms - (length_ms if first < length_ms - tolerance_ms else max(last, 0))
    _note_counted(own, from_ms, end_ms)
    return True, other


@helper
def _keep_surplus(flow: Flow, own: Entry, bucket: Entries, end_ms: int) -> bool:
    """The router that reported first may stand behind a full link or a rate limit.

    Only exact counts of the same stretch of time can be compared.
    """
    length_ms, counted = since(own.end_ms, own.start_ms), 0.0
    if own.cache & IS_SAMPLED or length_ms < 2 * CLOCK_TOLERANCE_MS:
        return False
    for index in range(len(bucket)):
        entry = bucket[index]
        if entry.flow == own.flow and entry.point != own.point and entry.counted_until_ms:
            apart_ms = abs(since(entry.start_ms, own.start_ms))
            is_alike = abs(since(entry.end_ms, entry.start_ms) - length_ms) <= length_ms // 10
            if entry.cache & IS_SAMPLED or apart_ms > CLOCK_TOLERANCE_MS or not is_alike:
                return False
            counted = max(counted, entry.packets)
    if own.packets < _FAR_MORE * counted + 2:
        return False
    _note_counted(own, end_ms - signed(flow.seconds * 1000), end_ms)
    _scale(flow, 1 - counted / own.packets)
    return True


@helper
def _shrink(flow: Flow, share: float) -> None:
    """To a part of its time, at the same rate."""
    gap = flow.seconds / max(flow.packets - 1, 1)
    _scale(flow, share)
    flow.seconds = gap * (flow.packets - 1)


@helper
def _scale(flow: Flow, share: float) -> None:
    packets = max(np.rint(flow.packets * share), 1)
    kept = packets / flow.packets
    flow.packets = packets
    flow.ip_bytes *= kept
    flow.payload_bytes *= kept


@helper
def _note_counted(entry: Entry, from_ms: int, until_ms: int) -> None:
    if entry.counted_until_ms:
        from_ms -= min(max(since(from_ms, entry.counted_from_ms), 0), _LONGEST_SPAN_MS)
        until_ms += max(since(entry.counted_until_ms, until_ms), 0)
    entry.counted_from_ms, entry.counted_until_ms = from_ms, until_ms | 1
