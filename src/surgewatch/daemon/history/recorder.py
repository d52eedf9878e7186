"""Counts the feed into the history, on a thread of its own."""

import sqlite3
import time
from collections import defaultdict, deque
from functools import partial
from pathlib import Path
from threading import Event as Flag
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from surgewatch.config import Settings
from surgewatch.core.addresses import Prefix
from surgewatch.core.flow import FLOW, Flows
from surgewatch.core.series import DIRECTIONS
from surgewatch.daemon.counters.series import OPEN_SECONDS, Block, SeriesCounter
from surgewatch.daemon.history.database import HistoryDatabase, Tier
from surgewatch.daemon.history.period import Period
from surgewatch.daemon.history.traffic import Traffic, traffic_of

_CYCLE_SECONDS = 0.1
_REVIEW_SECONDS = 10
_RECENT_REVIEWS = 6
_AGE_REVIEWS = 30
_MOST_WAITING_RECORDS = 1 << 21
_MOST_UNSAVED_BLOCKS = 10_000
_BLOCKS_AT_ONCE = 100
_Totals = NDArray[np.float64]
"""[direction, unit]"""
_no_totals = partial(np.zeros, (len(DIRECTIONS), 2))


class Recorder:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._folder, self._settings, self._new_settings = folder, settings, settings
        self._database: HistoryDatabase | None = None
        self._lock = Lock()
        """Held while anything moves from the counter toward the database, and while reading."""
        self._counter = SeriesCounter(settings.protected, settings.ownership, int(time.time()))
        self._counter.add(np.empty(0, FLOW), 0)  # compiles now, and not in an attack
        self._waiting: deque[tuple[Flows, int]] = deque()
        self._given = self._taken = 0
        self._unsaved: deque[Block] = deque(maxlen=_MOST_UNSAVED_BLOCKS)
        self._heard = self._marked = time.time()
        self._tried_at = self._reviewed_at = time.monotonic()
        self._ages: deque[float] = deque([0], maxlen=_AGE_REVIEWS)
        self._recent: deque[tuple[float, dict[str, _Totals]]] = deque(maxlen=_RECENT_REVIEWS)
        self.totals: defaultdict[str, _Totals] = defaultdict(_no_totals)
        """Of the link and the customers, since the start."""
        self.attacked_hosts: list[Prefix] = []
        """They get a history however quiet they are."""
        self.records_dropped = 0
        self.problem = ""
        self._save()

    def add(self, flows: Flows, ahead_ns: int) -> None:
        """It never waits. `ahead_ns` leads from the records' clock to the system's."""
        if self._given - self._taken > _MOST_WAITING_RECORDS:
            self.records_dropped += len(flows)
        else:
            self._given += len(flows)
            self._waiting.append((flows, ahead_ns))

    def note_heard(self, second: float) -> None:
        """The last time at which a feed was known to work."""
        self._heard = second

    def follow(self, settings: Settings) -> None:
        self._new_settings = settings

    def run(self, stopping: Flag) -> None:
        while not stopping.wait(_CYCLE_SECONDS):
            self.step(time.time())
        self.step(time.time())
        with self._lock:
            self._unsaved += self._counter.close_all()
        while self._unsaved and self._save():
            pass

    def close(self) -> None:
        if self._database:
            self._database.close()

    def step(self, now: float) -> None:
        with self._lock:
            self._turn_over(int(now))
            if 0 < self._heard - self._marked <= self._settings.silent_seconds:
                self._counter.mark_watched(round(self._marked), round(self._heard))
            self._marked = self._heard
        for _ in range(len(self._waiting)):
            flows, ahead_ns = self._waiting.popleft()
            with self._lock:
                self._counter.add(flows, ahead_ns)
            self._taken += len(flows)
        with self._lock:
            self._ages[-1] = max(self._ages[-1], self._counter.take_longest_age())
            if time.monotonic() - self._reviewed_at >= _REVIEW_SECONDS:
                self._review(int(now))
        is_due = not self.problem or time.monotonic() - self._tried_at > _REVIEW_SECONDS
        if self._unsaved and is_due:
            self._save()

    def _turn_over(self, now: int) -> None:
        """Close the oldest minute, or all of them if the clock or the settings have changed."""
        age, settings = now - self._counter.origin, self._new_settings
        if settings is not self._settings or not 0 <= age < OPEN_SECONDS + 60:
            self._review(now)
            counter = SeriesCounter(settings.protected, settings.ownership, now)
            counter.take_hosts_of(self._counter)
            self._unsaved += self._counter.close_all()
            self._counter, self._settings = counter, settings
        elif age >= OPEN_SECONDS:
            self._unsaved += self._counter.close(60)

    def _review(self, now: int) -> None:
        self._counter.review(self.attacked_hosts, now)
        taken = self._counter.take_totals()
        for series, more in taken.items():
            self.totals[series] += more
        self._recent.append((time.monotonic() - self._reviewed_at, taken))
        self._reviewed_at = time.monotonic()
        self._ages.append(0)

    def _save(self) -> bool:
        """A few blocks at a time, so that neither counting nor a page waits for long."""
        self._tried_at = time.monotonic()
        with self._lock:
            count = min(len(self._unsaved), _BLOCKS_AT_ONCE)
            try:
                self._database = database = self._database or HistoryDatabase(self._folder)
                for index in range(count):
                    database.add(self._unsaved[index])
                if count == len(self._unsaved):
                    database.forget(time.time(), 86_400 * self._settings.retention_days)
                database.commit()
            except (sqlite3.Error, OSError) as error:
                if self._database:
                    self._database.roll_back()
                self.problem = f"The traffic history cannot be saved ({error})."
                return False
            for _ in range(count):
                self._unsaved.popleft()
        self.problem = ""
        return True

    def recent_rates(self) -> dict[str, _Totals]:
        """Packets and bytes a second, as they were reported in about the last minute."""
        recent = self._recent.copy()
        rates: dict[str, _Totals] = defaultdict(_no_totals)
        seconds = sum(each for each, _ in recent)
        for _, taken in recent:
            for series, totals in taken.items():
                rates[series] += totals / seconds
        return dict(rates)

    def traffic(self, series: str, period: Period) -> Traffic:
        def read(tier: Tier, since: int, until: int) -> list[Block]:
            saved = self._database.read(series, tier, since, until) if self._database else []
            return saved + [each for each in unsaved if each.step <= tier.step]

        with self._lock:
            unsaved = [each for each in self._unsaved if each.series == series]
            unsaved += self._counter.peek(series)
            now = time.time()
            return traffic_of(read, period, now, now - 1 - max(self._ages))
