"""Units and bounds that every stage shares."""

from surgewatch.core.errors import InputError

NANOSECONDS = 1_000_000_000
"""In one second."""
LATEST_SECOND = 1 << 33
"""Times are clamped to the years 1970 to 2242, so that their differences cannot overflow."""
MAX_SAMPLING_RATE = 1 << 24


def check_sampling_rate(rate: int) -> None:
    if not 1 <= rate <= MAX_SAMPLING_RATE:
        raise InputError(f"the sampling rate must lie between 1 and {MAX_SAMPLING_RATE:,}")
