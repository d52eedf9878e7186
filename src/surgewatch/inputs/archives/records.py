"""The row that archives are read into, and its two directions as flow records."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.addresses import Halves, prefix_of
from surgewatch.core.aggregates import infer
from surgewatch.core.jit import Record, Records, kernel, record
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.archives.notes import NO_COUNTERS, ArchiveNotes
from surgewatch.inputs.observation import OBSERVATION, Observations
from surgewatch.inputs.two_way import TWO_WAY_FIELDS, counters_of, is_possible, set_direction

# What a format does not know stays 0.
ARCHIVED = record(
    **TWO_WAY_FIELDS,
    sampling=np.uint8,
    has_reverse=np.uint8,  # it has counters for the other direction, even if they are 0
    may_be_total=np.uint8,
    event_ns=np.int64,  # of a firewall
    received_ns=np.int64,
    router_high=np.uint64,
    router_low=np.uint64,
    scale=np.float32,  # the sampling rate that the counters have been multiplied by
    exporter=np.uint32,  # nfdump's number for one of a router's exporting processes
)
Row = Record
Rows = Records

# Values of `sampling`.
UNSAMPLED = 1
SAMPLED = 2


def observations_of(rows: Rows, notes: ArchiveNotes) -> Observations:
    """One for each direction that has counters."""
    for places in by_exporter(rows):
        first = rows[places[0]]
        router = prefix_of(first["router_high"], first["router_low"]).network_address
        rows["exporter"][places] = notes.exporter_number(router, int(first["exporter"]))
    observations = np.zeros(2 * len(rows), OBSERVATION)
    options = notes.options
    filled, empty, impossible = _split(
        rows, observations, options.sampling_rate, options.protected.ranges
    )
    notes.skipped.update({NO_COUNTERS: empty, "impossible counters": impossible})
    return observations[:filled]


def by_exporter(rows: Rows) -> list[NDArray[np.intp]]:
    """The places of each one's rows. Those that it sampled stand apart from the others."""
    routers = rows["router_high"] * np.uint64(31) + rows["router_low"]
    keys = routers * np.uint64(0x9E3779B97F4A7C15) + (rows["exporter"] << 2 | rows["sampling"])
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else []


@kernel
def _split(
    rows: Rows, observations: Observations, given_rate: int, protected: Halves
) -> tuple[int, int, int]:
    filled = empty = impossible = 0
    for index in range(len(rows)):
        row = rows[index]
        counters = row.packets | row.bytes | row.reverse_packets | row.reverse_bytes
        empty += not (counters or row.firewall_event)
        for is_reverse in (False, True):
            packets, size = counters_of(row, is_reverse)
            if not packets | size:
                continue
            if not is_possible(packets, size):
                impossible += 1
                continue
            observation, filled = observations[filled], filled + 1
            flow, scale = observation.flow, max(row.scale, 1)
            observation.exporter = row.exporter
            set_direction(observation, row, is_reverse, protected)
            observation.may_be_total = row.may_be_total
            # Some routers export the two times the wrong way round.
            flow.arrival_ns = flow.end_ns = max(row.start_ns, row.end_ns)
            flow.seconds = abs(row.end_ns - row.start_ns) / NANOSECONDS
            flow.packets, flow.ip_bytes = packets / scale, size / scale
            flow.sampling_rate = scale if scale > 1 else given_rate
            infer(flow)
    return filled, empty, impossible
