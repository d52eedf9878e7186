"""What is known of one exporter: what it has announced, its clock, and how it is doing."""

from collections import Counter
from typing import Any

import numpy as np

from surgewatch.core.jit import Records
from surgewatch.core.units import LATEST_SECOND, NANOSECONDS
from surgewatch.inputs.netflow import elements
from surgewatch.inputs.netflow.data_sets import RATE
from surgewatch.inputs.netflow.records import Fault, Outcome
from surgewatch.inputs.netflow.sampling import OF_ALL, OF_TEMPLATE, announced_rate
from surgewatch.inputs.netflow.templates import Template

SFLOW = 0
"""Beside the versions 5, 9 and 10 (IPFIX)."""
PROTOCOLS = {SFLOW: "sFlow", 5: "NetFlow v5", 9: "NetFlow v9", 10: "IPFIX"}

# For one exporter. The oldest give way.
MOST_STREAMS = 256
MOST_RATES = 1024
MOST_TEMPLATES = 1024
_MOST_TEMPLATE_BYTES = 1 << 17
_MOST_PORTS = 16
_MOST_SOURCES = 1024
# From a record's end to its export. The header's time is cut to the second.
LEAST_AGE_NS = -3 * NANOSECONDS // 2
MOST_AGE_NS = 7200 * NANOSECONDS
_AGEING_NS = 60 * NANOSECONDS
_RATE_LIFE_NS = 7200 * NANOSECONDS
_LOSS_FADING = 0.8
_HALF_SECOND = NANOSECONDS // 2
_RESTART_GAP = 1 << 24


class Exporter:
    """Known by its address alone, since some send options and data from different ports."""

    def __init__(self, address: str, supplied_rate: int) -> None:
        self.address, self.supplied_rate = address, supplied_rate
        self.streams: dict[tuple[int, int], Domain] = {}
        self.templates: dict[tuple[int, int, int], Template] = {}
        self.rates: dict[tuple[int, int, int], float] = {}
        """This and the templates: by version, domain, and their own key."""
        self.revision = 0
        """Rises with every change of what was announced."""
        self.faults: Counter[Fault] = Counter()
        self.datagrams = self.records = self.heard_ns = self.skew_ns = 0
        self.sampling_rate = self.delay_seconds = 0.0
        self._template_bytes = self._aged_ns = 0
        self._repeated_ns: dict[tuple[int, int, int], int] = {}
        self._drops: dict[tuple[int, int], int] = {}

    def stream(self, version: int, domain: int) -> "Domain":
        stream = self.streams.get((version, domain))
        if stream is None:
            stream = self.streams[version, domain] = Domain(self, version, domain)
            _trim(self.streams, MOST_STREAMS)
            self.revision += 1
        return stream

    def define(self, key: tuple[int, int, int], template: Template | None) -> None:
        """The newest definition wins, and a malformed one voids the old."""
        if self.templates.get(key) == template:
            return
        self.revision += 1
        if template and key in self.templates:
            self.faults[Fault.REDEFINED] += 1
        self._forget(key)
        if template:
            self.templates[key] = template
            self._template_bytes += len(template.packed)
        while len(self.templates) > MOST_TEMPLATES or self._template_bytes > _MOST_TEMPLATE_BYTES:
            self._forget(next(iter(self.templates)))
            self.faults[Fault.TOO_MANY_TEMPLATES] += 1

    def _forget(self, key: tuple[int, int, int]) -> None:
        if old := self.templates.pop(key, None):
            self._template_bytes -= len(old.packed)

    def announce(self, key: tuple[int, int, int], rate: float) -> None:
        if key in self.rates:
            self._repeated_ns[key] = self.heard_ns
        if self.rates.get(key) != rate:
            self.rates.pop(key, None)
            self.rates[key] = rate
            _trim(self.rates, MOST_RATES)
            self.revision += 1

    def follow_drops(self, source: tuple[int, int], total: int) -> None:
        """Only a rise is noted: a total may be that of one sFlow source, or of the whole agent."""
        if total > self._drops.get(source, total):
            self.faults[Fault.AGENT_DROPS] += 1
        self._drops[source] = total
        _trim(self._drops, _MOST_SOURCES)

    def age(self) -> None:
        """A rate that used to be repeated and no longer is has been turned off."""
        if abs(self.heard_ns - self._aged_ns) < _AGEING_NS:
            return
        was_heard = self.heard_ns - self._aged_ns < _RATE_LIFE_NS / 2
        self._aged_ns = self.heard_ns
        for key, repeated_ns in list(self._repeated_ns.items()):
            if not was_heard:
                self._repeated_ns[key] = self.heard_ns
            elif key not in self.rates or self.heard_ns - repeated_ns > _RATE_LIFE_NS:
                del self._repeated_ns[key]
                self.rates.pop(key, None)
                self.revision += 1
        for stream in self.streams.values() if was_heard else ():
            stream.counted, stream.lost = stream.counted * _LOSS_FADING, stream.lost * _LOSS_FADING

    @property
    def lost_share(self) -> float:
        """Lately, by the gaps in sequence numbers, of the stream that lost most."""
        streams = self.streams.values()
        return max((max(s.lost, 0) / max(s.lost + s.counted, 1) for s in streams), default=0)

    def saved(self) -> dict[str, Any]:
        return {
            "streams": [[*key, stream.boot_ms] for key, stream in self.streams.items()],
            "templates": [[key, t.fields, t.is_options] for key, t in self.templates.items()],
            "rates": list(self.rates.items()),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for version, domain, boot_ms in saved["streams"]:
            self.stream(version, domain).boot_ms = boot_ms
        for key, fields, is_options in saved["templates"]:
            self.define(tuple(key), Template.of(fields, is_options))
        for key, rate in saved["rates"]:
            self.announce(tuple(key), rate)
        self._repeated_ns = dict.fromkeys(self.rates, 0)


def _trim(entries: dict[Any, Any], most: int) -> None:
    if len(entries) > most:
        del entries[next(iter(entries))]


class Domain:
    """One protocol and observation domain of an exporter."""

    def __init__(self, exporter: Exporter, version: int, domain: int) -> None:
        self.exporter, self.version, self.domain = exporter, version, domain
        self.boot_ms = self.skew_ns = 0
        self.offset_ns = 0
        """Added to the records' times, where they do not fit the exporter's own clock."""
        self.counted = self.lost = 0.0
        """In records for NetFlow v5 and IPFIX, and otherwise in datagrams."""
        self._last_messages: dict[int, tuple[int, int]] = {}
        self._rates: dict[int, float] = {}
        self._rate_table, self._revision = np.empty(0, RATE), -1

    def take_options(self, template: Template, body: bytes) -> int:
        count = 0
        for values in template.records(body):
            count += 1
            key, rate = announced_rate(values)
            if rate:
                self.exporter.announce((self.version, self.domain, key), rate)
            boot_ms = int.from_bytes(values.get(elements.SOURCES[elements.BOOT_MS][0], b""))
            if 0 < boot_ms < 1000 * LATEST_SECOND and boot_ms != self.boot_ms:
                self.boot_ms = boot_ms
                self.exporter.revision += 1
        return count

    def rates(self) -> Records:
        """Some routers announce rates in another domain than their data's. Its own come first."""
        if self._revision != self.exporter.revision:
            announced = [item for item in self.exporter.rates.items() if item[0][0] == self.version]
            announced.sort(key=lambda item: item[0][1] == self.domain)
            rates = {key: rate for (_, _, key), rate in announced}
            if rates != self._rates:
                self._rates, self._rate_table = rates, np.array(sorted(rates.items()), RATE)
            self._revision = self.exporter.revision
        return self._rate_table

    def usual_rate(self, number: int, template: Template) -> float:
        self.rates()
        if rate := self._rates.get(OF_TEMPLATE + number) or self._rates.get(OF_ALL):
            return rate
        distinct = set(self._rates.values())
        return (
            distinct.pop() if len(distinct) == 1 and elements.SAMPLER not in template.places else 0
        )

    def set_clock(self, ahead_ns: int) -> None:
        """From our time less the header's. Within the header's precision, the skew stays put."""
        if not -_HALF_SECOND <= ahead_ns - self.skew_ns <= 4 * _HALF_SECOND:
            is_right = -_HALF_SECOND <= ahead_ns <= 4 * _HALF_SECOND
            self.exporter.skew_ns = self.skew_ns = 0 if is_right else ahead_ns - _HALF_SECOND

    def follow(self, port: int, sequence: int, count: int) -> None:
        """`count` is what the message adds to the sequence, or negative if that is unknown."""
        last, last_count = self._last_messages.get(port, (0, -1))
        self._last_messages[port] = sequence, count
        self.counted += max(count, 0)
        if last_count < 0:
            _trim(self._last_messages, _MOST_PORTS)
            return
        step = (sequence - last + (1 << 31)) % (1 << 32) - (1 << 31)
        has_restarted = abs(step) > _RESTART_GAP or sequence < -step or not sequence
        # Some count a message's own records in its number. Late messages make up for their gaps.
        if step not in (last_count, count, 0) and not has_restarted and count >= 0:
            self.lost += step - last_count

    def settle(self, outcome: Outcome) -> None:
        """After a batch."""
        self.exporter.age()
        exporter, kept = self.exporter, int(outcome["kept"])
        for fault in np.flatnonzero(outcome["faults"]).tolist():
            exporter.faults[Fault(fault)] += int(outcome["faults"][fault])
        if not kept:
            return
        youngest = int(outcome["youngest_ns"])
        is_improved = self.offset_ns and -MOST_AGE_NS < youngest - self.offset_ns < LEAST_AGE_NS
        if is_improved or not outcome["timely"]:
            self.offset_ns = 0 if LEAST_AGE_NS <= youngest <= MOST_AGE_NS else youngest
        delay = float(outcome["total_age"]) / max(int(outcome["timely"]), 1)
        exporter.records += kept
        exporter.delay_seconds += (
            (delay - exporter.delay_seconds) * kept / min(exporter.records, kept + 1000)
        )
        exporter.sampling_rate = float(outcome["sampling_rate"])
