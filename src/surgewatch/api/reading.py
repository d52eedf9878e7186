"""The input of `detect`, opened here or on a node of a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from surgewatch.core.addresses import text_of
from surgewatch.core.background import in_background
from surgewatch.core.flow import Flows
from surgewatch.core.incident import Event, Incident
from surgewatch.core.progress import Progress
from surgewatch.core.timeline import Timeline
from surgewatch.detection.partitions import Steerings
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import open_files
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.origins import Origins
from surgewatch.inputs.source_networks import entries_for, new_source_networks
from surgewatch.inputs.summary import InputSummary


@dataclass(frozen=True)
class Files:
    given: list[Path]
    options: ReadOptions
    geoip: list[Path]
    has_timeline: bool

    def new_summary(self) -> InputSummary:
        summary = InputSummary(
            self.options.sampling_rate, Timeline() if self.has_timeline else None
        )
        summary.protected = list(map(text_of, self.options.protected.networks))
        return summary


class Reading:
    def __init__(self, files: Files, progress: Progress | None) -> None:
        self.summary = files.new_summary()
        inside = InsideInterfaces(files.options.protected)
        self.interface_names = inside.names
        # Reading runs ahead of the detector, which must not learn of networks any sooner for that.
        self._networks_read, self._networks = new_source_networks(), new_source_networks()
        self._has_networks = files.options.exports
        has_origins = files.geoip or self._has_networks
        self._origins = Origins(files.geoip, self._networks) if has_origins else None
        options = replace(
            files.options, progress=progress, inside=inside, source_networks=self._networks_read
        )
        batches = open_files(files.given, options, self.summary).batches()
        self._batches: Iterator[Flows] = map(self.summary.add, filter(len, batches))

    def first_batch(self) -> Flows | None:
        """It stays among those to come."""
        first = list(islice(self._batches, 1))
        self._batches = chain(first, self._batches)
        return first[0] if first else None

    def steered(
        self, steer: Callable[[Flows], Steerings], cores: int
    ) -> Iterator[tuple[Flows, Steerings]]:
        prepared = (
            (flows, steer(flows), self._has_networks and entries_for(self._networks_read, flows))
            for flows in self._batches
        )
        for flows, steerings, entries in in_background(prepared, ahead=4, cores=cores):
            if entries:
                self._networks.put(*entries)
            yield flows, steerings

    def with_origins(self, event: Event) -> Incident:
        if self._origins and event.evidence:
            return self._origins.added_to(event.incident, event.evidence)
        return event.incident
