"""The same traffic in every format, made once. Each function takes a number of packets or rows."""

import gzip
import shutil
import subprocess
from collections.abc import Callable
from compression import zstd
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

import surgewatch
from benchmarks.captures import capture
from benchmarks.common import WORK
from benchmarks.score_speed import tiled_table
from benchmarks.watch_load import Router
from tests.export_builders import netflow5, sflow
from tests.packet_builders import ethernet, ip, pcap, tcp, udp


def _made(name: str, make: Callable[[Path], object]) -> Path:
    path = WORK / name
    if not path.exists():
        make(scratch := WORK / f"unfinished-{name}")
        scratch.rename(path)
    return path


def packed(source: Path, kind: str) -> Path:
    def pack(path: Path) -> None:
        packer = gzip.open(path, "wb", 1) if kind == "gz" else zstd.open(path, "wb")  # noqa: SIM115
        with source.open("rb") as plain, packer:
            shutil.copyfileobj(plain, packer)

    return _made(f"{source.name}.{kind}", pack)


def pcapng(packets: int) -> Path:
    call = "editcap", "-F", "pcapng", capture("mixed", packets)
    return _made(f"mixed-{packets}.pcapng", lambda path: subprocess.run([*call, path], check=True))


def rotated(packets: int, each: int = 5000, kind: str = "mixed") -> Path:
    def split(folder: Path) -> None:
        folder.mkdir()
        call = "editcap", "-F", "pcap", "-c", str(each), capture(kind, packets), folder / "x.pcap"
        subprocess.run(call, check=True)

    return _made(f"rotated-{kind}-{packets}-{each}", split)


def parquet(rows: int) -> Path:
    table = pl.scan_csv(tiled_table(rows), infer_schema=False)
    numbers = table.collect_schema().names()[8:-3]
    typed = table.with_columns(pl.col(numbers).str.strip_chars().cast(float, strict=False))
    return _made(f"table-{rows}.parquet", typed.sink_parquet)


def semicolons(rows: int) -> Path:
    table = pl.scan_parquet(parquet(rows))
    return _made(
        f"semicolons-{rows}.csv",
        lambda path: table.sink_csv(path, separator=";", decimal_comma=True),
    )


def many_tables(rows: int, each: int = 5000) -> Path:
    def copy(folder: Path) -> None:
        folder.mkdir()
        for number in range(rows // each):
            shutil.copy(tiled_table(each), folder / f"{number}.csv")

    return _made(f"tables-{rows}-{each}", copy)


def exports(records: int, kind: str = "IPFIX", exporters: int = 1) -> Path:
    """At 500,000 records a second."""

    def write(path: Path) -> None:
        rng, times = np.random.default_rng(0), np.arange(0, records / 500_000, 0.006).tolist()
        hosts = [(f"100.{a}.{b}.1", f"203.0.{a}.{b}") for a, b in rng.integers(256, size=(3000, 2))]
        if kind == "IPFIX":
            router = Router()
            bursts = (router.datagrams(100, 1.8e9 + time) for time in times)
            bursts = [next(bursts)[:1] * exporters, *bursts]  # each announces its template
        elif kind == "sFlow":
            frames = [ethernet(ip(tcp(443, 50_000, "A", 1400), *ends)) for ends in hosts]
            bursts = cycle([[sflow(*frames[at : at + 8]) for at in range(0, 3000, 8)]])
        else:
            flows = [(server, 443, client, 50_000, 6, 27, 20, 20_000) for server, client in hosts]
            bursts = cycle([[netflow5(*flows[at : at + 30]) for at in range(0, 3000, 30)]])
        senders = cycle([f"10.0.{number >> 8}.{number & 255}" for number in range(exporters)])
        path.write_bytes(
            pcap(
                (time, ip(udp(50_000, 2055, datagram), next(senders)))
                for time, burst in zip(times, bursts, strict=False)
                for datagram in burst
            )
        )

    return _made(f"exports-{kind}-{exporters}-{records}.pcap".replace(" ", "-"), write)


def nfcapd(packets: int) -> Path:
    """Of the flood, in which each packet is a flow."""

    def write(folder: Path) -> None:
        folder.mkdir()
        call = "nfpcapd", "-r", capture("flood", packets), "-w", folder
        subprocess.run(call, check=True, capture_output=True)

    return _made(f"archive-{packets}", write)


def nfdump_text(packets: int, form: str) -> Path:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            subprocess.run(["nfdump", "-R", nfcapd(packets), "-o", form], stdout=file, check=True)

    return _made(f"nfdump-{packets}.{form}", write)


def ipfix_file(records: int) -> Path:
    def write(path: Path) -> None:
        router, times = Router(), np.arange(0, records / 500_000, 0.006).tolist()
        path.write_bytes(b"".join(b"".join(router.datagrams(100, 1.8e9 + each)) for each in times))

    return _made(f"records-{records}.ipfix", write)


def _records(count: int) -> pl.DataFrame:
    """Those of `exports`, with the columns that Zeek and Argus share."""
    return pl.concat(surgewatch.flows(exports(count), exports=True)).with_columns(
        pl.col("protocol").replace_strict({6: "tcp", 17: "udp"}, default="icmp"),
        seconds=(pl.col("end") - pl.col("start")).dt.total_milliseconds() / 1000,
    )


def zeek(records: int) -> Path:
    ours = "src_ip src_port dst_ip dst_port protocol seconds packets bytes"
    theirs = "id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_pkts orig_ip_bytes"
    columns = {"ts": pl.col("start").dt.epoch("ms") / 1000, "uid": pl.lit("C" * 18)}
    columns |= dict(zip(theirs.split(), ours.split(), strict=True))
    columns |= {"conn_state": pl.lit("OTH"), "history": _if_alone("S", "SAD")}
    columns |= {"resp_pkts": 0, "resp_ip_bytes": 0}
    header = "#separator \\x09\n" + "\t".join(["#fields", *columns]) + "\n"

    def write(path: Path) -> None:
        table = _records(records).select(**columns)
        path.write_text(header + table.write_csv(separator="\t", include_header=False))

    return _made(f"conn-{records}.log", write)


def argus(records: int) -> Path:
    ours = "seconds protocol src_ip src_port dst_ip dst_port packets bytes bytes"
    theirs = "Dur Proto SrcAddr Sport DstAddr Dport TotPkts TotBytes SrcBytes"
    columns = {"StartTime": pl.col("start").dt.strftime("%Y/%m/%d %H:%M:%S%.6f")}
    columns |= dict(zip(theirs.split(), ours.split(), strict=True))
    columns |= {"Dir": pl.lit("->"), "State": _if_alone("S_", "SPA_")}
    return _made(
        f"{records}.binetflow", lambda path: _records(records).select(**columns).write_csv(path)
    )


def _if_alone(one_packet: str, several: str) -> pl.Expr:
    return pl.when(packets=1).then(pl.lit(one_packet)).otherwise(pl.lit(several))


def victims(count: int) -> Path:
    """Each is flooded for half a second, in a subnet of its own, and five at a time."""
    rng = np.random.default_rng(0)
    timed = (
        (number / 10 + step / 1000, ip(udp(123, 80, 440), int(source), (11 << 24) + (number << 16)))
        for number in range(count)
        for step, source in enumerate(rng.integers(100 << 24, 120 << 24, 500))
    )
    return _made(
        f"victims-{count}.pcap", lambda path: path.write_bytes(pcap(sorted(timed), snap=64))
    )
