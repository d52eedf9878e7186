"""What every input has in common."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from surgewatch.core.addresses import PrefixSet
from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.flow import Flows
from surgewatch.core.progress import Progress
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.source_networks import SourceNetworks


class Input(Protocol):
    """One for files is made from their paths, the `ReadOptions` and the `InputSummary`.

    It gives the summary the names of the files and its remarks, and applies the sampling rate.
    """

    def batches(self) -> Iterator[Flows]:
        """Flow records in the order of their arrival, each batch the caller's to keep.

        Files give all that they hold. Live feeds give what has come since the last call.
        """
        ...


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about some files."""

    exports: bool = False
    sampling_rate: int = 1
    time_format: str | None = None
    time_zone: str | None = None
    progress: Progress | None = None
    protected: PrefixSet = field(default_factory=lambda: PrefixSet([]))
    count_at: tuple[CountingPoint, ...] = ()
    inside: InsideInterfaces | None = None
    source_networks: SourceNetworks | None = None
