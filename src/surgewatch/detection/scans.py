"""Port scans and sweeps, which are counted and not raised."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.jit import helper, kernel
from surgewatch.core.packet import RST
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.core.verdict import Sample, Samples
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.targets import OWN_SLOTS

_LARGEST_PROBE = 64


def scanners_in(windows: Windows, is_calm: NDArray[np.bool_]) -> set[tuple[int, int]]:
    """The halves of their addresses."""
    slots = np.zeros(len(windows), np.intp)
    _find(windows.samples, slots)
    found = np.flatnonzero(slots * is_calm)
    flows = windows.samples["flow"][found, slots[found]]
    return set(zip(flows["source_high"].tolist(), flows["source_low"].tolist(), strict=True))


@kernel
def _find(samples: Samples, slots: NDArray[np.intp]) -> None:
    """For each window, a sample whose source has probed many ports or addresses once each."""
    for number in range(len(samples)):
        by_flow = samples[number, tuning.BY_PACKET : OWN_SLOTS]
        for slot in range(len(by_flow) - tuning.SCAN_SAMPLES + 1):
            if _probes_from(by_flow, slot) >= tuning.SCAN_SAMPLES:
                slots[number] = tuning.BY_PACKET + slot


@helper
def _probes_from(samples: Samples, first: int) -> int:
    own, count = samples[first].flow, 1
    if not _is_probe(samples[first]):
        return 0
    for other in samples[first + 1 :]:
        flow = other.flow
        is_same_source = flow.source_low == own.source_low and flow.source_high == own.source_high
        is_same_host = flow.destination_low == own.destination_low
        if is_same_source and is_same_host and flow.destination_port == own.destination_port:
            return 0
        count += is_same_source and _is_probe(other)
    return count


@helper
def _is_probe(sample: Sample) -> bool:
    is_reply = sample.flow.flags & RST or sample.traffic_class in (
        TrafficClass.ANSWER.value,
        TrafficClass.TCP_SYNACK.value,
        TrafficClass.UDP_REFLECTED.value,
        TrafficClass.ICMP_ERROR.value,
    )
    is_lone = sample.packets_in <= tuning.SCAN_ATTEMPTS and not sample.payload_out
    return bool(
        sample.is_present and is_lone and not is_reply and sample.payload_in <= _LARGEST_PROBE
    )
