"""Packet batches in, blocks of ended flows out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from surgewatch.core.hashing import new_key
from surgewatch.core.packet import Packets
from surgewatch.research.meter.options import MeterOptions
from surgewatch.research.meter.output import END_OF_INPUT, Block, drain, new_block
from surgewatch.research.meter.preparation import as_cic2019_saw, new_fragment_memory, tie_fragments
from surgewatch.research.meter.table import add_packets, hash_flows, new_table

BLOCK_FLOWS = 1 << 15
# A full table frees this share of itself at once.
_EVICTED_SHARE = 1 / 64
_CLOCK_PACKETS = 5


@dataclass
class MeterCounts:
    flows: int = 0
    written_early: int = 0
    """Flows that a full table wrote while they were still open."""
    single_packet_flows_left_out: int = 0
    ipv6_packets_left_out: int = 0


class FlowMeter:
    def __init__(self, policy: MeterOptions, max_flows: int) -> None:
        self.counts = MeterCounts()
        self._policy = policy
        self._table = new_table(max_flows)
        self._cursors = self._table.cursors[0]
        self._key = new_key()
        self._first_fragments = new_fragment_memory()
        self._block = new_block(BLOCK_FLOWS)
        self._last_times = np.zeros(_CLOCK_PACKETS, np.int64)

    def blocks(self, batches: Iterable[Packets]) -> Iterator[Block]:
        """Flows in the order of their first packets. The last block may be empty."""
        for packets in batches:
            yield from self._add(self._prepared(packets))
        yield from self._drain(0, before=END_OF_INPUT)
        yield self._take_block()

    def _prepared(self, packets: Packets) -> Packets:
        if not self._policy.cic2019:
            tie_fragments(packets, self._first_fragments)
            return packets
        kept = as_cic2019_saw(packets)
        self.counts.ipv6_packets_left_out += len(packets) - kept
        return packets[:kept]

    def _add(self, packets: Packets) -> Iterator[Block]:
        hashes = np.empty(len(packets), np.int64)
        hash_flows(packets, self._key, hashes)
        if len(packets) and not self._last_times.any():
            self._last_times[:] = packets["time_ns"][0]
        times = np.concatenate([self._last_times, packets["time_ns"]])
        self._last_times = times[-_CLOCK_PACKETS:]
        done = 0
        while done < len(packets):
            done += add_packets(self._table, packets[done:], hashes[done:], self._policy)
            is_full = done < len(packets)
            evicted = max(int(self._table.capacity * _EVICTED_SHARE), 1) if is_full else 0
            # A median, so that one wrong time does not end every flow.
            now = int(np.median(times[done : done + _CLOCK_PACKETS + is_full])) // 1000
            oldest = self._cursors["oldest"]
            yield from self._drain(now, before=0)
            if is_full and self._cursors["oldest"] == oldest:
                yield from self._drain(now, before=oldest + evicted)

    def _drain(self, now: int, before: int) -> Iterator[Block]:
        while drain(self._table, self._block, int(now), int(before), self._policy):
            yield self._take_block()

    def _take_block(self) -> Block:
        block, self._block = self._block, new_block(BLOCK_FLOWS)
        rows, written_early, single_packets = block.totals[0].item()
        self.counts.flows += rows
        self.counts.written_early += written_early
        self.counts.single_packet_flows_left_out += single_packets
        return block
