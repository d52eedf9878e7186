"""Which stored incidents are wanted. The command line, Python and HTTP all ask through this."""

import json
from dataclasses import dataclass
from typing import Any

from surgewatch.core.addresses import parsed
from surgewatch.core.customers import Customers, ends_of
from surgewatch.core.errors import InputError
from surgewatch.core.incident import SEVERITIES, VectorName
from surgewatch.daemon.history.period import Time, seconds_of
from surgewatch.daemon.storage.stored_incident import StoredIncident

_MOST_WORDS = 10
# Hosts are found by their index. Incidents on a prefix are few, and may begin before the range.
_OWNED = """incident_facts.rowid IN (
    SELECT own.rowid FROM json_each(:ranges) AS span CROSS JOIN incident_facts AS own
    WHERE own_first BETWEEN span.value ->> 0 AND span.value ->> 1
    UNION ALL
    SELECT own.rowid FROM json_each(:ranges) AS span CROSS JOIN incident_facts AS own
    INDEXED BY facts_of_prefixes
    WHERE own_first < own_last AND own_first < span.value ->> 0 AND own_last >= span.value ->> 0
)"""


def _digits(*addresses: int) -> list[str]:
    return [f"{each:032x}" for each in addresses]


def facts_of(stored: StoredIncident) -> tuple[object, ...]:
    """Its row in the table that is searched."""
    incident, side = stored.incident, stored.incident.protected_side
    vectors = " ".join(each.name for each in incident.vectors)
    shares = incident.top_sources + incident.top_destination_ports + incident.top_source_networks
    words = [incident.id, incident.target, incident.origin, incident.direction, incident.trigger]
    words += [vectors, *(each.service for each in incident.vectors)]
    words += [each.value for each in shares if each.share >= 0.1]
    return (
        incident.id,
        stored.is_open,
        incident.start.timestamp(),
        incident.end.timestamp(),
        SEVERITIES.index(incident.severity),
        *_digits(*ends_of(parsed(incident.target))),
        *(_digits(*ends_of(parsed(side))) if side else (None, None)),
        f" {vectors} ",
        " ".join(filter(None, words)).casefold(),
    )


@dataclass(frozen=True)
class IncidentFilter:
    target: str | None = None
    """Those whose target, or whose protected origin, has an address in this prefix."""
    customer: str | None = None
    since: Time | None = None
    """This and the next: those that were on at some time in between."""
    until: Time | None = None
    severity: str | None = None
    """The least."""
    vector: str | None = None
    search: str | None = None
    is_open: bool | None = None

    def condition(self, customers: Customers, now: float) -> tuple[str, dict[str, Any]]:
        """In SQL, with its values."""
        parts: list[str] = ["TRUE"]
        values: dict[str, Any] = {}

        def add(part: str, **own: object) -> None:
            parts.append(part)
            values.update(own)

        if self.is_open is not None:
            add("is_open = :is_open", is_open=self.is_open)
        if self.target is not None:
            first, last = _digits(*ends_of(parsed(self.target)))
            overlap = "{0}_first <= :last AND {0}_last >= :first"
            add(f"({overlap.format('target')} OR {overlap.format('+own')})", first=first, last=last)
        if self.customer is not None:
            name = customers.named(self.customer)
            own = [_digits(*each[:2]) for each in customers.ranges if each.customer == name]
            add(_OWNED, ranges=json.dumps(own))
        if self.since is not None:
            add("(end >= :since OR is_open)", since=seconds_of(self.since, now))
        if self.until is not None:
            add("+start <= :until", until=seconds_of(self.until, now))
            if values["until"] < values.get("since", 0):
                raise InputError("since must be before until")
        if self.severity is not None:
            add("severity >= :rank", rank=_place_of(self.severity, "severity", list(SEVERITIES)))
        if self.vector is not None:
            _place_of(self.vector, "vector", list(VectorName))
            add("instr(vectors, :vector)", vector=f" {self.vector} ")
        words = (self.search or "").casefold().split()
        if len(words) > _MOST_WORDS:
            raise InputError(f"a search may have {_MOST_WORDS} words at most")
        for number, word in enumerate(words):
            add(f"instr(words, :word{number})", **{f"word{number}": word})
        return " AND ".join(parts), values


def _place_of(given: str, kind: str, known: list[str]) -> int:
    if given not in known:
        raise InputError(f"there is no {kind} '{given}'; choose from {', '.join(known)}")
    return known.index(given)
