"""Ways to part rows into training and test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from surgewatch.inputs.tables.labels import Labels
from surgewatch.research.dataset import Rows, Split, split_rows

Protocol = Literal["paper", "time", "other", "leave-out"]

_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.1
_BLOCKS = 100
_GAP_SHARE = 0.1
_LEAST_LEFT_OUT = 50


@dataclass(frozen=True)
class Trial:
    protocol: Protocol
    case: str
    """The attack type that is left out."""
    seed: int
    split: Split


def trials(
    protocol: Protocol, rows: Rows, other: Rows | None, labels: Labels, seeds: Sequence[int]
) -> Iterator[Trial]:
    """Under "leave-out", the attack types take the place of the seeds."""
    if protocol == "leave-out":
        codes, counts = np.unique(rows.label_codes[rows.is_attack], return_counts=True)
        for code in codes[counts >= _LEAST_LEFT_OUT].tolist() if len(codes) > 1 else ():
            yield Trial(protocol, labels.names[code], seeds[0], _without(rows, code, seeds[0]))
        return
    for seed in seeds:
        if protocol == "paper":
            split = split_rows(rows, seed, _TEST_SHARE, _VALIDATION_SHARE)
        elif protocol == "time":
            split = _by_blocks(rows, seed)
        else:
            assert other is not None
            split = _with_validation(rows, other, seed)
        yield Trial(protocol, "", seed, split)


def _with_validation(training: Rows, test: Rows, seed: int) -> Split:
    parts = split_rows(training, seed, 0, _VALIDATION_SHARE)
    return Split(parts.training, parts.validation, test)


def _block_roles(rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are in test blocks, and which lie far enough from those to be trained on.

    Blocks are drawn by their share of benign rows, or a test might hold next to none.
    """
    blocks = np.arange(len(rows)) * min(_BLOCKS, len(rows)) // len(rows)
    rng, count = np.random.default_rng(seed), blocks[-1] + 1
    benign_share = np.bincount(blocks, ~rows.is_attack) / np.bincount(blocks)
    ranked, step = np.lexsort([rng.random(count), benign_share]), round(1 / _TEST_SHARE)
    chosen = [rng.choice(ranked[at : at + step]) for at in range(0, count, step)]
    is_test = np.isin(blocks, chosen)
    gap = max(round(_GAP_SHARE * len(rows) / count), 1)
    near = pl.Series(is_test).cast(pl.UInt8).rolling_max(2 * gap + 1, min_samples=1, center=True)
    return is_test, near.to_numpy() == 0


def _by_blocks(rows: Rows, seed: int) -> Split:
    is_test, is_training = _block_roles(rows, seed)
    return _with_validation(rows[is_training], rows[is_test], seed)


def _without(rows: Rows, code: int, seed: int) -> Split:
    """The test is that attack, and the benign rows of the test blocks."""
    is_test, is_training = _block_roles(rows, seed)
    is_left_out = rows.label_codes == code
    test = rows[is_left_out | is_test & ~rows.is_attack]
    return _with_validation(rows[is_training & ~is_left_out], test, seed)
