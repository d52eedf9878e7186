"""What is known of one exporter: what it has announced, its clock, and how it is doing."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from surgewatch.core.jit import Records
from surgewatch.core.units import LATEST_SECOND, NANOSECONDS
from surgewatch.inputs.netflow import elements
from surgewatch.inputs.netflow.data_sets import RATE
from surgewatch.inputs.netflow.records import Fault, Outcome
from surgewatch.inputs.netflow.sampling import (
    NUMBER_MASK,
    OF_ALL,
    OF_SAMPLER,
    OF_TEMPLATE,
    announced_rate,
)
from surgewatch.inputs.netflow.templates import Template

SFLOW = 0
"""Beside the versions 5, 9 and 10 (IPFIX)."""
PROTOCOLS = {SFLOW: "sFlow", 5: "NetFlow v5", 9: "NetFlow v9", 10: "IPFIX"}

# For one exporter. The oldest give way.
MOST_STREAMS = 256
MOST_RATES = 1024
MOST_TEMPLATES = 1024
_MOST_TEMPLATE_BYTES = 1 << 17
_MOST_PORTS = 256
# From a record's end to its export. The header's time is cut to the second.
LEAST_AGE_NS = -3 * NANOSECONDS // 2
MOST_AGE_NS = 7200 * NANOSECONDS
_AGEING_NS = 60 * NANOSECONDS
_RATE_LIFE_NS = 7200 * NANOSECONDS
_LOSS_FADING = 0.8
_HALF_SECOND = NANOSECONDS // 2
_RESTART_GAP = 1 << 24


class Exporter:
    """An address that exports. One router may send from several ports, and so may a relay.

    What one port announces therefore holds for the others, until they say otherwise.
    """

    def __init__(self, address: str, supplied_rate: int) -> None:
        self.address, self.supplied_rate = address, supplied_rate
        self.streams: dict[tuple[int, int, int], Domain] = {}
        """By version, domain and port."""
        self.templates: dict[tuple[int, ...], Template] = {}
        """By version, domain and ID; and with a port, one that another port has since redefined."""
        self.rates: dict[tuple[int, ...], float] = {}
        """By version, domain, what the rate is for, and port."""
        self.boots_ms: dict[tuple[int, int], int] = {}
        self.last_sender: Domain | None = None
        """Of flow records."""
        self.revision = 0
        """Rises with every change of what was announced."""
        self.faults: Counter[Fault] = Counter()
        self.datagrams = self.records = self.heard_ns = self.skew_ns = 0
        self.sampling_rate = self.delay_seconds = 0.0
        self._template_bytes = self._aged_ns = self._turn = self._newest_first_turn = 0
        self._repeated_ns: dict[tuple[int, ...], int] = {}
        self._first_port: int | None = None
        self._is_repeated: dict[int, bool] = {}
        """For each recent port, whether it has sent more than one message."""

    def stream(self, version: int, domain: int, port: int) -> Domain:
        """For one message."""
        if not self._is_repeated.get(port):
            self._is_repeated[port] = port in self._is_repeated
            _trim(self._is_repeated, _MOST_PORTS)
            self._first_port = port if self._first_port is None else self._first_port
        stream = self.streams.get((version, domain, port))
        if stream is None:
            stream = Domain(self, version, domain, port)
            if earlier := next(stream.siblings(), None):
                stream.skew_ns, stream.offset_ns = earlier.skew_ns, earlier.offset_ns
            self.streams[version, domain, port] = stream
            _trim(self.streams, MOST_STREAMS)
            self.set_boot(version, domain, self.boot_of(stream))
        return stream

    def router_port(self, port: int) -> int:
        """The port that names a router. A sender that takes a new one each time is one router."""
        return port if self._is_repeated.get(port) else self._first_port or 0

    def boot_of(self, stream: Domain) -> int:
        return self.boots_ms.get((stream.version, stream.domain), 0)

    def set_boot(self, version: int, domain: int, boot_ms: int) -> None:
        self.boots_ms[version, domain] = boot_ms
        _trim(self.boots_ms, MOST_STREAMS)
        self.revision += 1

    def note_sender(self, stream: Domain) -> None:
        """A new turn begins whenever flow records come from another stream than the last did."""
        self.last_sender, self._turn = stream, self._turn + 1
        if not stream.first_turn:
            stream.first_turn = self._newest_first_turn = self._turn
        if stream.last_turn < self._newest_first_turn:  # so it has become someone's neighbour
            self.revision += 1
        stream.last_turn = self._turn

    def define(self, key: tuple[int, ...], template: Template | None) -> None:
        """The newest definition wins, and a malformed one voids the old."""
        if self.templates.get(key) == template:
            return
        self.revision += 1
        self._forget(key)
        if template:
            self.templates[key] = template
            self._template_bytes += len(template.packed)
        while len(self.templates) > MOST_TEMPLATES or self._template_bytes > _MOST_TEMPLATE_BYTES:
            self._forget(next(iter(self.templates)))
            self.faults[Fault.TOO_MANY_TEMPLATES] += 1

    def _forget(self, key: tuple[int, ...]) -> None:
        if old := self.templates.pop(key, None):
            self._template_bytes -= len(old.packed)

    def announce(self, key: tuple[int, ...], rate: float) -> None:
        if key in self.rates:
            self._repeated_ns[key] = self.heard_ns
        if self.rates.get(key) != rate:
            self.rates.pop(key, None)
            self.rates[key] = rate
            _trim(self.rates, MOST_RATES)
            self.revision += 1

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
            "streams": [[*key, boot_ms] for key, boot_ms in self.boots_ms.items()],
            "templates": [[key, t.fields, t.is_options] for key, t in self.templates.items()],
            "rates": list(self.rates.items()),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for version, domain, boot_ms in saved["streams"]:
            self.set_boot(version, domain, boot_ms)
        for key, fields, is_options in saved["templates"]:
            self.define(tuple(key), Template.of(fields, is_options))
        for key, rate in saved["rates"]:
            self.announce((*key, 0)[:4], rate)  # older state has no ports
        self._repeated_ns = dict.fromkeys(self.rates, 0)


def _trim(entries: dict[Any, Any], most: int) -> None:
    if len(entries) > most:
        del entries[next(iter(entries))]


class Domain:
    """One protocol and observation domain of an exporter, from one port."""

    def __init__(self, exporter: Exporter, version: int, domain: int, port: int) -> None:
        self.exporter, self.version, self.domain, self.port = exporter, version, domain, port
        self.agent = ""
        """The address that an sFlow agent gives as its own."""
        self.first_turn = self.last_turn = self.neighbour_count = 0
        self.has_announced = False
        self.boot_ms = self.skew_ns = 0
        self._header_times: tuple[int, int] | None = None
        self.offset_ns = 0
        """Added to the records' times, where they do not fit the exporter's own clock."""
        self.counted = self.lost = 0.0
        """In records for NetFlow v5 and IPFIX, and otherwise in datagrams."""
        self._last_message: tuple[int, int] | None = None
        self._former_port = 0
        self._defined: dict[int, None] = {}
        self._rates: dict[int, float] = {}
        self._rate_table, self._revision, self._only_rate = np.empty(0, RATE), -1, 0.0

    @property
    def router(self) -> tuple[str, int]:
        """Its address, and the port that tells it from others behind the same relay."""
        if self.agent:
            return self.agent, 0
        return self.exporter.address, self._former_port or self.exporter.router_port(self.port)

    def is_sibling(self, other: Domain) -> bool:
        return other.domain == self.domain and other.version == self.version and other is not self

    def siblings(self) -> Iterator[Domain]:
        """The same domain from other ports, the newest first."""
        return filter(self.is_sibling, reversed(self.exporter.streams.values()))

    def template(self, number: int) -> Template | None:
        key, templates = (self.version, self.domain, number), self.exporter.templates
        return templates.get((*key, self.port)) or templates.get(key)

    def define(self, number: int, template: Template | None) -> None:
        exporter, key = self.exporter, (self.version, self.domain, number)
        old, is_own = self.template(number), number in self._defined
        if not is_own:
            self._defined[number] = None
            _trim(self._defined, MOST_TEMPLATES)
        if old == template:
            return
        if template and old and is_own:
            exporter.faults[Fault.REDEFINED] += 1
        if newest := exporter.templates.get(key):
            for other in self.siblings():
                if number in other._defined and (*key, other.port) not in exporter.templates:
                    exporter.define((*key, other.port), newest)
        exporter.define((*key, self.port), None)
        exporter.define(key, template)

    def take_options(self, template: Template, body: bytes) -> int:
        count = 0
        for values in template.records(body):
            count += 1
            key, rate = announced_rate(values)
            if rate:
                self.has_announced = True
                self.exporter.announce((self.version, self.domain, key, self.port), rate)
            boot_ms = int.from_bytes(values.get(elements.SOURCES[elements.BOOT_MS][0], b""))
            if 0 < boot_ms < 1000 * LATEST_SECOND and boot_ms != self.boot_ms:
                self.boot_ms = boot_ms
                self.exporter.set_boot(self.version, self.domain, boot_ms)
        return count

    def rates(self) -> Records:
        """Some routers announce rates in another domain than their data's, or from another port."""
        if self._revision != self.exporter.revision:
            others = self._neighbours()
            self.neighbour_count = len(others)
            announced = [item for item in self.exporter.rates.items() if item[0][0] == self.version]
            announced.sort(key=lambda item: (item[0][1] == self.domain, item[0][3] == self.port))
            own = {key: rate for (_, d, key, port), rate in announced if (d, port) not in others}
            # Another router's rates are not ours, unless our records name its sampler.
            rates = {k[2]: rate for k, rate in announced if k[2] & ~NUMBER_MASK == OF_SAMPLER} | own
            distinct = set(own.values())
            self._only_rate = distinct.pop() if len(distinct) == 1 else 0
            if rates != self._rates:
                self._rates, self._rate_table = rates, np.array(sorted(rates.items()), RATE)
            self._revision = self.exporter.revision
        return self._rate_table

    def _neighbours(self) -> set[tuple[int, int]]:
        """The domains and ports that send records beside this one, as routers behind a relay do.

        One that sends only options, or that fell silent before this one began, is the same router.
        """
        if not self._defined:  # it lives on another's templates
            return set()
        return {
            (other.domain, other.port)
            for other in self.exporter.streams.values()
            if other is not self
            and other.version == self.version
            and other.last_turn > self.first_turn
        }

    def usual_rate(self, number: int, template: Template) -> float:
        self.rates()
        if rate := self._rates.get(OF_TEMPLATE + number) or self._rates.get(OF_ALL):
            return rate
        return 0 if elements.SAMPLER in template.places else self._only_rate

    def set_clock(self, arrival_ns: int, exported_ns: int, uptime_ms: int) -> None:
        """From a header's times. Within their precision, the skew stays put."""
        if self._header_times == (exported_ns, uptime_ms):
            return  # a burst that is still draining says nothing new of the clock
        self._header_times, ahead_ns = (exported_ns, uptime_ms), arrival_ns - exported_ns
        if not -_HALF_SECOND <= ahead_ns - self.skew_ns <= 4 * _HALF_SECOND:
            is_right = -_HALF_SECOND <= ahead_ns <= 4 * _HALF_SECOND
            self.exporter.skew_ns = self.skew_ns = 0 if is_right else ahead_ns - _HALF_SECOND

    def follow(self, sequence: int, count: int) -> None:
        """`count` is what the message adds to the sequence, or negative if that is unknown."""
        if self._last_message is None:
            self._take_over(sequence, count)
        last, last_count = self._last_message or (0, -1)
        self._last_message = sequence, count
        self.counted += max(count, 0)
        if last_count < 0:
            return
        step = (sequence - last + (1 << 31)) % (1 << 32) - (1 << 31)
        has_restarted = abs(step) > _RESTART_GAP or sequence < -step or not sequence
        # Some count a message's own records in its number. Late messages make up for their gaps.
        if step not in (last_count, count, 0) and not has_restarted and count >= 0:
            self.lost += step - last_count

    def _take_over(self, sequence: int, count: int) -> None:
        """A sequence that goes on from another port is the same router's, as behind NAT."""
        for other in self.siblings():
            last, last_count = other._last_message or (sequence, 0)
            if sequence > last and sequence - last in (last_count, count):
                self._former_port = other.router[1]
                return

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
