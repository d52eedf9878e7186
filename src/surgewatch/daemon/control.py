"""How commands reach a running service: a socket in its state folder, for its owner alone."""

import fcntl
import json
import os
import pwd
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event as Flag
from typing import IO, Any

from surgewatch.core.errors import InputError

_LONGEST_REQUEST = 1 << 16
_REQUEST_SECONDS = 2
_ANSWER_SECONDS = 60
Handler = Callable[[dict[str, Any], str], Any]


def locked(folder: Path) -> IO[str]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise InputError(f"{folder}: cannot keep the state here ({error.strerror})") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise InputError(f"{folder}: another 'surgewatch watch' keeps its state here") from None
    return lock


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
        with suppress(OSError, json.JSONDecodeError), server.accept()[0] as client:
            client.settimeout(_REQUEST_SECONDS)
            _, uid, _ = struct.unpack(
                "3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            with client.makefile("rb") as lines:
                request = json.loads(lines.readline(_LONGEST_REQUEST))
            try:
                answer = {"result": handle(request, user_of(uid))}
            except InputError as error:
                answer = {"error": str(error)}
            client.sendall(json.dumps(answer).encode())


def ask(folder: Path, **request: object) -> Any:
    """None if no service is running."""
    try:
        with socket.socket(socket.AF_UNIX) as client, _address(folder) as address:
            client.settimeout(_ANSWER_SECONDS)
            client.connect(address)
            client.sendall(json.dumps(request).encode() + b"\n")
            with client.makefile("rb") as lines:
                answer = json.load(lines)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except (OSError, json.JSONDecodeError) as error:
        raise InputError(f"{folder}: the service cannot be reached ({error})") from None
    if "error" in answer:
        raise InputError(answer["error"])
    return answer["result"]
