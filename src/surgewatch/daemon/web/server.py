"""The web server, and how it answers mistakes: in JSON under /api, and else with a page."""

import sqlite3
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from surgewatch.core.errors import InputError, NotFoundError
from surgewatch.daemon.components import Components
from surgewatch.daemon.web import api, console
from surgewatch.daemon.web.connections import bounded_protocol
from surgewatch.daemon.web.guard import refusal
from surgewatch.daemon.web.parameters import check_names
from surgewatch.report.page import STATIC

_HEADERS = {
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def server_for(daemon: Components) -> uvicorn.Server:
    app = FastAPI(openapi_url=None, dependencies=[Depends(check_names)])
    app.state.daemon = daemon

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if not _is_for_api(request):  # a form sends its empty fields too
            given = [
                (name, value)
                for name, value in parse_qsl(request.scope["query_string"].decode("latin-1"))
                if value.strip()
            ]
            request.scope["query_string"] = urlencode(given).encode()
        response = refusal(request, daemon.settings.http) or await answer(request)
        response.headers.update(_HEADERS)
        if "etag" in response.headers:
            response.headers["Cache-Control"] = "no-cache"
        return response

    app.include_router(api.router)
    app.include_router(console.router)
    app.mount("/static/console", StaticFiles(directory=Path(__file__).with_name("static")))
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (InputError, sqlite3.Error, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _mistake)
    config = uvicorn.Config(
        app,
        http=bounded_protocol(),
        log_config=None,
        log_level="critical",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def _is_for_api(request: Request) -> bool:
    return str(request.scope["path"]).startswith("/api/")


def _mistake(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            status, text = error.status_code, error.detail
        case RequestValidationError():
            first = error.errors()[0]
            status, text = 422, f"{first['loc'][-1]}: {first['msg']}"
        case NotFoundError() if request.method == "GET":
            status, text = 404, str(error)
        case InputError():
            status, text = 422 if request.method == "GET" else 409, str(error)
        case _:
            status, text = 503, f"the state cannot be read ({error})"
    if _is_for_api(request):
        return JSONResponse({"detail": text}, status)
    return console.page(request, "mistake", "This cannot be shown", status, text=text)
