"""The sum of an incident's findings, in bounded memory."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from surgewatch.detection.attribution import NAMES, Finding
from surgewatch.detection.explanation import against_normal
from surgewatch.detection.features import NAMES as FEATURE_NAMES
from surgewatch.detection.specimens import PER_INCIDENT, thinned
from surgewatch.detection.volume import Volume
from surgewatch.jit import Records
from surgewatch.packets.addresses import Network, network_of, text_of
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.records import LATER_FRAGMENT, TCP, UDP
from surgewatch.records.evidence import SPECIMEN, Evidence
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

_TOP, _MOST_KEPT, _MOST_PARTS = 5, 512, 4
_MOST_WINDOWS = 6
_MIN_SHARE = 0.03
_FLOOD_CONNECTION_RATE, _OPENING_SECONDS = 200, 10
_SIDE_EFFECTS = {
    VectorName.UDP_AMPLIFICATION: (
        VectorName.FRAGMENT_FLOOD,
        VectorName.ICMP_FLOOD,
        VectorName.OTHER,
    ),
    VectorName.UDP_FLOOD: (VectorName.OTHER,),
    VectorName.SYNACK_FLOOD: (VectorName.RST_FLOOD, VectorName.ICMP_FLOOD),
}
_PROTOCOLS = {TCP: "tcp", UDP: "udp"}
_ECHO_TYPES = (0, 8, 128, 129)


class Tally:
    def __init__(self, first: Finding) -> None:
        self.target: Network = first.target
        self.start_ns, self.end_ns = first.start_ns, first.end_ns
        self.last_finding_ns = self.detected_ns = first.now_ns
        self.id = ""
        self.estimated = False
        self.clearest = first
        self.reasons: list[Reason] = []
        # By the size of the target: a quiet host's packets are in its prefix's windows too.
        self._volumes: defaultdict[int, Volume] = defaultdict(Volume)
        # By vector, reflected service, and whether another vector could have caused it.
        self._vectors: Counter[tuple[VectorName, str | None, bool]] = Counter()
        self._sources: Counter[tuple[int, int]] = Counter()
        self._source_ports: Counter[str] = Counter()
        self._destination_ports: Counter[str] = Counter()
        self._held_less_ended = 0
        self._heaviest_sample = 0.0
        self._specimens: list[Records] = []
        self._windows: list[Records] = []
        self._findings = 0
        self.evidence: Evidence | None = None

    @property
    def volume(self) -> Volume:
        return max(self._volumes.values(), key=lambda volume: volume.packets)

    @property
    def mean_pps(self) -> float:
        return self.volume.packets / max((self.end_ns - self.start_ns) / NANOSECONDS, 1)

    def add(self, finding: Finding, origin_ns: int) -> None:
        self._widen(finding.start_ns, finding.end_ns, finding.now_ns, finding)
        self._volumes[finding.level].add(finding, origin_ns)
        self.estimated |= finding.estimated
        self._specimens.append(finding.specimens)
        self._findings += 1
        if self._findings.bit_count() == 1 and len(self._windows) < _MOST_WINDOWS:  # ever rarer
            self._windows.append(finding.features.astype(np.float16))
        self._heaviest_sample = max(self._heaviest_sample, float(finding.packets.max()))
        self._held_less_ended += finding.held_connections - finding.ended_connections
        fields = ["source_high", "source_low", "source_port", "destination_port", "protocol"]
        flows = finding.flows[[*fields, "traits", "icmp_type"]].tolist()
        for flow, count, code in zip(flows, finding.packets.tolist(), finding.vectors, strict=True):
            self._add_flow(flow, count, NAMES[code])
        self._trim()

    def _add_flow(self, flow: tuple[Any, ...], count: Any, name: VectorName) -> None:
        high, low, source_port, destination_port, protocol, traits, icmp_type = flow
        service = REFLECTORS.get(source_port) if name == VectorName.UDP_AMPLIFICATION else None
        is_echo = name == VectorName.ICMP_FLOOD and icmp_type in _ECHO_TYPES
        # CICFlowMeter files later fragments under protocol 0.
        is_possible_effect = not protocol if name == VectorName.OTHER else not is_echo
        self._vectors[name, service, is_possible_effect] += count
        self._sources[high, low] += count
        if protocol in _PROTOCOLS and not traits & LATER_FRAGMENT:
            self._source_ports[f"{source_port}/{_PROTOCOLS[protocol]}"] += count
            self._destination_ports[f"{destination_port}/{_PROTOCOLS[protocol]}"] += count

    def _widen(self, start_ns: int, end_ns: int, now_ns: int, finding: Finding) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)
        self.last_finding_ns = max(self.last_finding_ns, now_ns)
        if finding.log_odds > self.clearest.log_odds:
            self.clearest, self.reasons = finding, []

    def absorb(self, other: "Tally") -> None:
        self._widen(other.start_ns, other.end_ns, other.last_finding_ns, other.clearest)
        if other.id:
            self.detected_ns = min(self.detected_ns, other.detected_ns)
        for level, volume in other._volumes.items():
            self._volumes[level].absorb(volume)
        self.estimated |= other.estimated
        self._specimens += other._specimens
        self._heaviest_sample = max(self._heaviest_sample, other._heaviest_sample)
        self._held_less_ended += other._held_less_ended
        self._vectors.update(other._vectors)
        for mine, theirs in zip(self._rankings(), other._rankings(), strict=True):
            mine.update(theirs)
        self._trim()

    def _rankings(self) -> list[Counter[Any]]:
        return [self._sources, self._source_ports, self._destination_ports]

    def specimens(self, fading: float = 1) -> Records:
        """From now on, these count for `fading` beside later ones."""
        joined = np.frombuffer(bytearray().join(map(bytes, self._specimens)), SPECIMEN)
        specimens = thinned(joined, PER_INCIDENT)
        self._specimens = [specimens.copy()]
        self._specimens[0]["packets"] *= fading
        return specimens

    def windows(self) -> Records:
        fields = np.dtype([(name, np.float16) for name in FEATURE_NAMES])
        return np.stack(self._windows).view(fields)[..., 0]

    def _trim(self) -> None:
        if len(self._specimens) > _MOST_PARTS:
            self.specimens()
        for counter in self._rankings():
            if len(counter) > _MOST_KEPT:
                for key, _ in counter.most_common()[_MOST_KEPT // 2 :]:
                    del counter[key]

    def main_source(self) -> Network | None:
        """The source of most of the packets, if there is one."""
        ((source, packets),) = self._sources.most_common(1)
        return network_of(*source) if packets > self._vectors.total() / 2 else None

    def vectors(self) -> list[Vector]:
        packets: Counter[tuple[VectorName, str | None]] = Counter()
        main = [key for key, _ in self._vectors.most_common() if key[0] in _SIDE_EFFECTS]
        for (name, service, is_possible_effect), count in self._vectors.items():
            causes = [
                key[:2]
                for key in main
                if name in _SIDE_EFFECTS[key[0]] and self._vectors[key] > count / 20
            ]
            if is_possible_effect and causes:
                name, service = causes[0]
            elif name == VectorName.CONNECTION_FLOOD and self._is_slow():
                name = VectorName.SLOW_CONNECTIONS
            packets[name, service] += count
        shares = [Vector(*key, round(n / packets.total(), 3)) for key, n in packets.most_common()]
        return [vector for at, vector in enumerate(shares) if vector.share >= _MIN_SHARE or not at]

    def _is_slow(self) -> bool:
        """A flood that stalls its server leaves connections open too, but keeps making more."""
        seconds = max((self.end_ns - self.start_ns) / NANOSECONDS, _OPENING_SECONDS)
        return (
            self._held_less_ended > 0 and self.volume.connections / seconds < _FLOOD_CONNECTION_RATE
        )

    def name(self) -> None:
        self.id = hashlib.sha256(f"{self.target} {self.start_ns}".encode()).hexdigest()[:12]

    def incident(self, observed_ns: int) -> Incident:
        """`observed_ns` is the length of the whole input so far."""
        volume = self.volume
        observed_ns = max(observed_ns, self.end_ns - self.start_ns)
        pps, byte_rate = volume.peak_second() / min(max(observed_ns / NANOSECONDS, 0.001), 1)
        return Incident(
            id=self.id,
            target=text_of(self.target),
            start=moment(self.start_ns),
            end=moment(self.end_ns),
            detected_at=moment(self.detected_ns),
            severity=severity_of(pps, 8 * byte_rate),
            confidence=min(round(1 / (1 + math.exp(-self.clearest.log_odds)), 4), 0.9999),
            packets=round(volume.packets),
            bytes=round(volume.ip_bytes),
            peak_pps=round(pps),
            peak_bps=round(8 * byte_rate),
            sources=max(round(volume.sources), len(self._sources)),
            estimated=self.estimated,
            vectors=self.vectors(),
            top_sources=self._top(self._sources, lambda source: text_of(network_of(*source))),
            top_source_ports=self._top(self._source_ports),
            top_destination_ports=self._top(self._destination_ports),
            reasons=self.reasons,
            against_normal=against_normal(self.clearest),
            timeline=volume.timeline.points(),
        )

    def _top(self, counts: Counter[Any], as_text: Callable[[Any], str] = str) -> list[Share]:
        """Without those whose share rests on the luck of a single sample."""
        total = self._vectors.total()
        floor = min(max(1.5 * self._heaviest_sample, total / 100), total / 2)
        top = counts.most_common(_TOP)
        return [Share(as_text(key), round(n / total, 3)) for key, n in top if n > floor]
