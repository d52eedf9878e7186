"""`watch`, `check` and `incidents`."""

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from surgewatch.core.errors import InputError
from surgewatch.core.files import StrPath
from surgewatch.core.wording import listed
from surgewatch.daemon.storage.store import Access, Store, StoredIncident, readable

if TYPE_CHECKING:
    from surgewatch.daemon.lifecycle import Daemon

log = logging.getLogger(__name__)


def watch(
    *,
    listen: Sequence[str] = (),
    interfaces: Sequence[str] = (),
    protect: Sequence[str] = (),
    exporters: Sequence[str] = (),
    state: StrPath | None = None,
    http: str | None = None,
    model: StrPath | None = None,
    config: StrPath | None = None,
) -> Daemon:
    """Start the live service. Iterate over it for its events, and `stop()` it to end them.

    Lists add to those of the `config` file, and the other arguments replace its values.
    """
    from surgewatch.config import read_settings
    from surgewatch.daemon.lifecycle import Daemon

    lists = {"listen": listen, "interfaces": interfaces, "protect": protect, "exporters": exporters}
    options = {name: list(dict.fromkeys(listed(values))) for name, values in lists.items()}
    file = None if config is None else Path(config)
    return Daemon(read_settings(file, {**options, "state": state, "http": http, "model": model}))


def check(config: StrPath, *, test_alert: bool = False) -> list[str]:
    """Check a settings file, and return the receivers of its alerts. Each may be sent a test."""
    from surgewatch.config import read_settings
    from surgewatch.daemon.alerts import DeliveryError, Message, receivers_of
    from surgewatch.detection.classifier import TrafficModel

    settings = read_settings(Path(config), {})
    TrafficModel(settings.model)
    if not settings.listen and not settings.interfaces:
        log.warning("It names no feed, so watch needs --listen or --interface.")
    if settings.response.mode != "propose" and not settings.state:
        log.warning("It enforces rules and names no state, so watch needs --state.")
    receivers, failures = receivers_of(settings), []
    if test_alert and not receivers:
        raise InputError(f"{config}: there are no [[alerts]] or [[webhooks]] to test")
    for receiver in receivers if test_alert else ():
        try:
            receiver.deliver([Message.notice("test", "This is a test. There is no attack.")])
        except DeliveryError as error:
            failures.append(f"{receiver.name} failed: {error}")
    if failures:
        raise InputError(f"{config}: {'; '.join(failures)}")
    return [receiver.name for receiver in receivers]


def incidents(
    state: StrPath,
    name: str | None = None,
    *,
    only_open: bool = False,
    limit: int = 100,
    mark: bool | None = None,
) -> list[StoredIncident]:
    """What `watch` has kept under `state`: open ones first, then the newest; or one by ID.

    `mark` says whether that one was a real attack, for `adapt` to learn from.
    """
    if mark is not None and name is None:
        raise InputError("give the ID of the incident to mark")
    if not 1 <= limit < 1 << 31:
        raise InputError("the limit must be at least 1")
    access: Access = "read" if mark is None else "write"
    with readable(Path(state)), closing(Store(Path(state), access)) as store:
        if name is None:
            return store.incidents(limit, only_open or None)
        if mark is not None:
            with store.transaction():
                store.mark(name, mark)
        if stored := store.incident(name):
            return [stored]
    raise InputError(f"{state}: there is no incident '{name}'")
