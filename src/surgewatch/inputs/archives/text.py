"""An archive in CSV or JSON, as columns of text."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from surgewatch.core.errors import InputError
from surgewatch.inputs.sources import Source
from surgewatch.inputs.tables.csv_batches import CHUNK_BYTES, MAX_ROW_BYTES, whole_rows
from surgewatch.inputs.tables.header import HEAD_BYTES, CsvHeader, NotATableError, find_csv_header

_JSON = re.compile(rb"(\xef\xbb\xbf)?[\s\[]*(\{[^}]*|No match)")
_BETWEEN_OBJECTS = re.compile(rb"\}[\s,\[\]]*\{")
_OBJECT = re.compile(rb"\{[^{}]*\}?")
_ZEEK_HEADER = "#fields"


@dataclass(frozen=True)
class TextFormat:
    writer: str
    spellings: dict[str, str]
    """For each column, its names in lower case with spaces between them. The first found counts."""
    needed: tuple[str, ...]

    def fits(self, head: bytes) -> bool:
        if found := _JSON.match(head):
            keys = re.findall(r'"([^"]*)"\s*:', found[2].decode(errors="replace"))
            # A record leaves out what it does not know.
            return len(self._positions(keys).keys() & self.needed) >= len(self.needed) - 1
        # Most other files are told without a search of each line.
        words = set(re.findall(r"[\w.]+", head.decode(errors="replace").lower()))
        if not self._is_header(list(words)):
            return False
        try:
            return bool(find_csv_header(head, "", self._is_header))
        except NotATableError:
            return False

    def lack_in(self, head: bytes) -> str | None:
        """What is wrong with a CSV file that is one column short of this format."""

        def missing(names: Sequence[str]) -> list[str]:
            found = self._positions(names)
            return [column for column in self.needed if column not in found]

        try:
            header = find_csv_header(head, "", lambda names: len(missing(names)) == 1)
        except NotATableError:
            return None
        spellings = " or ".join(self.spellings[missing(header.names)[0]].split())
        return f"it looks like {self.writer}'s output, but lacks the column {spellings}"

    def batches(self, source: Source) -> Iterator[pl.DataFrame]:
        """A column that the file lacks is null."""
        head = bytes(source.read(HEAD_BYTES))
        try:
            if _JSON.match(head):
                yield from self._json_batches(source, head)
            else:
                header = find_csv_header(head, source.name, self._is_header)
                yield from self._csv_batches(source, head, header)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).splitlines()[0][:200]
            raise InputError(f"{source.name}: not as {self.writer} writes it ({cause})") from None

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        names = [name.strip().lower() for name in names]
        if names[:1] == [_ZEEK_HEADER]:
            del names[0]
        return {
            column: names.index(name)
            for column, spellings in self.spellings.items()
            for name in reversed(spellings.split())
            if name in names
        }

    def _is_header(self, names: Sequence[str]) -> bool:
        return len(names) >= len(self.needed) and self._positions(names).keys() >= set(self.needed)

    def _csv_batches(
        self, source: Source, head: bytes, header: CsvHeader
    ) -> Iterator[pl.DataFrame]:
        positions = self._positions(header.names)
        # Zeek quotes nothing, unless a spreadsheet has saved its log again.
        is_zeek = header.names[0] == _ZEEK_HEADER and header.separator == "\t"
        is_zeek &= b'\n"' not in head
        for chunk in whole_rows(source, head[header.size :], header, has_quotes=not is_zeek):
            frame = pl.read_csv(
                chunk,
                has_header=False,
                schema={str(at): pl.String for at in range(max(positions.values()) + 2)},
                separator=header.separator,
                quote_char=None if is_zeek else '"',
                eol_char=header.line_end.decode(),
                encoding="utf8-lossy",
                missing_columns="insert",
                extra_columns="ignore",
                truncate_ragged_lines=True,
                raise_if_empty=False,
            )
            yield self._records_among(frame, positions, source.name).select(
                (pl.nth(positions[name]).str.strip_chars() if name in positions else pl.lit(None))
                .cast(pl.String)
                .alias(name)
                for name in self.spellings
            )

    def _records_among(
        self, lines: pl.DataFrame, positions: dict[str, int], name: str
    ) -> pl.DataFrame:
        """Without comments, and without the headers of files that were joined to this one."""
        starts = self.spellings["start"].split()
        is_header = pl.nth(positions["start"]).str.strip_chars().str.to_lowercase().is_in(starts)
        is_header = is_header.fill_null(False) | pl.first().eq_missing(_ZEEK_HEADER)
        for cells in lines.filter(is_header).unique().fill_null("").head(100).iter_rows():
            if not self._positions(cells).items() >= positions.items():
                raise InputError(f"{name}: a table with other columns starts within it")
        return lines.filter(~is_header & ~pl.first().str.starts_with("#").fill_null(False))

    def _json_batches(self, source: Source, text: bytes) -> Iterator[pl.DataFrame]:
        while True:
            block = source.read(CHUNK_BYTES)
            text += block
            if end := text.rfind(b"}") + 1:
                yield self._json_table(text[text.find(b"{") : end]).select(
                    pl.coalesce(keys.split()).alias(name) for name, keys in self.spellings.items()
                )
            text = text[end:]
            if len(text) > MAX_ROW_BYTES:
                raise InputError(
                    f"{source.name}: a record is longer than {MAX_ROW_BYTES >> 20} MiB"
                )
            if not block:
                source.cut |= b"{" in text
                return

    def _json_table(self, text: bytes) -> pl.DataFrame:
        """A writer that was stopped leaves half a record, which should not cost all the others."""
        schema = {key: pl.String for keys in self.spellings.values() for key in keys.split()}
        try:
            return pl.read_json(b"[%b]" % _BETWEEN_OBJECTS.sub(b"},{", text), schema=schema)
        except pl.exceptions.PolarsError:
            unreadable = b'{"%b": "?"}' % self.spellings["start"].split()[0].encode()
            objects = (each if _is_json(each) else unreadable for each in _OBJECT.findall(text))
            return pl.read_json(b"[%b]" % b",".join(objects), schema=schema)


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
    except ValueError, RecursionError:
        return False
    return True
