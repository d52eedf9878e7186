"""Verdicts over time become incidents."""

from collections import defaultdict
from dataclasses import dataclass, replace

from surgewatch.detection.attribution import Finding
from surgewatch.detection.carpets import carpets, neighbourhood
from surgewatch.detection.tally import Tally
from surgewatch.detection.windows import MIN_PPS
from surgewatch.packets.addresses import Network, contains
from surgewatch.packets.container import NANOSECONDS
from surgewatch.records.incident import VectorName

# Evidence is a cumulative sum of log-odds (Page's CUSUM): one clear window raises the alarm, and
# doubtful ones must follow each other.
ALARM_EVIDENCE = 5.0
DOUBT = 1.5
_MIN_PACKETS = 80
_LAST_EVIDENCE, _LAST_PACKETS = 1.0, 400
_WINDOW_SECONDS, _WINDOW_SOURCES, _MOST_WINDOWS = 4, 500, 3
_SUSPICION_NS = 20 * NANOSECONDS
# Pulses with shorter pauses are one incident. A window of sampled packets may take 16 s to fill,
# and a flow table may hold a record back for two minutes.
PAUSE_NS, _PAUSE_IF_SAMPLED_NS, LONGEST_PAUSE_NS = (each * NANOSECONDS for each in (30, 45, 125))
# What trickles in after a flood, as a share of its packets a second, does not prolong it.
_TRICKLE = 0.002
MAX_OPEN = 2048
_BACKSCATTER = (VectorName.SYNACK_FLOOD, VectorName.RST_FLOOD, VectorName.ICMP_FLOOD)


@dataclass
class Suspect:
    tally: Tally
    evidence: float = 0


@dataclass(frozen=True)
class Change:
    """An incident that began or grew, and the earlier ones that it took in."""

    tally: Tally
    is_new: bool
    absorbed: tuple[str, ...] = ()


class Incidents:
    def __init__(self) -> None:
        self._suspects: dict[Network, Suspect] = {}
        self._open: defaultdict[Network, list[Tally]] = defaultdict(list)
        """By neighbourhood."""

    def add(self, findings: list[Finding], origin_ns: int) -> list[Change]:
        grown: dict[int, Tally] = {}
        alarms = []
        for finding in findings:
            if tally := self._covering(finding.target):
                if (
                    finding.target == tally.target
                    and finding.packets.sum() < tally.mean_pps * _TRICKLE
                ):
                    continue
                if suspect := self._suspects.pop(finding.target, None):
                    tally.absorb(suspect.tally)
                tally.add(finding, origin_ns)
                grown[id(tally)] = tally
            elif tally := self._suspect(finding, origin_ns):
                alarms.append(tally)
        changes = [Change(tally, is_new=False) for tally in grown.values()]
        raised = self._raise(alarms)
        absorbed = {name for change in raised for name in change.absorbed}
        return [change for change in changes if change.tally.id not in absorbed] + raised

    def conclude(self, since_ns: int) -> list[Change]:
        """The input has ended, so evidence cannot add up: likely suspects must do."""
        likely = [
            suspect.tally
            for suspect in self._suspects.values()
            if suspect.evidence >= _LAST_EVIDENCE
            and suspect.tally.volume.packets >= _LAST_PACKETS
            and suspect.tally.mean_pps >= MIN_PPS
            and suspect.tally.last_finding_ns >= since_ns
        ]
        self._suspects.clear()
        return self._raise(likely)

    def acquit(self, target: Network, log_odds: float) -> None:
        if suspect := self._suspects.get(target):
            suspect.evidence += log_odds - DOUBT
            if suspect.evidence <= 0:
                del self._suspects[target]

    def _covering(self, target: Network) -> Tally | None:
        nearby = self._open.get(neighbourhood(target), [])
        return next((tally for tally in nearby if contains(tally.target, target)), None)

    def _suspect(self, finding: Finding, origin_ns: int) -> Tally | None:
        suspect = self._suspects.setdefault(finding.target, Suspect(Tally(finding)))
        suspect.tally.add(finding, origin_ns)
        suspect.tally.detected_ns = finding.now_ns
        suspect.evidence = max(suspect.evidence + _evidence_in(finding), 0)
        if suspect.evidence < ALARM_EVIDENCE or suspect.tally.volume.packets < _MIN_PACKETS:
            return None

        return self._suspects.pop(finding.target).tally

    def _raise(self, alarms: list[Tally]) -> list[Change]:
        touched = {}
        for tally in sorted(alarms, key=lambda tally: -tally.volume.packets):
            if not self._victim_behind(tally):
                area = neighbourhood(tally.target)
                touched[area] = self._open[area]
                touched[area].append(tally)
        changes = [change for nearby in touched.values() for change in self._gather(nearby)]
        return (
            self._without_echoes(changes) if any(tally.estimated for tally in alarms) else changes
        )

    def _without_echoes(self, changes: list[Change]) -> list[Change]:
        """A router may export a victim's replies before the attack that caused them."""
        by_tally = {change.tally.id: change for change in changes}
        for echo in [tally for nearby in self._open.values() for tally in nearby]:
            victim = self._victim_behind(echo)
            if victim and victim.id in by_tally and victim is not echo:
                self._close(echo)
                own = by_tally.pop(echo.id, Change(echo, is_new=False))
                change = by_tally[victim.id]
                known = () if own.is_new else (echo.id,)
                by_tally[victim.id] = replace(
                    change, absorbed=change.absorbed + own.absorbed + known
                )
        return list(by_tally.values())

    def _victim_behind(self, tally: Tally) -> Tally | None:
        """A victim's replies make no victims of the addresses that they go to."""
        source = tally.main_source()
        victim = self._covering(source) if source else None
        return victim if victim and tally.vectors()[0].name in _BACKSCATTER else None

    def _close(self, tally: Tally) -> None:
        area = neighbourhood(tally.target)
        self._open[area].remove(tally)
        if not self._open[area]:
            del self._open[area]

    def _gather(self, nearby: list[Tally]) -> list[Change]:
        """Join a neighbourhood's incidents into one for a prefix, where it is carpet-bombed."""
        changes = []
        for prefix in carpets([tally.target for tally in nearby]):
            parts = [tally for tally in nearby if contains(prefix, tally.target)]
            whole, *others = sorted(parts, key=lambda tally: (not tally.id, tally.start_ns))
            for other in others:
                whole.absorb(other)
            whole.target = prefix
            nearby[:] = [whole, *(tally for tally in nearby if not contains(prefix, tally.target))]
            changes.append(
                Change(whole, not whole.id, tuple(other.id for other in others if other.id))
            )
        changes += [Change(tally, True) for tally in nearby[len(changes) :] if not tally.id]
        for change in changes:
            if change.is_new:
                change.tally.name()
        return changes

    def expire(self, now_ns: int | None) -> list[Tally]:
        """The incidents that are over by `now_ns`, or all of them if it is None."""
        suspects = [suspect.tally for suspect in self._suspects.values()]
        for tally in _expired(suspects, now_ns, _SUSPICION_NS):
            del self._suspects[tally.target]
        ended = _expired(
            [tally for nearby in self._open.values() for tally in nearby], now_ns, PAUSE_NS
        )
        for tally in ended:
            self._close(tally)
        return ended


def _evidence_in(finding: Finding) -> float:
    """A router's burst can hold several windows' worth, and its next may be a minute away."""
    windows = min(finding.span / _WINDOW_SECONDS, finding.new_sources / _WINDOW_SOURCES)
    windows = min(max(windows, 1), _MOST_WINDOWS) if finding.is_merged else 1
    return windows * (finding.log_odds - DOUBT)


def _expired(tallies: list[Tally], now_ns: int | None, pause_ns: int) -> list[Tally]:
    """Those that have been silent for too long, and the slowest if too many remain."""
    over: list[Tally] = []
    alive: list[Tally] = []
    for tally in tallies:
        limit = _PAUSE_IF_SAMPLED_NS if tally.estimated else pause_ns
        limit = LONGEST_PAUSE_NS if tally.clearest.is_merged else limit
        is_over = now_ns is None or abs(now_ns - tally.last_finding_ns) > limit
        (over if is_over else alive).append(tally)
    if len(alive) > MAX_OPEN:
        over += sorted(alive, key=lambda tally: -tally.mean_pps)[MAX_OPEN:]
    return sorted(over, key=lambda tally: tally.start_ns)
