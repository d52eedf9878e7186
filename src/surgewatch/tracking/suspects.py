"""Targets with suspect windows, and when those are enough for an alarm.

A suspect's score is a cumulative sum of log-odds (Page's CUSUM): one clear window raises the alarm,
and doubtful ones must follow each other.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST, NETWORK, SUBNET, AttackTraffic, WindowVerdict, enclosing
from surgewatch.tracking.carpets import narrowest
from surgewatch.tracking.open_incident import OpenIncident


@dataclass
class _Suspect:
    incident: OpenIncident
    level: int
    subnet: Prefix
    first_verdict_ns: int
    score: float = 0


class Suspects:
    def __init__(self, has_own_verdict: Callable[[Prefix], bool]) -> None:
        self._has_own_verdict = has_own_verdict
        self._by_target: dict[Prefix, _Suspect] = {}
        self.too_thin = 0
        """Those that looked attacked, and were dropped for having too few samples."""

    def __len__(self) -> int:
        return len(self._by_target)

    def __contains__(self, target: Prefix) -> bool:
        return target in self._by_target

    def raise_score(self, verdict: WindowVerdict, attack: AttackTraffic) -> OpenIncident:
        """Returns the sum that the verdict is to be added to."""
        if verdict.target not in self._by_target:
            incident = OpenIncident(verdict, attack)
            subnet = enclosing(verdict.target, SUBNET)
            self._by_target[verdict.target] = _Suspect(
                incident, verdict.level, subnet, verdict.closed_ns
            )
        suspect = self._by_target[verdict.target]
        suspect.score = max(suspect.score + _windows_in(attack) * _score_of(verdict), 0)
        return suspect.incident

    def lower_score(self, verdict: WindowVerdict) -> None:
        if suspect := self._by_target.get(verdict.target):
            suspect.score += _score_of(verdict)
            if suspect.score <= 0:
                del self._by_target[verdict.target]

    def take(self, target: Prefix) -> OpenIncident | None:
        suspect = self._by_target.pop(target, None)
        return suspect.incident if suspect else None

    def expire(self, now_ns: float) -> None:
        for target, suspect in list(self._by_target.items()):
            longest_ns = tuning.SUSPECT_TIMEOUT_NS + suspect.incident.next_record_ns
            if now_ns - suspect.incident.last_verdict_ns > longest_ns:
                self.too_thin += suspect.level == HOST and _lacks_samples(suspect)
                del self._by_target[target]
        if len(self._by_target) > tuning.MAX_SUSPECTS:
            ranked = sorted(self._by_target.items(), key=lambda item: -item[1].score)
            self._by_target = dict(ranked[: tuning.MAX_SUSPECTS])

    def take_alarms(self, now_ns: int, is_last: bool) -> list[OpenIncident]:
        """`is_last` if the input has ended, so that no more windows can add up."""
        alarms = {}
        likely = Counter(each.subnet for each in self._by_target.values() if _is_likely(each))
        for target, suspect in self._by_target.items():
            is_cut_short = is_last and now_ns - suspect.incident.last_verdict_ns <= tuning.TICK_NS
            is_cut_short = is_cut_short and _has_enough_samples(suspect.incident)
            is_confirmed = is_cut_short or likely[suspect.subnet] >= tuning.NEIGHBOURING_SUSPECTS
            if not (_is_clear(suspect) or (is_confirmed and _is_likely(suspect))):
                continue
            if narrowed := self._attacked_part(suspect, now_ns, is_last):
                suspect.incident.target = narrowed
                alarms[target] = suspect.incident
        for target in alarms:
            del self._by_target[target]
        return list(alarms.values())

    def _attacked_part(self, suspect: _Suspect, now_ns: int, is_last: bool) -> Prefix | None:
        """None for a prefix whose attack may yet turn out to be on a few hosts of it."""
        if suspect.level == HOST:
            return suspect.incident.target
        hosts = [each for each in suspect.incident.hosts.quiet if not self._has_own_verdict(each)]
        waited_seconds = (now_ns - suspect.first_verdict_ns) / NANOSECONDS
        has_waited = is_last or waited_seconds > tuning.LONGEST_WINDOW_SECONDS
        needed = tuning.SPREAD_HOSTS if has_waited else tuning.PLAIN_SPREAD_HOSTS
        return narrowest(hosts) if len(hosts) >= needed[suspect.level] else None


def _score_of(verdict: WindowVerdict) -> float:
    score = verdict.log_odds - tuning.DRIFT_LOG_ODDS
    if verdict.level == NETWORK:
        return tuning.SLICE_WEIGHT * min(score, tuning.ALARM_SCORE)
    return score


def _windows_in(attack: AttackTraffic) -> float:
    """A router's burst can hold several windows' worth, and its next may be a minute away."""
    by_time = attack.window_seconds / tuning.BURST_WINDOW_SECONDS
    by_sources = attack.new_sources / tuning.BURST_WINDOW_SOURCES
    as_burst = min(by_time, by_sources) * attack.has_aggregates
    as_heavy = min(attack.pps / tuning.HEAVY_WINDOW_PPS, attack.observed / tuning.ALARM_SAMPLES)
    return min(max(as_burst, as_heavy, 1), tuning.MAX_WINDOW_WEIGHT)


def _has_enough_samples(incident: OpenIncident) -> bool:
    observed, pps = incident.volume.observed, incident.highest_pps
    is_dense = pps * observed >= tuning.ALARM_SAMPLES_PER_SECOND * incident.volume.packets
    return observed >= tuning.ALARM_SAMPLES and is_dense and pps >= tuning.MIN_PPS


def _is_clear(suspect: _Suspect) -> bool:
    if suspect.incident.thresholds:
        return True
    return suspect.score >= tuning.ALARM_SCORE and _has_enough_samples(suspect.incident)


def _lacks_samples(suspect: _Suspect) -> bool:
    return (
        suspect.score >= tuning.ALARM_SCORE
        and suspect.incident.volume.packets >= tuning.LIKELY_PACKETS
    )


def _is_likely(suspect: _Suspect) -> bool:
    incident = suspect.incident
    return (
        suspect.score >= tuning.LIKELY_SCORE
        and incident.volume.packets >= tuning.LIKELY_PACKETS
        and incident.mean_pps >= tuning.MIN_PPS
    )
