"""Every export of a real router, record by record."""

import json
import re
import subprocess
from collections import Counter
from datetime import UTC, datetime

import pytest

import surgewatch
from tests.export_builders import batch_of, capture_of, datagrams_of, new_collector, sessions

_WRAP_SECONDS = 2**32 / 1000
# The records that tshark reads, of ours: it takes one pseudowire's control word for an address,
# and gives up at a field of the wrong size.
_PARTLY_READ = {
    "ethernet-over-mpls-with-control-word": [0, 1, 2, 4, 5, 6, 7, 8, 9],
    "netflow9_test_h3c": [0],
}


def _fields(tree):
    """Names and values in the order of the wire."""
    for name, value in tree:
        if isinstance(value, list):
            yield from _fields(value)
        else:
            yield name, value


def _trees(tree, pattern):
    for name, value in tree:
        if isinstance(value, list):
            yield from [value] if re.fullmatch(pattern, name) else _trees(value, pattern)


def _time(text):
    moment, fraction = re.fullmatch(r"(.*)\.(\d+) UTC", text).groups()
    whole = datetime.strptime(moment, "%b %d, %Y %H:%M:%S").replace(tzinfo=UTC)
    return whole.timestamp() + float(f"0.{fraction}")


def _inner_packet(fields):
    """Of a sampled header."""
    starts = [at for at, (name, _) in enumerate(fields) if name in ("ip.version", "ipv6.version")]
    if not starts:
        return None
    icmp = [at for at, (name, _) in enumerate(fields) if name in ("icmp.type", "icmpv6.type")]
    is_icmp = bool(icmp)  # its errors quote another packet
    inner = dict(reversed(fields[max(at for at in starts if not icmp or at < icmp[0]) :]))
    row = {"src_ip": inner.get("ip.src") or inner["ipv6.src"], "packets": 1}
    row["dst_ip"] = inner.get("ip.dst") or inner["ipv6.dst"]
    for protocol, number in (("tcp", 6), ("udp", 17)):
        if f"{protocol}.srcport" in inner and not is_icmp:
            row |= {f"{end}_port": int(inner[f"{protocol}.{end}port"]) for end in ("src", "dst")}
            row["protocol"] = number
    return row


def _netflow_row(tree, header):
    fields = list(_fields(tree))
    if row := _inner_packet(fields):
        return row | {"bytes": int(dict(fields)["cflow.data_link_frame_size"])}
    first = {name.removeprefix("cflow."): value for name, value in reversed(fields)}
    suffix = "v6" if first.get("dstaddrv6", "::") != "::" or "dstaddr" not in first else ""
    if f"srcaddr{suffix}" not in first or f"dstaddr{suffix}" not in first:
        return None
    row = {"src_ip": first[f"srcaddr{suffix}"], "dst_ip": first[f"dstaddr{suffix}"]}
    for column, names in {
        "src_port": "srcport",
        "dst_port": "dstport",
        "protocol": "protocol",
        "tcp_flags": "tcpflags",
        "packets": "packets permanent_packets",
        "bytes": "octets initiator_octets permanent_octets",
    }.items():
        if values := [int(first[name], 0) for name in names.split() if name in first]:
            row[column] = values[0] & (255 if column == "tcp_flags" else -1)
    if "post_packets" in first and not row["packets"]:  # counted on the way out
        row |= {"packets": int(first["post_packets"]), "bytes": int(first["post_octets"])}
    for column in ("start", "end"):
        if f"abstime{column}" in first and "1970" not in first[f"abstime{column}"]:
            row[column] = _time(first[f"abstime{column}"])
        elif f"time{column}" in first and "cflow.sysuptime" in header:
            ago = float(header["cflow.sysuptime"]) - float(first[f"time{column}"])
            ago = (ago + _WRAP_SECONDS / 2) % _WRAP_SECONDS - _WRAP_SECONDS / 2
            row[column] = _time(header["cflow.timestamp"]) - ago
    if "start" not in row and "timedelta" in first:
        row["seconds"] = float(first["timedelta"])
    return row


def _sflow_row(tree):
    fields = list(_fields(tree))
    named = dict(fields)
    row = _inner_packet(fields)
    if row:
        row["bytes"] = int(named["sflow_245.header.frame_length"])
    elif "sflow_245.ipv4_src" in named:
        row = {"src_ip": named["sflow_245.ipv4_src"], "dst_ip": named["sflow_245.ipv4_dst"]}
    return row and row | {"sampling_rate": int(named["sflow.flow_sample.sampling_rate"])}


def tshark_rows(tshark, capture):
    call = [tshark, "-r", capture, "-T", "json", "-o", "cflow.max_template_fields:0"]
    text = subprocess.run(call, capture_output=True, check=True, env={"TZ": "UTC"}).stdout
    rows = []
    for frame in json.loads(text, object_pairs_hook=list):
        header = dict(reversed(list(_fields(frame))))
        rows += [_netflow_row(tree, header) for tree in _trees(frame, r"Flow \d+.*|pdu \d+/\d+")]
        samples = list(_trees(frame, r"(Expanded f|F)low sample.*"))
        # tshark shows what a tunnel holds beside the sample, not inside it.
        rows += [_sflow_row(frame if "vxlan.vni" in header else tree) for tree in samples]
    return [row for row in rows if row]


def test_every_real_export_agrees_with_tshark_or_is_counted(data, program, save):
    totals, disagreements = Counter(), []
    for name, paths in sessions(data).items():
        datagrams = [datagram for path in paths for datagram in datagrams_of(path)]
        capture = save(capture_of(enumerate(datagrams)))
        ours = surgewatch.flows(capture, exports=True).collect().to_dicts()
        theirs = tshark_rows(program("tshark"), capture)
        collector = new_collector()
        collector.decode(batch_of(*datagrams))
        (exporter,) = collector.exporters.values()
        totals.update({fault.name: n for fault, n in (exporter.faults + collector.faults).items()})
        totals.update(files=len(paths), records=len(ours))
        ours = [ours[at] for at in _PARTLY_READ.get(name, range(len(ours)))]
        totals.update(compared=len(ours))
        if len(ours) != len(theirs):
            disagreements.append((name, len(ours), len(theirs)))
            continue
        for our, their in zip(ours, theirs, strict=True):
            our["seconds"] = (our["end"] - our["start"]).total_seconds()
            our |= {end: our[end].replace(tzinfo=UTC).timestamp() for end in ("start", "end")}
            totals.update(times="start" in their)
            disagreements += [
                (name, column, our[column], value)
                for column, value in their.items()
                if (
                    abs(our[column] - value) > 1e-5
                    if type(value) is float
                    else our[column] != value
                )
            ]
    print(dict(totals))
    assert not disagreements
    assert totals["files"] == len(list(data.glob("formats/exports/**/*.*")))
    assert totals["times"] > 350


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("multiplesamplingrates", {2000, 4000}),
        ("samplingrate", {2048}),
        ("data+", {100}),
        ("mpls", {10}),
        ("netflow5_test_juniper_mx80", {1000}),
        ("ipfix", {1}),
    ],
)
def test_real_sampling_rates(data, save, name, rates):
    datagrams = [each for path in sessions(data)[name] for each in datagrams_of(path)]
    table = surgewatch.flows(save(capture_of(enumerate(datagrams * 2))), exports=True).collect()
    assert set(table["sampling_rate"].tail(table.height // 2)) == rates
