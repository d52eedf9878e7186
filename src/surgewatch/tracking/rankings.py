"""The sources and ports that stand out among an incident's marked samples."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from surgewatch.core.addresses import Prefix, prefix_of, text_of
from surgewatch.core.incident import Share
from surgewatch.core.packet import LATER_FRAGMENT, TCP, UDP
from surgewatch.core.verdict import AttackTraffic

_SHOWN = 5
_MOST_KEPT = 512
_PROTOCOLS = {TCP: "tcp", UDP: "udp"}
_FIELDS = ["source_high", "source_low", "source_port", "destination_port", "protocol"]


class Rankings:
    def __init__(self) -> None:
        self._sources: Counter[tuple[int, int]] = Counter()
        self._source_ports: Counter[str] = Counter()
        self._destination_ports: Counter[str] = Counter()
        self._packets = self._heaviest_sample = 0.0

    def add(self, attack: AttackTraffic) -> None:
        flows = attack.samples["flow"][[*_FIELDS, "record_flags"]].tolist()
        for flow, packets in zip(flows, attack.packets.tolist(), strict=True):
            if not packets:
                continue
            high, low, source_port, destination_port, protocol, record_flags = flow
            self._packets += packets
            self._heaviest_sample = max(self._heaviest_sample, packets)
            self._sources[high, low] += packets
            if protocol in _PROTOCOLS and not record_flags & LATER_FRAGMENT:
                self._source_ports[f"{source_port}/{_PROTOCOLS[protocol]}"] += packets
                self._destination_ports[f"{destination_port}/{_PROTOCOLS[protocol]}"] += packets
        self._trim()

    def absorb(self, other: "Rankings") -> None:
        self._packets += other._packets
        self._heaviest_sample = max(self._heaviest_sample, other._heaviest_sample)
        for own, theirs in zip(self._counters(), other._counters(), strict=True):
            own.update(theirs)
        self._trim()

    def _counters(self) -> list[Counter[Any]]:
        return [self._sources, self._source_ports, self._destination_ports]

    def _trim(self) -> None:
        for counter in self._counters():
            if len(counter) > _MOST_KEPT:
                for key, _ in counter.most_common()[_MOST_KEPT // 2 :]:
                    del counter[key]

    @property
    def sampled_sources(self) -> int:
        return len(self._sources)

    def main_source(self) -> Prefix | None:
        """The source of most of the packets, if there is one."""
        ((source, packets),) = self._sources.most_common(1)
        return prefix_of(*source) if packets > self._packets / 2 else None

    def top_sources(self) -> list[Share]:
        return self._top(self._sources, lambda source: text_of(prefix_of(*source)))

    def top_source_ports(self) -> list[Share]:
        return self._top(self._source_ports)

    def top_destination_ports(self) -> list[Share]:
        return self._top(self._destination_ports)

    def _top(self, counts: Counter[Any], as_text: Callable[[Any], str] = str) -> list[Share]:
        """Without those whose share rests on the luck of a single sample."""
        total = self._packets
        floor = min(max(1.5 * self._heaviest_sample, total / 100), total / 2)
        top = counts.most_common(_SHOWN)
        return [Share(as_text(key), round(n / total, 3)) for key, n in top if n > floor]
