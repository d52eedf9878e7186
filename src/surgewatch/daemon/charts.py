"""History as charts, which say where it is missing or not yet complete."""

from itertools import groupby
from typing import Literal

from surgewatch.core.incident import Incident
from surgewatch.core.series import SERIES_CLASSES
from surgewatch.core.wording import duration
from surgewatch.daemon.history.traffic import DirectionTraffic, Traffic
from surgewatch.report.charts import PACKETS, Band, Curve, TrafficChart

Unit = Literal["pps", "bps"]
_WELL_WATCHED = 0.9
_UNCOUNTED, _INCOMPLETE = "not counted", "incomplete"


def chart_of(
    title: str, traffic: Traffic, own: DirectionTraffic, unit: Unit, attack: Incident | None = None
) -> TrafficChart:
    step = traffic.step_seconds
    times = [1000 * each + 500 * step for each in traffic.times]
    by_class, baseline = (
        (own.pps, own.baseline_pps) if unit == "pps" else (own.bps, own.baseline_bps)
    )
    curves = [
        Curve(kind.title, colour, times, by_class[name])
        for colour, (name, kind) in enumerate(SERIES_CLASSES.items())
        if name in by_class
    ] or [Curve("no traffic", 0, times, [0 if each else None for each in traffic.watched])]
    notes = [f"Each point is the mean of {duration(step)}."]
    if any(each is not None for each in baseline):
        curves.append(Curve("baseline", "baseline", times, baseline))
    else:
        notes.append("There is no baseline yet.")
    if attack and unit == "pps":
        curves.append(Curve.of_attack(attack))
    bands = _bands_of(traffic)
    labels = {each.label for each in bands}
    if _UNCOUNTED in labels:
        notes.append(
            "In the grey stretches, this traffic was not counted, or only in part: the service or "
            "the feed was down, or a host was not among the busiest."
        )
    if _INCOMPLETE in labels:
        notes.append("The end is incomplete, as routers may still report more of it.")
    return TrafficChart(title, PACKETS if unit == "pps" else "bit/s", curves, notes, bands)


def _bands_of(traffic: Traffic) -> list[Band]:
    step = traffic.step_seconds

    def state_of(point: tuple[int, float]) -> str:
        second, watched = point
        if second + step > traffic.complete_until:
            return _INCOMPLETE
        return _UNCOUNTED if watched < _WELL_WATCHED else ""

    bands = []
    for state, points in groupby(zip(traffic.times, traffic.watched, strict=True), state_of):
        seconds = [second for second, _ in points]
        if state:
            bands.append(Band(state, 1000 * seconds[0], 1000 * (seconds[-1] + step)))
    return bands


def charts_of(traffic: Traffic, unit: Unit) -> list[TrafficChart]:
    """Many feeds show one direction only, and then there is one chart."""
    charts = [chart_of("Inbound", traffic, traffic.inbound, unit)]
    if traffic.outbound.packets:
        charts.append(chart_of("Outbound", traffic, traffic.outbound, unit))
    return charts


def attack_chart(incident: Incident, traffic: Traffic, whose: str, unit: Unit) -> TrafficChart:
    if incident.direction == "outbound":
        return chart_of(f"Traffic from {whose}", traffic, traffic.outbound, unit, incident)
    return chart_of(f"Traffic to {whose}", traffic, traffic.inbound, unit, incident)
