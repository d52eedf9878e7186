"""What the rules stop and what they break: python -m benchmarks.rules

Attacks are laid over real benign traffic to the same victim. Rules come from the first third of
each attack, and real nftables, with connection tracking, is then given the rest. It needs root,
and runs in a network namespace of its own, which leads nowhere.
"""

import json
import re
import socket
import struct
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import dpkt

import surgewatch
from benchmarks.common import DATA, WORK, heading, isolate, row
from tests.packet_builders import pcap
from training.corpus import Capture, public_captures

VICTIM = socket.inet_aton("203.0.113.7")
_HISTORY_SECONDS, _BENIGN_SECONDS, _HOSTS_EACH, _MOST_PACKETS = 60, 150, 3, 4000
# Protocol, port, and whether the port is the victim's own.
_SERVICES = {
    "DNS answers": (17, 53, False),
    "NTP answers": (17, 123, False),
    "outbound QUIC": (17, 443, False),
    "outbound HTTPS": (6, 443, False),
    "outbound HTTP": (6, 80, False),
    "DNS server": (17, 53, True),
    "SIP server": (17, 5060, True),
    "web server": (6, 80, True),
    "SSH server": (6, 22, True),
}
_CLASSES = ["uncounted", "attack", *_SERVICES]
_SIMULATED = ("udp_flood", "icmp_flood", "ack_flood", "rst_flood", "fragment_flood", "other")
_SIMULATED += ("connection_flood", "slow_connections")
_ROUTER = """
link add out0 mtu 65000 type veth peer wire0 mtu 65000 address 02:00:00:00:00:01
link add out1 mtu 65000 type veth peer wire1 mtu 65000 address 02:00:00:00:00:01
link add sink0 mtu 65000 type veth peer sink1 mtu 65000
link set sink0 arp off
"""
_COUNTING = """
flush ruleset
table ip scoring {{
    chain count {{
        type filter hook forward priority 0; policy accept;
        ct state established
        {}
    }}
}}
"""


@dataclass(frozen=True)
class Packet:
    time: float
    data: bytes
    kind: str


def _ip_packets(path: Path) -> list[tuple[float, bytes]]:
    """Plain IPv4 over Ethernet."""
    plain = subprocess.run(["editcap", "-F", "pcap", path, "-"], capture_output=True, check=True)
    (WORK / "plain.pcap").write_bytes(plain.stdout)
    with (WORK / "plain.pcap").open("rb") as file:
        frames = [(float(time), frame) for time, frame in dpkt.pcap.Reader(file)]
    return [(time, f[14:].ljust(28, b"\0")) for time, f in frames if f[12:15] == b"\x08\x00\x45"]


@cache
def benign_packets() -> list[Packet]:
    """For each service, the hosts of the benign captures that use it most, as our victim."""
    found = defaultdict(lambda: defaultdict(list))
    for path in sorted(DATA.glob("captures/benign/*/*")):
        for time, data in _ip_packets(path):
            ports = struct.unpack(">HH", data[20:24])
            for name, (protocol, port, is_own) in _SERVICES.items():
                if data[9] == protocol and ports.count(port) == 1 and not data[7]:
                    at = 12 + 4 * (ports.index(port) == is_own)
                    found[name][path, data[at : at + 4]].append((time, data))
    packets, peers = [], 0
    for name, by_host in found.items():
        both_ways = {
            key: some
            for key, some in by_host.items()
            if 0.2 < sum(data[16:20] == key[1] for _, data in some) / len(some) < 0.9
        }
        for key in sorted(both_ways, key=lambda key: -len(both_ways[key]))[:_HOSTS_EACH]:
            some, peers = both_ways[key][:_MOST_PACKETS], peers + 1
            some *= 1 + 600 // len(some) * (_SERVICES[name][0] == 17)
            for number, (_, data) in enumerate(some):
                # Peers move to a network of their own, so that captures cannot collide.
                ends = [data[12:16], data[16:20]]
                ends = [VICTIM if end == key[1] else bytes([20 + peers]) + end[1:] for end in ends]
                moved = data[:12] + b"".join(ends) + data[20:]
                packets.append(Packet(_BENIGN_SECONDS * number / len(some), moved, name))
    return packets


def _attack(capture: Capture) -> list[Packet]:
    """With the victim's replies, which are not counted."""
    victim, timed = socket.inet_aton(capture.victim), _ip_packets(capture.path)
    flows = capture.flows[capture.flows["tag"] > 0]
    keys = set(zip(flows["source_low"] & 0xFFFFFFFF, flows["destination_port"], strict=True))
    sources, packets = {source for source, _ in keys}, []
    for time, data in timed:
        has_ports = data[9] in (6, 17) and not int.from_bytes(data[6:8]) & 0x1FFF
        key = int.from_bytes(data[12:16]), int.from_bytes(data[22:24]) * has_ports
        is_attack = data[16:20] == victim and key in keys
        if is_attack or (
            packets and data[12:16] == victim and int.from_bytes(data[16:20]) in sources
        ):
            packets.append(Packet(time, data.replace(victim, VICTIM), _CLASSES[is_attack]))
    return [replace(each, time=each.time - packets[0].time + _HISTORY_SECONDS) for each in packets]


def _on_the_wire(packet: Packet, kind: str) -> bytes:
    """Padded back to its length, with its kind in the DSCP bits."""
    data = bytearray(packet.data.ljust(length := int.from_bytes(packet.data[2:4]), b"\0")[:length])
    data[1], data[8], data[10:12] = _CLASSES.index(kind) << 2, 64, b"\0\0"
    data[10:12] = dpkt.in_cksum(bytes(data[:20])).to_bytes(2)
    return b"\2\0\0\0\0\1" + bytes(6) + b"\x08\x00" + data


def _passed(script: str, packets: list[Packet], cut: float) -> Counter:
    """Later fragments are counted with the packet that they make up."""
    counters = "; ".join(f"ip daddr 203.0.113.7 ip dscp {n} counter" for n in range(len(_CLASSES)))
    subprocess.run(["nft", "-f", "-"], input=_COUNTING.format(counters), text=True, check=True)
    subprocess.run(["conntrack", "-F"], capture_output=True, check=True)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        for is_scored in (False, True):
            if is_scored:
                subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)
            for each in packets:
                if (
                    (each.time > cut) == is_scored
                    and len(each.data) <= 65_000
                    and each.data[2:4] > b"\0\x13"
                ):
                    frame = _on_the_wire(each, each.kind if is_scored else "uncounted")
                    wire.sendto(frame, ("out1" if each.data[12:16] == VICTIM else "out0", 0))
    listing = subprocess.run(["nft", "list", "ruleset"], capture_output=True, text=True).stdout
    found = re.findall(r"dscp (\w+) counter packets (\d+)", listing)
    passed = Counter(dict(zip(_CLASSES, (int(count) for _, count in found), strict=True)))
    passed["dropped"] = sum(map(int, re.findall(r"counter packets (\d+) bytes \d+ drop", listing)))
    return passed


def _scored(name: str, attack: list[Packet], has_history: bool) -> None:
    packets = sorted(attack + benign_packets(), key=lambda each: each.time)
    counted = [each for each in attack if each.kind == "attack"]
    cut = counted[len(counted) // 3].time
    seen = (p for p in packets if (0 if has_history else _HISTORY_SECONDS) <= p.time <= cut)
    (path := WORK / "first-part.pcap").write_bytes(pcap((each.time, each.data) for each in seen))
    script = surgewatch.detect(path, protect=["203.0.113.7"]).rules("nftables")
    without, ruled = _passed("", packets, cut), _passed(script, packets, cut)
    lost = {service: 1 - ruled[service] / without[service] for service in _SERVICES}
    stopped = ruled["dropped"] - sum(without[each] - ruled[each] for each in _SERVICES)
    worst = max(lost, key=lost.get)
    row(
        name,
        "60 s" if has_history else "none",
        f"{stopped / sum(each.time > cut for each in counted):.1%}",
        f"{lost[worst]:.1%} {worst if lost[worst] else ''}",
        "; ".join(re.findall(r"# 203.0.113.7: ([^;\n]*)", script)),
    )
    if name == "synack-reflection" and has_history:
        print("Benign packets scored:", json.dumps({each: without[each] for each in _SERVICES}))


def main() -> None:
    isolate(__spec__.name)
    links = "".join(f"link set {n}{i} up\n" for n in ("out", "wire", "sink") for i in (0, 1))
    commands = _ROUTER + links + "route add default dev sink0\n"
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
    subprocess.run(["nft", "-f", "-"], input=_COUNTING.format(""), text=True, check=True)
    # The benign captures hold no payloads, so their checksums cannot be right.
    settings = {"ipv4/ip_forward": 1, "netfilter/nf_conntrack_checksum": 0}
    for setting, value in settings.items():
        Path("/proc/sys/net", setting).write_text(str(value))
    attacks = {c.path.stem: _attack(c) for c in public_captures() if c.victim}
    for vector in _SIMULATED:
        options = {"seconds": 20, "attack_start": 0, "attack_seconds": 20, "flow_rate": 0}
        made = surgewatch.simulate(WORK / "attack.pcap", vectors=[vector], rate=3000, **options)
        attacks[f"{vector}, simulated"] = _attack(Capture(WORK / "attack.pcap", "", made.target))
    heading("Attack", "History", "Attack stopped", "Worst loss of a service", "The rules")
    for name, attack in attacks.items():
        for has_history in (True, False):
            _scored(name, attack, has_history)


if __name__ == "__main__":
    main()
