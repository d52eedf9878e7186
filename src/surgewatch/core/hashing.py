"""Keyed hashes of addresses and flows. Which inputs collide depends on a key that senders lack."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.jit import Record, helper

Key = NDArray[np.uint64]


def new_key(seed: int | None = None) -> Key:
    """From the system's randomness, unless a seed is given."""
    return np.random.SeedSequence(seed).generate_state(7, np.uint64).astype(np.uint64)


@helper
def mix(value: np.uint64) -> np.uint64:
    folded = (value ^ value >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.uint64(folded ^ folded >> np.uint64(32))


@helper
def hash_address(high: np.uint64, low: np.uint64, key: Key) -> np.uint64:
    """A multilinear hash (Lemire and Kaser, 2014), which is strongly universal."""
    half, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    total = key[0] * (high >> half) + key[1] * (high & mask) + key[2] * (low >> half)
    return mix(total + key[3] * (low & mask) + key[4])


@helper
def hash_flow(
    header: Record, source: np.uint64, destination: np.uint64, key: Key
) -> tuple[np.uint64, bool]:
    """From its addresses' hashes: one hash for both directions, and which direction this is."""
    near = mix(source + key[5] * np.uint64(header.source_port))
    far = mix(destination + key[5] * np.uint64(header.destination_port))
    return mix(near + far + key[6] * np.uint64(header.protocol)), bool(near < far)
