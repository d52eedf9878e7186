"""`watch`, `check` and `reload`."""

import signal
from collections.abc import Sequence
from pathlib import Path

import surgewatch
from surgewatch.cli.event_printer import print_events
from surgewatch.cli.options import Json, Model, StateFolder, Switch, Workers
from surgewatch.core.wording import counted


def watch(
    *,
    listen: Sequence[str] = (),
    interface: Sequence[str] = (),
    protect: Sequence[str] = (),
    exporter: Sequence[str] = (),
    state: Path | None = None,
    http: str | None = None,
    model: Model = None,
    config: Path | None = None,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Watch NetFlow, IPFIX, sFlow or interfaces for attacks, until stopped.

    SIGHUP reloads the settings and the model.

    Args:
        listen: HOST:PORT to take NetFlow v5 and v9, IPFIX and sFlow on; repeatable.
        interface: An interface to capture on; repeatable.
        protect: Look only at targets in this prefix; repeatable.
        exporter: An address or prefix that may send exports; repeatable. Needed beyond loopback.
        state: A folder to keep incidents, templates and baselines in.
        http: HOST:PORT to serve the console, the API and the metrics on.
        config: A TOML file with these and further settings.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the settings are about to be read anyway
    with surgewatch.watch(
        listen=listen,
        interfaces=interface,
        protect=protect,
        exporters=exporter,
        state=state,
        http=http,
        model=model,
        config=config,
        workers=workers,
    ) as service:
        for ending in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(ending) != signal.SIG_IGN:
                signal.signal(ending, lambda *_: service.stop())
        signal.signal(signal.SIGHUP, lambda *_: service.reload_soon())
        print_events(service, as_json=json)


def check(config: Path, /, *, test_alert: Switch = False) -> None:
    """Check a settings file of watch.

    Args:
        config: The TOML file.
        test_alert: Also send a test to every receiver of alerts.
    """
    receivers = counted(len(surgewatch.check(config, test_alert=test_alert)), "receiver")
    outcome = f"A test went to {receivers}." if test_alert else f"It has {receivers} of alerts."
    print(f"{config} is valid. {outcome}")


def reload(*, state: StateFolder) -> None:
    """Have a running watch read its settings and its model again, as SIGHUP does."""
    print(*surgewatch.reload(state), sep="\n")
