"""Addresses as text, and prefixes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_interface
from typing import NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError
from surgewatch.core.jit import Bytes, helper, kernel
from surgewatch.core.packet import IPV4_MAPPED
from surgewatch.core.wording import listed

Halves = NDArray[np.uint64]
Prefix = IPv4Network | IPv6Network

LONGEST_TEXT = 39
_ZERO, _A, _DOT, _COLON = b"0a.:"


@helper
def is_ipv4(high: np.uint64, low: np.uint64) -> bool:
    return bool((high == 0) & (low >> np.uint64(32) == 0xFFFF))


@helper
def put(text: Bytes, at: int, character: int) -> int:
    text[np.uint64(at)] = character
    return at + 1


@helper
def put_decimal(text: Bytes, at: int, number: int) -> int:
    """For numbers below 100,000."""
    end = at + 1 + (number > 9) + (number > 99) + (number > 999) + (number > 9999)
    rest = np.uint32(number)
    for index in range(end - 1, at - 1, -1):
        put(text, index, _ZERO + int(rest % np.uint32(10)))
        rest = np.uint32(rest // np.uint32(10))
    return end


@helper
def _group(high: np.uint64, low: np.uint64, index: int) -> int:
    half = high if index < 4 else low
    return int(np.int64(half >> np.uint64(48 - 16 * (index & 3))) & 0xFFFF)


@helper
def put_address(text: Bytes, at: int, high: np.uint64, low: np.uint64) -> int:
    """Write an address in the form of RFC 5952, and return where it ends."""
    if is_ipv4(high, low):
        for shift in (24, 16, 8, 0):
            at = put(text, put_decimal(text, at, int(np.int64(low) >> shift & 255)), _DOT)
        return at - 1
    gap_start, gap_length, run = 8, 1, 0
    for index in range(8):
        run = 0 if _group(high, low, index) else run + 1
        if run > gap_length:
            gap_start, gap_length = index + 1 - run, run
    for index in range(8):
        if index == gap_start:
            at = put(text, put(text, at, _COLON), _COLON)
        elif not gap_start < index < gap_start + gap_length:
            if index and index != gap_start + gap_length:
                at = put(text, at, _COLON)
            group = _group(high, low, index)
            for shift in (12, 8, 4, 0):
                if group >> shift or not shift:
                    digit = group >> shift & 15
                    at = put(text, at, digit + (_ZERO if digit < 10 else _A - 10))
    return at


def prefix_of(high: SupportsInt, low: SupportsInt, host_bits: int = 0) -> Prefix:
    number = int(high) << 64 | int(low)
    if number >> 32 == IPV4_MAPPED >> 32:
        return IPv4Network((number & 0xFFFFFFFF, 32 - host_bits), strict=False)
    return IPv6Network((number, 128 - host_bits), strict=False)


def text_of(network: Prefix) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)


@lru_cache(1 << 14)
def parsed(prefix: str) -> Prefix:
    """A slip in the length could widen what rules may touch, so host bits are refused."""
    try:
        given = ip_interface(prefix.strip())
    except ValueError:
        raise InputError(f"'{prefix}' is not an IP address or prefix") from None
    if given.ip != given.network.network_address:
        raise InputError(f"'{prefix}' has host bits set; did you mean {given.network}?")
    return given.network


def number_of(network: Prefix) -> int:
    """Its first address, with IPv4 as mapped IPv6."""
    return int(network.network_address) | (IPV4_MAPPED if network.version == 4 else 0)


def contains(outer: Prefix, inner: Prefix) -> bool:
    return outer.prefixlen <= inner.prefixlen and inner.network_address in outer


def longest_match[Value](by_prefix: Mapping[Prefix, Value], inner: Prefix) -> Value | None:
    around = [outer for outer in by_prefix if contains(outer, inner)]
    return by_prefix[max(around, key=lambda outer: outer.prefixlen)] if around else None


class PrefixSet:
    def __init__(self, prefixes: Sequence[str]) -> None:
        self.networks = [parsed(prefix) for prefix in listed(prefixes)]
        ranges: list[tuple[int, int]] = []
        for network in sorted(self.networks, key=lambda each: (number_of(each), each.prefixlen)):
            first = number_of(network)
            if not ranges or first > ranges[-1][1]:
                ranges.append((first, first + network.num_addresses - 1))
        halves = [[half for end in ends for half in divmod(end, 1 << 64)] for ends in ranges]
        self.ranges = np.array(halves, np.uint64).reshape(-1, 4)

    def __len__(self) -> int:
        return len(self.networks)

    def contain(self, high: Halves, low: Halves) -> NDArray[np.bool_]:
        inside = np.empty(len(high), bool)
        _search(self.ranges, high.copy(), low.copy(), inside)
        return inside


@kernel
def _search(ranges: Halves, highs: Halves, lows: Halves, inside: NDArray[np.bool_]) -> None:
    for index in range(len(inside)):
        inside[index] = is_within(ranges, highs[index], lows[index])


@helper
def is_within(ranges: Halves, high: np.uint64, low: np.uint64) -> bool:
    """Each row is a first and a last address. The rows are in order and do not overlap."""
    row = last_starting_by(ranges, high, low)
    return bool(row >= 0 and (high, low) <= (ranges[row, 2], ranges[row, 3]))


@helper
def last_starting_by(ranges: Halves, high: np.uint64, low: np.uint64) -> int:
    """The last row whose first address is at most this one, or -1."""
    before, after = 0, len(ranges)
    while before < after:
        middle = (before + after) // 2
        if (high, low) < (ranges[middle, 0], ranges[middle, 1]):
            after = middle
        else:
            before = middle + 1
    return before - 1


class Endpoint(NamedTuple):
    host: IPv4Address | IPv6Address
    port: int

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )
