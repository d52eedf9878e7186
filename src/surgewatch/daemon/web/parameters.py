"""What the API and the console take from a request."""

import time
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant

from surgewatch.core.errors import InputError
from surgewatch.daemon.components import Components
from surgewatch.daemon.history.period import Period
from surgewatch.daemon.reports import REPORT_SECONDS
from surgewatch.daemon.storage.incident_filter import IncidentFilter

_FOR_MACHINES = ("/healthz", "/metrics")
"""Probes and scrapers may add what they like."""


def _names_in(dependant: Dependant) -> list[str]:
    own = [each.alias for each in dependant.query_params]
    return [name for each in dependant.dependencies for name in _names_in(each)] + own


async def check_names(request: Request) -> None:
    """A filter that is misspelt, doubled or empty would silently let everything through."""
    if request.scope["path"] in _FOR_MACHINES:
        return
    known = _names_in(request.scope["route"].dependant)
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if name not in known:
            choices = f"choose from {', '.join(known)}" if known else "this path takes none"
            raise InputError(f"there is no parameter '{name}'; {choices}")
        if len(values) > 1:
            raise InputError(f"the parameter '{name}' is given more than once")
        if not values[0].strip():
            raise InputError(f"the parameter '{name}' is empty; give a value, or leave it out")


async def _daemon(request: Request) -> Components:
    daemon: Components = request.app.state.daemon
    return daemon


async def _wanted(
    target: str | None = None,
    customer: str | None = None,
    since: str | None = None,
    until: str | None = None,
    severity: str | None = None,
    vector: str | None = None,
    search: str | None = None,
    is_open: Annotated[bool | None, Query(alias="open")] = None,
) -> IncidentFilter:
    return IncidentFilter(target, customer, since, until, severity, vector, search, is_open)


async def _period(since: str | None = None, until: str | None = None) -> Period:
    return Period.of(since, until, time.time())


async def _report_period(since: str | None = None, until: str | None = None) -> Period:
    return Period.of(since, until, time.time(), REPORT_SECONDS)


async def _by(request: Request) -> str:
    return f"web {request.client.host}" if request.client else "web"


Daemon = Annotated[Components, Depends(_daemon)]
Wanted = Annotated[IncidentFilter, Depends(_wanted)]
ShownPeriod = Annotated[Period, Depends(_period)]
ReportPeriod = Annotated[Period, Depends(_report_period)]
By = Annotated[str, Depends(_by)]
