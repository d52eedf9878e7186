"""Which of an attack's specimens a match takes."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.jit import Records
from surgewatch.packets.addresses import Prefixes
from surgewatch.packets.records import LATER_FRAGMENT
from surgewatch.records.rule import Match

Mask = NDArray[np.bool_]
RANGED = {
    "source_ports": "source_port",
    "destination_ports": "destination_port",
    "lengths": "length",
    "icmp_types": "icmp_type",
}


def matching(match: Match, specimens: Records) -> Mask:
    """The attack is taken to be unsolicited."""
    mask: Mask = specimens["protocol"] == match.protocol
    is_later = specimens["traits"] & LATER_FRAGMENT != 0
    if match.later_fragments:
        mask &= is_later
    elif match.reads_transport:
        mask &= ~is_later
    mask &= specimens["flags"] & (match.flags_set | match.flags_clear) == match.flags_set
    for name, field in RANGED.items():
        if ranges := getattr(match, name):
            values, (firsts, lasts) = specimens[field][:, None], np.array(ranges).T
            mask &= ((values >= firsts) & (values <= lasts)).any(axis=1)
    if match.sources:
        mask &= Prefixes(match.sources).contain(specimens["source_high"], specimens["source_low"])
    return mask
