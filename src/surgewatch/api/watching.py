"""`watch`, `check` and `reload`."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgewatch.core.errors import InputError
from surgewatch.core.files import StrPath
from surgewatch.core.wording import listed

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
    workers: int | None = None,
) -> Daemon:
    """Start the live service. Iterate over it for its events, and `stop()` it to end them.

    Lists add to those of the `config` file, and the other arguments replace its values.
    """
    from surgewatch.config import read_settings
    from surgewatch.daemon.lifecycle import Daemon

    lists = {"listen": listen, "interfaces": interfaces, "protect": protect, "exporters": exporters}
    options: dict[str, Any] = {
        name: list(dict.fromkeys(listed(values))) for name, values in lists.items()
    }
    file = None if config is None else Path(config)
    options |= {"state": state, "http": http, "model": model, "workers": workers}
    return Daemon(partial(read_settings, file, options))


def check(config: StrPath, *, test_alert: bool = False) -> list[str]:
    """Check a settings file, and return the receivers of its alerts.

    The operator's own may be sent a test. Customers get none, and no script is run.
    """
    from surgewatch.config import read_settings
    from surgewatch.daemon.alerts.channels import DeliveryError
    from surgewatch.daemon.alerts.messages import Message
    from surgewatch.daemon.setup import Setup
    from surgewatch.inputs.source_networks import new_source_networks

    settings = read_settings(Path(config), {})
    receivers, failures = Setup.load(settings, new_source_networks()).subscriptions, []
    if not settings.listen and not settings.interfaces:
        log.warning("It names no feed, so watch needs --listen or --interface.")
    if settings.policy().enforces and not settings.state:
        log.warning("It enforces rules and names no state, so watch needs --state.")
    if test_alert:
        receivers = [each for each in receivers if each.customer is None and not each.is_script]
    if test_alert and not receivers:
        raise InputError(f"{config}: there are no [[alerts]] or [[webhooks]] to test")
    for receiver in receivers if test_alert else ():
        try:
            test = Message.notice("test", "This is a test. There is no attack.")
            receiver.channel.deliver([test])
        except DeliveryError as error:
            failures.append(f"{receiver.name} failed: {error}")
    if failures:
        raise InputError(f"{config}: {'; '.join(failures)}")
    return [receiver.name for receiver in receivers]


def reload(state: StrPath) -> list[str]:
    """Have the service with this state read its settings and its model again."""
    from surgewatch.daemon.control import demand

    return demand(Path(state), action="reload")
