"""Any flow table, as batches under the standard column names."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import polars as pl

from surgewatch.core.columns import DURATION, LABEL, MEASUREMENTS
from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths, find_files, total_size
from surgewatch.core.progress import Progress
from surgewatch.core.wording import some_of
from surgewatch.inputs.cluster import spread
from surgewatch.inputs.sources import Source, open_source
from surgewatch.inputs.tables.csv_batches import CHUNK_BYTES, csv_batches
from surgewatch.inputs.tables.dialects import DialectEvidence
from surgewatch.inputs.tables.frames import TableInputs, as_frame
from surgewatch.inputs.tables.header import (
    HEAD_BYTES,
    NotATableError,
    find_csv_header,
)
from surgewatch.inputs.tables.naming import Naming
from surgewatch.inputs.tables.notes import CUT_SHORT, LINE, Reading, TableNotes
from surgewatch.inputs.tables.overlap import overlapping_pairs
from surgewatch.inputs.tables.text_numbers import to_numbers

_IN_MEMORY = Path("the data frame")
NOT_FINITE = "a missing or infinite value"
NEGATIVE_DURATION = "a negative duration"
_PARQUET_MAGIC = b"PAR1"
_PARQUET_READ_ROWS = 1 << 17
_PARQUET_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class Table:
    """One input. Its batches hold ports and measurements as Float32, and can be read once."""

    notes: TableNotes
    spellings: dict[str, str]
    """Standard name to the file's own name, in file order."""
    batches: Iterator[pl.DataFrame]
    source: Source | None = None
    """Of text, which is read front to back."""


TableWork = Callable[[Iterable[Table]], Iterator[pl.DataFrame]]


class Tables:
    """The tables of a job. Headers are checked at once, so that a faulty last file fails early."""

    def __init__(
        self,
        inputs: TableInputs,
        required: Sequence[str],
        progress: Progress | None = None,
        label: str | None = None,
    ) -> None:
        """Those of the `required` columns that have no standard name are read as numbers."""
        self._naming = naming = Naming.of(required, None if label is None else str(label))
        self.reading = Reading()
        self.paths: list[Path] = []
        self.spellings: dict[str, str] = {}
        """The columns of all tables, each as the first table that has it spells it."""
        self.columns: dict[str, set[str]] = {}
        """Of each table, by its name."""
        self._required = required
        self._progress = progress
        self._open_tables: dict[Path, Table] = {}
        self._open_pipes = ExitStack()
        if (frame := as_frame(inputs)) is not None:
            table = _table_of(frame, TableNotes(str(_IN_MEMORY)), naming, is_file=False)
            self._add(_IN_MEMORY, table, is_open=True)
            return
        passed_over: list[NotATableError] = []
        for path, named in find_files(cast(Paths, inputs)):
            if path in self._open_tables:
                raise InputError(f"{path}: a pipe can be read only once")
            try:
                with ExitStack() as stack:
                    self._add(
                        path, stack.enter_context(_open_table(path, naming)), not path.is_file()
                    )
                    if not path.is_file():
                        self._open_pipes.push(stack.pop_all())
            except NotATableError as error:
                if named:
                    raise
                passed_over.append(error)
        if not self.paths:
            raise passed_over[0]
        for passed in passed_over:
            self.reading.remark(f"Passed over {passed}.")

    def _add(self, path: Path, table: Table, is_open: bool) -> None:
        wanted = {name: name for name in self._required} | {LABEL: self._naming.label or LABEL}
        if missing := [f"'{wanted[n]}'" for n in self._required if n not in table.spellings]:
            noun = "column" if len(missing) == 1 else "columns"
            raise InputError(f"{table.notes.name}: missing {noun} {some_of(missing, 12)}")
        if is_open:
            self._open_tables[path] = table
        self.paths.append(path)
        self.columns[table.notes.name] = set(table.spellings)
        self.spellings = table.spellings | self.spellings

    def __iter__(self) -> Iterator[Table]:
        done, total = 0, total_size(self.paths)
        with self._open_pipes:
            for path in self.paths:
                with ExitStack() as stack:
                    table = self._open_tables.get(path) or stack.enter_context(
                        _open_table(path, self._naming)
                    )
                    self.reading.tables.append(table.notes)
                    batches = _checked(table, self._naming, is_sampled=len(self.paths) > 1)
                    yield replace(table, batches=self._reported(batches, table.source, done, total))
                done += total_size([path])
        self._conclude()

    def through(self, work: TableWork, ray: str | None) -> Iterator[pl.DataFrame]:
        """What `work` makes of the tables, here or on the Ray cluster at that address."""
        if ray is None:
            yield from work(self)
            return
        done, total = 0, total_size(self.paths)
        for made in spread(
            ray, partial(_worked, work, self._naming, len(self.paths) > 1), self.paths
        ):
            if isinstance(made, pl.DataFrame):
                yield made
                continue
            done += total_size([self.paths[len(self.reading.tables)]])
            self.reading.tables.append(made)
            if self._progress:
                self._progress(done, total)
        self._conclude()

    def remark_on_other_measurements(self) -> None:
        """For a job whose features the user has named."""
        others = [
            name for name in self.spellings if name in MEASUREMENTS and name not in self._required
        ]
        if others:
            names = some_of([f"'{self.spellings[name]}'" for name in others], 12)
            self.reading.remark(f"These columns are not among the features: {names}.")

    def estimated_rows(self) -> int:
        """Of the inputs that are files."""
        return sum(_estimated_rows(path) for path in self.paths if path not in self._open_tables)

    def _conclude(self) -> None:
        for notes in self.reading.tables:
            if notes.is_cut:
                self.reading.remark(f"{notes.name} is cut short; its end is missing.")
        names = [notes.name for notes in self.reading.tables]
        samples = [notes.sample for notes in self.reading.tables]
        if pairs := [f"{names[a]} with {names[b]}" for a, b in overlapping_pairs(samples)]:
            self.reading.remark(
                f"Inputs overlap, so some flows count more than once: {some_of(pairs)}."
            )
        if not self.reading.rows:
            reasons = ", ".join(f"{n:,} skipped: {why}" for why, n in self.reading.skipped.items())
            raise InputError(f"{some_of(names)}: no flows below the header ({reasons or 'empty'})")

    def _reported(
        self, batches: Iterator[pl.DataFrame], source: Source | None, done: int, total: int
    ) -> Iterator[pl.DataFrame]:
        for frame in batches:
            if self._progress:
                self._progress(done + (source.position if source else 0), total)
            yield frame


def is_table(head: bytes) -> bool:
    try:
        return head.startswith(_PARQUET_MAGIC) or bool(
            find_csv_header(head, "", Naming().is_header)
        )
    except NotATableError:
        return False


def _worked(
    work: TableWork, naming: Naming, is_sampled: bool, path: Path
) -> Iterator[pl.DataFrame | TableNotes]:
    with _open_table(path, naming) as table:
        yield from work([replace(table, batches=_checked(table, naming, is_sampled))])
    yield table.notes


def _estimated_rows(path: Path) -> int:
    with open_source(path) as source:
        head = source.read(CHUNK_BYTES)
        if not head.startswith(_PARQUET_MAGIC):
            lines = max(head.count(b"\n"), head.count(b"\r"))
            return lines * total_size([path]) // max(source.position, 1)
        with _seekable(source, bytes(head)) as plain, _parquet_errors(source.name):
            return int(pl.scan_parquet(plain, glob=False).select(pl.len()).collect().item())


@contextmanager
def _open_table(path: Path, naming: Naming) -> Iterator[Table]:
    with open_source(path) as source, ExitStack() as stack:
        notes = TableNotes(source.name)
        head = bytes(source.read(HEAD_BYTES))
        if head.startswith(_PARQUET_MAGIC):
            scan = pl.scan_parquet(stack.enter_context(_seekable(source, head)), glob=False)
            yield _table_of(scan, notes, naming, is_file=True)
        else:
            header = find_csv_header(head, source.name, naming.is_header)
            batches = csv_batches(source, head, header, notes, naming)
            yield Table(notes, _spellings(header.names, naming, notes), batches, source)


def _table_of(scan: pl.LazyFrame, notes: TableNotes, naming: Naming, is_file: bool) -> Table:
    with _parquet_errors(notes.name) if is_file else nullcontext():
        names = scan.collect_schema().names()
    if not naming.is_header(names):
        raise NotATableError(
            f"{notes.name}: none of its columns are CICFlowMeter's, or among the features"
        )
    scan = scan.select(pl.nth(at).alias(name) for name, at in naming.positions_of(names).items())
    # A lazy frame may be costly, or give its rows in another order each time.
    batches = _parquet_batches(scan if is_file else scan.collect().lazy(), naming, notes)
    return Table(notes, _spellings(names, naming, notes), batches)


def _spellings(names: list[str], naming: Naming, notes: TableNotes) -> dict[str, str]:
    notes.unused_columns = naming.unknown_among(names)
    return {name: names[at].strip() for name, at in naming.positions_of(names).items()}


@contextmanager
def _seekable(source: Source, head: bytes) -> Iterator[Path]:
    """Parquet is read from its end, so a pipe or a compressed file goes through a scratch file."""
    if source.path.is_file() and not source.compressed:
        yield source.path.absolute()
        return
    with tempfile.NamedTemporaryFile() as scratch:
        scratch.write(head)
        while block := source.read(CHUNK_BYTES):
            scratch.write(block)
        scratch.flush()
        yield Path(scratch.name)


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name}: the Parquet file is damaged or cut short ({cause})") from error


def _parquet_batches(
    scan: pl.LazyFrame, naming: Naming, notes: TableNotes
) -> Iterator[pl.DataFrame]:
    scan = scan.with_columns(pl.selectors.duration().dt.total_microseconds())
    schema = scan.collect_schema()
    numeric = [name for name in schema if naming.is_number(name) and _is_numeric(schema[name])]
    as_text = [name for name in schema if naming.is_number(name) and name not in numeric]
    scan = scan.select(
        pl.col(name).cast(pl.Float32 if name in numeric else pl.String) for name in schema
    )
    with _parquet_errors(notes.name):
        # Polars' own batches read far ahead.
        for first in range(0, scan.select(pl.len()).collect().item(), _PARQUET_READ_ROWS):
            some = scan.slice(first, _PARQUET_READ_ROWS).collect().with_row_index(LINE, first + 1)
            for frame in some.iter_slices(_PARQUET_BATCH_ROWS):
                yield to_numbers(frame, as_text, notes) if as_text else frame


def _is_numeric(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind == pl.Boolean


def _checked(table: Table, naming: Naming, is_sampled: bool) -> Iterator[pl.DataFrame]:
    """The batches without rows that are no flows, with the remaining faults counted."""
    notes = table.notes
    measured = list(filter(naming.is_measured, table.spellings))
    # Only a meter's lines of text are known to be full. Elsewhere a gap is a missing value.
    may_be_cut = table.source is not None and not naming.own
    evidence = DialectEvidence(table.spellings)
    for frame in table.batches:
        if any(frame[name].has_nulls() for name in measured):
            frame = _drop_non_flows(frame, measured, notes, may_be_cut)
        if frame.is_empty():
            continue
        notes.rows += frame.height
        _count_faulty_values(frame, measured, notes)
        evidence.add(frame)
        notes.dialects = evidence.candidates()
        if is_sampled:
            notes.sample.add(frame)
        yield frame
    notes.is_cut = bool(table.source and table.source.cut)


def _drop_non_flows(
    frame: pl.DataFrame, measured: list[str], notes: TableNotes, may_be_cut: bool
) -> pl.DataFrame:
    with_gaps = [name for name in measured if frame[name].has_nulls()]
    absent = pl.sum_horizontal(pl.col(with_gaps).is_null())
    frame = notes.drop(frame, absent == len(measured), "empty, or a remark without numbers")
    if not may_be_cut:
        return frame
    tail = frame.columns[frame.columns.index(measured[-2:][0]) :]
    cut = pl.all_horizontal(pl.col(tail).is_null()) | (absent > len(measured) / 2)
    return notes.drop(frame, cut, CUT_SHORT)


def _count_faulty_values(frame: pl.DataFrame, measured: list[str], notes: TableNotes) -> None:
    # A sum is far cheaper than a test of every cell, and any infinity or NaN shows in it.
    suspect = [
        name for name in measured if frame[name].has_nulls() or not math.isfinite(frame[name].sum())
    ]
    faults = {}
    if suspect:
        finite = pl.all_horizontal(pl.col(suspect).is_finite().fill_null(False))
        faults[NOT_FINITE] = ~finite
    if DURATION in measured:
        faults[NEGATIVE_DURATION] = pl.col(DURATION) < 0
    for reason, faulty in faults.items():
        lines = frame.select(pl.col(LINE).filter(faulty)).to_series()
        if len(lines):
            notes.repair(reason, len(lines), f"line {lines[0]}")
