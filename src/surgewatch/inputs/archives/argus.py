"""What Argus's `ra` prints with a separator, often called binetflow."""

import socket
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from surgewatch.core.flow import FROM_INITIATOR
from surgewatch.inputs.archives.notes import NO_ADDRESSES, ArchiveNotes
from surgewatch.inputs.archives.records import observations_of
from surgewatch.inputs.archives.text import TextFormat
from surgewatch.inputs.archives.text_columns import (
    RowMaker,
    by_word,
    counter,
    tcp_flags,
    whole_number,
)
from surgewatch.inputs.observation import Observations
from surgewatch.inputs.sources import Source

# The titles that `ra` prints, and the names that select the fields, which data sets use as titles.
FORMAT = TextFormat(
    "Argus",
    {
        "start": "starttime stime",
        "end": "lasttime ltime",
        "seconds": "dur",
        "source": "srcaddr saddr",
        "destination": "dstaddr daddr",
        "source_port": "sport",
        "destination_port": "dport",
        "protocol": "proto",
        "arrow": "dir",
        "state": "state",
        "all_packets": "totpkts pkts",
        "all_bytes": "totbytes bytes",
        "packets": "srcpkts spkts",
        "bytes": "srcbytes sbytes",
        "reverse_packets": "dstpkts dpkts",
        "reverse_bytes": "dstbytes dbytes",
    },
    needed=("start", "source", "destination", "protocol"),
)
_NOT_IP = ["man", "arp", "rarp", "llc", "ipx/spx", "lldp", "stp", "isis", "loop", "decnet"]
_OVER_UDP = dict.fromkeys(("rtp", "rtcp", "udt"), "udp")
_WITH_PORTS = ["tcp", "udp", "6", "17"]
_MAC_ADDRESS = r"^(\w\w?:){5}\w\w?$"
_ICMP_TYPES = {"ECO": 8, "UR": 3, "SRC": 4, "RED": 5, "TXD": 11}
_FLAGS_OF_STATE = {"REQ": "S_", "ACC": "S_SA"}
_ETHERNET_HEADER = 14
_LEAST_IP_BYTES = 28
_SHORTEST_FRAME = 54
_LONGEST_FRAME = 1514


def read_argus(source: Source, notes: ArchiveNotes) -> Iterator[Observations]:
    maker = RowMaker(source.name, notes, is_by_start=True)
    for text in FORMAT.batches(source):
        text = text.filter(pl.any_horizontal(pl.all() != "")).with_columns(
            pl.col("protocol").str.to_lowercase().replace(_OVER_UDP),
            pl.col("state").str.to_uppercase(),
        )
        is_other = pl.col("protocol").is_in(_NOT_IP) | pl.col("source").str.contains(_MAC_ADDRESS)
        frame = text.filter(~is_other.fill_null(False))
        notes.skipped[NO_ADDRESSES] += text.height - frame.height
        frame = _with_counters(frame, notes).with_columns(
            _ports(frame["source_port"]), _ports(frame["destination_port"])
        )
        # With -Z b, the state of a TCP flow is the flags of each side, as in FSPA_FSPA.
        state = pl.col("state").replace(_FLAGS_OF_STATE)
        is_known = pl.col("arrow").str.contains(r"^[^?]*>$") & (pl.col("packets") > 0)
        frame = frame.with_columns(
            flags=by_word(state, lambda word: tcp_flags(word.str.extract("(.*)_"))),
            reverse_flags=by_word(state, lambda word: tcp_flags(word.str.extract("_(.*)"))),
            icmp_type=_icmp_type(),
            record_flags=FROM_INITIATOR * is_known,
            source_port=pl.when(pl.col("protocol").is_in(_WITH_PORTS))
            .then("source_port")
            .otherwise(0),
            destination_port=pl.col("destination_port") * pl.col("protocol").is_in(_WITH_PORTS),
        )
        yield observations_of(maker.rows(frame), notes)


def _with_counters(frame: pl.DataFrame, notes: ArchiveNotes) -> pl.DataFrame:
    """Of each direction, and without the Ethernet headers that Argus counts."""
    names = "packets", "bytes", "reverse_packets", "reverse_bytes", "all_packets", "all_bytes"
    frame = frame.with_columns(map(counter, names))
    packets, size, reverse_packets, reverse_size, all_packets, all_size = map(pl.col, names)
    frame = frame.with_columns(
        packets.fill_null(all_packets - reverse_packets), size.fill_null(all_size - reverse_size)
    ).with_columns(reverse_size.fill_null(all_size - size))
    if frame.select((packets.is_null() & (size > 0) & (reverse_size > 0)).any()).item():
        notes.say_once("Without the column SrcPkts, each direction's packets are estimated.")
    # Half each, as far as the bytes allow.
    least = pl.max_horizontal(
        -(-size // _LONGEST_FRAME), all_packets - reverse_size // _SHORTEST_FRAME
    )
    most = pl.min_horizontal(size // _SHORTEST_FRAME, all_packets + -reverse_size // _LONGEST_FRAME)
    half = (all_packets + 1) // 2
    share = pl.when(least <= most).then(half.clip(least, most)).otherwise(half)
    share = pl.when(size == 0).then(0).when(reverse_size == 0).then(all_packets).otherwise(share)
    frame = frame.with_columns(packets.fill_null(share))
    frame = frame.with_columns(reverse_packets.fill_null(all_packets - packets))
    return frame.with_columns(
        bytes=_ip_bytes(size, packets), reverse_bytes=_ip_bytes(reverse_size, reverse_packets)
    )


def _ip_bytes(size: pl.Expr, packets: pl.Expr) -> pl.Expr:
    inside = size - _ETHERNET_HEADER * packets
    return pl.when(inside >= _LEAST_IP_BYTES * packets).then(inside).otherwise(size)


def _ports(texts: pl.Series) -> pl.Series:
    """They may be decimal, hexadecimal, or the name of a service."""
    numbers = texts.to_frame().select(whole_number(texts.name)).to_series()
    words = texts.filter(numbers.is_null()).drop_nulls().unique().to_list()
    known = {word: _port(word) for word in words}
    return numbers.fill_null(texts.replace_strict(known, default=None, return_dtype=pl.Int64))


def _port(word: str) -> int | None:
    with suppress(OSError, ValueError):
        word = word.lower()
        return int(word, 16) & 0xFFFF if word.startswith("0x") else socket.getservbyname(word)
    return None


def _icmp_type() -> pl.Expr:
    """It is the low byte of the source port. Where that is left out, the state names it."""
    state = pl.col("state").str.replace("^UR.*", "UR").replace_strict(_ICMP_TYPES, default=0)
    is_icmp = pl.col("protocol").str.contains("icmp|^(1|58)$")
    return pl.coalesce(pl.col("source_port") % 256, state) * is_icmp
