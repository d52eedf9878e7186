"""Times as people give them."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime

from surgewatch.core.errors import InputError

Time = str | float | datetime | date
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_YEAR_1973, _YEAR_2100 = 1e8, 4_102_444_800


def seconds_of(given: Time, now: float) -> float:
    """Since 1970. A time that names no zone is UTC."""
    text = str(given).strip()
    try:
        if text == "now":
            return now
        if ago := re.fullmatch(r"-?(\d+(?:\.\d+)?) ?([smhdw])", text):
            return max(now - float(ago[1]) * _UNITS[ago[2]], 0)
        if re.fullmatch(r"[\d.]+", text) and (float(text) == 0 or float(text) > _YEAR_1973):
            seconds = float(text)
        else:
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if 0 <= seconds < _YEAR_2100:
            return seconds
    except ValueError, OverflowError:
        pass
    raise InputError(
        f"'{text}' is not a time: give 2027-01-31, 2027-01-31T14:30 (UTC, unless it ends in a "
        "zone such as +01:00), seconds since 1970, or how long ago, as in 90m, 12h or 7d"
    )


@dataclass(frozen=True)
class Period:
    """In seconds since 1970."""

    since: float
    until: float

    @classmethod
    def of(
        cls, since: Time | None, until: Time | None, now: float, usual_seconds: float = 3600
    ) -> Period:
        end = now if until is None else seconds_of(until, now)
        start = max(end - usual_seconds, 0) if since is None else seconds_of(since, now)
        if start >= end:
            raise InputError("since must be before until" + ", which is now" * (until is None))
        return cls(start, end)
