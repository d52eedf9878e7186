"""Rebuild the bundled table model: python -m training.table_model

It learns from CIC-DDoS2019 (01-12), and from our meter's tables of real and simulated traffic.
"""

import logging
import multiprocessing
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import DATA
from surgewatch.core.columns import LABEL
from surgewatch.core.model_file import BUNDLED
from surgewatch.core.packet import PACKET
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import Stretch, load_rows, split_rows
from surgewatch.research.encoding import KEY
from surgewatch.research.metered import metered, simulated_stretches
from surgewatch.training.hyperparameters import FEATURES, Hyperparameters, resolve
from training.corpus import Capture, public_captures

COLUMNS = (*FEATURES["default"], KEY)
SETTINGS = resolve(
    "default", Hyperparameters(width=48, feed_forward=96, epochs=24, input_noise=0.1)
)
_SCENARIOS, _SIMULATED_ROWS, _REAL_ROWS = 4000, 192, 256
_REAL_WEIGHT = 12
_CIC = DATA / "tables/cic-ddos2019/01-12", DATA / "tables/cic-ddos2019-cleaned/01-12"


def table_of(capture: Capture, cic2019: bool) -> Stretch:
    packets = np.concatenate([np.empty(0, PACKET), *Captures(capture.path)])
    return metered(packets, capture.flows["tag"] > 0, COLUMNS, cic2019)


def real_stretches() -> dict[str, list[Stretch]]:
    """By source network."""
    found = {}
    for capture in public_captures():
        for table in (table_of(capture, False), table_of(capture, True)):
            starts = np.arange(0, len(table.values), _REAL_ROWS)
            found.setdefault(capture.network, []).extend(
                Stretch(
                    table.values[at : at + _REAL_ROWS],
                    table.is_attack[at : at + _REAL_ROWS],
                    _REAL_WEIGHT,
                )
                for at in starts[:: len(starts) // 12 + 1]
            )
    return found


def _simulated(first: int, step: int) -> list[Stretch]:
    return list(simulated_stretches(0, range(first, _SCENARIOS, step), COLUMNS, _SIMULATED_ROWS))


def all_stretches() -> dict[str, list[Stretch]]:
    with multiprocessing.get_context("spawn").Pool() as pool:
        parts = pool.map(partial(_simulated, step=8), range(8))
    return {"simulation": [each for part in parts for each in part]} | real_stretches()


def train(stretches: dict[str, list[Stretch]], output: Path, **changes) -> None:
    from surgewatch.research.table_fitting import fit_table_model

    settings = SETTINGS | changes
    rows = load_rows(Tables(_CIC, [*FEATURES["default"], LABEL]), COLUMNS, Labels(), None)
    split = split_rows(rows, 0, 0, settings["validation_share"])
    model, _ = fit_table_model(
        split.training,
        split.validation,
        COLUMNS,
        settings,
        0,
        output.with_suffix(".checkpoint"),
        stretches=[each for some in stretches.values() for each in some],
        dialects=["cic2019", "surgewatch"],
        provenance={"sources": ["CIC-DDoS2019 01-12", *stretches]},
    )
    output.write_bytes(model.file.content)
    output.with_suffix(".checkpoint").unlink()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    train(all_stretches(), Path(sys.argv[1]) if sys.argv[1:] else BUNDLED / "table.onnx")
