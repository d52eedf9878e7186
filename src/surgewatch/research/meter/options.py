"""The settings that the meter's kernels share."""

from typing import NamedTuple

SECOND = 1_000_000
"""The meter counts whole microseconds."""


class MeterOptions(NamedTuple):
    cic2019: bool
    idle_timeout: int
    active_timeout: int
