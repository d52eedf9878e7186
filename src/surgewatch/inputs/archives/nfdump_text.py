"""What `nfdump -o csv`, `-o json` and `-o ndjson` print."""

import re
from collections.abc import Iterator

import polars as pl

from surgewatch.inputs.archives.nfdump import nfdump_observations
from surgewatch.inputs.archives.notes import ArchiveNotes
from surgewatch.inputs.archives.records import SAMPLED, UNSAMPLED
from surgewatch.inputs.archives.text import TextFormat
from surgewatch.inputs.archives.text_columns import (
    RowMaker,
    by_word,
    number,
    optional_counter,
    tcp_flags,
    whole_number,
)
from surgewatch.inputs.observation import EGRESS, INGRESS, Observations
from surgewatch.inputs.sources import Source

# From nfdump 1.6 on: the names in JSON, in the older CSV and in the newer.
FORMAT = TextFormat(
    "nfdump",
    {
        "start": "first t_first t_event received ts firstseen",
        "end": "last t_last te lastseen",
        "event_time": "t_event received tr",
        "seconds": "td duration",
        "source": "src4_addr src6_addr sa srcaddr",
        "destination": "dst4_addr dst6_addr da dstaddr",
        "source_port": "src_port sp srcport",
        "destination_port": "dst_port dp dstport",
        "nat_source": "src4_xlt_ip src6_xlt_ip srcxip",
        "nat_source_port": "src_xlt_port srcxport",
        "nat_destination": "dst4_xlt_ip dst6_xlt_ip dstxip",
        "nat_destination_port": "dst_xlt_port dstxport",
        "protocol": "proto pr",
        "flags": "tcp_flags flg flags",
        "icmp_type": "icmp_type icmptype",
        "packets": "in_packets ipkt inpackets packets",
        "bytes": "in_bytes ibyt inbytes bytes",
        "reverse_packets": "out_packets opkt outpackets",
        "reverse_bytes": "out_bytes obyt outbytes",
        "router": "ip4_router ip6_router ra routerip",
        "exporter": "export_sysid exid exporterid",
        "ingress_interface": "input_snmp in input",
        "egress_interface": "output_snmp out output",
        "direction": "direction dir",
        "sampling": "sampled",
        "firewall_event": "event_id",
    },
    needed=("start", "source", "destination", "protocol", "packets", "bytes"),
)
_COUNTERS = "packets", "bytes", "reverse_packets", "reverse_bytes"
_NUMBERS = (
    *("source_port", "destination_port", "nat_source_port", "nat_destination_port"),
    *("exporter", "ingress_interface", "egress_interface", "firewall_event"),
)
_JSON = re.compile(rb'[\s\[]*(\{[^}]*"(export_sysid|in_packets)"|No match)')
_SUMMARY = r"(?i)^(summary|flows|no match.*|\d*)$"
_UNSET_TIME = "^(1970-01-01|1969-12-31)"
_EVENTS_LEFT_OUT = (
    "Some records have no end, as those of a firewall. CSV leaves out its events, so denied "
    "connections are missing and closed ones may count twice. Give the nfcapd files instead."
)
_DIRECTIONS = {"0": INGRESS, "I": INGRESS, "1": EGRESS, "E": EGRESS}


def is_nfdump_text(head: bytes) -> bool:
    return bool(_JSON.match(head)) or FORMAT.fits(head)


def read_nfdump_text(source: Source, notes: ArchiveNotes) -> Iterator[Observations]:
    maker = RowMaker(source.name, notes)
    start, is_event = pl.col("start"), pl.col("firewall_event").is_not_null()
    lacks_start = start.str.contains(_UNSET_TIME) | is_event & (start == pl.col("event_time"))
    for text in FORMAT.batches(source):
        if text.select((pl.col("end").str.contains(_UNSET_TIME) & ~is_event).any()).item():
            notes.say_once(_EVENTS_LEFT_OUT)
        is_summary = pl.col("start").fill_null("").str.contains(_SUMMARY)
        has_address = pl.col("destination").str.contains(r"\..*\.|:").fill_null(False)
        frame = text.filter(~is_summary | has_address).with_columns(
            *map(optional_counter, _COUNTERS),
            *map(whole_number, _NUMBERS),
            lacks_start=lacks_start.cast(pl.UInt8),
            has_reverse=pl.col("reverse_bytes").is_not_null().cast(pl.UInt8),
            start=_time("start"),
            end=_time("end"),
            flags=by_word(pl.col("flags"), _flags),
            icmp_type=_icmp_type(),
            direction=pl.col("direction").replace_strict(_DIRECTIONS, default=0),
            sampling=pl.col("sampling").replace_strict({"0": UNSAMPLED, "1": SAMPLED}, default=0),
        )
        yield nfdump_observations(maker.rows(frame), notes)


def _time(name: str) -> pl.Expr:
    """A firewall's event has a time of its own, and may lack the others."""
    is_unset = pl.col(name).str.contains(_UNSET_TIME)
    return pl.coalesce(pl.when(is_unset).then("event_time"), name)


def _flags(word: pl.Expr) -> pl.Expr:
    """As letters, or as a number in hexadecimal."""
    text = word.str.to_uppercase()
    hexadecimal = text.str.extract("^0X(..?)$").str.to_integer(base=16, strict=False)
    return pl.coalesce(hexadecimal, tcp_flags(text))


def _icmp_type() -> pl.Expr:
    """CSV has it in the port: as type times 256 plus code, or as type.code."""
    port = number("destination_port")
    in_port = pl.when(port >= 256).then(port // 256).otherwise(port.floor())
    is_icmp = pl.col("protocol").str.contains("(?i)icmp|^(1|58)$")
    return pl.coalesce(number("icmp_type"), in_port) * is_icmp
