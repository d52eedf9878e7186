"""Opens a state folder, whether or not its service is running."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from surgewatch.core.files import StrPath
from surgewatch.daemon import stored_commands
from surgewatch.daemon.archive import Archive
from surgewatch.daemon.commands import StoredCommand
from surgewatch.daemon.control import ask, user_of
from surgewatch.daemon.history import database
from surgewatch.daemon.history.period import Period
from surgewatch.daemon.history.traffic import Traffic, traffic_of
from surgewatch.daemon.storage.store import Store, readable


@contextmanager
def archive_in(state: StrPath) -> Iterator[Archive]:
    folder = Path(state)
    with readable(folder), closing(Store(folder, "read")) as store:
        yield Archive(store, partial(_history, folder))


def _history(folder: Path, series: str, period: Period) -> Traffic:
    """A running service also has the last minutes."""
    if traffic := ask(folder, action="history", series=series, period=asdict(period)):
        return TypeAdapter(Traffic).validate_python(traffic)
    now = time.time()
    if not (folder / database.FILE_NAME).exists():
        return traffic_of(lambda *_: [], period, now, now)
    with readable(folder, database.FILE_NAME), closing(database.HistoryDatabase(folder)) as kept:
        return traffic_of(partial(kept.read, series), period, now, now)


def carry_out(state: StrPath, command: StoredCommand) -> list[str]:
    """Through the service if it is running, so that it takes effect at once."""
    folder = Path(state)
    # Opening it first refuses a state that an older release is still using.
    with readable(folder), closing(Store(folder, "write")) as store:
        if (done := ask(folder, **command.model_dump())) is not None:
            return list(done)
        return [stored_commands.carry_out(command, store, user_of(os.getuid()))]
