"""Every packet of the real format samples, against an independent decoder."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from ipaddress import ip_address
from xml.etree import ElementTree

from surgewatch import InputError
from tests.packet_builders import address_of, read_packets

# Past these, tshark goes on into quoted packets, or into tunnels that we leave closed.
OPAQUE = {"icmp", "icmpv6", "tcp", "teredo", "l2tp"}
OPTIONS = ["ip.defragment:FALSE", "ipv6.defragment:FALSE", "tcp.desegment_tcp_streams:FALSE"]


def fields_of(element):
    return {field.get("name"): field.get("show") for field in element.iter("field")}


def innermost(packet):
    found, fragmented = None, False
    layers, everything = list(packet.iter("proto")), fields_of(packet)
    time = everything.get("frame.time_epoch")
    for layer in layers:
        name, fields = layer.get("name"), fields_of(layer)
        if name in ("ip", "ipv6") and f"{name}.dst" in fields:
            if fragmented:
                break
            if name == "ip":
                length = int(fields["ip.len"])
                fragmented = fields["ip.flags.mf"] in ("1", "True")
            else:
                length = 40 + int(fields.get("ipv6.opt.jumbo") or fields["ipv6.plen"])
            addresses = [str(ip_address(fields[f"{name}.{side}"])) for side in ("src", "dst")]
            found = {"addresses": addresses, "ports": [0, 0], "length": length, "time": time}
        elif found and name in ("tcp", "udp", "sctp"):
            found["ports"] = [int(fields[f"{name}.{side}port"]) for side in ("src", "dst")]
            # Where IP claims more than its carrier holds, tshark believes the carrier.
            if name == "tcp" and "tcp.len" in fields and "ip.bogus_ip_length" not in everything:
                found["payload"] = int(fields["tcp.len"])
        if name in OPAQUE:
            break
    return found


def test_format_samples_agree_with_tshark(data, program):
    def dissect(path):
        options = [word for option in OPTIONS for word in ("-o", option)]
        if "eompls-cw" in path.name:  # tshark's own guess takes the control word for an address
            options += ["-d", "mpls.label==17,pwethcw"]
        call = [program("tshark"), "-n", "-r", path, "-T", "pdml", *options]
        return ElementTree.fromstring(subprocess.run(call, capture_output=True).stdout)

    paths = sorted(path for path in (data / "formats/packets").rglob("*") if path.is_file())
    refused, compared = {}, 0
    with ThreadPoolExecutor(2) as pool:
        for path, document in zip(paths, pool.map(dissect, paths), strict=True):
            try:
                packets, notes = read_packets(path)
            except InputError as error:
                refused[path.name] = str(error)
                continue
            frames = [p for p in document.iter("packet") if "frame.encap_type" in fields_of(p)]
            expected = [found for found in map(innermost, frames) if found]
            assert (notes.frames, len(packets)) == (len(frames), len(expected)), path
            for packet, reference in zip(packets, expected, strict=True):
                ours = {
                    "addresses": [address_of(packet, side) for side in ("source", "destination")],
                    "ports": [packet["source_port"], packet["destination_port"]],
                    "length": packet["ip_bytes"],
                    "payload": packet["payload_bytes"],
                }
                if time := reference.pop("time"):
                    assert packet["time_ns"] == Decimal(time) * 10**9, path
                assert {name: ours[name] for name in reference} == reference, path
            compared += len(packets)
    print(f"{compared:,} packets in {len(paths) - len(refused)} files agree; refused: {refused}")
    assert compared > 1000
    assert list(refused) == ["microsecs_big_endian.pcap"]
    assert "link type 253 (netlink) is not supported" in refused["microsecs_big_endian.pcap"]
