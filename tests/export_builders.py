"""NetFlow, IPFIX and sFlow datagrams, byte by byte and from real routers."""

import re
import struct
from collections import defaultdict
from ipaddress import ip_address
from itertools import repeat

import numpy as np

from surgewatch.core.addresses import number_of, parsed
from surgewatch.inputs.netflow.collector import EVERYONE, Collector
from surgewatch.inputs.netflow.conversion import observations_from
from surgewatch.inputs.netflow.frames import records_frame
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.pcap.datagrams import DATAGRAM, Datagrams, datagrams_in
from tests.packet_builders import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    START,
    WRAPPINGS,
    ethernet,
    ip,
    pcap,
    tcp,
    udp,
)

ROUTER = "192.0.2.1"
_ROLE = r"[-_]?(options|templates?|tpl|opttpl|data(?!link|\+))(?!.*link).*|\.\w+$"
UPTIME_MS = 5_000_000
# Element, size and value.
RECORD = {8: (4, CLIENT), 12: (4, SERVER), 7: (2, 40000), 11: (2, 443), 4: (1, 6), 6: (1, 2)}
RECORD |= {2: (4, 3), 1: (4, 180)}


def a_set(number, body):
    return struct.pack(">HH", number, 4 + len(body)) + body


def _specifiers(fields):
    return b"".join(
        struct.pack(">HHI", element & 0xFFFF | 0x8000, size, element >> 16)
        if element >> 16
        else struct.pack(">HH", element, size)
        for element, (size, _) in fields.items()
    )


def template(fields, number=256, version=10):
    return a_set(2 * (version == 10), struct.pack(">HH", number, len(fields)) + _specifiers(fields))


def options_template(fields, number=300, version=10):
    """The first field is the scope."""
    counts = (len(fields), 1) if version == 10 else (4, 4 * len(fields) - 4)
    body = struct.pack(">HHH", number, *counts) + _specifiers(fields)
    return a_set(3 if version == 10 else 1, body)


def record(fields):
    def value_of(size, value):
        if size == 0xFFFF:
            length = bytes([len(value)]) if len(value) < 255 else b"\xff" + len(value).to_bytes(2)
            return length + value
        if isinstance(value, bytes):
            return value
        return ip_address(value).packed if isinstance(value, str) else int(value).to_bytes(size)

    return b"".join(value_of(*field) for field in fields.values())


def data(*records, number=256):
    return a_set(number, b"".join(map(record, records)))


def message(*sets, version=10, time=START, sequence=0, domain=0, uptime_ms=UPTIME_MS):
    body = b"".join(sets)
    if version == 9:
        return struct.pack(">HHIIII", 9, 1, uptime_ms, int(time), sequence, domain) + body
    return struct.pack(">HHIII", 10, 16 + len(body), int(time), sequence, domain) + body


def netflow5(*flows, time=START, sequence=0, rate=0, uptime_ms=UPTIME_MS):
    """Each flow is source, its port, destination, its port, protocol, flags, packets and bytes."""
    header = struct.pack(">HHIIII2xH", 5, len(flows), uptime_ms, int(time), 0, sequence, rate)
    return header + b"".join(
        ip_address(source).packed
        + ip_address(destination).packed
        + struct.pack(">8xIIII", packets, size, uptime_ms, uptime_ms)
        + struct.pack(">HHxBB9x", source_port, port, flags, protocol)
        for source, source_port, destination, port, protocol, flags, packets, size in flows
    )


def _structure(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack(">II", kind, len(body)) + body


def sflow(*frames, rate=100, sequence=0, header_bytes=128, agent=ROUTER, source=1, counts=None):
    """`counts` has each sample's sequence number, pool and drops. It goes from port 1 to port 2."""
    samples = []
    for frame, (number, pool, drops) in zip(frames, counts or repeat((0, 0, 0)), strict=False):
        header = frame[:header_bytes]
        sampled = _structure(1, struct.pack(">IIII", 1, len(frame) + 4, 4, len(header)) + header)
        head = struct.pack(">8I", number, source, rate, pool, drops, 1, 2, 1)
        samples.append(_structure(1, head + sampled))
    agent = ip_address(agent).packed
    return struct.pack(">II4sIIII", 5, 1, agent, 0, sequence, 0, len(frames)) + b"".join(samples)


def batch_of(*datagrams, sender=ROUTER, port=5000, time=START):
    places, at = np.zeros(len(datagrams), DATAGRAM), 0
    high, low = divmod(number_of(parsed(sender)), 1 << 64)
    for index, datagram in enumerate(datagrams):
        places[index] = round(time * 1000) * 10**6, at, at + len(datagram), high, low, port
        at += len(datagram)
    return Datagrams(np.frombuffer(bytearray().join(datagrams), np.uint8), places)


def new_collector(rate=0):
    return Collector(dict.fromkeys(EVERYONE, rate))


def flows_from(decoded):
    return observations_from(decoded, lambda *_: 0)["flow"]


def rows_of(collector, *datagrams, **origin):
    return records_frame(collector.decode(batch_of(*datagrams, **origin))).to_dicts()


def capture_of(timed_datagrams, sender=ROUTER):
    """On the usual ports, for tshark's sake."""
    return pcap(
        (time, ip(udp(50_000, 2055 if each[1] else 6343, each), sender))
        for time, each in timed_datagrams
    )


def datagrams_of(path):
    if path.suffix == ".pcap":
        return [
            bytes(data[start:end])
            for data, places in datagrams_in(Captures(path), path)
            for start, end in places[["start", "end"]].tolist()
        ]
    content, messages = path.read_bytes(), []
    while content:  # tshark reads one message a datagram
        version, second = int.from_bytes(content[:2]), int.from_bytes(content[2:4])
        size = {5: 24 + 48 * second, 10: second}.get(version, len(content))
        messages.append(content[:size])
        content = content[size:]
    return messages


def made_up_sessions():
    """Datagrams of each protocol that use most of what the decoders read, templates first."""
    flow = CLIENT, 40000, SERVER, 443, 6, 27, 10, 5000
    timed = RECORD | {22: (4, UPTIME_MS - 900), 21: (4, UPTIME_MS), 10: (2, 3), 48: (1, 1)}
    ipv6 = {27: (16, CLIENT6), 28: (16, SERVER6), 4: (1, 58), 139: (2, 128 << 8), 2: (8, 9)}
    ipv6 |= {1: (8, 900), 152: (8, 1000 * START - 500), 153: (8, 1000 * START)}
    two_way = RECORD | {29305 << 16 | 1: (4, 400), 29305 << 16 | 2: (4, 2), 82: (0xFFFF, b"eth0")}
    header = {315: (0xFFFF, ethernet(ip(udp(123, 4000, 20)))), 312: (2, 482)}
    sampler = {1: (4, 0), 48: (1, 1), 50: (4, 100)}
    found = [[netflow5(flow, flow, rate=100), netflow5(flow, sequence=2)]]
    for version, layouts in ((9, [timed, ipv6]), (10, [timed, ipv6]), (10, [two_way, header])):
        numbered = list(enumerate(layouts, start=256))
        definitions = [template(fields, number, version) for number, fields in numbered]
        definitions += options_template(sampler, version=version), data(sampler, number=300)
        records = [data(fields, fields, number=number) for number, fields in numbered]
        found.append([message(*sets, version=version) for sets in (definitions, records)])
    packets = ip(tcp(payload=30)), ip(udp(payload=30), CLIENT6, SERVER6)
    for link, wrap in WRAPPINGS.values():
        if link == 1:
            found.append([sflow(*map(wrap, packets))])
    return found


def sessions(data):
    """The files of one exporter, templates first."""
    found = defaultdict(list)
    for path in sorted(data.glob("formats/exports/**/*.*")):
        is_alone = "sflow" in str(path) or "tpldata" in path.name
        found[path.name if is_alone else re.sub(_ROLE, "", path.name)].append(path)
    for paths in found.values():
        paths.sort(key=lambda path: (not re.search("templ|tpl", path.name), "opt" not in path.name))
    return found
