"""Starts the daemon's threads, and stops them in the right order."""

import logging
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from threading import Event as Flag
from threading import Thread
from typing import Any, Self

from surgewatch.config import Settings
from surgewatch.core.addresses import Endpoint, PrefixSet, number_of, parsed, text_of
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Event
from surgewatch.core.wording import counted
from surgewatch.daemon import control
from surgewatch.daemon.alerts import receivers_of
from surgewatch.daemon.components import Components
from surgewatch.daemon.dispatcher import Dispatcher
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.engine import Engine
from surgewatch.daemon.health import Health
from surgewatch.daemon.queue import DroppingQueue
from surgewatch.daemon.status import Status
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.store import Store, readable
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.live.feeds import LiveInput
from surgewatch.inputs.live.interface import InterfaceRing
from surgewatch.inputs.live.udp import Listener, bound
from surgewatch.inputs.netflow.collector import EVERYONE, Collector
from surgewatch.inputs.pcap.tunnels import new_tunnels
from surgewatch.mitigation.managed import AuditEntry

log = logging.getLogger(__name__)

_SMALL_BUFFER_BYTES = 4 << 20
_LAST_ALERTS_SECONDS = 3


class Daemon:
    """Runs from the moment it is made. Iterating gives its events, until `stop` has been called.

    Use it in a `with` block, or iterate to the end.
    """

    def __init__(self, settings: Settings) -> None:
        if not settings.listen and not settings.interfaces:
            raise InputError(
                "there is nothing to watch: give --listen HOST:PORT or --interface NAME"
            )
        if settings.response.mode != "propose" and not settings.state:
            raise InputError("enforcement needs --state, for its rules and its audit log")
        self.settings = settings
        self._outbox: DroppingQueue[Event | str] = DroppingQueue()
        self.receivers = receivers_of(settings)
        self.http: Endpoint | None = None
        self._is_stopping, self._has_stopped = False, Flag()
        self._failure: BaseException | None = None
        self._lasting_problems: list[str] = []
        with readable(settings.state), ExitStack() as parts:
            self._start(parts)
            Thread(target=self._wind_down, args=[parts.pop_all()], daemon=True).start()

    def _start(self, parts: ExitStack) -> None:
        """`parts` undoes it all in reverse, so each thread ends before those that it feeds."""
        settings = self.settings
        listeners = [parts.enter_context(closing(Listener(each))) for each in settings.listen]
        protected = PrefixSet([str(prefix) for prefix in settings.protect])
        rings = [
            parts.enter_context(closing(InterfaceRing(name, protected)))
            for name in settings.interfaces
        ]
        web_socket = None
        if address := settings.http.address:
            web_socket = parts.enter_context(bound(address, socket.SOCK_STREAM))
            web_socket.listen()  # clients wait here until the server's thread is up
            self.http = Endpoint(address.host, web_socket.getsockname()[1])
        self.listening = [listener.endpoint for listener in listeners]
        store = self._open_store(parts)
        collector, known_silent = _collector(settings, store, protected)
        live_input = LiveInput(
            listeners, rings, collector, settings.count_at, InsideInterfaces(protected)
        )
        self.enforcer = Enforcer(settings, store, self._tell)
        self.dispatcher = Dispatcher(
            settings, store, self.receivers, Health(known_silent), self.enforcer, self._outbox
        )
        self.engine = Engine(settings, live_input, self.dispatcher)
        self._components = Components(
            settings,
            self.engine,
            self.dispatcher,
            self.enforcer,
            self.receivers,
            self._lasting_problems,
        )
        baselines, long_baselines = store.baselines(), store.long_baselines()

        parts.callback(self.dispatcher.save, is_last=True)
        senders = [self._thread(each.run, self._outbox.put) for each in self.receivers]
        parts.callback(self._close_receivers, senders)
        self._stage(parts, self.enforcer.run)
        if settings.state and store.path:
            server_socket = parts.enter_context(control.listening(settings.state))
            self._stage(parts, partial(control.serve, server_socket, self.enforcer.answer))
        self._stage(parts, self.dispatcher.run)
        self._stage(parts, lambda stopping: self.engine.run(stopping, baselines, long_baselines))
        for backlog in live_input.backlogs:
            self._stage(parts, backlog.fill)
        if web_socket:
            from surgewatch.daemon.web.server import server_for

            server = server_for(self._components)
            parts.callback(self._thread(server.run, [web_socket]).join)
            parts.callback(setattr, server, "should_exit", True)
        kept = [len(each) for each in (baselines, long_baselines) if each is not None]
        self._say_ready(listeners, max(kept, default=None))

    def _open_store(self, parts: ExitStack) -> Store:
        folder = self.settings.state
        try:
            if folder:
                parts.enter_context(locked(folder))
            return parts.enter_context(closing(Store(folder)))
        except InputError as error:
            code = getattr(error.__cause__, "sqlite_errorcode", 0) & 255
            if code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
            self._lasting_problems.append(f"{error}. Nothing is saved until the next start.")
            log.warning("%s", self._lasting_problems[-1])
            return parts.enter_context(closing(Store(None)))

    def _tell(self, audit_entry: AuditEntry) -> None:
        if audit_entry.action != "renewed":
            self._outbox.put(f"{audit_entry}".removesuffix(".") + ".")

    def _thread(self, work: Callable[..., None], *arguments: Any) -> Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as failure:  # a service that is half alive would be trusted
                self._failure = self._failure or failure
                self.stop()

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _stage(self, parts: ExitStack, work: Callable[[Flag], None]) -> None:
        stopping = Flag()
        parts.callback(self._thread(work, stopping).join)
        parts.callback(stopping.set)

    def _close_receivers(self, senders: list[Thread]) -> None:
        deadline = time.monotonic() + _LAST_ALERTS_SECONDS
        for receiver in self.receivers:
            receiver.close()
        for sender in senders:
            sender.join(max(deadline - time.monotonic(), 0))

    def _say_ready(self, listeners: list[Listener], baselines: int | None) -> None:
        settings = self.settings
        if small := [each for each in listeners if each.buffer_bytes < _SMALL_BUFFER_BYTES]:
            log.warning(
                "The system grants a receive buffer of %d KiB, so bursts may be lost. Raise it "
                "with: sysctl -w net.core.rmem_max=16777216",
                small[0].buffer_bytes >> 10,
            )
        if not settings.state:
            log.info("Nothing is kept after this run; give --state FOLDER for that.")
        elif baselines is not None:
            log.info("Resuming with the baselines of %s.", counted(baselines, "target"))
        if (response := settings.response).mode != "propose":
            how = "automatically" if response.mode == "automatic" else "on approval"
            paused = (
                "; paused until 'surgewatch rules resume'" if self._components.is_paused else ""
            )
            log.info(
                "Rules are enforced %s, through %s%s.", how, " and ".join(response.via), paused
            )
        if self.http:
            log.info("The dashboard is at http://%s/", self.http)
        feeds = [f"exports on {each}" for each in self.listening] + settings.interfaces
        targets = ", ".join(map(text_of, list(settings.protect)[:3])) or "any address"
        more = " and more" if len(settings.protect) > 3 else ""
        log.info("Watching %s, for attacks on %s%s.", " and ".join(feeds), targets, more)

    def _wind_down(self, parts: ExitStack) -> None:
        try:
            with parts:
                while not self._is_stopping:
                    time.sleep(0.05)
        finally:
            self._has_stopped.set()

    def stop(self) -> None:
        """Open incidents end, and then the iteration does. A signal handler may call this."""
        self._is_stopping = True

    @property
    def status(self) -> Status:
        return self.engine.status

    @property
    def problems(self) -> list[str]:
        return self._components.problems

    def __iter__(self) -> Iterator[Event]:
        """Remarks are logged here too, so that a blocked log holds up no thread of the service."""
        is_last = False
        while not is_last:
            is_last = self._has_stopped.is_set()
            for item in self._outbox.take(0 if is_last else 0.1):
                if isinstance(item, str):
                    log.warning("%s", item)
                else:
                    yield item
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._has_stopped.wait()


def _collector(
    settings: Settings, store: Store, protected: PrefixSet
) -> tuple[Collector, set[str]]:
    """With the exporters that are expected, and those of them that had fallen silent before."""
    rates = {prefix: sender.sampling_rate or 0 for prefix, sender in settings.exporters.items()}
    collector = Collector(rates or dict.fromkeys(EVERYONE, 0), new_tunnels(protected))
    known_silent: set[str] = set()
    if not settings.listen:
        return collector, known_silent
    stored = store.exporters()
    last_alive = store.last_alive()
    for address, heard, body in stored:
        if exporter := collector.exporter(*divmod(number_of(parsed(address)), 1 << 64)):
            exporter.restore(body)
            if last_alive - heard > settings.silent_seconds:
                exporter.heard_ns = int(heard * 1e9)
                known_silent.add(address)
    for prefix in rates:
        if prefix.num_addresses == 1:
            collector.exporter(*divmod(number_of(prefix), 1 << 64))
    collector.faults.clear()
    collector.strangers.clear()
    return collector, known_silent
