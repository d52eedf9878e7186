"""Captures and archives as one input. An archive is often made from the capture beside it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from surgewatch.core.flow import Flows
from surgewatch.inputs.archives.reader import ArchiveInput
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.merging import TimedFile, interleaved
from surgewatch.inputs.netflow.captured import ExportInput
from surgewatch.inputs.observation import ARRIVAL, OBSERVATION, Observations
from surgewatch.inputs.once import CountOnce
from surgewatch.inputs.pcap.flows import CaptureInput
from surgewatch.inputs.running_counters import CLOCK_TOLERANCE_MS
from surgewatch.inputs.summary import InputSummary

_ARCHIVE_DELAY_NS = CLOCK_TOLERANCE_MS * 1_000_000
"""The first report of a packet is believed, and a capture knows more of it than a record does."""


class MixedInput:
    """`captures` are those among the given files."""

    def __init__(
        self, given: list[Path], captures: list[Path], options: ReadOptions, summary: InputSummary
    ) -> None:
        self._summary, self._once = summary, CountOnce(options.count_at, inside=options.inside)
        self._archives = ArchiveInput(given, replace(options, progress=None), summary, self._once)
        archives = summary.inputs
        if options.exports:
            self._captured = ExportInput(captures, options, summary, self._once).observations()
        else:
            self._captured = self._observed(CaptureInput(captures, options, summary).batches())
        summary.inputs = [*summary.inputs, *archives]

    def batches(self) -> Iterator[Flows]:
        both = TimedFile("", 0, lambda: self._captured), TimedFile("", 0, self._archived)
        return self._once.all_flows(interleaved(both, ARRIVAL, None), self._summary)

    def _observed(self, batches: Iterator[Flows]) -> Iterator[Observations]:
        for flows in batches:
            observations = np.zeros(len(flows), OBSERVATION)
            observations["flow"] = flows
            observations["exporter"] = self._once.number_of("the captures")
            yield observations

    def _archived(self) -> Iterator[Observations]:
        for observations in self._archives.observations():
            observations["flow"]["arrival_ns"] += _ARCHIVE_DELAY_NS
            yield observations
