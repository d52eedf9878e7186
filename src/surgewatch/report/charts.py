"""Traffic over time, as `traffic_chart.js` draws it. Times are milliseconds since 1970."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

PACKETS = "packets/s"


@dataclass(frozen=True)
class Curve:
    label: str
    look: Literal["attack", "baseline"] | int
    """A number picks the colour of an area. Areas are stacked."""
    times: Sequence[float]
    values: Sequence[float | None]

    @classmethod
    def of(
        cls, label: str, look: Literal["attack"] | int, points: list[tuple[int, float]]
    ) -> Curve:
        """From nanoseconds and rates."""
        times = [time_ns / 1e6 for time_ns, _ in points]
        return cls(label, look, times, [round(rate, 1) for _, rate in points])


@dataclass(frozen=True)
class Band:
    """A shaded stretch of time."""

    label: str
    since: float
    until: float


@dataclass(frozen=True)
class TrafficChart:
    title: str
    unit: str
    curves: list[Curve]
    notes: list[str] = field(default_factory=list)
    bands: list[Band] = field(default_factory=list)

    def drawing(self) -> dict[str, Any]:
        bands = list(map(asdict, self.bands))
        return {"unit": self.unit, "curves": [vars(each) for each in self.curves], "bands": bands}
