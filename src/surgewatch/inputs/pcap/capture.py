"""Capture files, folders and pipes, as one stream of packet batches."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from surgewatch.core.background import in_background
from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths, ReadProgress, display_name, find_files
from surgewatch.core.jit import Bytes, Records
from surgewatch.core.packet import FRAME, KEPT, PACKET, SKIPPED, FrameFault, Frames, Packets
from surgewatch.core.progress import Progress
from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import counted, some_of
from surgewatch.inputs.merging import TimedFile, interleaved
from surgewatch.inputs.pcap import classic, pcapng
from surgewatch.inputs.pcap.container import MAX_RECORD_BYTES, Container, DamageError
from surgewatch.inputs.pcap.decode import decode_frames
from surgewatch.inputs.pcap.links import LINK_LAYERS, UNSUPPORTED
from surgewatch.inputs.pcap.tunnels import Tunnels, all_tunnels_open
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

    @property
    def packets(self) -> int:
        return self.frames - self.skipped.total()

    def log_counts(self) -> None:
        for reason, count in self.skipped.items():
            log.warning("Skipped %s: %s.", counted(count, "frame"), reason)
        for reason, count in self.repaired.items():
            log.warning("Kept %s with %s.", counted(count, "packet"), reason)


class Captures:
    """Iterating gives arrays of `PACKET`. Files that overlap in time are merged.

    Each file gets its own `tunnels`, so it gives the same packets wherever it is decoded.
    """

    def __init__(
        self,
        inputs: Paths,
        progress: Progress | None = None,
        tunnels: Callable[[], Tunnels] = all_tunnels_open,
    ) -> None:
        self.notes = CaptureNotes()
        self._new_tunnels = tunnels
        self._first_ns = self._first_times(list(find_files(inputs)))
        # Names do not give the order of a ring of files that has wrapped around.
        self.paths = sorted(self._first_ns, key=self._first_ns.__getitem__)
        self._progress = ReadProgress(self.paths, progress)

    def _first_times(self, files: list[tuple[Path, bool]]) -> dict[Path, int]:
        starts: dict[Path, int] = {}
        seen: set[Path] = set()
        passed_over: list[InputError] = []
        for path, named in files:
            if path.resolve() in seen:
                self.notes.remark(f"{display_name(path)} is given twice, and read once.")
                continue
            seen.add(path.resolve())
            try:
                starts[path] = _first_time(path) if path.is_file() else 0
            except NotACaptureError as error:
                if named:
                    raise
                passed_over.append(error)
        if not starts:
            raise passed_over[0]
        for passed in passed_over:
            self.notes.remark(f"Passed over {passed}.")
        return starts

    def __iter__(self) -> Iterator[Packets]:
        return in_background(self.batches(), ahead=4)

    def timed_files(self, read: Callable[[Path], Iterator[Records]]) -> list[TimedFile]:
        return [
            TimedFile(display_name(path), self._first_ns[path], partial(read, path))
            for path in self.paths
        ]

    def batches(self) -> Iterator[Packets]:
        """Read in the caller's thread."""
        return interleaved(self.timed_files(self._packets_of), "time_ns", self.notes)

    def _packets_of(self, path: Path) -> Iterator[Packets]:
        counts, tunnels = np.zeros(len(FrameFault), np.int64), self._new_tunnels()
        batch, filled = np.empty(BATCH_PACKETS + _FRAMES_AT_ONCE, PACKET), 0
        for data, frames in self.frames_of(path):
            filled += decode_frames(data, frames, batch[filled:], counts, tunnels)
            if filled >= BATCH_PACKETS:
                yield batch[:filled]
                batch, filled = np.empty_like(batch), 0
        for totals, reasons in ((self.notes.skipped, SKIPPED), (self.notes.repaired, KEPT)):
            totals += {text: int(counts[reason]) for reason, text in reasons.items()}
        if filled:
            yield batch[:filled]

    def frames_of(self, path: Path) -> Iterator[tuple[Bytes, Frames]]:
        """Stretches of a buffer with the frames in them, valid until the next is taken."""
        with open_source(path) as source:
            for data, frames in _indexed(source, READ_BYTES):
                self.notes.frames += len(frames)
                self._progress.reached(path, source.position)
                yield data, frames
            if source.cut:
                self.notes.remark(f"{source.name} is cut short; every whole packet was used.")


def _first_time(path: Path) -> int:
    with open_source(path) as source:
        for _, frames in _indexed(source, _PEEK_BYTES):
            return int(frames["time_ns"].min())  # the very first may be wrong
    return 0


def _indexed(source: Source, read_bytes: int) -> Iterator[tuple[Bytes, Frames]]:
    buffer = np.empty(MAX_RECORD_BYTES + READ_BYTES, np.uint8)
    found = np.empty(_FRAMES_AT_ONCE, FRAME)
    end = source.fill(buffer.data[: max(read_bytes, 4)])
    container = _container_of(bytes(buffer[: min(end, 4)]), source.name)
    at = consumed = 0
    any_frames = any_supported = False
    while True:
        try:
            reached, count = container.find_frames(buffer[:end], at, found)
        except DamageError as damage:
            raise InputError(
                f"{source.name}: damaged at byte {consumed + damage.at:,}: {damage}"
            ) from None
        if count:
            any_frames, frames = True, found[:count]
            any_supported = any_supported or bool((frames["link"] != UNSUPPORTED).any())
            if not any_supported and isinstance(container, classic.Pcap):  # it has one link type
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
