"""Small pieces of messages and arguments."""

from collections.abc import Sequence

FORMULA = r"^\s*[=+\-@]"
"""A spreadsheet runs a cell that begins so."""


def listed(texts: Sequence[str]) -> list[str]:
    """One string is one item, not its letters."""
    return [texts] if isinstance(texts, str) else list(texts)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: list[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    for limit, size, unit in ((120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def scaled(amount: float, unit: str) -> str:
    """As in 1.25 Mbit/s."""
    for prefix in ("", "k", "M", "G", "T"):
        if amount < 999.5 or prefix == "T":
            break
        amount /= 1000
    return f"{amount:.3g} {prefix}{unit}"
