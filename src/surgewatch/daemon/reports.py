"""What an operator hands on: a page about an incident or a customer's period, or sources as CSV."""

import csv
import io
import re
import time
from collections import Counter
from pathlib import Path

from surgewatch.core.incident import iso_time
from surgewatch.core.series import customer_series
from surgewatch.core.wording import FORMULA
from surgewatch.daemon.archive import Archive
from surgewatch.daemon.charts import attack_chart, charts_of
from surgewatch.daemon.history.period import Period
from surgewatch.daemon.storage.incident_filter import IncidentFilter
from surgewatch.daemon.storage.stored_incident import Source
from surgewatch.mitigation.managed import AuditEntry
from surgewatch.report.page import environment

REPORT_SECONDS = 30 * 86_400
"""Of a customer's report, unless told otherwise."""
MOST_AUDIT_ENTRIES = 200
_MOST_LISTED = 300
_CSV_COLUMNS = (
    "source",
    "packets_at_least",
    "protocol",
    "source_port",
    "as_number",
    "as_name",
    "country",
    "target",
    "attack_start",
    "attack_end",
    "vectors",
    "sampled",
    "sources_in_all",
)
TEMPLATES = environment(Path(__file__).parent / "web" / "templates")


def audit_of(archive: Archive, incident: str | None) -> list[AuditEntry]:
    """The latest entries, oldest first."""
    return [AuditEntry(*row) for row in archive.store.audit(MOST_AUDIT_ENTRIES, incident)]


def incident_report(archive: Archive, name: str) -> str:
    stored = archive.incident(name)
    return TEMPLATES.get_template("incident_report.html").render(
        title=f"Incident {name}",
        stored=stored,
        chart=attack_chart(stored.incident, *archive.traffic_around(stored), "pps"),
        audit=[each for each in audit_of(archive, name) if each.action != "renewed"],
        now=time.time(),
        charts={},
    )


def customer_report(archive: Archive, customer: str, period: Period) -> str:
    name = archive.customers.named(customer)
    wanted = IncidentFilter(customer=name, since=period.since, until=period.until)
    found, total = archive.find(wanted, _MOST_LISTED)
    traffic = archive.history(customer_series(name), period)
    now = time.time()
    seconds = max(min(period.until, now) - period.since, 1)
    return TEMPLATES.get_template("customer_report.html").render(
        title=f"Report for {name}",
        prefixes=[str(each) for each in archive.customers.prefixes[name]],
        period=period,
        found=found,
        total=total,
        severities=Counter(each.incident.severity for each in found if each.counts_as_attack),
        traffic=traffic,
        watched=min(traffic.watched_seconds(now) / seconds, 1),
        traffic_charts=charts_of(traffic, "bps") + charts_of(traffic, "pps")[:1],
        now=now,
        charts={},
    )


def sources_csv(archive: Archive, name: str) -> str:
    """Only the newest incidents keep a list. The others have their top sources."""
    incident = archive.incident(name).incident
    sources = archive.store.sources(name)
    if sources is None:
        sources = [
            Source(each.value, int(each.share * incident.packets), *[None] * 5)
            for each in incident.top_sources
        ]
    of_attack = (
        incident.target,
        iso_time(incident.start),
        iso_time(incident.end),
        " ".join(dict.fromkeys(each.name for each in incident.vectors)),
        str(incident.estimated).lower(),
        incident.sources,
    )
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_CSV_COLUMNS)
    writer.writerows([*map(_as_text, each), *of_attack] for each in sources)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet must not run a network's name."""
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell
