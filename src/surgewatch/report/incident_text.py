"""An incident in words, for the terminal and the report alike."""

from surgewatch.core.incident import Event, Incident, Share, Vector
from surgewatch.core.thresholds import WHOLE_LINK
from surgewatch.core.wording import counted, duration, scaled

_LEAST_NOTABLE_SHARE = 0.01


def vector_name(vector: Vector) -> str:
    return f"{vector.name} ({vector.service})" if vector.service else vector.name


def _shares(shares: list[Share]) -> str:
    notable = [each for each in shares[:3] if each.share >= _LEAST_NOTABLE_SHARE]
    return ", ".join(f"{each.value} {each.share:.0%}" for each in notable)


def _error(incident: Incident, figure: str) -> str:
    if figure not in incident.ranges:
        return ""
    value = getattr(incident, figure)
    error = max(abs(end - value) for end in incident.ranges[figure]) / max(value, 1)
    return f" (±{max(error, 0.01):.0%})"


def _sources(incident: Incident) -> str:
    seen = counted(incident.sources, "source")
    if "sources" not in incident.ranges:
        return seen
    low, high = incident.ranges["sources"]
    if low < incident.sources:
        return seen + _error(incident, "sources")
    return f"at least {seen} (likely {low:,} to {high:,})"


def facts_of(incident: Incident) -> dict[str, str]:
    start = incident.start.strftime("%Y-%m-%d %H:%M:%S.%f")[:-3] + " UTC"
    if incident.start_margin_seconds >= 1:
        start += f" or up to {duration(incident.start_margin_seconds)} earlier"
    lasted = duration(incident.seconds)
    found = duration(max((incident.detected_at - incident.start).total_seconds(), 0))
    about = "about " if incident.estimated else ""
    interval = "extrapolated from" if incident.peak_seconds < 1 else "over"
    facts = {
        "when": f"{start}, for {lasted}; detected after {found}",
        "peak": f"{about}{incident.peak_pps:,} packets/s{_error(incident, 'peak_pps')}, "
        f"{scaled(incident.peak_bps, 'bit/s')}, {interval} {duration(incident.peak_seconds)}",
        "total": f"{about}{counted(incident.packets, 'packet')}{_error(incident, 'packets')}, "
        f"{scaled(incident.bytes, 'B')}, from {_sources(incident)}",
        "vectors": ", ".join(f"{vector_name(each)} {each.share:.0%}" for each in incident.vectors),
        "service": "most of its clients went unanswered" * incident.service_down,
        "from": _shares(incident.top_sources) or _shares(incident.top_source_prefixes),
        "networks": _shares(incident.top_source_networks),
        "country": _shares(incident.top_source_countries),
        "to ports": _shares(incident.top_destination_ports),
    }
    return {name: text for name, text in facts.items() if text}


def subject_of(incident: Incident, name: str = "") -> str:
    """`name` is that of the protected side."""
    name = f" ({name})" if name else ""
    if incident.direction == "outbound":
        origin = f" from {incident.origin}{name}" if incident.origin else ""
        return f"outbound attack{origin} on {incident.target}"
    target = "the whole link" if incident.target == WHOLE_LINK else incident.target
    what = {"model": "attack on", "surge": "surge to", "limit": "traffic over the limit for"}
    return f"{what[incident.trigger]} {target}{name}"


def headline_of(event: Event, name: str = "") -> str:
    incident = event.incident
    subject = subject_of(incident, name)
    if event.absorbed_by:
        return f"MERGED: {subject} is part of incident {event.absorbed_by}"
    if event.feed_lost:
        return f"UNWATCHED: the feed was lost during the {subject}, which may still be on"
    if event.interrupted:
        return f"UNWATCHED: surgewatch stopped during the {subject}"
    if event.kind == "end":
        return f"OVER: {subject}"
    headline = f"{incident.severity.upper()}: {subject}"
    return f"{headline} goes on" if event.kind == "update" else headline


def summary_of(incident: Incident, in_full: bool = False) -> str:
    facts = facts_of(incident) | {"ID": incident.id}
    if in_full:
        facts["reasons"] = "; ".join(reason.about for reason in incident.reasons)
        facts["normal"] = "; ".join(
            f"{each.traffic} {each.normal_pps:,.0f} packets/s, mean of the attack {each.pps:,.0f}"
            for each in incident.against_normal
            if each.normal_pps is not None
        )
    lines = [f"  {name:<9}{text}" for name, text in facts.items() if text]
    rules = [f"{rule} ({rule.estimates})" for rule in incident.rules if "nftables" in rule.formats]
    rules = list(map(str, incident.mitigation)) or rules
    lines += [f"  {'rule':<9}{text}" for text in rules + incident.rule_notes]
    return "\n".join(lines)
