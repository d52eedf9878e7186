"""All feeds as one stream of flow records."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from surgewatch.core.flow import FLOW, Flows
from surgewatch.inputs.live.backlog import Backlog, Taken
from surgewatch.inputs.live.interface import RETIRE_MILLISECONDS
from surgewatch.inputs.netflow.collector import Collector
from surgewatch.inputs.netflow.conversion import flows_from
from surgewatch.inputs.pcap.datagrams import Datagrams

_SETTLING_NS = 3 * RETIRE_MILLISECONDS * 1_000_000
"""By then, every ring has handed over what it captured."""
_BYTES_AT_ONCE = 1 << 21
_MOST_UNSETTLED = 1 << 18


class LiveInput:
    def __init__(
        self,
        listeners: list[Backlog[Datagrams]],
        rings: list[Backlog[Flows]],
        collector: Collector,
    ) -> None:
        self.backlogs: list[Backlog[Any]] = [*listeners, *rings]
        self.collector = collector
        self.sampled_out = 0
        self.worst_lag_seconds, self.worst_sampling = 0.0, 1.0
        """Since the reader last reset them."""
        self._listeners, self._rings = listeners, rings
        self._unsettled = np.empty(0, FLOW)
        self._rng = np.random.default_rng()

    def drained_ns(self) -> int:
        """All that came before this time is in the backlogs, however long we were held up."""
        return min(backlog.drained_ns for backlog in self.backlogs) - _SETTLING_NS

    def flows(self, drained_ns: int) -> Iterator[Flows]:
        yield from self._captured(drained_ns)
        yield from self._exported()

    def _exported(self) -> Iterator[Flows]:
        for taken in [backlog.take() for backlog in self._listeners]:
            for datagrams in _joined(taken.items):
                yield self._afforded(flows_from(self.collector.decode(datagrams)), taken)

    def _captured(self, drained_ns: int) -> Iterator[Flows]:
        takes = [backlog.take() for backlog in self._rings]
        parts = [self._afforded(flows, taken) for taken in takes for flows in taken.items]
        if len(self._rings) < 2:
            yield from parts
            return
        # A question on one interface must come before its answer on another.
        flows = np.concatenate([self._unsettled, *parts])
        flows = flows[np.argsort(flows["arrival_ns"], kind="stable")]
        settled = max(
            int(np.searchsorted(flows["arrival_ns"], drained_ns)), len(flows) - _MOST_UNSETTLED
        )
        self._unsettled = flows[settled:]
        yield flows[:settled]

    def _afforded(self, flows: Flows, taken: Taken[Any]) -> Flows:
        sampling = taken.overload_rate * taken.loss_factor
        self.worst_lag_seconds = max(self.worst_lag_seconds, taken.lag_seconds)
        self.worst_sampling = max(self.worst_sampling, sampling)
        if taken.overload_rate > 1:
            kept = np.flatnonzero(self._rng.random(len(flows)) * taken.overload_rate < 1)
            self.sampled_out += len(flows) - len(kept)
            flows = flows.take(kept)
        if sampling > 1:
            flows["sampling_rate"] *= sampling
        return flows


def _joined(batches: list[Datagrams]) -> Iterator[Datagrams]:
    first = size = 0
    for last, batch in enumerate(batches, start=1):
        size += len(batch.data)
        if size < _BYTES_AT_ONCE and last < len(batches):
            continue
        some, first, size = batches[first:last], last, 0
        starts = list(accumulate((len(each.data) for each in some[:-1]), initial=0))
        places = np.concatenate([each.places for each in some])
        shifts = np.repeat(starts, [len(each.places) for each in some])
        places["start"] += shifts
        places["end"] += shifts
        yield Datagrams(np.concatenate([each.data for each in some]), places)
