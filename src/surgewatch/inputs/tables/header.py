"""Which column of a file is which."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from surgewatch.core.errors import InputError
from surgewatch.inputs.tables.naming import Naming

HEAD_BYTES = 1 << 16
_SEPARATORS = ",;\t|"
_LINE = re.compile(rb"[^\r\n]*(?:\r?\r?\n|\r)|[^\r\n]+")
_CAPTURE_MAGICS = (b"\xa1\xb2", b"\xd4\xc3\xb2\xa1", b"\x4d\x3c\xb2\xa1", b"\x0a\x0d\x0d\x0a")


class NotATableError(InputError):
    """The file is no flow table at all, as opposed to a faulty one."""


@dataclass(frozen=True)
class CsvHeader:
    names: list[str]
    separator: str
    line_end: bytes
    lines: int
    """Lines up to and including the header."""
    size: int
    """Bytes up to and including the header."""
    has_doubled_returns: bool
    """Lines end in CR CR LF, as Python's csv module writes them to a text file on Windows."""


def find_csv_header(
    head: bytes, name: str, is_header: Callable[[Sequence[str]], bool]
) -> CsvHeader:
    """The first line that names flow columns, whatever title stands above it."""
    if not head.strip():
        raise NotATableError(f"{name}: the file is empty")
    if head.startswith(_CAPTURE_MAGICS):
        raise NotATableError(f"{name}: this is a packet capture, not a flow table")
    size = 0
    for number, line in enumerate(_LINE.findall(head), start=1):
        size += len(line)
        text = line.decode("utf-8-sig", errors="replace").rstrip("\r\n")
        separator = max(_SEPARATORS, key=text.count)
        names = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        if "\0" not in text and is_header(names):
            line_end = b"\r" if line.endswith(b"\r") else b"\n"
            names = [cell.strip() for cell in names]
            return CsvHeader(names, separator, line_end, number, size, line.endswith(b"\r\r\n"))
    raise NotATableError(
        f"{name}: not a flow table: no line of its first {HEAD_BYTES // 1024} KiB names "
        "CICFlowMeter columns such as 'Flow Duration' (expected Parquet, or CSV in UTF-8). For "
        "another kind of table, name its features"
    )


def uses_decimal_comma(sample: bytes, header: CsvHeader, naming: Naming) -> bool:
    """Decided by numbers that can be read one way only; '1,234' is no evidence."""
    positions = [
        at for name, at in naming.positions_of(header.names).items() if naming.is_measured(name)
    ]
    text = io.StringIO(sample.decode(errors="replace"), newline="")
    cells = "\n".join(
        row[at].strip()
        for row in csv.reader(text, delimiter=header.separator)
        for at in positions
        if at < len(row)
    )

    def evidence(mark: str) -> int:
        decimal = rf"^-?(?:0{mark}\d+|\d{{4,}}{mark}\d+|[\d.,]+{mark}(?:\d\d?|\d{{4,}}))(?:E.*)?$"
        return len(re.findall(decimal, cells, re.MULTILINE | re.IGNORECASE))

    return evidence(",") > evidence(r"\.")
