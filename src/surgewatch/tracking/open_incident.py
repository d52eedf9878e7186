"""The sum of the verdicts on one attack, in bounded memory."""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, text_of
from surgewatch.core.evidence import ATTACK_SAMPLE, AttackSamples, thinned
from surgewatch.core.incident import (
    BaselineComparison,
    Incident,
    Reason,
    Vector,
    moment,
    severity_of,
)
from surgewatch.core.traffic_class import CLASS_TITLES
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import NETWORK, AttackTraffic, WindowVerdict, enclosing
from surgewatch.tracking.attacked_hosts import AttackedHosts
from surgewatch.tracking.rankings import Rankings
from surgewatch.tracking.vectors import VectorShares
from surgewatch.tracking.volume import Volume

_MOST_SAMPLE_SETS = 4
_MOST_WINDOWS = 6
_COMPARISONS_SHOWN = 4


class OpenIncident:
    """It has no ID while its target is only a suspect."""

    def __init__(self, first: WindowVerdict, attack: AttackTraffic) -> None:
        self.id = ""
        self.target: Prefix = first.target
        self.network = enclosing(first.target, NETWORK)
        """No incident grows wider than this."""
        self.start_ns, self.end_ns = attack.start_ns, attack.end_ns
        self.detected_ns = 0
        """This and the two above are by the input's own times."""
        self.last_verdict_ns = self.last_strong_ns = first.closed_ns
        """By the detector's time. A strong verdict is one of more than a trickle."""
        self.is_sampled = self.has_aggregates = False
        self.clearest, self.clearest_log_odds = attack, first.log_odds
        self.reasons: list[Reason] = []
        self.explained_log_odds = 0.0
        """Of the window that the reasons were given for."""
        self.hosts = AttackedHosts()
        self.rankings = Rankings()
        self.windows: list[NDArray[np.float16]] = []
        """A few of the model's inputs, for `adapt`."""
        # By the level of the target, since a quiet host's packets are in its prefix's windows too.
        self._volumes: dict[int, Volume] = {}
        self._vectors = VectorShares()
        self._attack_samples: list[AttackSamples] = []
        self._verdicts = 0
        self._highest_window_pps = 0.0

    def add(
        self, verdict: WindowVerdict, attack: AttackTraffic, hosts: list[Prefix], offset_ns: int
    ) -> None:
        self._extend(attack.start_ns, attack.end_ns, verdict.closed_ns)
        self._keep_if_clearer(attack, verdict.log_odds)
        self._volume_at(verdict.level, attack.start_ns + offset_ns).add(attack, offset_ns)
        self.is_sampled |= attack.is_sampled
        self.has_aggregates |= attack.has_aggregates
        self._highest_window_pps = max(self._highest_window_pps, attack.pps)
        self.hosts.add(verdict, attack, hosts)
        self.rankings.add(attack)
        self._vectors.add(attack)
        self._keep_attack_samples([attack.attack_samples])
        self._verdicts += 1
        # The first, the second, the fourth and so on, to cover the attack's course.
        if self._verdicts.bit_count() == 1 and len(self.windows) < _MOST_WINDOWS:
            self.windows.append(attack.features.astype(np.float16))

    def absorb(self, other: "OpenIncident") -> None:
        self._extend(other.start_ns, other.end_ns, other.last_verdict_ns)
        self._keep_if_clearer(other.clearest, other.clearest_log_odds)
        if other.id:
            self.detected_ns = min(self.detected_ns, other.detected_ns)
        for level, volume in other._volumes.items():
            self._volume_at(level, volume.origin_ns).absorb(volume)
        self.is_sampled |= other.is_sampled
        self.has_aggregates |= other.has_aggregates
        self._highest_window_pps = max(self._highest_window_pps, other._highest_window_pps)
        self.hosts.absorb(other.hosts)
        self.rankings.absorb(other.rankings)
        self._vectors.absorb(other._vectors)
        self._keep_attack_samples(other._attack_samples)

    def _extend(self, start_ns: int, end_ns: int, verdict_ns: int) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)
        self.last_verdict_ns = max(self.last_verdict_ns, verdict_ns)

    def _keep_if_clearer(self, attack: AttackTraffic, log_odds: float) -> None:
        if log_odds > self.clearest_log_odds:
            self.clearest, self.clearest_log_odds = attack, log_odds

    def _volume_at(self, level: int, origin_ns: int) -> Volume:
        if level not in self._volumes:
            self._volumes[level] = Volume(origin_ns)
        return self._volumes[level]

    def _keep_attack_samples(self, more: list[AttackSamples]) -> None:
        self._attack_samples += more
        if len(self._attack_samples) > _MOST_SAMPLE_SETS:
            self._thin_attack_samples()

    def _thin_attack_samples(self) -> None:
        # As bytes, since NumPy joins record arrays field by field, many times more slowly.
        joined = np.frombuffer(bytearray().join(map(bytes, self._attack_samples)), ATTACK_SAMPLE)
        self._attack_samples = [thinned(joined, tuning.ATTACK_SAMPLES_PER_INCIDENT)]

    def take_attack_samples(self, fading: float) -> AttackSamples:
        """From now on, these count for `fading` beside later ones."""
        self._thin_attack_samples()
        samples = self._attack_samples[0].copy()
        self._attack_samples[0]["packets"] *= fading
        return samples

    def assign_id(self) -> None:
        self.id = hashlib.sha256(f"{self.target} {self.start_ns}".encode()).hexdigest()[:12]

    @property
    def is_estimated(self) -> bool:
        return self.is_sampled or self.has_aggregates

    @property
    def volume(self) -> Volume:
        """From the level that saw most, so that nothing counts twice."""
        return max(self._volumes.values(), key=lambda volume: volume.packets)

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / NANOSECONDS

    @property
    def mean_pps(self) -> float:
        return self.volume.packets / max(self.seconds, 1)

    @property
    def highest_pps(self) -> float:
        """Known from the first window on, unlike the peak over a whole second."""
        return max(self._highest_window_pps, self.mean_pps)

    def vectors(self) -> list[Vector]:
        seconds = max(self.seconds, tuning.OPENING_SECONDS)
        return self._vectors.vectors(self.volume.connections / seconds)

    def as_incident(self, observed_ns: int) -> Incident:
        """`observed_ns` is the length of the whole input so far."""
        volume = self.volume
        seconds = max(observed_ns / NANOSECONDS, self.seconds, tuning.SHORTEST_WINDOW_SECONDS)
        pps, byte_rate = volume.peak_second() / min(seconds, 1)
        return Incident(
            id=self.id,
            target=text_of(self.target),
            start=moment(self.start_ns),
            end=moment(self.end_ns),
            detected_at=moment(self.detected_ns),
            severity=severity_of(pps, 8 * byte_rate),
            confidence=min(round(1 / (1 + math.exp(-self.clearest_log_odds)), 4), 0.9999),
            packets=round(volume.packets),
            bytes=round(volume.ip_bytes),
            peak_pps=round(pps),
            peak_bps=round(8 * byte_rate),
            sources=max(round(volume.sources), self.rankings.sampled_sources),
            estimated=self.is_estimated,
            vectors=self.vectors(),
            top_sources=self.rankings.top_sources(),
            top_source_ports=self.rankings.top_source_ports(),
            top_destination_ports=self.rankings.top_destination_ports(),
            reasons=self.reasons,
            against_normal=_against_baseline(self.clearest),
            timeline=volume.timeline.points(),
        )


def _against_baseline(attack: AttackTraffic) -> list[BaselineComparison]:
    """The traffic classes that have risen most."""
    baseline = attack.baseline_pps
    comparisons = [
        BaselineComparison(
            title,
            round(float(attack.class_pps[traffic_class]), 1),
            None if baseline is None else round(float(baseline[traffic_class]), 1),
        )
        for traffic_class, title in CLASS_TITLES.items()
        if attack.class_pps[traffic_class]
    ]
    comparisons.sort(key=lambda each: (each.normal_pps or 0) - each.pps)
    return comparisons[:_COMPARISONS_SHOWN]
