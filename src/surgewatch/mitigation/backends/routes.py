"""The routes file: commands that ExaBGP takes as they are, each below the time that it expires."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from surgewatch.core.incident import iso_time

Routes = dict[str, float]
"""Each with its expiry, in seconds since 1970."""

_ENTRY = re.compile(
    r"^# until (\d{4}-[01]\d-[0-3]\dT[\d:.]{12}Z)\nannounce ((?:flow )?route [ -~]+)\n",
    re.MULTILINE,
)


def nlri_of(route: str) -> str:
    """What BGP knows a route by: its prefix or its match, without what is to be done."""
    return route.partition(" then ")[0].partition(" next-hop ")[0]


def text_of_routes(routes: Mapping[str, float]) -> str:
    return "".join(
        f"# until {iso_time(datetime.fromtimestamp(until, UTC))}\nannounce {route}\n"
        for route, until in routes.items()
    )


def routes_in(text: str) -> Routes:
    """A route without an expiry is passed over."""
    return {
        route: datetime.fromisoformat(until).timestamp() for until, route in _ENTRY.findall(text)
    }
