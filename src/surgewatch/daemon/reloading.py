"""New settings and a new model for a running service, with no gap in detection."""

from collections.abc import Callable
from contextlib import suppress
from threading import Event as Flag
from threading import Lock

from surgewatch.config import Settings, validated
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.errors import InputError
from surgewatch.daemon.alerts.messages import Message
from surgewatch.daemon.components import Components
from surgewatch.daemon.setup import Setup
from surgewatch.inputs.live.forwarding import Forwarder
from surgewatch.inputs.live.interface import InterfaceRing
from surgewatch.inputs.source_networks import SourceNetworks

_POLL_SECONDS = 0.05


def check_for_service(settings: Settings) -> None:
    if not settings.listen and not settings.interfaces:
        raise InputError("there is nothing to watch: give --listen HOST:PORT or --interface NAME")
    if settings.policy().enforces and not settings.state:
        raise InputError("enforcement needs --state, for its rules and its audit log")


def configure_forwarder(forwarder: Forwarder, settings: Settings) -> None:
    forwarder.configure(settings.forward, PrefixSet([str(each) for each in settings.senders]))


class Reloader:
    def __init__(
        self,
        read: Callable[[], Settings],
        source_networks: SourceNetworks,
        forwarder: Forwarder,
        rings: list[InterfaceRing],
    ) -> None:
        self._read, self._source_networks = read, source_networks
        self._forwarder, self._rings = forwarder, rings
        self._lock = Lock()
        self.is_wanted = False
        """A signal handler may set this."""

    def run(self, components: Components, stopping: Flag) -> None:
        while not stopping.wait(_POLL_SECONDS):
            if self.is_wanted:
                self.is_wanted = False
                with suppress(InputError):  # it has been said
                    self.reload(components)

    def reload(self, components: Components) -> list[str]:
        """Returns what was done. If anything is wrong, nothing changes."""
        dispatcher = components.dispatcher
        with self._lock:
            try:
                settings, left_out = _with_sockets_of(components.settings, self._read())
                setup = Setup.load(settings, self._source_networks)
                components.enforcer.check(settings)
            except Exception as error:  # whatever a loader makes of a bad file, detection goes on
                text = f"The settings were not reloaded, and the old ones go on: {error}."
                components.reload_problems, components.has_reload_failed = [text], True
                dispatcher.outbox.put(text)
                dispatcher.inbox.put(Message.notice("reload_failed", text))
                raise InputError(text[0].lower() + text[1:-1]) from None
            self._take_up(setup, components)
            text = "The settings and the model are reloaded."
            if components.has_reload_failed:
                dispatcher.inbox.put(Message.notice("reloaded", text))
            components.has_reload_failed = False
            problems = [f"The change of {name} needs a restart." for name in left_out]
            components.reload_problems = problems
            dispatcher.outbox.put(text, *problems)
            return [text, *problems]

    def _take_up(self, setup: Setup, components: Components) -> None:
        components.settings = settings = setup.settings
        components.archive.store.customers = settings.ownership
        components.enforcer.follow(settings)
        components.dispatcher.inbox.put(setup)
        components.engine.follow(setup)
        components.recorder.follow(settings)
        configure_forwarder(self._forwarder, settings)
        for ring in self._rings:
            ring.protect(settings.protected)


def _with_sockets_of(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """What is open stays open, so the new settings must be safe with that. Names what differs."""
    kept = {"listen": old.listen, "interfaces": old.interfaces, "state": old.state}
    kept |= {"workers": old.workers}
    left_out = [name for name, value in kept.items() if getattr(new, name) != value]
    left_out += ["the address under [http]"] * (new.http.address != old.http.address)
    if left_out:
        http = dict(new.http) | {"address": old.http.address}
        fields = {name: getattr(new, name) for name in Settings.model_fields}
        new = validated(fields | kept | {"http": http})
    check_for_service(new)
    return new, left_out
