"""Where rules may apply, for how long, and on whose word."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from ipaddress import collapse_addresses
from typing import Any, Literal, NamedTuple, get_args

from surgewatch.core.addresses import Prefix, PrefixSet, contains, longest_match, parsed, text_of
from surgewatch.core.evidence import Evidence
from surgewatch.core.incident import SEVERITIES, Incident, Severity
from surgewatch.core.rule import Match, Rule, RuleFormat
from surgewatch.mitigation.derivation import derive
from surgewatch.mitigation.outbound import outbound_rules

Mode = Literal["propose", "approve", "automatic"]
PENDING = "No rule yet: the incident waits for its turn."
_ONLY_OVER_LIMIT = "No rule: the traffic is over your limit, but may be legitimate."


class OwnResponse(NamedTuple):
    """A customer's, for one of its prefixes."""

    prefix: Prefix
    mode: Mode
    automatic_severity: Severity


@dataclass(frozen=True)
class Policy:
    protected: tuple[Prefix, ...] = ()
    """Without any, rules may be proposed for every address."""
    never_mitigate: tuple[Prefix, ...] = ()
    trusted: tuple[Prefix, ...] = ()
    rule_seconds: float = 600
    max_rules: int = 100
    widest_ipv4: int = 22
    widest_ipv6: int = 48
    rtbh_communities: tuple[str, ...] = ("65535:666",)  # BLACKHOLE, RFC 7999
    rtbh_next_hop_ipv4: str = "192.0.2.1"
    rtbh_next_hop_ipv6: str = "100::1"  # RFC 6666
    mode: Mode = "propose"
    via: tuple[RuleFormat, ...] = ("nftables",)
    automatic_severity: Severity = "medium"
    """Below this, rules wait for approval."""
    black_hole_bps: tuple[tuple[Prefix, float], ...] = ()
    """For each protected prefix: the rate from which a black hole is automatic."""
    interfaces: tuple[str, ...] = ()
    """Where nftables drops at ingress."""
    own_responses: tuple[OwnResponse, ...] = ()

    @cached_property
    def modes(self) -> set[Mode]:
        return {self.mode, *(each.mode for each in self.own_responses)}

    @property
    def enforces(self) -> bool:
        return self.modes != {"propose"}

    def response_to(self, rule: Rule) -> tuple[Mode, Severity]:
        """For a rule over several customers, the most cautious of those whom it touches."""
        own_side = rule.match.sources if rule.is_outbound else [rule.target]
        touched = [each for side in own_side for each in self._responses_in(parsed(side))]
        modes = [each.mode for each in touched if each.mode != "propose"]
        if not touched:  # its sources are forged
            return self.mode, self.automatic_severity
        if touched[0].mode == "propose":
            return "propose", touched[0].automatic_severity
        severities = (each.automatic_severity for each in touched)
        return min(modes, key=get_args(Mode).index), max(severities, key=SEVERITIES.index)

    @cached_property
    def _responses_in(self) -> Callable[[Prefix], list[OwnResponse]]:
        """That of the prefix as a whole, and then those of the customers inside it."""
        by_prefix = {each.prefix: each for each in self.own_responses}

        @lru_cache(4096)
        def responses(whole: Prefix) -> list[OwnResponse]:
            usual = OwnResponse(whole, self.mode, self.automatic_severity)
            inside = [each for each in self.own_responses if contains(whole, each.prefix)]
            return [longest_match(by_prefix, whole) or usual, *inside]

        return responses

    def black_hole_threshold(self, target: str) -> float:
        return longest_match(dict(self.black_hole_bps), parsed(target)) or math.inf

    def destinations_of(self, rule: Rule) -> list[Prefix]:
        return [parsed(rule.target)] if rule.is_outbound else self.pieces_of(rule.target)

    def pieces_of(self, target: str) -> list[Prefix]:
        """The parts of a target that may be filtered."""
        whole = parsed(target)
        if self._is_too_wide(whole):
            return []
        pieces: list[Any] = [whole]
        if self.protected and not any(contains(each, whole) for each in self.protected):
            inside: list[Any] = [each for each in self.protected if contains(whole, each)]
            pieces = list(collapse_addresses(inside))
        own, *inside = self._responses_in(whole)
        unwilling = [each.prefix for each in inside if each.mode == "propose" != own.mode]
        for spared in (*self.never_mitigate, *unwilling):
            pieces = [
                part
                for piece in pieces
                if not contains(spared, piece)
                for part in (piece.address_exclude(spared) if contains(piece, spared) else [piece])
            ]
        return sorted(pieces)

    def _is_too_wide(self, target: Prefix) -> bool:
        return target.prefixlen < (self.widest_ipv4 if target.version == 4 else self.widest_ipv6)

    def trusted_for(self, target: Prefix) -> list[Prefix]:
        same: list[Any] = [each for each in self.trusted if each.version == target.version]
        return list(collapse_addresses(same))

    @cached_property
    def _trusted(self) -> PrefixSet:
        return PrefixSet([text_of(each) for each in self.trusted])

    def with_rules(
        self, incident: Incident, evidence: Evidence | None, before: Incident | None = None
    ) -> Incident:
        """`before` is the same incident as it was last reported."""
        if incident.trigger == "limit":
            return replace(incident, rules=[], rule_notes=[_ONLY_OVER_LIMIT])
        if incident.direction == "inbound" and not self.pieces_of(incident.target):
            is_wide = self._is_too_wide(parsed(incident.target))
            why = "is wider than rules may be" if is_wide else "is not to be mitigated"
            return replace(incident, rules=[], rule_notes=[f"No rule: the target {why}."])
        if evidence is None or not len(evidence.attack):
            notes = [PENDING]
            rules, notes = (before.rules, before.rule_notes) if before else ([], notes)
        elif incident.direction == "outbound":
            rules = list(
                filter(self.allows, outbound_rules(incident, evidence.attack, self.protected))
            )
            notes = [] if rules else ["No rule: the host or its victim is to be spared."]
        else:
            rules, notes = derive(incident, evidence, self._trusted, before.rules if before else ())
        return replace(incident, rules=rules, rule_notes=notes)

    def rules_for(self, incident: Incident, formats: Sequence[RuleFormat]) -> list[Rule]:
        rules = [rule for rule in incident.rules if set(rule.formats) & set(formats)]
        if "rtbh" in formats and incident.direction == "inbound" and incident.trigger != "limit":
            note = "It takes the target off the network."
            rules.append(Rule(incident.target, Match(), None, 0, 1, 1, ("rtbh",), note))
        return [rule for rule in rules if self.allows(rule)]

    def allows(self, rule: Rule) -> bool:
        target, sources = parsed(rule.target), map(parsed, rule.match.sources)
        # A black hole spares no source, so what is trusted must at least not lie in it.
        if rule.is_black_hole:
            sources = map(parsed, [rule.target])
        if any(contains(each, source) for source in sources for each in self.trusted):
            return False
        if rule.is_outbound:
            is_spared = any(contains(each, target) for each in self.trusted + self.never_mitigate)
            return not is_spared and all(map(self.pieces_of, rule.match.sources))
        is_too_wide = rule.is_black_hole and target.num_addresses > 1
        return bool(self.pieces_of(rule.target)) and not is_too_wide

    def size_of(self, rule: Rule, formats: Sequence[RuleFormat]) -> int:
        """A router holds a route for each piece of the target and each source, trusted ones too."""
        if "flowspec" not in formats or "flowspec" not in rule.formats:
            return 1
        sources = max(len(rule.match.sources), 1) + len(self.trusted_for(parsed(rule.target)))
        return len(self.destinations_of(rule)) * sources
