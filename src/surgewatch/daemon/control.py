"""How commands reach a running service: a socket in its state folder, for its owner alone."""

import json
import os
import pwd
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event as Flag
from typing import Any

from pydantic import TypeAdapter, ValidationError

from surgewatch.core.errors import InputError
from surgewatch.daemon.commands import ControlRequest

_LONGEST_REQUEST = 1 << 16
_REQUEST_SECONDS = 2
_ANSWER_SECONDS = 60


_REQUEST: TypeAdapter[ControlRequest] = TypeAdapter(ControlRequest)
Handler = Callable[[ControlRequest, str], Any]


def user_of(uid: int) -> str:
    with suppress(KeyError):
        return f"user {pwd.getpwuid(uid).pw_name}"
    return f"user {uid}"


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path may be only 107 bytes long."""
    handle = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{handle}/control"
    finally:
        os.close(handle)


@contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    path = folder / "control"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server:
        with _address(folder) as address:
            server.bind(address)
        path.chmod(0o600)
        server.listen()
        server.settimeout(0.1)
        try:
            yield server
        finally:
            path.unlink(missing_ok=True)


def serve(server: socket.socket, handle: Handler, stopping: Flag) -> None:
    while not stopping.is_set():
        with suppress(OSError), server.accept()[0] as client:
            client.settimeout(_REQUEST_SECONDS)
            _, uid, _ = struct.unpack(
                "3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            with client.makefile("rb") as lines:
                answer = _answer(lines.readline(_LONGEST_REQUEST), handle, user_of(uid))
            client.sendall(json.dumps(answer).encode())


def _answer(line: bytes, handle: Handler, user: str) -> dict[str, Any]:
    try:
        request = _REQUEST.validate_json(line, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{each}: " for each in first["loc"][2:])
        return {"error": f"the request is refused: {place}{first['msg']}"}
    try:
        return {"result": handle(request, user)}
    except InputError as error:
        return {"error": str(error)}


def ask(folder: Path, **request: object) -> Any:
    """None if no service is running."""
    try:
        with socket.socket(socket.AF_UNIX) as client, _address(folder) as address:
            client.settimeout(_ANSWER_SECONDS)
            client.connect(address)
            client.sendall(json.dumps(request).encode() + b"\n")
            with client.makefile("rb") as lines:
                answer = json.load(lines)
    except FileNotFoundError, ConnectionRefusedError:
        return None
    except (OSError, json.JSONDecodeError) as error:
        raise InputError(f"{folder}: the service cannot be reached ({error})") from None
    if "error" in answer:
        raise InputError(answer["error"])
    return answer["result"]


def demand(folder: Path, **request: object) -> list[str]:
    """For what needs a running service. Returns what was done."""
    if (done := ask(folder, **request)) is None:
        raise InputError(f"{folder}: no 'surgewatch watch' is running with this state")
    return list(done)
