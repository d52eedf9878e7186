"""Which tunnels are opened for detection, and which count as traffic to their outer destination.

Anyone can send a packet that looks tunnelled, with any victim written inside. So a tunnel is
trusted only once it has been answered, or has carried conversations. Until then it is opened as
long as it could be a mirror or a scrubbing provider's tunnel: its far end has few such senders, and
what it carries goes to a few networks, which are protected if that end is.
"""

from typing import NamedTuple

import numpy as np

from surgewatch.core.addresses import Halves, PrefixSet, is_within
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix, new_key
from surgewatch.core.jit import Record, Records, helper, record, signed
from surgewatch.core.packet import ACK, IPV4_MAPPED, RST, SYN, TCP, Packet
from surgewatch.core.units import NANOSECONDS

_TUNNELS = 1 << 13
_WAYS = 4
_IDLE_NS = 600 * NANOSECONDS

_SENDER_COUNTS = 1 << 12
_PERIOD_NS = 10 * NANOSECONDS
_MOST_SENDERS_TO_A_HOST = 4
_MOST_SENDERS_TO_A_NETWORK = 32
"""Against a carpet. The first packets of a flood are opened, and so few start no incident."""
_SETTLING_NS = 5 * NANOSECONDS
"""A tunnel that has been open for so long is no part of a flood that begins later."""

_RECENT_FLOWS = 32
_TRIAL_PACKETS = 64
_LEAST_CONVERSATIONS = 4
"""In one trial. A flood has one inner flow for each sender, or a new one in each packet."""
# The low bits of a recent flow's hash give way to these.
_SIDE = 1
_IS_COUNTED = 2

_RECENT_NETWORKS = 16
_SCATTER_LIMIT = 16
_KNOWN_NETWORK_CREDIT = 3
"""So the scatter grows while over three packets in four go to a new network."""

# Values of `standing`. In a full table, the lowest gives way.
_VACANT, _SEEN_ONCE, _SEEN_AGAIN, _SETTLED, _TRUSTED = range(5)

_TUNNEL = record(
    fingerprint=np.uint64,  # of its two ends, in either order
    last_ns=np.int64,
    open_since_ns=np.int64,
    counted_period=np.int64,  # when it was last counted as a sender
    standing=np.uint8,
    side=np.bool_,
    trial_packets=np.uint8,
    conversations=np.uint8,
    scatter=np.int8,
    networks=(np.uint16, _RECENT_NETWORKS),
    flows=(np.int64, _RECENT_FLOWS),
)
Tunnel = Record
# Of tunnels that are not trusted. Destinations whose hashes collide share a count.
_SENDER_COUNT = record(period=np.int64, current=np.int64, previous=np.int64)
SenderCount = Record
Ends = tuple[np.uint64, np.uint64, np.uint64, np.uint64]
"""The halves of a tunnel's source, and of its destination."""


class Tunnels(NamedTuple):
    table: Records
    senders_by_host: Records
    senders_by_network: Records
    protected: Halves
    key: Key


def new_tunnels(protected: PrefixSet | None = None, seed: int | None = None) -> Tunnels:
    """With a seed, the same packets always get the same decisions."""
    return Tunnels(
        np.zeros(_TUNNELS, _TUNNEL),
        np.zeros(_SENDER_COUNTS, _SENDER_COUNT),
        np.zeros(_SENDER_COUNTS, _SENDER_COUNT),
        (protected or PrefixSet([])).ranges.copy(),
        new_key(seed),
    )


def all_tunnels_open() -> Tunnels:
    """For flow tables, which hold the innermost packet whoever sent it."""
    no_counts, no_ranges = np.zeros(0, _SENDER_COUNT), np.zeros((0, 4), np.uint64)
    return Tunnels(np.zeros(0, _TUNNEL), no_counts, no_counts, no_ranges, np.zeros(7, np.uint64))


@helper
def ends_of(packet: Packet) -> Ends:
    return packet.source_high, packet.source_low, packet.destination_high, packet.destination_low


@helper
def is_opened(tunnels: Tunnels, ends: Ends, inner: Packet) -> bool:
    """Notes a packet that came through a tunnel, and says whether its own header is to count."""
    if not len(tunnels.table):
        return True
    source_high, source_low, high, low = ends
    key, now_ns = tunnels.key, inner.time_ns
    source, destination = hash_address(source_high, source_low, key), hash_address(high, low, key)
    side = bool(source < destination)
    tunnel = _find(tunnels.table, mix(source + destination), side, now_ns)
    if tunnel.standing == _TRUSTED:
        return True

    period = now_ns // _PERIOD_NS
    to_host = _count_at(tunnels.senders_by_host, destination, period)
    to_network = _count_at(tunnels.senders_by_network, _hash_network(high, low, key), period)
    is_counted = tunnel.counted_period == period
    if side != tunnel.side or _carries_conversations(tunnel, inner, key):
        tunnel.standing = _TRUSTED
        if is_counted and side == tunnel.side:
            to_host.current -= 1
            to_network.current -= 1
        return True
    if not is_counted:
        tunnel.counted_period = period
        to_host.current += 1
        to_network.current += 1

    is_one_of_many = tunnel.standing != _SETTLED and (
        max(to_host.current, to_host.previous) > _MOST_SENDERS_TO_A_HOST
        or max(to_network.current, to_network.previous) > _MOST_SENDERS_TO_A_NETWORK
    )
    # Opening such a packet would hide it from the detector.
    leads_outside = is_within(tunnels.protected, high, low) and not is_within(
        tunnels.protected, inner.destination_high, inner.destination_low
    )
    if _is_scattered(tunnel, inner, key) or is_one_of_many or leads_outside:
        tunnel.open_since_ns = now_ns
        return False
    if now_ns - tunnel.open_since_ns >= _SETTLING_NS:
        tunnel.standing = _SETTLED
    return True


@helper
def _find(table: Records, fingerprint: np.uint64, side: bool, now_ns: int) -> Tunnel:
    """Or make room for it."""
    first = signed(fingerprint) & (_TUNNELS - _WAYS)
    weakest, lowest = first, (_TRUSTED + 1, 0)
    for index in range(first, first + _WAYS):
        tunnel = table[index]
        standing = signed(tunnel.standing) if abs(now_ns - tunnel.last_ns) < _IDLE_NS else _VACANT
        if standing != _VACANT and tunnel.fingerprint == fingerprint:
            tunnel.standing, tunnel.last_ns = max(standing, _SEEN_AGAIN), now_ns
            return tunnel
        if (standing, tunnel.last_ns) < lowest:
            weakest, lowest = index, (standing, tunnel.last_ns)
    tunnel = table[weakest]
    tunnel.fingerprint, tunnel.side, tunnel.standing = fingerprint, side, _SEEN_ONCE
    tunnel.last_ns = tunnel.open_since_ns = now_ns
    tunnel.counted_period = -1
    tunnel.trial_packets = tunnel.conversations = tunnel.scatter = 0
    return tunnel


@helper
def _count_at(counts: Records, destination: np.uint64, period: int) -> SenderCount:
    count = counts[signed(destination) & (_SENDER_COUNTS - 1)]
    if abs(period - count.period) > 1:
        count.period, count.current, count.previous = period, 0, 0
    elif period > count.period:
        count.period, count.current, count.previous = period, 0, count.current
    return count


@helper
def _hash_network(high: np.uint64, low: np.uint64, key: Key) -> np.uint64:
    """Of an address's /16, or its /32 in IPv6."""
    if not high and signed(low) >> 32 == IPV4_MAPPED >> 32:
        return hash_address(high, low >> np.uint64(16), key)
    return hash_address(high >> np.uint64(32), np.uint64(0), key)


@helper
def _carries_conversations(tunnel: Tunnel, inner: Packet, key: Key) -> bool:
    """Both directions of a flow, as in a mirror, or one direction of several TCP connections."""
    if tunnel.trial_packets == _TRIAL_PACKETS:
        tunnel.trial_packets = tunnel.conversations = 0
    tunnel.trial_packets += 1
    source = hash_address(inner.source_high, inner.source_low, key)
    destination = hash_address(inner.destination_high, inner.destination_low, key)
    flow_hash, side = hash_flow(inner, source, destination, key)
    # With the fingerprint, what another tunnel left in this entry matches nothing.
    flow = signed(flow_hash ^ tunnel.fingerprint) >> 2
    slot = flow & (_RECENT_FLOWS - 1)
    recent = tunnel.flows[slot]
    if recent >> 2 != flow:
        tunnel.flows[slot] = flow << 2 | side
        return False
    if recent & _SIDE != side:
        return True
    is_established = inner.protocol == TCP and inner.flags & (SYN | RST | ACK) == ACK
    if is_established and not recent & _IS_COUNTED:
        tunnel.flows[slot] = recent | _IS_COUNTED
        tunnel.conversations += 1
    return bool(tunnel.conversations >= _LEAST_CONVERSATIONS)


@helper
def _is_scattered(tunnel: Tunnel, inner: Packet, key: Key) -> bool:
    """Whether its packets go all over the address space, as those of Mirai's GRE floods do."""
    network = signed(_hash_network(inner.destination_high, inner.destination_low, key))
    slot, check = network & (_RECENT_NETWORKS - 1), network >> 32 & 0xFFFF
    change = -_KNOWN_NETWORK_CREDIT if tunnel.networks[slot] == check else 1
    tunnel.networks[slot] = check
    tunnel.scatter = min(max(tunnel.scatter + change, 0), 2 * _SCATTER_LIMIT)
    return bool(tunnel.scatter > _SCATTER_LIMIT)
