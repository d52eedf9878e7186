"""A sample of a window's attack for deriving rules, large enough not to miss a small vector."""

import numpy as np

from surgewatch.core import rates, tuning
from surgewatch.core.evidence import ATTACK_SAMPLE, AttackSample, AttackSamples
from surgewatch.core.forensics import LoggedRecords
from surgewatch.core.jit import Record, helper, kernel
from surgewatch.core.timeline import Weights
from surgewatch.core.verdict import Samples
from surgewatch.detection.attribution import Attribution

_GOLDEN_RATIO = 0.6180339887498949


def attack_samples_of(attribution: Attribution, marked: Samples) -> AttackSamples:
    samples = np.zeros(len(marked) + tuning.ATTACK_SAMPLES_PER_WINDOW + 1, ATTACK_SAMPLE)
    step = attribution.class_packets.sum() / tuning.ATTACK_SAMPLES_PER_WINDOW
    return samples[: _draw(marked, attribution.records, attribution.weights, step, samples)]


@kernel
def _draw(
    marked: Samples, records: LoggedRecords, weights: Weights, step: float, samples: AttackSamples
) -> int:
    """One from each `step` of packets, at a place that varies, since attacks repeat in cycles."""
    for count in range(len(marked)):
        _fill(samples[count], marked[count].flow, marked[count].traffic_class)
        samples[count].is_marked = True
    count, drawn, packets, next_draw = len(marked), 0, 0.0, step / 2
    for index in range(len(records)):
        packets += weights[index] * rates.packets_of(records[index])
        if packets > next_draw and count < len(samples):
            _fill(samples[count], records[index], records[index].traffic_class)
            while packets > next_draw:
                samples[count].packets += step
                drawn += 1
                next_draw = step * (drawn + drawn * _GOLDEN_RATIO % 1)
            count += 1
    return count


@helper
def _fill(sample: AttackSample, flow: Record, traffic_class: int) -> None:
    sample.source_high, sample.source_low = flow.source_high, flow.source_low
    sample.source_port, sample.destination_port = flow.source_port, flow.destination_port
    sample.length = min(flow.ip_bytes / flow.packets, 0xFFFF)
    sample.is_single = flow.packets == 1
    sample.protocol = flow.protocol
    sample.flags = flow.flags
    sample.record_flags = flow.record_flags
    sample.icmp_type = flow.icmp_type
    sample.traffic_class = traffic_class
