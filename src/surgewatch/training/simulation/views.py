"""Simulated packets as real ones, and any packets as samplers and routers see them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.aggregates import infer_all
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER, Flows
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix, new_key
from surgewatch.core.jit import helper, kernel
from surgewatch.core.packet import (
    ACK,
    FIN,
    FIRST_FRAGMENT,
    ICMP,
    ICMPV6,
    IPV4_MAPPED,
    IPV6,
    LATER_FRAGMENT,
    PACKET,
    PSH,
    RST,
    SYN,
    TCP,
    Packets,
)
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.observation import EGRESS, INGRESS, OBSERVATION, Observations
from surgewatch.inputs.once import CountOnce
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.wire import (
    ECHO,
    ECHO_REPLY,
    TIME_EXCEEDED,
    UNREACHABLE,
    SimulatedPackets,
)

Address = tuple[np.uint64, np.uint64]
START_NS = 1_798_884_000 * NANOSECONDS  # 2027-01-02 10:00 UTC


def as_packets(simulated: SimulatedPackets, ipv6: bool = False) -> Packets:
    packets = np.zeros(len(simulated), PACKET)
    _fill(simulated, packets, ipv6)
    return packets


@kernel
def address_of(number: int, ipv6: bool) -> Address:
    """In IPv6, a /16 becomes a /48 of the documentation prefix, and a /24 a /64."""
    number &= 0xFFFFFFFF  # in Numba, this also makes it 64 bits wide
    if not ipv6:
        return np.uint64(0), np.uint64(IPV4_MAPPED | number)
    high = 0x20010DB8 << 32 | number >> 16 << 16 | number >> 8 & 255
    return np.uint64(high), mix(np.uint64(number & 255) + np.uint64(1))


@kernel
def _fill(simulated: SimulatedPackets, packets: Packets, ipv6: bool) -> None:
    for index in range(len(simulated)):
        made, packet = simulated[index], packets[index]
        packet.time_ns = START_NS + np.int64(made.time * 1e6) * 1000
        packet.source_high, packet.source_low = address_of(made.source, ipv6)
        packet.destination_high, packet.destination_low = address_of(made.destination, ipv6)
        packet.source_port, packet.destination_port = made.source_port, made.destination_port
        packet.payload_bytes, packet.header_bytes = made.payload, made.header
        packet.ip_bytes = 20 + made.header + made.payload
        packet.window, packet.flags, packet.record_flags = (
            made.window,
            made.flags,
            made.record_flags,
        )
        packet.protocol, packet.icmp_type = made.protocol, made.icmp_type
        if ipv6:
            packet.ip_bytes += 28 if made.record_flags & (FIRST_FRAGMENT | LATER_FRAGMENT) else 20
            packet.record_flags |= IPV6
            if made.protocol == ICMP:
                packet.protocol, packet.icmp_type = ICMPV6, _icmpv6_type(made.icmp_type)


@helper
def _icmpv6_type(icmp_type: int) -> int:
    if icmp_type == UNREACHABLE:
        return 1
    if icmp_type == TIME_EXCEEDED:
        return 3
    return 129 if icmp_type == ECHO_REPLY else 128 if icmp_type == ECHO else 139


def sampled(random: RandomSource, flows: Flows, sampling_rate: float) -> Flows:
    if (flows["packets"] > 1).any():
        kept = _sampled_records(random, flows, sampling_rate)
    else:
        kept = flows[random.which(len(flows), 1 / sampling_rate)]
    kept["sampling_rate"] *= sampling_rate
    return kept


def _sampled_records(random: RandomSource, flows: Flows, sampling_rate: float) -> Flows:
    """The records that a router would have made of a sample of their packets."""
    counts = random.rng.binomial(flows["packets"].astype(np.int64), 1 / sampling_rate)
    kept, counts = flows[counts > 0], counts[counts > 0]
    share = counts / kept["packets"]
    # A connection has one packet with each of these flags, which the sample may have missed.
    is_connection = (kept["flags"] & ACK > 0) & (kept["packets"] > 2)
    for flag in (SYN, FIN, RST):
        kept["flags"][is_connection & (random.rng.random(len(kept)) > share)] &= 255 - flag
    kept["flags"][is_connection & (random.rng.random(len(kept)) < 0.7**counts)] &= 255 - PSH
    kept["packets"], kept["ip_bytes"] = counts, kept["ip_bytes"] * share
    lost_seconds = kept["seconds"] * np.where(share < 1, 2 / (counts + 1), 0)
    kept["seconds"] -= lost_seconds
    earlier_ns = (lost_seconds * random.rng.random(len(kept)) * NANOSECONDS).astype(np.int64)
    kept["end_ns"] -= earlier_ns
    kept["record_flags"] &= 255 - FROM_INITIATOR - FROM_RESPONDER
    infer_all(kept)
    return np.asarray(kept)


def bundled(flows: Flows, size: int) -> Flows:
    """Samples as sFlow brings them: without times, in datagrams sent when full or each second."""
    flows, times = flows.copy(), flows["arrival_ns"]
    lasts = np.minimum(np.arange(len(flows)) // size * size + size, len(flows)) - 1
    sent = np.minimum(times[lasts], (times // NANOSECONDS + 1) * NANOSECONDS)
    flows["arrival_ns"] = flows["end_ns"] = sent
    return flows


def without_flags(flows: Flows) -> Flows:
    """Sampled headers that end after the ports, as the collector passes them on."""
    flows = flows.copy()
    is_cut = (flows["protocol"] == TCP) & (flows["record_flags"] & LATER_FRAGMENT == 0)
    cut = flows[is_cut]
    cut["flags"] = 0
    infer_all(cut)
    flows[is_cut] = cut
    return flows


@dataclass(frozen=True)
class FlowCache:
    """A router that merges packets into records.

    A record ends at a FIN or reset, after `idle` seconds of silence or `active` seconds of age, and
    leaves at the cache's next sweep.
    """

    idle: float
    active: float
    sweep: float
    resolution: float = 0.001
    is_two_way: bool = False
    """Both directions share an entry and its times, as in softflowd and firewalls."""
    flags: Literal["all", "first", "none"] = "all"
    """MikroTik keeps those of the first packet; pflow and many firewalls keep none."""
    counters: Literal["restarted", "start kept", "totals"] = "restarted"
    """What a flow's next record holds after an active time-out."""
    is_answer_first: bool = False
    """Of a two-way entry, the responder's half is exported first."""
    meters_egress: bool = False
    """Each packet is counted again as it leaves."""
    clock_error: float = 0
    next_router: FlowCache | None = None
    """One that sees the same packets."""

    @classmethod
    def random(cls, random: RandomSource) -> FlowCache:
        cache = cls(
            random.scale(1, 30),
            random.scale(5, 120) if random.chance(0.8) else random.scale(120, 1800),
            random.scale(0.01, 5),
            random.weighted({0.001: 8, 0.01: 1, 1: 1}),
            random.chance(0.35),
            random.weighted({"all": 8, "first": 1, "none": 1}),
            random.weighted({"restarted": 7, "start kept": 2, "totals": 1}),
            is_answer_first=random.chance(0.3),
            meters_egress=random.chance(0.1),
        )
        if random.chance(0.85):
            return cache
        other = replace(cls.random(random), flags=cache.flags, clock_error=random.between(-1, 1))
        return replace(cache, next_router=other)

    def export(self, flows: Flows) -> Flows:
        """From records of one packet each to what the collector gives the detector."""
        seen = self.observe(flows)
        if self.counters == "restarted" and not (self.meters_egress or self.next_router):
            return seen["flow"].copy()
        return CountOnce(most_flows=64 << (len(seen) // 8).bit_length()).flows(seen)

    def observe(self, flows: Flows) -> Observations:
        """The records as the routers send them, in the order of arrival."""
        records = self._records(flows) if len(flows) else flows
        seen = np.zeros(len(records), OBSERVATION)
        seen["flow"], seen["is_total"] = records, self.counters == "totals"
        if self.meters_egress:
            seen["ingress_interface"], seen["egress_interface"] = 1, 2
            seen = np.repeat(seen, 2)
            seen["direction"][::2], seen["direction"][1::2] = INGRESS, EGRESS
        if self.next_router:
            others = self.next_router.observe(flows)
            others["exporter"] += 1
            seen = np.concatenate([seen, others])
            seen = seen[np.argsort(seen["flow"]["arrival_ns"], kind="stable")]
        return seen

    def _records(self, flows: Flows) -> Flows:
        keys, is_reverse = self._keys(flows)
        order = np.lexsort([flows["end_ns"], keys])
        flows, is_reverse = flows[order], is_reverse[order]
        # Each packet's flow is named by the place of its first packet.
        origins, times = self._origins(flows, keys[order]), flows["end_ns"]
        if self.is_answer_first and self.is_two_way:
            is_reverse = is_reverse == is_reverse[origins]
        periods = (times - times[origins]) // int(self.active * NANOSECONDS)
        begins = (np.diff(origins, prepend=-1) != 0) | (np.diff(periods, prepend=0) != 0)
        entries, firsts = np.cumsum(begins) - 1, np.flatnonzero(begins)
        lasts = np.append(firsts[1:], len(flows)) - 1
        start, end = times[firsts], times[lasts]
        due = np.minimum(end + int(self.idle * NANOSECONDS), start + int(self.active * NANOSECONDS))
        due = np.where(flows["flags"][lasts] & (FIN | RST), end, np.maximum(due, end))

        records, halves = self._summed(flows, 2 * entries + is_reverse)
        entries = halves // 2
        if self.counters != "restarted":
            start = times[origins[firsts]]
        if self.counters == "totals":
            _accumulate(records, 2 * origins[firsts][entries] + halves % 2)
        unit, step = int(self.resolution * NANOSECONDS), int(self.sweep * NANOSECONDS)
        records["arrival_ns"] = (due[entries] // step + 1) * step
        ends = end[entries] // unit * unit + int(self.clock_error * NANOSECONDS)
        records["end_ns"] = np.minimum(ends, records["arrival_ns"])
        records["seconds"] = (end // unit - start // unit)[entries] * self.resolution
        infer_all(records)
        return np.asarray(records[np.argsort(due[entries], kind="stable")])

    def _keys(self, flows: Flows) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        keys, sides = np.empty(len(flows), np.uint64), np.empty(len(flows), bool)
        _hash(flows, new_key(0), keys, sides)
        return (keys, sides) if self.is_two_way else (keys + sides, np.zeros_like(sides))

    def _origins(self, flows: Flows, keys: NDArray[np.uint64]) -> NDArray[np.intp]:
        times, begins = flows["end_ns"], np.ones(len(flows), bool)
        begins[1:] = (keys[1:] != keys[:-1]) | (np.diff(times) > self.idle * NANOSECONDS)
        if not self.is_two_way and self.flags == "all":
            is_end = flows["flags"] & (FIN | RST) != 0
            begins[1:] |= is_end[:-1] & ~is_end[1:]
        return np.asarray(np.flatnonzero(begins)[np.cumsum(begins) - 1])

    def _summed(self, flows: Flows, halves: NDArray[np.intp]) -> tuple[Flows, NDArray[np.intp]]:
        """A record for each direction of each entry, and the half that it is of."""
        flows, halves = flows[np.argsort(halves, kind="stable")], np.sort(halves)
        firsts = np.flatnonzero(np.diff(halves, prepend=-1))
        records = flows[firsts]
        for name in ("packets", "ip_bytes"):
            records[name] = np.add.reduceat(flows[name], firsts)
        records["tag"] = np.maximum.reduceat(flows["tag"], firsts)
        records["record_flags"] &= IPV6
        if self.flags == "all":
            records["flags"] = np.bitwise_or.reduceat(flows["flags"], firsts)
        elif self.flags == "none":
            records["flags"] = 0
        return records, halves[firsts]


def _accumulate(records: Flows, flow_numbers: NDArray[np.intp]) -> None:
    """Adds to each record the counters of its flow's earlier ones."""
    order = np.argsort(flow_numbers, kind="stable")
    firsts = np.searchsorted(flow_numbers[order], flow_numbers[order])
    for name in ("packets", "ip_bytes"):
        counts = records[name][order]
        totals = np.cumsum(counts, dtype=np.float64)
        records[name][order] = totals - (totals - counts)[firsts]


@kernel
def _hash(flows: Flows, key: Key, hashes: NDArray[np.uint64], sides: NDArray[np.bool_]) -> None:
    for index in range(len(flows)):
        flow = flows[index]
        source = hash_address(flow.source_high, flow.source_low, key)
        destination = hash_address(flow.destination_high, flow.destination_low, key)
        hashes[index], sides[index] = hash_flow(flow, source, destination, key)
