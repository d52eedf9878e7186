"""Why the model decided so."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.incident import Reason
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.feature_table import COLUMN, GROUPS, OBSERVATION, POSITION
from surgewatch.detection.features import has_sample

_COLUMNS_BY_REASON = {
    about: [COLUMN[feature.name] for feature in group]
    for about, group in GROUPS.items()
    if about not in (POSITION, OBSERVATION)
}
_OF_WINDOW = slice(COLUMN[GROUPS[OBSERVATION][0].name], None)
_SHOWN = 4


def reasons_for(window: NDArray[np.float32], classifier: Classifier) -> list[Reason]:
    """Each group's Shapley value, estimated from a few fixed orders of making groups ordinary.

    A flood is strange in many ways at once, so no single group would change the verdict.
    """
    groups = list(_COLUMNS_BY_REASON.values())
    orders = [np.roll(range(len(groups)), turn)[::way] for turn in (0, 4, 8) for way in (1, -1)]
    ordinary = np.where(has_sample(window)[:, None], classifier.ordinary, window)
    ordinary[0, _OF_WINDOW] = classifier.ordinary[_OF_WINDOW]
    steps = np.tile(window, (len(orders), len(groups) + 1, 1, 1))
    for path, order in zip(steps, orders, strict=True):
        for step, group in enumerate(order, start=1):
            path[step:, :, groups[group]] = ordinary[:, groups[group]]
    log_odds = classifier.log_odds(steps.reshape(-1, *window.shape))[:, 0].reshape(len(orders), -1)
    weights = np.bincount(np.ravel(orders), -np.diff(log_odds).ravel()) / len(orders)
    ranked = sorted(zip(weights.round(1).tolist(), _COLUMNS_BY_REASON, strict=True), reverse=True)
    return [Reason(about, weight) for weight, about in ranked[:_SHOWN] if weight > 0]
