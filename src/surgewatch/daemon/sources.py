"""An attack's heaviest sources, as they are kept for an abuse report."""

from surgewatch.core.addresses import prefix_of, text_of
from surgewatch.core.evidence import Evidence
from surgewatch.core.packet import TCP, UDP
from surgewatch.core.rule import PROTOCOL_NAMES
from surgewatch.daemon.storage.stored_incident import Source
from surgewatch.inputs.origins import Origins
from surgewatch.mitigation.culprits import SOURCE, known_sources


def sources_of(evidence: Evidence, origins: Origins) -> list[Source]:
    """The target's earlier clients are left out, as nobody should be blamed for retrying."""
    clients = known_sources(evidence)
    heavy = {(high, low): packets for high, low, packets in evidence.heavy_sources}
    addresses = [each for each in heavy if each not in clients]
    samples = evidence.attack[[*SOURCE, "protocol", "source_port"]].tolist()
    seen = {(high, low): (protocol, port) for high, low, protocol, port in samples}
    sources = []
    for address, origin in zip(addresses, origins.of(addresses), strict=True):
        protocol, port = seen.get(address, (None, None))
        sources.append(
            Source(
                text_of(prefix_of(*address)),
                round(heavy[address]),
                None if protocol is None else PROTOCOL_NAMES.get(protocol, str(protocol)),
                port if protocol in (TCP, UDP) else None,
                origin.network or None,
                origin.network_name or None,
                origin.country or None,
            )
        )
    return sources
