"""Datagrams of any of the four protocols, told apart by content."""

import struct
import zlib
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache, partial
from ipaddress import ip_address

import numpy as np

from surgewatch.core.addresses import (
    Prefix,
    PrefixSet,
    longest_match,
    number_of,
    parsed,
    prefix_of,
    text_of,
)
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.netflow.agent_drops import MOST_SOURCES, SAMPLE_SOURCE
from surgewatch.inputs.netflow.batch import DatagramBatch, Decoded
from surgewatch.inputs.netflow.exporter import SFLOW, Domain, Exporter
from surgewatch.inputs.netflow.records import PART, SFLOW_LAYOUT, Fault
from surgewatch.inputs.netflow.sampling import v5_rate
from surgewatch.inputs.netflow.templates import FIRST_ID, NETFLOW_V5, templates_in
from surgewatch.inputs.pcap.datagrams import Datagrams
from surgewatch.inputs.pcap.tunnels import Tunnels, all_tunnels_open
from surgewatch.inputs.source_networks import SourceNetworks, new_source_networks

EVERYONE = parsed("0.0.0.0/0"), parsed("::/0")
MOST_EXPORTERS = 1024
_MOST_STRANGERS = 64
_SEARCH_NS = 10 * NANOSECONDS
_GONE_NS = 600 * NANOSECONDS

_PAIR = struct.Struct(">HH")
_V5 = struct.Struct(">2xHIIIIHH")
_V9 = struct.Struct(">4xIIII")  # RFC 3954, section 5.1
_IPFIX = struct.Struct(">2xHIII")  # RFC 7011, section 3.1
_SFLOW = struct.Struct(">II")
_SFLOW_AGENT_SIZES = {0: 0, 1: 4, 2: 16}
_V5_RECORD_SIZE = 48
_TEMPLATE_SETS = {(9, 0): False, (9, 1): True, (10, 2): False, (10, 3): True}
_PART_FIELDS = PART.itemsize // 8
_UNKNOWN = -(1 << 40)


class Collector:
    """`senders` are the prefixes that may export, each with a sampling rate to use, or 0."""

    def __init__(
        self,
        senders: Mapping[Prefix, int],
        tunnels: Tunnels | None = None,
        source_networks: SourceNetworks | None = None,
    ) -> None:
        self._tunnels = tunnels or all_tunnels_open()
        self._sample_sources = np.zeros(MOST_SOURCES, SAMPLE_SOURCE)
        self.source_networks = new_source_networks() if source_networks is None else source_networks
        self.exporters: dict[tuple[int, int], Exporter] = {}
        self.faults: Counter[Fault] = Counter()
        """Of datagrams that belong to no exporter."""
        self.strangers: dict[str, int] = {}
        """The latest senders that were not allowed, and when they were heard."""
        self._named = {text_of(each) for each in senders}
        self._searched_ns = 0
        self._rate_for = lru_cache(4096)(partial(_sender, senders))

    def reconfigure(self, senders: Mapping[Prefix, int], protected: PrefixSet) -> None:
        """Exporters that may still send keep their templates."""
        self._tunnels = self._tunnels._replace(protected=protected.ranges)
        self._named = {text_of(each) for each in senders}
        self._rate_for = lru_cache(4096)(partial(_sender, senders))
        self.strangers.clear()
        for key, exporter in list(self.exporters.items()):
            if (rate := self._rate_for(*key)[0]) is None:
                del self.exporters[key]
            else:
                exporter.supplied_rate = rate

    def expect_named(self) -> None:
        """Those that are named by address are missed even if they have never sent."""
        for prefix in map(parsed, sorted(self._named)):
            if prefix.num_addresses == 1:
                self.exporter(*divmod(number_of(prefix), 1 << 64))

    def exporter(self, high: int, low: int, now_ns: int = 0) -> Exporter | None:
        """Admits a new one, if it may send."""
        if exporter := self.exporters.get((high, low)):
            return exporter
        rate, address = self._rate_for(high, low)
        if rate is None:
            self.faults[Fault.NOT_ALLOWED] += 1
            self.strangers.pop(address, None)
            self.strangers[address] = now_ns
            if len(self.strangers) > _MOST_STRANGERS:
                del self.strangers[next(iter(self.strangers))]
        elif address in self._named or self._has_room(now_ns):
            exporter = self.exporters[high, low] = Exporter(address, rate)
        else:
            self.faults[Fault.TOO_MANY_EXPORTERS] += 1
        return exporter

    def _has_room(self, now_ns: int) -> bool:
        """Those that have long been silent give way, unless they are named by address."""
        if len(self.exporters) >= MOST_EXPORTERS and abs(now_ns - self._searched_ns) > _SEARCH_NS:
            self._searched_ns = now_ns
            self.exporters = {
                key: each
                for key, each in self.exporters.items()
                if now_ns - each.heard_ns < _GONE_NS or each.address in self._named
            }
        return len(self.exporters) < MOST_EXPORTERS

    def decode(self, datagrams: Datagrams) -> Decoded:
        walk = _Walk(datagrams.data.data)
        for time_ns, at, end, high, low, port in datagrams.places.tolist():
            version = walk.version_at(at, end)
            if version is None:
                self.faults[Fault.NOT_AN_EXPORT] += 1
            elif exporter := self.exporter(high, low, time_ns):
                exporter.datagrams += 1
                exporter.heard_ns = time_ns
                while version is not None:  # messages that state their length can follow each other
                    at = _READERS[version](walk, exporter, port, time_ns, at, end)
                    version = walk.version_at(at, end) if at < end else None
        records, outcomes, before = walk.batch.decode(
            datagrams.data, self._tunnels, self._sample_sources, self.source_networks
        )
        for stream, sequence, count, first, last in walk.messages:
            stream.follow(sequence, count + before[last] - before[first])
        streams = list(walk.batch.streams)
        for stream, outcome in zip(streams, outcomes, strict=True):
            stream.settle(outcome)
        offsets_ns = np.array([each.offset_ns for each in streams], np.int64)
        return Decoded(records, streams, offsets_ns, self._tunnels.protected)


def _sender(senders: Mapping[Prefix, int], high: int, low: int) -> tuple[int | None, str]:
    host = prefix_of(high, low)
    return longest_match(senders, host), text_of(host)


@lru_cache(4096)
def _agent(name: bytes, sender: str) -> tuple[str, int]:
    """From an sFlow agent's address and sub-agent ID: the router's address, and a number."""
    address = ip_address(name[:-4] or 0)
    is_own = not (address.is_unspecified or address.is_loopback)
    return str(address) if is_own else sender, zlib.crc32(name + sender.encode())


class _Walk:
    """Each reader takes one message and returns where it ends."""

    def __init__(self, data: memoryview) -> None:
        self.data, self.batch = data, DatagramBatch()
        self.messages: list[tuple[Domain, int, int, int, int]] = []
        """A sequence number and its count: a number plus the records of a stretch of parts."""

    def version_at(self, at: int, end: int) -> int | None:
        if end - at < _IPFIX.size:
            return None
        version, second = _PAIR.unpack_from(self.data, at)
        if version == 10:
            return version if second >= _IPFIX.size else None
        if version == 9:
            return version if end - at >= _V9.size else None
        if version == 5:
            return version if end - at >= _V5.size and 0 < second <= 1364 else None
        agent_size = _SFLOW_AGENT_SIZES.get(_SFLOW.unpack_from(self.data, at)[1], end)
        return SFLOW if (version, second) == (0, 5) and end - at >= 24 + agent_size else None

    def _place_of(self, stream: Domain) -> int:
        return self.batch.streams.setdefault(stream, len(self.batch.streams))

    def sflow(self, exporter: Exporter, port: int, time_ns: int, at: int, end: int) -> int:
        after_agent = at + 12 + _SFLOW_AGENT_SIZES[_SFLOW.unpack_from(self.data, at)[1]]
        agent, domain = _agent(bytes(self.data[at + 8 : after_agent]), exporter.address)
        stream = exporter.stream(SFLOW, domain, port)
        stream.agent = agent
        sequence, _ = _SFLOW.unpack_from(self.data, after_agent)
        self.messages.append((stream, sequence, 1, 0, 0))
        place = self._place_of(stream)
        self.batch.parts += after_agent + 8, end, SFLOW_LAYOUT, place, time_ns, time_ns, -1, 0
        return end

    def v5(self, exporter: Exporter, port: int, time_ns: int, at: int, end: int) -> int:
        count, uptime_ms, seconds, fraction, sequence, engine, rate = _V5.unpack_from(self.data, at)
        stream, exported_ns = exporter.stream(5, engine, port), seconds * NANOSECONDS + fraction
        stream.set_clock(time_ns, exported_ns, uptime_ms)
        self.messages.append((stream, sequence, count, 0, 0))
        after = at + _V5.size + count * _V5_RECORD_SIZE
        if after > end:
            exporter.faults[Fault.CUT] += 1
        layout = self.batch.layout(stream, 0, NETFLOW_V5, v5_rate(rate))
        place = self._place_of(stream)
        times = time_ns, exported_ns, uptime_ms, stream.skew_ns
        self.batch.parts += at + _V5.size, min(after, end), layout, place, *times
        return int(after)

    def v9(self, exporter: Exporter, port: int, time_ns: int, at: int, end: int) -> int:
        uptime_ms, seconds, sequence, domain = _V9.unpack_from(self.data, at)
        stream = exporter.stream(9, domain, port)
        self._sets(stream, at + _V9.size, end, time_ns, seconds * NANOSECONDS, uptime_ms)
        self.messages.append((stream, sequence, 1, 0, 0))
        return end

    def ipfix(self, exporter: Exporter, port: int, time_ns: int, at: int, end: int) -> int:
        length, seconds, sequence, domain = _IPFIX.unpack_from(self.data, at)
        stream, first = exporter.stream(10, domain, port), len(self.batch.parts) // _PART_FIELDS
        end = min(at + length, end)
        count = self._sets(stream, at + _IPFIX.size, end, time_ns, seconds * NANOSECONDS, -1)
        last = len(self.batch.parts) // _PART_FIELDS
        self.messages.append((stream, sequence, count, first, last))
        return int(at + length)

    def _sets(
        self, stream: Domain, at: int, end: int, time_ns: int, exported_ns: int, uptime_ms: int
    ) -> int:
        """In wire order. Returns the number of options records, or a negative one if in doubt."""
        exporter, place, count = stream.exporter, self._place_of(stream), 0
        stream.set_clock(time_ns, exported_ns, uptime_ms)
        times = time_ns, exported_ns, uptime_ms, stream.skew_ns
        while at + 4 <= end:
            number, size = _PAIR.unpack_from(self.data, at)
            if not number and not size:  # padding
                break
            if size < 4 or at + size > end:
                exporter.faults[Fault.CUT] += 1
                size, count = end - at if size >= 4 else 0, _UNKNOWN
                if not size or number < FIRST_ID:
                    break
            start, at = at + 4, at + size
            if number < FIRST_ID:
                self._define(stream, number, bytes(self.data[start:at]))
            elif not (template := stream.template(number)):
                exporter.faults[Fault.NO_TEMPLATE] += 1
                count = _UNKNOWN
            elif template.is_options:
                count += stream.take_options(template, bytes(self.data[start:at]))
            else:
                if exporter.last_sender is not stream:
                    exporter.note_sender(stream)
                layout = self.batch.layout(stream, number, template)
                self.batch.parts += start, at, layout, place, *times
        return count

    def _define(self, stream: Domain, kind: int, body: bytes) -> None:
        is_options = _TEMPLATE_SETS.get((stream.version, kind))
        if is_options is None:  # reserved
            return
        for number, template in templates_in(body, stream.version, is_options):
            stream.define(number, template)
            if template is None:
                stream.exporter.faults[Fault.MALFORMED] += 1


_READERS = {SFLOW: _Walk.sflow, 5: _Walk.v5, 9: _Walk.v9, 10: _Walk.ipfix}
