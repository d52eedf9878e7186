"""The process that ExaBGP runs. It is ExaBGP's child and not ours, so it withdraws when we die."""

import logging
import math
import os
import select
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from surgewatch.mitigation.backends.exabgp_status import ExabgpStatus
from surgewatch.mitigation.backends.routes import Routes, nlri_of, routes_in

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_ASKING_SECONDS = 1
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


class Conversation:
    """ExaBGP answers each command in turn, and ends each answer with "done" or "error"."""

    def __init__(self) -> None:
        self._unanswered: deque[str] = deque()
        self._is_accepted: dict[str, bool] = {}
        """By NLRI."""
        self._established: list[str] = []
        self._listed: list[str] = []
        self._unfinished = b""

    @property
    def is_waiting(self) -> bool:
        return bool(self._unanswered)

    def say(self, command: str) -> None:
        self._unanswered.append(command)
        print(command, flush=True)

    def hear(self, text: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + text).split(b"\n")
        for words in (line.decode("ascii", "replace").split() for line in lines):
            if words in (["done"], ["error"]) and self._unanswered:
                self._answered(self._unanswered.popleft(), words == ["done"])
            elif "established" in words:
                self._listed.append(words[0])

    def _answered(self, command: str, is_done: bool) -> None:
        verb, _, route = command.partition(" ")
        if verb == "announce":
            self._is_accepted[nlri_of(route)] = is_done
        elif verb == "withdraw":
            self._is_accepted.pop(nlri_of(route), None)
        else:
            self._established, self._listed = self._listed, []

    def status(self, now: float) -> ExabgpStatus:
        accepted, refused = (
            [nlri for nlri, own in self._is_accepted.items() if own == outcome]
            for outcome in (True, False)
        )
        return ExabgpStatus(now, self._established, accepted, refused)


def announce(path: Path) -> None:
    """Follow a routes file on standard output, until ExaBGP closes standard input."""
    announcer, conversation, problem, text = Announcer(), Conversation(), "", ""
    routes: Routes = {}
    asked = -math.inf
    try:
        while True:
            if select.select([0], [], [], _POLL_SECONDS)[0]:
                if not (answer := os.read(0, 1 << 16)):
                    return
                conversation.hear(answer)
                if not conversation.is_waiting:
                    with suppress(OSError):  # `watch` says so, and the routes matter more
                        conversation.status(time.time()).write(path)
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
                conversation.say(command)
            if not conversation.is_waiting and time.monotonic() - asked > _ASKING_SECONDS:
                conversation.say("show neighbor summary")
                asked = time.monotonic()
    finally:
        for command in announcer.commands({}, math.inf, math.inf):
            print(command, flush=True)
