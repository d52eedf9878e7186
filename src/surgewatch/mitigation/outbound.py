"""Rules against a flood that a protected host sends."""

from collections import Counter
from dataclasses import replace

import numpy as np

from surgewatch.core.addresses import Prefix, parsed, text_of
from surgewatch.core.evidence import AttackSamples
from surgewatch.core.incident import Incident
from surgewatch.core.rule import STATEFUL_FORMATS, STATELESS_FORMATS, Match, Rule
from surgewatch.mitigation.matching import matching

_NEARLY_ALL = 0.97
_LEAST_SHARE = 0.03


def outbound_rules(
    incident: Incident, attack: AttackSamples, protected: tuple[Prefix, ...]
) -> list[Rule]:
    """Each cuts off one protocol toward the victim: from the host, or from all forged sources.

    What the host sent there before is not kept, so the collateral is unknown.
    """
    weights = attack["packets"] / max(attack["packets"].sum(), 1e-9)
    version = parsed(incident.target).version
    own = tuple(text_of(each) for each in protected if each.version == version)
    is_forged = not incident.origin or "@" in incident.origin
    sources = () if is_forged else (str(incident.origin),)
    rules = []
    for protocol in Counter(attack["protocol"].tolist()):
        match = Match(protocol, sources=sources)
        taken = matching(match, attack)
        if (share := float(weights @ taken)) < _LEAST_SHARE:
            continue
        port = int(np.bincount(attack["destination_port"], weights * taken).argmax())
        narrower = replace(match, destination_ports=((port, port),))
        if port and weights @ matching(narrower, attack) >= _NEARLY_ALL * share:
            match = narrower
        length = round(np.average(attack["length"], weights=weights * taken))
        coverage = round(float(weights @ matching(match, attack)), 3)
        rule = Rule(incident.target, match, None, length, coverage, None, STATEFUL_FORMATS)
        if is_forged:
            rule = replace(rule, spared=own, spared_sources=len(own))
        else:
            rule = replace(rule, formats=STATEFUL_FORMATS + STATELESS_FORMATS)
        rules.append(replace(rule, needs_approval=True, is_outbound=True))
    return rules
