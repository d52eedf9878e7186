"""The receivers that the settings name, and what each is to hear."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from surgewatch.config import Receivers, Settings
from surgewatch.core.incident import Severity
from surgewatch.daemon.alerts.channels import AppriseChannel, Channel, WebhookChannel
from surgewatch.daemon.alerts.scripts import ScriptChannel


@dataclass(frozen=True)
class Subscription:
    name: str
    receiver: str
    """The same for the same URL or program, however many customers name it."""
    channel: Channel
    severity: Severity
    customer: str | None
    """None for the operator's own, which hear of everything."""

    @property
    def is_script(self) -> bool:
        return isinstance(self.channel, ScriptChannel)


def subscriptions_of(settings: Settings) -> list[Subscription]:
    sections = [(None, settings), *settings.customers.items()]
    return [each for customer, section in sections for each in _subscriptions(section, customer)]


def _subscriptions(section: Receivers, customer: str | None) -> Iterator[Subscription]:
    def made(name: str, where: str, channel: Channel, severity: Severity) -> Subscription:
        receiver = hashlib.sha256(where.encode()).hexdigest()[:16]
        return Subscription(name, receiver, channel, severity, customer)

    head = "" if customer is None else f"customers.{customer}."
    for number, alert in enumerate(section.alerts, start=1):
        name, url = f"{head}alerts.{number}", alert.url.get_secret_value()
        yield made(name, url, AppriseChannel(name, url), alert.severity)
    for number, webhook in enumerate(section.webhooks, start=1):
        url = webhook.url.get_secret_value()
        yield made(f"{head}webhooks.{number}", url, WebhookChannel(url), webhook.severity)
    for number, script in enumerate(section.scripts, start=1):
        name = f"{head}scripts.{number}"
        yield made(name, str(script.path), ScriptChannel(name, script), script.severity)
