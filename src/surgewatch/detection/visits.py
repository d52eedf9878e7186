"""The order in which an aggregator takes its records, and what it loads ahead of each.

Aggregation waits for memory more than for anything else. Partitions share nothing, so they are
taken one after another, and the tables of one then mostly stay in the processor's cache.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.clients import service_of
from surgewatch.core.flow import Flow, Flows
from surgewatch.core.jit import Records, helper, kernel, prefetch, record, signed
from surgewatch.core.traffic_class import CLASSES, class_of
from surgewatch.detection import conntrack, known_clients, targets
from surgewatch.detection.partitions import Steering, Steerings, fingerprint_in, slot_of
from surgewatch.detection.state import State

# A record in one of its two partitions.
VISIT = record(index=np.int32, partition=np.int32)
Visits = Records
_STAGE = 6
"""Visits between asking for a cache line and needing it."""


def visits_of(steerings: Steerings, start: int, end: int, held_partitions: int) -> Visits:
    """By partition, and within each in the records' order."""
    visits, places = np.empty(2 * (end - start), VISIT), np.zeros(tuning.PARTITIONS + 2, np.int64)
    return visits[: _sort(steerings, start, end, held_partitions, places, visits)]


@kernel
def _sort(
    steerings: Steerings, start: int, end: int, held: int, places: NDArray[np.int64], visits: Visits
) -> int:
    for steering in steerings[start:end]:
        sender, receiver = signed(steering.source_partition), signed(steering.destination_partition)
        places[sender + 1] += held >> sender & (sender != receiver)
        places[receiver + 1] += held >> receiver & 1
    for partition in range(1, len(places)):
        places[partition] += places[partition - 1]
    for index in range(start, end):
        steering = steerings[index]
        sender, receiver = signed(steering.source_partition), signed(steering.destination_partition)
        if held >> sender & (sender != receiver):
            _append(visits, places, index, sender)
        if held >> receiver & 1:
            _append(visits, places, index, receiver)
    return signed(places[-1])


@helper
def _append(visits: Visits, places: NDArray[np.int64], index: int, partition: int) -> None:
    visit = visits[places[partition]]
    visit.index, visit.partition = index, partition
    places[partition] += 1


@helper
def is_crowded(state: State, partition: int) -> bool:
    return bool(state.tick_evictions[np.uint64(partition)] >= tuning.CROWDED_EVICTIONS)


@helper
def look_ahead(state: State, flows: Flows, steerings: Steerings, visits: Visits, at: int) -> None:
    """In three stages, as each needs what the one before has loaded."""
    if at + 3 * _STAGE < len(visits):
        index = signed(visits[np.uint64(at + 3 * _STAGE)].index)
        prefetch(flows, index, 1)
        prefetch(steerings, index, 2)
        visit = visits[np.uint64(at + 2 * _STAGE)]
        _load_sets(state, steerings[np.uint64(visit.index)], signed(visit.partition))
        visit = visits[np.uint64(at + _STAGE)]
        own = np.uint64(visit.index)
        _load_entries(state, flows[own], steerings[own], signed(visit.partition))


@helper
def _load_sets(state: State, steering: Steering, partition: int) -> None:
    is_receiver = partition == steering.destination_partition
    host = fingerprint_in(partition, steering.destination if is_receiver else steering.source)
    prefetch(state.fingerprints, slot_of(host, len(state.fingerprints)), 1)
    if is_receiver or not is_crowded(state, partition):
        home = slot_of(fingerprint_in(partition, steering.connection), len(state.connections))
        prefetch(state.connections, home, 1)
        prefetch(state.stamps, home, 1)


@helper
def _load_entries(state: State, flow: Flow, steering: Steering, partition: int) -> None:
    is_receiver = partition == steering.destination_partition
    if not is_receiver and is_crowded(state, partition):
        return
    connection = fingerprint_in(partition, steering.connection)
    home = slot_of(connection, len(state.connections))
    if state.connections[np.uint64(home)].fingerprint == connection and flow.packets == 1:
        return  # a packet of a running connection mostly finds its target in the cache
    place = conntrack.likely_place(state.stamps, connection, steering.time_ns)
    prefetch(state.connections, place, 1)
    prefetch(state.pairs, slot_of(fingerprint_in(partition, steering.pair), len(state.pairs)), 1)
    host = fingerprint_in(partition, steering.destination if is_receiver else steering.source)
    index = targets.find(state.fingerprints, host)
    if index < 0:
        if is_receiver:
            prefetch(state.candidates, slot_of(host, len(state.candidates)), 1)
        return
    prefetch(state.targets, index, 1)
    if is_receiver:
        prefetch(state.counters, index * CLASSES + class_of(flow, False, True).value, 1)
    elif flow.payload_bytes:
        service = service_of(signed(flow.protocol), signed(flow.source_port))
        known_clients.load_set(state, host, steering.destination, service)
