"""The bundled traffic model on simulations from seeds and ranges that training never saw."""

import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import chain

import numpy as np

from benchmarks.common import heading, row
from surgewatch.core.flow import flows_of
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import VectorName, moment
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detector import Detector
from surgewatch.training.simulation.attacks import LEAST_PPS, STATEFUL, Attack
from surgewatch.training.simulation.hosts import Load
from surgewatch.training.simulation.network import FIRST_HOST, BusyNetwork
from surgewatch.training.simulation.parties import always
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View
from surgewatch.training.simulation.stream import packets_of
from surgewatch.training.simulation.views import as_packets
from surgewatch.training.simulation.wire import joined

# Training draws from family 0, and `adapt` rehearses 5. We have seen the others up to 8.
TEST_FAMILY = 9
VIEWS = {
    "whole": View(),
    "inbound only": View(inbound_only=True),
    "sampled 1:100": View(sampling_rate=100),
    "sampled 1:1000": View(sampling_rate=1000),
    "exported records": View(is_exported=True),
}


def one_attack(classifier, random: RandomSource, view: View, vector: VectorName) -> dict:
    """A host with its ordinary traffic for 10 s, then under attack for 30 s or 150,000 packets."""
    boost = max(view.sampling_rate / 10, 1)
    most = 2000 if vector == VectorName.SLOW_CONNECTIONS else 100_000 * boost
    pps = random.scale(max(LEAST_PPS[vector], 2.5 * view.sampling_rate), most)
    end = 10 + min(150_000 * boost / pps, 30)
    load, host = Load(random, end, boost), FIRST_HOST + 7
    streams = [load.role(always(host), random.scale(10, 1000)) for _ in range(random.pick(0, 1, 2))]
    streams += load.noise(host)
    streams.append(
        Attack(vector, pps / boost, 10, end).stream(random, always(host), not view.inbound_only)
    )
    simulated = joined(list(packets_of(random, streams, end)))
    flows = flows_of(as_packets(simulated))
    began = moment(flows["end_ns"][simulated["attack"]][0])
    detector = Detector(classifier, new_key(0), targets=4096)
    events = detector.add(view.of(random, flows, simulated["destination"] == host, boost))
    incidents = [event.incident for event in events + detector.finish() if event.kind == "end"]
    found = [each for each in incidents if each.target == "198.18.0.7" and each.end > began]
    return {
        "vector": vector,
        "pps": pps,
        "caught": bool(found),
        "named": any(each.vectors[0].name == vector for each in found),
        "others": len(incidents) - len(found),
        "delay": (found[0].detected_at - began).total_seconds() if found else np.inf,
    }


def attacks(name: str, count: int = 1100, family: int = TEST_FAMILY, model=None) -> list[dict]:
    classifier, view = TrafficModel(model), VIEWS[name]
    vectors = [each for each in VectorName if view.sampling_rate == 1 or each not in STATEFUL]
    return [
        one_attack(
            classifier,
            RandomSource([family, seed], held_out=True),
            view,
            vectors[seed % len(vectors)],
        )
        for seed in range(count)
    ]


def quiet_network(number: int, seconds: float = 3600, family: int = TEST_FAMILY, model=None):
    """Each hour is another network of 1,000 hosts. Every address is watched, outside ones too."""
    network = BusyNetwork(RandomSource([family, 1, number], held_out=True), 1000, 2000, seconds)
    detector, packets, events = Detector(TrafficModel(model), new_key(number)), 0, []
    for batch in network.packets():
        packets += len(batch)
        events += detector.add(flows_of(batch))
    incidents = [event.incident for event in events + detector.finish() if event.kind == "end"]
    return packets, detector.counts.windows_judged, incidents


def decoys() -> tuple[int, float]:
    """10,000 decoys in as many subnets get 200 SYNs a second each; the victim, 5,000."""
    random = RandomSource([TEST_FAMILY, 2], held_out=True)
    lures = (11 << 24) + (np.arange(10_000) << 12)
    noise = Attack(VectorName.SYN_FLOOD, 2e6, 0, 8).stream(
        random, lambda n: random.rng.choice(lures, n)
    )
    flood = Attack(VectorName.UDP_AMPLIFICATION, 5000, 4, 8).stream(random, always(FIRST_HOST))
    detector = Detector(TrafficModel(), new_key(0))
    batches = (
        detector.add(flows_of(as_packets(part))) for part in packets_of(random, [noise, flood], 8)
    )
    events = [event for event in chain(*batches, detector.finish()) if event.kind == "end"]
    (victim,) = [event.incident for event in events if event.incident.target == "198.18.0.0"]
    return len(events) - 1, (victim.detected_at - victim.start).total_seconds()


def report() -> None:
    with ProcessPoolExecutor(2) as pool:
        heading(
            "View",
            "Recall",
            "Main vector right",
            "Other addresses",
            "Median alert, over 5,000 packets/s",
        )
        missed = {}
        for name, results in zip(VIEWS, pool.map(attacks, VIEWS), strict=True):
            caught, named, others = (
                sum(r[key] for r in results) for key in ("caught", "named", "others")
            )
            delay = statistics.median(r["delay"] for r in results if r["pps"] > 5000)
            recall = f"{caught / len(results):.3f} ({caught:,} of {len(results):,})"
            row(name, recall, f"{named / caught:.3f}", others, f"{delay:.2f} s")
            missed[name] = dict(Counter(str(r["vector"]) for r in results if not r["caught"]))
        print("\nMissed:", missed, flush=True)
        print(
            "Beside 10,000 decoys: {:,} decoy incidents; victim found after {:.2f} s".format(
                *decoys()
            )
        )


def report_quiet() -> None:
    with ProcessPoolExecutor(2) as pool:
        hours = list(pool.map(quiet_network, range(24)))
    false = [incident for *_, incidents in hours for incident in incidents]
    packets, windows = (sum(hour[at] for hour in hours) for at in (0, 1))
    print(f"24 quiet hours: {packets:,} packets, {windows:,} windows, {len(false)} false incidents")
    for incident in false:
        print(" ", incident.target, incident.vectors[0].name, incident.peak_pps, incident.packets)
