"""Tagged flow records as labelled windows, through the same aggregator that detection uses."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import new_key
from surgewatch.core.jit import Records, joined
from surgewatch.core.packet import ACK, FIN, RST, SYN
from surgewatch.core.verdict import HOST
from surgewatch.detection.aggregator import Aggregator, Windows
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.clock import Tick
from surgewatch.detection.feature_table import COLUMN, FEATURE_NAMES
from surgewatch.detection.features import POSITIONS, features_of, has_sample
from surgewatch.detection.scheduler import Scheduler
from surgewatch.detection.targets import OWN_SLOTS
from surgewatch.training.hyperparameters import UNLABELLED
from surgewatch.training.simulation.attacks import HEAVY_PPS
from surgewatch.training.simulation.overlay import IF_HEAVY
from surgewatch.training.simulation.randomness import RandomSource

_MIN_TAGGED = 3
_FLOOD_PPS = 1000
_NEARLY_HEAVY_PPS = 0.8 * HEAVY_PPS
_HARD_MARGIN = -3
_TICKS_AT_ONCE = 256
_VISIT_CONNECTIONS = 40
_PAGE_LOAD_CONNECTIONS = 150


@dataclass(frozen=True)
class TrafficExamples:
    features: NDArray[np.float16]
    labels: NDArray[np.int8]
    """[windows, positions]"""

    @classmethod
    def joined(cls, parts: list[TrafficExamples]) -> TrafficExamples:
        nothing = cls(
            np.empty((0, POSITIONS, len(FEATURE_NAMES)), np.float16),
            np.empty((0, POSITIONS), np.int8),
        )
        parts = [nothing, *parts]
        return cls(
            *(np.concatenate([vars(part)[name] for part in parts]) for name in vars(nothing))
        )

    def __getitem__(
        self, chosen: NDArray[np.intp] | tuple[NDArray[np.intp], ...] | slice
    ) -> TrafficExamples:
        return TrafficExamples(self.features[chosen], self.labels[chosen])


def examples_of(
    random: RandomSource,
    batches: Iterable[Flows],
    most: int,
    *,
    least_pps: float = 0,
    is_carpet: bool = False,
    critic: Classifier | None = None,
    targets: int = 4096,
    when: Callable[[int], bool] = lambda now_ns: True,
) -> TrafficExamples:
    """`most` windows of each class, and up to three times as many that the critic finds hard.

    An attack below `least_pps` is left unlabelled.
    """
    scheduler = Scheduler(new_key(int(random.rng.integers(1 << 62))), targets=targets)
    # An attack that creeps into the baseline must still be known by its looks.
    parts, waiting, is_poisoned = [], [], random.chance(0.2)
    for aggregator, tick, windows in _closed_windows(scheduler, batches):
        samples, log_odds = windows.samples, np.zeros((len(windows), POSITIONS), np.float32)
        is_attacked = ((samples["flow"]["tag"] > 0) & samples["is_present"])[:, :OWN_SLOTS].any(1)
        log_odds[:, 0] = is_attacked & (not is_poisoned)
        aggregator.learn(windows, log_odds)
        if when(tick.end_ns):
            waiting.append(windows)
        if len(waiting) >= _TICKS_AT_ONCE:
            parts.append(_labelled(waiting, least_pps, is_carpet))
            waiting = []
    if waiting:
        parts.append(_labelled(waiting, least_pps, is_carpet))
    examples = TrafficExamples.joined(parts)
    verdicts, summaries = examples.labels[:, 0], examples.features[:, 0].astype(np.float32)
    # The first windows decide how soon an alarm comes, and unanswered ones cause the false alarms.
    weights = 1 + 4 * summaries[:, COLUMN["unanswered"]] + 2 * summaries[:, COLUMN["pps"]]
    lots = random.rng.exponential(size=len(weights)) / weights
    doubt = np.full(len(verdicts), -np.inf)
    if critic and len(verdicts):
        runs = np.array_split(examples.features, len(verdicts) // 2048 + 1)
        log_odds = np.concatenate([critic.log_odds(each.astype(np.float32))[:, 0] for each in runs])
        doubt = log_odds * (1 - 2 * verdicts)
    chosen = []
    for label in (0, 1):
        of_class = np.flatnonzero(verdicts == label)
        lots[of_class[:1]] = 0
        hard = of_class[doubt[of_class] > _HARD_MARGIN]
        chosen += [
            of_class[np.argsort(lots[of_class])[:most]],
            random.rng.permutation(hard)[: 3 * most],
        ]
    return examples[np.unique(np.concatenate(chosen))]


def _labelled(parts: list[Windows], least_pps: float, is_carpet: bool) -> TrafficExamples:
    headers, counters, samples = (
        joined([getattr(each, name) for each in parts])
        for name in ("headers", "counters", "samples")
    )
    windows = Windows(headers, counters, samples, parts[0].records[:0])
    features = features_of(windows)
    labels = _labels(windows, features, least_pps, is_carpet)
    return TrafficExamples(features.astype(np.float16), labels)


def _closed_windows(
    scheduler: Scheduler, batches: Iterable[Flows]
) -> Iterator[tuple[Aggregator, Tick, Windows]]:
    def ticks() -> Iterator[Tick]:
        for flows in batches:
            yield from scheduler.add(flows)
        yield scheduler.clock.last_tick()

    for tick in ticks():
        aggregator = scheduler.aggregator
        while len(windows := aggregator.close_windows(tick)):
            yield aggregator, tick, windows
            if not tick.is_last:
                break


def marked_examples(windows: Records, is_attack: bool) -> TrafficExamples:
    """Of an incident that someone has judged. If it was real, its samples stay unlabelled."""
    features = np.zeros((*windows.shape, len(FEATURE_NAMES)), np.float16)
    for name in set(FEATURE_NAMES) & set(windows.dtype.names or ()):
        features[..., COLUMN[name]] = windows[name]
    labels = np.where(has_sample(features) & (not is_attack), 0, UNLABELLED).astype(np.int8)
    labels[:, 0] = is_attack
    return TrafficExamples(features, labels)


def _labels(
    windows: Windows, features: NDArray[np.float32], least_pps: float, is_carpet: bool
) -> NDArray[np.int8]:
    samples, targets = windows.samples, windows.headers["target"]
    is_present = samples["is_present"]
    is_tagged = (samples["flow"]["tag"] > 0) & is_present
    labels = np.full(features.shape[:2], UNLABELLED, np.int8)
    labels[:, 0] = 0
    labels[:, 1:][is_present] = is_tagged[is_present]
    is_unclear = _is_all_openings(windows, features) | _is_backscatter(features)
    is_unclear |= _is_like_heavy_flood(features)
    labels[is_unclear & ~is_tagged.any(axis=1)] = UNLABELLED
    if not is_tagged.any():
        return labels
    traffic_class = samples["traffic_class"][:, :OWN_SLOTS]
    is_alike = traffic_class[:, :, None] == traffic_class[:, None, :]
    sampled = (is_alike & is_present[:, None, :OWN_SLOTS]).sum(axis=2)
    class_pps = np.take_along_axis(windows.class_pps, traffic_class, axis=1)
    pps = (is_tagged[:, :OWN_SLOTS] * class_pps / np.maximum(sampled, 1)).sum(axis=1)
    is_prefix = targets["level"] != HOST
    # One exported record can be a whole flood.
    needed = np.where(targets["window"]["aggregates"] > 0, 1, _MIN_TAGGED)
    is_clear = (is_tagged[:, :OWN_SLOTS].sum(axis=1) >= needed) & (pps >= least_pps)
    is_clear &= (samples["flow"]["tag"] * is_present != IF_HEAVY).all(axis=1) | (
        pps >= _NEARLY_HEAVY_PPS
    )
    is_clear &= ~_is_like_page_load(windows, is_tagged) & ~_is_like_visit(features, is_tagged)
    labels[is_tagged.any(axis=1), 0] = UNLABELLED
    labels[is_clear, 0] = 1
    if not is_carpet:  # the first packets to a victim reach its prefix too
        labels[is_prefix & is_tagged.any(axis=1)] = UNLABELLED
        labels[is_prefix, 0] = 0
    return labels


def _is_like_page_load(windows: Windows, is_tagged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A flood's first connections are no more than a browser opens."""
    samples, targets = windows.samples, windows.headers["target"]
    is_done = (samples["flags_in"] & (SYN | ACK) == SYN | ACK) & (
        samples["flags_in"] & (FIN | RST) > 0
    )
    is_few = (
        targets["connections_opened"] * samples["flow"]["sampling_rate"][:, 0]
        < _PAGE_LOAD_CONNECTIONS
    )
    is_brief = is_done & (samples["age_seconds"] < tuning.SLOW_WINDOW_SECONDS)
    return np.asarray(is_few & (2 * (is_brief & is_tagged).sum(axis=1) > is_tagged.sum(axis=1)))


def _is_like_visit(
    features: NDArray[np.float32], is_tagged: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Nor can the first few records of held connections be told from a visitor's."""

    def amount(name: str) -> NDArray[np.float32]:
        return np.asarray(np.expm1(4 * features[:, 0, COLUMN[name]]))

    is_accepted = features[:, 1:, COLUMN["ack_in"]] > features[:, 1:, COLUMN["rst_out"]]
    is_mostly = 2 * (is_accepted & is_tagged).sum(axis=1) > is_tagged.sum(axis=1)
    flows = amount("flow_rate") * np.exp(4 * features[:, 0, COLUMN["span"]])
    is_few = (np.maximum(flows, amount("connections")) < _VISIT_CONNECTIONS) & (
        amount("pps") < 2000
    )
    return np.asarray(is_mostly & is_few & (features[:, 0, COLUMN["merged"]] > 0))


def _is_like_heavy_flood(features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Where the feed hides what the target sends, nothing tells such traffic from an attack:
    a few fast flows of no known kind, or many reflectors' answers, that have not come before."""

    def of(name: str) -> NDArray[np.float32]:
        return features[:, 1 : 1 + tuning.BY_PACKET, COLUMN[name]]

    pps = np.expm1(4 * of("kind_pps"))
    is_known = of("tunnel_port") + of("ipsec") + of("to_group") + of("video_frames") > 0
    is_stream = (of("flow_pps") > np.log(_FLOOD_PPS) / 4) & (pps > HEAVY_PPS) & ~is_known
    is_reflection = (of("from_reflector") > of("from_dns") + of("from_neighbour")) & ~is_known
    is_reflection &= (of("same_source") < 0.2) & (pps > _FLOOD_PPS)
    is_new = (of("memory") == 0) | (of("kind_unusual") > np.log(tuning.SURGE_FACTOR) / 4)
    is_like = (is_stream | is_reflection) & is_new & (of("transfer") == 0)
    return np.asarray(2 * is_like.sum(axis=1) > of("by_packet").sum(axis=1))


def _is_backscatter(features: NDArray[np.floating]) -> NDArray[np.bool_]:
    """One victim's SYN-ACKs are a flood to the forged address. The tracker knows better."""
    syn, ack, same_source, target_began = (
        features[:, 1 : 1 + tuning.BY_PACKET, COLUMN[name]].mean(axis=1)
        for name in ("syn", "ack", "same_source", "target_began")
    )
    is_bare = features[:, 1 : 1 + tuning.BY_PACKET, COLUMN["payload_in"]].max(axis=1) == 0
    return np.asarray(
        (np.minimum(syn, ack) > 0.8) & (same_source > 0.7) & (target_began < 0.3) & is_bare
    )


def _is_all_openings(windows: Windows, features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """In its first round trip, a crowd that comes all at once is no different from a SYN flood.

    Nor are the answers to a client that calls a crowd all at once, from a SYN-ACK flood.
    """

    def of(name: str) -> NDArray[np.float32]:
        return features[:, 1 : 1 + tuning.BY_PACKET, COLUMN[name]]

    is_opening = (of("syn") > of("ack_in") + of("target_began") + of("merged")) & (
        of("same_source") < 0.3
    )
    traffic_class = windows.samples["traffic_class"][:, : tuning.BY_PACKET]
    is_fast = np.take_along_axis(windows.class_pps, traffic_class, axis=1) > _FLOOD_PPS
    is_fast &= of("subnet") == 0
    return np.asarray((is_opening & is_fast).mean(axis=1) > 0.6)
