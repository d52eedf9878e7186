"""The process that ExaBGP runs. It is ExaBGP's child and not ours, so it withdraws when we die."""

import logging
import math
import os
import select
import time
from collections.abc import Iterator
from pathlib import Path

from surgewatch.mitigation.backends.routes import Routes, nlri_of, routes_in

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_LONGEST_SECONDS = 8 * 86_400


class Announcer:
    def __init__(self) -> None:
        self._until: Routes = {}
        self._deadlines: Routes = {}
        """Of what is in force, by the clock that cannot be set."""
        self._announced: dict[str, str] = {}
        """By NLRI. BGP holds one route for each, and a withdrawal takes whichever that is."""

    def commands(self, routes: Routes, now: float, monotonic: float) -> Iterator[str]:
        for route, until in routes.items():
            if self._until.get(route) == until:
                continue
            is_new = route not in self._until
            # One that has expired before we started may be left over from our predecessor.
            if until > now or is_new or route in self._deadlines:
                self._deadlines[route] = monotonic + min(until - now, _LONGEST_SECONDS)
        self._until = routes
        live = {r: end for r, end in self._deadlines.items() if end > monotonic and r in routes}
        # A drop wins over a limit, as it does in nftables.
        wanted = {nlri_of(r): r for r in sorted(live, key=lambda route: "discard" in route)}
        for nlri, route in wanted.items():
            if self._announced.get(nlri) != route:
                yield f"announce {route}"
        for route in self._deadlines:
            if nlri_of(route) not in wanted:
                yield f"withdraw {route}"
        self._deadlines, self._announced = live, wanted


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
