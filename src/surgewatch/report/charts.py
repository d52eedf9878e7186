"""Traffic over time, as `traffic_chart.js` draws it. Times are milliseconds since 1970."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from surgewatch.core.incident import Incident

PACKETS = "packets/s"


@dataclass(frozen=True)
class Curve:
    label: str
    look: Literal["attack", "baseline"] | int
    """A number picks the colour of an area. Areas are stacked."""
    times: Sequence[float]
    values: Sequence[float | None]

    @classmethod
    def of_attack(cls, incident: Incident) -> Curve:
        """Each point lies in the middle of its interval, so the first and last are drawn out."""
        points = incident.timeline
        start_ns, end_ns = (int(1e9 * each.timestamp()) for each in (incident.start, incident.end))
        if points:
            points = [(start_ns, points[0][1]), *points, (end_ns, points[-1][1])]
        return cls.of("attack", "attack", sorted(points))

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
