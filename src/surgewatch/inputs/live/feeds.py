"""All feeds as one stream of flow records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.flow import FLOW, Flows
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.live.backlog import Backlog, Feed, Taken
from surgewatch.inputs.live.clock import SteadyClock
from surgewatch.inputs.live.interface import RETIRE_MILLISECONDS
from surgewatch.inputs.live.overload import OverloadSampler
from surgewatch.inputs.netflow.collector import Collector
from surgewatch.inputs.netflow.conversion import observations_from
from surgewatch.inputs.once import CountOnce
from surgewatch.inputs.pcap.datagrams import Datagrams

_SETTLING_NS = 3 * RETIRE_MILLISECONDS * 1_000_000
"""By then, every ring has handed over what it captured."""
_MOST_LATENESS_NS = 3 * tuning.DISORDER_NS // 4
_BYTES_AT_ONCE = 1 << 21
_MOST_UNSETTLED = 1 << 18


class LiveInput:
    """Its records bear the time of its `clock`."""

    def __init__(
        self,
        listeners: Sequence[Feed[Datagrams]],
        rings: Sequence[Feed[Flows]],
        collector: Collector,
        count_at: Sequence[CountingPoint] = (),
        inside: InsideInterfaces | None = None,
    ) -> None:
        self.inside = inside or InsideInterfaces(PrefixSet([]))
        self.clock = SteadyClock()
        self._listeners = [Backlog(each, self.clock) for each in listeners]
        self._rings = [Backlog(each, self.clock) for each in rings]
        self.backlogs: list[Backlog[Any]] = [*self._listeners, *self._rings]
        self.collector, self.once = collector, CountOnce(count_at, seed=None, inside=inside)
        self.sampled_out = 0
        self.worst_lag_seconds, self.worst_sampling = 0.0, 1.0
        """Since the reader last reset them."""
        self.drained_ns = self.clock.now_ns()
        """All that came before this time has been given out, however long we were held up."""
        self.latest_ns = self.drained_ns
        """How far the feeds have been given out, even if one is too busy ever to be drained."""
        self._unsettled = np.empty(0, FLOW)
        self._sampler = OverloadSampler()

    def batches(self) -> Iterator[Flows]:
        drained_ns = min(backlog.drained_ns for backlog in self.backlogs) - _SETTLING_NS
        for flows in self._in_order(chain(self._captured(), self._exported()), drained_ns):
            # The detector would take records from much earlier for a step back in time.
            times = flows["arrival_ns"]
            np.clip(times, self.latest_ns - _MOST_LATENESS_NS, self.clock.now_ns(), out=times)
            self.latest_ns = int(times.max(initial=self.latest_ns))
            yield flows
        self.drained_ns = drained_ns
        self.latest_ns = max(self.latest_ns, drained_ns)

    def silence_ns(self, heard_ns: int) -> int:
        """For how long we have listened since then. What waits or was lost may not be silence."""
        stalls = (each.stalled_ns(heard_ns, self.latest_ns) for each in self._listeners)
        return max(self.latest_ns - heard_ns - max(stalls, default=0), 0)

    def _exported(self) -> Iterator[Flows]:
        for taken in [backlog.take() for backlog in self._listeners]:
            for datagrams in _joined(taken.items):
                seen = observations_from(self.collector.decode(datagrams), self.once.number_of)
                yield self._afforded(self.once.flows(seen), taken)

    def _captured(self) -> Iterator[Flows]:
        for taken in [backlog.take() for backlog in self._rings]:
            for flows in taken.items:
                yield self._afforded(flows, taken)

    def _in_order(self, parts: Iterable[Flows], drained_ns: int) -> Iterator[Flows]:
        # A question on one interface must come before its answer on another. And after a stall,
        # one feed's records must not move the time past those of the next.
        is_behind = self.clock.now_ns() - self.drained_ns > _MOST_LATENESS_NS
        if len(self._rings) < 2 and not (is_behind and len(self.backlogs) > 1):
            if len(self._unsettled):
                parts, self._unsettled = chain([self._unsettled], parts), np.empty(0, FLOW)
            yield from parts
            return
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
            kept = self._sampler.sample(flows, taken.overload_rate)
            self.sampled_out += len(flows) - len(kept)
            flows = kept
        if taken.loss_factor > 1:
            flows["sampling_rate"] *= taken.loss_factor
        self.clock.restamp(flows)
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
