"""An incident in words, for the terminal and the report alike."""

from surgewatch.records.incident import Incident, Share, Vector
from surgewatch.wording import counted, duration, scaled


def vector_name(vector: Vector) -> str:
    return f"{vector.name} ({vector.service})" if vector.service else vector.name


def _shares(shares: list[Share]) -> str:
    return ", ".join(f"{share.value} {share.share:.0%}" for share in shares[:3])


def facts_of(incident: Incident) -> dict[str, str]:
    start = incident.start.strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]
    lasted = duration((incident.end - incident.start).total_seconds())
    found = duration(max((incident.detected_at - incident.start).total_seconds(), 0))
    about = "about " if incident.estimated else ""
    sources = counted(incident.sources, "source")
    facts = {
        "when": f"{start} UTC, for {lasted}; detected after {found}",
        "peak": f"{about}{incident.peak_pps:,} packets/s, {scaled(incident.peak_bps, 'bit/s')}",
        "total": f"{about}{counted(incident.packets, 'packet')}, {scaled(incident.bytes, 'B')}, "
        f"from {'at least ' if incident.estimated else ''}{sources}",
        "vectors": ", ".join(f"{vector_name(each)} {each.share:.0%}" for each in incident.vectors),
        "from": _shares(incident.top_sources),
        "to ports": _shares(incident.top_destination_ports),
    }
    return {name: text for name, text in facts.items() if text}
