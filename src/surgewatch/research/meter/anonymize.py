"""Crypto-PAn (Xu, Fan, Ammar and Moon, 2002): a keyed map of addresses that preserves prefixes.

Bit i of an address is flipped by the first bit of AES(its first i bits, then a secret pad), so two
addresses share exactly as many leading bits afterwards as before.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from surgewatch.core.addresses import Halves
from surgewatch.core.errors import InputError
from surgewatch.core.jit import Bytes
from surgewatch.core.packet import IPV4_MAPPED

KEY_BYTES = 32


class Anonymizer:
    def __init__(self, key: bytes) -> None:
        if len(key) != KEY_BYTES:
            raise InputError(
                f"the key must be exactly {KEY_BYTES} bytes; make one with "
                f"head -c {KEY_BYTES} /dev/urandom"
            )
        self._aes = Cipher(algorithms.AES(key[:16]), modes.ECB()).encryptor()
        self._pad = int.from_bytes(self._aes.update(key[16:]))

    def map(self, high: Halves, low: Halves) -> None:
        """In place."""
        ipv4 = (high == 0) & (low >> 32 == IPV4_MAPPED >> 32)
        distinct, where = np.unique(low[ipv4], return_inverse=True)
        flips = self._flips(distinct << 32, np.zeros_like(distinct), 32)
        low[ipv4] ^= flips.view(">u4")[where, 0]
        flips = self._flips(high[~ipv4], low[~ipv4], 128).view(">u8")
        high[~ipv4] ^= flips[:, 0]
        low[~ipv4] ^= flips[:, 1]

    def _flips(self, high: Halves, low: Halves, bits: int) -> Bytes:
        flips = np.zeros((len(high), bits // 8), np.uint8)
        blocks = np.empty((len(high), 2), ">u8")
        for bit in range(bits):
            from_pad = (1 << 128 - bit) - 1
            masks, pads = divmod(from_pad, 1 << 64), divmod(self._pad & from_pad, 1 << 64)
            for half, address in enumerate((high, low)):
                blocks[:, half] = address & ~np.uint64(masks[half]) | pads[half]
            encrypted = np.frombuffer(self._aes.update(blocks.tobytes()), np.uint8)
            flips[:, bit // 8] |= (encrypted[::16] & 128) >> bit % 8
        return flips
