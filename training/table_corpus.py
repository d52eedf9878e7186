"""What the bundled table model learns from, and the blocks of it that are held out as its test."""

import pickle
import zlib
from dataclasses import dataclass, replace
from ipaddress import ip_address

import numpy as np
import polars as pl

from benchmarks.common import DATA, WORK, in_parallel
from surgewatch.core.columns import DESTINATION_PORT, LABEL, SOURCE_IP, SOURCE_PORT
from surgewatch.core.packet import PACKET
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import Rows, Stretch, load_rows
from surgewatch.research.encoding import KEY, selected, values_of
from surgewatch.research.metered import metered, simulated_stretches
from surgewatch.training.hyperparameters import FEATURES
from training.corpus import Capture, field_captures, public_captures
from training.python_meter import python_table

COLUMNS = (*FEATURES["default"], KEY)
DDOS2019, IDS2017, IDS2018 = "CIC-DDoS2019", "CIC-IDS2017", "CSE-CIC-IDS2018"
SIMULATION = "simulation"
_PUBLISHED = (
    (DDOS2019, "cic2019", ["cic-ddos2019/01-12", "cic-ddos2019-cleaned/01-12"]),
    (IDS2017, "cic2017", ["other/ids2017-friday-*", "other/ids2017-ml-*"]),
    (IDS2017, "corrected", ["other/ids2017-corrected-*"]),
    (IDS2018, "cic2017", ["other/ids2018-*"]),
)
_RECORDED_FOR = {"doriguzzi": DDOS2019, "cic-ids2017": IDS2017}
"""These captures hold the packets of a data set, and are left out with it."""
_SCENARIOS, _SIMULATED_ROWS, _BLOCK_ROWS = 4000, 192, 256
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
    """One capture's table, in blocks."""

    source: str
    meter: str
    blocks: list[Stretch]
    held_out: list[Stretch]


@dataclass(frozen=True)
class Corpus:
    published: list[Published]
    metered: list[Metered]

    def without(self, *sources: str) -> Corpus:
        return Corpus(
            [each for each in self.published if each.data_set not in sources],
            [each for each in self.metered if each.source not in sources],
        )


def load_corpus() -> Corpus:
    """It is kept under the benchmarks' folder, as it takes minutes to make."""
    kept = WORK / "table-corpus.pickle"
    if not kept.exists():
        captures = [c for c in public_captures() + field_captures() if ".pcap" in c.path.name]
        tables = [each for some in in_parallel(_tables_of, captures) for each in some]
        tables += in_parallel(_simulated, range(8))
        kept.write_bytes(pickle.dumps(Corpus([_published(*each) for each in _PUBLISHED], tables)))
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
    packets = np.concatenate([np.empty(0, PACKET), *Captures(capture.path)])[:_MOST_PACKETS]
    is_attack = capture.flows["tag"][:_MOST_PACKETS] > 0
    tables = {
        "surgewatch": metered(packets, is_attack, COLUMNS, False),
        "surgewatch --dialect cic2019": metered(packets, is_attack, COLUMNS, True),
    }
    if python_table(capture.path).stat().st_size:
        tables["python"] = _python_rows(capture)
    source, first = (
        _RECORDED_FOR.get(capture.network, capture.network),
        zlib.crc32(capture.path.name.encode()),
    )
    found = []
    for meter, table in tables.items():
        found.append(Metered(source, meter, [], []))
        for number, at in enumerate(range(0, len(table.values), _BLOCK_ROWS), first):
            rows = np.s_[at : at + _BLOCK_ROWS]
            block = replace(table, values=table.values[rows], is_attack=table.is_attack[rows])
            (found[-1].blocks if number % _HELD_OUT else found[-1].held_out).append(block)
    return found


def _python_rows(capture: Capture) -> Stretch:
    tables = Tables(python_table(capture.path), ())
    frame = pl.concat(batch for table in tables for batch in table.batches)
    attack = capture.flows[capture.flows["tag"] > 0]
    attack["source_low"] &= 0xFFFFFFFF
    keys = set(attack[["source_low", "source_port", "destination_port"]].tolist())
    ends = frame.select(SOURCE_IP, SOURCE_PORT, DESTINATION_PORT).iter_rows()
    is_attack = [(int(ip_address(ip)), int(own), int(port)) in keys for ip, own, port in ends]
    values = values_of(frame.select(selected(frame, COLUMNS)).cast(pl.Float32), COLUMNS)
    return Stretch(values, np.array(is_attack))


def _simulated(first: int) -> Metered:
    stretches = simulated_stretches(0, range(first, _SCENARIOS, 8), COLUMNS, _SIMULATED_ROWS)
    return Metered(SIMULATION, "surgewatch", list(stretches), [])
