"""CSV text to batches. Clean text takes one typed parse; only a faulty stretch is read as text."""

from collections.abc import Iterator, Mapping

import polars as pl

from surgewatch.columns import NUMBERS
from surgewatch.errors import InputError
from surgewatch.files import Source
from surgewatch.tables.header import CsvHeader, positions_of, uses_decimal_comma
from surgewatch.tables.notes import LINE, TableNotes
from surgewatch.tables.text_numbers import to_numbers

CHUNK_BYTES = 8 << 20
MAX_ROW_BYTES = 1 << 20
_SURPLUS = "surplus"
_TOO_WIDE = "more cells than the header"


def csv_batches(
    source: Source, head: bytes, header: CsvHeader, notes: TableNotes
) -> Iterator[pl.DataFrame]:
    positions = positions_of(header.names)
    known = {at: name for name, at in positions.items()}
    names = [known.get(at, f"other {at}") for at in range(len(header.names))]
    body = head[header.size :]
    parser = _Parser(header, names, uses_decimal_comma(body, header), notes)
    line = header.lines + 1
    for chunk in _whole_rows(source, body, header.line_end):
        try:
            frame = parser.typed(chunk, line)
        except pl.exceptions.PolarsError:
            frame = None
        if frame is None:
            frame, lines = parser.lenient(chunk, line), chunk.count(header.line_end)
        else:
            lines = frame.height
        line += lines
        yield frame.select(LINE, *positions)


def _whole_rows(source: Source, start: bytes, line_end: bytes) -> Iterator[bytes]:
    rest = start
    while block := source.read(CHUNK_BYTES):
        text = rest + block
        end = text.rfind(line_end) + 1
        if b'"' in text and text.count(b'"', 0, end) % 2:
            # The last line end lies inside a quoted cell: stop before that cell's row.
            end = text.rfind(line_end, 0, text.rfind(b'"', 0, end)) + 1
        if len(text) - end > MAX_ROW_BYTES:
            raise InputError(
                f"{source.name}: a row is longer than {MAX_ROW_BYTES >> 20} MiB, "
                "or a quotation mark is never closed"
            )
        rest = text[end:]
        if end:
            yield text[:end]
    if rest:
        yield rest


class _Parser:
    def __init__(
        self, header: CsvHeader, names: list[str], decimal_comma: bool, notes: TableNotes
    ) -> None:
        self._header = header
        self._names = names
        self._numbers = [name for name in names if name in NUMBERS]
        self._decimal_comma = decimal_comma
        self._notes = notes

    def _read(self, chunk: bytes, line: int, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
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
        ).with_row_index(LINE, line)

    def typed(self, chunk: bytes, line: int) -> pl.DataFrame | None:
        # Polars' decimal comma also takes points, and would misread '1.234' as a fraction.
        if self._decimal_comma:
            return None
        schema = {name: pl.Float32() if name in NUMBERS else pl.String() for name in self._names}
        return self._read(chunk, line, schema)

    def lenient(self, chunk: bytes, line: int) -> pl.DataFrame:
        try:
            frame = self._read(chunk, line, dict.fromkeys([*self._names, _SURPLUS], pl.String()))
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{self._notes.name}, line {line + self._first_bad_quote(chunk)}: "
                "a quotation mark is out of place or never closed"
            ) from error
        column = self._numbers[0]
        spelling = self._header.names[self._names.index(column)]
        repeated = pl.col(column).str.strip_chars().str.to_lowercase() == spelling.lower()
        frame = self._notes.drop(frame, repeated, "repeated header")
        surplus = pl.col(_SURPLUS).str.strip_chars() != ""
        rows = frame.height
        frame = self._notes.drop(frame, surplus, _TOO_WIDE)
        if rows - frame.height > max(rows / 2, 5):
            place = self._notes.first_seen[_TOO_WIDE]
            raise InputError(f"{self._notes.name}, {place} and most rows have {_TOO_WIDE}")
        return to_numbers(frame, self._numbers, self._notes, decimal_comma=self._decimal_comma)

    def _first_bad_quote(self, chunk: bytes) -> int:
        lines = chunk.split(self._header.line_end)
        return next((at for at, text in enumerate(lines) if text.count(b'"') % 2), 0)
