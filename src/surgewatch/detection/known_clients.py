"""The table of each target's peers, so that no rule names one of them.

A target's peers lie in one region, which other targets share. A newcomer displaces only a peer that
has long been silent, or else the latest one that was seen just once. So a forged flood that gets
answers displaces only itself.
"""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, number_of
from surgewatch.core.clients import CLIENT, REMEMBERED_SECONDS, Clients
from surgewatch.core.hashing import mix
from surgewatch.core.jit import helper, kernel, prefetch, signed
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.verdict import HOST
from surgewatch.detection import targets
from surgewatch.detection.partitions import partition_of, slice_of, slot_of
from surgewatch.detection.state import State

_WAYS = 8


@helper
def _region_of(state: State, fingerprint: np.uint64) -> tuple[int, int]:
    """Its first place and its size."""
    size = min(tuning.MAX_KNOWN_CLIENTS, len(state.clients) // tuning.PARTITIONS)
    return slot_of(fingerprint, len(state.clients)) & -size, size


@helper
def _set_of(state: State, fingerprint: np.uint64, hashed_peer: np.uint64, service: int) -> int:
    region, size = _region_of(state, fingerprint)
    return region + (signed(mix(hashed_peer + np.uint64(service))) & size - _WAYS)


@helper
def load_set(state: State, fingerprint: np.uint64, hashed_peer: np.uint64, service: int) -> None:
    prefetch(state.clients, _set_of(state, fingerprint, hashed_peer, service), _WAYS)


@helper
def note(
    state: State,
    fingerprint: np.uint64,
    peer: tuple[np.uint64, np.uint64],
    hashed_peer: np.uint64,
    service: int,
    now_ns: int,
    is_served: bool,
) -> None:
    """`fingerprint` is the target's."""
    first = _set_of(state, fingerprint, hashed_peer, service)
    check, second = np.uint32(fingerprint), now_ns // NANOSECONDS
    chosen, worst = -1, 0
    for place in range(first, first + _WAYS):
        client = state.clients[place]
        silence = second - signed(client.last_second)
        if (
            client.check == check
            and client.service == service
            and (client.high, client.low) == peer
        ):
            if silence > 0:
                client.served = (
                    client.served << np.uint64(silence)
                    if silence < REMEMBERED_SECONDS
                    else np.uint64(0)
                )
                client.last_second = second
            client.served |= np.uint64(is_served)
            return
        claim = 0
        if silence > tuning.CLIENT_TIMEOUT_SECONDS or not client.last_second:
            claim = tuning.CLIENT_TIMEOUT_SECONDS + max(silence, 1)
        elif client.first_second == client.last_second:
            claim = tuning.CLIENT_TIMEOUT_SECONDS - silence
        if claim > worst:
            chosen, worst = place, claim
    if chosen >= 0:
        client = state.clients[chosen]
        client.high, client.low = peer
        client.check, client.service, client.served = check, service, is_served
        client.first_second = client.last_second = second


def clients_of(state: State, target: Prefix) -> Clients:
    """A prefix has none."""
    found = np.empty(tuning.MAX_KNOWN_CLIENTS * (target.num_addresses == 1), CLIENT)
    high, low = map(np.uint64, divmod(number_of(target), 1 << 64))
    return found[: _copy(state, high, low, found)].copy() if len(found) else found


@kernel
def _copy(state: State, high: np.uint64, low: np.uint64, found: Clients) -> int:
    partition = partition_of(high, low, slice_of(high, low), state.key)
    fingerprint = targets.fingerprint_of(high, low, HOST, partition, state.key)
    region, size = _region_of(state, fingerprint)
    count = 0
    for client in state.clients[region : region + size]:
        if client.check == np.uint32(fingerprint):
            found[count] = client
            count += 1
    return count
