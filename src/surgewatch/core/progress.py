"""How a long job reports its progress."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the work done and its total, which is 0 if unknown."""
