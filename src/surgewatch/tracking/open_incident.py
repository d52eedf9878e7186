"""The sum of the verdicts on one attack, in bounded memory."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, prefix_of, text_of
from surgewatch.core.clients import Clients, Usage
from surgewatch.core.evidence import AttackSamples, thinned
from surgewatch.core.forensics import Forensics
from surgewatch.core.heavy_hitters import Ranking
from surgewatch.core.incident import (
    Incident,
    Reason,
    Share,
    Vector,
    moment,
    severity_of,
)
from surgewatch.core.jit import joined
from surgewatch.core.thresholds import Trigger
from surgewatch.core.timeline import BYTES
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import NETWORK, AttackTraffic, WindowVerdict, enclosing
from surgewatch.tracking.attacked_hosts import AttackedHosts
from surgewatch.tracking.figures import against_baseline, rankings_of, sources_seen
from surgewatch.tracking.peaks import Peak, peak_of
from surgewatch.tracking.ranges import ranges_of, start_margin_seconds
from surgewatch.tracking.vectors import VectorShares, with_unlisted_reflection
from surgewatch.tracking.volume import Volume

_MOST_SAMPLE_SETS = 4
_MOST_WINDOWS = 6
_PEAK_REVIEW_NS = 600 * NANOSECONDS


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
        self.is_outbound = first.is_outside
        self.watched_seconds = attack.baseline_seconds
        """Before the attack."""
        self.blind_ns = 0
        """The last time when the attack could have gone on unseen, as a feed was lost."""
        self.usage: Usage | None = None
        self.is_service_down = False
        """At some time in the attack, the target stopped answering most of its clients."""
        self.thresholds: set[Trigger] = set()
        """Those that its traffic has been above."""
        self.reasons: list[Reason] = []
        self.explained_log_odds = 0.0
        """Of the window that the reasons were given for."""
        self.hosts = AttackedHosts()
        self.volume = Volume()
        self.next_record_ns = 0
        """How long a router may take to report again, going by its longest record."""
        self.windows: list[NDArray[np.float16]] = []
        """A few of the model's inputs, for `adapt`."""
        self._earlier_peaks: list[Peak] = []
        """The highest so far, noted now and then, as a long attack's timeline grows coarse."""
        self._reviewed_ns = first.closed_ns
        self._offset_ns = 0
        self._vectors = VectorShares()
        self._attack_samples: list[AttackSamples] = []
        self._verdicts = 0
        self._log_odds_sum = self._score = self._highest_score = 0.0
        self._by_interface: Counter[int] = Counter()
        self._highest_window_pps = 0.0

    def add(
        self, verdict: WindowVerdict, attack: AttackTraffic, hosts: list[Prefix], offset_ns: int
    ) -> None:
        if verdict.closed_ns - self._reviewed_ns > _PEAK_REVIEW_NS:
            self._earlier_peaks = [self._peak(self.volume.forensics())]
            self._reviewed_ns = verdict.closed_ns
        self._extend(attack.start_ns, attack.end_ns, verdict.closed_ns)
        self._keep_if_clearer(attack, verdict.log_odds)
        self.volume.add(verdict.level, attack)
        for part in attack.forensics.values():
            longest = float(part.by_class["longest_record_seconds"].max())
            seconds = min(longest, tuning.LONGEST_ACTIVE_TIMEOUT_SECONDS)
            self.next_record_ns = max(self.next_record_ns, round(seconds * NANOSECONDS))
        self._offset_ns = self._offset_ns if self._verdicts else offset_ns
        self.is_sampled |= attack.is_sampled
        self.has_aggregates |= attack.has_aggregates
        self._highest_window_pps = max(self._highest_window_pps, attack.pps)
        self.hosts.add(verdict, attack, hosts)
        self._vectors.add(attack)
        self._keep_attack_samples([attack.attack_samples])
        self._verdicts += 1
        self._log_odds_sum += verdict.log_odds
        self._score = max(self._score + verdict.log_odds - tuning.DRIFT_LOG_ODDS, 0)
        self._highest_score = max(self._highest_score, self._score)
        self.thresholds |= {verdict.threshold} if verdict.threshold else set()
        if self.is_outbound:
            self._by_interface.update(attack.samples["flow"]["inside_interface"].tolist())
        # The first, the second, the fourth and so on, to cover the attack's course.
        if self._verdicts.bit_count() == 1 and len(self.windows) < _MOST_WINDOWS:
            self.windows.append(attack.features.astype(np.float16))

    def absorb(self, other: OpenIncident) -> None:
        self._extend(other.start_ns, other.end_ns, other.last_verdict_ns)
        self._keep_if_clearer(other.clearest, other.clearest_log_odds)
        if other.id:
            self.detected_ns = min(self.detected_ns, other.detected_ns)
        self.volume.absorb(other.volume)
        self._earlier_peaks += other._earlier_peaks
        self.next_record_ns = max(self.next_record_ns, other.next_record_ns)
        self.is_sampled |= other.is_sampled
        self.has_aggregates |= other.has_aggregates
        self._highest_window_pps = max(self._highest_window_pps, other._highest_window_pps)
        self.hosts.absorb(other.hosts)
        self._vectors.absorb(other._vectors)
        self._keep_attack_samples(other._attack_samples)
        self._verdicts += other._verdicts
        self._log_odds_sum += other._log_odds_sum
        self._highest_score = max(self._highest_score, other._highest_score)
        self.thresholds |= other.thresholds
        self._by_interface += other._by_interface

    def _extend(self, start_ns: int, end_ns: int, verdict_ns: int) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)
        self.last_verdict_ns = max(self.last_verdict_ns, verdict_ns)

    def _keep_if_clearer(self, attack: AttackTraffic, log_odds: float) -> None:
        if log_odds > self.clearest_log_odds:
            self.clearest, self.clearest_log_odds = attack, log_odds

    def _keep_attack_samples(self, more: list[AttackSamples]) -> None:
        self._attack_samples += more
        if len(self._attack_samples) > _MOST_SAMPLE_SETS:
            self._thin_attack_samples()

    def _thin_attack_samples(self) -> None:
        self._attack_samples = [
            thinned(joined(self._attack_samples), tuning.ATTACK_SAMPLES_PER_INCIDENT)
        ]

    def take_attack_samples(self, fading: float) -> AttackSamples:
        """From now on, these count for `fading` beside later ones."""
        self._thin_attack_samples()
        samples = self._attack_samples[0].copy()
        self._attack_samples[0]["packets"] *= fading
        return samples

    def look_after_clients(self, clients: Clients, start_second: int, now: int) -> None:
        self.usage = self.usage or Usage.at(start_second, clients, start_second)
        self.is_service_down |= bool(self.usage.fallen(clients, now))

    def assign_id(self) -> None:
        self.id = hashlib.sha256(f"{self.target} {self.start_ns}".encode()).hexdigest()[:12]

    @property
    def is_estimated(self) -> bool:
        return self.is_sampled or self.has_aggregates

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

    @property
    def trigger(self) -> Trigger:
        """A threshold, unless the model is sure of an attack too."""
        if not self.thresholds or self._highest_score >= tuning.ALARM_SCORE:
            return "model"
        return "surge" if "surge" in self.thresholds else "limit"

    def _origin(self, top_sources: list[Share], interface_names: Sequence[str]) -> str | None:
        if not self.is_outbound:
            return None
        ((number, _),) = self._by_interface.most_common(1)
        return (
            interface_names[number - 1]
            if number
            else next((each.value for each in top_sources), None)
        )

    def main_source(self) -> Prefix | None:
        """The source of most of the packets, if there is one."""
        forensics = self.volume.forensics()
        for high, low, packets in forensics.heavy_hitters.top(1)[Ranking.SOURCE]:
            if packets > forensics.packets / 2:
                return prefix_of(high, low)
        return None

    def _peak(self, forensics: Forensics) -> Peak:
        peak = peak_of(forensics, self.seconds)
        exact = [each for each in self._earlier_peaks if each.is_exact]
        return max([peak, *exact], key=lambda each: each.pps)

    def as_incident(self, interface_names: Sequence[str] = ()) -> Incident:
        forensics = self.volume.forensics()
        peak, rankings = self._peak(forensics), rankings_of(forensics)
        sources = sources_seen(forensics)
        return Incident(
            id=self.id,
            target=text_of(self.target),
            start=moment(self.start_ns),
            end=moment(self.end_ns),
            detected_at=moment(self.detected_ns),
            severity=severity_of(peak.pps, peak.bps, self.is_service_down),
            service_down=self.is_service_down,
            confidence=min(
                round(1 / (1 + math.exp(-self._log_odds_sum / self._verdicts)), 4), 0.9999
            ),
            packets=round(forensics.packets),
            bytes=round(forensics.timeline.steps[:, BYTES].sum()),
            peak_pps=round(peak.pps),
            peak_bps=round(peak.bps),
            peak_seconds=round(peak.interval_seconds, 6),
            sources=sources,
            estimated=self.is_estimated,
            ranges=ranges_of(forensics, peak),
            start_margin_seconds=start_margin_seconds(forensics),
            vectors=with_unlisted_reflection(self.vectors(), rankings, sources, forensics.observed),
            top_sources=rankings[Ranking.SOURCE],
            top_source_prefixes=rankings[Ranking.SOURCE_PREFIX],
            top_source_ports=rankings[Ranking.SOURCE_PORT],
            top_destination_ports=rankings[Ranking.DESTINATION_PORT],
            reasons=self.reasons,
            trigger=self.trigger,
            direction="outbound" if self.is_outbound else "inbound",
            origin=self._origin(rankings[Ranking.SOURCE], interface_names),
            against_normal=against_baseline(forensics, peak, self.hosts.baseline_pps()),
            timeline=forensics.timeline.points(-self._offset_ns, peak.seconds * self.is_estimated),
        )
