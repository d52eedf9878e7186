"""`incidents`, `history` and `write_report`: what `watch` has kept.

A time is a `datetime`, a text in ISO 8601 (UTC, unless it names a zone), seconds since 1970, or
how long ago, as in "90m", "12h" or "7d".
"""

import logging
import time
from pathlib import Path

from surgewatch.api.state import archive_in, carry_out
from surgewatch.core.errors import InputError
from surgewatch.core.files import StrPath, check_output, whole_file
from surgewatch.daemon.commands import MarkRequest
from surgewatch.daemon.history.period import Period, Time
from surgewatch.daemon.history.traffic import Traffic
from surgewatch.daemon.storage.incident_filter import IncidentFilter
from surgewatch.daemon.storage.stored_incident import StoredIncident

log = logging.getLogger(__name__)


def incidents(
    state: StrPath,
    name: str | None = None,
    *,
    target: str | None = None,
    customer: str | None = None,
    since: Time | None = None,
    until: Time | None = None,
    severity: str | None = None,
    vector: str | None = None,
    search: str | None = None,
    only_open: bool = False,
    limit: int = 100,
    offset: int = 0,
    mark: bool | None = None,
) -> list[StoredIncident]:
    """Open ones first, then the newest; or one by ID.

    `target` takes those with an address in that prefix, `since` and `until` those that were on at
    some time in between, and `severity` those that reached it. `mark` says whether that one was a
    real attack. If it was not, its rules are lifted.
    """
    wanted = IncidentFilter(
        target, customer, since, until, severity, vector, search, only_open or None
    )
    if mark is not None and name is None:
        raise InputError("give the ID of the incident to mark")
    if name is not None and wanted not in (IncidentFilter(), IncidentFilter(is_open=True)):
        raise InputError("give an ID or filters, not both")
    if name is not None and mark is not None:
        for line in carry_out(state, MarkRequest(action="mark", incident=name, is_attack=mark)):
            log.info("%s", line)
    with archive_in(state) as archive:
        if name is not None:
            return [archive.incident(name)]
        found, total = archive.find(wanted, limit, offset)
    if total > offset + limit:
        log.info("These are %d of %d incidents; raise the limit for more.", len(found), total)
    return found


def history(
    state: StrPath,
    *,
    target: str | None = None,
    customer: str | None = None,
    since: Time | None = None,
    until: Time | None = None,
) -> Traffic:
    """The traffic of a host, a customer or else the whole link, by default in the last hour."""
    period = Period.of(since, until, time.time())
    with archive_in(state) as archive:
        return archive.history(archive.series_of(target, customer), period)


def write_report(
    state: StrPath,
    output: StrPath,
    name: str | None = None,
    *,
    customer: str | None = None,
    since: Time | None = None,
    until: Time | None = None,
) -> None:
    """Write a page about the incident with this ID, or about a customer's last 30 days.

    If `output` ends in .csv, it gets the incident's sources.
    """
    from surgewatch.daemon import reports

    path, is_csv = Path(output), Path(output).suffix.lower() == ".csv"
    check_output(path, list(Path(state).glob("*.sqlite*")))
    with archive_in(state) as archive:
        if name is not None and (customer, since, until) == (None, None, None):
            text = (reports.sources_csv if is_csv else reports.incident_report)(archive, name)
        elif name is not None or customer is None:
            raise InputError("give either an incident's ID, or a customer and a period")
        elif is_csv:
            raise InputError("sources are listed for one incident: give its ID")
        else:
            period = Period.of(since, until, time.time(), reports.REPORT_SECONDS)
            text = reports.customer_report(archive, customer, period)
    with whole_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace", newline="")
