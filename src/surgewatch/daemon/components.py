"""The running parts of the daemon, as the web server and the control socket see them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from surgewatch.config import Settings
from surgewatch.daemon import stored_commands
from surgewatch.daemon.archive import Archive
from surgewatch.daemon.commands import (
    Command,
    ControlRequest,
    HistoryRequest,
    ListRequest,
    MarkRequest,
    ReloadRequest,
    SilenceRequest,
    UnsilenceRequest,
)
from surgewatch.daemon.dispatcher import Dispatcher
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.engine import Engine
from surgewatch.daemon.health import problems_of
from surgewatch.daemon.history.recorder import Recorder
from surgewatch.daemon.storage.store import Store
from surgewatch.inputs.live.forwarding import Forwarder


@dataclass
class Components:
    settings: Settings
    engine: Engine
    dispatcher: Dispatcher
    enforcer: Enforcer
    recorder: Recorder
    forwarder: Forwarder
    store: Store
    archive: Archive
    reload: Callable[[Components], list[str]]
    lasting_problems: list[str]
    """Those found at the start, which only a restart can cure."""
    reload_problems: list[str] = field(default_factory=list)
    has_reload_failed: bool = False

    @property
    def problems(self) -> list[str]:
        own = [
            self.enforcer.problem,
            "Automatic enforcement is paused." if self.enforcer.is_paused else "",
            self.dispatcher.writer.problem,
            self.recorder.problem,
            *(receiver.problem for receiver in self.dispatcher.router.receivers.values()),
        ]
        of_feeds = problems_of(self.engine.status) + self.forwarder.problems
        return [*self.lasting_problems, *self.reload_problems, *of_feeds, *filter(None, own)]

    def carry_out(self, command: Command, by: str) -> list[str]:
        """Returns what was done."""
        if not isinstance(command, MarkRequest | SilenceRequest | UnsilenceRequest):
            return self.enforcer.command(command, by)
        done = [stored_commands.carry_out(command, self.store, by)]
        self.dispatcher.writer.read_decisions()
        if isinstance(command, MarkRequest) and not command.is_attack:
            done += self.enforcer.command(command, by)
        return done

    def answer(self, request: ControlRequest, by: str) -> Any:
        match request:
            case ListRequest():
                return [entry.as_dict() for entry in self.enforcer.entries()]
            case HistoryRequest():
                return self.recorder.traffic(request.series, request.period).as_dict()
            case ReloadRequest():
                return self.reload(self)
        return self.carry_out(request, by)
