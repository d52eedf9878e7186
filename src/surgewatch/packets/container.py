"""What the two capture formats have in common."""

from typing import Protocol

from surgewatch.jit import Bytes, Records

MAX_RECORD_BYTES = 16 << 20
# Times are clamped to the years 1970 to 2242, so that their differences cannot overflow.
LATEST_SECOND = 1 << 33
NANOSECONDS = 1_000_000_000


class DamageError(Exception):
    def __init__(self, at: int, cause: str) -> None:
        super().__init__(cause)
        self.at = at


class Container(Protocol):
    link_types: set[int]

    def find_frames(self, data: Bytes, at: int, frames: Records) -> tuple[int, int]:
        """Index whole records from `at` on. Returns the place reached and the frames found."""
        ...
