"""Prints a service's events. Output that nobody reads neither stops it nor keeps it from ending."""

import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from json import dumps
from threading import Thread
from typing import TYPE_CHECKING

from surgewatch.cli.terminal import printable
from surgewatch.core.wording import some_of
from surgewatch.daemon.queue import DroppingQueue
from surgewatch.report.incident_text import headline_of, summary_of

if TYPE_CHECKING:
    from surgewatch.daemon.lifecycle import Daemon

log = logging.getLogger(__name__)

_LAST_LINES_SECONDS = 3


def print_events(service: Daemon, as_json: bool) -> None:
    """Until the service has stopped. The log has a thread of its own, so either may be stuck."""
    lines: DroppingQueue[str] = DroppingQueue()
    read: Future[None] = Future()

    def read_all() -> None:
        try:
            for text in _texts(service, as_json):
                lines.put(text)
            log.info("Stopped.")
            read.set_result(None)
        except BaseException as failure:
            read.set_exception(failure)

    printer = Thread(target=_print_all, args=[lines, read], daemon=True)
    printer.start()
    Thread(target=read_all, daemon=True).start()
    while not service.wait(0.1):  # signal handlers run between the waits
        pass
    printer.join(_LAST_LINES_SECONDS)
    if printer.is_alive():  # the state is saved, and Python would hang in flushing the rest
        os._exit(1 if read.done() and read.exception() else 0)
    read.result()


def _texts(service: Daemon, as_json: bool) -> Iterator[str]:
    shown: dict[str, str] = {}
    for event in service:
        incident = event.incident
        if as_json:
            yield dumps(event.as_dict())
        elif event.kind != "update" or shown.get(incident.id) != incident.severity:
            headline = headline_of(event, some_of(service.settings.ownership.of(incident)))
            yield "\n".join(map(printable, [headline, *summary_of(incident).split("\n"), ""]))
        shown[incident.id] = incident.severity
        if event.kind == "end":
            del shown[incident.id]


def _print_all(lines: DroppingQueue[str], read: Future[None]) -> None:
    is_last = False
    while not is_last:
        is_last = read.done()
        for line in lines.take(0.1):
            try:
                print(line, flush=True)
            except BrokenPipeError:
                log.warning("Standard output is closed. Detection and alerts go on without it.")
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            except OSError as error:
                log.warning("An event could not be printed: %s.", error.strerror)
