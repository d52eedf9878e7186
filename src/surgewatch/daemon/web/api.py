"""The JSON API, the health check and the metrics."""

import time
from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from surgewatch.core.incident import iso_time, moment
from surgewatch.daemon import commands, reports
from surgewatch.daemon.silences import NewSilence
from surgewatch.daemon.web.metrics import registry_of
from surgewatch.daemon.web.parameters import By, Daemon, ShownPeriod, Wanted
from surgewatch.mitigation.bans import Ban

router = APIRouter()


@router.get("/healthz")
async def health(daemon: Daemon) -> Response:
    is_alive = not daemon.engine.status.is_stalled
    return JSONResponse({"status": "ok" if is_alive else "stalled"}, 200 if is_alive else 503)


@router.get("/metrics")
def metrics(daemon: Daemon) -> Response:
    return Response(generate_latest(registry_of(daemon)), media_type=CONTENT_TYPE_LATEST)


@router.get("/api/status")
def status(daemon: Daemon) -> Response:
    fields = asdict(daemon.engine.status)
    now = iso_time(moment(fields.pop("time_ns")))
    fields["lost_feeds"] = len(fields.pop("lost_feeds_ns"))
    still_open = len(daemon.dispatcher.announced.open)
    return JSONResponse(
        {"time": now, "open_incidents": still_open, "problems": daemon.problems, **fields}
    )


@router.get("/api/incidents")
def incidents(
    daemon: Daemon,
    wanted: Wanted,
    limit: Annotated[int, Query(ge=1, le=5000)] = 100,
    offset: int = 0,
) -> Response:
    found, total = daemon.archive.find(wanted, limit, offset)
    return JSONResponse([each.as_dict() for each in found], headers={"X-Total-Count": str(total)})


@router.get("/api/incidents/{name}")
def incident(daemon: Daemon, name: str) -> Response:
    return JSONResponse(daemon.archive.incident(name).as_dict())


@router.get("/api/incidents/{name}/sources.csv")
def sources(daemon: Daemon, name: str) -> Response:
    text = reports.sources_csv(daemon.archive, name)
    headers = {"Content-Disposition": f'attachment; filename="sources-{name}.csv"'}
    return Response(text, media_type="text/csv", headers=headers)


@router.post("/api/incidents/{name}/mark/{is_attack}")
def mark(daemon: Daemon, by: By, name: str, is_attack: bool) -> Response:
    command = commands.MarkRequest(action="mark", incident=name, is_attack=is_attack)
    done = daemon.carry_out(command, by)
    return JSONResponse(daemon.archive.incident(name).as_dict() | {"done": done})


@router.get("/api/customers")
def customers(daemon: Daemon) -> Response:
    owned = daemon.archive.customers.prefixes
    return JSONResponse({name: list(map(str, prefixes)) for name, prefixes in owned.items()})


@router.get("/api/history")
def history(
    daemon: Daemon, period: ShownPeriod, target: str | None = None, customer: str | None = None
) -> Response:
    archive = daemon.archive
    return JSONResponse(archive.history(archive.series_of(target, customer), period).as_dict())


@router.get("/api/rules")
def rules(daemon: Daemon) -> Response:
    return JSONResponse([entry.as_dict() for entry in daemon.enforcer.entries()])


@router.post("/api/rules/resume")
def resume(daemon: Daemon, by: By) -> list[str]:
    return daemon.carry_out(commands.ResumeRequest(action="resume"), by)


@router.delete("/api/rules")
def withdraw_all(daemon: Daemon, by: By) -> list[str]:
    return daemon.carry_out(commands.ChangeRequest(action="withdraw", names=[]), by)


@router.post("/api/rules/{name}/{action}")
def change(daemon: Daemon, by: By, name: str, action: Literal["approve", "withdraw"]) -> list[str]:
    return daemon.carry_out(commands.ChangeRequest(action=action, names=[name]), by)


@router.post("/api/bans")
def ban(daemon: Daemon, by: By, ban: Ban) -> list[str]:
    return daemon.carry_out(commands.BanRequest(action="ban", ban=ban), by)


@router.delete("/api/bans/{target:path}")
def unban(daemon: Daemon, by: By, target: str) -> list[str]:
    return daemon.carry_out(commands.UnbanRequest(action="unban", target=target), by)


@router.get("/api/silences")
def silences(daemon: Daemon) -> Response:
    return JSONResponse([each.as_dict() for each in daemon.archive.store.silences(time.time())])


@router.post("/api/silences")
def silence(daemon: Daemon, by: By, silence: NewSilence) -> list[str]:
    return daemon.carry_out(commands.SilenceRequest(action="silence", silence=silence), by)


@router.delete("/api/silences/{name}")
def unsilence(daemon: Daemon, by: By, name: str) -> list[str]:
    return daemon.carry_out(commands.UnsilenceRequest(action="unsilence", silence=name), by)


@router.post("/api/reload")
def reload(daemon: Daemon) -> list[str]:
    return daemon.reload(daemon)
