"""The input of `detect`, opened here or on a node of a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from surgewatch.core.addresses import text_of
from surgewatch.core.flow import Flows
from surgewatch.core.incident import Event, Incident
from surgewatch.core.progress import Progress
from surgewatch.core.timeline import Timeline
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import open_files
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.origins import Origins
from surgewatch.inputs.source_networks import new_source_networks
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
        inside, networks = InsideInterfaces(files.options.protected), new_source_networks()
        self.interface_names = inside.names
        has_origins = files.geoip or files.options.exports
        self._origins = Origins(files.geoip, networks) if has_origins else None
        options = replace(files.options, progress=progress, inside=inside, source_networks=networks)
        self._batches = open_files(files.given, options, self.summary).batches()

    def batches(self) -> Iterator[Flows]:
        return (self.summary.add(flows) for flows in self._batches if len(flows))

    def with_origins(self, event: Event) -> Incident:
        if self._origins and event.evidence:
            return self._origins.added_to(event.incident, event.evidence)
        return event.incident
