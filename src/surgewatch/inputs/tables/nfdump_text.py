"""What `nfdump -o csv`, `-o json` and `-o ndjson` print, as columns of text."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from surgewatch.core.errors import InputError
from surgewatch.inputs.sources import Source
from surgewatch.inputs.tables.csv_batches import CHUNK_BYTES, MAX_ROW_BYTES, whole_rows
from surgewatch.inputs.tables.header import HEAD_BYTES, CsvHeader, NotATableError, find_csv_header

# Each column's spellings, from nfdump 1.6 on: in CSV, then in JSON.
_SPELLINGS = {
    "start": ("ts firstseen", "first t_first t_event received"),
    "end": ("te lastseen", "last t_last"),
    "seconds": ("td duration", ""),
    "source": ("sa srcaddr", "src4_addr src6_addr"),
    "destination": ("da dstaddr", "dst4_addr dst6_addr"),
    "source_port": ("sp srcport", "src_port"),
    "destination_port": ("dp dstport", "dst_port"),
    "protocol": ("pr proto", "proto"),
    "flags": ("flg flags", "tcp_flags"),
    "icmp_type": ("", "icmp_type"),
    "packets": ("ipkt packets inpackets", "in_packets"),
    "bytes": ("ibyt bytes inbytes", "in_bytes"),
    "exporter": ("exid", "export_sysid"),
}
_NEEDED = ("start", "source", "destination", "protocol", "packets", "bytes")
_JSON = re.compile(rb'[\s\[]*(\{[^}]*"(export_sysid|in_packets)"|No match)')
_BETWEEN_OBJECTS = re.compile(rb"\}[\s,\[\]]*\{")


def is_nfdump(head: bytes) -> bool:
    try:
        return bool(_JSON.match(head) or find_csv_header(head, "", _is_header))
    except NotATableError:
        return False


def _positions(names: Sequence[str]) -> dict[str, int]:
    found = {name.strip().lower(): at for at, name in enumerate(names)}
    return {
        column: found[name]
        for column, (names, _) in _SPELLINGS.items()
        for name in names.split()
        if name in found
    }


def _is_header(names: Sequence[str]) -> bool:
    return _positions(names).keys() >= set(_NEEDED)


def text_batches(source: Source) -> Iterator[pl.DataFrame]:
    """A column that the file lacks is null."""
    head = bytes(source.read(HEAD_BYTES))
    try:
        if _JSON.match(head):
            yield from _json_batches(source, head)
        else:
            yield from _csv_batches(source, head, find_csv_header(head, source.name, _is_header))
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError(f"{source.name}: not as nfdump writes it ({cause})") from None


def _csv_batches(source: Source, head: bytes, header: CsvHeader) -> Iterator[pl.DataFrame]:
    positions = _positions(header.names)
    for chunk in whole_rows(source, head[header.size :], header.line_end):
        frame = pl.read_csv(
            chunk,
            has_header=False,
            schema={str(at): pl.String for at in range(max(positions.values()) + 1)},
            separator=header.separator,
            eol_char=header.line_end.decode(),
            encoding="utf8-lossy",
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
        yield frame.select(
            (pl.nth(positions[name]).str.strip_chars() if name in positions else pl.lit(None))
            .cast(pl.String)
            .alias(name)
            for name in _SPELLINGS
        )


def _json_batches(source: Source, text: bytes) -> Iterator[pl.DataFrame]:
    schema = {key: pl.String for _, keys in _SPELLINGS.values() for key in keys.split()}
    while True:
        end = text.rfind(b"}") + 1
        if end:
            objects = _BETWEEN_OBJECTS.sub(b"},{", text[text.find(b"{") : end])
            yield pl.read_json(b"[" + objects + b"]", schema=schema).select(
                pl.coalesce(*keys.split(), pl.lit(None, pl.String)).alias(name)
                for name, (_, keys) in _SPELLINGS.items()
            )
        if len(text) - end > MAX_ROW_BYTES:
            raise InputError(f"{source.name}: a record is longer than {MAX_ROW_BYTES >> 20} MiB")
        if not (block := source.read(CHUNK_BYTES)):
            source.cut |= b"{" in text[end:]
            return
        text = text[end:] + block
