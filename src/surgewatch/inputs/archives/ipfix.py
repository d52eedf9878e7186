"""IPFIX files (RFC 5655), which hold one export message after another."""

import struct
from collections import Counter
from collections.abc import Iterator

import numpy as np

from surgewatch.core.errors import InputError
from surgewatch.core.packet import IPV4_MAPPED
from surgewatch.core.units import NANOSECONDS
from surgewatch.inputs.archives.notes import ArchiveNotes
from surgewatch.inputs.netflow.batch import Decoded
from surgewatch.inputs.netflow.collector import EVERYONE, Collector
from surgewatch.inputs.netflow.conversion import observations_by
from surgewatch.inputs.observation import Observations
from surgewatch.inputs.pcap.datagrams import DATAGRAM, Datagrams
from surgewatch.inputs.pcap.tunnels import new_tunnels
from surgewatch.inputs.sources import Source

_HEADER = struct.Struct(">HHI8x")  # version, length and export time: RFC 7011, section 3.1
_READ_BYTES = 1 << 20
_YEAR_1972_NS = 2 * 365 * 86_400 * NANOSECONDS


def read_ipfix(source: Source, notes: ArchiveNotes) -> Iterator[Observations]:
    rate = notes.options.sampling_rate
    tunnels = new_tunnels(notes.options.protected, seed=0)
    collector = Collector(dict.fromkeys(EVERYONE, rate * (rate > 1)), tunnels)
    for datagrams in _messages(source):
        decoded = _by_own_times(collector.decode(datagrams))
        # A file names no senders, so its observation domains are all that parts its routers.
        routers = [notes.exporter_number(None, stream.domain) for stream in decoded.streams]
        yield observations_by(decoded, routers)
    notes.faults += sum((each.faults for each in collector.exporters.values()), Counter())


def _messages(source: Source) -> Iterator[Datagrams]:
    data, consumed = bytearray(), 0
    while block := source.read(_READ_BYTES):
        data, at, places = data + block, 0, []
        while at + _HEADER.size <= len(data):
            version, length, seconds = _HEADER.unpack_from(data, at)
            if version != 10 or length < _HEADER.size:
                raise InputError(
                    f"{source.name}: damaged at byte {consumed + at:,}: no IPFIX header"
                )
            if at + length > len(data):
                break
            places.append((seconds * NANOSECONDS, at, at + length, 0, IPV4_MAPPED, 0))
            at += length
        yield Datagrams(np.frombuffer(data, np.uint8), np.array(places, DATAGRAM))
        data, consumed = data[at:], consumed + at
    source.cut |= bool(data)


def _by_own_times(decoded: Decoded) -> Decoded:
    """A file may be written years after its flows, so its export times say nothing of them."""
    records = decoded.records
    # Otherwise it is an uptime, from a boot that the file does not date.
    is_dated = records["end_ns"] > _YEAR_1972_NS
    np.copyto(records["arrival_ns"], records["end_ns"], where=is_dated)
    records["skew_ns"][is_dated] = 0
    decoded.offsets_ns[records["stream"][is_dated]] = 0
    return decoded
