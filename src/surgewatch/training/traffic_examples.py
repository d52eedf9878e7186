"""Tagged flow records as labelled windows, through the same watcher that detection uses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.hashing import new_key
from surgewatch.core.jit import Records
from surgewatch.detection.aggregator import Aggregator, Windows
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.features import COLUMN, FEATURE_NAMES, POSITIONS, has_sample
from surgewatch.training.hyperparameters import UNLABELLED
from surgewatch.training.simulation.randomness import RandomSource

_FRESH = tuning.BY_PACKET + tuning.BY_FLOW
_MIN_TAGGED = 3
_FLOOD_PPS = 1000
_HARD_MARGIN = -3


@dataclass(frozen=True)
class TrafficExamples:
    features: NDArray[np.float16]
    labels: NDArray[np.int8]
    """[windows, positions]"""

    @classmethod
    def joined(cls, parts: list["TrafficExamples"]) -> "TrafficExamples":
        nothing = cls(
            np.empty((0, POSITIONS, len(FEATURE_NAMES)), np.float16),
            np.empty((0, POSITIONS), np.int8),
        )
        parts = [nothing, *parts]
        return cls(
            *(np.concatenate([vars(part)[name] for part in parts]) for name in vars(nothing))
        )

    def __getitem__(self, chosen: NDArray[np.intp] | slice) -> "TrafficExamples":
        return TrafficExamples(self.features[chosen], self.labels[chosen])


def examples_of(
    random: RandomSource,
    batches: Iterable[Records],
    most: int,
    *,
    least_pps: float = 0,
    is_carpet: bool = False,
    critic: Classifier | None = None,
    targets: int = 2048,
    when: Callable[[int], bool] = lambda now_ns: True,
) -> TrafficExamples:
    """`most` windows of each class, and up to three times as many that the critic finds hard.

    An attack below `least_pps` is left unlabelled.
    """
    aggregator = Aggregator(new_key(int(random.rng.integers(1 << 62))), targets=targets)
    # An attack that creeps into the history must still be known by its looks.
    parts, is_poisoned = [], random.chance(0.2)
    for windows in chain(chain.from_iterable(map(aggregator.add, batches)), aggregator.finish()):
        labels = _labels(windows, least_pps, is_carpet)
        windows.suspect[:] = (labels[:, 0] != 0) & (not is_poisoned)
        if when(windows.now_ns):
            parts.append(TrafficExamples(windows.features.astype(np.float16), labels))
    examples = TrafficExamples.joined(parts)
    verdicts, summaries = examples.labels[:, 0], examples.features[:, 0].astype(np.float32)
    # The first windows decide how soon an alarm comes, and unanswered ones cause the false alarms.
    weights = 1 + 4 * summaries[:, COLUMN["unanswered"]] + 2 * summaries[:, COLUMN["pps"]]
    lots = random.rng.exponential(size=len(weights)) / weights
    doubt = np.full(len(verdicts), -np.inf)
    if critic and len(verdicts):
        doubt = critic.log_odds(examples.features.astype(np.float32))[:, 0] * (1 - 2 * verdicts)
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


def marked_examples(windows: Records, is_attack: bool) -> TrafficExamples:
    """Of an incident that someone has judged. If it was real, its samples stay unlabelled."""
    features = np.zeros((*windows.shape, len(FEATURE_NAMES)), np.float16)
    for name in set(FEATURE_NAMES) & set(windows.dtype.names or ()):
        features[..., COLUMN[name]] = windows[name]
    labels = np.where(has_sample(features) & (not is_attack), 0, UNLABELLED).astype(np.int8)
    labels[:, 0] = is_attack
    return TrafficExamples(features, labels)


def _labels(windows: Windows, least_pps: float, is_carpet: bool) -> NDArray[np.int8]:
    samples, features = windows.state.samples, windows.features
    is_present = has_sample(features)[:, 1:]
    is_tagged = (samples["flow"]["tag"][windows.indexes] > 0) & is_present
    labels = np.full(features.shape[:2], UNLABELLED, np.int8)
    labels[:, 0] = 0
    labels[:, 1:][is_present] = is_tagged[is_present]
    labels[_is_all_openings(features) & ~is_tagged.any(axis=1)] = UNLABELLED
    if not is_tagged.any():
        return labels
    kind = samples["traffic_class"][windows.indexes, :_FRESH]
    alike = (kind[:, :, None] == kind[:, None, :]) & is_present[:, None, :_FRESH]
    kind_pps = np.expm1(4 * features[:, 1 : 1 + _FRESH, COLUMN["kind_pps"]])
    pps = (is_tagged[:, :_FRESH] * kind_pps / np.maximum(alike.sum(axis=2), 1)).sum(axis=1)
    is_prefix = features[:, 0, COLUMN["subnet"]] > 0
    # One exported record can be a whole flood.
    needed = np.where(features[:, 0, COLUMN["merged"]] > 0, 1, _MIN_TAGGED)
    is_clear = (is_tagged[:, :_FRESH].sum(axis=1) >= needed) & (pps >= least_pps)
    labels[is_tagged.any(axis=1), 0] = UNLABELLED
    labels[is_clear, 0] = 1
    if not is_carpet:  # the first packets to a victim reach its prefix too
        labels[is_prefix & is_tagged.any(axis=1)] = UNLABELLED
        labels[is_prefix, 0] = 0
    return labels


def _is_all_openings(features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """In its first round trip, a crowd that comes all at once is no different from a SYN flood.

    Nor are the answers to a client that calls a crowd all at once, from a SYN-ACK flood.
    """

    def of(name: str) -> NDArray[np.float32]:
        return features[:, 1 : 1 + tuning.BY_PACKET, COLUMN[name]]

    is_opening = (of("syn") > of("ack_in") + of("target_began") + of("merged")) & (
        of("same_source") < 0.3
    )
    is_fast = (np.expm1(4 * of("kind_pps")) > _FLOOD_PPS) & (of("subnet") == 0)
    return np.asarray((is_opening & is_fast).mean(axis=1) > 0.6)
