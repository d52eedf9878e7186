"""Integers from bytes. Callers check the bounds."""

import numpy as np

from surgewatch.core.jit import Bytes, helper


@helper
def u8(data: Bytes, at: int) -> int:
    # An unsigned index spares Numba's test for negative ones, so neighbouring loads can merge.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@helper
def u16(data: Bytes, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@helper
def u32(data: Bytes, at: int) -> int:
    return u16(data, at) << 16 | u16(data, at + 2)


@helper
def u64(data: Bytes, at: int) -> np.uint64:
    return np.uint64(u32(data, at)) << np.uint64(32) | np.uint64(u32(data, at + 4))


@helper
def ordered_u16(data: Bytes, at: int, big_endian: bool) -> int:
    return u16(data, at) if big_endian else u8(data, at) | u8(data, at + 1) << 8


@helper
def ordered_u32(data: Bytes, at: int, big_endian: bool) -> int:
    if big_endian:
        return u32(data, at)
    return ordered_u16(data, at, False) | ordered_u16(data, at + 2, False) << 16
