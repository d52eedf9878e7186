"""What the two capture formats have in common."""

from typing import Protocol

from surgewatch.core.jit import Bytes
from surgewatch.core.packet import Frames

MAX_RECORD_BYTES = 16 << 20


class DamageError(Exception):
    def __init__(self, at: int, cause: str) -> None:
        super().__init__(cause)
        self.at = at


class Container(Protocol):
    link_types: set[int]

    def find_frames(self, data: Bytes, at: int, frames: Frames) -> tuple[int, int]:
        """Index whole records from `at` on. Returns the place reached and the frames found."""
        ...
