"""Receivers of alerts. Each has its own thread and queue, so a dead one delays no other."""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from threading import Condition
from typing import Any

from surgewatch.config import Alert, Settings, Webhook
from surgewatch.core.errors import InputError
from surgewatch.core.incident import SEVERITIES, Event, Incident, Severity
from surgewatch.mitigation.managed import RuleNews
from surgewatch.report.incident_text import headline_of, summary_of

MOST_WAITING = 2000
_FIRST_PAUSE = 1
_LONGEST_PAUSE = 60
_GIVE_UP_SECONDS = 86_400
_TIMEOUT_SECONDS = 10
_DIGEST_LINES = 20
# The receiver will never take this message.
_HOPELESS = (400, 413, 422)
_URGENCIES = ("failure", "warning", "info", "success")  # Apprise's types


@dataclass(frozen=True)
class Message:
    key: str
    """The same if it is sent again."""
    made: float
    title: str
    text: str
    payload: dict[str, Any]

    @property
    def urgency(self) -> str:
        event = self.payload["event"]
        if event in ("start", "update"):
            return "failure" if self.payload["severity"] == "high" else "warning"
        if (
            event in ("exporter_silent", "interface_down", "rule_failed")
            or "interrupted" in self.payload
        ):
            return "warning"
        return "info" if event == "test" or event.startswith("rule_") else "success"

    @classmethod
    def notice(cls, event: str, text: str, **details: object) -> Message:
        payload = {"event": event, "message": text, **details}
        return cls(f"{event}-{time.time_ns()}", time.time(), "surgewatch", text, payload)


def message_for(
    event: Event, before: Incident | None, least: Severity, name: str
) -> Message | None:
    """An incident is news when it reaches the least severity, when it rises, and when it ends."""
    incident, floor = event.incident, SEVERITIES.index(least)
    rank, earlier = SEVERITIES.index(incident.severity), -1
    if before:
        earlier = SEVERITIES.index(before.severity)
    if rank < floor or (event.kind != "end" and rank <= earlier):
        return None
    kind = "start" if event.kind == "update" and earlier < floor else event.kind
    title = headline_of(replace(event, kind=kind), name)
    payload = event.as_dict() | {"event": kind} | ({"name": name} if name else {})
    key = f"{incident.id}-{kind}-{incident.severity}"
    # After a restart, an incident can start and end again.
    key += f"-{incident.end.timestamp():.0f}"
    return Message(key, time.time(), title, summary_of(incident), payload)


def message_on_rule(news: RuleNews) -> Message:
    rule = news.mitigation
    event = {"in force": "rule_applied", "failed": "rule_failed", "lifted": "rule_lifted"}[
        rule.state
    ]
    details = {"target": news.target, "incident": news.incident, "rule": asdict(rule)}
    return Message.notice(event, f"Rule {rule.id} for {news.target}: {rule}.", **details)


class DeliveryError(Exception):
    def __init__(self, cause: str, is_hopeless: bool = False) -> None:
        super().__init__(cause)
        self.is_hopeless = is_hopeless


class Receiver:
    """Its URL may hold secrets, so neither logs nor the database get it."""

    def __init__(self, name: str, alert: Alert) -> None:
        self.name, self.severity = name, alert.severity
        self._url, self._is_webhook = alert.url.get_secret_value(), isinstance(alert, Webhook)
        self.id = hashlib.sha256(self._url.encode()).hexdigest()[:16]
        self.outcomes = Counter(sent=0, failed=0, dropped=0)
        self.problem = ""
        self.waiting: deque[Message] = deque()
        self.finished: deque[str] = deque()
        """Keys for the dispatcher to strike from the outbox."""
        self._changed, self._is_closing = Condition(), False
        if not self._is_webhook:
            import apprise

            self._apprise = apprise.Apprise()
            if not self._apprise.add(self._url):
                raise InputError(f"{name}: Apprise does not know this URL, or a part is missing")

    def add(self, message: Message) -> None:
        with self._changed:
            self.waiting.append(message)
            if len(self.waiting) > MOST_WAITING:
                self._finish([self.waiting[0]], "dropped")
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()

    def run(self, say: Callable[[str], None]) -> None:
        pause = _FIRST_PAUSE
        while messages := self._next():
            try:
                self.deliver(messages)
            except DeliveryError as error:
                if not self.problem:
                    outcome = "That alert is dropped" if error.is_hopeless else "Trying again"
                    say(f"{self.name} failed: {error}. {outcome}.")
                self.problem = f"{self.name} fails: {error}."
                self.outcomes["failed"] += 1
                stale = [each for each in messages if time.time() - each.made > _GIVE_UP_SECONDS]
                with self._changed:
                    if error.is_hopeless or stale:
                        self._finish(stale or messages, "dropped")
                    elif self._changed.wait_for(lambda: self._is_closing, pause):
                        return
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            if self.problem:
                say(f"{self.name} works again.")
            self.problem, pause = "", _FIRST_PAUSE
            with self._changed:
                self._finish(messages, "sent")

    def _next(self) -> list[Message]:
        """People get all that waits in one message, even if that is a thousand incidents."""
        with self._changed:
            self._changed.wait_for(lambda: self.waiting or self._is_closing)
            return list(self.waiting)[: 1 if self._is_webhook else None]

    def _finish(self, messages: list[Message], outcome: str) -> None:
        for message in messages:
            if self.waiting and self.waiting[0] is message:
                self.finished.append(self.waiting.popleft().key)
                self.outcomes[outcome] += 1

    def deliver(self, messages: list[Message]) -> None:
        try:
            if self._is_webhook:
                self._post(messages[0])
            else:
                self._notify(messages)
        except DeliveryError:
            raise
        except Exception as error:  # of any kind, and its text may hold the URL
            raise DeliveryError(type(error).__name__) from None

    def _notify(self, messages: list[Message]) -> None:
        messages = sorted(messages, key=lambda each: _URGENCIES.index(each.urgency))
        title, text, urgency = messages[0].title, messages[0].text, messages[0].urgency
        if len(messages) > 1:
            lines = [each.title if "id" in each.payload else each.text for each in messages]
            more = [f"and {len(lines) - _DIGEST_LINES} more"] * (len(lines) > _DIGEST_LINES)
            title, text = (
                f"surgewatch: {len(lines)} alerts",
                "\n".join(lines[:_DIGEST_LINES] + more),
            )
        if not self._apprise.notify(text, title, urgency, body_format="text"):
            raise DeliveryError("the service could not be reached, or refused the message")

    def _post(self, message: Message) -> None:
        import requests

        with requests.post(
            self._url,
            json=message.payload,
            headers={"Idempotency-Key": message.key},
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            status = response.status_code
        if not 200 <= status < 300:
            raise DeliveryError(f"HTTP status {status}", status in _HOPELESS)


def receivers_of(settings: Settings) -> list[Receiver]:
    return [
        Receiver(f"{section}.{number}", alert)
        for section, alerts in (("alerts", settings.alerts), ("webhooks", settings.webhooks))
        for number, alert in enumerate(alerts, start=1)
    ]
