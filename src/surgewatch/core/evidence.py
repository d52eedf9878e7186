"""What the detector knows of an incident's traffic, for rules to be derived from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.clients import Clients, ServiceUsage
from surgewatch.core.jit import Record, Records, record

# A packet or an exported record of the attack.
ATTACK_SAMPLE = record(
    source_high=np.uint64,
    source_low=np.uint64,
    packets=np.float32,  # that it stands for
    source_port=np.uint16,
    destination_port=np.uint16,
    length=np.uint16,
    protocol=np.uint8,
    flags=np.uint8,
    record_flags=np.uint8,
    icmp_type=np.uint8,
    traffic_class=np.uint8,
    is_single=np.bool_,  # one packet, so its length and flags are exact
    is_marked=np.bool_,  # by the model itself, and not for being like what it marked
)
AttackSample = Record
AttackSamples = Records

# A service that a target offers or uses. Together they are its service profile.
PROFILE_ENTRY = record(
    source_low=np.uint64,  # the first peer, or 0
    first_ns=np.int64,
    last_ns=np.int64,
    port=np.uint16,  # of the service; for ICMP, the type
    other_port=np.uint16,  # 0 if it varies
    shortest=np.uint16,
    longest=np.uint16,
    protocol=np.uint8,
    role=np.uint8,
    is_served=np.bool_,  # the target asked for it, or answered it with data
    cleared=np.uint8,  # how many of its samples the model found clearly innocent, less its marks
)
ProfileEntry = Record
ProfileEntries = Records
OWN_SERVICE, REMOTE_SERVICE, PEERS, FRAGMENTS = range(1, 5)
"""Values of `role`. `PEERS` are those that the target calls on high ports."""


@dataclass(frozen=True)
class Evidence:
    attack: AttackSamples
    service_profile: ProfileEntries
    """Only those that are no part of the attack."""
    baseline_pps: NDArray[np.float64]
    baseline_byte_rate: NDArray[np.float64]
    """These two are by traffic class."""
    baseline_seconds: float
    """How long the target was watched before the attack."""
    clients: Clients
    """Its peers from before the attack."""
    usage: Mapping[int, ServiceUsage]
    """By service, just before the attack."""
    sees_outbound: bool
    is_crowded: bool
    """The target has more services than could be kept."""
    windows: Records
    """A few that the model saw, with its features as fields. They hold no addresses."""
    heavy_sources: Sequence[tuple[int, int, float]] = ()
    """The halves of each address, and the packets that it has sent at least."""


def thinned(samples: AttackSamples, most: int) -> AttackSamples:
    """Systematic sampling by weight. The latest marked ones of each class stay regardless."""
    if len(samples) <= most:
        return samples.copy()
    ends = np.cumsum(samples["packets"], dtype=float)
    step = max(ends[-1], 1e-9) / most
    counts = np.diff(np.floor(ends / step + 0.5), prepend=0)
    is_kept = counts > 0
    marked = np.flatnonzero(samples["is_marked"])
    classes = samples["traffic_class"][marked]
    for traffic_class in set(classes.tolist()):
        is_kept[marked[classes == traffic_class][-most // 8 :]] = True
    kept: AttackSamples = samples[is_kept]
    kept["packets"] = step * counts[is_kept]
    return kept
