"""One service at a time keeps its state in a folder."""

import fcntl
from pathlib import Path
from typing import IO

from surgewatch.core.errors import InputError


def locked(folder: Path) -> IO[str]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise InputError(f"{folder}: cannot keep the state here ({error.strerror})") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise InputError(f"{folder}: another 'surgewatch watch' keeps its state here") from None
    return lock
