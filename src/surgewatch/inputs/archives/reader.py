"""Archives of any formats and in any number, as one stream in the order of time."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from surgewatch.core.errors import InputError
from surgewatch.core.files import ReadProgress, display_name, find_files
from surgewatch.core.flow import Flows
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.wording import some_of
from surgewatch.inputs.archives.notes import MALFORMED, UNREADABLE, ArchiveNotes
from surgewatch.inputs.archives.recognition import (
    HEAD_BYTES,
    NFCAPD_MAGIC,
    Reader,
    conversion_advice,
    reader_of,
)
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.merging import TimedFile, interleaved
from surgewatch.inputs.observation import ARRIVAL, Observations
from surgewatch.inputs.once import CountOnce
from surgewatch.inputs.pcap.capture import is_capture
from surgewatch.inputs.sorting import rebatched, sorted_by_time
from surgewatch.inputs.sources import Source, first_bytes, open_source
from surgewatch.inputs.summary import InputSummary

_BATCH = 1 << 15
_DISORDER_NS = 300 * NANOSECONDS
"""How long before those at a file's head its other records may end."""
_DATE_AND_TIME = re.compile(r"(\d{4}|\d\d:)[\d/_:.T-]*")


class ArchiveInput:
    """Captures among the given files are left to another input."""

    def __init__(
        self,
        given: list[Path],
        options: ReadOptions,
        summary: InputSummary,
        once: CountOnce | None = None,
    ) -> None:
        self._summary, self._once = (
            summary,
            once or CountOnce(options.count_at, inside=options.inside),
        )
        self.notes = ArchiveNotes(options, self._once.number_of)
        self._readers: dict[Path, Reader] = {}
        passed_over, seen = [], set()
        for path, is_named in find_files(given):
            name, real_path = display_name(path), path.resolve()
            if real_path in seen:
                summary.remark(f"{name} is given twice, and read once.")
                continue
            seen.add(real_path)
            if reader := reader_of(head := first_bytes(path, HEAD_BYTES)):
                self._readers[path] = reader
            elif is_capture(head):
                continue
            elif is_named and head:
                other = f"{name}: not a flow archive, as the others are"
                raise InputError(conversion_advice(head, name) or other)
            else:
                passed_over.append(name)
        if passed_over:
            summary.remark(f"Passed over what is no flow archive: {some_of(passed_over)}.")
        summary.inputs = list(self._readers)
        self._progress = ReadProgress(summary.inputs, options.progress)
        self._cut: list[str] = []

    def batches(self) -> Iterator[Flows]:
        is_of_routers = any(reader.is_of_routers for reader in self._readers.values())
        if is_of_routers or len(set(map(_series_of, self._readers))) > 1:
            return self._once.all_flows(self.observations(), self._summary)
        return (each["flow"].copy() for each in self.observations())

    def observations(self) -> Iterator[Observations]:
        """Every record, also where two routers have seen the same packets."""
        files = [
            TimedFile(
                display_name(path),
                self._first_time(path) if len(self._readers) > 1 and path.is_file() else 0,
                partial(sorted_by_time, self._read(path), ARRIVAL),
            )
            for path in self._readers
        ]
        yield from rebatched(interleaved(files, ARRIVAL, self._summary), _BATCH)
        if self._cut:
            self._summary.remark(f"Cut short, so that the end is missing: {some_of(self._cut)}.")
        self.notes.tell(self._summary)

    def _first_time(self, path: Path) -> int:
        """When the file's turn comes. One whose head says nothing is read at once."""
        with open_source(path) as source, suppress(InputError):
            source.unread = head = bytes(source.read(HEAD_BYTES))
            if not head.startswith(NFCAPD_MAGIC):  # its blocks are unpacked whole
                source = Source(path, io.BytesIO(head))
            unheard = ArchiveNotes(self.notes.options, lambda _: 0)
            for observations in self._readers[path].read(source, unheard):
                if len(flows := observations["flow"]):
                    starts = np.sort(flows["end_ns"] - flows["seconds"] * NANOSECONDS)
                    return int(starts[len(starts) // 4]) - _DISORDER_NS  # the first may be wrong
        return 0

    def _read(self, path: Path) -> Iterator[Observations]:
        """The sorting takes a whole file at once, so only one is being read at any time."""
        self.notes.series = _series_of(path)
        skipped_before, is_empty = Counter(self.notes.skipped), True
        with open_source(path) as source:
            for observations in self._readers[path].read(source, self.notes):
                is_empty &= not len(observations)
                yield observations
                self._progress.reached(path, source.position)
        faults = (self.notes.skipped - skipped_before).keys() & {UNREADABLE, MALFORMED}
        if is_empty and faults and not source.cut:
            raise InputError(f"{source.name}: every record has {' or '.join(faults)}")
        if source.cut:
            self._cut.append(source.name)


def _series_of(path: Path) -> str:
    """What the files that one collector or sensor has rotated have in common."""
    return _DATE_AND_TIME.sub("*", display_name(path))
