"""The open incidents: which verdict adds to which, and when one starts, merges and ends."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, contains
from surgewatch.core.verdict import HOST, NETWORK, SUBNET, AttackTraffic, WindowVerdict, enclosing
from surgewatch.tracking import backscatter, carpets
from surgewatch.tracking.attacked_hosts import destinations_of, main_classes
from surgewatch.tracking.open_incident import OpenIncident
from surgewatch.tracking.suspects import Suspects


@dataclass(frozen=True)
class Change:
    kind: Literal["start", "update", "end"]
    incident: OpenIncident
    absorbed: tuple[str, ...] = ()
    """The IDs of earlier incidents that it has taken in."""


def pause_ns(is_estimated: bool, next_record_ns: int) -> int:
    """How long an attack may be silent before its incident ends."""
    return tuning.PAUSE_NS + max(tuning.EXPORT_DELAY_NS, next_record_ns) * is_estimated


def may_be_hidden(last_seen_ns: float, lost_ns: list[int]) -> bool:
    """Whether one of the feeds that were last heard at those times fell silent with the attack."""
    return any(abs(heard_ns - last_seen_ns) < tuning.PAUSE_NS for heard_ns in lost_ns)


class Tracker:
    def __init__(self) -> None:
        self._suspects = Suspects(self._has_own_verdict)
        self._open: dict[Prefix, OpenIncident] = {}
        self._prefix_incidents: defaultdict[Prefix, list[OpenIncident]] = defaultdict(list)
        """The incidents on prefixes, by their network."""
        self._as_group: dict[OpenIncident, carpets.Group] = {}
        """How each carpet stands, worked out at most once a tick."""
        self._superseded: list[Change] = []
        self._now_ns = 0

    def tick(self, now_ns: int, verdicts: list[WindowVerdict], offset_ns: int = 0) -> list[Change]:
        """`offset_ns` is the detector's time less the input's."""
        if not (verdicts or self._open or self._suspects):
            return []
        ended = self._end(self._expired(now_ns))
        self._suspects.expire(now_ns)
        self._as_group.clear()
        self._now_ns = now_ns
        changes: dict[OpenIncident, Change] = {}
        # Hosts come first, since they explain what their prefixes have seen of them.
        for verdict in sorted(verdicts, key=_in_order):
            if verdict.attack is None:
                self._suspects.lower_score(verdict)
            elif incident := self._add(verdict, verdict.attack, offset_ns):
                changes[incident] = Change("update", incident)
        ended, self._superseded = ended + self._superseded, []
        alarms = self._suspects.take_alarms(now_ns, is_last=False)
        return ended + self._start(alarms, changes, offset_ns)

    def finish(self, now_ns: int, offset_ns: int = 0) -> list[Change]:
        """The recording is over."""
        started = self._start(self._suspects.take_alarms(now_ns, is_last=True), {}, offset_ns)
        self._suspects.expire(math.inf)
        return started + self._end(list(self._open.values()))

    def wait_for_feeds(self, lost_ns: list[int], now_ns: int) -> None:
        """Keep open the incidents that feeds, last heard at those times, may have carried."""
        for incident in self._open.values():
            last_ns = incident.last_verdict_ns
            if now_ns - last_ns < tuning.LONGEST_BLIND_NS and may_be_hidden(last_ns, lost_ns):
                incident.blind_ns = now_ns

    @property
    def open_incidents(self) -> Iterable[OpenIncident]:
        return self._open.values()

    @property
    def suspects_too_thin(self) -> int:
        return self._suspects.too_thin

    def _has_own_verdict(self, host: Prefix) -> bool:
        return host in self._open or host in self._suspects

    def _incident_at(self, target: Prefix) -> OpenIncident | None:
        """The narrowest that covers it."""
        if target in self._open or not self._prefix_incidents:
            return self._open.get(target)
        nearby = self._prefix_incidents.get(enclosing(target, NETWORK), ())
        around = [each for each in nearby if contains(each.target, target)]
        return max(around, key=lambda each: each.target.prefixlen, default=None)

    def _add(
        self, verdict: WindowVerdict, attack: AttackTraffic, offset_ns: int
    ) -> OpenIncident | None:
        """Returns the incident that has grown, if one has."""
        hosts: list[Prefix] = []
        if verdict.level != HOST and not (hosts := self._quiet_hosts(verdict.level, attack)):
            return None
        incident = self._incident_at(carpets.narrowest(hosts) if hosts else verdict.target)
        if incident and incident.target == verdict.target:
            # Traffic that is only over a limit may be legitimate, and is kept apart from an attack.
            if verdict.is_only_over_limit and incident.trigger != "limit":
                return None
            if incident.trigger == "limit" and _is_clear_attack(verdict):
                self._superseded += self._end([incident])
                incident = None
        if incident is None or not self._belongs_to(incident, verdict, attack):
            self._suspects.raise_score(verdict, attack).add(verdict, attack, hosts, offset_ns)
            return None
        is_own = contains(verdict.target, incident.target)
        if verdict.threshold or not is_own or not _is_slight(attack, incident):
            incident.last_strong_ns = verdict.closed_ns
        elif verdict.closed_ns - incident.last_strong_ns < tuning.TRICKLE_NS:
            return None
        if earlier := self._suspects.take(verdict.target):
            incident.absorb(earlier)
        incident.add(verdict, attack, hosts, offset_ns)
        return incident

    def _quiet_hosts(self, level: int, attack: AttackTraffic) -> list[Prefix]:
        """Those in a prefix's verdict, unless it mostly shows single victims' first packets."""
        destinations = destinations_of(attack)
        counts = Counter(each for each in destinations if not self._has_own_verdict(each))
        is_mostly_quiet = counts.total() >= len(destinations) / 2
        if not is_mostly_quiet or len(counts) < tuning.WINDOW_SPREAD_HOSTS[level]:
            return []
        is_mostly_one_host = level == SUBNET and max(counts.values()) > len(destinations) / 2
        return [] if is_mostly_one_host else list(counts)

    def _belongs_to(
        self, around: OpenIncident, verdict: WindowVerdict, attack: AttackTraffic
    ) -> bool:
        if verdict.level != HOST or around.target == verdict.target:
            return True
        if around not in self._as_group:
            self._as_group[around] = carpets.Group.of(around, self._now_ns)
        carpet = self._as_group[around]
        # A host that the carpet has taken in at such a rate stays in it.
        earlier_pps = around.hosts.pps_when_absorbed(verdict.target)
        pps = attack.least_pps if carpets.is_far_above(attack.least_pps, earlier_pps) else 0
        return carpet.takes_in(pps, main_classes(attack))

    def _start(
        self, alarms: list[OpenIncident], changes: dict[OpenIncident, Change], offset_ns: int
    ) -> list[Change]:
        by_network: defaultdict[Prefix, list[OpenIncident]] = defaultdict(list)
        for alarm in sorted(alarms, key=backscatter.causes_first):
            if backscatter.cause_of(alarm, self._incident_at):
                continue
            alarm.last_strong_ns = alarm.last_verdict_ns
            alarm.detected_ns = alarm.last_verdict_ns - offset_ns
            by_network[alarm.network].append(alarm)
            if alarm.target not in self._open:
                self._register(alarm)
        for incident in self._open.values() if by_network else ():
            if incident.id and incident.network in by_network:
                by_network[incident.network].append(incident)
        for nearby in by_network.values():
            self._regroup(nearby, changes)
        if any(alarm.is_estimated for alarm in alarms):
            self._absorb_backscatter(changes)
        return list(changes.values())

    def _regroup(self, nearby: list[OpenIncident], changes: dict[OpenIncident, Change]) -> None:
        for incident in nearby:
            self._unregister(incident)
        for group in carpets.grouped(nearby, self._now_ns):
            # What people know already goes on: the widest such incident, or else the earliest.
            whole, *others = sorted(
                group.incidents,
                key=lambda each: (not each.id, each.target.prefixlen, each.start_ns),
            )
            for other in others:
                whole.absorb(other)
                changes.pop(other, None)
            absorbed = tuple(other.id for other in others if other.id)
            whole.target = group.target
            self._register(whole)
            if not whole.id:
                whole.assign_id()
                changes[whole] = Change("start", whole)
            elif others:
                changes[whole] = Change("update", whole, absorbed)

    def _absorb_backscatter(self, changes: dict[OpenIncident, Change]) -> None:
        """A router may export a victim's replies before the attack that caused them."""
        for replies in list(self._open.values()):
            cause = backscatter.cause_of(replies, self._incident_at)
            if cause in changes and changes[cause].kind == "start":
                self._unregister(replies)
                own = changes.pop(replies, Change("update", replies))
                absorbed = own.absorbed + (() if own.kind == "start" else (replies.id,))
                changes[cause] = replace(
                    changes[cause], absorbed=changes[cause].absorbed + absorbed
                )

    def _register(self, incident: OpenIncident) -> None:
        self._open[incident.target] = incident
        if incident.target.num_addresses > 1:
            self._prefix_incidents[incident.network].append(incident)

    def _unregister(self, incident: OpenIncident) -> None:
        if self._open.get(incident.target) is not incident:
            return
        del self._open[incident.target]
        if incident.target.num_addresses > 1:
            self._prefix_incidents[incident.network].remove(incident)
            if not self._prefix_incidents[incident.network]:
                del self._prefix_incidents[incident.network]

    def _expired(self, now_ns: int) -> list[OpenIncident]:
        """Those that have been silent for too long, and the slowest if too many remain."""
        over: list[OpenIncident] = []
        alive: list[OpenIncident] = []
        for incident in self._open.values():
            longest_ns = pause_ns(incident.is_estimated, incident.next_record_ns)
            is_over = now_ns - max(incident.last_verdict_ns, incident.blind_ns) > longest_ns
            (over if is_over else alive).append(incident)
        if len(alive) > tuning.MAX_OPEN_INCIDENTS:
            over += sorted(alive, key=lambda each: -each.mean_pps)[tuning.MAX_OPEN_INCIDENTS :]
        return over

    def _end(self, incidents: list[OpenIncident]) -> list[Change]:
        for incident in incidents:
            self._unregister(incident)
        in_order = sorted(incidents, key=lambda each: (each.start_ns, each.id))
        return [Change("end", incident) for incident in in_order]


def _is_clear_attack(verdict: WindowVerdict) -> bool:
    is_sure = verdict.log_odds - tuning.DRIFT_LOG_ODDS >= tuning.ALARM_SCORE
    return is_sure or verdict.threshold == "surge"


def _is_slight(attack: AttackTraffic, incident: OpenIncident) -> bool:
    """What trickles in after a flood, or ordinary traffic that the model still mistrusts."""
    if attack.baseline_pps is not None:
        ordinary_pps = attack.baseline_pps[list(main_classes(attack))].sum()
        is_minor = attack.pps < tuning.MAIN_CLASS_SHARE * incident.mean_pps
        if is_minor and attack.pps < tuning.ORDINARY_FACTOR * ordinary_pps:
            return True
    is_small_share = attack.packets.sum() < tuning.TRICKLE_SHARE * incident.mean_pps
    return bool(is_small_share and attack.pps < tuning.HEAVY_HOST_PPS)


def _in_order(verdict: WindowVerdict) -> tuple[int, int, float, int]:
    """The same order, whichever workers the verdicts came from."""
    start_ns = verdict.attack.start_ns if verdict.attack else 0
    return verdict.level, int(verdict.target.network_address), verdict.log_odds, start_ns
