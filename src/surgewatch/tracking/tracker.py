"""Verdicts over time become incidents."""

from collections import defaultdict
from dataclasses import dataclass, replace

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, contains
from surgewatch.core.incident import VectorName
from surgewatch.tracking.attribution import WindowVerdict
from surgewatch.tracking.carpets import carpets, neighbourhood
from surgewatch.tracking.open_incident import OpenIncident

_BACKSCATTER = (VectorName.SYNACK_FLOOD, VectorName.RST_FLOOD, VectorName.ICMP_FLOOD)


@dataclass
class Suspect:
    open_incident: OpenIncident
    evidence: float = 0


@dataclass(frozen=True)
class Change:
    """An incident that began or grew, and the earlier ones that it took in."""

    open_incident: OpenIncident
    is_new: bool
    absorbed: tuple[str, ...] = ()


class Tracker:
    def __init__(self) -> None:
        self._suspects: dict[Prefix, Suspect] = {}
        self._open: defaultdict[Prefix, list[OpenIncident]] = defaultdict(list)
        """By neighbourhood."""

    def add(self, verdicts: list[WindowVerdict], origin_ns: int) -> list[Change]:
        grown: dict[int, OpenIncident] = {}
        alarms = []
        for verdict in verdicts:
            if open_incident := self._covering(verdict.target):
                if (
                    verdict.target == open_incident.target
                    and verdict.packets.sum() < open_incident.mean_pps * tuning.TRICKLE_SHARE
                ):
                    continue
                if suspect := self._suspects.pop(verdict.target, None):
                    open_incident.absorb(suspect.open_incident)
                open_incident.add(verdict, origin_ns)
                grown[id(open_incident)] = open_incident
            elif open_incident := self._suspect(verdict, origin_ns):
                alarms.append(open_incident)
        changes = [Change(open_incident, is_new=False) for open_incident in grown.values()]
        raised = self._raise(alarms)
        absorbed = {name for change in raised for name in change.absorbed}
        return [change for change in changes if change.open_incident.id not in absorbed] + raised

    def conclude(self, since_ns: int) -> list[Change]:
        """The input has ended, so evidence cannot add up: likely suspects must do."""
        likely = [
            suspect.open_incident
            for suspect in self._suspects.values()
            if suspect.evidence >= tuning.FINAL_ALARM_SCORE
            and suspect.open_incident.volume.packets >= tuning.FINAL_ALARM_PACKETS
            and suspect.open_incident.mean_pps >= tuning.MIN_PPS
            and suspect.open_incident.last_finding_ns >= since_ns
        ]
        self._suspects.clear()
        return self._raise(likely)

    def lower_score(self, target: Prefix, log_odds: float) -> None:
        if suspect := self._suspects.get(target):
            suspect.evidence += log_odds - tuning.DRIFT_LOG_ODDS
            if suspect.evidence <= 0:
                del self._suspects[target]

    def _covering(self, target: Prefix) -> OpenIncident | None:
        nearby = self._open.get(neighbourhood(target), [])
        return next(
            (open_incident for open_incident in nearby if contains(open_incident.target, target)),
            None,
        )

    def _suspect(self, verdict: WindowVerdict, origin_ns: int) -> OpenIncident | None:
        suspect = self._suspects.setdefault(verdict.target, Suspect(OpenIncident(verdict)))
        suspect.open_incident.add(verdict, origin_ns)
        suspect.open_incident.detected_ns = verdict.now_ns
        suspect.evidence = max(suspect.evidence + _evidence_in(verdict), 0)
        if (
            suspect.evidence < tuning.ALARM_SCORE
            or suspect.open_incident.volume.packets < tuning.ALARM_PACKETS
        ):
            return None

        return self._suspects.pop(verdict.target).open_incident

    def _raise(self, alarms: list[OpenIncident]) -> list[Change]:
        touched = {}
        for open_incident in sorted(
            alarms, key=lambda open_incident: -open_incident.volume.packets
        ):
            if not self._victim_behind(open_incident):
                area = neighbourhood(open_incident.target)
                touched[area] = self._open[area]
                touched[area].append(open_incident)
        changes = [change for nearby in touched.values() for change in self._gather(nearby)]
        return (
            self._without_echoes(changes)
            if any(open_incident.estimated for open_incident in alarms)
            else changes
        )

    def _without_echoes(self, changes: list[Change]) -> list[Change]:
        """A router may export a victim's replies before the attack that caused them."""
        by_tally = {change.open_incident.id: change for change in changes}
        for echo in [open_incident for nearby in self._open.values() for open_incident in nearby]:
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

    def _victim_behind(self, open_incident: OpenIncident) -> OpenIncident | None:
        """A victim's replies make no victims of the addresses that they go to."""
        source = open_incident.main_source()
        victim = self._covering(source) if source else None
        return victim if victim and open_incident.vectors()[0].name in _BACKSCATTER else None

    def _close(self, open_incident: OpenIncident) -> None:
        area = neighbourhood(open_incident.target)
        self._open[area].remove(open_incident)
        if not self._open[area]:
            del self._open[area]

    def _gather(self, nearby: list[OpenIncident]) -> list[Change]:
        """Join a neighbourhood's incidents into one for a prefix, where it is carpet-bombed."""
        changes = []
        for prefix in carpets([open_incident.target for open_incident in nearby]):
            parts = [
                open_incident for open_incident in nearby if contains(prefix, open_incident.target)
            ]
            whole, *others = sorted(
                parts, key=lambda open_incident: (not open_incident.id, open_incident.start_ns)
            )
            for other in others:
                whole.absorb(other)
            whole.target = prefix
            nearby[:] = [
                whole,
                *(
                    open_incident
                    for open_incident in nearby
                    if not contains(prefix, open_incident.target)
                ),
            ]
            changes.append(
                Change(whole, not whole.id, tuple(other.id for other in others if other.id))
            )
        changes += [
            Change(open_incident, True)
            for open_incident in nearby[len(changes) :]
            if not open_incident.id
        ]
        for change in changes:
            if change.is_new:
                change.open_incident.name()
        return changes

    def expire(self, now_ns: int | None) -> list[OpenIncident]:
        """The incidents that are over by `now_ns`, or all of them if it is None."""
        suspects = [suspect.open_incident for suspect in self._suspects.values()]
        for open_incident in _expired(suspects, now_ns, tuning.SUSPECT_TIMEOUT_NS):
            del self._suspects[open_incident.target]
        ended = _expired(
            [open_incident for nearby in self._open.values() for open_incident in nearby],
            now_ns,
            tuning.PAUSE_NS,
        )
        for open_incident in ended:
            self._close(open_incident)
        return ended


def _evidence_in(verdict: WindowVerdict) -> float:
    """A router's burst can hold several windows' worth, and its next may be a minute away."""
    windows = min(
        verdict.span / tuning.BURST_WINDOW_SECONDS,
        verdict.new_sources / tuning.BURST_WINDOW_SOURCES,
    )
    windows = min(max(windows, 1), tuning.MAX_BURST_WINDOWS) if verdict.is_merged else 1
    return windows * (verdict.log_odds - tuning.DRIFT_LOG_ODDS)


def _expired(
    open_incidents: list[OpenIncident], now_ns: int | None, pause_ns: int
) -> list[OpenIncident]:
    """Those that have been silent for too long, and the slowest if too many remain."""
    over: list[OpenIncident] = []
    alive: list[OpenIncident] = []
    for open_incident in open_incidents:
        limit = tuning.SAMPLED_PAUSE_NS if open_incident.estimated else pause_ns
        limit = tuning.RECORDS_PAUSE_NS if open_incident.clearest.is_merged else limit
        is_over = now_ns is None or abs(now_ns - open_incident.last_finding_ns) > limit
        (over if is_over else alive).append(open_incident)
    if len(alive) > tuning.MAX_OPEN_INCIDENTS:
        over += sorted(alive, key=lambda open_incident: -open_incident.mean_pps)[
            tuning.MAX_OPEN_INCIDENTS :
        ]
    return sorted(over, key=lambda open_incident: open_incident.start_ns)
