"""Zeek's conn.log, as its own tab-separated text or as JSON."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_

import polars as pl

from surgewatch.core.flow import FROM_INITIATOR
from surgewatch.core.packet import ACK, FIN, PSH, RST, SYN
from surgewatch.inputs.archives.notes import ArchiveNotes
from surgewatch.inputs.archives.records import observations_of
from surgewatch.inputs.archives.text import TextFormat
from surgewatch.inputs.archives.text_columns import RowMaker, by_word, counter, whole_number
from surgewatch.inputs.observation import Observations
from surgewatch.inputs.sources import Source

FORMAT = TextFormat(
    "Zeek",
    {
        "start": "ts",
        "seconds": "duration",
        "source": "id.orig_h id_orig_h",
        "destination": "id.resp_h id_resp_h",
        "source_port": "id.orig_p id_orig_p",
        "destination_port": "id.resp_p id_resp_p",
        "protocol": "proto",
        "protocol_number": "ip_proto",
        "state": "conn_state",
        "history": "history",
        "packets": "orig_pkts",
        "bytes": "orig_ip_bytes",
        "reverse_packets": "resp_pkts",
        "reverse_bytes": "resp_ip_bytes",
    },
    needed=("start", "source", "destination", "protocol", "packets", "bytes", "reverse_packets"),
)
# The history has a letter for each kind of packet: a capital if the originator sent it.
_FLAGS = {"S": SYN, "H": SYN | ACK, "A": ACK, "D": PSH | ACK, "F": FIN | ACK, "R": RST}
_FLAGS |= {"I": FIN | RST, "Q": SYN | FIN}
_HISTORY_OF_STATE = {"S0": "S", "REJ": "Sr", "RSTOS0": "SR", "SH": "SF", "S1": "ShA"}
_HISTORY_OF_STATE |= {"SF": "ShAFf", "S2": "ShAF", "S3": "ShAf", "RSTO": "ShAR", "RSTR": "ShAr"}
_HISTORY_OF_STATE |= {"RSTRH": "hr", "SHR": "hf"}
_EMPTY_PACKET_BYTES = 40


def read_zeek(source: Source, notes: ArchiveNotes) -> Iterator[Observations]:
    maker = RowMaker(source.name, notes)
    of_state = pl.col("state").replace_strict(_HISTORY_OF_STATE, default="")
    history = pl.col("history")
    for text in FORMAT.batches(source):
        frame = text.filter(pl.any_horizontal(pl.all() != ""))
        frame = frame.with_columns(history.replace("-", None).fill_null(of_state)).with_columns(
            *map(whole_number, ("source_port", "destination_port")),
            *map(counter, ("packets", "bytes", "reverse_packets", "reverse_bytes")),
            end=pl.lit(None, pl.String),
            protocol=_protocol(),
            icmp_type=whole_number("source_port") * (_word() == "icmp"),
            flags=by_word(history, lambda word: _flags(word, str.upper)),
            reverse_flags=by_word(history, _reverse_flags),
            record_flags=FROM_INITIATOR * _has_begun(history),
        )
        frame = _with_bad_checksums(frame, "", history.str.count_matches("C"), notes)
        frame = _with_bad_checksums(frame, "reverse_", history.str.count_matches("c"), notes)
        yield observations_of(maker.rows(frame), notes)


def _with_bad_checksums(
    frame: pl.DataFrame, side: str, letters: pl.Expr, notes: ArchiveNotes
) -> pl.DataFrame:
    """Zeek does not count such packets, but adds a letter at the 1st, the 10th, the 100th."""
    packets, size = pl.col(f"{side}packets"), pl.col(f"{side}bytes")
    is_uncounted = (packets == 0) & (letters > 0)
    least = (
        pl.when(is_uncounted).then(pl.lit(10, pl.Int64) ** (letters.clip(1, 9) - 1)).otherwise(0)
    )
    reason = "only bad checksums one way, at the least number of packets that this means"
    notes.kept[reason] += frame.select(is_uncounted.sum()).item()
    return frame.with_columns(packets + least, size + _EMPTY_PACKET_BYTES * least)


def _word() -> pl.Expr:
    return pl.col("protocol").str.to_lowercase()


def _protocol() -> pl.Expr:
    """Zeek has words for three, and calls ICMPv6 "icmp" too."""
    is_icmpv6 = (_word() == "icmp") & pl.col("source").str.contains(":")
    word = pl.when(is_icmpv6).then(pl.lit("58")).otherwise("protocol")
    return pl.when(counter("protocol_number") < 256).then("protocol_number").otherwise(word)


def _flags(history: pl.Expr, case: Callable[[str], str]) -> pl.Expr:
    return reduce(
        or_,
        (bits * history.str.contains(case(each)).cast(pl.Int64) for each, bits in _FLAGS.items()),
    )


def _reverse_flags(history: pl.Expr) -> pl.Expr:
    """To a SYN, a reset comes with an ACK."""
    is_refusal = history.str.contains("S") & history.str.contains("r")
    return _flags(history, str.lower) | ACK * is_refusal.cast(pl.Int64)


def _has_begun(history: pl.Expr) -> pl.Expr:
    """Zeek also guesses, and makes the victim of a reflection the originator by its port."""
    spoke_first = (counter("packets") > 0) & ~history.str.contains("^", literal=True)
    return pl.when(_word() == "tcp").then(history.str.contains("S")).otherwise(spoke_first)
