"""From the model's scores to verdicts with counted attack traffic."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, is_ipv4, prefix_of
from surgewatch.core.forensics import Forensics
from surgewatch.core.hashing import Key
from surgewatch.core.thresholds import Trigger
from surgewatch.core.traffic_class import CLASSES, TrafficClass
from surgewatch.core.verdict import (
    IPV4_HOST_BITS,
    IPV6_HOST_BITS,
    AttackTraffic,
    WindowVerdict,
)
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.attack_samples import attack_samples_of
from surgewatch.detection.attribution import Attribution, MarkedWindow, attribute
from surgewatch.detection.marks import (
    Marks,
    all_marks,
    cleared_as_downloads,
    marks_of,
    surge_marks,
    with_continuity,
)
from surgewatch.detection.onset import onset_and_end
from surgewatch.detection.targets import Target

_SLOT_WEIGHTS = np.repeat(
    [1, tuning.BY_FLOW_WEIGHT, 0], [tuning.BY_PACKET, tuning.BY_FLOW, tuning.RECENT]
)
_LEAST_SAMPLING_RATE = 1.04
"""A window's mean rate may exceed 1 by rounding alone."""

Shares = NDArray[np.float64]
"""[windows, slots, classes]: how much of each class's traffic each marked sample stands for."""


def verdicts_of(
    windows: Windows,
    features: NDArray[np.float32],
    log_odds: NDArray[np.float32],
    key: Key,
    offset_ns: int,
) -> tuple[NDArray[np.float32], list[WindowVerdict]]:
    """The scores for the baselines to go by, and the verdicts.

    Those are of the suspect windows, and of the clean ones that follow a suspect one.
    """
    scores = with_continuity(windows, log_odds)
    if (scores[:, 0] > 0).any():
        highest = np.where(cleared_as_downloads(windows, log_odds), tuning.CLEARED_LOG_ODDS, np.inf)
        log_odds, scores = np.minimum([log_odds, scores], highest, dtype=np.float32)
    targets = windows.headers["target"]
    has_fired = np.maximum(targets["surge_excess"], targets["limit_excess"]) >= 1
    if not (has_fired | targets["is_suspect"] | (scores[:, 0] > 0)).any():
        return scores, []
    is_modelled, surges = scores[:, 0] > 0, surge_marks(windows)
    is_only_over_limit = targets["limit_excess"] >= 1
    is_only_over_limit &= ~is_modelled & ~surges.any(axis=1)
    forced = surges | all_marks(windows) & is_only_over_limit[:, None]
    is_suspect = is_modelled | forced.any(axis=1)
    is_clean_again = ~is_suspect & targets["is_suspect"]
    attacks: dict[int, AttackTraffic | None] = dict.fromkeys(
        np.flatnonzero(is_clean_again).tolist()
    )
    if len(chosen := np.flatnonzero(is_suspect)):
        suspects = windows[chosen]
        marks = marks_of(suspects, scores[chosen, 1:]) & is_modelled[chosen, None] | forced[chosen]
        found = _attacks_in(suspects, features[chosen], marks, key, offset_ns)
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
                threshold=_threshold_of(header["target"], surges[number].any()),
                is_only_over_limit=bool(is_only_over_limit[number]),
                is_outside=bool(header["target"]["is_outside"]),
            )
        )
    return np.where(np.column_stack([forced.any(axis=1), forced]), 1, scores), verdicts


def _threshold_of(target: Target, is_surge: np.bool_) -> Trigger | None:
    if is_surge:
        return "surge"
    return "limit" if target["limit_excess"] >= 1 else None


def _prefix_of(target: Target) -> Prefix:
    host_bits = IPV4_HOST_BITS if is_ipv4(target["high"], target["low"]) else IPV6_HOST_BITS
    return prefix_of(target["high"], target["low"], host_bits[target["level"]])


def _attacks_in(
    windows: Windows,
    features: NDArray[np.float32],
    marks: Marks,
    key: Key,
    offset_ns: int,
) -> dict[int, AttackTraffic]:
    """By the window's number. One without a marked sample has none."""
    shares = _shares_of(windows, marks)
    class_shares = shares.sum(axis=1)
    attacks = {}
    for number in np.flatnonzero(class_shares.any(axis=1)).tolist():
        header, counters = windows.headers[number], windows.counters[number]
        target, seconds = header["target"], float(header["span_seconds"])
        samples, is_marked = windows.samples[number], marks[number]
        marked_window = MarkedWindow(counters, samples, is_marked, class_shares[number], seconds)
        attribution = attribute(marked_window, windows.records_of(number), key, offset_ns)
        if not attribution.class_packets.any():
            continue
        forensics = _forensics_of(attribution, key)
        start_ns, end_ns = onset_and_end(attribution, list(forensics.values()))
        share = attribution.class_packets / np.maximum(counters["packets"], 1)
        for_each_share = attribution.class_packets / np.maximum(class_shares[number], 1e-9)
        marked, stand_for = samples[is_marked], shares[number, is_marked] @ for_each_share
        window = target["window"]
        has_baseline = target["baseline_seconds"] >= tuning.SHORTEST_BASELINE_SECONDS
        attacks[number] = AttackTraffic(
            start_ns=start_ns - offset_ns,
            end_ns=end_ns - offset_ns,
            window_seconds=seconds,
            pps=float(share @ windows.class_pps[number]),
            new_sources=float(share @ counters["new_peers"]),
            new_connections=float((share * counters["new_flows"])[TrafficClass.TCP_SYN]),
            is_sampled=bool(window["packets"] > _LEAST_SAMPLING_RATE * window["observed"]),
            has_aggregates=bool(window["aggregates"]),
            samples=marked,
            packets=stand_for,
            forensics=forensics,
            attack_samples=attack_samples_of(attribution, marked[stand_for > 0]),
            class_pps=windows.class_pps[number].copy(),
            baseline_pps=counters["baseline_pps"].copy() if has_baseline else None,
            features=features[number].copy(),
            answered_pps=_answered_pps(windows, number),
            baseline_seconds=float(target["baseline_seconds"]),
        )
    return attacks


def _answered_pps(windows: Windows, number: int) -> float:
    samples = windows.samples[number, : tuning.BY_PACKET]
    own = samples[samples["is_present"] & (samples["traffic_class"] == TrafficClass.UDP_OTHER)]
    if not len(own):
        return 0
    pps = windows.class_pps[number, TrafficClass.UDP_OTHER] * np.mean(own["payload_out"] > 0)
    return float(pps - windows.counters["baseline_pps"][number, TrafficClass.UDP_OTHER])


def _forensics_of(attribution: Attribution, key: Key) -> dict[bool, Forensics]:
    records, weights = attribution.records, attribution.weights
    passed_on = weights * records["is_passed_on"]
    parts = {False: weights - passed_on, True: passed_on}
    return {name: Forensics.of(records, part, key) for name, part in parts.items() if part.any()}


def _shares_of(windows: Windows, marks: Marks) -> Shares:
    traffic_class = windows.samples["traffic_class"]
    weights = (_SLOT_WEIGHTS * windows.samples["is_present"])[..., None]
    weights = weights * (traffic_class[..., None] == np.arange(CLASSES))
    sampled = weights.sum(axis=1, keepdims=True)
    return np.asarray(weights / np.maximum(sampled, 1e-9) * marks[..., None])
