"""Archives in each format, and what is read from them."""

import bz2
import json
import struct
from compression import zstd
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import NamedTuple

import numpy as np

from surgewatch.core.flow import FLOW
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import open_files
from surgewatch.inputs.summary import InputSummary
from tests import export_builders as exports
from tests.packet_builders import CLIENT, SERVER, START


class Row(NamedTuple):
    start: float = 0
    """In seconds after `START`."""
    seconds: float = 1.5
    source: str = CLIENT
    source_port: int = 123
    destination: str = SERVER
    port: int = 4000
    protocol: int = 17
    flags: int = 0
    packets: int = 3
    size: int = 1404
    out: tuple[int, int] | None = None
    sampled: bool = False
    exporter: int = 1
    router: str = "192.0.2.1"
    interfaces: tuple[int, int] = (3, 4)
    direction: int = 0
    nat: tuple[str, int, str, int] | None = None
    event: int = 0

    @property
    def times_ms(self):
        return tuple(round(1000 * (START + self.start + each)) for each in (0, self.seconds))


def reflection(count=2000, seconds=20, start=0, **fields):
    """NTP answers, 30 from each of many servers."""
    usual = Row(packets=30, size=30 * 468, seconds=0.25)._replace(**fields)
    return [
        usual._replace(start=start + seconds * n / count, source=f"11.{n % 200}.{n // 200}.9")
        for n in range(count)
    ]


def _typed(kind, body):
    return struct.pack("<HH", kind, 4 + len(body)) + body


def _addresses(*texts):
    numbers = [int(ip_address(text)) for text in texts]
    if ":" in texts[0]:
        return b"".join(struct.pack("<QQ", *divmod(number, 1 << 64)) for number in numbers)
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _record_of_1_7(row):
    """nfcapd writes the elements in the order of the router's template, so not by their types."""
    first, last = row.times_ms
    counters = first, 0 if row.event else last, last + 15_000, row.packets, row.size
    header = row.source_port, row.port, row.protocol, row.flags
    elements = {
        1: struct.pack("<5QHHBB2x", *counters, *header),
        2 + (":" in row.source): _addresses(row.source, row.destination),
        4: struct.pack("<II2xB5x", *row.interfaces, row.direction),
        12: _addresses(row.router),
    }
    if row.out:
        elements[5] = struct.pack("<3Q", 1, *row.out)
    if row.event:
        elements[19] = struct.pack("<Q6xBx", row.times_ms[1], row.event)
    if row.nat:
        elements |= {20: _addresses(*row.nat[::2]), 22: struct.pack("<HH", *row.nat[1::2])}
    header = struct.pack("<H2xHBB", len(elements), row.exporter, 2 * row.sampled, 10)
    return _typed(11, header + b"".join(_typed(*each) for each in reversed(elements.items())))


def _records_of_1_6(row):
    """With a map of its own."""
    extensions = {  # by type, with their sizes
        5: struct.pack("<II", *row.interfaces),
        7: bytes(8),
        8: struct.pack("<xB2x", row.direction),
        23: _addresses(row.router),
    }
    if row.out:
        extensions |= {14: struct.pack("<I", row.out[0]), 17: struct.pack("<Q", row.out[1])}
    if row.event:
        extensions[37] = struct.pack("<Q6xB5x", row.times_ms[1], row.event)
    if row.nat:
        extensions |= {38: struct.pack("<HH", *row.nat[1::2]), 39: _addresses(*row.nat[::2])}
    body, kinds = b"".join(extensions.values()), [*extensions, 0, 0][: len(extensions) // 2 * 2 + 2]
    (first, first_ms), (last, last_ms) = (divmod(each, 1000) for each in row.times_ms)
    flags = (":" in row.source) | 4 | 128 * row.sampled
    fixed = struct.pack("<4HII", flags, 0, first_ms, last_ms, first, last)
    fixed += struct.pack(
        "<xBBx3H2x", row.flags, row.protocol, row.source_port, row.port, row.exporter
    )
    fixed += _addresses(row.source, row.destination) + struct.pack("<IQ", row.packets, row.size)
    listed = struct.pack(f"<HH{len(kinds)}H", 0, len(body), *kinds)
    return _typed(2, listed) + _typed(10, fixed + body)


def nfcapd(rows, layout=2, compression=None, announced_rate=0):
    pack = {None: bytes, "bz2": bz2.compress, "zstd": zstd.compress}[compression]
    write, blocks = _record_of_1_7 if layout == 2 else _records_of_1_6, []
    for at in range(0, len(rows), 1000):
        records = list(map(write, rows[at : at + 1000]))
        count = len(records) * (3 - layout) + bool(announced_rate)
        if announced_rate:
            records.insert(0, _typed(15, struct.pack("<HHqII", 1, 0, -1, 1, announced_rate - 1)))
        body = pack(b"".join(records))
        blocks.append(struct.pack("<IIHH", count, len(body), layout + 1, 0) + body)
    if layout == 1:
        header = struct.pack("<HHII264x", 0xA50C, 1, 8 * bool(compression), len(blocks))
    else:
        method = {None: 0, "bz2": 2, "zstd": 4}[compression]
        header = struct.pack("<HH12xB15xII", 0xA50C, 2, method, 1 << 20, len(blocks))
    return header + b"".join(blocks)


def _local(milliseconds, zone):
    moment = datetime.fromtimestamp(milliseconds / 1000, zone).replace(tzinfo=None)
    return moment.isoformat(timespec="milliseconds")


def nfdump_json(rows, zone=UTC):
    def as_object(row):
        family, (first, last) = 6 if ":" in row.source else 4, row.times_ms
        fields = {"sampled": int(row.sampled), "export_sysid": row.exporter}
        fields |= {"first": _local(first, zone), "last": _local(last, zone)}
        fields |= {f"src{family}_addr": row.source, f"dst{family}_addr": row.destination}
        fields |= {"src_port": row.source_port, "dst_port": row.port, "proto": row.protocol}
        fields |= {"in_packets": row.packets, "in_bytes": row.size, "ip4_router": row.router}
        fields |= zip(("out_packets", "out_bytes"), row.out or (), strict=False)
        return json.dumps(fields)

    return "\n".join(map(as_object, rows)).encode()


def nfdump_csv(rows, zone=UTC):
    lines = [
        f"{_local(row.times_ms[0], zone)},{row.seconds},{row.protocol},{row.source},"
        f"{row.source_port},{row.destination},{row.port},{row.packets},{row.size}\n"
        for row in rows
    ]
    header = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes\n"
    return "".join([header, *lines]).encode()


ZEEK_FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state history "
ZEEK_FIELDS += "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents"


def _zeek_values(row, history):
    word = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}[row.protocol]
    ends = row.source, row.source_port, row.destination, row.port
    counters = row.packets, row.size, *(row.out or (0, 0))
    return START + row.start, 'C"1', *ends, word, row.seconds, "OTH", history, *counters, "-"


def zeek_log(rows, history="D"):
    lines = [["#separator \\x09"], ["#path", "conn"], ["#fields", *ZEEK_FIELDS.split()]]
    lines += [["#types", "time"], *(_zeek_values(row, history) for row in rows), ["#close", "now"]]
    return "".join("\t".join(map(str, line)) + "\n" for line in lines).encode()


def zeek_json(rows, history="D"):
    objects = (zip(ZEEK_FIELDS.split(), _zeek_values(row, history), strict=True) for row in rows)
    return "".join(json.dumps(dict(each)) + "\n" for each in objects).encode()


BINETFLOW = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes\n"


def binetflow(rows, zone=UTC):
    def line(row):
        start = _local(row.times_ms[0], zone).replace("-", "/").replace("T", " ")
        size = row.size + 14 * row.packets
        ends = f"{row.source},{row.source_port},   ->,{row.destination},{row.port}"
        return f"{start},{row.seconds},udp,{ends},INT,{row.packets},{size},{size}\n"

    return "".join([BINETFLOW, *map(line, rows)]).encode()


def ipfix_file(rows, written=None, domain=0):
    def fields(row):
        first, last = row.times_ms
        ends = {8: (4, row.source), 12: (4, row.destination), 7: (2, row.source_port)}
        counters = {2: (4, row.packets), 1: (4, row.size), 152: (8, first), 153: (8, last)}
        return ends | {11: (2, row.port), 4: (1, row.protocol)} | counters

    messages = [
        exports.message(exports.template(fields(Row())), time=written or START, domain=domain)
    ]
    for at in range(0, len(rows), 30):
        some = rows[at : at + 30]
        time = written or some[-1].times_ms[1] // 1000 + 1
        messages.append(
            exports.message(exports.data(*map(fields, some)), time=time, sequence=at, domain=domain)
        )
    return b"".join(messages)


WRITERS = {
    "nfcapd 1.7": nfcapd,
    "nfcapd 1.6": lambda rows: nfcapd(rows, layout=1),
    "nfcapd, zstd": lambda rows: nfcapd(rows, compression="zstd"),
    "nfcapd 1.6, bz2": lambda rows: nfcapd(rows, layout=1, compression="bz2"),
    "nfdump JSON": nfdump_json,
    "nfdump CSV": nfdump_csv,
    "Zeek": zeek_log,
    "Zeek JSON": zeek_json,
    "Argus": binetflow,
    "IPFIX": ipfix_file,
}


def read(*paths, **options):
    """The flows, and the remarks as one text."""
    summary = InputSummary(1, None)
    batches = open_files(list(paths), ReadOptions(**{"time_zone": "UTC"} | options), summary)
    return np.concatenate([np.empty(0, FLOW), *batches.batches()]), " ".join(summary.remarks)


def totals(flows):
    rates = flows["sampling_rate"].astype(float)
    return round(flows["packets"] @ rates), round(flows["ip_bytes"] @ rates)
