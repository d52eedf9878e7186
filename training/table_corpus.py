"""What the bundled table model learns from, and the blocks of it that are held out as its test."""

import pickle
import zlib
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import DATA, WORK, in_parallel
from surgewatch.core.columns import LABEL, PROTOCOL
from surgewatch.core.packet import IPV4_MAPPED, PACKET
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import Rows, Stretch, load_rows
from surgewatch.research.encoding import KEY, selected, values_of
from surgewatch.research.metered import flow_keys, metered, simulated_stretches
from surgewatch.training.hyperparameters import FEATURES
from training.corpus import Capture, field_captures, public_captures
from training.python_meter import python_table

COLUMNS = (*FEATURES["default"], KEY)
DDOS2019, IDS2017, IDS2018 = "CIC-DDoS2019", "CIC-IDS2017", "CSE-CIC-IDS2018"
_PUBLISHED = (
    (DDOS2019, "cic2019", ["cic-ddos2019/01-12", "cic-ddos2019-cleaned/01-12"]),
    (IDS2017, "cic2017", ["other/ids2017-friday-*", "other/ids2017-ml-*"]),
    (IDS2017, "corrected", ["other/ids2017-corrected-*"]),
    (IDS2018, "cic2017", ["other/ids2018-*"]),
)
_RECORDED_FOR = {"doriguzzi": DDOS2019, "cic-ids2017": IDS2017}
"""These captures hold the packets of a data set, and are left out with it."""
_SCENARIOS, _SIMULATED_ROWS = 4000, 192
BLOCK_ROWS = 256
_MOST_PACKETS = 100_000
_HELD_OUT = 5
"""One block in so many."""


@dataclass(frozen=True)
class Published:
    data_set: str
    meter: str
    rows: Rows
    is_held_out: np.ndarray


@dataclass(frozen=True)
class Metered:
    """One capture's table."""

    source: str
    meter: str
    table: Stretch
    is_held_out: np.ndarray


@dataclass(frozen=True)
class Corpus:
    published: list[Published]
    metered: list[Metered]
    simulated: list[Stretch]

    def without(self, *sources: str) -> Corpus:
        return Corpus(
            [each for each in self.published if each.data_set not in sources],
            [each for each in self.metered if each.source not in sources],
            self.simulated,
        )


def load_corpus() -> Corpus:
    """It is kept under the benchmarks' folder, as it takes minutes to make."""
    kept = WORK / "tables.pickle"
    if not kept.exists():
        captures = [c for c in public_captures() + field_captures() if ".pcap" in c.path.name]
        corpus = Corpus(
            [_published(*each) for each in _PUBLISHED],
            [each for some in in_parallel(_tables_of, captures) for each in some],
            [each for some in in_parallel(_simulated, range(8)) for each in some],
        )
        kept.write_bytes(pickle.dumps(corpus))
    return pickle.loads(kept.read_bytes())


def _published(data_set: str, meter: str, patterns: list[str]) -> Published:
    """Each label's rows are cut into ten blocks, in the order of time or else of the file."""
    paths = [path for pattern in patterns for path in sorted((DATA / "tables").glob(pattern))]
    rows = load_rows(Tables(paths, [*FEATURES["default"], LABEL]), COLUMNS, Labels(), None)
    is_held_out = np.zeros(len(rows), bool)
    for code in np.unique(rows.label_codes):
        own = np.flatnonzero(rows.label_codes == code)
        is_held_out[own] = np.arange(len(own)) * 2 * _HELD_OUT // len(own) % _HELD_OUT == 2
    return Published(data_set, meter, rows, is_held_out)


def _tables_of(capture: Capture) -> list[Metered]:
    """Blocks of flows are held out of all meters' tables alike."""
    packets = np.concatenate([np.empty(0, PACKET), *Captures(capture.path)])[:_MOST_PACKETS]
    is_attack = capture.flows["tag"][:_MOST_PACKETS] > 0
    _, firsts, flows = np.unique(flow_keys(packets), return_index=True, return_inverse=True)
    blocks = firsts.argsort().argsort()[flows] // BLOCK_ROWS
    is_held_out = (blocks + zlib.crc32(capture.path.name.encode())) % _HELD_OUT == 0
    meters = {
        "surgewatch": partial(metered, columns=COLUMNS, cic2019=False),
        "surgewatch --dialect cic2019": partial(metered, columns=COLUMNS, cic2019=True),
    }
    if (path := python_table(capture.path)).stat().st_size:
        meters["python"] = partial(_python_rows, path)
    source = _RECORDED_FOR.get(capture.network, capture.network)
    return [
        Metered(source, name, meter(packets, is_attack), meter(packets, is_held_out).is_attack)
        for name, meter in meters.items()
    ]


def _python_rows(path: Path, packets: np.ndarray, is_attack: np.ndarray) -> Stretch:
    frame = pl.concat(batch for table in Tables(path, ()) for batch in table.batches)
    headers = np.zeros(frame.height, PACKET)
    for end in ("Source", "Destination"):
        headers[f"{end.lower()}_low"] = [
            IPV4_MAPPED | int(ip_address(a)) for a in frame[f"{end} IP"]
        ]
        headers[f"{end.lower()}_port"] = frame[f"{end} Port"].cast(pl.Int32)
    headers["protocol"] = frame[PROTOCOL].cast(pl.Int32)
    values = values_of(frame.select(selected(frame, COLUMNS)).cast(pl.Float32), COLUMNS)
    return Stretch(values, np.isin(flow_keys(headers), flow_keys(packets[is_attack])))


def _simulated(first: int) -> list[Stretch]:
    return list(simulated_stretches(0, range(first, _SCENARIOS, 8), COLUMNS, _SIMULATED_ROWS))
