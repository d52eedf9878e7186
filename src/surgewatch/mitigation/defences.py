"""What nftables can do where no match tells the attack from the target's clients."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.clients import service_of
from surgewatch.core.evidence import AttackSamples, Evidence
from surgewatch.core.incident import Incident
from surgewatch.core.packet import ACK, RST, SYN, TCP
from surgewatch.core.rule import SOURCE_CONNECTIONS, STATEFUL_FORMATS, Match, Rule
from surgewatch.mitigation.culprits import (
    SOURCE,
    Source,
    address_of,
    connections_by_source,
    known_sources,
    packets_by_source,
)
from surgewatch.mitigation.limits import normal_rates, rounded
from surgewatch.mitigation.matching import Mask

BOTH_DIRECTIONS = "Load it where both directions pass."
_FEW_NEWCOMERS = 0.02
_LEAST_STRANGER_PPS = 100
_SOURCE_PPS = 500
_ENOUGH_COVERAGE = 0.5


class Defences:
    """Each gives a rule whose coverage is of the samples that it was given."""

    def __init__(self, incident: Incident, evidence: Evidence, proven: set[Source]) -> None:
        """`proven` attackers have finished handshakes, so nobody has forged their addresses."""
        self._incident, self._evidence = incident, evidence
        self._known = known_sources(evidence) - proven

    @cached_property
    def _spared(self) -> tuple[str, ...]:
        return tuple(sorted(map(address_of, self._known)))

    def would_spare(self, samples: AttackSamples) -> Mask:
        return np.array([each in self._known for each in samples[SOURCE].tolist()], bool)

    @property
    def knows_all_clients(self) -> bool:
        return 0 < len(self._evidence.clients) < tuning.MAX_KNOWN_CLIENTS / 2

    def sparing(self, rule: Rule) -> Rule:
        return replace(rule, spared=self._spared, spared_sources=len(self._spared))

    def _rule(self, match: Match, samples: AttackSamples) -> Rule:
        length = round(np.average(samples["length"], weights=samples["packets"] + 1e-9))
        return self.sparing(
            Rule(self._incident.target, match, None, length, 1, 0, STATEFUL_FORMATS)
        )

    def syn_proxy(self, match: Match, samples: AttackSamples) -> Rule:
        """The filter finishes each handshake itself, which a forged source cannot."""
        rule = self._rule(replace(match, source_ports=(), lengths=()), samples)
        is_blind = not self._evidence.sees_outbound
        return replace(rule, tool="syn_proxy", note=BOTH_DIRECTIONS, needs_approval=is_blind)

    def against_datagrams(self, match: Match, samples: AttackSamples, pps: float) -> Rule | None:
        """A limit for each source spares new clients too, so it comes first."""
        by_source = packets_by_source(samples)
        total = by_source.total()
        seen = Counter(samples[SOURCE].tolist())
        # One sample alone may be any of a million sources.
        shares = [packets / total for source, packets in by_source.items() if seen[source] > 2]
        coverage = sum(max(share - _SOURCE_PPS / pps, 0) for share in shares)
        if coverage < _ENOUGH_COVERAGE:
            return self.known_first(match, samples, pps)
        rule = replace(self._rule(match, samples), tool="source_rate", limit_pps=_SOURCE_PPS)
        if normal_rates(match, self._evidence)[0] < _SOURCE_PPS:
            return replace(rule, coverage=coverage)
        return self._at_newcomers_cost(rule, coverage)

    def against_connections(self, match: Match, samples: AttackSamples, pps: float) -> Rule | None:
        connections = connections_by_source(samples[samples["flags"] & ACK != 0])
        held = np.array([connections.get(each, 0) for each in samples[SOURCE].tolist()])
        excess = 1 - SOURCE_CONNECTIONS / np.maximum(
            held * _unseen_factor(samples), SOURCE_CONNECTIONS
        )
        coverage = float(np.average(excess, weights=samples["packets"] + 1e-9))
        if coverage < _ENOUGH_COVERAGE:
            openings = replace(match, flags_set=SYN, flags_clear=ACK | RST)
            share = np.average(samples["flags"] & SYN != 0, weights=samples["packets"] + 1e-9)
            return self.known_first(openings, samples, pps * float(share))
        return replace(
            self._rule(Match(TCP, (), match.destination_ports), samples),
            tool="source_connections",
            coverage=coverage,
            note=f"A source with more loses them all. {BOTH_DIRECTIONS}",
            # That source may be a new office behind NAT.
            needs_approval=not self._incident.service_down,
        )

    def known_first(self, match: Match, samples: AttackSamples, pps: float) -> Rule | None:
        """Strangers together get as much as all clients used to."""
        limit = max(rounded(normal_rates(match, self._evidence)[0]), _LEAST_STRANGER_PPS)
        if not self._spared or 1 - limit / max(pps, 1) < _ENOUGH_COVERAGE:
            return None
        rule = replace(self._rule(match, samples), limit_pps=limit)
        return self._at_newcomers_cost(rule, 1 - limit / pps)

    def _at_newcomers_cost(self, rule: Rule, coverage: float) -> Rule:
        ports = rule.match.destination_ports or ((0, 0),)
        usage = self._evidence.usage.get(service_of(rule.match.protocol or 0, ports[0][0]))
        newcomers = usage.newcomers if usage else None
        is_safe = newcomers is not None and (
            newcomers <= _FEW_NEWCOMERS or self._incident.service_down
        )
        return replace(
            rule,
            coverage=coverage,
            collateral=newcomers and round(newcomers * coverage, 4),
            note="New clients are limited with the attack.",
            needs_approval=not is_safe,
        )


def _unseen_factor(samples: AttackSamples) -> float:
    """The connections that there are, for each that the samples show (Chao, 1984)."""
    seen = Counter(samples[[*SOURCE, "source_port"]].tolist())
    times = Counter(seen.values())
    return 1 + times[1] * (times[1] - 1) / (2 * (times[2] + 1)) / len(seen)
