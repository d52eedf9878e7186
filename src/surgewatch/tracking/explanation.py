"""Why the model decided so."""

import numpy as np

from surgewatch.core.incident import BaselineComparison, Reason
from surgewatch.detection.classes import CLASS_NAMES
from surgewatch.detection.classifier import Classifier
from surgewatch.detection.features import COLUMN, CONTEXT_GROUPS, GROUPS, has_sample
from surgewatch.detection.windows import pps_of
from surgewatch.tracking.attribution import WindowVerdict

_EXPLAINING = {
    about: [COLUMN[name] for name in names.split()]
    for about, names in (GROUPS | CONTEXT_GROUPS).items()
    if about not in ("", "how it was observed")
}
_SHOWN = 4


def reasons_for(verdict: WindowVerdict, classifier: Classifier) -> list[Reason]:
    """Each group's Shapley value, estimated from a few fixed orders of making groups ordinary.

    A flood is strange in many ways at once, so no single group would change the verdict.
    """
    groups = list(_EXPLAINING.values())
    orders = [np.roll(range(len(groups)), turn)[::way] for turn in (0, 4, 8) for way in (1, -1)]
    window = verdict.features

    ordinary = np.where(has_sample(window)[:, None], classifier.ordinary, window)
    context = slice(COLUMN["span"], None)
    ordinary[0, context] = classifier.ordinary[context]
    steps = np.tile(window, (len(orders), len(groups) + 1, 1, 1))
    for path, order in zip(steps, orders, strict=True):
        for step, group in enumerate(order, start=1):
            path[step:, :, groups[group]] = ordinary[:, groups[group]]
    log_odds = classifier.log_odds(steps.reshape(-1, *window.shape))[:, 0].reshape(len(orders), -1)
    weights = np.bincount(np.ravel(orders), -np.diff(log_odds).ravel()) / len(orders)
    ranked = sorted(zip(weights.round(1).tolist(), _EXPLAINING, strict=True), reverse=True)
    return [Reason(about, weight) for weight, about in ranked[:_SHOWN] if weight > 0]


def against_normal(verdict: WindowVerdict) -> list[BaselineComparison]:
    comparisons = [
        BaselineComparison(
            name,
            round(pps_of(counters, verdict.span), 1),
            round(float(counters.normal_pps), 1) if verdict.has_history else None,
        )
        for name, counters in zip(CLASS_NAMES, verdict.counters.view(np.recarray), strict=True)
        if counters.packets
    ]
    return sorted(comparisons, key=lambda each: (each.normal_pps or 0) - each.pps)[:_SHOWN]
