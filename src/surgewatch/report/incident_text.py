"""An incident in words, for the terminal and the report alike."""

from surgewatch.core.incident import Event, Incident, Share, Vector
from surgewatch.core.wording import counted, duration, scaled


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


def headline_of(event: Event, name: str = "") -> str:
    incident = event.incident
    target = f"{incident.target} ({name})" if name else incident.target
    if event.absorbed_by:
        return f"MERGED: attack on {target} is part of incident {event.absorbed_by}"
    if event.interrupted:
        return f"UNWATCHED: surgewatch stopped during the attack on {target}"
    if event.kind == "end":
        return f"OVER: attack on {target}"
    headline = f"{incident.severity.upper()}: attack on {target}"
    return f"{headline} goes on" if event.kind == "update" else headline


def summary_of(incident: Incident, in_full: bool = False) -> str:
    facts = facts_of(incident) | {"ID": incident.id}
    if in_full:
        facts["reasons"] = "; ".join(reason.about for reason in incident.reasons)
        facts["normal"] = "; ".join(
            f"{each.traffic} {each.normal_pps:,.0f} packets/s, in the attack {each.pps:,.0f}"
            for each in incident.against_normal
            if each.normal_pps is not None
        )
    lines = [f"  {name:<9}{text}" for name, text in facts.items() if text]
    rules = [f"{rule} ({rule.estimates})" for rule in incident.rules if "nftables" in rule.formats]
    lines += [f"  {'rule':<9}{text}" for text in rules + incident.rule_notes]
    return "\n".join(lines)
