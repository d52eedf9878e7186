"""The exports in captures, and what is to be said about them afterwards."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths, display_name
from surgewatch.core.flow import Flows
from surgewatch.core.progress import Progress
from surgewatch.core.units import check_sampling_rate
from surgewatch.core.wording import some_of
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.merging import interleaved
from surgewatch.inputs.netflow.batch import Decoded
from surgewatch.inputs.netflow.collector import EVERYONE, Collector
from surgewatch.inputs.netflow.conversion import observations_from
from surgewatch.inputs.netflow.records import Fault, fault_text
from surgewatch.inputs.observation import ARRIVAL, Observations
from surgewatch.inputs.once import CountOnce
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.pcap.datagrams import datagrams_in
from surgewatch.inputs.pcap.tunnels import Tunnels, new_tunnels
from surgewatch.inputs.source_networks import SourceNetworks
from surgewatch.inputs.summary import InputSummary

_ADVICE = {Fault.NO_SAMPLING_RATE: " Give it with --sampling-rate."}


class CapturedExports:
    def __init__(
        self,
        inputs: Paths,
        sampling_rate: int,
        progress: Progress | None,
        tunnels: Tunnels | None = None,
        source_networks: SourceNetworks | None = None,
    ) -> None:
        check_sampling_rate(sampling_rate)
        self.captures = Captures(inputs, progress)
        self._collector = Collector(
            dict.fromkeys(EVERYONE, sampling_rate * (sampling_rate > 1)), tunnels, source_networks
        )

    def __iter__(self) -> Iterator[Decoded]:
        """The records as they were exported, file by file."""
        for path in self.captures.paths:
            yield from self._decoded(path)
        self._conclude()

    def observations(self, once: CountOnce) -> Iterator[Observations]:
        """Those of all files in the order of their arrival."""

        def observed(path: Path) -> Iterator[Observations]:
            return (observations_from(each, once.number_of) for each in self._decoded(path))

        yield from interleaved(self.captures.timed_files(observed), ARRIVAL, self.captures.notes)
        self._conclude()

    def _decoded(self, path: Path) -> Iterator[Decoded]:
        return map(self._collector.decode, datagrams_in(self.captures, path))

    def _conclude(self) -> None:
        collector, notes = self._collector, self.captures.notes
        if not collector.exporters:
            names = some_of([display_name(path) for path in self.captures.paths])
            raise InputError(
                f"{names}: no datagram of NetFlow v5 or v9, IPFIX or sFlow v5; "
                "for the traffic itself, leave out --exports"
            )
        notes.log_counts()
        for fault, count in collector.faults.items():
            notes.remark(f"{fault_text(fault, count)}.")
        exporters = collector.exporters.values()
        for fault, count in sum((each.faults for each in exporters), Counter[Fault]()).items():
            senders = some_of([each.address for each in exporters if each.faults[fault]])
            notes.remark(f"From {senders}, {fault_text(fault, count)}.{_ADVICE.get(fault, '')}")


class ExportInput:
    def __init__(
        self,
        given: list[Path],
        options: ReadOptions,
        summary: InputSummary,
        once: CountOnce | None = None,
    ) -> None:
        tunnels = new_tunnels(options.protected, seed=0)
        self._exports = CapturedExports(
            given, options.sampling_rate, options.progress, tunnels, options.source_networks
        )
        self._summary, self._once = (
            summary,
            once or CountOnce(options.count_at, inside=options.inside),
        )
        summary.inputs = self._exports.captures.paths

    def batches(self) -> Iterator[Flows]:
        return self._once.all_flows(self.observations(), self._summary)

    def observations(self) -> Iterator[Observations]:
        yield from self._exports.observations(self._once)
        self._summary.remarks += self._exports.captures.notes.remarks
