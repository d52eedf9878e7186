"""The real networks with many hosts, in any view, and with attacks laid over their own hosts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benchmarks.common import DATA, WORK
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import FLOW
from surgewatch.core.units import NANOSECONDS
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.views import FlowCache, sampled
from training.corpus import labels, records_in

ROUTER = FlowCache(idle=15, active=60, sweep=1)
_ARCHIVE = View(is_exported=True, cache=ROUTER, arrival="at its end")
_CAPTURE = View()
_BEFORE_NS, _AFTER_NS = 600 * NANOSECONDS, 90 * NANOSECONDS
_MOST_RECORDS = 30_000


@dataclass(frozen=True)
class Network:
    name: str
    file: str
    inside: tuple[str, ...]
    """The addresses on one side of the link."""
    recorded: View = _CAPTURE

    @cached_property
    def flows(self) -> np.ndarray:
        kept = WORK / f"{self.name}.npy"
        if not kept.exists() or np.load(kept, mmap_mode="r").dtype != FLOW:
            np.save(kept, records_in(DATA / "field/networks" / self.file))
        return np.load(kept).view(FLOW)

    def labelled(self, label: str) -> list[str]:
        """Targets that "must" have an incident, or for which "either" verdict is fair."""
        rows = labels("field/networks/backbone-labels.tsv") if self.name == "backbone" else []
        return [row["target"] for row in rows if row["label"] == label]

    def goes_to(self, prefixes, flows: np.ndarray | None = None) -> np.ndarray:
        flows = self.flows if flows is None else flows
        return PrefixSet(prefixes).contain(flows["destination_high"], flows["destination_low"])

    def seen(self, random: RandomSource, view: View, flows=None, inbound=None) -> np.ndarray:
        """Records pass through no second flow cache, and samples through no second sampler."""
        flows = self.flows if flows is None else flows
        inbound = self.goes_to(self.inside, flows) if inbound is None else inbound
        if not self.recorded.is_exported:
            return view.of(random, flows, inbound)
        rate = view.sampling_rate if self.recorded.sampling_rate == 1 else 1
        one_way = View(view.inbound_only, unseen_answers=view.unseen_answers)
        flows = one_way.of(random, flows, inbound)
        return sampled(random, flows, rate) if rate > 1 else flows

    def view_of_attack(self, view: View) -> View:
        """How an attack on this network would look in that view of it."""
        own = self.recorded
        if not own.is_exported:
            return view
        return replace(
            own,
            inbound_only=view.inbound_only or own.inbound_only,
            sampling_rate=view.sampling_rate if own.sampling_rate == 1 else own.sampling_rate,
            unseen_answers=view.unseen_answers,
        )

    def host_in(self, random: RandomSource, view: View) -> tuple[np.ndarray, tuple, int]:
        """A host's traffic around a moment, its address, and that moment. Mostly a busy one."""
        flows, attacked = self.flows, self.labelled("must") + self.labelled("either")
        while True:
            chosen = flows[random.rng.integers(len(flows), size=1)]
            if self.goes_to(self.inside, chosen)[0] and not self.goes_to(attacked, chosen)[0]:
                break
        host = chosen["destination_high"][0], chosen["destination_low"][0]
        now_ns = int(chosen["arrival_ns"][0])
        first, last = np.searchsorted(self._times, [now_ns - _BEFORE_NS, now_ns + _AFTER_NS])
        near = flows[first:last]
        own = near[(near["destination_low"] == host[1]) | (near["source_low"] == host[1])]
        most = _MOST_RECORDS * (1 if view.sampling_rate == 1 else 4)
        own = own[max(np.searchsorted(own["arrival_ns"], now_ns) - most // 2, 0) :][:most]
        return self.seen(random, view, own, own["destination_low"] == host[1]), host, now_ns

    @cached_property
    def _times(self) -> np.ndarray:
        return np.maximum.accumulate(self.flows["arrival_ns"])


NETWORKS = (
    Network(
        "backbone",
        "backbone.ndjson.zst",
        ("::/0",),
        replace(_ARCHIVE, inbound_only=True, sampling_rate=3000),
    ),
    Network("university", "ctu-university.binetflow.zst", ("147.32.0.0/16",), _ARCHIVE),
    Network(
        "campus",
        "campus-lan.csv.zst",
        ("10.0.0.0/8", "192.168.0.0/16", "224.0.0.0/3"),
        _ARCHIVE,
    ),
    Network("data centre", "univ1-data-centre.pcap.zst", ("244.3.0.0/16", "210.218.0.0/16")),
    Network("internet link", "internet-link.pcap.zst", ("10.0.0.0/16",)),
)
