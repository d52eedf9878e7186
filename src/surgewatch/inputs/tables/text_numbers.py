"""Numbers that a person or a spreadsheet wrote as text."""

import polars as pl

from surgewatch.core.errors import InputError
from surgewatch.inputs.tables.notes import LINE, TableNotes

_MISSING = ["", "na", "n/a", "#n/a", "null", "none", "nil", "-", "--", "?", "<na>", "\\n"]
# By number: IANA's keyword, and other words that nfdump, Argus and spreadsheets have for it.
_PROTOCOL_WORDS = {
    0: "HOPOPT IP",
    1: "ICMP",
    2: "IGMP",
    3: "GGP",
    4: "IPV4 IPIP IPENCAP IPNIP",
    6: "TCP",
    8: "EGP",
    9: "IGP",
    17: "UDP",
    33: "DCCP",
    41: "IPV6",
    43: "IPV6-ROUTE RTE6",
    44: "IPV6-FRAG FRAG6",
    46: "RSVP",
    47: "GRE",
    50: "ESP",
    51: "AH",
    58: "IPV6-ICMP ICMP6 ICMPV6",
    59: "IPV6-NONXT NOHE6",
    60: "IPV6-OPTS OPTS6",
    88: "EIGRP",
    89: "OSPFIGP OSPF",
    97: "ETHERIP ETHIP",
    103: "PIM",
    108: "IPCOMP IPCMP",
    112: "VRRP",
    115: "L2TP",
    132: "SCTP",
    136: "UDPLITE UDP-L",
    137: "MPLS-IN-IP MPLS",
}
_PROTOCOLS = {word: str(at) for at, words in _PROTOCOL_WORDS.items() for word in words.split()}


def _parse(column: str, decimal_comma: bool) -> pl.Expr:
    text = (
        pl.col(column)
        .str.strip_chars()
        .str.strip_chars('"')
        .str.replace("\N{MINUS SIGN}", "-", literal=True)
    )
    group, mark = (".", ",") if decimal_comma else (",", ".")
    groups = f"[{group}'\N{RIGHT SINGLE QUOTATION MARK}\\s]"
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?$")
    plain = pl.when(grouped).then(text.str.replace_all(groups, "")).otherwise(text)
    if decimal_comma:
        plain = plain.str.replace(",", ".", literal=True)
    return plain.cast(pl.Float32, strict=False)


def protocol_number(protocol: pl.Expr) -> pl.Expr:
    text = protocol.str.strip_chars().str.to_uppercase()
    number = text.replace(_PROTOCOLS).cast(pl.Float32, strict=False)
    return number.cast(pl.Int32, strict=False)


def to_numbers(
    frame: pl.DataFrame, columns: list[str], notes: TableNotes, *, decimal_comma: bool = False
) -> pl.DataFrame:
    """Turn text columns into numbers. Unreadable cells become missing values, and are counted."""
    if decimal_comma:
        plain = [
            pl.when(~pl.col(name).str.contains(".", literal=True))
            .then(pl.col(name).str.replace(",", ".", literal=True))
            .alias(name)
            for name in columns
        ]
    else:
        plain = [pl.col(name) for name in columns]
    numbers = frame.select(text.cast(pl.Float32, strict=False) for text in plain)
    odd = [name for name in columns if numbers[name].null_count() > frame[name].null_count()]
    numbers = numbers.with_columns(frame.select(_parse(name, decimal_comma) for name in odd))

    # Titles, totals and remarks between the rows hold next to no numbers and are skipped later.
    every = numbers.with_columns(frame.select(pl.col(pl.Float32)))
    is_flow = every.select(pl.mean_horizontal(pl.all().is_not_null()) >= 0.5).to_series()
    any_unreadable = pl.repeat(False, frame.height, eager=True)
    for name in odd:
        blank = frame[name].str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)
        unreadable = numbers[name].is_null() & ~blank & is_flow
        if not unreadable.any():
            continue
        line, cell = frame.filter(unreadable).select(LINE, name).row(0)
        place = f"line {line}, column '{name}': {cell[:40]!r}"
        if unreadable.sum() > max(is_flow.sum() / 10, 5):
            raise InputError(f"{notes.name}, {place} is not a number, nor are many others there")
        notes.repair("text in place of a number", int((unreadable & ~any_unreadable).sum()), place)
        any_unreadable |= unreadable
    return frame.with_columns(numbers)
