"""Where addresses are: by the user's files in MaxMind's format, or by what exporters tell."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgewatch.core.addresses import prefix_of
from surgewatch.core.errors import InputError
from surgewatch.core.evidence import Evidence, thinned
from surgewatch.core.incident import Incident, Share
from surgewatch.inputs.source_networks import SourceNetworks, networks_of

_SAMPLES = 256
_SHOWN = 5
_DAMAGE = (RuntimeError, ValueError, TypeError, LookupError, AttributeError)


class Origin(NamedTuple):
    """What is unknown is 0 or empty."""

    network: int = 0
    network_name: str = ""
    country: str = ""


class Origins:
    def __init__(self, files: Sequence[Path], exported: SourceNetworks) -> None:
        self._databases, self._exported = list(map(_opened, files)), exported
        self._in_files = lru_cache(1 << 14)(self._look_up)

    def _look_up(self, high: int, low: int) -> Origin:
        fields: dict[str, Any] = {}
        for database in self._databases:
            with suppress(*_DAMAGE):  # also an IPv6 address in a file of IPv4
                fields = dict(database.get(prefix_of(high, low).network_address) or {}) | fields
        with suppress(*_DAMAGE):
            return Origin(
                int(fields.get("autonomous_system_number", 0)),
                str(fields.get("autonomous_system_organization", "")),
                str(fields.get("country", {}).get("iso_code", "")),
            )
        return Origin()

    def of(self, addresses: Sequence[tuple[int, int]]) -> list[Origin]:
        """Where both tell the network, the files win: a router may give its neighbour's."""
        high, low = np.array(addresses, np.uint64).reshape(-1, 2).T
        found = [self._in_files(*each) if self._databases else Origin() for each in addresses]
        return [
            each._replace(network=each.network or exported)
            for each, exported in zip(found, networks_of(self._exported, high, low), strict=True)
        ]

    def added_to(self, incident: Incident, evidence: Evidence) -> Incident:
        samples = thinned(evidence.attack, _SAMPLES)
        origins = self.of(samples[["source_high", "source_low"]].tolist())
        shares = (samples["packets"] / max(samples["packets"].sum(), 1e-9)).tolist()
        networks = [
            f"AS{each.network} {each.network_name}".strip() if each.network else ""
            for each in origins
        ]
        return replace(
            incident,
            top_source_networks=_largest(networks, shares),
            top_source_countries=_largest([each.country for each in origins], shares),
        )


def _largest(names: list[str], shares: list[float]) -> list[Share]:
    totals: Counter[str] = Counter()
    for name, share in zip(names, shares, strict=True):
        totals[name] += share  # type: ignore[assignment]
    del totals[""]
    return [Share(name, round(share, 3)) for name, share in totals.most_common(_SHOWN)]


def _opened(file: Path) -> Any:
    """A copy, since it is mapped into memory, and an update in place would crash us."""
    import maxminddb

    try:
        with tempfile.TemporaryDirectory() as folder:
            return maxminddb.open_database(shutil.copy(file, folder))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except _DAMAGE:
        raise InputError(f"{file}: not a database in MaxMind's format (.mmdb)") from None
