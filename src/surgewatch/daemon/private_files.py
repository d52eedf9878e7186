"""The state's files are for their owner alone, whoever may look into the folder."""

import os
from pathlib import Path


def make_private(database: Path) -> None:
    """Creates it if need be. SQLite gives its mode to the journals that it makes later."""
    if not database.exists():
        database.touch(0o600)
    for path in (database, Path(f"{database}-wal"), Path(f"{database}-shm")):
        if path.exists() and path.stat().st_mode & 0o077 and path.stat().st_uid == os.getuid():
            path.chmod(0o600)
