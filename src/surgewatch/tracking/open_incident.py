"""The sum of an incident's findings, in bounded memory."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, prefix_of, text_of
from surgewatch.core.evidence import ATTACK_SAMPLE, Evidence
from surgewatch.core.incident import (
    Incident,
    Reason,
    Share,
    Vector,
    VectorName,
    moment,
    severity_of,
)
from surgewatch.core.jit import Records
from surgewatch.core.packet import LATER_FRAGMENT, TCP, UDP
from surgewatch.core.ports import REFLECTORS
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.attack_samples import thinned
from surgewatch.detection.features import FEATURE_NAMES
from surgewatch.tracking.attribution import VECTOR_NAMES, WindowVerdict
from surgewatch.tracking.explanation import against_normal
from surgewatch.tracking.volume import Volume

_TOP = 5
_MOST_KEPT = 512
_MOST_PARTS = 4
_MOST_WINDOWS = 6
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


class OpenIncident:
    def __init__(self, first: WindowVerdict) -> None:
        self.target: Prefix = first.target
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
        self._attack_samples: list[Records] = []
        self._windows: list[Records] = []
        self._findings = 0
        self.evidence: Evidence | None = None

    @property
    def volume(self) -> Volume:
        return max(self._volumes.values(), key=lambda volume: volume.packets)

    @property
    def mean_pps(self) -> float:
        return self.volume.packets / max((self.end_ns - self.start_ns) / NANOSECONDS, 1)

    def add(self, verdict: WindowVerdict, origin_ns: int) -> None:
        self._widen(verdict.start_ns, verdict.end_ns, verdict.now_ns, verdict)
        self._volumes[verdict.level].add(verdict, origin_ns)
        self.estimated |= verdict.estimated
        self._attack_samples.append(verdict.attack_samples)
        self._findings += 1
        if self._findings.bit_count() == 1 and len(self._windows) < _MOST_WINDOWS:  # ever rarer
            self._windows.append(verdict.features.astype(np.float16))
        self._heaviest_sample = max(self._heaviest_sample, float(verdict.packets.max()))
        self._held_less_ended += verdict.held_connections - verdict.ended_connections
        fields = ["source_high", "source_low", "source_port", "destination_port", "protocol"]
        flows = verdict.flows[[*fields, "record_flags", "icmp_type"]].tolist()
        for flow, count, code in zip(flows, verdict.packets.tolist(), verdict.vectors, strict=True):
            self._add_flow(flow, count, VECTOR_NAMES[code])
        self._trim()

    def _add_flow(self, flow: tuple[Any, ...], count: Any, name: VectorName) -> None:
        high, low, source_port, destination_port, protocol, record_flags, icmp_type = flow
        service = REFLECTORS.get(source_port) if name == VectorName.UDP_AMPLIFICATION else None
        is_echo = name == VectorName.ICMP_FLOOD and icmp_type in _ECHO_TYPES
        # CICFlowMeter files later fragments under protocol 0.
        is_possible_effect = not protocol if name == VectorName.OTHER else not is_echo
        self._vectors[name, service, is_possible_effect] += count
        self._sources[high, low] += count
        if protocol in _PROTOCOLS and not record_flags & LATER_FRAGMENT:
            self._source_ports[f"{source_port}/{_PROTOCOLS[protocol]}"] += count
            self._destination_ports[f"{destination_port}/{_PROTOCOLS[protocol]}"] += count

    def _widen(self, start_ns: int, end_ns: int, now_ns: int, verdict: WindowVerdict) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)
        self.last_finding_ns = max(self.last_finding_ns, now_ns)
        if verdict.log_odds > self.clearest.log_odds:
            self.clearest, self.reasons = verdict, []

    def absorb(self, other: "OpenIncident") -> None:
        self._widen(other.start_ns, other.end_ns, other.last_finding_ns, other.clearest)
        if other.id:
            self.detected_ns = min(self.detected_ns, other.detected_ns)
        for level, volume in other._volumes.items():
            self._volumes[level].absorb(volume)
        self.estimated |= other.estimated
        self._attack_samples += other._attack_samples
        self._heaviest_sample = max(self._heaviest_sample, other._heaviest_sample)
        self._held_less_ended += other._held_less_ended
        self._vectors.update(other._vectors)
        for mine, theirs in zip(self._rankings(), other._rankings(), strict=True):
            mine.update(theirs)
        self._trim()

    def _rankings(self) -> list[Counter[Any]]:
        return [self._sources, self._source_ports, self._destination_ports]

    def attack_samples(self, fading: float = 1) -> Records:
        """From now on, these count for `fading` beside later ones."""
        joined = np.frombuffer(bytearray().join(map(bytes, self._attack_samples)), ATTACK_SAMPLE)
        attack_samples = thinned(joined, tuning.ATTACK_SAMPLES_PER_INCIDENT)
        self._attack_samples = [attack_samples.copy()]
        self._attack_samples[0]["packets"] *= fading
        return attack_samples

    def windows(self) -> Records:
        fields = np.dtype([(name, np.float16) for name in FEATURE_NAMES])
        return np.stack(self._windows).view(fields)[..., 0]

    def _trim(self) -> None:
        if len(self._attack_samples) > _MOST_PARTS:
            self.attack_samples()
        for counter in self._rankings():
            if len(counter) > _MOST_KEPT:
                for key, _ in counter.most_common()[_MOST_KEPT // 2 :]:
                    del counter[key]

    def main_source(self) -> Prefix | None:
        """The source of most of the packets, if there is one."""
        ((source, packets),) = self._sources.most_common(1)
        return prefix_of(*source) if packets > self._vectors.total() / 2 else None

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
        return [
            vector
            for at, vector in enumerate(shares)
            if vector.share >= tuning.MIN_VECTOR_SHARE or not at
        ]

    def _is_slow(self) -> bool:
        """A flood that stalls its server leaves connections open too, but keeps making more."""
        seconds = max((self.end_ns - self.start_ns) / NANOSECONDS, tuning.OPENING_SECONDS)
        return (
            self._held_less_ended > 0
            and self.volume.connections / seconds < tuning.FLOOD_CONNECTIONS_PER_SECOND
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
            top_sources=self._top(self._sources, lambda source: text_of(prefix_of(*source))),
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
