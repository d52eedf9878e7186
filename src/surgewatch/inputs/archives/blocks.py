"""The blocks of an nfcapd file, unpacked. Layout 1 is that of nfdump 1.6, and layout 2 of 1.7."""

import bz2
import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from compression import zstd
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from surgewatch.core.errors import InputError
from surgewatch.core.jit import Bytes
from surgewatch.inputs.archives.lz import PADDING, unpack_lz4, unpack_lzo
from surgewatch.inputs.sources import Source

MOST_BLOCK_BYTES = 5 << 20
"""nfdump's own limit."""
_THREADS = min(os.cpu_count() or 1, 4)

_VERSION = struct.Struct("<2xH")
_HEADER_1 = struct.Struct("<II264x")  # flags and blocks, then a name and the totals
_HEADER_2 = struct.Struct("<12xBB18xI")  # compression, encryption and blocks
_BLOCK = struct.Struct("<4xIHH")  # size, type and flags
_PLAIN, _LZO, _BZ2, _LZ4, _ZSTD = range(5)
_COMPRESSION_FLAGS = {0x1: _LZO, 0x8: _BZ2, 0x10: _LZ4}
_BLOCK_OF_1_5 = 1
_BLOCKS_OF_RECORDS = 2, 3
_LAST_BLOCK_TYPE = 4
_BLOCK_IS_PLAIN = 1
_CONVERT = "convert it with the nfdump that wrote it: nfdump -r FILE -o json > flows.json"


def blocks_of(source: Source) -> Iterator[Bytes]:
    """The source is marked as cut if some are missing.

    Unpacking bzip2 takes longer than all else, so several blocks are unpacked side by side.
    """
    waiting: deque[Future[Bytes]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for number, unpack in enumerate(_packed_blocks(source)):
            waiting.append(pool.submit(unpack))
            # The first comes at once, as it may be the only one that is wanted.
            if not number or len(waiting) > _THREADS:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


def _packed_blocks(source: Source) -> Iterator[Callable[[], Bytes]]:
    try:
        version, compression, expected = _header(source)
    except EOFError:  # as of a collector whose disk was full
        source.cut = True
        return
    number = 0
    # The header's count is 0 while nfcapd is still writing, so the end of the file decides.
    while header := source.read(_BLOCK.size):
        if len(header) < _BLOCK.size:
            source.cut = True
            return
        size, kind, flags = _BLOCK.unpack(header)
        number += 1
        damage = InputError(f"{source.name}: block {number} of the nfcapd file is damaged")
        if size > MOST_BLOCK_BYTES or not 0 < kind <= _LAST_BLOCK_TYPE:
            raise damage
        if kind == _BLOCK_OF_1_5:
            raise InputError(f"{source.name}: this is a file of nfdump 1.5; {_CONVERT}")
        packed = source.read(size)
        is_plain = compression == _PLAIN or (version == 2 and flags & _BLOCK_IS_PLAIN)
        source.cut |= len(packed) < size
        if kind not in _BLOCKS_OF_RECORDS or not size:
            continue
        if is_plain or len(packed) == size:
            yield partial(_unpacked, packed, _PLAIN if is_plain else compression, damage)
    source.cut |= number < expected


def _header(source: Source) -> tuple[int, int, int]:
    """The layout, the compression and the number of blocks."""

    def fields(form: struct.Struct) -> tuple[int, ...]:
        if len(data := source.read(form.size)) < form.size:
            raise EOFError
        return form.unpack(data)

    (version,) = fields(_VERSION)
    if version == 1:
        flags, blocks = fields(_HEADER_1)
        named = (each for flag, each in _COMPRESSION_FLAGS.items() if flags & flag)
        return version, next(named, _PLAIN), blocks
    if version != 2:
        raise InputError(f"{source.name}: nfcapd layout {version} is not read; {_CONVERT}")
    compression, encryption, blocks = fields(_HEADER_2)
    if encryption or compression > _ZSTD:
        raise InputError(f"{source.name}: it is encrypted, or packed in an unknown way; {_CONVERT}")
    return version, compression, blocks


def _unpacked(packed: bytearray, compression: int, damage: InputError) -> Bytes:
    if compression == _PLAIN:
        return np.frombuffer(packed, np.uint8)
    with suppress(OSError, zstd.ZstdError):
        if compression in (_BZ2, _ZSTD):
            stream = bz2.BZ2Decompressor() if compression == _BZ2 else zstd.ZstdDecompressor()
            data = stream.decompress(packed, MOST_BLOCK_BYTES)
            if stream.eof:
                return np.frombuffer(bytearray(data), np.uint8)
        else:
            unpack = unpack_lzo if compression == _LZO else unpack_lz4
            plain = np.empty(MOST_BLOCK_BYTES, np.uint8)
            if (size := unpack(np.frombuffer(packed + bytes(PADDING), np.uint8), plain)) >= 0:
                return plain[:size]
    raise damage
