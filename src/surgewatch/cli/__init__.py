"""The command line. Commands are thin calls of the Python API, which they import on first use."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from surgewatch.cli.adapt_command import adapt
from surgewatch.cli.capture_commands import flows
from surgewatch.cli.detection_commands import demo, detect, simulate
from surgewatch.cli.record_commands import history, incidents, report
from surgewatch.cli.rule_commands import exabgp, rules
from surgewatch.cli.service_commands import check, reload, watch
from surgewatch.cli.silence_commands import silences
from surgewatch.cli.table_commands import compare, evaluate, score, train
from surgewatch.cli.terminal import show_diagnostics
from surgewatch.core.errors import InputError

_BAD_INPUT = 2
_INTERRUPTED = 130
_CLOSED_PIPE = 141

app = App(
    name="surgewatch",
    help="A DDoS detector: a Transformer over windows of network flows.",
    version=lambda: version("surgewatch"),
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), show_default=False),
)
COMMANDS: list[Callable[..., Any]] = [detect, watch, incidents, history, report, rules, silences]
COMMANDS += [check, reload, exabgp, demo]
COMMANDS += [flows, score, evaluate, train, compare, adapt, simulate]
for place, command in enumerate(COMMANDS):
    app.command(command)
    app[command.name[0] if isinstance(command, App) else command.__name__].sort_key = place


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status."""
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        with show_diagnostics():
            command(*bound.args, **bound.kwargs)
        print(end="", flush=True)
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except (CycloptsError, InputError, OSError, UnicodeEncodeError) as error:
        print(f"surgewatch: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("surgewatch: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def main() -> None:
    # Ending by exception removes half-written files.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    # The libraries make a million lasting objects as they load. Searching those for garbage, as
    # they pile up and again at exit, would be a third of a short run.
    gc.set_threshold(500_000)
    status = run(sys.argv[1:])
    if "onnx" not in sys.modules:  # it would report its frozen objects as leaks
        gc.freeze()
    sys.exit(status)
