"""Which of an attack's samples a match takes."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.evidence import AttackSamples
from surgewatch.core.packet import LATER_FRAGMENT
from surgewatch.core.rule import Match

Mask = NDArray[np.bool_]
RANGED = {
    "source_ports": "source_port",
    "destination_ports": "destination_port",
    "lengths": "length",
    "icmp_types": "icmp_type",
}


def matching(match: Match, samples: AttackSamples) -> Mask:
    """The attack is taken to be unsolicited."""
    mask: Mask = (samples["protocol"] == match.protocol) | (match.protocol is None)
    is_later = samples["record_flags"] & LATER_FRAGMENT != 0
    if match.later_fragments:
        mask &= is_later
    elif match.reads_transport:
        mask &= ~is_later
    mask &= samples["flags"] & (match.flags_set | match.flags_clear) == match.flags_set
    for name, field in RANGED.items():
        if ranges := getattr(match, name):
            values, (firsts, lasts) = samples[field][:, None], np.array(ranges).T
            mask &= ((values >= firsts) & (values <= lasts)).any(axis=1)
    if match.sources:
        mask &= PrefixSet(match.sources).contain(samples["source_high"], samples["source_low"])
    return mask
