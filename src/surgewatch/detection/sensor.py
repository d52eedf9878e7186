"""Flow records into the windows of their targets.

Records count when they arrive, however late; their own times only set rates and an incident's
start and end. A host that is too quiet to be judged also feeds its prefix, so that an attack spread
thinly over many addresses still adds up somewhere.
"""

import numpy as np

from surgewatch.detection import conversations, specimens, targets
from surgewatch.detection.kinds import ANSWER, FRAGMENT, is_icmp_error, is_synack, kind_of
from surgewatch.detection.state import State, draw
from surgewatch.detection.targets import BY_FLOW, BY_PACKET, HOST, NETWORK, RECENT
from surgewatch.detection.windows import MIN_OBSERVED, open_window
from surgewatch.jit import Record, Records, helper, kernel, prefetch, record
from surgewatch.packets.addresses import Halves, is_ipv4, is_within
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.hashing import Key, hash_address, hash_flow, mix
from surgewatch.packets.records import FIN, RST, SYN
from surgewatch.records.flow import MERGED

HASHES = record(
    flow=np.uint64,
    pair=np.uint64,
    source=np.uint64,
    destination=np.uint64,
    side=np.uint8,
    pair_side=np.uint8,
    is_protected=np.bool_,
)
# So many records in a row, all so far behind the clock, are another recording and not disorder.
LATE_RUN, _LATE_NS = 64, 2 * NANOSECONDS
_LOOK_AHEAD = 12
_LASTING_SECONDS = 2
_ROUTINE_WEIGHT = 1 / 64
# Of a record that ran for hours, only the share of its last minutes counts.
_LONGEST_SECONDS = 120
# Packets in a window from which on a target is too busy to feed the prefix around it.
_BUSY_PACKETS = (32, 1024, 0)


@kernel
def hash_records(flows: Records, key: Key, protected: Halves, hashes: Records) -> None:
    for index in range(len(flows)):
        flow, hashed = flows[index], hashes[index]
        source = hash_address(flow.source_high, flow.source_low, key)
        destination = hash_address(flow.destination_high, flow.destination_low, key)
        hashed.flow, hashed.side = hash_flow(flow, source, destination, key)
        hashed.pair, hashed.pair_side = mix(source + destination), source < destination
        hashed.source, hashed.destination = source, destination
        hashed.is_protected = not len(protected) or is_within(
            protected, flow.destination_high, flow.destination_low
        )


@kernel
def observe(state: State, flows: Records, hashes: Records, start: int) -> int:
    """Take records from `start` on, and return the place of the first that needs a new tick."""
    clock = state.clock[0]
    for index in range(start, len(flows)):
        flow, hashed = flows[index], hashes[index]
        clock.late_run = clock.late_run + 1 if flow.arrival_ns < clock.now_ns - _LATE_NS else 0
        # A time far ahead of the next record's is wrong, and must not move the clock.
        is_stray = flow.arrival_ns > flows[min(index + 1, len(flows) - 1)].arrival_ns + _LATE_NS
        if (flow.arrival_ns >= clock.tick_end_ns and not is_stray) or clock.late_run >= LATE_RUN:
            return index
        if index + _LOOK_AHEAD < len(flows):
            _prefetch(state, hashes[index + _LOOK_AHEAD])
        now = clock.now_ns = clock.now_ns if is_stray else max(clock.now_ns, flow.arrival_ns)
        side = hashed.side
        talk = state.conversations[conversations.find(state.conversations, hashed.flow)]
        is_new = not conversations.continues(talk, hashed.flow, flow, now)
        if is_new:
            conversations.begin(talk, hashed.flow, flow, side)
            first = conversations.meet(state.pairs, hashed.pair, hashed.pair_side, now)
            if first >= 0:
                met_by = side if first == hashed.pair_side else 1 - side
                talk.acquaintance = conversations.MET_BY_SIDE_0 + met_by
            clock.flows_begun += 1
        elif not talk.packets[side]:
            clock.flows_answered += 1
        previous_ns, had_payload = talk.last_ns[side], talk.payload_bytes[side] > 0
        was_closed = (talk.flags[0] | talk.flags[1]) & (FIN | RST) != 0
        conversations.add(talk, flow, side, now)
        closes = not was_closed and flow.flags & (FIN | RST) != 0 and talk.flags[talk.opener] & SYN

        place = targets.find(state.fingerprints, hashed.source)
        if place >= 0:
            _sent(state.targets[place], flow, now)
            if talk.opener != side and talk.flags[talk.opener] & SYN:
                state.targets[place].connections_served += (
                    flow.payload_bytes > 0 and not had_payload
                )
                state.targets[place].connections_closed += closes != 0
        if hashed.is_protected:
            clock.protected_records += 1
            _received(state, flow, hashed, talk, previous_ns, is_new, closes != 0)
    return len(flows)


@helper
def _prefetch(state: State, hashed: Record) -> None:
    place = conversations.place_of(state.conversations, hashed.flow)
    prefetch(state.conversations, place)
    prefetch(state.conversations, place + 1)
    prefetch(state.pairs, conversations.pair_place(state.pairs, hashed.pair))


@helper
def _sent(target: Record, flow: Record, now: int) -> None:
    target.last_sent_ns = now
    window, packets = target.window, flow.packets * flow.weight
    window.sent_packets += packets
    if flow.flags & RST or is_icmp_error(flow):
        window.sent_refusals += packets
    else:
        window.sent_payload += flow.payload_bytes * flow.weight
        window.sent_synacks += packets * is_synack(flow)


@helper
def _received(
    state: State,
    flow: Record,
    hashed: Record,
    talk: Record,
    previous_ns: int,
    is_new: bool,
    closes: bool,
) -> None:
    side, now = hashed.side, state.clock[0].now_ns
    kind = kind_of(flow, talk.opener != side, talk.flags[side] & SYN != 0)
    gap = (now - previous_ns) / NANOSECONDS if previous_ns else 0
    # Transfers that the target takes part in are most of all traffic, and need few verdicts.
    is_routine = (
        talk.payload_bytes[1 - side] > 0 and (kind == ANSWER or gap < 1) and kind < FRAGMENT
    )
    notable = flow.packets * flow.weight * (_ROUTINE_WEIGHT if is_routine else 1)
    high, low, fingerprint = flow.destination_high, flow.destination_low, hashed.destination
    for level in range(NETWORK + 1):
        if level != HOST:
            high, low = _prefix(high, low, level)
            fingerprint = hash_address(high, low, state.key) + np.uint64(level)
        place = targets.find(state.fingerprints, fingerprint)
        if place < 0:
            if not targets.qualifies(state.candidates, fingerprint, flow, level, now):
                continue
            place = admit(state, fingerprint, high, low, level)
        target = state.targets[place]
        if not target.is_open:
            open_window(state, place)
        _count(target.window, state.counters[place, kind], flow, talk, side, is_new, now)
        target.window.notable += notable
        is_fresh = previous_ns < target.window.opened_ns
        target.window.flows += is_fresh * flow.weight
        if kind != ANSWER and talk.flags[side] & SYN:
            target.connections_opened += is_new
            target.connections_closed += closes
        lot = draw(state)
        _sample(state, place, flow, hashed, kind, gap, is_fresh, is_new, lot)
        if not is_routine:
            specimens.offer(state.specimens, state.clock[0], target.window, flow, kind, lot)
        if target.is_busy or target.window.observed > _BUSY_PACKETS[level]:
            return


@helper
def _prefix(high: np.uint64, low: np.uint64, level: int) -> tuple[np.uint64, np.uint64]:
    if is_ipv4(high, low):
        bits = np.uint64(targets.IPV4_HOST_BITS[level])
        return high, low >> bits << bits
    bits = np.uint64(targets.IPV6_HOST_BITS[level] - 64)
    return high >> bits << bits, np.uint64(0)


@helper
def admit(state: State, fingerprint: np.uint64, high: np.uint64, low: np.uint64, level: int) -> int:
    clock = state.clock[0]
    first = targets.set_of(state.fingerprints, fingerprint)
    place = targets.least_active(state.targets, first, clock.now_ns)
    clock.targets_displaced += (
        state.targets[place].is_open and state.targets[place].window.observed >= MIN_OBSERVED
    )
    is_listed = state.targets[place].is_listed
    state.targets[place] = state.scratch[0]
    target = state.targets[place]
    state.fingerprints[place] = fingerprint
    target.high, target.low, target.level = high, low, level
    # It has been too quiet to be a target since the start, which is history too.
    target.closed_ns = clock.started_ns
    target.is_listed = is_listed
    for counters in state.counters[place]:
        counters.normal_pps = counters.normal_flow_rate = 0
    for use in state.uses[place]:
        use.role = use.last_ns = use.first_ns = use.is_served = 0
    return place


@helper
def _count(
    window: Record, counters: Record, flow: Record, talk: Record, side: int, is_new: bool, now: int
) -> None:
    share = _LONGEST_SECONDS / flow.seconds if flow.seconds > _LONGEST_SECONDS else 1.0
    packets = flow.packets * flow.weight * share
    end = flow.end_ns if flow.traits & MERGED or abs(flow.end_ns - now) <= _LATE_NS else now
    start = end - np.int64(flow.seconds * share * NANOSECONDS)
    counters.first_ns = min(counters.first_ns, start) if counters.packets else start
    counters.last_ns = max(counters.last_ns, end)
    counters.packets += packets
    counters.ip_bytes += flow.ip_bytes * flow.weight * share
    if flow.seconds >= _LASTING_SECONDS:
        counters.lasting_pps += flow.packets * flow.weight / flow.seconds
    else:
        counters.brief_packets += packets
        if flow.traits & MERGED:
            window.earliest_end_ns = min(window.earliest_end_ns, flow.end_ns)
            window.latest_end_ns = max(window.latest_end_ns, flow.end_ns)
    if is_new:
        counters.new_flows += flow.weight
        counters.new_peers += talk.acquaintance == conversations.STRANGERS
    window.packets += packets
    window.observed += flow.packets
    window.merged += flow.traits & MERGED != 0
    window.unanswered += packets * (talk.payload_bytes[1 - side] == 0)


@helper
def _sample(
    state: State,
    place: int,
    flow: Record,
    hashed: Record,
    kind: int,
    gap: float,
    is_fresh: bool,
    is_new: bool,
    lot: float,
) -> None:
    """Reservoir sampling (Vitter's algorithm R; Chao's for weights), from one draw."""
    target = state.targets[place]
    window = target.window
    share = flow.packets * flow.weight / window.packets
    slot = _slot(window.drawn[0], BY_PACKET, lot / min(share, 1 / BY_PACKET))
    window.drawn[0] += 1
    if slot < BY_PACKET:
        _keep(state.samples[place, slot], flow, hashed, kind, gap)
    if is_fresh:
        lot = lot * 4096 % 1
        slot = _slot(window.drawn[1], BY_FLOW, lot * (window.drawn[1] + 1))
        window.drawn[1] += 1
        if slot < BY_FLOW:
            _keep(state.samples[place, BY_PACKET + slot], flow, hashed, kind, gap)
    if is_new:
        lot = lot * 4096 % 1
        target.recent_flows += 1
        slot = _slot(target.recent_filled, RECENT, lot * max(target.recent_flows, RECENT))
        target.recent_filled = min(target.recent_filled + 1, RECENT)
        if slot < RECENT:
            _keep(state.samples[place, BY_PACKET + BY_FLOW + slot], flow, hashed, kind, gap)


@helper
def _slot(filled: int, size: int, drawn: float) -> int:
    return filled if filled < size else int(min(drawn, size))


@helper
def _keep(sample: Record, flow: Record, hashed: Record, kind: int, gap: float) -> None:
    sample.flow = flow
    sample.fingerprint, sample.side, sample.kind, sample.gap = hashed.flow, hashed.side, kind, gap
