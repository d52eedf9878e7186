"""The LZ4 and LZO blocks of nfcapd files, which have no frame and do not state their size.

Each function returns the number of bytes unpacked, or -1 if the block is damaged.
"""

from surgewatch.core.jit import Bytes, helper, kernel
from surgewatch.inputs.pcap.wire import u8

PADDING = 8
"""The zeros that must follow the packed bytes, so that an instruction can be read unchecked."""


@helper
def _copy(source: Bytes, at: int, end: int, plain: Bytes, filled: int, count: int) -> int:
    """Byte by byte, as a match may overlap its own copy. Returns the new `filled`, or -1."""
    if filled < 0 or at < 0 or at + count > end or filled + count > len(plain):
        return -1
    origin, copy = source[at : at + count], plain[filled : filled + count]
    for index in range(count):
        copy[index] = origin[index]
    return filled + count


@helper
def _lz4_length(packed: Bytes, at: int, length: int) -> tuple[int, int]:
    more = 255 if length == 15 else 0
    while more == 255:
        more = u8(packed, at)
        at, length = at + 1, length + more
    return at, length


@kernel
def unpack_lz4(packed: Bytes, plain: Bytes) -> int:
    """As in "LZ4 Block Format Description": literals and a match in turn."""
    at, end, filled = 0, len(packed) - PADDING, 0
    while at < end and filled >= 0:
        token = u8(packed, at)
        at, count = _lz4_length(packed, at + 1, token >> 4)
        filled, at = _copy(packed, at, end, plain, filled, count), at + count
        if at >= end:
            return filled
        distance = u8(packed, at) | u8(packed, at + 1) << 8
        if not distance:  # it would copy what the buffer happened to hold
            break
        at, count = _lz4_length(packed, at + 2, token & 15)
        filled = _copy(plain, filled - distance, len(plain), plain, filled, count + 4)
    return -1


@helper
def _lzo_length(packed: Bytes, at: int, code: int, mask: int) -> tuple[int, int]:
    if code & mask:
        return at, code & mask
    first = at
    while at < len(packed) - PADDING and not u8(packed, at):
        at += 1
    return at + 1, mask + 255 * (at - first) + u8(packed, at)


@kernel
def unpack_lzo(packed: Bytes, plain: Bytes) -> int:
    """LZO1X, as in Linux's Documentation/staging/lzo.rst.

    What a code below 16 means depends on how many literals came just before it.
    """
    at, end, filled, literals = 0, len(packed) - PADDING, 0, 0
    if u8(packed, 0) > 17:
        literals = u8(packed, 0) - 17
        filled, at = _copy(packed, 1, end, plain, 0, literals), 1 + literals
    while at < end and filled >= 0:
        code, at = u8(packed, at), at + 1
        if code < 16 and not literals:
            at, literals = _lzo_length(packed, at, code, 15)
            literals += 3
        else:
            if code >= 64:
                count, distance = (code >> 5) + 1, (u8(packed, at) << 3) + (code >> 2 & 7) + 1
                at, literals = at + 1, code & 3
            elif code >= 16:
                at, count = _lzo_length(packed, at, code, 31 if code >= 32 else 7)
                word = u8(packed, at) | u8(packed, at + 1) << 8
                at, count, literals = at + 2, count + 2, word & 3
                if code >= 32:
                    distance = (word >> 2) + 1
                elif code & 8 or word >> 2:
                    distance = (word >> 2) + (32768 if code & 8 else 16384)
                else:
                    return filled if at == end else -1
            else:
                count, nearest = (2, 1) if literals < 4 else (3, 2049)
                distance = (u8(packed, at) << 2) + (code >> 2) + nearest
                at, literals = at + 1, code & 3
            filled = _copy(plain, filled - distance, len(plain), plain, filled, count)
        filled, at = _copy(packed, at, end, plain, filled, literals), at + literals
    return -1
