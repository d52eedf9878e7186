"""Simulated packets as real ones, and any packets as samplers and routers see them."""

import numpy as np

from surgewatch.jit import Records, helper, kernel
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.hashing import mix
from surgewatch.packets.records import (
    FIN,
    FIRST_FRAGMENT,
    ICMP,
    ICMPV6,
    IPV4_MAPPED,
    IPV6,
    LATER_FRAGMENT,
    PACKET,
    RST,
)
from surgewatch.records.flow import MERGED
from surgewatch.simulation.dice import Dice
from surgewatch.simulation.wire import ECHO, ECHO_REPLY, TIME_EXCEEDED, UNREACHABLE

START_NS = 1_798_884_000 * NANOSECONDS  # 2027-01-02 10:00 UTC
_KEY = ["source_high", "source_low", "destination_high", "destination_low"]
_KEY += ["source_port", "destination_port", "protocol"]


def as_packets(simulated: Records, ipv6: bool = False) -> Records:
    packets = np.zeros(len(simulated), PACKET)
    _fill(simulated, packets, ipv6)
    return packets


@helper
def address_of(number: int, ipv6: bool) -> tuple[np.uint64, np.uint64]:
    """In IPv6, a /16 becomes a /48 of the documentation prefix, and a /24 a /64."""
    number &= 0xFFFFFFFF  # in Numba, this also makes it 64 bits wide
    if not ipv6:
        return np.uint64(0), np.uint64(IPV4_MAPPED | number)
    high = 0x20010DB8 << 32 | number >> 16 << 16 | number >> 8 & 255
    return np.uint64(high), mix(np.uint64(number & 255) + np.uint64(1))


@kernel
def _fill(simulated: Records, packets: Records, ipv6: bool) -> None:
    for index in range(len(simulated)):
        made, packet = simulated[index], packets[index]
        packet.time_ns = START_NS + np.int64(made.time * 1e6) * 1000
        packet.source_high, packet.source_low = address_of(made.source, ipv6)
        packet.destination_high, packet.destination_low = address_of(made.destination, ipv6)
        packet.source_port, packet.destination_port = made.source_port, made.destination_port
        packet.payload_bytes, packet.header_bytes = made.payload, made.header
        packet.ip_bytes = 20 + made.header + made.payload
        packet.window, packet.flags, packet.traits = made.window, made.flags, made.traits
        packet.protocol, packet.icmp_type = made.protocol, made.icmp_type
        if ipv6:
            packet.ip_bytes += 28 if made.traits & (FIRST_FRAGMENT | LATER_FRAGMENT) else 20
            packet.traits |= IPV6
            if made.protocol == ICMP:
                packet.protocol, packet.icmp_type = ICMPV6, _icmpv6_type(made.icmp_type)


@helper
def _icmpv6_type(icmp_type: int) -> int:
    if icmp_type == UNREACHABLE:
        return 1
    if icmp_type == TIME_EXCEEDED:
        return 3
    return 129 if icmp_type == ECHO_REPLY else 128 if icmp_type == ECHO else 139


def sampled(dice: Dice, flows: Records, one_in: float) -> Records:
    kept = flows[dice.which(len(flows), 1 / one_in)]
    kept["weight"] *= one_in
    return kept


def exported(flows: Records, idle: float, active: float, sweep: float) -> Records:
    """One-packet records as a router's flow cache merges and exports them.

    A record ends at a FIN or reset, after `idle` seconds of silence or `active` seconds of age, and
    leaves at the cache's next sweep. Fragment marks and TCP windows are lost.
    """
    if not len(flows):
        return flows
    flows = flows[np.lexsort([flows["end_ns"], *(flows[name] for name in _KEY)])]
    times, is_end = flows["end_ns"], flows["flags"] & (FIN | RST) != 0
    begins = np.ones(len(flows), bool)
    begins[1:] = (flows[_KEY][1:] != flows[_KEY][:-1]) | (np.diff(times) > idle * NANOSECONDS)
    begins[1:] |= is_end[:-1] & ~is_end[1:]
    period = (times - times[begins][np.cumsum(begins) - 1]) // int(active * NANOSECONDS)
    begins[1:] |= period[1:] != period[:-1]
    firsts = np.flatnonzero(begins)
    lasts = np.append(firsts[1:], len(flows)) - 1
    records = flows[firsts]
    for name in ("packets", "ip_bytes", "payload_bytes"):
        records[name] = np.add.reduceat(flows[name], firsts)
    records["flags"] = np.bitwise_or.reduceat(flows["flags"], firsts)
    records["tag"] = np.maximum.reduceat(flows["tag"], firsts)
    records["end_ns"], records["seconds"] = (
        times[lasts],
        (times[lasts] - times[firsts]) / NANOSECONDS,
    )
    records["traits"], records["window"] = records["traits"] & (IPV6 | LATER_FRAGMENT) | MERGED, 0
    due = np.minimum(
        times[lasts] + int(idle * NANOSECONDS), times[firsts] + int(active * NANOSECONDS)
    )
    due = np.maximum(np.where(is_end[lasts], times[lasts], due), times[lasts])
    step = int(sweep * NANOSECONDS)
    records["arrival_ns"] = (due // step + 1) * step
    return records[np.argsort(due, kind="stable")]
