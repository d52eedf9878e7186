"""Which records are judged when there are too many."""

import numpy as np

from surgewatch.core.flow import IS_AGGREGATE, Flows
from surgewatch.core.hashing import Key, hash_address, hash_flow, mix, new_key
from surgewatch.core.jit import kernel, signed

_HEAVY_PACKETS = 16


class OverloadSampler:
    """Packets are drawn one by one, as a router would. Flow records are drawn by connection.

    Otherwise an answer whose question was left out would look like a reflection. Heavy records are
    all kept, or an attack in a single flow could be left out altogether.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._key, self._offered = new_key(seed), 0

    def sample(self, flows: Flows, rate: int) -> Flows:
        """About one in `rate`, each with its sampling rate raised to match."""
        kept = np.empty_like(flows)
        self._offered += len(flows)
        return kept[: _draw(flows, rate, self._key, self._offered, kept)]


@kernel
def _draw(flows: Flows, rate: int, key: Key, offered: int, kept: Flows) -> int:
    count = 0
    for index in range(len(flows)):
        flow, own_rate = flows[index], rate
        draw = mix(key[0] + np.uint64(offered - index))
        if flow.record_flags & IS_AGGREGATE:
            source = hash_address(flow.source_high, flow.source_low, key)
            destination = hash_address(flow.destination_high, flow.destination_low, key)
            draw = hash_flow(flow, source, destination, key)[0]
            own_rate = 1 if flow.packets >= _HEAVY_PACKETS else rate
        if signed(mix(draw) >> np.uint64(32)) * own_rate < 1 << 32:
            kept[count] = flow
            kept[count].sampling_rate *= own_rate
            count += 1
    return count
