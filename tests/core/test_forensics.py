"""The sketches against exact counts, however the records are divided."""

from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import pytest

from surgewatch.core.forensics import LOGGED, Forensics
from surgewatch.core.hashing import new_key
from surgewatch.core.heavy_hitters import Ranking
from surgewatch.core.packet import UDP
from surgewatch.core.timeline import BYTES, PACKETS


def in_parts(records, parts, seed=0):
    each = np.array_split(records, parts)
    return reduce(add, (Forensics.of(r, np.ones(len(r), np.float32), new_key(seed)) for r in each))


def records_from(sources):
    records = np.zeros(len(sources), LOGGED)
    records["source_high"], records["source_low"] = 1 << 61, sources
    records["packets"] = records["sampling_rate"] = 1
    records["protocol"], records["end_ns"] = UDP, 10**18
    return records


@pytest.mark.parametrize("parts", [1, 60])
@pytest.mark.parametrize("distinct", [1, 16_000, 300_000])
def test_distinct_sources(distinct, parts):
    kept, *_, stands_for = in_parts(
        records_from(np.arange(600_000) % distinct), parts
    ).sources.counts()
    assert kept * stands_for == pytest.approx(distinct, rel=0.03 * (distinct > 16_000))


@pytest.mark.parametrize("parts", [1, 60])
def test_heavy_sources_outlast_forged_ones_that_came_first(parts):
    rng = np.random.default_rng(0)
    sources = np.append(rng.integers(1 << 40, size=300_000), rng.zipf(1.3, 100_000))
    top = in_parts(records_from(sources), parts).heavy_hitters.top(5)[Ranking.SOURCE]
    exact = Counter(sources.tolist()).most_common(5)
    assert [low for _, low, _ in top] == [source for source, _ in exact]
    for (*_, packets), (_, truth) in zip(top, exact, strict=True):
        assert truth - 400 <= packets <= truth


@pytest.mark.parametrize("seed", range(20))
def test_a_timeline_loses_nothing_and_stays_small(seed):
    rng = np.random.default_rng(seed)
    records, span = records_from(np.arange(200)), 10 ** rng.uniform(-3, 6)
    records["end_ns"] += rng.integers(int(span * 1e9), size=200)
    records["packets"] = rng.integers(1, 10 ** rng.integers(1, 7), 200)
    records["seconds"] = rng.uniform(0, span, 200) * rng.integers(2, size=200)
    records["ip_bytes"] = records["packets"] * 60
    timeline = in_parts(records, 7).timeline
    totals = timeline.steps[:, [PACKETS, BYTES]].sum(axis=0)
    assert totals == pytest.approx(records["packets"].sum(dtype=float) * np.array([1, 60]), 1e-5)
    assert len(timeline.steps) <= 4097
    assert len(timeline.points()) <= 240
