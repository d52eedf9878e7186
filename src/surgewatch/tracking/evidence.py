"""What rules are derived from: an incident's attack samples, and what its target had before."""

from numpy.lib.recfunctions import structured_to_unstructured

from surgewatch.core import tuning
from surgewatch.core.baseline import Baselines
from surgewatch.core.clients import Clients, known_at
from surgewatch.core.evidence import REMOTE_SERVICE, AttackSamples, Evidence
from surgewatch.core.heavy_hitters import Ranking
from surgewatch.core.jit import Records
from surgewatch.core.packet import UDP
from surgewatch.core.units import NANOSECONDS
from surgewatch.tracking.open_incident import OpenIncident

_MOST_SOURCES = 1000


def evidence_of(
    incident: OpenIncident,
    attack: AttackSamples,
    baselines: Baselines,
    clients: Clients,
    start_ns: int,
    windows: Records,
) -> Evidence:
    """`start_ns` is the attack's, by the detector's time."""
    profile = baselines["service_profile"].flatten()
    sees_outbound = bool(baselines["last_sent_ns"].any())
    # An attack may have crept in before it was noticed, or have been sent ahead on purpose.
    is_established = profile["first_ns"] < start_ns - tuning.PROVEN_SERVICE_NS // 2
    is_unasked = sees_outbound & (profile["role"] == REMOTE_SERVICE) & (profile["protocol"] == UDP)
    is_unasked &= profile["first_ns"] > start_ns - tuning.PROVEN_SERVICE_NS
    is_real = profile["is_served"] | (is_established | (profile["cleared"] > 1)) & ~is_unasked
    profile["source_low"][~is_established] = 0
    pps, byte_rate = (
        structured_to_unstructured(baselines[name], float).sum(axis=0)
        for name in ("baseline_pps", "baseline_byte_rate")
    )
    heavy_hitters = incident.volume.forensics().heavy_hitters
    return Evidence(
        attack=attack,
        windows=windows,
        heavy_sources=heavy_hitters.top(_MOST_SOURCES)[Ranking.SOURCE],
        service_profile=profile[is_real & (profile["role"] > 0)],
        baseline_pps=pps,
        baseline_byte_rate=byte_rate,
        baseline_seconds=incident.watched_seconds,
        clients=known_at(clients, start_ns // NANOSECONDS),
        usage=incident.usage.by_service if incident.usage else {},
        sees_outbound=sees_outbound,
        is_crowded=bool((baselines["crowded_ns"] > start_ns - tuning.PROVEN_BONUS_NS).any()),
    )
