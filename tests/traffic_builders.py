"""Traffic written down by hand, so that these tests share no habit with the simulator."""

from functools import cache
from ipaddress import ip_address

import numpy as np

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import FLOW, IS_AGGREGATE
from surgewatch.core.hashing import new_key
from surgewatch.core.packet import IPV4_MAPPED, IPV6
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detector import Detector

START_NS = 1_800_000_000 * 10**9
MODEL = TrafficModel()


class Blind:
    """A model that never sees an attack, which leaves the safety net alone."""

    ordinary = MODEL.ordinary

    def log_odds(self, windows):
        return np.full(windows.shape[:2], -10, np.float32)


class Traffic:
    """Addresses are numbers: hosts below 65,536 are ours, in 203.0.0.0/16 or 2001:db8::/48."""

    def __init__(self, ipv6=False, seed=0):
        self.rng = np.random.default_rng(seed)
        self.ipv6 = ipv6
        self._parts = []

    def times(self, start, end, rate):
        return np.sort(self.rng.uniform(start, end, round((end - start) * rate)))

    def outsiders(self, count, distinct=None):
        pool = self.rng.integers(1 << 24, 200 << 24, distinct or count)
        return pool[self.rng.integers(distinct, size=count)] if distinct else pool

    def ports(self, count):
        return self.rng.integers(1024, 65536, count)

    def _halves(self, numbers):
        numbers = np.asarray(numbers, np.uint64)
        if self.ipv6:
            return np.uint64(0x20010DB8 << 32) | numbers >> 8, numbers & 255
        return 0, IPV4_MAPPED | np.where(numbers < 65536, numbers | 203 << 24, numbers)

    def address(self, number):
        high, low = self._halves(number)
        return str(ip_address(int(high) << 64 | int(low) if self.ipv6 else int(low) & 0xFFFFFFFF))

    def send(self, times, source, destination, flags=None, payload=0, protocol=17, **fields):
        """Each end is an address and a port. TCP if there are flags."""
        flows = np.zeros(len(times), FLOW)
        flows["arrival_ns"] = flows["end_ns"] = START_NS + (times * 1e9).astype(np.int64)
        for side, (address, port) in (("source", source), ("destination", destination)):
            flows[f"{side}_high"], flows[f"{side}_low"] = self._halves(address)
            flows[f"{side}_port"] = port
        flows["sampling_rate"] = flows["packets"] = 1
        flows["protocol"] = 6 if flags else 58 if protocol == 1 and self.ipv6 else protocol
        flows["flags"] = sum(1 << "FSRPA".index(flag) for flag in flags or "")
        flows["payload_bytes"], flows["tcp_window"] = payload, 14_600
        flows["ip_bytes"] = flows["payload_bytes"] + (40 if flags else 28) + 20 * self.ipv6
        for name, value in fields.items():
            flows[name] = value
        flows["record_flags"] |= np.uint8(IPV6 * self.ipv6)
        self._parts.append(flows)

    def web(self, start, end, rate, host):
        times = self.times(start, end, rate)
        client = self.outsiders(len(times), 5000), self.ports(len(times))
        sizes = self.rng.integers(100, 1400, len(times))
        steps = [(0, "S", 0), (1, "SA", 0), (0, "A", 0), (0, "PA", sizes // 3), (1, "PA", sizes)]
        steps += [(0, "A", 0), (0, "FA", 0), (1, "FA", 0), (0, "A", 0)]
        for step, (is_server, flags, payload) in enumerate(steps):
            ends = [client, (host, 443)][:: -1 if is_server else 1]
            self.send(times + 0.011 * step, *ends, flags, payload)

    def udp_service(self, start, end, rate, host, port, ask, answer, clients=None, delay=4e-4):
        times = self.times(start, end, rate)
        addresses = self.outsiders(len(times), clients or 20_000)
        client = addresses, 1024 + addresses % 60_000 if clients else self.ports(len(times))
        self.send(times, client, (host, port), payload=self.rng.integers(*ask, len(times)))
        self.send(
            times + delay, (host, port), client, payload=self.rng.integers(*answer, len(times))
        )

    def download(self, start, end, rate, host):
        times, server = self.times(start, end, rate), (self.outsiders(1)[0], 443)
        self.send(times, server, (host, 50_000), "A", 1448)
        self.send(times[::2] + 1e-5, (host, 50_000), server, "A")

    def syn_flood(self, start, end, rate, victim, sources=None, answered=False):
        times = self.times(start, end, rate)
        victims = victim(len(times)) if callable(victim) else victim
        source = self.outsiders(len(times), sources), self.ports(len(times))
        self.send(times, source, (victims, 443), "S")
        if answered:
            self.send(times + 1e-4, (victims, 443), source, "SA")

    def amplification(self, start, end, rate, victim, port=123, payload=440, **fields):
        times = self.times(start, end, rate)
        reflectors = self.outsiders(len(times), 700)
        self.send(
            times, (reflectors, port), (victim, self.ports(len(times))), None, payload, **fields
        )
        return times, reflectors

    def records(self, start, end, pps, source, destination, every=10, size=1428, **fields):
        """One steady flow, as a router reports it every so many seconds."""
        times = np.arange(start + every, end + every / 2, every, dtype=float)
        packets = (pps(times) if callable(pps) else pps) * every / fields.get("sampling_rate", 1)
        fields |= {"packets": packets, "ip_bytes": packets * size, "seconds": every}
        self.send(
            times,
            source,
            destination,
            payload=packets * (size - 28),
            record_flags=IS_AGGREGATE,
            **fields,
        )

    def flows(self):
        return in_order(*self._parts)


def in_order(*parts):
    flows = np.concatenate(parts)
    return flows[np.argsort(flows["arrival_ns"], kind="stable")]


def events_in(flows, batch=1 << 16, protect=(), targets=1 << 14, classifier=MODEL, **options):
    detector = Detector(classifier, new_key(0), PrefixSet(protect), targets=targets, **options)
    events = [e for at in range(0, len(flows), batch) for e in detector.add(flows[at : at + batch])]
    return events + detector.finish()


def incidents_in(flows, **options):
    return [event.incident for event in events_in(flows, **options) if event.kind == "end"]


def shares_of(incident):
    return {(vector.name, vector.service): vector.share for vector in incident.vectors}


@cache
@cache
def an_incident():
    traffic = Traffic()
    traffic.amplification(0, 2, 2000, 113 << 8 | 7)
    (incident,) = incidents_in(traffic.flows())
    return incident
