"""Small inputs of our own."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from surgewatch.core.columns import FLAG_COUNTS, MEASUREMENTS
from surgewatch.inputs.tables.reader import Tables

QUICK = {"width": 16, "feed_forward": 16, "layers": 1, "epochs": 2, "steps_per_epoch": 40}


def flow_table(rows, seed=0):
    """Runs of 20 benign and 20 attack rows. Attack rows hold far smaller values."""
    rng = np.random.default_rng(seed)
    attack = np.arange(rows) // 20 % 2 == 1
    start = datetime(2027, 1, 14, 13)
    frame = pl.DataFrame(
        {
            "Source IP": [f"198.51.100.{at % 250}" for at in range(rows)],
            "Source Port": rng.integers(1024, 65536, rows),
            "Destination IP": "203.0.113.7",
            "Destination Port": 443,
            "Protocol": 6,
            "Timestamp": [str(start + timedelta(seconds=at + 0.25)) for at in range(rows)],
            **{
                name: (rng.uniform(1, 3, rows) * np.where(attack, 10, 5000)).round(2)
                for name in MEASUREMENTS
            },
            "Label": np.where(attack, "Syn", "BENIGN"),
        }
    )
    return frame.with_columns(pl.lit(0).alias(name) for name in FLAG_COUNTS)


def read(*paths, required=()):
    tables = Tables(paths, required)
    frames = [frame for table in tables for frame in table.batches]
    return pl.concat(frames, how="diagonal"), tables.reading


RELEASED = Path(__file__).parent / "fixtures" / "release-0.1.0"
