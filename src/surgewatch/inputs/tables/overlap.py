"""Whether two inputs hold the same flows, from a bounded sample of each."""

import numpy as np
import polars as pl

from surgewatch.core.columns import DURATION, PORTS, TIMESTAMP

_SAMPLE_SIZE = 4096
_MIN_SHARE = 0.02
_TIMINGS = (DURATION, "Flow IAT Max", "Flow IAT Min", "Total Length of Fwd Packets")


class FlowSample:
    """The smallest fingerprints of a table, so that the samples of two tables pick alike."""

    def __init__(self) -> None:
        self.fingerprints = np.empty(0, np.uint64)

    def add(self, frame: pl.DataFrame) -> None:
        found = [self.fingerprints]
        # Flood rows repeat by nature. Only a time, or timings too rich for chance, mark one flow.
        identity = [TIMESTAMP, *PORTS, DURATION]
        if set(identity) <= set(frame.columns):
            found.append(frame.select(identity).drop_nulls().hash_rows().to_numpy())
        if set(_TIMINGS) <= set(frame.columns):
            rich = pl.col(DURATION) - pl.col("Flow IAT Max") > 1000
            found.append(frame.select(_TIMINGS).filter(rich).hash_rows().to_numpy())
        merged = np.concatenate(found)
        self.fingerprints = np.unique(merged[merged <= self.limit])[:_SAMPLE_SIZE]

    @property
    def limit(self) -> int:
        full = len(self.fingerprints) == _SAMPLE_SIZE
        return int(self.fingerprints[-1]) if full else np.iinfo(np.uint64).max


def overlapping_pairs(samples: list[FlowSample]) -> list[tuple[int, int]]:
    """Pairs of positions in `samples`: a table, and the first earlier one that shares its flows."""
    owners = pl.DataFrame(
        {
            "fingerprint": np.concatenate([sample.fingerprints for sample in samples]),
            "later": np.repeat(range(len(samples)), [len(s.fingerprints) for s in samples]),
        }
    ).with_columns(earlier=pl.col("later").min().over("fingerprint"))
    shared = owners.filter(pl.col("earlier") < pl.col("later")).group_by("earlier", "later").len()
    pairs = []
    for earlier, later, count in shared.sort("later", "earlier").iter_rows():
        pair = samples[earlier], samples[later]
        limit = min(sample.limit for sample in pair)
        comparable = min(np.count_nonzero(sample.fingerprints <= limit) for sample in pair)
        if count >= _MIN_SHARE * comparable:
            pairs.append((earlier, later))
    return pairs
