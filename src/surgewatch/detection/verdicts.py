"""From the model's scores to verdicts with counted attack traffic.

The counters of each traffic class are exact. The samples only say what share of a class is attack.
"""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, is_ipv4, prefix_of
from surgewatch.core.evidence import ATTACK_SAMPLE, AttackSamples, thinned
from surgewatch.core.jit import kernel
from surgewatch.core.traffic_class import CLASSES, TrafficClass
from surgewatch.core.verdict import (
    IPV4_HOST_BITS,
    IPV6_HOST_BITS,
    AttackTraffic,
    Samples,
    WindowVerdict,
)
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.attack_samples import fill_from
from surgewatch.detection.marks import Marks, marks_of
from surgewatch.detection.targets import Target

_SLOT_WEIGHTS = np.repeat(
    [1, tuning.BY_FLOW_WEIGHT, 0], [tuning.BY_PACKET, tuning.BY_FLOW, tuning.RECENT]
)
_REFLECTED = [TrafficClass.TCP_SYNACK, TrafficClass.UDP_REFLECTED]
# What reflection brings with it: refusals from reflectors, and the tails of large answers.
_COMPANIONS = [TrafficClass.TCP_RESET, TrafficClass.ICMP_ERROR, TrafficClass.LATER_FRAGMENT]
_LEAST_SAMPLING_RATE = 1.04
"""A window's mean rate may exceed 1 by rounding alone."""

Shares = NDArray[np.float64]
"""[windows, slots, classes]: how much of each class's traffic each marked sample stands for."""


def verdicts_of(
    windows: Windows, features: NDArray[np.float32], log_odds: NDArray[np.float32]
) -> list[WindowVerdict]:
    """Of the suspect windows, and of the clean ones that follow a suspect one."""
    is_suspect = log_odds[:, 0] > 0
    is_clean_again = ~is_suspect & windows.headers["target"]["is_suspect"]
    attacks: dict[int, AttackTraffic | None] = dict.fromkeys(
        np.flatnonzero(is_clean_again).tolist()
    )
    if len(chosen := np.flatnonzero(is_suspect)):
        found = _attacks_in(windows[chosen], features[chosen], log_odds[chosen, 1:])
        attacks |= {int(chosen[number]): attack for number, attack in found.items()}
    verdicts = []
    for number, attack in attacks.items():
        header = windows.headers[number]
        verdicts.append(
            WindowVerdict(
                target=_prefix_of(header["target"]),
                level=int(header["target"]["level"]),
                closed_ns=int(header["closed_ns"]),
                log_odds=float(log_odds[number, 0]),
                attack=attack,
            )
        )
    return verdicts


def _prefix_of(target: Target) -> Prefix:
    host_bits = IPV4_HOST_BITS if is_ipv4(target["high"], target["low"]) else IPV6_HOST_BITS
    return prefix_of(target["high"], target["low"], host_bits[target["level"]])


def _attacks_in(
    windows: Windows, features: NDArray[np.float32], log_odds: NDArray[np.float32]
) -> dict[int, AttackTraffic]:
    """By the window's number. One without a marked sample has none."""
    marks = marks_of(windows, log_odds)
    shares, is_reflection = _shares_of(windows, marks)
    packets = np.einsum("wsc,wc->ws", shares, windows.counters["packets"])
    class_shares = shares.sum(axis=1)
    is_mostly_attack = class_shares >= 0.5
    is_mostly_attack[:, _COMPANIONS] |= is_reflection[:, None]

    attacks = {}
    for number in np.flatnonzero(packets.any(axis=1)).tolist():
        header, counters = windows.headers[number], windows.counters[number]
        target, share = header["target"], class_shares[number]
        window, by_class = target["window"], share * counters["packets"]
        is_main = by_class >= by_class.max() * tuning.MAIN_CLASS_SHARE
        end_ns = int(counters["last_ns"][is_main].max())
        start_ns = int(counters["first_ns"][is_main].min())
        has_baseline = target["baseline_seconds"] >= tuning.SHORTEST_BASELINE_SECONDS
        marked = windows.samples[number][marks[number]]
        stand_for = packets[number, marks[number]]
        attacks[number] = AttackTraffic(
            start_ns=max(start_ns, end_ns - tuning.LONGEST_VERDICT_NS),
            end_ns=end_ns,
            window_seconds=float(header["span_seconds"]),
            pps=float(share @ windows.class_pps[number]),
            ip_bytes=float(share @ counters["ip_bytes"]),
            new_sources=float(share @ counters["new_peers"]),
            new_connections=float((share * counters["new_flows"])[TrafficClass.TCP_SYN]),
            is_sampled=bool(window["packets"] > _LEAST_SAMPLING_RATE * window["observed"]),
            has_aggregates=bool(window["aggregates"]),
            samples=marked,
            packets=stand_for,
            attack_samples=_for_rules(windows, number, marked, stand_for, is_mostly_attack[number]),
            class_pps=windows.class_pps[number].copy(),
            baseline_pps=counters["baseline_pps"].copy() if has_baseline else None,
            features=features[number].copy(),
        )
    return attacks


def _shares_of(windows: Windows, marks: Marks) -> tuple[Shares, NDArray[np.bool_]]:
    """Also which windows are mostly reflection."""
    traffic_class, packets = windows.samples["traffic_class"], windows.counters["packets"]
    weights = (_SLOT_WEIGHTS * windows.samples["is_present"])[..., None]
    weights = weights * (traffic_class[..., None] == np.arange(CLASSES))
    sampled = weights.sum(axis=1, keepdims=True)
    shares = weights / np.maximum(sampled, 1e-9) * marks[..., None]

    # A reflection's samples also stand for its companions, where none of those was sampled.
    reflected = np.einsum("wsc,wc->ws", shares[..., _REFLECTED], packets[:, _REFLECTED])
    total = reflected.sum(axis=1, keepdims=True)
    is_reflection = total > packets.sum(axis=1, keepdims=True) / 2
    among_reflected = is_reflection * reflected / np.maximum(total, 1e-9)
    shares[..., _COMPANIONS] += among_reflected[..., None] * (sampled[..., _COMPANIONS] == 0)
    return shares, is_reflection[:, 0]


def _for_rules(
    windows: Windows,
    number: int,
    marked: Samples,
    stand_for: NDArray[np.float64],
    is_mostly_attack: NDArray[np.bool_],
) -> AttackSamples:
    """The marked samples, and the window's many more of the classes that are mostly attack."""
    header = windows.headers[number]
    more = windows.attack_samples[header["first_attack_sample"] :]
    more = more[: header["target"]["window"]["attack_samples"]]
    joined = np.empty(len(marked) + len(more), ATTACK_SAMPLE)
    class_packets = windows.counters["packets"][number] * is_mostly_attack
    count = _join(marked, stand_for, more, class_packets, np.zeros(CLASSES), joined)
    return thinned(joined[:count], tuning.ATTACK_SAMPLES_PER_WINDOW)


@kernel
def _join(
    marked: Samples,
    stand_for: NDArray[np.float64],
    more: AttackSamples,
    class_packets: NDArray[np.float64],
    sampled: NDArray[np.float64],
    joined: AttackSamples,
) -> int:
    for each in more:
        sampled[each.traffic_class] += each.packets * (class_packets[each.traffic_class] > 0)
    count = 0
    for index in range(len(marked)):
        if stand_for[index]:
            sample = marked[index]
            packets = 0 if sampled[sample.traffic_class] else stand_for[index]
            fill_from(joined[count], sample.flow, sample.traffic_class, packets)
            joined[count].is_marked = True
            count += 1
    for each in more:
        if sampled[each.traffic_class]:
            joined[count] = each
            # They stand for their whole class, even if the pool ran out.
            joined[count].packets *= class_packets[each.traffic_class] / sampled[each.traffic_class]
            count += 1
    return count
