"""A column of addresses as the two halves that flow records hold."""

import socket

import polars as pl

from surgewatch.core.jit import Records
from surgewatch.core.packet import IPV4_MAPPED

_HALF = pl.lit(1 << 64, pl.UInt128)


def packed(addresses: pl.Series) -> pl.Series:
    """A 128-bit number each, or null."""
    if not addresses.count():
        return addresses.cast(pl.UInt128)
    texts = addresses.str.strip_chars()
    # A flood may have a new source in every row, so IPv4 is read without a call for each.
    *octets, surplus = texts.str.splitn(".", 5).struct.unnest()
    numbers = pl.repeat(IPV4_MAPPED >> 32, len(texts), dtype=pl.UInt64, eager=True)
    for octet in octets:
        numbers = numbers * 256 + octet.cast(pl.UInt8, strict=False)
    numbers = numbers.set(surplus.is_not_null(), None).cast(pl.UInt128)
    if numbers.has_nulls():
        others = texts.filter(numbers.is_null()).drop_nulls().unique()
        known = pl.Series([_ipv6(text) for text in others.to_list()], dtype=pl.UInt128)
        found = texts.replace_strict(others, known, default=None, return_dtype=pl.UInt128)
        numbers = numbers.fill_null(found)
    return numbers.alias(addresses.name)


def _ipv6(text: str) -> int | None:
    try:
        return int.from_bytes(socket.inet_pton(socket.AF_INET6, text))
    except OSError, ValueError:
        return None


def set_address(records: Records, side: str, addresses: pl.Series) -> None:
    halves = addresses.to_frame().select(high=pl.first() // _HALF, low=pl.first() % _HALF)
    records[f"{side}_high"], records[f"{side}_low"] = halves.cast(pl.UInt64)
