"""The process that ExaBGP runs. It is ExaBGP's child and not ours, so it withdraws when we die."""

import logging
import math
import os
import select
import time
from collections.abc import Iterator
from pathlib import Path

from surgewatch.response.routes import Routes, routes_in

log = logging.getLogger(__name__)

_POLL_SECONDS, _LONGEST_SECONDS = 0.2, 8 * 86_400


class Announcer:
    def __init__(self) -> None:
        self._until: Routes = {}
        self._deadlines: Routes = {}
        """Of what is announced, by the clock that cannot be set."""

    def commands(self, routes: Routes, now: float, monotonic: float) -> Iterator[str]:
        for route, until in routes.items():
            if self._until.get(route) == until:
                continue
            is_new = route not in self._until
            if until > now and route not in self._deadlines:
                yield f"announce {route}"
            # One that has expired before we started may be left over from our predecessor.
            if until > now or is_new or route in self._deadlines:
                self._deadlines[route] = monotonic + min(until - now, _LONGEST_SECONDS)
        self._until = routes
        for route, deadline in list(self._deadlines.items()):
            if deadline <= monotonic or route not in routes:
                del self._deadlines[route]
                yield f"withdraw {route}"


def announce(path: Path) -> None:
    """Follow a routes file on standard output, until ExaBGP closes standard input."""
    announcer, problem, text = Announcer(), "", ""
    routes: Routes = {}
    try:
        while not select.select([0], [], [], _POLL_SECONDS)[0] or os.read(0, 1 << 16):
            try:
                if (newer := path.read_text("ascii", "replace")) != text:
                    routes, text = routes_in(newer), newer
                problem = ""
            except FileNotFoundError:
                routes, text = {}, ""
            except (OSError, ValueError) as error:
                if str(error) != problem:
                    log.warning("%s cannot be read (%s); its routes will expire.", path, error)
                problem = str(error)
            for command in announcer.commands(routes, time.time(), time.monotonic()):
                print(command, flush=True)
    finally:
        for command in announcer.commands({}, math.inf, math.inf):
            print(command, flush=True)
