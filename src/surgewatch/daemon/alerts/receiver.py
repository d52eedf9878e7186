"""The queue before one channel. Threads run only while it has work."""

import time
from collections import Counter, deque
from collections.abc import Callable
from threading import Condition, Thread

from surgewatch.daemon.alerts.channels import Channel, DeliveryError
from surgewatch.daemon.alerts.messages import Message

MOST_WAITING = 2000
_MOST_SETTLED = 256
_FIRST_PAUSE = 1
_LONGEST_PAUSE = 60
_GIVE_UP_SECONDS = 86_400


class Receiver:
    def __init__(self, name: str, key: str, channel: Channel, say: Callable[[str], None]) -> None:
        """The `key` stands for it in the database, which must not hold its URL."""
        self.name, self.id, self.channel, self._say = name, key, channel, say
        self.outcomes = Counter(sent=0, failed=0, dropped=0)
        self.problem = ""
        self.waiting: list[Message] = []
        self.finished: deque[str] = deque()
        """Keys for the dispatcher to strike from the outbox."""
        self.given_up: deque[str] = deque(maxlen=MOST_WAITING)
        """Why, for each message that it could never take."""
        self.settled: deque[tuple[Message, float, bool]] = deque(maxlen=_MOST_SETTLED)
        """The latest that were delivered or given up: when, and whether they were delivered."""
        self._changed, self._is_closing = Condition(), False
        self._workers, self._busy_topics = 0, set[str]()

    def add(self, *messages: Message) -> None:
        with self._changed:
            self.waiting += messages
            self._finish(self.waiting[:-MOST_WAITING], "dropped")
            for _ in range(min(len(messages), self.channel.parallel - self._workers)):
                self._workers += 1
                Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        """What waits is still sent, but only until something fails."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()

    def wait(self, seconds: float) -> None:
        """Until it has nothing under way."""
        with self._changed:
            self._changed.wait_for(lambda: not self._workers, seconds)

    def _work(self) -> None:
        pause, may_go_on = _FIRST_PAUSE, True
        while messages := self._next(may_go_on):
            is_settled = self._attempt(messages)
            with self._changed:
                self._busy_topics.remove(messages[0].topic)
                if not is_settled:
                    may_go_on = not self._changed.wait_for(lambda: self._is_closing, pause)
            pause = _FIRST_PAUSE if is_settled else min(2 * pause, _LONGEST_PAUSE)

    def _next(self, may_go_on: bool) -> list[Message]:
        """If there is nothing, the caller's thread must end."""
        with self._changed:
            free = [each for each in self.waiting if each.topic not in self._busy_topics]
            if not (free and may_go_on):
                self._workers -= 1
                self._changed.notify_all()
                return []
            self._busy_topics.add(free[0].topic)
            return free if self.channel.takes_digests else free[:1]

    def _attempt(self, messages: list[Message]) -> bool:
        """False if they are to be tried again."""
        try:
            self.channel.deliver(messages)
        except DeliveryError as error:
            self._note_failure(messages, error)
            if error.is_hopeless:
                self.settled += [(each, time.time(), False) for each in messages]
            return error.is_hopeless
        self.settled += [(each, time.time(), True) for each in messages]
        if self.problem:
            self._say(f"{self.name} works again.")
        with self._changed:
            self.problem = ""
            self._finish(messages, "sent")
        return True

    def _note_failure(self, messages: list[Message], error: DeliveryError) -> None:
        if error.is_hopeless or not self.problem:
            outcome = "It is not tried again" if error.is_hopeless else "Trying again"
            self._say(f"{self.name} failed: {error}. {outcome}.")
        with self._changed:
            self.problem = f"{self.name} fails: {error}."
            if error.is_hopeless:  # after the problem, or it would seem to be over already
                self.given_up.append(f"{self.name} failed: {error}.")
            self.outcomes["failed"] += 1
            stale = [each for each in self.waiting if time.time() - each.made > _GIVE_UP_SECONDS]
            self._finish(messages if error.is_hopeless else stale, "dropped")
            if not self.channel.takes_digests:  # it may be this one alone that is refused
                self.waiting.sort(key=lambda each: each.topic == messages[0].topic)

    def _finish(self, messages: list[Message], outcome: str) -> None:
        done = set(map(id, messages))
        keys = [each.key for each in self.waiting if id(each) in done] if done else []
        if keys:
            self.waiting = [each for each in self.waiting if id(each) not in done]
            self.finished += keys
            self.outcomes[outcome] += len(keys)
