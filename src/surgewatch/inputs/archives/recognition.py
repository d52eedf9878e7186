"""Which archive a file is, by its first bytes."""

import re
import shlex
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from surgewatch.inputs.archives.notes import ArchiveNotes
from surgewatch.inputs.observation import Observations
from surgewatch.inputs.sources import Source


class Reader(NamedTuple):
    read: Callable[[Source, ArchiveNotes], Iterator[Observations]]
    is_of_routers: bool = True
    """A sensor logs each packet once. Routers may not."""


HEAD_BYTES = 1 << 16
NFCAPD_MAGIC = b"\x0c\xa5"
# Version 10, the message's length, and a first set whose length fits in it.
_IPFIX = struct.Struct(">HH12xHH")
_ERF = struct.Struct("<4xIBxBB")  # seconds, type, and the two bytes of the record's length
_ERF_METADATA = 27
_LAST_ERF_TYPE = 48

# Each with the way to a format that is read.
_NOT_READ = {
    rb"\xde\xad\xbe\xef": "a SiLK file; convert it with: rwsilk2ipfix {} > flows.ipfix",
    rb"\xcf\x10[\x01\x02]": "a flow-tools file; convert it with: ft2nfdump -r {} -w flows.nfcapd",
    rb".{8}\xe5(\x61\x7a|\x71\x2d|\x71\x50)\xcb": (
        "a binary Argus file; convert it with: ra -r {} -n -u -c , -Z b -s stime dur proto saddr "
        "sport dir daddr dport state spkts dpkts sbytes dbytes > flows.binetflow"
    ),
    rb"\xa5\x0c\x00[\x01\x02]": (
        "an nfcapd file of a big-endian machine; convert it there with: "
        "nfdump -r {} -o json > flows.json"
    ),
    rb"Date (first seen|flow start) |\s*Flow Record:": (
        "nfdump's output for people to read; give the nfcapd files, or run nfdump with -o json"
    ),
    rb" *StartTime +\w": "the output of ra without a separator; run ra with -c ,",
    rb".{257}ustar": "a tar file; unpack it with: tar -xf {}",
    rb"7z\xbc\xaf": "a 7-Zip file; unpack it with: 7z x {}",
}
_ERF_ADVICE = "an ERF capture; if it is of Ethernet, run: editcap -F nsecpcap -T ether {} out.pcap"


def reader_of(head: bytes) -> Reader | None:
    """A reader is imported only once it is needed, since Polars takes long to load."""
    if head.startswith(NFCAPD_MAGIC):
        from surgewatch.inputs.archives.nfcapd import read_nfcapd

        return Reader(read_nfcapd)
    if _is_ipfix(head):
        from surgewatch.inputs.archives.ipfix import read_ipfix

        return Reader(read_ipfix)
    from surgewatch.inputs.archives import argus, nfdump_text, zeek

    if nfdump_text.is_nfdump_text(head):
        return Reader(nfdump_text.read_nfdump_text)
    if zeek.FORMAT.fits(head):
        return Reader(zeek.read_zeek, is_of_routers=False)
    return Reader(argus.read_argus, is_of_routers=False) if argus.FORMAT.fits(head) else None


def conversion_advice(head: bytes, name: str) -> str | None:
    """For a file that is recognised, but cannot be read as it is."""
    found = (text for magic, text in _NOT_READ.items() if re.match(magic, head, re.DOTALL))
    if advice := next(found, _ERF_ADVICE if _is_erf(head) else None):
        return f"{name}: this is {advice.format(shlex.quote(name))}"
    from surgewatch.inputs.archives import argus, nfdump_text, zeek

    lacks = (each.FORMAT.lack_in(head) for each in (nfdump_text, zeek, argus))
    return next((f"{name}: {lack}" for lack in lacks if lack), None)


def _is_ipfix(head: bytes) -> bool:
    if len(head) < _IPFIX.size:
        return False
    version, length, set_id, set_length = _IPFIX.unpack_from(head)
    is_set = (set_id in (2, 3) or set_id >= 256) and 4 <= set_length <= length - 16
    return bool(version == 10 and (is_set or length == 16))


def _is_erf(head: bytes) -> bool:
    """It has no magic. But its records follow each other, with known types and close times."""
    at, times = 0, list[int]()
    while at + _ERF.size <= len(head) and len(times) < 8:
        seconds, kind, high, low = _ERF.unpack_from(head, at)
        if not 0 < kind & 0x7F <= _LAST_ERF_TYPE or high << 8 | low < 16:
            return False
        at += high << 8 | low
        times += [seconds] * (kind & 0x7F != _ERF_METADATA)
    is_chain = len(times) > 2 or (bool(times) and at == len(head))
    return is_chain and max(times) - min(times) < 86_400
