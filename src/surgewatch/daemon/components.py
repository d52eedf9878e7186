"""The running parts of the daemon, as the web server and the caller see them."""

from dataclasses import dataclass

from surgewatch.config import Settings
from surgewatch.daemon.alerts import Receiver
from surgewatch.daemon.dispatcher import Dispatcher
from surgewatch.daemon.enforcer import Enforcer
from surgewatch.daemon.engine import Engine
from surgewatch.daemon.health import problems_of


@dataclass(frozen=True)
class Components:
    settings: Settings
    engine: Engine
    dispatcher: Dispatcher
    enforcer: Enforcer
    receivers: list[Receiver]
    lasting_problems: list[str]
    """Those found at the start, which only a restart can cure."""

    @property
    def is_paused(self) -> bool:
        return self.enforcer.is_paused and self.settings.response.mode == "automatic"

    @property
    def problems(self) -> list[str]:
        own = [
            self.enforcer.problem,
            "Automatic enforcement is paused." if self.is_paused else "",
            self.dispatcher.writer.problem,
            *(receiver.problem for receiver in self.receivers),
        ]
        return [*self.lasting_problems, *filter(None, own), *problems_of(self.engine.status)]
