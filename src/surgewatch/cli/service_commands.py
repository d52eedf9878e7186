"""`watch`, `check` and `incidents`."""

import logging
import signal
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import surgewatch
from surgewatch.cli.options import Json, Model, StateFolder, Switch
from surgewatch.cli.terminal import print_table, printable
from surgewatch.core.incident import Event
from surgewatch.core.wording import counted, duration
from surgewatch.report.incident_text import headline_of, summary_of, vector_name

log = logging.getLogger(__name__)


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
    json: Json = False,
) -> None:
    """Watch NetFlow, IPFIX, sFlow or interfaces for attacks, until stopped.

    Args:
        listen: HOST:PORT to take NetFlow v5 and v9, IPFIX and sFlow on; repeatable.
        interface: An interface to capture on; repeatable.
        protect: Look only at targets in this prefix; repeatable.
        exporter: An address or prefix that may send exports; repeatable. Needed beyond loopback.
        state: A folder to keep incidents, templates and baselines in.
        http: HOST:PORT to serve the dashboard, the API and the metrics on.
        config: A TOML file with these and further settings.
    """
    with surgewatch.watch(
        listen=listen,
        interfaces=interface,
        protect=protect,
        exporters=exporter,
        state=state,
        http=http,
        model=model,
        config=config,
    ) as service:
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) != signal.SIG_IGN:
                signal.signal(ending, lambda *_: service.stop())
        shown: dict[str, str] = {}
        for event in service:
            incident = event.incident
            if json:
                _print_if_possible(dumps(event.as_dict()))
            elif event.kind != "update" or shown.get(incident.id) != incident.severity:
                name = service.settings.of_target(incident.target).name
                _print_if_possible(
                    f"{printable(headline_of(event, name))}\n{summary_of(incident)}\n"
                )
            shown[incident.id] = incident.severity
            if event.kind == "end":
                del shown[incident.id]
    log.info("Stopped.")


def _print_if_possible(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:  # a full disk must not end the service
        log.warning("An event could not be printed: %s.", error.strerror)


def check(config: Path, /, *, test_alert: Switch = False) -> None:
    """Check a settings file of watch.

    Args:
        config: The TOML file.
        test_alert: Also send a test to every receiver of alerts.
    """
    receivers = counted(len(surgewatch.check(config, test_alert=test_alert)), "receiver")
    outcome = f"A test went to {receivers}." if test_alert else f"It has {receivers} of alerts."
    print(f"{config} is valid. {outcome}")


def incidents(
    name: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    state: StateFolder,
    only_open: Annotated[Switch, Parameter(name="--open")] = False,
    limit: int = 100,
    mark: Literal["true", "false"] | None = None,
    json: Json = False,
) -> None:
    """List the incidents that watch has kept, or show one.

    Args:
        name: Show the incident with this ID.
        only_open: Leave out those that have ended.
        limit: List so many at most; 100 if not given.
        mark: Say whether that incident was a real attack, for adapt to learn from.
    """
    found = surgewatch.incidents(
        state, name, only_open=only_open, limit=limit, mark=None if mark is None else mark == "true"
    )
    if json:
        print(*(dumps(each.as_dict()) for each in found), sep="\n", end="\n" * bool(found))
    elif name:
        (stored,) = found
        event = Event("start" if stored.is_open else "end", stored.incident, (), stored.absorbed_by)
        print(headline_of(event), summary_of(stored.incident, in_full=True), sep="\n")
        if stored.is_attack is not None:
            print(f"  marked   {'a real attack' if stored.is_attack else 'a false alarm'}")
    else:
        rows = [
            (
                (incident := each.incident).id,
                f"{incident.start:%Y-%m-%d %H:%M:%S}",
                "open"
                if each.is_open
                else duration((incident.end - incident.start).total_seconds()),
                incident.target,
                incident.severity,
                f"{incident.peak_pps:,}",
                vector_name(incident.vectors[0]),
            )
            for each in found
        ]
        heading = "ID", "Start (UTC)", "Lasted", "Target", "Severity", "Peak pps", "Main vector"
        print_table(heading, rows, "No incidents.")
