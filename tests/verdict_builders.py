"""Verdicts written down by hand, for testing the tracker without aggregators or a model."""

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import number_of, parsed, text_of
from surgewatch.core.evidence import ATTACK_SAMPLE
from surgewatch.core.forensics import LOGGED, Forensics
from surgewatch.core.hashing import new_key
from surgewatch.core.packet import ACK, RST, SYN, TCP
from surgewatch.core.traffic_class import CLASSES, TrafficClass
from surgewatch.core.verdict import SAMPLE, AttackTraffic, WindowVerdict, level_of
from surgewatch.tracking.tracker import Tracker

_KEY = new_key(0)
_FLAGS = {
    TrafficClass.TCP_SYN: SYN,
    TrafficClass.TCP_SYNACK: SYN | ACK,
    TrafficClass.TCP_RESET: RST,
    TrafficClass.TCP_STRAY: ACK,
}


def verdict(
    target, pps, *, hosts=None, source=None, sends=TrafficClass.TCP_SYN, log_odds=10, usual_pps=0
):
    """A function of the tick's end. `hosts` are the addresses in a prefix's samples."""
    samples = np.zeros(len(hosts) if hosts else 12, SAMPLE)
    flows = samples["flow"]
    for number, flow in enumerate(flows):
        ends = {
            "source": source or f"11.0.0.{number}",
            "destination": hosts[number] if hosts else target,
        }
        for side, address in ends.items():
            flow[f"{side}_high"], flow[f"{side}_low"] = divmod(number_of(parsed(address)), 1 << 64)
    flows["protocol"], flows["flags"], samples["traffic_class"] = TCP, _FLAGS[sends], sends
    samples["flags_in"] = SYN * (sends == TrafficClass.TCP_SYN)

    def at(now_ns):
        records = np.zeros(len(samples), LOGGED)
        for name in ("source_high", "source_low", "protocol"):
            records[name] = flows[name]
        records["end_ns"], records["seconds"] = now_ns - 1, 0.4999
        records["packets"], records["sampling_rate"] = max(pps, 1) / 2 / len(samples), 1
        records["ip_bytes"], records["traffic_class"] = 40 * records["packets"], sends
        forensics = Forensics.of(records, np.ones(len(records), np.float32), _KEY)
        attack = AttackTraffic(
            start_ns=now_ns - tuning.TICK_NS,
            end_ns=now_ns - 1,
            window_seconds=0.5,
            pps=pps,
            new_sources=0,
            new_connections=0,
            is_sampled=False,
            has_aggregates=False,
            samples=samples,
            packets=np.full(len(samples), pps / 2 / len(samples)),
            forensics={False: forensics},
            attack_samples=np.empty(0, ATTACK_SAMPLE),
            class_pps=pps * np.eye(CLASSES)[sends],
            baseline_pps=usual_pps * np.eye(CLASSES)[sends],
            features=np.empty(0, np.float32),
        )
        prefix = parsed(target)
        return WindowVerdict(prefix, level_of(prefix), now_ns, log_odds, attack if pps else None)

    return at


class Tracked:
    """A tracker, and all that it has said."""

    def __init__(self):
        self.tracker, self.now_ns, self.changes = Tracker(), 1_800_000_000 * 10**9, []

    def run(self, seconds, *verdicts):
        for _ in range(round(2 * seconds)):
            self.now_ns += tuning.TICK_NS
            self.changes += self.tracker.tick(self.now_ns, [at(self.now_ns) for at in verdicts])
        return self

    def started(self):
        return [each.incident for each in self.changes if each.kind == "start"]

    def incidents(self):
        """By target, once the input has ended."""
        self.changes += self.tracker.finish(self.now_ns)
        ended = [each.incident for each in self.changes if each.kind == "end"]
        absorbed = [name for each in self.changes for name in each.absorbed]
        assert sorted(each.id for each in self.started()) == sorted(
            [each.id for each in ended] + absorbed
        )
        return [(text_of(each.target), each.as_incident()) for each in ended]

    def targets(self):
        return sorted(target for target, _ in self.incidents())
