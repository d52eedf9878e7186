"""The real captures that the traffic model is trained and validated on, with their labels."""

import csv
import logging
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import surgewatch
from benchmarks.common import DATA, LABELS, WORK
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.flow import FLOW
from surgewatch.core.packet import LATER_FRAGMENT, SYN, TCP, UDP
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import open_files
from surgewatch.inputs.summary import InputSummary
from surgewatch.inputs.tables.flow_records import flow_records
from surgewatch.inputs.tables.reader import Tables
from training.record import SERVER

# From the descriptions in labels.tsv.
_ATTACKERS = {
    "cic2019-syn-flood.pcap": "172.16.0.5",
    "cic2019-syn-flood-with-lan.pcap": "172.16.0.5",
    "syn-flood-one-source-a.pcap": "11.0.0.210",
    "syn-flood-one-source-b.pcap": "10.0.1.2",
}
_FRAGMENTED_DNS = "dns-amplification-fragmented.pcap"
_LAB_CLIENTS = "198.19.0.0/24"
RECORDED, CIC_TABLES, LAB = "loopback", "CIC tables", "lab"

for part in ("inputs", "api", "core", "detection"):
    logging.getLogger(f"surgewatch.{part}").setLevel(logging.ERROR)


def is_at(flows: np.ndarray, side: str, address: str) -> np.ndarray:
    return PrefixSet([address]).contain(flows[f"{side}_high"], flows[f"{side}_low"])


def records_in(path: Path) -> np.ndarray:
    batches = open_files([path], ReadOptions(time_zone="UTC"), InputSummary(1, None)).batches()
    return np.concatenate([np.empty(0, FLOW), *batches])


def labels(name: str) -> list[dict[str, str]]:
    with (LABELS / name).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _narrowed(chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """To one value, if most of the chosen have it."""
    distinct, counts = np.unique(values[chosen], return_counts=True)
    is_common = 2 * counts > chosen.sum()
    return chosen & np.isin(values, distinct[is_common]) if is_common.any() else chosen


@dataclass(frozen=True)
class Capture:
    path: Path
    network: str
    victim: str | None = None
    vectors: tuple[str, ...] = ()
    """Each of them is a fair name for the attack."""

    @cached_property
    def flows(self) -> np.ndarray:
        """Attack packets have the tag 1."""
        return self._tagged(records_in(self.path))

    def table_flows(self, dialect: str) -> list[np.ndarray]:
        """The capture as `detect` would get it from a flow table."""
        table = surgewatch.flows(self.path, dialect=dialect).collect()
        batches = flow_records(Tables(table, ()), None) if table.height else []
        return [self._tagged(flows) for flows in batches]

    def _tagged(self, flows: np.ndarray) -> np.ndarray:
        if self.victim:
            is_attack = is_at(flows, "destination", self.victim)
            if self.path.name in _ATTACKERS:
                is_attack &= is_at(flows, "source", _ATTACKERS[self.path.name])
            if self.path.name == _FRAGMENTED_DNS:
                to_ssh = (flows["source_port"] == 53) & (flows["destination_port"] == 22)
                is_attack &= (flows["protocol"] == UDP) & (
                    to_ssh | (flows["record_flags"] & LATER_FRAGMENT > 0)
                )
            if "field" in self.path.parts:
                is_attack &= ~is_at(flows, "source", _LAB_CLIENTS)
                for column in ("protocol", "source_low"):
                    is_attack = _narrowed(is_attack, flows[column])
            flows["tag"] = is_attack
        return flows

    def inbound(self, rank: int = 0) -> np.ndarray:
        """Which packets go to the victim, or else to the busiest address (or the next busiest)."""
        if self.victim:
            return is_at(self.flows, "destination", self.victim)
        addresses, counts = np.unique(self.flows["destination_low"], return_counts=True)
        busiest = addresses[np.argsort(-counts, kind="stable")][: rank + 1][-1:]
        return np.isin(self.flows["destination_low"], busiest)


def public_captures() -> list[Capture]:
    """Without those where either verdict is fair."""
    folder = DATA / "captures"
    attacks = [
        Capture(
            folder / "attack" / row["file"], row["network"], row["victim"], (row["main_vector"],)
        )
        for row in labels("captures/attack/labels.tsv")
        if row["alert"] == "must"
    ]
    benign = [Capture(path, path.parent.name) for path in sorted(folder.glob("benign/*/*"))]
    return attacks + benign


def field_captures() -> list[Capture]:
    """Recordings from the wild and from labs, without those where either verdict is fair."""
    folder = DATA / "field"
    captures = [
        Capture(
            folder / "attacks" / row["file"],
            row["network"],
            row["victim"].split("|")[0],
            tuple(row["vectors"].split("|")),
        )
        for row in labels("field/attacks/labels.tsv")
        if row["alert"] == "must"
    ]
    for row in labels("field/lab/labels.tsv"):
        path, label = folder / "lab" / row["file"], row["label"].split(",")[0]
        if label in ("benign", "scan"):
            captures.append(Capture(path, LAB))
        elif label != "either":
            captures.append(Capture(path, LAB, row["victim"], (label,)))
    others = sorted([*folder.glob("streams/*"), *folder.glob("scans/*")])
    return captures + [Capture(path, path.parent.name) for path in others]


def recorded_captures() -> list[Capture]:
    folder = WORK / "recordings"
    if not folder.exists():
        script, scratch = Path(__file__).with_name("record.py"), folder.with_suffix(".part")
        subprocess.run(["unshare", "--net", sys.executable, script, scratch], check=True)
        scratch.rename(folder)
    kinds = {path: path.name.split("-")[0] for path in sorted(folder.iterdir())}
    return [
        Capture(path, RECORDED) if kind == "benign" else Capture(path, RECORDED, SERVER, (kind,))
        for path, kind in kinds.items()
    ]


def table_records() -> Iterator[np.ndarray]:
    """The CIC lab's own tables. Only the attacker's UDP and bare SYNs are attack: the data set also
    labels its ordinary connections so."""
    tables = [(path, None) for path in sorted(DATA.glob("tables/cic-ddos2019/01-12/*"))]
    tables.append((DATA / "tables/other/ids2017-friday-head.csv", "%d/%m/%Y %H:%M"))
    for path, time_format in tables:
        flows = np.concatenate(list(flow_records(Tables(path, ()), time_format)))
        is_flood = (flows["protocol"] != TCP) | (flows["flags"] == SYN)
        flows["tag"] = (
            is_at(flows, "source", "172.16.0.5") & is_flood & ("NTP.head" not in path.name)
        )
        yield flows
