"""Which partitions a record goes to.

A target belongs to the partition of its subnet. A record goes to the partition of each protected
end, so a partition sees both directions of all its targets' connections, and needs nothing from
any other. An address that is not protected is watched in the partition of each host that it talks
to, for outbound attacks. The subnets of a network are dealt out in turn, so that even a /20
fills all partitions.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Halves, is_ipv4, is_within
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix
from surgewatch.core.jit import Record, Records, helper, kernel, record, signed

UNPROTECTED = tuning.PARTITIONS
"""In place of a partition."""
_PARTITION_BITS = np.uint64(tuning.PARTITIONS.bit_length() - 1)
_PARTITION_SHIFT = np.uint64(64) - _PARTITION_BITS
_HALF = np.uint64(32)

# What is worked out once for each record, whichever aggregator takes it.
STEERING = record(
    time_ns=np.int64,  # its arrival, until the clock has put its own time here
    connection=np.uint64,  # this and the next three are keyed hashes
    pair=np.uint64,
    source=np.uint64,
    destination=np.uint64,
    side=np.uint8,  # which of its connection's two directions it has
    pair_side=np.uint8,
    source_partition=np.uint8,
    destination_partition=np.uint8,
    is_outbound=np.bool_,
)
Steering = Record
Steerings = Records


def steerings_of(flows: Flows, key: Key, protected: Halves) -> Steerings:
    steerings = np.empty(len(flows), STEERING)
    _fill(flows, key, protected, steerings)
    return steerings


@kernel
def _fill(flows: Flows, key: Key, protected: Halves, steerings: Steerings) -> None:
    for index in range(len(flows)):
        flow, steering = flows[index], steerings[index]
        source = hash_address(flow.source_high, flow.source_low, key)
        destination = hash_address(flow.destination_high, flow.destination_low, key)
        steering.time_ns = flow.arrival_ns
        steering.connection, steering.side = hash_flow(flow, source, destination, key)
        steering.pair, steering.pair_side = mix(source + destination), source < destination
        steering.source, steering.destination = source, destination
        high, low = flow.destination_high, flow.destination_low
        sender = _if_protected(flow.source_high, flow.source_low, key, protected)
        receiver = _if_protected(high, low, key, protected)
        steering.is_outbound = receiver == UNPROTECTED
        if flow.inside_interface and sender == receiver == UNPROTECTED:  # its source is forged
            receiver = partition_of(high, low, slice_of(high, low), key)
        steering.source_partition = receiver if sender == UNPROTECTED else sender
        steering.destination_partition = sender if receiver == UNPROTECTED else receiver


@helper
def _if_protected(high: np.uint64, low: np.uint64, key: Key, protected: Halves) -> int:
    if len(protected) and not is_within(protected, high, low):
        return UNPROTECTED
    return partition_of(high, low, slice_of(high, low), key)


@helper
def slice_of(high: np.uint64, low: np.uint64) -> int:
    """Which sixteenth of its network an address lies in. Its whole subnet lies there too."""
    subnet = signed(low) >> 8 & 0xFF if is_ipv4(high, low) else signed(high) & 0xFFFF
    # Every digit counts, since IPv6 plans often leave the last ones zero.
    return int((subnet ^ subnet >> 4 ^ subnet >> 8 ^ subnet >> 12) % tuning.PARTITIONS)


@helper
def partition_of(high: np.uint64, low: np.uint64, network_slice: int, key: Key) -> int:
    network = (low if is_ipv4(high, low) else high) >> np.uint64(16)
    first = signed(mix(network ^ key[0]) >> _PARTITION_SHIFT)
    return int((first + network_slice) % tuning.PARTITIONS)


@helper
def fingerprint_in(partition: int, hashed: np.uint64) -> np.uint64:
    """The partition stands in the first bits, which gives it its own stretch of every table."""
    return np.uint64(np.uint64(partition) << _PARTITION_SHIFT | hashed >> _PARTITION_BITS)


@helper
def slot_of(fingerprint: np.uint64, table_size: int) -> int:
    return int(signed((fingerprint >> _HALF) * np.uint64(table_size) >> _HALF))
