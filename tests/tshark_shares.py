"""The sources and ports of a capture as tshark counts them."""

import subprocess
from collections import Counter
from pathlib import Path

_FIELDS = ["ip.src", "ip.proto", "tcp.srcport", "udp.srcport", "tcp.dstport", "udp.dstport"]
_PROTOCOLS = {"6": "tcp", "17": "udp"}
RANKINGS = ["top_sources", "top_source_ports", "top_destination_ports"]


def by_tshark(capture: Path, victim: str) -> dict[str, Counter]:
    """Of the packets to the victim, by their outer headers."""
    call = ["tshark", "-n", "-r", capture, "-o", "ip.defragment:FALSE", "-Y", f"ip.dst#1=={victim}"]
    call += ["-T", "fields", "-E", "occurrence=f", *(f"-e{name}" for name in _FIELDS)]
    counts = {name: Counter() for name in RANKINGS}
    for line in subprocess.run(call, capture_output=True, text=True).stdout.splitlines():
        source, protocol, *ports = line.split("\t")
        counts["top_sources"][source] += 1
        for name, port in zip(RANKINGS[1:], filter(None, ports), strict=False):
            if protocol in _PROTOCOLS:
                counts[name][f"{port}/{_PROTOCOLS[protocol]}"] += 1
    return counts


def largest_difference(shares: list, counts: Counter, packets: int) -> float:
    """Among our top five and tshark's. One that we leave out has at most our fifth's share."""
    ours = {each.value: each.share for each in shares}
    fifth = shares[-1].share if len(shares) == 5 else 0
    named = [abs(share - counts[value] / packets) for value, share in ours.items()]
    left_out = [n / packets - fifth for value, n in counts.most_common(5) if value not in ours]
    return max(named + left_out)
