"""The console's pages. Each is whole without scripts, and fetches itself again to stay current."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from surgewatch.core.addresses import parsed, text_of
from surgewatch.core.incident import SEVERITIES, Incident, VectorName
from surgewatch.core.series import LINK, customer_series
from surgewatch.daemon import reports
from surgewatch.daemon.charts import Unit, attack_chart, charts_of
from surgewatch.daemon.components import Components
from surgewatch.daemon.history.period import Period
from surgewatch.daemon.storage.incident_filter import IncidentFilter
from surgewatch.daemon.web.parameters import Daemon, ReportPeriod, ShownPeriod, Wanted
from surgewatch.mitigation.managed import ManagedRule
from surgewatch.tracking.tracker import may_be_hidden

router = APIRouter()
PageNumber = Annotated[int, Query(alias="page", ge=1, le=100_000)]

_PAGE_ROWS = 50
_BRIEF_ROWS = 10
_OVERVIEW_SECONDS = 900
_STATE_ORDER = ("failed", "proposed", "pending", "in force")


@dataclass(frozen=True)
class Listing[Row]:
    """Some rows, and how many there are."""

    rows: Sequence[Row]
    total: int
    offset: int = 0

    @classmethod
    def of(cls, rows: Sequence[Row], number: int = 1, size: int = _PAGE_ROWS) -> Listing[Row]:
        offset = (number - 1) * size
        return cls(rows[offset : offset + size], len(rows), offset)

    @property
    def number(self) -> int:
        return self.offset // _PAGE_ROWS + 1

    @property
    def last_number(self) -> int:
        return max(math.ceil(self.total / _PAGE_ROWS), 1)


def _link(path: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{path}?{query}" if query else path


def page(request: Request, name: str, title: str, code: int = 200, **content: Any) -> Response:
    """Links are relative, so that it also works under a reverse proxy's path."""
    daemon: Components = request.app.state.daemon
    path, query = request.scope["path"], dict(request.query_params)
    status, policy = daemon.engine.status, daemon.dispatcher.announced.policy

    def is_hidden(incident: Incident) -> bool:
        return may_be_hidden(incident.end.timestamp() * 1e9, status.lost_feeds_ns)

    html = reports.TEMPLATES.get_template(f"{name}.html").render(
        title=title,
        root="../" * (path.count("/") - 1) or "./",
        path=path,
        query=query,
        link=_link,
        changed=lambda **changes: _link(path[1:] or "./", **query | {"page": None} | changes),
        now=time.time(),
        status=status,
        problems=daemon.problems,
        open_count=len(daemon.dispatcher.announced.open),
        has_token=bool(daemon.settings.http.token),
        policy=policy,
        customers_in=lambda target: daemon.archive.customers.within(parsed(target)),
        silence_of=daemon.dispatcher.silence_of,
        is_hidden=is_hidden,
        vectors=list(VectorName),
        **content,
    )
    return HTMLResponse(html, code)


def _incidents(daemon: Components, wanted: IncidentFilter, number: int, size: int) -> Listing[Any]:
    offset = (number - 1) * size
    return Listing(*daemon.archive.find(wanted, size, offset, worst_first=True), offset)


def _rules(daemon: Components) -> list[ManagedRule]:
    """Those that need someone come first."""
    return sorted(daemon.enforcer.entries(), key=lambda each: _STATE_ORDER.index(each.state))


@router.get("/")
def overview(
    request: Request,
    daemon: Daemon,
    since: str | None = None,
    until: str | None = None,
    unit: Unit = "pps",
) -> Response:
    period = Period.of(since, until, time.time(), _OVERVIEW_SECONDS)
    return page(
        request,
        "overview",
        "Overview",
        period=period,
        unit=unit,
        traffic_charts=charts_of(daemon.archive.history(LINK, period), unit),
        still_open=_incidents(daemon, IncidentFilter(is_open=True), 1, _BRIEF_ROWS),
        past=_incidents(daemon, IncidentFilter(is_open=False), 1, _BRIEF_ROWS),
        rules=Listing.of(_rules(daemon), size=_BRIEF_ROWS),
    )


@router.get("/incidents")
def incidents(request: Request, daemon: Daemon, wanted: Wanted, number: PageNumber = 1) -> Response:
    return page(
        request,
        "incident_list",
        "Incidents",
        found=_incidents(daemon, wanted, number, _PAGE_ROWS),
        customers=sorted(daemon.archive.customers.prefixes, key=str.casefold),
        severities=SEVERITIES,
    )


@router.get("/incidents/{name}")
def incident(request: Request, daemon: Daemon, name: str, unit: Unit = "pps") -> Response:
    stored = daemon.archive.incident(name)
    return page(
        request,
        "incident",
        f"Incident {name}",
        stored=stored,
        unit=unit,
        chart=attack_chart(stored.incident, *daemon.archive.traffic_around(stored), unit),
        rules=[each for each in _rules(daemon) if name in (each.incident, *each.earlier_incidents)],
        audit=reports.audit_of(daemon.archive, name),
    )


@router.get("/incidents/{name}/report")
def incident_report(daemon: Daemon, name: str) -> Response:
    return HTMLResponse(reports.incident_report(daemon.archive, name))


@router.get("/target")
def target(
    request: Request, daemon: Daemon, address: str, period: ShownPeriod, unit: Unit = "pps"
) -> Response:
    address = text_of(parsed(address))
    series, whose = daemon.archive.series_around(address)
    wanted = IncidentFilter(target=address)
    content = _traffic_page(daemon, series, wanted, period, unit)
    rules = [each for each in _rules(daemon) if parsed(each.rule.target).overlaps(parsed(address))]
    return page(request, "target", address, address=address, whose=whose, rules=rules, **content)


@router.get("/customer")
def customer(
    request: Request, daemon: Daemon, name: str, period: ShownPeriod, unit: Unit = "pps"
) -> Response:
    customers = daemon.archive.customers
    name = customers.named(name)
    content = _traffic_page(
        daemon, customer_series(name), IncidentFilter(customer=name), period, unit
    )
    rules = [each for each in _rules(daemon) if name in customers.within(parsed(each.rule.target))]
    prefixes = list(map(text_of, customers.prefixes[name]))
    return page(request, "customer", name, prefixes=prefixes, rules=rules, **content)


def _traffic_page(
    daemon: Components, series: str, wanted: IncidentFilter, period: Period, unit: Unit
) -> dict[str, Any]:
    traffic = daemon.archive.history(series, period)
    in_period = replace(wanted, since=period.since, until=period.until)
    return {
        "period": period,
        "unit": unit,
        "traffic": traffic,
        "traffic_charts": charts_of(traffic, unit),
        "found": _incidents(daemon, in_period, 1, _BRIEF_ROWS),
    }


@router.get("/customer/report")
def customer_report(daemon: Daemon, name: str, period: ReportPeriod) -> Response:
    return HTMLResponse(reports.customer_report(daemon.archive, name, period))


@router.get("/customers")
def customers(
    request: Request, daemon: Daemon, search: str = "", number: PageNumber = 1
) -> Response:
    owned, rates = daemon.archive.customers, daemon.recorder.recent_rates()
    still_open = daemon.dispatcher.announced.open.copy().values()
    attacks = Counter(name for each in still_open for name in owned.of(each))
    names = [each for each in owned.prefixes if search.strip().casefold() in each.casefold()]
    rows = [
        (name, owned.prefixes[name], attacks[name], rates.get(customer_series(name)))
        for name in sorted(names, key=lambda each: (not attacks[each], each.casefold()))
    ]
    return page(request, "customers", "Customers", found=Listing.of(rows, number))


@router.get("/mitigations")
def mitigations(request: Request, daemon: Daemon, number: PageNumber = 1) -> Response:
    return page(
        request,
        "mitigations",
        "Mitigations",
        rules=Listing.of(_rules(daemon), number),
        is_paused=daemon.enforcer.is_paused,
        silences=daemon.archive.store.silences(time.time()),
        audit=reports.audit_of(daemon.archive, None)[::-1][:_PAGE_ROWS],
    )


@router.get("/feeds")
def feeds(request: Request, daemon: Daemon) -> Response:
    receivers = list(daemon.dispatcher.router.receivers.values())
    forwarded = {str(each): daemon.forwarder.dropped[str(each)] for each in daemon.settings.forward}
    return page(request, "feeds", "Feeds", receivers=receivers, forwarded=forwarded)
