"""What the classifier says of one window. It is all that the incident tracker sees."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix
from surgewatch.core.evidence import AttackSamples
from surgewatch.core.flow import FLOW
from surgewatch.core.forensics import Forensics
from surgewatch.core.jit import Record, Records, record
from surgewatch.core.thresholds import Trigger

# The levels of targets.
HOST = 0
SUBNET = 1
NETWORK = 2
IPV4_HOST_BITS = (0, 8, 16)
IPV6_HOST_BITS = (0, 64, 80)

# A record that a target received, and its connection as it stood when the window closed.
# "In" is toward the target.
SAMPLE = record(
    flow=FLOW,
    connection_id=np.uint64,
    gap_seconds=np.float32,  # since the record before it, in the same direction
    age_seconds=np.float32,
    idle_seconds=np.float32,
    answer_seconds=np.float32,  # how long the last request waited for its answer
    packets_in=np.float32,
    packets_out=np.float32,
    payload_in=np.float32,
    payload_out=np.float32,
    flags_in=np.uint8,  # TCP flags so far, with the two bits below
    flags_out=np.uint8,
    turns=np.uint8,  # how often the side that sends payload has changed
    traffic_class=np.uint8,
    is_present=np.bool_,  # a window may have fewer samples than room for them
    target_began=np.bool_,
    target_spoke_first=np.bool_,  # in an earlier connection between the two addresses
    is_new_peer=np.bool_,
    awaits_answer=np.bool_,
    is_beside_session=np.bool_,  # the two addresses have exchanged data over TCP
    was_refused=np.bool_,  # the target's last ICMP error went to this peer
    is_transfer=np.bool_,  # the target takes part in it
    is_first_sight=np.bool_,  # it may be older than the watch, so its baseline says nothing
    is_surge=np.bool_,
)
Sample = Record
Samples = Records
# In a connection's flags, ACK stands for an acknowledgement that is no SYN-ACK.
SYNACK = 32
ZERO_WINDOW = 64


@dataclass(frozen=True)
class AttackTraffic:
    """The part of a window that belongs to the attack. Volumes have the sampling undone."""

    start_ns: int
    end_ns: int
    """Both by the input's own times."""
    window_seconds: float
    pps: float
    new_sources: float
    new_connections: float
    is_sampled: bool
    has_aggregates: bool
    """The window holds flow records, and not only single packets."""
    samples: Samples
    """Those that the model marked."""
    packets: NDArray[np.float64]
    """What each of them stands for. It is 0 for one that only shows the state of a connection."""
    forensics: dict[bool, Forensics]
    """By whether those records were passed on to the prefix around the target."""
    attack_samples: AttackSamples
    class_pps: NDArray[np.float64]
    """All of the window's traffic, by traffic class."""
    baseline_pps: NDArray[np.float32] | None
    features: NDArray[np.float32]
    """The model's input. The tracker does not read it, but keeps it for reasons and for `adapt`."""
    baseline_seconds: float = 0
    answered_pps: float = 0
    """The datagrams beyond its baseline that the target answered, marked or not."""

    @property
    def observed(self) -> float:
        """Its packets, before the sampling is undone."""
        return sum(each.observed for each in self.forensics.values())

    @property
    def least_pps(self) -> float:
        """The rate without the luck of sampling, for telling a heavy host from its neighbours."""
        if not self.is_sampled:
            return self.pps
        return self.pps * max(1 - tuning.LUCK_ERRORS / 2 / math.sqrt(self.observed), 0.1) ** 2


@dataclass(frozen=True)
class WindowVerdict:
    target: Prefix
    level: int
    closed_ns: int
    """By the detector's time."""
    log_odds: float
    attack: AttackTraffic | None
    """None for a window that is clean again, after a suspect one."""
    threshold: Trigger | None = None
    """The one that the traffic is above."""
    is_only_over_limit: bool = False
    """Its traffic is marked for no other reason."""
    is_outside: bool = False
    """The target is not protected, and the traffic comes from the protected side."""


def _length_at(target: Prefix, level: int) -> int:
    host_bits = IPV4_HOST_BITS if target.version == 4 else IPV6_HOST_BITS
    return target.max_prefixlen - host_bits[level]


def level_of(target: Prefix) -> int:
    """The lowest level at which one target covers it."""
    if target.prefixlen == target.max_prefixlen:
        return HOST
    return SUBNET if target.prefixlen >= _length_at(target, SUBNET) else NETWORK


def enclosing(target: Prefix, level: int) -> Prefix:
    """The subnet or network around a target, or the target itself if that is wider."""
    return target.supernet(new_prefix=min(_length_at(target, level), target.prefixlen))
