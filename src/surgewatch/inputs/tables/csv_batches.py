"""CSV text to batches. Clean text takes one typed parse; only a faulty stretch is read as text."""

import mmap
import re
from collections.abc import Iterator, Mapping

import polars as pl

from surgewatch.core.errors import InputError
from surgewatch.inputs.sources import Source
from surgewatch.inputs.tables.header import (
    CsvHeader,
    uses_decimal_comma,
)
from surgewatch.inputs.tables.naming import Naming
from surgewatch.inputs.tables.notes import CUT_SHORT, LINE, TableNotes
from surgewatch.inputs.tables.text_numbers import to_numbers

CHUNK_BYTES = 8 << 20
MAX_ROW_BYTES = 1 << 20
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")
_QUOTED = re.compile(rb'"[^"\r\n]*"')
_SURPLUS = "surplus"
_TOO_WIDE = "more cells than the header"
_MOST_HEADER_SPELLINGS = 100


def csv_batches(
    source: Source, head: bytes, header: CsvHeader, notes: TableNotes, naming: Naming
) -> Iterator[pl.DataFrame]:
    body = head[header.size :]
    parser = _Parser(header, uses_decimal_comma(body, header, naming), notes, naming)
    for chunk in whole_rows(source, body, header):
        yield parser.parse(chunk)


def whole_rows(
    source: Source, start: bytes, header: CsvHeader, has_quotes: bool = True
) -> Iterator[bytes]:
    for chunk in _chunks(source, start, header.line_end, has_quotes):
        yield chunk.replace(b"\r\r\n", b"\n") if header.has_doubled_returns else chunk


def _chunks(source: Source, start: bytes, line_end: bytes, has_quotes: bool) -> Iterator[bytes]:
    # One buffer for all, as fresh memory of this size costs more than the reading.
    text = mmap.mmap(-1, max(len(start), MAX_ROW_BYTES) + CHUNK_BYTES, mmap.MAP_PRIVATE)
    view, rest = memoryview(text), start
    while added := source.fill(view[len(rest) :][:CHUNK_BYTES]):
        view[: len(rest)], size = rest, len(rest) + added
        end = text.rfind(line_end, 0, size) + 1
        if has_quotes and text.find(b'"', 0, end) >= 0 and text[:end].count(b'"') % 2:
            # The last line end lies inside a quoted cell: stop before that cell's row.
            end = text.rfind(line_end, 0, text.rfind(b'"', 0, end)) + 1
        if size - end > MAX_ROW_BYTES:
            raise InputError(
                f"{source.name}: a row is longer than {MAX_ROW_BYTES >> 20} MiB, "
                "or a quotation mark is never closed"
            )
        rest = text[end:size]
        if end:
            yield text[:end]
    if rest:
        is_cut_in_quotes = rest.count(b'"') % 2 and line_end not in rest[rest.rfind(b'"') :]
        yield rest + b'"' * (has_quotes and is_cut_in_quotes)


class _Parser:
    def __init__(
        self, header: CsvHeader, decimal_comma: bool, notes: TableNotes, naming: Naming
    ) -> None:
        self._header, self._naming = header, naming
        self._positions = naming.positions_of(header.names)
        known = {at: name for name, at in self._positions.items()}
        self._names = [known.get(at, f"other {at}") for at in range(len(header.names))]
        self._numbers = list(filter(naming.is_number, self._names))
        self._decimal_comma = decimal_comma
        self._notes = notes
        self._line = header.lines + 1

    def parse(self, chunk: bytes) -> pl.DataFrame:
        frame = self._typed(chunk)
        is_text = frame is None
        frame = self._as_text(chunk) if frame is None else frame
        lines = frame.height
        if b'"' in chunk or frame[self._names[-1]].has_nulls():
            frame, lines = self._checked_against_lines(frame, chunk)
        if is_text:
            frame = self._without_surplus(self._without_headers(frame))
            frame = to_numbers(frame, self._numbers, self._notes, decimal_comma=self._decimal_comma)
        self._line += lines
        return frame.select(LINE, *self._positions)

    def _read(self, chunk: bytes, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        return pl.read_csv(
            chunk,
            has_header=False,
            schema=schema,
            separator=self._header.separator,
            eol_char=self._header.line_end.decode(),
            encoding="utf8-lossy",
            missing_columns="insert",
            extra_columns="ignore" if _SURPLUS in schema else "raise",
            truncate_ragged_lines=_SURPLUS in schema,
        ).with_row_index(LINE, self._line)

    def _typed(self, chunk: bytes) -> pl.DataFrame | None:
        schema = {
            name: pl.Float32() if name in self._numbers else pl.String() for name in self._names
        }
        try:
            if not self._decimal_comma:
                return self._read(chunk, schema)
            if self._header.separator == ",":
                return None
            # Polars' decimal comma also takes points, and would misread '1.234' as a fraction.
            swapped = self._read(chunk.translate(_SWAPPED_MARKS), schema)
        except pl.exceptions.PolarsError:
            return None
        return swapped.with_columns(pl.col(pl.String).str.replace_many([".", ","], [",", "."]))

    def _as_text(self, chunk: bytes) -> pl.DataFrame:
        try:
            return self._read(chunk, dict.fromkeys([*self._names, _SURPLUS], pl.String()))
        except pl.exceptions.PolarsError as error:
            raise self._stray_quote(chunk) from error

    def _stray_quote(self, chunk: bytes) -> InputError:
        lines = chunk.split(self._header.line_end)
        first = next((at for at, text in enumerate(lines) if text.count(b'"') % 2), 0)
        return InputError(
            f"{self._notes.name}, line {self._line + first}: "
            "a quotation mark is out of place or never closed"
        )

    def _checked_against_lines(self, frame: pl.DataFrame, chunk: bytes) -> tuple[pl.DataFrame, int]:
        """Polars pads a row that lacks a cell, and lets two stray quotes swallow whole rows."""
        separator, end = self._header.separator.encode(), self._header.line_end
        bare = _QUOTED.sub(b"", chunk) if frame[self._names[-1]].has_nulls() else chunk
        cells = pl.Series([text.count(separator) + 1 for text in bare.removesuffix(end).split(end)])
        is_whole = cells >= len(self._names)
        if len(cells) != frame.height:
            if is_whole.sum() > frame.height:
                raise self._stray_quote(chunk)
        elif is_whole.sum() >= len(cells) / 2:  # or else this file omits its empty last cells
            lacks_some = ~is_whole & (cells > len(self._names) / 2)
            frame = self._notes.drop(frame, pl.lit(lacks_some), CUT_SHORT)
        return frame, len(cells)

    def _without_headers(self, frame: pl.DataFrame) -> pl.DataFrame:
        first = pl.col(self._numbers[0])
        worded = frame.filter(first.str.contains("[A-Za-z]{2}")).unique(
            self._names, keep="first", maintain_order=True
        )
        spellings = []
        for line, *cells in worded.head(_MOST_HEADER_SPELLINGS).fill_null("").iter_rows():
            if self._naming.is_header(cells):
                if self._naming.positions_of(cells) != self._positions:
                    raise InputError(
                        f"{self._notes.name}, line {line}: a table with other columns starts here"
                    )
                spellings.append(cells[self._positions[self._numbers[0]]])
        return (
            self._notes.drop(frame, first.is_in(spellings), "repeated header")
            if spellings
            else frame
        )

    def _without_surplus(self, frame: pl.DataFrame) -> pl.DataFrame:
        kept = self._notes.drop(frame, pl.col(_SURPLUS).str.strip_chars() != "", _TOO_WIDE)
        if frame.height - kept.height > max(frame.height / 2, 5):
            place = self._notes.first_seen[_TOO_WIDE]
            raise InputError(f"{self._notes.name}, {place} and most rows have {_TOO_WIDE}")
        return kept
