"""The kernel's layout for many datagrams in one call."""

import numpy as np

from surgewatch.core.jit import record

# struct msghdr and struct mmsghdr, of recvmmsg(2).
_HEADER = record(
    name=np.uintp,
    name_size=np.uint32,
    vectors=np.uintp,
    vector_count=np.uintp,
    control=np.uintp,
    control_size=np.uintp,
    flags=np.int32,
)
MESSAGE = record(header=_HEADER, size=np.uint32)


def addresses_of(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows.ctypes.data + rows.strides[0] * np.arange(len(rows)))
