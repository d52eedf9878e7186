"""The JSON API, the metrics and the dashboard."""

import sqlite3
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from surgewatch.core.errors import InputError
from surgewatch.core.incident import iso_time, moment
from surgewatch.daemon.components import Components
from surgewatch.daemon.control import BanRequest, ChangeRequest, Command, UnbanRequest
from surgewatch.daemon.storage.store import StoredIncident
from surgewatch.daemon.web.guard import refusal
from surgewatch.daemon.web.metrics import registry_of
from surgewatch.mitigation.bans import Ban
from surgewatch.report.incidents import points_of
from surgewatch.report.page import render

_STALLED_NS = 10 * 10**9
_MOST_CONNECTIONS = 100
_LISTED = 25
_HEADERS = {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}
_HEADERS |= {"Cache-Control": "no-store"}


def server_for(daemon: Components) -> uvicorn.Server:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = refusal(request, daemon.settings.http) or await answer(request)
        response.headers.update(_HEADERS)
        return response

    _add_api(app, daemon)
    _add_pages(app, daemon)
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="critical",
        lifespan="off",
        ws="none",
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def _found(daemon: Components, name: str) -> StoredIncident:
    if stored := daemon.dispatcher.writer.incident(name):
        return stored
    raise HTTPException(404, "There is no such incident.")


def _add_api(app: FastAPI, daemon: Components) -> None:
    registry = registry_of(daemon)

    @app.get("/healthz")
    async def health() -> Response:
        is_alive = time.time_ns() - daemon.engine.status.time_ns < _STALLED_NS
        return JSONResponse({"status": "ok" if is_alive else "stalled"}, 200 if is_alive else 503)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/status")
    def status() -> Response:
        fields = asdict(daemon.engine.status)
        now = iso_time(moment(fields.pop("time_ns")))
        still_open = len(daemon.dispatcher.announced.open)
        return JSONResponse(
            {"time": now, "open_incidents": still_open, "problems": daemon.problems, **fields}
        )

    @app.get("/api/incidents")
    def incidents(
        is_open: Annotated[bool | None, Query(alias="open")] = None,
        limit: Annotated[int, Query(ge=1, le=5000)] = 100,
    ) -> Response:
        return JSONResponse(
            [each.as_dict() for each in daemon.dispatcher.writer.incidents(limit, is_open)]
        )

    @app.get("/api/incidents/{name}")
    def incident(name: str) -> Response:
        return JSONResponse(_found(daemon, name).as_dict())

    @app.post("/api/incidents/{name}/mark/{is_attack}")
    def mark(name: str, is_attack: bool) -> Response:
        try:
            daemon.dispatcher.writer.mark(name, is_attack)
        except (InputError, sqlite3.Error) as error:
            raise HTTPException(409, str(error)) from None
        return JSONResponse(_found(daemon, name).as_dict())

    @app.get("/api/rules")
    def rules() -> Response:
        return JSONResponse([entry.as_dict() for entry in daemon.enforcer.entries()])

    @app.post("/api/rules/{name}/{action}")
    def change(name: str, action: Literal["approve", "withdraw"], request: Request) -> Response:
        return carry_out(ChangeRequest(action=action, names=[name]), request)

    @app.post("/api/bans")
    def ban(ban: Ban, request: Request) -> Response:
        return carry_out(BanRequest(action="ban", ban=ban), request)

    @app.delete("/api/bans/{target:path}")
    def unban(target: str, request: Request) -> Response:
        return carry_out(UnbanRequest(action="unban", target=target), request)

    def carry_out(command: Command, request: Request) -> Response:
        by = f"web {request.client.host}" if request.client else "web"
        try:
            return JSONResponse(daemon.enforcer.command(command, by))
        except InputError as error:
            raise HTTPException(409, str(error)) from None


def _add_pages(app: FastAPI, daemon: Components) -> None:
    def panels() -> dict[str, Any]:
        dispatcher = daemon.dispatcher
        content = {
            "status": daemon.engine.status,
            "problems": daemon.problems,
            "open_count": len(dispatcher.announced.open),
            "still_open": dispatcher.writer.incidents(_LISTED, is_open=True),
            "past": dispatcher.writer.incidents(_LISTED, is_open=False),
            "protected": daemon.settings.of_target,
            "entries": daemon.enforcer.entries()[: 2 * _LISTED],
            "mode": daemon.settings.response.mode,
            "has_token": bool(daemon.settings.http.token),
            "now": time.time(),
        }
        traffic = [
            {"x": time_ns // 10**6, "pps": pps, "bps": bps}
            for time_ns, pps, bps in daemon.engine.traffic.history.copy()
        ]
        parts = {name: render(f"{name}.html", **content) for name in ("headlines", "panels")}
        return {"parts": parts, "traffic": traffic}

    @app.get("/")
    def dashboard() -> Response:
        return HTMLResponse(render("dashboard.html", title="Live", charts=panels()))

    @app.get("/panels")
    def refreshed() -> Response:
        return JSONResponse(panels())

    @app.get("/incidents/{name}")
    def incident_page(name: str) -> Response:
        stored = _found(daemon, name)
        target, points = stored.incident.target, points_of(stored.incident.timeline)
        charts = {"traffic": [], "attacks": [{"target": target, "points": points}]}
        return HTMLResponse(
            render("incident.html", title=f"Attack on {target}", stored=stored, charts=charts)
        )
