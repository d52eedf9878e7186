"""A larger sample of each window than the model reads, since a rule must not miss a small vector.

All targets write to one ring, in which each window's entries form a chain.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.evidence import ATTACK_SAMPLE
from surgewatch.core.jit import Record, Records, helper, kernel, record

ENTRY = record(attack_sample=ATTACK_SAMPLE, before=np.int64)


@helper
def describe(attack_sample: Record, flow: Record, traffic_class: int, packets: float) -> None:
    attack_sample.source_high, attack_sample.source_low = flow.source_high, flow.source_low
    attack_sample.source_port, attack_sample.destination_port = (
        flow.source_port,
        flow.destination_port,
    )
    attack_sample.length = min(flow.ip_bytes / flow.packets, 0xFFFF)
    attack_sample.protocol, attack_sample.flags, attack_sample.record_flags = (
        flow.protocol,
        flow.flags,
        flow.record_flags,
    )
    attack_sample.icmp_type, attack_sample.traffic_class = flow.icmp_type, traffic_class
    attack_sample.packets, attack_sample.is_marked = packets, False


@helper
def offer(
    ring: Records, clock: Record, window: Record, flow: Record, traffic_class: int, draw: float
) -> None:
    """Later records are taken less often, and count for more."""
    packets = flow.packets * flow.sampling_rate
    chance = min(tuning.ATTACK_SAMPLES_IN_FULL * packets / window.packets, 1)
    if draw < chance:
        clock.attack_samples += 1
        entry = ring[clock.attack_samples & (len(ring) - 1)]
        describe(entry.attack_sample, flow, traffic_class, packets / chance)
        entry.before, window.last_specimen = window.last_specimen, clock.attack_samples


@kernel
def collect(
    ring: Records, newest: int, last: int, wanted: NDArray[np.bool_], attack_samples: Records
) -> int:
    """Those of the wanted kinds that have not been overwritten, as far as there is room."""
    count = 0
    while last > max(newest - len(ring), 0) and count < len(attack_samples):
        entry = ring[last & (len(ring) - 1)]
        attack_samples[count] = entry.attack_sample
        count, last = count + wanted[entry.attack_sample.traffic_class], entry.before
    return count


@kernel
def describe_marked(
    samples: Records, packets: NDArray[np.float64], attack_samples: Records
) -> None:
    for number in range(len(samples)):
        describe(
            attack_samples[number],
            samples[number].flow,
            samples[number].traffic_class,
            packets[number],
        )
        attack_samples[number].is_marked = True


def thinned(attack_samples: Records, most: int) -> Records:
    """Systematic sampling by weight. The latest marked ones of each kind stay regardless."""
    if len(attack_samples) <= most:
        return attack_samples.copy()
    ends = np.cumsum(attack_samples["packets"], dtype=float)
    step = max(ends[-1], 1e-9) / most
    counts = np.diff(np.floor(ends / step + 0.5), prepend=0)
    is_kept = counts > 0
    marked = np.flatnonzero(attack_samples["is_marked"])
    sampled_classes = attack_samples["traffic_class"][marked]
    for traffic_class in set(sampled_classes.tolist()):
        is_kept[marked[sampled_classes == traffic_class][-most // 8 :]] = True
    kept: Records = attack_samples[is_kept]
    kept["packets"] = step * counts[is_kept]
    return kept
