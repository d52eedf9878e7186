"""A larger sample of each window than the model reads, since a rule must not miss a small vector.

All targets write to one ring, in which each window's entries form a chain.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.jit import Record, Records, helper, kernel, record
from surgewatch.records.evidence import SPECIMEN

ENTRY = record(specimen=SPECIMEN, before=np.int64)
PER_WINDOW, PER_INCIDENT = 256, 768
_ALL_UP_TO = 192


@helper
def describe(specimen: Record, flow: Record, kind: int, packets: float) -> None:
    specimen.source_high, specimen.source_low = flow.source_high, flow.source_low
    specimen.source_port, specimen.destination_port = flow.source_port, flow.destination_port
    specimen.length = min(flow.ip_bytes / flow.packets, 0xFFFF)
    specimen.protocol, specimen.flags, specimen.traits = flow.protocol, flow.flags, flow.traits
    specimen.icmp_type, specimen.kind = flow.icmp_type, kind
    specimen.packets, specimen.is_marked = packets, False


@helper
def offer(
    ring: Records, clock: Record, window: Record, flow: Record, kind: int, lot: float
) -> None:
    """Later records are taken less often, and count for more."""
    packets = flow.packets * flow.weight
    chance = min(_ALL_UP_TO * packets / window.packets, 1)
    if lot < chance:
        clock.specimens += 1
        entry = ring[clock.specimens & (len(ring) - 1)]
        describe(entry.specimen, flow, kind, packets / chance)
        entry.before, window.last_specimen = window.last_specimen, clock.specimens


@kernel
def collect(
    ring: Records, newest: int, last: int, wanted: NDArray[np.bool_], specimens: Records
) -> int:
    """Those of the wanted kinds that have not been overwritten, as far as there is room."""
    count = 0
    while last > max(newest - len(ring), 0) and count < len(specimens):
        entry = ring[last & (len(ring) - 1)]
        specimens[count] = entry.specimen
        count, last = count + wanted[entry.specimen.kind], entry.before
    return count


@kernel
def describe_marked(samples: Records, packets: NDArray[np.float64], specimens: Records) -> None:
    for index in range(len(samples)):
        describe(specimens[index], samples[index].flow, samples[index].kind, packets[index])
        specimens[index].is_marked = True


def thinned(specimens: Records, most: int) -> Records:
    """Systematic sampling by weight. The latest marked ones of each kind stay regardless."""
    if len(specimens) <= most:
        return specimens.copy()
    ends = np.cumsum(specimens["packets"], dtype=float)
    step = max(ends[-1], 1e-9) / most
    counts = np.diff(np.floor(ends / step + 0.5), prepend=0)
    is_kept = counts > 0
    marked = np.flatnonzero(specimens["is_marked"])
    kinds = specimens["kind"][marked]
    for kind in set(kinds.tolist()):
        is_kept[marked[kinds == kind][-most // 8 :]] = True
    kept: Records = specimens[is_kept]
    kept["packets"] = step * counts[is_kept]
    return kept
