"""Silences: for a while, some incidents are recorded but wake nobody and get no automatic rule."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel

from surgewatch.core.addresses import contains, parsed, text_of
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident, VectorName, iso_time, moment

LONGEST_SECONDS = 366 * 86_400
MOST_SILENCES = 1000
_LONGEST_REASON = 500


@dataclass(frozen=True)
class Silence:
    id: str
    target: str | None
    vector: str | None
    reason: str
    by: str
    until: float

    def covers(self, incident: Incident) -> bool:
        """An incident that has another vector as well, or reaches beyond the target, is news."""
        if self.vector and any(each.name != self.vector for each in incident.vectors):
            return False
        sides = {incident.target, incident.protected_side or incident.target}
        return not self.target or any(contains(parsed(self.target), parsed(each)) for each in sides)

    @property
    def subject(self) -> str:
        return " on ".join(filter(None, [self.vector, self.target or "any target"]))

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"until": iso_time(moment(int(self.until * 1e9)))}


class NewSilence(BaseModel, extra="forbid"):
    target: str | None = None
    vector: str | None = None
    reason: str
    seconds: float = 3600

    def made(self, by: str, now: float) -> Silence:
        """It replaces an earlier one of the same target and vector."""
        if self.target is None and self.vector is None:
            raise InputError("a silence needs a target, a vector or both")
        if self.vector is not None and self.vector not in VectorName:
            raise InputError(
                f"there is no vector '{self.vector}'; choose from {', '.join(VectorName)}"
            )
        if not 1 <= len(self.reason.strip()) <= _LONGEST_REASON:
            raise InputError(f"a silence needs a reason, of {_LONGEST_REASON} characters at most")
        if self.reason.encode(errors="ignore").decode() != self.reason:
            raise InputError("the reason is not valid text")
        if not 1 <= self.seconds <= LONGEST_SECONDS:
            raise InputError("a silence lasts from one second to one year")
        target = None if self.target is None else text_of(parsed(self.target))
        name = hashlib.sha256(f"{target} {self.vector}".encode()).hexdigest()[:8]
        return Silence(name, target, self.vector, self.reason.strip(), by, now + self.seconds)
