"""FlowSpec rules from sampled records: python -m benchmarks.flowspec

Each real UDP reflection is repeated to 100,000 packets/s for a minute, on a host of the data centre
that also gets the benign traffic of `benchmarks.rules`. The rules come from records at 1:1000, and
are then matched against every packet.
"""

import numpy as np

from benchmarks.common import WORK, heading, row
from benchmarks.rules import VICTIM, benign_packets
from surgewatch.core.addresses import prefix_of, text_of
from surgewatch.core.evidence import ATTACK_SAMPLE
from surgewatch.core.hashing import new_key
from surgewatch.core.packet import IPV4_MAPPED
from surgewatch.core.units import NANOSECONDS
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detector import Detector
from surgewatch.mitigation.matching import matching
from surgewatch.mitigation.policy import Policy
from surgewatch.training.simulation.overlay import merged, moved
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from tests.packet_builders import pcap
from training.corpus import field_captures, public_captures, records_in
from training.networks import NETWORKS, ROUTER

_PPS, _SECONDS, _RATE = 100_000, 60, 1000
_VIEW = View(True, _RATE, is_exported=True, cache=ROUTER, arrival="when due")


def _services(host: tuple, start_ns: int) -> dict[str, np.ndarray]:
    """The packets that each sends to the host."""
    services = {}
    for kind in dict.fromkeys(each.kind for each in benign_packets()):
        own = ((each.time, each.data) for each in benign_packets() if each.kind == kind)
        (WORK / "service.pcap").write_bytes(pcap(own))
        flows = records_in(WORK / "service.pcap")
        later_ns = start_ns - int(flows["arrival_ns"].min())
        flows = moved(flows, (0, IPV4_MAPPED | int.from_bytes(VICTIM)), host, later_ns)
        services[kind] = flows[flows["destination_low"] == host[1]]
    return services


def _dropped(rules: list, packets: np.ndarray) -> float:
    """A limit lets the same share of everything pass."""
    samples, passing = np.zeros(len(packets), ATTACK_SAMPLE), np.ones(len(packets))
    for name in set(ATTACK_SAMPLE.names) & set(packets.dtype.names):
        samples[name] = packets[name]
    samples["length"] = packets["ip_bytes"]
    for rule in rules:
        passing[matching(rule.match, samples)] *= (rule.limit_pps or 0) / _PPS
    return 1 - passing.mean()


def main() -> None:
    random, network = RandomSource(10), NETWORKS[3]
    own = network.flows[network.goes_to(network.inside)]
    hosts, counts = np.unique(own["destination_low"], return_counts=True)
    host, start_ns = (np.uint64(0), hosts[counts.argmax()]), int(own["arrival_ns"][0])
    services = _services(host, start_ns)
    background = merged(own, *services.values())
    services["the host's own"] = own[own["destination_low"] == host[1]]
    heading("Reflection", "Stopped", "Stated", "Worst loss of a service", "Stated", "Rules")
    for capture in public_captures() + field_captures():
        if capture.vectors[:1] != ("udp_amplification",):
            continue
        packets = capture.flows[capture.flows["tag"] > 0]
        victim = packets["destination_high"][0], packets["destination_low"][0]
        samples = moved(random.rng.choice(packets, _PPS * _SECONDS // _RATE), victim, host, 0)
        times_ns = np.sort(random.rng.uniform(90, 90 + _SECONDS, len(samples))) * NANOSECONDS
        samples["arrival_ns"] = samples["end_ns"] = start_ns + times_ns.astype(np.int64)
        flows = merged(
            _VIEW.of(random, background, np.ones(len(background), bool)),
            _VIEW.of(random, samples, np.ones(len(samples), bool), boost=_RATE),
        )
        detector = Detector(TrafficModel(), new_key(0))
        ends = [each for each in detector.add(flows) + detector.finish() if each.kind == "end"]
        rules = [
            rule
            for end in ends
            if end.incident.target == text_of(prefix_of(*host))
            for rule in Policy().with_rules(end.incident, end.evidence).rules
            if "flowspec" in rule.formats
        ]
        lost = {name: _dropped(rules, each) for name, each in services.items()}
        worst = max(lost, key=lost.get)
        row(
            capture.path.name,
            f"{_dropped(rules, packets):.1%}",
            f"{sum(each.coverage for each in rules):.1%}",
            f"{lost[worst]:.1%} {worst if lost[worst] else ''}",
            f"{max((each.collateral or 0 for each in rules), default=0):.1%}",
            "; ".join(f"{each}{' (on approval)' * each.needs_approval}" for each in rules),
        )


if __name__ == "__main__":
    main()
