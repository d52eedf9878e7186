"""Starts the daemon's threads, and stops them in the right order."""

import errno
import logging
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event as Flag
from threading import Thread
from typing import Any, Self

from surgewatch.config import Settings
from surgewatch.core.addresses import Endpoint, number_of, parsed, text_of
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Event
from surgewatch.core.wording import counted
from surgewatch.daemon import control
from surgewatch.daemon.alerts.scripts import ScriptChannel
from surgewatch.daemon.archive import Archive
from surgewatch.daemon.components import Components
from surgewatch.daemon.dispatcher import Dispatcher
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.engine import Engine
from surgewatch.daemon.health import Health
from surgewatch.daemon.history.recorder import Recorder
from surgewatch.daemon.queue import DroppingQueue
from surgewatch.daemon.reloading import Reloader, check_for_service, configure_forwarder
from surgewatch.daemon.setup import Setup
from surgewatch.daemon.status import Status
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.store import Store, readable
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.live.feeds import LiveInput
from surgewatch.inputs.live.forwarding import Forwarder
from surgewatch.inputs.live.interface import InterfaceRing
from surgewatch.inputs.live.udp import Listener, bound
from surgewatch.inputs.netflow.collector import Collector
from surgewatch.inputs.pcap.tunnels import new_tunnels
from surgewatch.inputs.source_networks import new_source_networks
from surgewatch.mitigation.managed import AuditEntry

log = logging.getLogger(__name__)

_SMALL_BUFFER_BYTES = 4 << 20
_LAST_ALERTS_SECONDS = 3


class Daemon:
    """Runs from the moment it is made. Iterating gives its events, until `stop` has been called.

    Use it in a `with` block, or iterate to the end.
    """

    def __init__(self, read_settings: Callable[[], Settings]) -> None:
        settings = read_settings()
        check_for_service(settings)
        self._outbox: DroppingQueue[Event | str] = DroppingQueue()
        self.http: Endpoint | None = None
        self._is_stopping, self._has_stopped = False, Flag()
        self._failure: BaseException | None = None
        self._lasting_problems: list[str] = []
        with readable(settings.state), ExitStack() as parts:
            self._start(settings, read_settings, parts)
            Thread(target=self._wind_down, args=[parts.pop_all()], daemon=True).start()

    def _start(self, settings: Settings, read: Callable[[], Settings], parts: ExitStack) -> None:
        """`parts` undoes it all in reverse, so each thread ends before those that it feeds."""
        source_networks, protected = new_source_networks(), settings.protected
        setup = Setup.load(settings, source_networks)
        forwarder = parts.enter_context(closing(Forwarder()))
        configure_forwarder(forwarder, settings)
        listeners = [
            parts.enter_context(closing(Listener(each, forwarder))) for each in settings.listen
        ]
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
        store = self._open_store(settings.state, parts)
        collector = Collector(settings.senders, new_tunnels(protected), source_networks)
        known_silent = _restore_exporters(collector, settings, store) if listeners else set()
        live_input = LiveInput(
            listeners, rings, collector, settings.count_at, InsideInterfaces(protected)
        )
        self._reloader = Reloader(read, source_networks, forwarder, rings)
        enforcer = Enforcer(settings, store, self._tell)
        dispatcher = Dispatcher(setup, store, Health(known_silent), enforcer, self._outbox)
        folder = store.path.parent if store.path else parts.enter_context(TemporaryDirectory())
        recorder = parts.enter_context(closing(Recorder(settings, Path(folder))))
        engine = Engine(setup, live_input, dispatcher, recorder)
        # Pages search through a connection of their own, so that no alert waits for them.
        reader = parts.enter_context(closing(Store(Path(folder), "read"))) if store.path else store
        reader.customers = settings.ownership
        self.components = components = Components(
            settings,
            engine,
            dispatcher,
            enforcer,
            recorder,
            forwarder,
            store,
            Archive(reader, recorder.traffic, dispatcher.writer.unsaved_incidents),
            self._reloader.reload,
            self._lasting_problems,
        )
        baselines, long_baselines = store.baselines(), store.long_baselines()

        parts.callback(dispatcher.save, is_last=True)
        parts.callback(self._close_receivers)
        self._stage(parts, enforcer.run)
        self._stage(parts, recorder.run)
        self._stage(parts, dispatcher.run)
        self._stage(parts, lambda stopping: engine.run(stopping, baselines, long_baselines))
        for backlog in live_input.backlogs:
            self._stage(parts, backlog.fill)
        self._stage(parts, partial(self._reloader.run, components))
        if settings.state and store.path:
            server_socket = parts.enter_context(control.listening(settings.state))
            self._stage(parts, partial(control.serve, server_socket, components.answer))
        if web_socket:
            from surgewatch.daemon.web.server import server_for

            server = server_for(components)
            parts.callback(self._thread(server.run, [web_socket]).join)
            parts.callback(setattr, server, "should_exit", True)
        kept = [len(each) for each in (baselines, long_baselines) if each is not None]
        self._say_ready(listeners, max(kept, default=None))

    def _open_store(self, folder: Path | None, parts: ExitStack) -> Store:
        try:
            if folder:
                parts.enter_context(locked(folder))
            return parts.enter_context(closing(Store(folder)))
        except InputError as error:
            if not _is_full_disk(error.__cause__):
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

    def _close_receivers(self) -> None:
        """A script gets its full time, or its ban would stay while nobody watches."""
        began = time.monotonic()
        receivers = self.components.dispatcher.router.receivers.values()
        for receiver in receivers:
            receiver.close()
        for receiver in receivers:
            seconds: float = _LAST_ALERTS_SECONDS
            if isinstance(receiver.channel, ScriptChannel):
                seconds += receiver.channel.timeout_seconds
            receiver.wait(max(began + seconds - time.monotonic(), 0))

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
        if (policy := settings.policy()).enforces:
            how = "automatically" if "automatic" in policy.modes else "on approval"
            how += " where the settings say so" * (len(policy.modes) > 1)
            is_paused = self.components.enforcer.is_paused
            paused = "; paused until 'surgewatch rules resume'" * is_paused
            log.info("Rules are enforced %s, through %s%s.", how, " and ".join(policy.via), paused)
        if self.http:
            log.info("The console is at http://%s/", self.http)
        feeds = [f"exports on {each}" for each in self.listening] + settings.interfaces
        targets = ", ".join(map(text_of, list(settings.prefixes)[:3])) or "any address"
        more = " and more" if len(settings.prefixes) > 3 else ""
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

    def reload(self) -> list[str]:
        """Read the settings and the model again. If they are wrong, the old ones go on."""
        return self._reloader.reload(self.components)

    def reload_soon(self) -> None:
        """The same for a signal handler. The outcome is logged."""
        self._reloader.is_wanted = True

    def wait(self, seconds: float) -> bool:
        """Whether it has stopped, after so long at most."""
        return self._has_stopped.wait(seconds)

    @property
    def settings(self) -> Settings:
        return self.components.settings

    @property
    def status(self) -> Status:
        return self.components.engine.status

    @property
    def problems(self) -> list[str]:
        return self.components.problems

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


def _is_full_disk(error: BaseException | None) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    code = getattr(error, "sqlite_errorcode", 0) & 255
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _restore_exporters(collector: Collector, settings: Settings, store: Store) -> set[str]:
    """Returns those that had fallen silent before."""
    known_silent, last_alive = set(), store.last_alive()
    for address, heard, body in store.exporters():
        if exporter := collector.exporter(*divmod(number_of(parsed(address)), 1 << 64)):
            with store.unless_damaged(f"what is known of exporter {address}"):
                exporter.restore(body)
            if last_alive - heard > settings.silent_seconds:
                exporter.heard_ns = int(heard * 1e9)
                known_silent.add(address)
    collector.expect_named()
    collector.faults.clear()
    collector.strangers.clear()
    return known_silent
