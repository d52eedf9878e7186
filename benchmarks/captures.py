"""The benchmark captures, made by seed from real packets.

python -m benchmarks.captures mixed|flood|spray|one-network|ipv6|vxlan PACKETS > FILE
"""

import struct
import subprocess
import sys
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dpkt
import numpy as np

from benchmarks.common import DATA, WORK
from tests.packet_builders import ethernet, ip, udp

_FILE_HEADER = struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, 1)
_START_US = 1_800_000_000 * 10**6
_SOURCE, _DESTINATION = 16 + 26, 16 + 30  # in a record of IPv4 over Ethernet
_TILE_SECONDS = 30


def _frames(path: Path) -> Iterator[tuple[float, bytes]]:
    """Whole IPv4 packets over Ethernet, padded back to the length that their headers give."""
    with (zstd.open if path.suffix == ".zst" else open)(path, "rb") as file:
        reader = dpkt.pcap.UniversalReader(file)
        if reader.datalink() != dpkt.pcap.DLT_EN10MB:
            return
        for time, frame in reader:
            if frame[12:14] == b"\x81\x00":
                frame = frame[:12] + frame[16:]
            if frame[12:14] == b"\x08\x00" and len(frame) >= 42:
                yield float(time), frame.ljust(14 + int.from_bytes(frame[16:18]), b"\0")


class _Tile:
    """Records whose times and addresses can be rewritten all at once."""

    def __init__(self, frames: list[bytes]) -> None:
        records = [struct.pack("<8xII", len(frame), len(frame)) + frame for frame in frames]
        self.data = np.frombuffer(bytearray(b"".join(records)), np.uint8)
        self.starts = np.cumsum([0, *map(len, records)])

    def field(self, offset: int) -> np.ndarray:
        return self.starts[:-1, None] + offset + np.arange(4)

    def put(self, offset: int, values: np.ndarray, form: str) -> None:
        self.data[self.field(offset)] = values.astype(form).view(np.uint8).reshape(-1, 4)

    def stamped(self, microseconds: np.ndarray, packets: int) -> memoryview:
        seconds, fraction = np.divmod(_START_US + microseconds, 10**6)
        self.put(0, seconds, "<u4")
        self.put(4, fraction, "<u4")
        return self.data[: self.starts[min(packets, len(seconds))]].data


def _as_ipv6(frame: bytes) -> bytes:
    body, prefix = frame[14 + 4 * (frame[14] & 15) :], bytes.fromhex("20010db8") + bytes(8)
    protocol, fragment = frame[23], int.from_bytes(frame[20:22]) & 0x3FFF
    if fragment:
        place = (fragment & 0x1FFF) << 3 | fragment >> 13
        protocol, body = 44, struct.pack(">BxHxx2s", protocol, place, frame[18:20]) + body
    header = struct.pack(">HIHBB", 0x86DD, 6 << 28, len(body), protocol, 64)
    return frame[:12] + header + prefix + frame[26:30] + prefix + frame[30:34] + body


def _in_vxlan(frame: bytes) -> bytes:
    return ethernet(ip(udp(50_000, 4789, b"\x08" + bytes(7) + frame[:65_000])))


def _in_one_network(frame: bytes) -> bytes:
    """Both addresses, moved into 198.18.0.0/20."""
    moved = [(0xC6120000 | zlib.crc32(frame[at : at + 4]) & 0xFFF).to_bytes(4) for at in (26, 30)]
    return frame[:26] + b"".join(moved) + frame[34:]


def mixed(packets: int, dress=bytes, addresses=(_SOURCE, _DESTINATION)) -> Iterator[memoryview]:
    """The data centre's four minutes, folded into 30 s, again and again under new addresses."""
    rng = np.random.default_rng(0)
    frames = list(_frames(DATA / "field/networks/univ1-data-centre.pcap.zst"))
    # Each fold gets networks of its own, as if eight such data centres shared a link.
    timed = []
    for time, frame in frames:
        fold, offset = divmod(time - frames[0][0], _TILE_SECONDS)
        moved = bytearray(frame)
        for at in (27, 31):
            moved[at] ^= int(fold) % 256
        timed.append((offset, bytes(moved)))
    timed.sort(key=lambda frame: frame[0])
    times = (np.array([time for time, _ in timed]) * 1e6).astype(np.int64)
    tile = _Tile([dress(frame) for _, frame in timed])
    for number, done in enumerate(range(0, packets, len(times))):
        shift = rng.integers(256, size=4, dtype=np.uint8) & np.array([0, 255, 255, 0], np.uint8)
        for offset in addresses:
            tile.data[tile.field(offset)] ^= shift
        yield tile.stamped(times + number * _TILE_SECONDS * 10**6, packets - done)


def flood(packets: int, varied: int = _SOURCE) -> Iterator[memoryview]:
    """SYN and SNMP amplification frames, three to one, 50,000 a second, each from a new source."""
    rng = np.random.default_rng(0)
    attacks = DATA / "captures/attack"
    syn = [frame for _, frame in _frames(attacks / "syn-flood-spoofed.pcap") if frame[23] == 6]
    snmp = [frame for _, frame in _frames(attacks / "snmp-amplification.pcapng") if frame[23] == 17]
    size = 250_000
    kinds = [snmp if lot < 0.25 else syn for lot in rng.random(size)]
    tile = _Tile([kind[rng.integers(len(kind))] for kind in kinds])
    for done in range(0, packets, size):
        numbers = done + np.arange(size)
        tile.put(varied, (numbers * 2_654_435_761 + 12_345) % 2**32, ">u4")  # never repeats
        yield tile.stamped(numbers * 20, packets - done)


KINDS = {"mixed": mixed, "flood": flood, "spray": partial(flood, varied=_DESTINATION)}
KINDS["one-network"] = partial(mixed, dress=_in_one_network, addresses=())
KINDS["ipv6"] = partial(mixed, dress=_as_ipv6, addresses=(16 + 34, 16 + 50))
KINDS["vxlan"] = partial(mixed, dress=_in_vxlan, addresses=(_SOURCE + 50, _DESTINATION + 50))


def write(kind: str, packets: int, file) -> None:
    file.write(_FILE_HEADER)
    file.writelines(KINDS[kind](packets))


def capture(kind: str, packets: int) -> Path:
    path = WORK / f"{kind}-{packets}.pcap"
    if not path.exists():
        with path.with_suffix(".part").open("wb") as file:
            write(kind, packets, file)
        path.with_suffix(".part").rename(path)
    return path


@contextmanager
def piped(kind: str, packets: int):
    maker = [sys.executable, "-m", "benchmarks.captures", kind, str(packets)]
    with subprocess.Popen(maker, stdout=subprocess.PIPE) as process:
        yield process.stdout


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), sys.stdout.buffer)
