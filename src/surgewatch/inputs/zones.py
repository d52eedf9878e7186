"""Times that name no zone, as UTC."""

import os
import time
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError

Microseconds = NDArray[np.int64]

_SECOND = 1_000_000
_QUARTER_HOUR = 900 * _SECOND  # clocks change at no other times


def zone_named(name: str | None) -> tzinfo | None:
    """None is this machine's."""
    if name is None:
        return None
    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise InputError(
            f"there is no time zone '{name}'; give one such as Europe/Berlin, UTC or +02:00"
        ) from None


def assumed_zone_remark(name: str | None = None) -> str:
    if name is None:
        own = os.environ.get("TZ") or "/".join(dict.fromkeys(time.tzname))
        name = f"{own}, this machine's"
    return f"The times name no zone and were taken as {name}. --time-zone sets another."


class LocalTimes:
    """Those of one file, in its order.

    When summer time ends, an hour comes twice. The file is taken to be in the second once its times
    have jumped back by more than half an hour.
    """

    def __init__(self, zone_name: str | None) -> None:
        self._zone = zone_named(zone_name)
        self._reached = 0
        """The latest time so far within such an hour."""

    def to_utc(self, local: Microseconds, written_after: Microseconds | int = 0) -> Microseconds:
        """`written_after` is what must be added to the times to get those that the file follows."""
        first, second = self._readings(local)
        repeated = np.flatnonzero(second > first)
        if not len(repeated):
            return first
        is_new, has_jumped, times = not self._reached, False, first.copy()
        written, steps = (first + written_after)[repeated], (second - first)[repeated]
        for at, moment, step in zip(repeated, written.tolist(), steps.tolist(), strict=True):
            if moment < self._reached - step // 2:
                times[at], moment, has_jumped = second[at], moment + step, True
            self._reached = max(self._reached, moment)
        # A file that begins in that hour and leaves it without a jump began in the second.
        if is_new and not has_jumped and repeated[0] == 0 and first[-1] > second[repeated].max():
            times[repeated] = second[repeated]
            self._reached = int((written + steps).max())
        return times

    def to_utc_before(self, local: Microseconds, limits: Microseconds) -> Microseconds:
        """For the starts of flows whose ends are known."""
        first, second = self._readings(local)
        return np.where((first < second) & (second <= limits), second, first)

    def _readings(self, local: Microseconds) -> tuple[Microseconds, Microseconds]:
        quarters, places = np.unique(local // _QUARTER_HOUR, return_inverse=True)
        first, second = (
            local - np.array([self._offset(each, fold) for each in quarters.tolist()], int)[places]
            for fold in (0, 1)
        )
        return first, second

    def _offset(self, quarter: int, fold: int) -> int:
        local = datetime(1970, 1, 1) + timedelta(microseconds=quarter * _QUARTER_HOUR)
        seconds = local.replace(tzinfo=self._zone, fold=fold).timestamp()
        return quarter * _QUARTER_HOUR - round(seconds) * _SECOND
