"""The ways in which a message leaves over the network. A URL may hold secrets, so none is shown."""

import copy
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import BoundedSemaphore, Thread
from typing import Any, Protocol

from surgewatch.core.errors import InputError
from surgewatch.daemon.alerts.messages import Message

TIMEOUT_SECONDS = 10
_MOST_HANGING = 32
_DIGEST_LINES = 20
_HOPELESS = (400, 413, 422)
"""The receiver will never take this message."""
_URGENCIES = ("failure", "warning", "info", "success")
_KEY_FIELDS = {
    "NotifyPagerDuty": ("dedup",),
    "NotifyOpsgenie": ("alias", "entity"),
    "NotifyJira": ("alias", "entity"),
    "NotifySplunk": ("entity_id",),
}
"""The services that hold an alert open until it is resolved, and what each knows it by."""


class DeliveryError(Exception):
    def __init__(self, cause: str, is_hopeless: bool = False) -> None:
        super().__init__(cause)
        self.is_hopeless = is_hopeless


class Channel(Protocol):
    parallel: int
    """So many topics may be under way at once."""
    takes_digests: bool

    def deliver(self, messages: list[Message]) -> None:
        """It ends in bounded time, and raises no other error than `DeliveryError`."""
        ...


class _Deadline:
    """The libraries' time-outs hold for each read, so a server that drips never meets them."""

    def __init__(self) -> None:
        self._room = BoundedSemaphore(_MOST_HANGING)

    def result_of[Result](self, send: Callable[[], Result], seconds: float) -> Result:
        outcome: Future[Result] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(send())
            except Exception as error:  # of any kind, and its text may hold the URL
                outcome.set_exception(DeliveryError(type(error).__name__))
            finally:
                self._room.release()

        if not self._room.acquire(blocking=False):
            raise DeliveryError("earlier attempts still hang")
        Thread(target=attempt, daemon=True).start()
        try:
            return outcome.result(seconds)
        except TimeoutError:
            raise DeliveryError(f"no answer within {seconds:g} s") from None


class WebhookChannel:
    parallel, takes_digests = 1, False

    def __init__(self, url: str) -> None:
        self._url, self._deadline = url, _Deadline()

    def deliver(self, messages: list[Message]) -> None:
        status = self._deadline.result_of(partial(self._post, messages[0]), TIMEOUT_SECONDS)
        if not 200 <= status < 300:
            raise DeliveryError(f"HTTP status {status}", status in _HOPELESS)

    def _post(self, message: Message) -> int:
        import requests

        with requests.post(
            self._url,
            json=message.payload,
            headers={"Idempotency-Key": message.key},
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            return response.status_code


class AppriseChannel:
    parallel = 1

    def __init__(self, name: str, url: str) -> None:
        import apprise

        self._service: Any = apprise.Apprise.instantiate(url, suppress_exceptions=True)
        if not self._service:
            raise InputError(f"{name}: Apprise does not know this URL, or a part is missing")
        if self._service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            self._service.overflow_mode = apprise.OverflowMode.TRUNCATE
        self._key_fields = _KEY_FIELDS.get(type(self._service).__name__, ())
        # Made now, so that the copies share it: some services close an alert by what it holds.
        self._memory = self._service.store
        self.takes_digests = not self._key_fields
        self._deadline = _Deadline()

    def deliver(self, messages: list[Message]) -> None:
        send = self._page if self._key_fields else self._notify
        # Some services take several calls, and Apprise paces them.
        if not self._deadline.result_of(partial(send, messages), 6 * TIMEOUT_SECONDS):
            raise DeliveryError("the service could not be reached, or refused the message")

    def _page(self, messages: list[Message]) -> bool:
        (message,) = messages
        service = copy.copy(self._service)
        for field in self._key_fields:
            setattr(service, field, f"surgewatch-{message.subject}")
        service.action = "map"
        urgency = "success" if message.resolves else message.urgency
        return _sent(service, message.title, message.text, urgency)

    def _notify(self, messages: list[Message]) -> bool:
        """People get all that waits in one message, even if that is a thousand incidents."""
        messages = sorted(messages, key=lambda each: _URGENCIES.index(each.urgency))
        title, text = messages[0].title, messages[0].text
        if len(messages) > 1:
            lines = [each.title if "id" in each.payload else each.text for each in messages]
            more = [f"and {len(lines) - _DIGEST_LINES} more"] * (len(lines) > _DIGEST_LINES)
            title = f"surgewatch: {len(lines)} alerts"
            text = "\n".join(lines[:_DIGEST_LINES] + more)
        return _sent(self._service, title, text, messages[0].urgency)


def _sent(service: Any, title: str, text: str, urgency: str) -> bool:
    import apprise

    return bool(apprise.Apprise(service).notify(text, title, urgency, body_format="text"))
