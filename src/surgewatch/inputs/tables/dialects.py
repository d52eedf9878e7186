"""Which meter wrote a table. Meters share column names but not meanings, so the values must tell.

Every dialect stays a candidate until rows contradict it. A table of plain UDP flows, for one, never
shows the order of its flag columns, and then the order does not matter either.
"""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from surgewatch.core.columns import DURATION, FLAG_COUNTS

DIALECTS = {
    "cic2019": "the meter of CIC-DDoS2019",
    "cic2017": "the meter of CIC-IDS2017 and CSE-CIC-IDS2018, with its flags in another order",
    "cicflowmeter4": "CICFlowMeter 4, which counts the flags of all packets",
    "corrected": "the meter of the corrected CIC-IDS2017, which counts no packet twice",
    "surgewatch": "surgewatch's own meter",
    "python": "the Python CICFlowMeter, which measures whole frames",
}
UNKNOWN = "unknown"
# Rounding in spreadsheets and the odd corrupt row must not rule out the true meter.
_TOLERATED_SHARE = 0.002
_ENOUGH_ROWS = 200_000


def _contradictions() -> list[tuple[pl.Expr, tuple[str, ...]]]:
    col = pl.col
    packets = col("Total Fwd Packets") + col("Total Backward Packets")
    payload = col("Total Length of Fwd Packets") + col("Total Length of Bwd Packets")
    # The Java meters add the first packet's payload to this column a second time.
    surplus = col("Average Packet Size") * packets - payload
    measurable = payload < 100 * col("Min Packet Length")
    first_twice = (surplus > 0.005 * payload) & (payload > 0)
    first_once = measurable & (surplus < 0.005 * payload)
    # Without frame headers, the smallest packet of a handshake has no length to speak of.
    no_headers = col("Fwd Packet Length Min") < 28
    in_seconds = (col("Flow Packets/s") * col(DURATION) / packets - 1).abs() < 0.05
    first_pushed = col("Fwd PSH Flags") > 0
    all_flags = pl.max_horizontal(FLAG_COUNTS) > 1
    java = ("cic2019", "cic2017", "cicflowmeter4")
    counts_all = ("cicflowmeter4", "corrected", "surgewatch")
    # Only our meter counts a flow's last burst, which without an idle gap is the whole flow.
    one_burst = (col(DURATION) > 0) & (col("Idle Max") == 0)
    instant = col(DURATION) == 0
    return [
        (first_twice, ("corrected", "surgewatch", "python")),
        (one_burst & (col("Active Max") == 0), ("surgewatch",)),
        (one_burst & (col("Active Max") > 0), (*java, "corrected")),
        (instant & (col("Flow Packets/s") == 0), (*java, "corrected")),
        (instant & (col("Flow Packets/s") != 0), ("surgewatch",)),
        (first_once, java),
        (no_headers, ("python",)),
        (in_seconds, (*java, "corrected", "surgewatch")),
        (all_flags, ("cic2019", "cic2017")),
        # The first packet's PSH shows under RST in one order, and under SYN in the other.
        (first_pushed != (col("RST Flag Count") > 0), ("cic2019",)),
        (col("PSH Flag Count") > 0, ("cic2019",)),
        (first_pushed != (col("SYN Flag Count") > 0), ("cic2017",)),
        (col("URG Flag Count") > col("ACK Flag Count"), ("cic2017",)),
        (first_pushed & (col("PSH Flag Count") == 0), counts_all),
        # A TCP flow of several packets, counted in full, has more than one flag.
        (
            (col("Init_Win_bytes_forward") > 0)
            & (pl.sum_horizontal(FLAG_COUNTS) < packets)
            & (packets > 1),
            ("cicflowmeter4", "corrected"),
        ),
    ]


class DialectEvidence:
    def __init__(self, columns: Iterable[str]) -> None:
        present = set(columns)
        tests = [test for test in _contradictions() if present >= set(test[0].meta.root_names())]
        self._counts = [
            pl.any_horizontal(pl.lit(False), *(rule for rule, out in tests if name in out))
            .sum()
            .alias(name)
            for name in DIALECTS
        ]
        self._against: Counter[str] = Counter()
        self._telling_rows = 0

    def add(self, frame: pl.DataFrame) -> None:
        if self._telling_rows < _ENOUGH_ROWS or len(self.candidates()) > 1:
            against = frame.lazy().select(self._counts).collect().row(0, named=True)
            self._against.update(against)
            self._telling_rows += max(against.values())

    def candidates(self) -> tuple[str, ...]:
        tolerated = _TOLERATED_SHARE * self._telling_rows
        return tuple(name for name in DIALECTS if self._against[name] <= tolerated) or (UNKNOWN,)


def meter_names(dialects: Iterable[str], joint: str = "or") -> str:
    return f" {joint} ".join(
        f"{name} ({DIALECTS.get(name, 'no known meter')})" for name in dialects
    )
