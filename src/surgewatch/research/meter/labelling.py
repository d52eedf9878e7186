"""Labels for the flows of a capture whose attack is known."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.errors import InputError
from surgewatch.research.meter.output import Identities

_EPOCH = datetime.fromtimestamp(0, UTC)


def _microseconds(moment: datetime | str | None, default: int) -> int:
    if moment is None:
        return default
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment)
        except ValueError:
            raise InputError(f"'{moment}' is not a time like 2027-01-02T10:00:00Z") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


class KnownAttack:
    """Flows between an attacker and a victim, either way, that were open during the attack."""

    def __init__(
        self,
        attackers: Sequence[str],
        victims: Sequence[str],
        start: datetime | str | None,
        end: datetime | str | None,
    ) -> None:
        self._attackers, self._victims = PrefixSet(attackers), PrefixSet(victims)
        self._start, self._end = _microseconds(start, 0), _microseconds(end, 1 << 62)
        if self._start > self._end:
            raise InputError("the attack ends before it starts")

    def matches(self, flows: Identities) -> NDArray[np.bool_]:
        def among(prefixes: PrefixSet, side: str) -> NDArray[np.bool_] | bool:
            return (
                prefixes.contain(flows[f"{side}_high"], flows[f"{side}_low"]) if prefixes else True
            )

        inbound = among(self._attackers, "source") & among(self._victims, "destination")
        outbound = among(self._attackers, "destination") & among(self._victims, "source")
        during: NDArray[np.bool_] = (flows["end"] >= self._start) & (flows["start"] <= self._end)
        return during & (inbound | outbound)
