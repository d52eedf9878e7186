"""An incident's sources, ports and rates by traffic class, as users read them."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import is_ipv4, prefix_of, text_of
from surgewatch.core.forensics import Forensics
from surgewatch.core.heavy_hitters import IPV4_PREFIX_HOST_BITS, IPV6_PREFIX_HOST_BITS, Ranking
from surgewatch.core.incident import BaselineComparison, Share
from surgewatch.core.packet import TCP
from surgewatch.core.traffic_class import CLASS_TITLES
from surgewatch.core.units import NANOSECONDS
from surgewatch.tracking.peaks import Peak
from surgewatch.tracking.ranges import source_counts

_SHARES_SHOWN = 5
_COMPARISONS_SHOWN = 4


def sources_seen(forensics: Forensics) -> int:
    kept, _, _, stands_for = source_counts(forensics)
    return max(round(min(kept * stands_for, forensics.observed)), 1)


def rankings_of(forensics: Forensics) -> dict[Ranking, list[Share]]:
    return {
        ranking: [
            Share(_text_of(ranking, high, low), float(f"{packets / forensics.packets:.3g}"))
            for high, low, packets in top
        ]
        for ranking, top in forensics.heavy_hitters.top(_SHARES_SHOWN).items()
    }


def _text_of(ranking: Ranking, high: int, low: int) -> str:
    if ranking == Ranking.SOURCE:
        return text_of(prefix_of(high, low))
    if ranking == Ranking.SOURCE_PREFIX:
        has_ipv4 = is_ipv4(np.uint64(high), np.uint64(low))
        host_bits = IPV4_PREFIX_HOST_BITS if has_ipv4 else IPV6_PREFIX_HOST_BITS
        return text_of(prefix_of(high, low, host_bits))
    return f"{low}/{'tcp' if high == TCP else 'udp'}"


def against_baseline(
    forensics: Forensics, peak: Peak, baseline_pps: NDArray[np.float32] | None
) -> list[BaselineComparison]:
    """The largest traffic classes, each as a mean from its first packet to its last."""
    by_class, comparisons = forensics.by_class, []
    for traffic_class in np.argsort(-by_class["packets"])[:_COMPARISONS_SHOWN].tolist():
        totals = by_class[traffic_class]
        if totals["packets"]:
            seconds = (totals["last_ns"] - totals["first_ns"]) / NANOSECONDS
            if peak.seconds < tuning.PEAK_SECONDS:
                seconds = peak.seconds
            else:
                seconds = max(seconds, tuning.PEAK_SECONDS)
            normal = None if baseline_pps is None else round(float(baseline_pps[traffic_class]), 1)
            pps = round(float(totals["packets"] / seconds), 1)
            comparisons.append(BaselineComparison(CLASS_TITLES[traffic_class], pps, normal))
    return comparisons
