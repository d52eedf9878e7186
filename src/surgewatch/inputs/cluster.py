"""Work on files, spread over a Ray cluster: a task for each file, or objects that keep a state."""

import logging
import os
import pickle
import signal
import socket
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from threading import Event, current_thread, main_thread
from typing import Any
from urllib.parse import urlsplit

from surgewatch.core.errors import InputError, require_extra
from surgewatch.core.files import display_name
from surgewatch.core.zips import ZipMember

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5
_MOST_REPLACEMENTS = 3
# A worker has one core, so Polars must not take all of the machine's.
_RUNTIME = {"env_vars": {"POLARS_MAX_THREADS": "1"}}


@dataclass(frozen=True)
class _Job:
    paths: Sequence[Path]
    folder: Path = field(default_factory=Path.cwd)
    release: str = field(default_factory=lambda: version("surgewatch"))

    def enter(self) -> None:
        """On a node."""
        host = socket.gethostname()
        if (found := version("surgewatch")) != self.release:
            raise InputError(
                f"the node {host} has surgewatch {found}, and this machine {self.release}"
            )
        for path in self.paths:
            if not (
                self.folder / (path.archive() if isinstance(path, ZipMember) else path)
            ).is_file():
                raise InputError(
                    f"{self.folder / path}: the node {host} has no such file; all nodes need it"
                )
        if self.folder.is_dir():  # messages and scores name a file as it was given
            os.chdir(self.folder)


@dataclass(frozen=True)
class Cluster:
    ray: Any
    job: _Job
    actors: list[Any] = field(default_factory=list)
    has_ended: Event = field(default_factory=Event)

    @property
    def cores(self) -> int:
        return max(int(self.ray.cluster_resources().get("CPU", 0)), 1)


@contextmanager
def cluster(address: str, paths: Sequence[Path]) -> Iterator[Cluster]:
    if pipes := [path for path in paths if not path.is_file()]:
        raise InputError(f"{display_name(pipes[0])}: with --ray, every input must be a file")
    with _connected(address) as ray:
        joined = Cluster(ray, _Job(paths))
        try:
            yield joined
        finally:
            joined.has_ended.set()
            for actor in joined.actors:
                ray.kill(actor)


def spread[Item](
    address: str, work: Callable[[Path], Iterator[Item]], paths: Sequence[Path]
) -> Iterator[Item]:
    """What `work` yields for each path, in order. It must yield the same when it is run again."""
    with cluster(address, paths) as joined, _plain_errors(ray := joined.ray):
        task, shared = ray.remote(runtime_env=_RUNTIME)(_work_on), ray.put(work)
        waiting, begun = deque(paths), deque[Any]()
        try:
            while waiting or begun:
                # Results wait in Ray's store, so workers stay only a little ahead.
                while waiting and len(begun) <= joined.cores + 1:
                    begun.append(task.remote(_Job([waiting.popleft()]), shared))
                yield from map(ray.get, begun[0])
                begun.popleft()
        finally:
            for unfinished in begun:
                ray.cancel(unfinished)


def _work_on[Item](job: _Job, work: Callable[[Path], Iterator[Item]]) -> Iterator[Item]:
    job.enter()
    yield from work(job.paths[0])


class Remote:
    """Stands for an object on a node. If that is lost, a new one repeats its `steps` so far."""

    def __init__(
        self, joined: Cluster, kind: type, arguments: tuple[Any, ...], steps: Collection[str]
    ) -> None:
        self._cluster, self._steps = joined, steps
        self._recipe = pickle.dumps((kind, arguments))
        self._taken: list[tuple[str, bytes]] = []
        self._replacements = 0
        self._actor = self._start()

    def _start(self) -> Any:
        # It claims no core, so that it finds a place also when a whole node has been lost.
        options = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "runtime_env": _RUNTIME}
        host = self._cluster.ray.remote(**options)(_Host)
        self._cluster.actors.append(host.remote(self._cluster.job, self._recipe, self._taken))
        return self._cluster.actors[-1]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        ray, packed = self._cluster.ray, pickle.dumps(arguments)
        with _plain_errors(ray):
            while True:
                try:
                    answer = ray.get(self._actor.call.remote(name, packed))
                    break
                except ray.exceptions.RayActorError:
                    if self._replacements == _MOST_REPLACEMENTS or self._cluster.has_ended.is_set():
                        raise
                    log.warning("A worker was lost. Another takes over, and reads the input anew.")
                    self._replacements += 1
                    self._actor = self._start()
        if name in self._steps:
            self._taken.append((name, packed))
        return pickle.loads(answer)


class _Host:
    """Values travel pickled, since Ray would hand out arrays that cannot be written to."""

    def __init__(self, job: _Job, recipe: bytes, steps: list[tuple[str, bytes]]) -> None:
        self._job, self._recipe, self._steps = job, recipe, steps
        self._object: Any = None

    def call(self, name: str, arguments: bytes) -> bytes:
        if self._object is None:  # not in `__init__`, where an error would look like a loss
            self._job.enter()
            kind, own = pickle.loads(self._recipe)
            self._object = kind(*own)
            for step in self._steps:
                self.call(*step)
        return pickle.dumps(getattr(self._object, name)(*pickle.loads(arguments)))


@contextmanager
def _plain_errors(ray: Any) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, InputError):
            raise InputError(str(cause)) from None
        reason = str(cause).strip().splitlines()[-1:]
        raise InputError(f"the Ray cluster failed: {' '.join(reason)}") from error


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
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the Ray cluster at '{address}': {error}") from error
    try:
        if current_thread() is main_thread():  # Ray's own handler would leave half-written files
            signal.signal(signal.SIGTERM, on_termination)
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
