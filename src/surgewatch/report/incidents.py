"""The report of `detect`."""

from pathlib import Path

from surgewatch.core.files import display_name
from surgewatch.core.incident import Incident
from surgewatch.core.wording import duration, some_of
from surgewatch.inputs.summary import InputSummary
from surgewatch.report.charts import PACKETS, Band, Curve, TrafficChart
from surgewatch.report.page import write_page

MOST_DETAILED = 100


def _own_chart(incident: Incident) -> TrafficChart:
    notes = _averaging(Curve.of("", "attack", incident.timeline))
    return TrafficChart("The attack alone", PACKETS, [Curve.of_attack(incident)], notes)


def _averaging(curve: Curve) -> list[str]:
    if len(curve.times) < 2:
        return []
    seconds = (curve.times[-1] - curve.times[0]) / (len(curve.times) - 1) / 1000
    return [f"Each point is the mean of {duration(seconds)}, so it may differ from a peak."]


def write_incident_report(incidents: list[Incident], survey: InputSummary, path: Path) -> None:
    by_size = sorted(incidents, key=lambda incident: -incident.peak_pps)
    detailed = sorted(by_size[:MOST_DETAILED], key=lambda incident: incident.start)
    traffic = Curve.of("all traffic", 0, survey.timeline.points() if survey.timeline else [])
    bands = [
        Band("attack", 1000 * each.start.timestamp(), 1000 * each.end.timestamp())
        for each in detailed
    ]
    write_page(
        "incidents.html",
        path,
        title=some_of([display_name(Path(source.name)) for source in survey.inputs], 2),
        survey=survey,
        incidents=sorted(incidents, key=lambda incident: incident.start),
        overview=TrafficChart("All traffic", PACKETS, [traffic], _averaging(traffic), bands),
        detailed=[(each, _own_chart(each)) for each in detailed],
        charts={},
    )
