"""An incident as the database holds it."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from surgewatch.core.incident import Incident
from surgewatch.daemon.alerts.messages import Told

DAMAGE = (ValueError, TypeError, KeyError, AttributeError, zlib.error)
_INCIDENT = TypeAdapter(Incident)


class Source(NamedTuple):
    """One of an attack's heaviest. What is unknown is None."""

    address: str
    packets: int
    protocol: str | None
    source_port: int | None
    network: int | None
    network_name: str | None
    country: str | None


@dataclass(frozen=True)
class StoredIncident:
    incident: Incident
    is_open: bool
    absorbed_by: str | None = None
    is_attack: bool | None = None
    """As someone has marked it."""
    is_interrupted: bool = False
    feed_lost: bool = False
    silenced: str | None = None
    """The reason, if it was silenced when it was last reported."""
    told: Told | None = field(default=None, repr=False)
    customers: list[str] = field(default_factory=list)

    @property
    def counts_as_attack(self) -> bool:
        """It is neither a false alarm nor a part of another incident."""
        return self.is_attack is not False and not self.absorbed_by

    def row(self) -> tuple[object, ...]:
        """While it is open, its rules may still be applied, and so keep whom they spare."""
        incident = self.incident
        fields = incident.as_dict() | self._outcome()
        if self.is_open:
            fields |= {"rules": [asdict(rule) for rule in incident.rules], "told": self.told}
        timeline = json.dumps([(time_ns, round(pps, 1)) for time_ns, pps in incident.timeline])
        return (
            incident.id,
            incident.target,
            incident.start.timestamp(),
            incident.end.timestamp(),
            self.is_open,
            self.absorbed_by,
            json.dumps(fields, separators=(",", ":")),
            zlib.compress(timeline.encode()),
        )

    @classmethod
    def of_row(
        cls, body: bytes, timeline: bytes, is_open: int, absorbed_by: str | None, mark: int | None
    ) -> StoredIncident:
        fields = json.loads(body)
        return cls(
            _INCIDENT.validate_python(fields | {"timeline": json.loads(zlib.decompress(timeline))}),
            bool(is_open),
            absorbed_by,
            None if mark is None else bool(mark),
            fields.get("interrupted", False),
            fields.get("feed_lost", False),
            fields.get("silenced"),
            fields.get("told"),
        )

    def _outcome(self) -> dict[str, Any]:
        return {
            "interrupted": self.is_interrupted,
            "feed_lost": self.feed_lost,
            "silenced": self.silenced,
        }

    def as_dict(self) -> dict[str, Any]:
        return self.incident.as_dict() | {
            "open": self.is_open,
            "absorbed_by": self.absorbed_by,
            "marked": self.is_attack,
            "customers": self.customers,
            **self._outcome(),
        }
