"""A column of addresses as the two halves that flow records hold."""

import socket

import numpy as np
import polars as pl

from surgewatch.core.flow import Flows

_IPV4_PREFIX = bytes(10) + b"\xff\xff"


def packed(addresses: pl.Series) -> pl.Series:
    """16 bytes each, or null."""

    def pack(text: str) -> bytes | None:
        try:
            if ":" in text:
                return socket.inet_pton(socket.AF_INET6, text.strip())
            return _IPV4_PREFIX + socket.inet_pton(socket.AF_INET, text.strip())
        except (OSError, ValueError):
            return None

    distinct = addresses.drop_nulls().unique()
    known = pl.Series([pack(text) for text in distinct.to_list()], dtype=pl.Binary)
    return addresses.replace_strict(distinct, known, default=None, return_dtype=pl.Binary)


def set_address(flows: Flows, side: str, addresses: pl.Series) -> None:
    halves = np.frombuffer(b"".join(addresses.to_list()), ">u8").reshape(-1, 2)
    flows[f"{side}_high"], flows[f"{side}_low"] = halves.T
