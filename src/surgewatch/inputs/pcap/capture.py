"""Capture files, folders and pipes, as one stream of packet batches."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from surgewatch.core.background import in_background
from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths, display_name, find_files, total_size
from surgewatch.core.jit import Bytes
from surgewatch.core.packet import FRAME, KEPT, PACKET, SKIPPED, FrameFault, Frames, Packets
from surgewatch.core.progress import Progress
from surgewatch.core.remarks import Remarks
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.wording import counted, some_of
from surgewatch.inputs.cluster import spread
from surgewatch.inputs.pcap import classic, pcapng
from surgewatch.inputs.pcap.container import MAX_RECORD_BYTES, Container, DamageError
from surgewatch.inputs.pcap.decode import decode_frames
from surgewatch.inputs.pcap.links import LINK_LAYERS, UNSUPPORTED
from surgewatch.inputs.sources import Source, open_source

log = logging.getLogger(__name__)

BATCH_PACKETS = 1 << 15
# Small enough to be still in the processor's cache when it is decoded.
READ_BYTES = 1 << 19
_PEEK_BYTES = 1 << 12
_FRAMES_AT_ONCE = 1 << 12
_LINK_NAMES = {105: "802.11", 127: "802.11 radiotap", 189: "USB", 220: "USB", 239: "NFLOG"}
_LINK_NAMES |= {104: "Cisco HDLC", 117: "pflog", 192: "PPI", 197: "ERF", 253: "netlink"}


class NotACaptureError(InputError):
    """The file is no capture at all, as opposed to a faulty one."""


@dataclass
class CaptureNotes(Remarks):
    frames: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    spans_ns: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The times of each file's first and last frame."""

    def add(self, later: "CaptureNotes") -> None:
        self.frames += later.frames
        self.skipped += later.skipped
        self.repaired += later.repaired
        self.spans_ns |= later.spans_ns
        for text in later.remarks:
            self.remark(text)

    def remark_on_overlaps(self) -> None:
        if overlapping := [
            name
            for (_, (_, ended)), (name, (began, _)) in pairwise(self.spans_ns.items())
            if began < ended - NANOSECONDS
        ]:
            self.remark(
                f"{some_of(overlapping)} began before the file ahead of it ended. Files are read "
                "one after the other; join those of one link with mergecap to keep flows whole."
            )

    @property
    def packets(self) -> int:
        return self.frames - self.skipped.total()

    def log_counts(self) -> None:
        for reason, count in self.skipped.items():
            log.warning("Skipped %s: %s.", counted(count, "frame"), reason)
        for reason, count in self.repaired.items():
            log.warning("Kept %s with %s.", counted(count, "packet"), reason)


class Captures:
    """Iterating gives arrays of `PACKET`. Files are taken in the order of their first packets."""

    def __init__(self, inputs: Paths, progress: Progress | None = None) -> None:
        self.notes = CaptureNotes()
        self._progress = progress
        self._buffer = np.empty(MAX_RECORD_BYTES + READ_BYTES, np.uint8)
        self._frames = np.empty(_FRAMES_AT_ONCE, FRAME)
        self._counts = np.zeros(len(FrameFault), np.int64)
        self.paths = self._in_time_order(list(find_files(inputs)))

    def _in_time_order(self, files: list[tuple[Path, bool]]) -> list[Path]:
        """Names do not give the order of a ring of files that has wrapped around."""
        starts: dict[Path, int] = {}
        seen: set[Path] = set()
        passed_over: list[InputError] = []
        for path, named in files:
            if path.resolve() in seen:
                self.notes.remark(f"{display_name(path)} is given twice, and read once.")
                continue
            seen.add(path.resolve())
            try:
                starts[path] = self._first_time(path) if path.is_file() else 1 << 63
            except NotACaptureError as error:
                if named:
                    raise
                passed_over.append(error)
        if not starts:
            raise passed_over[0]
        for passed in passed_over:
            self.notes.remark(f"Passed over {passed}.")
        return sorted(starts, key=starts.__getitem__)

    def _first_time(self, path: Path) -> int:
        with open_source(path) as source:
            for _, frames in self._indexed(source, _PEEK_BYTES):
                return int(frames["time_ns"][0])
        return 0

    def __iter__(self) -> Iterator[Packets]:
        return in_background(self.batches(), ahead=4)

    def batches(self) -> Iterator[Packets]:
        """Read in the caller's thread."""
        batch, filled = np.empty(BATCH_PACKETS + _FRAMES_AT_ONCE, PACKET), 0
        for data, frames in self.frames():
            filled += decode_frames(data, frames, batch[filled:], self._counts)
            if filled >= BATCH_PACKETS:
                yield batch[:filled]
                batch, filled = np.empty_like(batch), 0
        for counts, reasons in ((self.notes.skipped, SKIPPED), (self.notes.repaired, KEPT)):
            counts += {text: int(self._counts[reason]) for reason, text in reasons.items()}
        if filled:
            yield batch[:filled]

    def batches_from(self, ray: str) -> Iterator[Packets]:
        """The same packets, read and decoded on the Ray cluster at that address."""
        done, total, paths = 0, total_size(self.paths), iter(self.paths)
        for made in spread(ray, _decoded, self.paths):
            if not isinstance(made, CaptureNotes):
                yield made
                continue
            self.notes.add(made)
            done += total_size([next(paths)])
            if self._progress:
                self._progress(done, total)
        self.notes.remark_on_overlaps()

    def frames(self) -> Iterator[tuple[Bytes, Frames]]:
        """Stretches of a buffer with the frames in them, valid until the next is taken."""
        done, total = 0, total_size(self.paths)
        spans = self.notes.spans_ns
        for path in self.paths:
            with open_source(path) as source:
                for data, frames in self._indexed(source, READ_BYTES):
                    began, _ = spans.get(source.name) or (int(frames["time_ns"][0]), 0)
                    spans[source.name] = began, int(frames["time_ns"][-1])
                    self.notes.frames += len(frames)
                    if self._progress:
                        self._progress(done + source.position, total)
                    yield data, frames
                if source.cut:
                    self.notes.remark(f"{source.name} is cut short; every whole packet was used.")
            done += total_size([path])
        self.notes.remark_on_overlaps()

    def _indexed(self, source: Source, read_bytes: int) -> Iterator[tuple[Bytes, Frames]]:
        buffer = self._buffer
        end = source.fill(buffer.data[: max(read_bytes, 4)])
        container = _container_of(bytes(buffer[: min(end, 4)]), source.name)
        at = consumed = 0
        any_frames = any_supported = False
        while True:
            try:
                reached, count = container.find_frames(buffer[:end], at, self._frames)
            except DamageError as damage:
                raise InputError(
                    f"{source.name}: damaged at byte {consumed + damage.at:,}: {damage}"
                ) from None
            if count:
                any_frames, frames = True, self._frames[:count]
                any_supported = any_supported or bool((frames["link"] != UNSUPPORTED).any())
                if not any_supported and isinstance(
                    container, classic.Pcap
                ):  # it has one link type
                    break
                yield buffer, frames
            if reached > at:
                at = reached
                continue
            buffer[: end - at] = buffer[at:end]
            consumed, end, at = consumed + at, end - at, 0
            added = source.fill(buffer.data[end : end + read_bytes])
            if not added:
                source.cut |= end > 0
                break
            end += added
        if any_frames and not any_supported:
            raise InputError(f"{source.name}: {_unsupported(container.link_types)}")


def _decoded(path: Path) -> Iterator[Packets | CaptureNotes]:
    captures = Captures(path)
    yield from captures.batches()
    yield captures.notes


def is_capture(head: bytes) -> bool:
    return head[:4] in (*classic.MAGICS, pcapng.MAGIC)


def _container_of(magic: bytes, name: str) -> Container:
    if magic in classic.MAGICS:
        return classic.Pcap(magic)
    if magic == pcapng.MAGIC:
        return pcapng.Pcapng()
    raise NotACaptureError(
        f"{name}: " + ("not a pcap or pcapng capture" if magic else "it is empty")
    )


def _unsupported(link_types: set[int]) -> str:
    names = [
        f"{number} ({_LINK_NAMES[number]})" if number in _LINK_NAMES else str(number)
        for number in sorted(link_types - LINK_LAYERS.keys())
    ]
    return (
        f"link type {some_of(names)} is not supported; surgewatch reads Ethernet, Linux SLL and "
        "SLL2, raw IP, loopback and PPP"
    )
