"""Which changes a live service hears of, and which incidents get their reasons and rules now.

Reasons and rules cost as much as 200 windows, so each tick has only a few turns. Some go to the
largest incidents, and the rest to those that have waited longest, so every incident's turn comes.
"""

import heapq
from dataclasses import dataclass

from surgewatch.core import tuning
from surgewatch.tracking.open_incident import OpenIncident
from surgewatch.tracking.tracker import Change


@dataclass
class _Progress:
    started_ns: int
    reported_ns: int
    has_grown: bool = False
    owed_since_ns: int | None = None
    """When it was first reported without a turn."""

    def is_due(self, now_ns: int) -> bool:
        age_ns = self.reported_ns - self.started_ns
        pause_ns = min(max(age_ns, tuning.FIRST_UPDATE_NS), tuning.UPDATE_NS)
        return self.has_grown and now_ns - self.reported_ns >= pause_ns


class UpdateSchedule:
    def __init__(self) -> None:
        self._progress: dict[OpenIncident, _Progress] = {}

    def due(self, changes: list[Change], now_ns: int) -> list[tuple[Change, bool]]:
        """The changes to report at this tick, each with whether it has a turn."""
        urgent = [change for change in changes if change.kind != "update" or change.absorbed]
        self._follow(changes, now_ns)
        reported = {change.incident for change in urgent}
        due = [each for each, own in self._progress.items() if own.is_due(now_ns)]
        for incident in [*reported, *due]:
            if (own := self._progress.get(incident)) and own.owed_since_ns is None:
                own.owed_since_ns = now_ns
        turns = self._turns()
        paced = [
            Change("update", each) for each in dict.fromkeys(due + turns) if each not in reported
        ]
        for change in urgent + paced:
            if own := self._progress.get(change.incident):
                own.reported_ns, own.has_grown = now_ns, False
        for incident in turns:
            self._progress[incident].owed_since_ns = None
        # An incident that ends keeps the rules that it had. It gets a turn if one is left.
        ended = [change.incident for change in urgent if change.kind == "end"]
        turns += ended[: tuning.TURNS_PER_TICK - len(turns)]
        return [(change, change.incident in turns) for change in urgent + paced]

    def hurry(self, incident: OpenIncident) -> None:
        if own := self._progress.get(incident):
            own.reported_ns, own.has_grown = 0, True

    def _follow(self, changes: list[Change], now_ns: int) -> None:
        for change in changes:
            if change.kind == "start":
                self._progress[change.incident] = _Progress(now_ns, now_ns)
            elif change.kind == "update":
                self._progress[change.incident].has_grown = True
            else:
                del self._progress[change.incident]
        if absorbed := {name for change in changes for name in change.absorbed}:
            self._progress = {
                each: own for each, own in self._progress.items() if each.id not in absorbed
            }

    def _turns(self) -> list[OpenIncident]:
        owed = {
            each: own.owed_since_ns
            for each, own in self._progress.items()
            if own.owed_since_ns is not None
        }
        largest = heapq.nlargest(tuning.TURNS_BY_SIZE, owed, key=lambda each: each.highest_pps)
        others = [each for each in owed if each not in largest]
        return largest + heapq.nsmallest(
            tuning.TURNS_PER_TICK - len(largest),
            others,
            key=lambda each: (owed[each], -each.highest_pps),
        )
