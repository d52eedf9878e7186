"""`rules`: see and change what a service has in force."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from surgewatch.core.errors import InputError
from surgewatch.core.files import StrPath
from surgewatch.core.incident import iso_time, moment
from surgewatch.core.wording import listed
from surgewatch.daemon.control import ask, demand, user_of
from surgewatch.daemon.storage.lock import locked
from surgewatch.daemon.storage.store import Access, Store, readable


class Rules:
    """The rules of the `watch` that keeps its state here. Changes return what was done."""

    def __init__(self, state: StrPath) -> None:
        self._folder = Path(state)

    @contextmanager
    def _store(self, access: Access = "read") -> Iterator[Store]:
        with readable(self._folder), closing(Store(self._folder, access)) as store:
            yield store

    def entries(self) -> list[dict[str, Any]]:
        """Those in force, which have an `until`, and those that a running service proposes."""
        if (entries := ask(self._folder, action="list")) is not None:
            return list(entries)
        from surgewatch.daemon.enforcer import saved_enforcement

        with self._store() as store:
            stored = saved_enforcement(store).state.in_force.values()
        return [each.as_dict() for each in stored if (each.until or 0) > time.time()]

    def audit(self, limit: int = 100) -> list[dict[str, str]]:
        """The latest changes, oldest first."""
        names = ("action", "by", "rule", "incident", "text")
        with self._store() as store:
            return [
                {
                    "time": iso_time(moment(int(seconds * 1e9))),
                    **dict(zip(names, rest, strict=True)),
                }
                for seconds, *rest in store.audit(limit)
            ]

    def approve(self, names: Sequence[str]) -> list[str]:
        """By the IDs of rules or of incidents."""
        return self._ask(action="approve", names=listed(names))

    def resume(self) -> list[str]:
        return self._ask(action="resume")

    def ban(
        self,
        target: str,
        *,
        seconds: float = 600,
        source: str | None = None,
        protocol: Literal["tcp", "udp", "icmp"] | None = None,
        port: int | None = None,
        source_port: int | None = None,
    ) -> list[str]:
        """Drop that traffic to a protected address or prefix. Without a source or a protocol, it
        is a black hole."""
        ban = {"target": target, "seconds": seconds, "source": source, "protocol": protocol}
        return self._ask(action="ban", ban=ban | {"port": port, "source_port": source_port})

    def unban(self, target: str) -> list[str]:
        """Lift every rule for this address or prefix."""
        return self._ask(action="unban", target=target)

    def withdraw(self, names: Sequence[str] | None = None) -> list[str]:
        """Given nothing, it withdraws everything, even if the service is dead, and pauses it."""
        if names is not None:
            return self._ask(action="withdraw", names=listed(names)) if names else []
        from surgewatch.mitigation.backends.selection import backend_for_text
        from surgewatch.mitigation.policy import Policy

        done = ask(self._folder, action="withdraw", names=[])
        done = self._withdraw_without_service() if done is None else done
        with suppress(InputError):  # only root can have loaded any by hand
            backend_for_text("nftables", Policy()).apply({}, time.time())
        return list(done)

    def _withdraw_without_service(self) -> list[str]:
        from surgewatch.daemon.enforcer import withdraw_all

        with self._store("write") as store, locked(self._folder):
            return withdraw_all(store, user_of(os.getuid()))

    def _ask(self, **request: object) -> list[str]:
        return demand(self._folder, **request)
