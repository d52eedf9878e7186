"""Samples that an sFlow agent dropped, shared out among those that it sent.

Each flow sample bears its source's running counts: of samples sent, of packets that could have been
sampled (the pool), and of samples dropped. The last may instead be the whole agent's.
"""

import numpy as np

from surgewatch.core.hashing import mix
from surgewatch.core.jit import Records, helper, record, signed

SAMPLE_SOURCE = record(
    name=np.int64,
    sequence=np.int64,
    pool=np.int64,
    drops=np.int64,
    since_drop=np.int64,  # in samples
    owed_by_drops=np.float64,  # this and the next in samples; either may run ahead of the other
    owed_by_pool=np.float64,
    counts_by_source=np.bool_,  # of an agent's own entry
)
SampleSources = Records
MOST_SOURCES = 1 << 16
_WHOLE_AGENT = -1
_DISORDER = 256
_DROPPING_SAMPLES = 1024
"""For so long after a drop the pool is believed. Some agents keep it badly."""
_SPREAD_SAMPLES = 16
"""Counters rise in steps, and no single sample should stand for a whole step."""
_POOL_NOISE = 32
_MOST_OWED = 1 << 16


@helper
def missed_samples(
    sources: SampleSources, agent: int, source: int, counts: tuple[int, int, int], rate: float
) -> tuple[float, bool]:
    """How many dropped samples this one also stands for, and whether the drops have just risen."""
    sequence, pool, drops = counts
    whole = sources[_place(sources, agent, _WHOLE_AGENT)[0]]
    place, is_known = _place(sources, agent, source)
    own = sources[place]
    sent = _rise(sequence, own.sequence)
    if is_known and -_DISORDER < sent < 0:
        return 0.0, False
    # One count for the whole agent never falls from one source's sample to another's.
    whole.counts_by_source |= is_known and drops >= own.drops and drops < whole.drops
    dropped = _rise(drops, own.drops if whole.counts_by_source else max(whole.drops, own.drops))
    pooled = _rise(pool, own.pool) / rate
    own.sequence, own.pool, own.drops, whole.drops = sequence, pool, drops, drops
    if not is_known or sent < 0:
        own.owed_by_drops, own.owed_by_pool, own.since_drop = 0, 0, _DROPPING_SAMPLES
        return 0.0, False
    sent = max(sent, 1)  # what was lost on the way to us is not the agent's doing
    own.since_drop = 0 if dropped > 0 else own.since_drop + 1
    if own.since_drop >= _DROPPING_SAMPLES:
        own.owed_by_drops = own.owed_by_pool = 0
        return 0.0, False
    own.owed_by_drops += min(max(dropped, 0) / sent, _MOST_OWED)
    own.owed_by_pool += min(max(pooled, 0) / sent, _MOST_OWED) - 1
    missed = max(own.owed_by_drops, own.owed_by_pool - _POOL_NOISE, 0) / _SPREAD_SAMPLES
    own.owed_by_drops -= missed
    own.owed_by_pool -= missed
    return missed, dropped > 0


@helper
def _rise(count: int, earlier: int) -> int:
    return (count - earlier + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


@helper
def _place(sources: SampleSources, agent: int, source: int) -> tuple[int, bool]:
    name = signed(mix(mix(np.uint64(agent)) + np.uint64(source + 2)))
    # Agents have the odd places, so that none of their sources takes theirs.
    place = name & len(sources) - 2 | (source == _WHOLE_AGENT)
    entry = sources[place]
    is_known = entry.name == name
    if not is_known:
        entry.name, entry.drops, entry.counts_by_source = name, 0, False
    return place, is_known
