"""Reading a state: its incidents, customers and history, the same with and without a service."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from surgewatch.core.addresses import parsed, text_of
from surgewatch.core.customers import Customers
from surgewatch.core.errors import InputError, NotFoundError
from surgewatch.core.series import LINK, customer_series, target_series
from surgewatch.daemon.history.period import Period
from surgewatch.daemon.history.traffic import Traffic
from surgewatch.daemon.storage.incident_filter import IncidentFilter
from surgewatch.daemon.storage.store import Store
from surgewatch.daemon.storage.stored_incident import StoredIncident

_LEAST_MARGIN_SECONDS = 120


@dataclass(frozen=True)
class Archive:
    store: Store
    history: Callable[[str, Period], Traffic]
    unsaved: Callable[[], list[StoredIncident]] = list
    """What the store would also have, if it could be written."""

    @property
    def customers(self) -> Customers:
        return self.store.customers

    def find(
        self, wanted: IncidentFilter, limit: int, offset: int = 0, worst_first: bool = False
    ) -> tuple[list[StoredIncident], int]:
        """Some of those that are wanted, and how many there are."""
        if not (unsaved := self.unsaved()):
            return self.store.find(wanted, limit, offset, worst_first), self.store.count(wanted)
        saved = self.store.find(wanted, min(offset + limit + len(unsaved), 1 << 30), 0, worst_first)
        with closing(Store(None)) as merged:
            merged.customers = self.customers
            merged.put_incidents(saved + unsaved)
            total = merged.count(wanted) + self.store.count(wanted) - len(saved)
            return merged.find(wanted, limit, offset, worst_first), total

    def incident(self, name: str) -> StoredIncident:
        for each in self.unsaved():
            if each.incident.id == name:
                return replace(each, customers=self.customers.of(each.incident))
        if stored := self.store.incident(name):
            return stored
        raise NotFoundError(f"there is no incident '{name}'")

    def series_of(self, target: str | None, customer: str | None) -> str:
        """With neither, the whole link's."""
        if target is not None and customer is not None:
            raise InputError("give a target or a customer, not both")
        if customer is not None:
            return customer_series(self.customers.named(customer))
        if target is None:
            return LINK
        if parsed(target).num_addresses > 1:
            raise InputError(f"{target} is a prefix: history is kept for hosts and for customers")
        return target_series(text_of(parsed(target)))

    def series_around(self, prefix: str | None) -> tuple[str, str]:
        """The narrowest that covers it, and what to call that."""
        if prefix and parsed(prefix).num_addresses == 1:
            return self.series_of(prefix, None), text_of(parsed(prefix))
        if prefix and (owner := self.customers.owner_of_all(parsed(prefix))):
            return customer_series(owner), f"customer {owner}"
        return LINK, "the whole link"

    def traffic_around(self, stored: StoredIncident) -> tuple[Traffic, str]:
        """With what it is the traffic of."""
        incident, (series, whose) = (
            stored.incident,
            self.series_around(stored.incident.protected_side),
        )
        margin = max(incident.seconds / 2, _LEAST_MARGIN_SECONDS)
        until = time.time() if stored.is_open else incident.end.timestamp() + margin
        return self.history(series, Period(incident.start.timestamp() - margin, until)), whose
