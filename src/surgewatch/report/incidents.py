"""The report of `detect`."""

from pathlib import Path

from surgewatch.core.files import display_name
from surgewatch.core.incident import Incident
from surgewatch.core.wording import some_of
from surgewatch.inputs.summary import InputSummary
from surgewatch.report.page import write_page

MOST_DETAILED = 100


def points_of(points: list[tuple[int, float]]) -> list[dict[str, float]]:
    return [{"x": time_ns / 1e6, "y": round(pps, 1)} for time_ns, pps in points]


def write_incident_report(incidents: list[Incident], survey: InputSummary, path: Path) -> None:
    by_size = sorted(incidents, key=lambda incident: -incident.peak_pps)
    detailed = sorted(by_size[:MOST_DETAILED], key=lambda incident: incident.start)
    write_page(
        "incidents.html",
        path,
        title=some_of([display_name(Path(source.name)) for source in survey.inputs], 2),
        survey=survey,
        incidents=sorted(incidents, key=lambda incident: incident.start),
        detailed=detailed,
        charts={
            "traffic": points_of(survey.timeline.points() if survey.timeline else []),
            "attacks": [
                {"target": each.target, "points": points_of(each.timeline)} for each in detailed
            ],
        },
    )
