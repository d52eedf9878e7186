"""The few matches that cover most of an attack and least of anything else."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgewatch.core.addresses import PrefixSet, number_of, parsed
from surgewatch.core.evidence import AttackSamples, Evidence
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.incident import Incident, VectorName
from surgewatch.core.packet import ACK, ICMP, ICMPV6, LATER_FRAGMENT, RST, SYN, TCP, UDP
from surgewatch.core.ports import REFLECTORS
from surgewatch.core.rule import STATEFUL_FORMATS, STATELESS_FORMATS, Match, Rule
from surgewatch.mitigation.candidates import candidates, family_of
from surgewatch.mitigation.culprits import heavy_sources, known_sources
from surgewatch.mitigation.defences import BOTH_DIRECTIONS, Defences
from surgewatch.mitigation.limits import safe_limit
from surgewatch.mitigation.matching import Mask, matching
from surgewatch.mitigation.services import UNLIKELY, WATCHED_AFTER_SECONDS, Service, services_of

MOST_RULES = 10
CLEAN = 0.005
"""A match may be dropped if it takes no more of any service."""
_LEAST_COVERAGE = 0.005
_WORTH_A_NOTE = 0.03
_AS_GOOD = 0.97
_WORTH_A_DEFENCE = 0.2
_MOST_FAMILIES = 16
_MOST_SERVICES = 400
_TRIES = 3
_FIRST_FRAGMENT_BYTES = 500
_COMPLETED = (VectorName.CONNECTION_FLOOD, VectorName.REQUEST_FLOOD, VectorName.SLOW_CONNECTIONS)


@dataclass(frozen=True)
class _Option:
    match: Match
    share: float
    """Of the family."""
    harm: float
    harmed: str
    total_harm: float
    touches_vital: bool
    is_minor: bool
    collateral: float
    """Its harm to the services that were seen."""


def derive(
    incident: Incident, evidence: Evidence, trusted: PrefixSet, kept: Sequence[Rule] = ()
) -> tuple[list[Rule], list[str]]:
    """Rules, and notes on what has none. Those to be `kept` stay as long as they are of use."""
    attack = evidence.attack
    is_open = ~trusted.contain(attack["source_high"], attack["source_low"])
    services = services_of(evidence, parsed(incident.target).version)
    if len(services) > _MOST_SERVICES:  # the hosts of a prefix differ mostly in their peers
        services = list(dict.fromkeys(replace(each, peer=0) for each in services))
    rules, notes = _Cover(incident, evidence, services, is_open, is_stateful=True).rules(kept)
    if any(not rule.is_plain for rule in rules):
        stateless, more = _Cover(incident, evidence, services, is_open, is_stateful=False).rules(
            kept
        )
        notes += [f"FlowSpec keeps no state. {note}" for note in more if note not in notes]
    else:
        stateless = [replace(rule, formats=STATELESS_FORMATS) for rule in rules]
    shared = {rule.id for rule in rules} & {rule.id for rule in stateless}
    rules = [
        replace(r, formats=STATEFUL_FORMATS + STATELESS_FORMATS) if r.id in shared else r
        for r in rules
    ]
    if (share := np.average(~is_open, weights=attack["packets"] + 1e-9)) >= _WORTH_A_NOTE:
        notes.append(f"{share:.0%} of the attack bears trusted source addresses, and passes.")
    return rules + [rule for rule in stateless if rule.id not in shared], notes


class _Cover:
    """A greedy set cover of the attack's samples."""

    def __init__(
        self,
        incident: Incident,
        evidence: Evidence,
        services: list[Service],
        is_open: Mask,
        is_stateful: bool,
    ) -> None:
        self._incident, self._evidence, self._services = incident, evidence, services
        self._is_stateful = is_stateful
        self._formats = STATEFUL_FORMATS if is_stateful else STATELESS_FORMATS
        self._attack, self._is_open = evidence.attack, is_open.copy()
        self._weights = self._attack["packets"] / max(self._attack["packets"].sum(), 1e-9)
        self._rules: list[Rule] = []
        self._is_completed = any(
            vector.name in _COMPLETED and vector.service != "dns" for vector in incident.vectors
        )
        heavy = heavy_sources(self._attack, incident.peak_pps, self._is_completed)
        self._culprits = heavy - known_sources(evidence)
        self._defences = Defences(incident, evidence, heavy if self._is_completed else set())

    def rules(self, kept: Sequence[Rule]) -> tuple[list[Rule], list[str]]:
        for rule in kept:
            if set(self._formats) & set(rule.formats) and rule.target == self._incident.target:
                self._keep(rule)
        settled = len(self._rules)
        notes: list[str] = []
        families = self._families()
        if self._is_completed:  # one rule for all packets of those who hold the connections
            families.insert(0, (Match(TCP), self._attack["protocol"] == TCP))
        for family, members in families:
            for _ in range(_TRIES):
                option = self._best(family, members & self._is_open)
                if (not option or option.harm > CLEAN) and self._defend(family, members, option):
                    break
                if not option or not self._take(option):
                    break
            left = self._weights @ (members & self._is_open)
            if left >= _WORTH_A_NOTE and not (
                notes and self._is_completed and family.protocol == TCP
            ):
                notes.append(self._why_not(family, left, option))
        rules = self._rules[:settled] + _merged(self._rules[settled:])
        return _largest(_with_port_zero(rules, self._attack)), notes

    def _keep(self, rule: Rule) -> None:
        """A defence changes what the attack looks like, so it stays while anything meets it."""
        old = self._rated(rule.match, 1, self._services)
        if rule.tool in (None, "reset") and not (rule.limit_pps and rule.spared_sources):
            if old.harm <= CLEAN or (rule.limit_pps and not old.touches_vital):
                self._take(old)
        elif rule.needs_approval or rule.collateral is None:
            return  # it is derived anew, since more may be known by now
        elif (taken := matching(rule.match, self._attack) & self._is_open).any():
            self._is_open &= ~taken
            self._rules.append(rule)

    def _defend(self, family: Match, members: Mask, option: _Option | None) -> bool:
        members = members & self._is_open
        if not self._is_stateful or self._weights @ members < _WORTH_A_DEFENCE:
            return False
        match = self._at_main_port(family, members)
        match = option.match if option and family.protocol == UDP else match
        match = replace(match, sources=(), unsolicited=False)
        members &= matching(match, self._attack) & ~self._defences.would_spare(self._attack)
        share = float(self._weights @ members)
        if share < _WORTH_A_DEFENCE:
            return False
        samples, pps, rule = self._attack[members], self._incident.peak_pps * share, None
        if self._rated(match, 1, self._services).touches_vital:
            return False
        if family.protocol == TCP and family.flags_set == SYN and self._has_syn_flood:
            rule = self._defences.syn_proxy(match, samples)
        elif family == Match(TCP) and self._is_completed:
            rule = self._defences.against_connections(match, samples, pps)
        elif family == Match(UDP):
            rule = self._defences.against_datagrams(match, samples, pps)
        if rule:
            self._is_open &= ~members
            self._add(replace(rule, coverage=round(rule.coverage * share, 3)))
        return bool(rule)

    @property
    def _has_syn_flood(self) -> bool:
        return any(each.name == VectorName.SYN_FLOOD for each in self._incident.vectors)

    def _at_main_port(self, family: Match, members: Mask) -> Match:
        if family.protocol not in (TCP, UDP) or family.later_fragments:
            return family
        samples = self._attack[members]
        port = int(np.bincount(samples["destination_port"], samples["packets"], 1).argmax())
        return replace(family, destination_ports=((port, port),))

    def _add(self, rule: Rule) -> None:
        if parsed(rule.target).num_addresses > 1 and (rule.tool or rule.match.sources):
            rule = replace(rule, needs_approval=True)  # the clients of a prefix are not known
        if self._evidence.baseline_seconds < WATCHED_AFTER_SECONDS:
            needs_approval = rule.needs_approval or not _drops_reflectors(rule)
            rule = replace(rule, collateral=None, needs_approval=needs_approval)
        self._rules.append(rule)

    def _families(self) -> list[tuple[Match, Mask]]:
        """The largest first."""
        fields = ["protocol", "source_port", "flags", "record_flags", "icmp_type", "is_single"]
        places = defaultdict(list)
        for index, (protocol, port, *rest) in enumerate(self._attack[fields].tolist()):
            places[protocol, port * (port in REFLECTORS), *rest].append(index)
        members: dict[Match, Mask] = defaultdict(lambda: np.zeros(len(self._attack), bool))
        for key, some in places.items():
            if (
                key[0] or not key[3] & IS_AGGREGATE
            ):  # flow tables write protocol 0 for all that they lump
                members[family_of(*key)][some] = True
        return sorted(members.items(), key=lambda item: -(self._weights @ item[1]))[:_MOST_FAMILIES]

    def _best(self, family: Match, members: Mask) -> _Option | None:
        if self._weights @ members < _LEAST_COVERAGE:
            return None
        samples = self._attack[members]
        weights = samples["packets"] / samples["packets"].sum()
        services = [each for each in self._services if each.share_in(family)]
        # Ordinary packets hide among the samples, so a wider rule needs the model's own word.
        needs_marks = family.protocol in (TCP, UDP) and not _is_by_product(family)
        options = [
            self._rated(match, float(weights @ mask), services)
            for match, mask in candidates(
                family, samples, services, self._culprits, self._is_stateful
            )
            if (samples["is_marked"] @ mask or not needs_marks)
            and (match.sources or not self._has_handshakes(family))
            and not (match.unsolicited and self._has_handshakes(family))
        ]
        options = [
            each for each in options if each.share * (self._weights @ members) >= _LEAST_COVERAGE
        ]
        clean = [each for each in options if each.harm <= CLEAN]
        stateless = [each for each in clean if not each.match.unsolicited and each.share >= 0.5]
        limitable = [each for each in options if not each.touches_vital and each.share >= 0.5]
        if stateless or clean:
            return _simplest(stateless or clean)
        return _narrowest(limitable) if limitable and not self._has_handshakes(family) else None

    def _has_handshakes(self, family: Match) -> bool:
        """Such connections are no strangers to a stateful filter, and look like any client's."""
        return self._is_completed and family.protocol == TCP and family.flags_set != SYN

    def _rated(self, match: Match, share: float, services: list[Service]) -> _Option:
        halves = frozenset(number_of(parsed(each)) % (1 << 64) for each in match.sources)
        every_harm = ((each.share_in(match, halves), each) for each in services)
        harms = [(harm, each) for harm, each in every_harm if harm]
        ranked = ((harm, each.is_vital, each.name) for harm, each in harms)
        worst, _, harmed = max(ranked, default=(0, False, ""))
        total = sum(harm for harm, _ in harms)
        touches_vital = any(harm > CLEAN and each.is_vital for harm, each in harms)
        is_minor = all(each.protocol in (ICMP, ICMPV6) for harm, each in harms if harm > CLEAN)
        collateral = max((harm for harm, each in harms if each.is_seen), default=0)
        return _Option(match, share, worst, harmed, total, touches_vital, is_minor, collateral)

    def _take(self, option: _Option) -> bool:
        taken = matching(option.match, self._attack) & self._is_open
        coverage, limit, dropped, note = float(self._weights @ taken), None, 1.0, ""
        if coverage < _LEAST_COVERAGE:
            return False
        if option.harm > CLEAN:
            limit = self._limit_for(option.match)
            dropped = 1 - limit / max(self._incident.peak_pps * coverage, limit)
            note = f"It cannot be told from {option.harmed}, so both are limited."
        elif option.match.unsolicited:
            note = BOTH_DIRECTIONS
            if _cuts_untracked(option.match):
                note += " An unknown peer's connection from before the rule may hang."
        if coverage * dropped < _LEAST_COVERAGE:
            return False
        self._is_open &= ~taken
        figures = (
            round(self._length_of(option.match)),
            round(coverage * dropped, 3),
            round(option.collateral * dropped, 4),
        )
        rule = Rule(self._incident.target, option.match, limit, *figures, self._formats, note)
        is_blind = option.match.unsolicited and not self._evidence.sees_outbound
        if _cuts_untracked(option.match):
            rule = self._defences.sparing(rule)
            is_blind |= not (self._defences.knows_all_clients and option.match.destination_ports)
        if self._may_reset(option.match):
            rule = replace(rule, tool="reset")
        # Or a small flood could have us deny the very service that it aims at.
        is_harmful = bool(limit) and not option.is_minor
        self._add(replace(rule, needs_approval=is_blind or is_harmful))
        return True

    def _may_reset(self, match: Match) -> bool:
        """It ends whole connections, whichever of their packets the match takes."""
        if not (self._is_stateful and match.sources and self._has_handshakes(match)):
            return False
        whole = Match(TCP, destination_ports=match.destination_ports, sources=match.sources)
        return self._rated(whole, 1, self._services).harm <= CLEAN

    def _length_of(self, match: Match) -> float:
        weights = self._weights * matching(match, self._attack) + 1e-12
        return max(float(np.average(self._attack["length"], weights=weights)), 1)

    def _limit_for(self, match: Match) -> int:
        return safe_limit(match, self._length_of(match), self._evidence)

    def _why_not(self, family: Match, share: float, option: _Option | None) -> str:
        what = f"{family} ({share:.0%} of the attack)"
        if option and option.harm > CLEAN:
            return (
                f"No rule for {what}: it looks like {option.harmed}, and is slower than a safe "
                f"limit of {self._limit_for(option.match):,} packets/s."
            )
        family = self._at_main_port(family, matching(family, self._attack))
        rated = self._rated(family, 1, self._services)
        because = f"it cannot be told from {rated.harmed}" if rated.harm else "too little is known"
        return f"No safe rule for {what}: {because}."


def _merged(rules: list[Rule]) -> list[Rule]:
    """Drops that differ only in a reflector's port or an ICMP type become one."""
    merged: dict[object, Rule] = {}
    for rule in rules:
        match, own = rule.match, rule.match.icmp_types or rule.match.source_ports
        is_mergeable = rule.limit_pps is None and own and all(a == b for a, b in own)
        key = (replace(match, source_ports=(), icmp_types=()),) if is_mergeable else rule.id
        if other := merged.get(key):
            ports = tuple(sorted({*match.source_ports, *other.match.source_ports}))
            types = tuple(sorted({*match.icmp_types, *other.match.icmp_types}))
            rule = replace(
                other,
                match=replace(match, source_ports=ports, icmp_types=types),
                coverage=round(other.coverage + rule.coverage, 3),
                collateral=max(other.collateral, rule.collateral, key=lambda each: each or 0),
                needs_approval=other.needs_approval or rule.needs_approval,
            )
        merged[key] = rule
    return list(merged.values())


def _largest(rules: list[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: -rule.coverage)[:MOST_RULES]


def _is_by_product(family: Match) -> bool:
    return bool(family.later_fragments or family.flags_set == RST)


def _cuts_untracked(match: Match) -> bool:
    takes_acks = ACK & (match.flags_set | match.flags_clear) == match.flags_set
    return match.unsolicited and match.protocol == TCP and takes_acks


def _drops_reflectors(rule: Rule) -> bool:
    ports = rule.match.source_ports
    is_known = all(first == last and first in REFLECTORS for first, last in ports)
    return rule.match.protocol == UDP and bool(ports) and is_known and not rule.limit_pps


def _with_port_zero(rules: list[Rule], attack: AttackSamples) -> list[Rule]:
    """A record from port 0 to port 0 is a later fragment, or else really has those ports.

    Without first fragments beside it, nothing tells which, so both are dropped.
    """
    is_later = attack["record_flags"] & LATER_FRAGMENT != 0
    is_guess = is_later & (attack["record_flags"] & IS_AGGREGATE != 0)
    is_first = ~is_later & (attack["length"] >= _FIRST_FRAGMENT_BYTES)
    if attack["packets"] @ is_first >= _LEAST_COVERAGE * (attack["packets"] @ is_guess):
        return rules
    both = []
    for rule in rules:
        if rule.match.later_fragments:
            zero = ((0, 0),)
            match = replace(
                rule.match, later_fragments=False, source_ports=zero, destination_ports=zero
            )
            note = "Flow records show fragments as port 0, so this may be the rule that matches."
            both += [replace(rule, match=match), replace(rule, coverage=0, note=note)]
        else:
            both.append(rule)
    return both


def _conditions(match: Match) -> int:
    parts = match.source_ports, match.destination_ports, match.lengths, match.sources
    return sum(map(bool, parts)) + sum(len(ports) > 4 for ports in parts[:2])


def _nearly_best(options: list[_Option]) -> list[_Option]:
    best = max(each.share for each in options)
    return [each for each in options if each.share >= _AS_GOOD * best]


def _simplest(options: list[_Option]) -> _Option:
    """Each further condition is one more thing that the attack may change."""
    return min(
        _nearly_best(options),
        key=lambda each: (
            each.harm > UNLIKELY / 2,
            each.match.unsolicited,
            _conditions(each.match),
            -round(each.share, 2),
            each.harm,
        ),
    )


def _narrowest(options: list[_Option]) -> _Option:
    return min(
        _nearly_best(options),
        key=lambda each: (
            round(each.total_harm, 1),
            _conditions(each.match),
            each.match.unsolicited,
        ),
    )
