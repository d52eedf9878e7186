"""Two stages of a job on two cores."""

from collections.abc import Iterator
from queue import SimpleQueue
from threading import Semaphore, Thread


def in_background[Item](items: Iterator[Item], ahead: int, cores: int = 2) -> Iterator[Item]:
    """The same items, made by another thread that keeps at most `ahead` of them waiting."""
    if cores == 1:
        yield from items
        return
    made: SimpleQueue[tuple[Item] | BaseException] = SimpleQueue()
    room = Semaphore(ahead)
    abandoned = False

    def make() -> None:
        try:
            while room.acquire() and not abandoned:
                made.put((next(items),))
        except BaseException as ending:
            made.put(ending)

    # A daemon, since a read from a silent pipe cannot be interrupted.
    Thread(target=make, daemon=True).start()
    try:
        while isinstance(result := made.get(), tuple):
            room.release()
            yield result[0]
        if not isinstance(result, StopIteration):
            raise result
    finally:
        abandoned = True
        room.release()
