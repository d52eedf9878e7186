"""What rules are derived from: an incident's attack samples, and its target's baselines."""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.baseline import Baselines
from surgewatch.core.evidence import REMOTE_SERVICE, AttackSamples, Evidence
from surgewatch.core.jit import Records
from surgewatch.core.packet import ICMP, ICMPV6, TCP, UDP

_UNASKED_CLASSES = {
    TCP: ["tcp_syn"],
    UDP: ["udp_reflected", "udp_other", "later_fragment"],
    ICMP: ["icmp_error", "icmp_other"],
    ICMPV6: ["icmp_error", "icmp_other"],
}


def evidence_of(
    attack: AttackSamples, baselines: Baselines, start_ns: int, windows: Records
) -> Evidence:
    """`start_ns` is the attack's, by the detector's time."""
    profile = baselines["service_profile"].flatten()
    sees_outbound = bool(baselines["last_sent_ns"].any())
    # An attack may have crept in before it was noticed, or have been sent ahead on purpose.
    is_established = profile["first_ns"] < start_ns - tuning.PROVEN_SERVICE_NS // 2
    is_unasked = sees_outbound & (profile["role"] == REMOTE_SERVICE) & (profile["protocol"] == UDP)
    is_real = profile["is_served"] | (is_established | (profile["cleared"] > 1)) & ~is_unasked
    profile["source_low"][~is_established] = 0
    return Evidence(
        attack=attack,
        windows=windows,
        service_profile=profile[is_real & (profile["role"] > 0)],
        baseline_pps={
            protocol: float(np.sum([baselines["baseline_pps"][name] for name in names]))
            for protocol, names in _UNASKED_CLASSES.items()
        },
        baseline_seconds=float(baselines["baseline_seconds"].max(initial=0)),
        sees_outbound=sees_outbound,
        is_crowded=bool((baselines["crowded_ns"] > start_ns - tuning.PROVEN_BONUS_NS).any()),
    )
