"""Captured packets as the detector's input."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from surgewatch.core.flow import Flows, flows_of
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.pcap.tunnels import new_tunnels
from surgewatch.inputs.summary import InputSummary


class CaptureInput:
    def __init__(self, given: list[Path], options: ReadOptions, summary: InputSummary) -> None:
        tunnels = partial(new_tunnels, options.protected, seed=0)
        self._captures = Captures(given, options.progress, tunnels)
        self._options, self._summary = options, summary
        summary.inputs = self._captures.paths

    def batches(self) -> Iterator[Flows]:
        captures = self._captures
        for packets in captures.batches():
            yield flows_of(packets, self._options.sampling_rate)
        captures.notes.log_counts()
        self._summary.remarks += captures.notes.remarks
