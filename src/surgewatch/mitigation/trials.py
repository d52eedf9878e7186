"""Whether a new filter has cut off its target's clients.

If they fall away after it, it is lifted. If they do not come back then, the attack was the cause,
and it is put in force again.
"""

from dataclasses import dataclass, field
from typing import Literal

from surgewatch.core import tuning
from surgewatch.core.clients import Clients, Usage
from surgewatch.mitigation.managed import ManagedRule

_WATCH_SECONDS = 30
_RECOVERY_SECONDS = 2 * tuning.OUTAGE_SECONDS

Finding = Literal["undecided", "harmless", "suspected", "harmful", "not the cause"]


@dataclass
class Trial:
    """Of the filters that one target has just got. Times are by the system's clock."""

    attack_start: float
    began: float
    rule_ids: set[str] = field(default_factory=set)
    lifted: float | None = None
    lifted_rules: list[ManagedRule] = field(default_factory=list)
    _before: Usage | None = None
    _fallen: set[int] = field(default_factory=set)

    def review(self, clients: Clients, second: int, now: float) -> Finding:
        """`second` is the present one by the clock of the `clients`."""
        if self._before is None:
            began, start = (second - round(now - each) for each in (self.began, self.attack_start))
            self._before = Usage.at(began, clients, start)
        if self.lifted is None:
            if fallen := self._before.fallen(clients, second):
                self.lifted, self._fallen = now, fallen
                return "suspected"
            return "harmless" if now - self.began > _WATCH_SECONDS else "undecided"
        if now - self.lifted < _RECOVERY_SECONDS:
            return "undecided"
        is_back = self._fallen & self._before.working(clients, second)
        return "harmful" if is_back else "not the cause"
