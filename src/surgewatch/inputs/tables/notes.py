"""What the reader found in one table."""

import logging
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import counted, some_of
from surgewatch.inputs.tables.overlap import FlowSample

LINE = "line"
"""The column that says where a row stands in its file."""

CUT_SHORT = "cut short"

log = logging.getLogger(__name__)


@dataclass
class TableNotes:
    """Row counts by reason, and the meters that could have written the table."""

    name: str
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    first_seen: dict[str, str] = field(default_factory=dict)
    dialects: tuple[str, ...] = ()
    unused_columns: list[str] = field(default_factory=list)
    """Those that are neither CICFlowMeter's nor among the features."""
    is_cut: bool = False
    sample: FlowSample = field(default_factory=FlowSample, repr=False, compare=False)

    def skip(self, reason: str, count: int, place: str = "") -> None:
        self._add(self.skipped, reason, count, place)

    def repair(self, reason: str, count: int, place: str = "") -> None:
        self._add(self.repaired, reason, count, place)

    def skip_after_all(self, reason: str) -> None:
        """For a job that cannot use the rows that the reader kept in spite of this fault."""
        self.skip(reason, self.repaired.pop(reason, 0))

    def drop(self, frame: pl.DataFrame, faulty: pl.Expr, reason: str) -> pl.DataFrame:
        """The frame without its faulty rows, which are counted as skipped."""
        mask = frame.select(faulty.fill_null(False)).to_series()
        if not mask.any():
            return frame
        self.skip(reason, int(mask.sum()), f"line {frame[LINE].filter(mask)[0]}")
        return frame.filter(~mask)

    def _add(self, counts: Counter[str], reason: str, count: int, place: str) -> None:
        if count:
            counts[reason] += count
            if place:
                self.first_seen.setdefault(reason, place)


@dataclass
class Reading(Remarks):
    """The notes of every table of a job, and the remarks that its user should see."""

    tables: list[TableNotes] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables)

    @property
    def skipped(self) -> Counter[str]:
        return sum((table.skipped for table in self.tables), Counter())

    @property
    def repaired(self) -> Counter[str]:
        return sum((table.repaired for table in self.tables), Counter())

    @property
    def unused_columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.tables for name in each.unused_columns))

    def log_counts(self) -> None:
        source = self.tables[0].name if len(self.tables) == 1 else f"{len(self.tables)} tables"
        log.info("Read %s from %s.", counted(self.rows, "row"), source)
        if unused := [f"'{name}'" for name in self.unused_columns]:
            log.warning("These columns are not used: %s.", some_of(unused, 12))
        for reason, count in self.skipped.items():
            log.warning("Skipped %s: %s (%s).", counted(count, "row"), reason, self._first(reason))
        for reason, count in self.repaired.items():
            log.warning("Kept %s with %s (%s).", counted(count, "row"), reason, self._first(reason))

    def _first(self, reason: str) -> str:
        table = next(t for t in self.tables if reason in t.skipped or reason in t.repaired)
        return ", ".join(filter(None, [f"first in {table.name}", table.first_seen.get(reason)]))

    def as_dict(self) -> dict[str, object]:
        return {
            "rows": self.rows,
            "skipped": dict(self.skipped),
            "repaired": dict(self.repaired),
            "dialects": {table.name: list(table.dialects) for table in self.tables},
            "unused_columns": self.unused_columns,
            "remarks": self.remarks,
        }
