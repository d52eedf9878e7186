"""Work on each of many files, spread over a Ray cluster. Ray schedules, retries and transports."""

import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from surgewatch.core.errors import InputError, require_extra
from surgewatch.core.files import display_name
from surgewatch.core.zips import ZipMember

type Work[Item] = Callable[[Path], Iterator[Item]]

_CONNECT_SECONDS = 5


def spread[Item](address: str, work: Work[Item], paths: Sequence[Path]) -> Iterator[Item]:
    """What `work` yields for each path, in order."""
    with spread_files(address, work, paths) as results_of:
        for path in paths:
            yield from results_of(path)


@contextmanager
def spread_files[Item](
    address: str, work: Work[Item], paths: Sequence[Path]
) -> Iterator[Work[Item]]:
    """`work` as it is done on the cluster. It must yield the same when it is run again.

    Ask for the paths in their order. Their results may then be read side by side.
    """
    if pipes := [path for path in paths if not path.is_file()]:
        raise InputError(f"{display_name(pipes[0])}: with --ray, every input must be a file")
    with _connected(address) as ray:
        # A task has one core, so Polars must not take all of the machine's.
        task = ray.remote(runtime_env={"env_vars": {"POLARS_MAX_THREADS": "1"}})(_on_worker)
        shared = ray.put(work), Path.cwd(), version("surgewatch")
        waiting, ahead, being_read = deque(paths), deque[Any](), []

        def results_of(path: Path) -> Iterator[Item]:
            # Results wait in Ray's store, so workers stay only a little ahead.
            while waiting and len(ahead) <= ray.cluster_resources().get("CPU", 0) + 1:
                ahead.append(task.remote(waiting.popleft(), *shared))
            being_read.append(results := ahead.popleft())
            yield from map(ray.get, results)
            being_read.remove(results)

        try:
            yield results_of
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, InputError):
                raise InputError(str(cause)) from None
            reason = str(cause).strip().splitlines()[-1:]
            raise InputError(f"the Ray cluster failed: {' '.join(reason)}") from error
        finally:
            for unfinished in (*being_read, *ahead):
                ray.cancel(unfinished)


def _on_worker[Item](path: Path, work: Work[Item], folder: Path, expected: str) -> Iterator[Item]:
    host = socket.gethostname()
    if (found := version("surgewatch")) != expected:
        raise InputError(f"the node {host} has surgewatch {found}, and this machine {expected}")
    if not (folder / (path.archive() if isinstance(path, ZipMember) else path)).is_file():
        raise InputError(f"{folder / path}: the node {host} has no such file; all nodes need it")
    # Messages and scores name a file as it was given.
    with chdir(Path() if path.is_absolute() else folder):
        yield from work(path)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    require_extra("--ray", "ray", extra="ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the working folder, captures and all.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this means loopback
        options["include_dashboard"] = False
    elif address != "auto":
        _check_reachable(address)
    import ray

    if ray.is_initialized():  # by the program that called us
        yield ray
        return
    try:
        ray.init(address, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the Ray cluster at '{address}': {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        head = urlsplit(f"//{address}")
        if not head.port:
            raise ValueError("give local, auto, or the head node's HOST:PORT")
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at '{address}' ({error})") from None
