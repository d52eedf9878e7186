"""The sum of an incident's findings, in bounded memory."""

import hashlib
import math
from collections import Counter
from typing import Any

import numpy as np

from surgewatch.detection.attribution import NAMES, Finding
from surgewatch.detection.explanation import against_normal
from surgewatch.detection.state import TICK_NS
from surgewatch.packets.addresses import Network, network_of, text_of
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.records import LATER_FRAGMENT, TCP, UDP
from surgewatch.records.incident import (
    Incident,
    Reason,
    Share,
    Vector,
    VectorName,
    moment,
    severity_of,
)
from surgewatch.records.services import REFLECTORS
from surgewatch.records.timeline import Timeline, steps_of

_TOP, _MOST_KEPT = 5, 512
_TICKS_KEPT = 1024
_MIN_SHARE = 0.03
_REFLECTIONS = (VectorName.UDP_AMPLIFICATION, VectorName.SYNACK_FLOOD)
_SIDE_EFFECTS = {
    VectorName.UDP_AMPLIFICATION: (VectorName.FRAGMENT_FLOOD, VectorName.ICMP_FLOOD),
    VectorName.SYNACK_FLOOD: (VectorName.RST_FLOOD, VectorName.ICMP_FLOOD),
}
_PROTOCOLS = {TCP: "tcp", UDP: "udp"}


class Tally:
    def __init__(self, first: Finding) -> None:
        self.target: Network = first.target
        self.start_ns, self.end_ns = first.start_ns, first.end_ns
        self.last_finding_ns = self.detected_ns = first.now_ns
        self.id = ""
        self.packets = self.ip_bytes = self.new_sources = 0.0
        self.estimated = False
        self.clearest = first
        # By vector, reflected service, and whether a reflection could have caused it.
        self._vectors: Counter[tuple[VectorName, str | None, bool]] = Counter()
        self._sources: Counter[tuple[int, int]] = Counter()
        self._source_ports: Counter[str] = Counter()
        self._destination_ports: Counter[str] = Counter()
        self._held_less_ended = 0
        self._tick_packets: Counter[int] = Counter()
        self._tick_bytes: Counter[int] = Counter()
        self._peaks = 0.0, 0.0
        self._timeline = Timeline()

    def add(self, finding: Finding, origin_ns: int) -> None:
        packets = float(finding.packets.sum())
        self._widen(finding.start_ns, finding.end_ns, finding.now_ns, finding)
        self.packets += packets
        self.ip_bytes += finding.ip_bytes
        self.new_sources += finding.new_sources
        self.estimated |= finding.estimated
        self._held_less_ended += finding.held_connections - finding.ended_connections
        fields = ["source_high", "source_low", "source_port", "destination_port", "protocol"]
        flows = finding.flows[[*fields, "traits", "icmp_type"]].tolist()
        for flow, count, code in zip(flows, finding.packets.tolist(), finding.vectors, strict=True):
            self._add_flow(flow, count, NAMES[code])
        self._timeline.add_interval(finding.start_ns, finding.end_ns, packets)
        for tick, share in steps_of(
            finding.start_ns - origin_ns, finding.end_ns - origin_ns, TICK_NS
        ):
            self._tick_packets[tick] += share * packets  # type: ignore[assignment]
            self._tick_bytes[tick] += share * finding.ip_bytes  # type: ignore[assignment]
        self._trim()

    def _add_flow(self, flow: tuple[Any, ...], count: Any, name: VectorName) -> None:
        high, low, source_port, destination_port, protocol, traits, icmp_type = flow
        service = REFLECTORS.get(source_port) if name == VectorName.UDP_AMPLIFICATION else None
        is_echo = name == VectorName.ICMP_FLOOD and icmp_type in (0, 8, 128, 129)
        self._vectors[name, service, not is_echo] += count
        self._sources[high, low] += count
        if protocol in _PROTOCOLS and not traits & LATER_FRAGMENT:
            self._source_ports[f"{source_port}/{_PROTOCOLS[protocol]}"] += count
            self._destination_ports[f"{destination_port}/{_PROTOCOLS[protocol]}"] += count

    def _widen(self, start_ns: int, end_ns: int, now_ns: int, finding: Finding) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)
        self.last_finding_ns = max(self.last_finding_ns, now_ns)
        if finding.log_odds > self.clearest.log_odds:
            self.clearest = finding

    def absorb(self, other: "Tally") -> None:
        self._widen(other.start_ns, other.end_ns, other.last_finding_ns, other.clearest)
        if other.id:
            self.detected_ns = min(self.detected_ns, other.detected_ns)
        self.packets += other.packets
        self.ip_bytes += other.ip_bytes
        self.new_sources += other.new_sources
        self.estimated |= other.estimated
        self._held_less_ended += other._held_less_ended
        self._peaks = max(self._peaks, other._peaks)
        self._timeline.absorb(other._timeline)
        for mine, theirs in zip(self._counters(), other._counters(), strict=True):
            mine.update(theirs)
        self._trim()

    def _counters(self) -> list[Counter[Any]]:
        tops: list[Counter[Any]] = [self._sources, self._source_ports, self._destination_ports]
        return [*tops, self._vectors, self._tick_packets, self._tick_bytes]

    def _trim(self) -> None:
        for counter in self._counters()[:3]:
            if len(counter) > _MOST_KEPT:
                for key, _ in counter.most_common()[_MOST_KEPT // 2 :]:
                    del counter[key]
        if len(self._tick_packets) > _TICKS_KEPT:
            self._peaks = self._peak_second()
            for tick in sorted(self._tick_packets)[: _TICKS_KEPT // 2]:
                del self._tick_packets[tick], self._tick_bytes[tick]

    def _peak_second(self) -> tuple[float, float]:
        packets, ip_bytes = (
            max(earlier, *(count + ticks[tick + 1] for tick, count in ticks.items()))
            for earlier, ticks in zip(
                self._peaks, (self._tick_packets, self._tick_bytes), strict=True
            )
        )
        return packets, ip_bytes

    @property
    def mean_pps(self) -> float:
        return self.packets / max((self.end_ns - self.start_ns) / NANOSECONDS, 1)

    def main_source(self) -> Network | None:
        """The source of most of the packets, if there is one."""
        ((source, packets),) = self._sources.most_common(1)
        return network_of(*source) if packets > self.packets / 2 else None

    def vectors(self) -> list[Vector]:
        packets: Counter[tuple[VectorName, str | None]] = Counter()
        reflections = [key for key, _ in self._vectors.most_common() if key[0] in _REFLECTIONS]
        for (name, service, is_possible_effect), count in self._vectors.items():
            causes = [
                key[:2]
                for key in reflections
                if name in _SIDE_EFFECTS[key[0]] and self._vectors[key] > count / 20
            ]
            if is_possible_effect and causes:
                name, service = causes[0]
            elif name == VectorName.CONNECTION_FLOOD and self._held_less_ended > 0:
                name = VectorName.SLOW_CONNECTIONS
            packets[name, service] += count
        shares = [
            Vector(*key, round(count / self.packets, 3)) for key, count in packets.most_common()
        ]
        return [vector for at, vector in enumerate(shares) if vector.share >= _MIN_SHARE or not at]

    def name(self) -> None:
        self.id = hashlib.sha256(f"{self.target} {self.start_ns}".encode()).hexdigest()[:12]

    def incident(self, reasons: list[Reason], observed_ns: int) -> Incident:
        """`observed_ns` is the length of the whole input so far."""
        seconds = min(max(observed_ns / NANOSECONDS, 0.001), 1)
        packets, ip_bytes = self._peak_second()
        pps, bps = packets / seconds, 8 * ip_bytes / seconds
        sources = Counter(
            {text_of(network_of(*key)): n for key, n in self._sources.most_common(_TOP)}
        )
        return Incident(
            id=self.id,
            target=text_of(self.target),
            start=moment(self.start_ns),
            end=moment(self.end_ns),
            detected_at=moment(self.detected_ns),
            severity=severity_of(pps, bps),
            confidence=min(round(1 / (1 + math.exp(-self.clearest.log_odds)), 4), 0.9999),
            packets=round(self.packets),
            bytes=round(self.ip_bytes),
            peak_pps=round(pps),
            peak_bps=round(bps),
            sources=max(round(self.new_sources), len(self._sources)),
            estimated=self.estimated,
            vectors=self.vectors(),
            top_sources=self._top(sources),
            top_source_ports=self._top(self._source_ports),
            top_destination_ports=self._top(self._destination_ports),
            reasons=reasons,
            against_normal=against_normal(self.clearest),
            timeline=self._timeline.points(),
        )

    def _top(self, counts: Counter[str]) -> list[Share]:
        """Without those whose share rests on the luck of a single sample."""
        floor = 1.5 * float(np.max(self.clearest.packets))
        top = counts.most_common(_TOP)
        return [
            Share(key, round(n / self.packets, 3))
            for key, n in top
            if n > min(floor, self.packets / 2)
        ]
