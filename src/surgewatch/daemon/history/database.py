"""The history's file. Each row is a compressed chunk of one series, in one of four steps."""

import json
import sqlite3
from collections.abc import Iterable
from compression import zstd
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgewatch.core.series import COLUMNS, Points, target_series
from surgewatch.daemon.counters.series import Block
from surgewatch.daemon.private_files import make_private

FILE_NAME = "history.sqlite"
_VERSION = 1
_MOST_BYTES = 1 << 30
"""Beyond it, the hosts' oldest history gives way. That of the customers is bounded by itself."""
_DAY = 86_400


class Tier(NamedTuple):
    step: int
    kept_seconds: int
    chunk_points: int

    @property
    def chunk_seconds(self) -> int:
        return self.step * self.chunk_points


TIERS = (
    Tier(1, 3600, 60),
    Tier(60, 2 * _DAY, 20),
    Tier(600, 8 * _DAY, 18),
    Tier(3600, 91 * _DAY, 24),
)


def add_block(points: Points, first_second: int, step: int, block: Block) -> None:
    """What it has for the time of those points, whose step is a multiple of its own."""
    places = (block.first_second + block.step * np.arange(len(block.points)) - first_second) // step
    is_inside = (places >= 0) & (places < len(points))
    if is_inside.any():
        places, firsts = np.unique(places[is_inside], return_index=True)
        points[places] += np.add.reduceat(block.points[is_inside], firsts)


def _packed(points: Points) -> bytes:
    """Like bytes go side by side, and 16 bits of each number's 24 are plenty."""
    rounded = (points.view("<u4") + 0x80).T.copy().view(np.uint8).reshape(-1, 4)
    return zstd.compress(rounded[:, 1:].T.tobytes(), 1)


def _unpacked(content: bytes, count: int) -> Points:
    numbers = np.zeros((COLUMNS * count, 4), np.uint8)
    with suppress(zstd.ZstdError, ValueError, TypeError):  # then it reads as not watched
        numbers[:, 1:] = np.frombuffer(zstd.decompress(content), np.uint8).reshape(3, -1).T
    points: Points = numbers.view("<f4").reshape(COLUMNS, count).T.copy()
    return np.nan_to_num(points, posinf=0, neginf=0)


class HistoryDatabase:
    """For one thread at a time."""

    def __init__(self, folder: Path) -> None:
        make_private(folder / FILE_NAME)
        self._db = sqlite3.connect(folder / FILE_NAME, timeout=1, check_same_thread=False)
        try:
            self._prepare()
        except sqlite3.Error:
            self._db.close()
            raise

    def _prepare(self) -> None:
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > _VERSION:
            raise sqlite3.DatabaseError(f"its version {version} needs a newer surgewatch")
        if not version:
            self._db.executescript(
                f"""PRAGMA journal_mode = WAL;
                PRAGMA journal_size_limit = {1 << 25};
                CREATE TABLE IF NOT EXISTS chunks (
                    step INTEGER NOT NULL, start INTEGER NOT NULL, series TEXT NOT NULL,
                    points BLOB NOT NULL, PRIMARY KEY (step, start, series)
                );
                PRAGMA user_version = {_VERSION}"""
            )
        self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def commit(self) -> None:
        self._db.commit()

    def roll_back(self) -> None:
        self._db.rollback()

    def read(self, series: str, tier: Tier, since: int, until: int) -> list[Block]:
        starts = range(since // tier.chunk_seconds * tier.chunk_seconds, until, tier.chunk_seconds)
        rows = self._db.execute(
            "SELECT start, points FROM chunks WHERE step = ? AND series = ? "
            "AND start IN (SELECT value FROM json_each(?))",
            (tier.step, series, json.dumps(list(starts))),
        )
        return [
            Block(series, tier.step, start, _unpacked(content, tier.chunk_points))
            for start, content in rows
        ]

    def add(self, block: Block, tiers: Iterable[Tier] = TIERS) -> None:
        """To what is there already, in each step that is not finer than its own."""
        filled = np.flatnonzero(block.points.any(axis=1))
        seconds = block.first_second + block.step * filled
        for tier in (each for each in tiers if each.step >= block.step):
            for start in set((seconds // tier.chunk_seconds * tier.chunk_seconds).tolist()):
                key = tier.step, start, block.series
                query = "SELECT points FROM chunks WHERE (step, start, series) = (?, ?, ?)"
                points = np.zeros((tier.chunk_points, COLUMNS), np.float32)
                for (content,) in self._db.execute(query, key).fetchall():
                    points = _unpacked(content, tier.chunk_points)
                add_block(points, start, tier.step, block)
                self._db.execute("REPLACE INTO chunks VALUES (?, ?, ?, ?)", (*key, _packed(points)))

    def forget(self, now: float, retention_seconds: float) -> None:
        is_full = self._used_bytes() > _MOST_BYTES
        for tier in TIERS:
            before = now - min(tier.kept_seconds, retention_seconds) - tier.chunk_seconds
            self._db.execute("DELETE FROM chunks WHERE step = ? AND start < ?", (tier.step, before))
            if is_full:
                self._db.execute(
                    """DELETE FROM chunks WHERE rowid IN (
                        SELECT rowid FROM chunks WHERE step = ? AND start < ? AND series GLOB ?
                        ORDER BY start LIMIT 2000
                    )""",
                    (tier.step, now - tier.kept_seconds / 4, target_series("*")),
                )

    def _used_bytes(self) -> int:
        query = "SELECT (page_count - freelist_count) * page_size FROM "
        query += "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(self._db.execute(query).fetchone()[0])
