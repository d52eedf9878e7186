"""A queue whose writer never waits."""

from collections import deque
from threading import Condition

MOST_ITEMS = 20_000


class DroppingQueue[Item]:
    """If no one empties it, the oldest items are dropped and counted."""

    def __init__(self) -> None:
        self.dropped = 0
        self._items: deque[Item] = deque(maxlen=MOST_ITEMS)
        self._filled = Condition()

    def put(self, *items: Item) -> None:
        if items:
            with self._filled:
                self.dropped += max(len(self._items) + len(items) - MOST_ITEMS, 0)
                self._items.extend(items)
                self._filled.notify()

    def take(self, seconds: float) -> list[Item]:
        """All that is there, after waiting so long at most for the first."""
        with self._filled:
            self._filled.wait_for(lambda: self._items, seconds)
            items = list(self._items)
            self._items.clear()
            return items
