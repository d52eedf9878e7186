"""A larger sample of each window than the model reads, since a rule must not miss a small vector.

Each partition has a pool of entries. An open window holds a chain of them, and gives it back when
it closes. If a pool runs out, windows keep what they have.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.evidence import ATTACK_SAMPLE, AttackSample, AttackSamples
from surgewatch.core.flow import Flow
from surgewatch.core.jit import Records, helper, record
from surgewatch.detection.targets import Target

POOL_ENTRY = record(sample=ATTACK_SAMPLE, next=np.int32)
PoolEntries = Records
POOL = record(
    ever_used=np.int64,
    free=np.int64,  # the length of the chain of entries that were given back
    first_free=np.int64,
)
Pools = Records


@helper
def fill_from(sample: AttackSample, flow: Flow, traffic_class: int, packets: float) -> None:
    sample.source_high, sample.source_low = flow.source_high, flow.source_low
    sample.source_port, sample.destination_port = flow.source_port, flow.destination_port
    sample.length = min(flow.ip_bytes / flow.packets, 0xFFFF)
    sample.protocol = flow.protocol
    sample.flags = flow.flags
    sample.record_flags = flow.record_flags
    sample.icmp_type = flow.icmp_type
    sample.traffic_class = traffic_class
    sample.packets = packets
    sample.is_marked = False


@helper
def offer(
    pools: Pools, entries: PoolEntries, target: Target, flow: Flow, traffic_class: int, draw: float
) -> None:
    """Later records are taken less often, and count for more."""
    window, packets = target.window, flow.packets * flow.sampling_rate
    if draw * window.packets >= tuning.ATTACK_SAMPLES_IN_FULL * packets:
        return
    pool, size = pools[target.partition], len(entries) // len(pools)
    if pool.free:
        index = pool.first_free
        pool.first_free = entries[index].next
        pool.free -= 1
    elif pool.ever_used < size:
        index = target.partition * size + pool.ever_used
        pool.ever_used += 1
    else:
        return
    stands_for = max(packets, window.packets / tuning.ATTACK_SAMPLES_IN_FULL)
    fill_from(entries[index].sample, flow, traffic_class, stands_for)
    entries[index].next = window.first_attack_sample
    window.first_attack_sample = index
    if not window.attack_samples:
        window.last_attack_sample = index
    window.attack_samples += 1


@helper
def copy_out(entries: PoolEntries, target: Target, samples: AttackSamples) -> None:
    index = target.window.first_attack_sample
    for number in range(target.window.attack_samples):
        samples[number] = entries[index].sample
        index = entries[index].next


@helper
def give_back(pools: Pools, entries: PoolEntries, target: Target) -> None:
    window, pool = target.window, pools[target.partition]
    if window.attack_samples:
        entries[window.last_attack_sample].next = pool.first_free
        pool.first_free = window.first_attack_sample
        pool.free += window.attack_samples
        window.attack_samples = 0
