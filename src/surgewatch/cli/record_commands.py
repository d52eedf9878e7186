"""`incidents`, `history` and `report`."""

from datetime import UTC, datetime
from json import dumps
from typing import Annotated, Literal

from cyclopts import Parameter

import surgewatch
from surgewatch.cli.options import Json, Output, StateFolder, Switch
from surgewatch.cli.terminal import print_table, printable
from surgewatch.core.incident import Event
from surgewatch.core.wording import duration, some_of
from surgewatch.report.incident_text import headline_of, summary_of, vector_name

IncidentId = Annotated[str | None, Parameter(name="ID")]
Since = Annotated[
    str | None,
    Parameter(help="From this time: 2027-01-31, 2027-01-31T14:30 (UTC), or 90m, 12h or 7d ago."),
]
Until = Annotated[str | None, Parameter(help="Up to this time, in the same forms.")]


def incidents(
    name: IncidentId = None,
    /,
    *,
    state: StateFolder,
    target: str | None = None,
    customer: str | None = None,
    since: Since = None,
    until: Until = None,
    severity: Literal["low", "medium", "high"] | None = None,
    vector: str | None = None,
    search: str | None = None,
    only_open: Annotated[Switch, Parameter(name="--open")] = False,
    limit: int = 100,
    offset: int = 0,
    mark: Literal["true", "false"] | None = None,
    json: Json = False,
) -> None:
    """List the incidents that watch has kept, or show one.

    Args:
        name: Show the incident with this ID.
        target: Only those with an address in this prefix.
        customer: Only this customer's.
        severity: Only those of this severity or higher.
        vector: Only those with this vector.
        search: Only those with these words in their ID, addresses, vectors, ports or networks.
        only_open: Leave out those that have ended.
        limit: List so many at most; 100 if not given.
        offset: Pass over so many first.
        mark: Say whether that incident was a real attack. If it was not, its rules are lifted.
    """
    found = surgewatch.incidents(
        state,
        name,
        target=target,
        customer=customer,
        since=since,
        until=until,
        severity=severity,
        vector=vector,
        search=search,
        only_open=only_open,
        limit=limit,
        offset=offset,
        mark=None if mark is None else mark == "true",
    )
    if json:
        print(*(dumps(each.as_dict()) for each in found), sep="\n", end="\n" * bool(found))
    elif name:
        (stored,) = found
        kind: Literal["start", "end"] = "start" if stored.is_open else "end"
        event = Event(
            kind, stored.incident, (), stored.absorbed_by, stored.is_interrupted, stored.feed_lost
        )
        headline = printable(headline_of(event, some_of(stored.customers)))
        lines = summary_of(stored.incident, in_full=True).split("\n")
        print(headline, *map(printable, lines), sep="\n")
        if stored.is_attack is not None:
            print(f"  marked   {'a real attack' if stored.is_attack else 'a false alarm'}")
    else:
        rows = [
            (
                (incident := each.incident).id,
                f"{incident.start:%Y-%m-%d %H:%M:%S}",
                "open" if each.is_open else duration(incident.seconds),
                incident.target,
                incident.severity,
                f"{incident.peak_pps:,}",
                vector_name(incident.vectors[0]),
                some_of(each.customers, 2),
            )
            for each in found
        ]
        heading = (
            "ID",
            "Start (UTC)",
            "Lasted",
            "Target",
            "Severity",
            "Peak pps",
            "Main vector",
            "Customer",
        )
        print_table(heading, rows, "No incidents.")


def history(
    *,
    state: StateFolder,
    target: str | None = None,
    customer: str | None = None,
    since: Since = None,
    until: Until = None,
    json: Json = False,
) -> None:
    """Show the traffic of the link, a customer or a busy host; of the last hour if not told.

    Args:
        target: This host's.
        customer: This customer's.
    """
    traffic = surgewatch.history(state, target=target, customer=customer, since=since, until=until)
    if json:
        print(dumps(traffic.as_dict()))
        return
    columns = [
        by_class.values()
        for direction in (traffic.inbound, traffic.outbound)
        for by_class in (direction.pps, direction.bps)
    ]
    rows = [
        (
            f"{datetime.fromtimestamp(second, UTC):%Y-%m-%d %H:%M:%S}",
            *(f"{sum(each[index] or 0 for each in column):,.0f}" for column in columns),
            f"{traffic.watched[index]:.0%}",
            "incomplete" * (second + traffic.step_seconds > traffic.complete_until),
        )
        for index, second in enumerate(traffic.times)
        if traffic.watched[index] or any(each[index] for column in columns for each in column)
    ]
    heading = "From (UTC)", "In packets/s", "In bit/s", "Out packets/s", "Out bit/s", "Watched", ""
    print_table(heading, rows, "No traffic was counted for it in that period.")


def report(
    name: IncidentId = None,
    /,
    *,
    state: StateFolder,
    output: Output,
    customer: str | None = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write a printable report of an incident or of a customer's period.

    Args:
        name: The incident with this ID.
        output: An HTML file; or one that ends in .csv, for an incident's sources.
        customer: This customer's incidents and traffic; of the last 30 days if not told.
    """
    surgewatch.write_report(state, output, name, customer=customer, since=since, until=until)
