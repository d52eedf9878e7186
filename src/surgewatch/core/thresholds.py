"""The rates that make an incident whatever the model says."""

import math
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import Literal

WHOLE_LINK = "0.0.0.0/0"
"""The target of an incident over a limit on all that is protected, IPv6 included."""
Trigger = Literal["model", "surge", "limit"]
"""What raised an incident. Each says more than those after it."""


@dataclass(frozen=True)
class Surge:
    """Either rate, at `factor` times the target's usual peak."""

    pps: float = 100_000
    bps: float = 1e9
    factor: float = 10


@dataclass(frozen=True)
class Limit:
    prefix: IPv4Network | IPv6Network | None = None
    """None stands for all that is protected."""
    per: Literal["host", "total"] = "host"
    pps: float = math.inf
    bps: float = math.inf


@dataclass(frozen=True)
class Thresholds:
    surge: Surge = Surge()
    limits: tuple[Limit, ...] = ()


DEFAULT_THRESHOLDS = Thresholds()
