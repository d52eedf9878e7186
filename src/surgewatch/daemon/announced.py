"""The open incidents as announced. Each has one start and one end, also across a crash.

A clean stop ends them, since nobody knows whether it will be a restart. If the attack is then found
again, its incident starts anew under the same ID.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, contains, parsed
from surgewatch.core.incident import Event, Incident, severity_of
from surgewatch.mitigation.policy import Policy
from surgewatch.tracking.tracker import may_be_hidden, pause_ns

# After a longer stop, an attack on the same target is another one.
LONGEST_STOP_SECONDS = 600


class AnnouncedIncidents:
    def __init__(
        self, left_open: list[Incident], interrupted: list[Incident], now: float, policy: Policy
    ) -> None:
        self.policy = policy
        self.open = {incident.id: incident for incident in left_open}
        self._unclaimed = {incident.id: incident for incident in left_open + interrupted}
        self._deadlines = {
            each.id: now + pause_ns(each.estimated, round(each.peak_seconds * 1e9)) / 1e9
            if now - each.end.timestamp() < LONGEST_STOP_SECONDS
            else 0
            for each in self._unclaimed.values()
        }
        """Of those left open by the last run, until the detector finds them again."""
        self._targets = {name: parsed(each.target) for name, each in self._unclaimed.items()}
        self._earlier: dict[str, Incident] = {}
        """By the detector's ID: what the last run knew of the same incident."""

    def enter(self, event: Event) -> Iterator[tuple[Event, Incident | None]]:
        """The events to announce, each with the incident as it was announced before."""
        own_id = event.incident.id
        if event.kind == "start" and (earlier := self._claim(event.incident)):
            self._earlier[own_id] = earlier
            event = replace(event, kind="update" if earlier.id in self.open else "start")
        if own_id in self._earlier:
            event = replace(event, incident=_joined(self._earlier[own_id], event.incident))
        if event.kind == "end":
            self._earlier.pop(own_id, None)
        absorbed = tuple(
            self._earlier.pop(each).id if each in self._earlier else each for each in event.absorbed
        )
        before = self.open.get(event.incident.id)
        incident = self.policy.with_rules(event.incident, event.evidence, before)
        yield self._noted(replace(event, incident=incident, absorbed=absorbed))
        for each in absorbed:
            if each in self.open:
                yield self._noted(Event("end", self.open[each], absorbed_by=event.incident.id))

    def expire(self, now: float, lost_ns: list[int]) -> Iterator[tuple[Event, Incident | None]]:
        """`lost_ns` has the last word of each feed that is lost."""
        for name in [name for name, deadline in self._deadlines.items() if deadline <= now]:
            last_ns = self._unclaimed[name].end.timestamp() * 1e9
            is_hidden = name in self.open and may_be_hidden(last_ns, lost_ns)
            if (
                is_hidden
                and self._deadlines[name]
                and now * 1e9 - last_ns < tuning.LONGEST_BLIND_NS
            ):
                self._deadlines[name] = now + tuning.PAUSE_NS / 1e9
                continue
            # After a long stop, nobody knows when it ended.
            is_unseen = is_hidden or now == math.inf or not self._deadlines[name]
            del self._deadlines[name], self._unclaimed[name]
            if name in self.open:
                end = Event("end", self.open[name], interrupted=is_unseen, feed_lost=is_hidden)
                yield self._noted(end)

    def amend(self, incident: Incident) -> None:
        if incident.id in self.open:
            self.open[incident.id] = incident

    def _claim(self, incident: Incident) -> Incident | None:
        """The one left open on the same target, or for a carpet, on a prefix that overlaps it."""
        target = parsed(incident.target)
        candidates = {
            name: abs(self._targets[name].prefixlen - target.prefixlen)
            for name, deadline in self._deadlines.items()
            if deadline
            and _is_same_attack(target, self._targets[name])
            and _kind_of(incident) == _kind_of(self._unclaimed[name])
        }
        if not candidates:
            return None
        name = min(candidates, key=candidates.__getitem__)
        del self._deadlines[name]
        return self._unclaimed.pop(name)

    def _noted(self, event: Event) -> tuple[Event, Incident | None]:
        before = self.open.pop(event.incident.id, None)
        if event.kind != "end":
            self.open[event.incident.id] = event.incident
        return event, before


def _kind_of(incident: Incident) -> tuple[str, str | None]:
    """An incident over a limit goes on only as one on the very same target."""
    return incident.direction, incident.target if incident.trigger == "limit" else None


def _is_same_attack(target: Prefix, other: Prefix) -> bool:
    if target.num_addresses == 1 or other.num_addresses == 1:
        return target == other
    return contains(target, other) or contains(other, target)


def _joined(earlier: Incident, later: Incident) -> Incident:
    pps, bps = max(earlier.peak_pps, later.peak_pps), max(earlier.peak_bps, later.peak_bps)
    busier = max(later, earlier, key=lambda each: each.peak_pps)
    is_down, ranges = earlier.service_down or later.service_down, {}
    for name in earlier.ranges | later.ranges:
        join = sum if name in ("packets", "bytes") else max
        ends = (each.ranges.get(name, (getattr(each, name),) * 2) for each in (earlier, later))
        lows, highs = zip(*ends, strict=True)
        ranges[name] = join(lows), sum(highs) if name == "sources" else join(highs)
    return replace(
        later,
        peak_seconds=busier.peak_seconds,
        ranges=ranges,
        start_margin_seconds=earlier.start_margin_seconds,
        id=earlier.id,
        start=earlier.start,
        detected_at=earlier.detected_at,
        severity=severity_of(pps, bps, is_down),
        service_down=is_down,
        packets=earlier.packets + later.packets,
        bytes=earlier.bytes + later.bytes,
        peak_pps=pps,
        peak_bps=bps,
        sources=max(earlier.sources, later.sources),
        timeline=earlier.timeline[:: len(earlier.timeline) // 240 + 1] + later.timeline,
    )
