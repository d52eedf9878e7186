"""The matches worth trying against one family of an attack's packets."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from surgewatch.core.evidence import AttackSamples
from surgewatch.core.flow import IS_AGGREGATE
from surgewatch.core.packet import (
    ACK,
    FIN,
    FLAGS_UNKNOWN,
    ICMP,
    ICMPV6,
    LATER_FRAGMENT,
    PORTS_UNKNOWN,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    URG,
)
from surgewatch.core.ports import REFLECTORS
from surgewatch.core.rule import Match, Ranges
from surgewatch.mitigation.culprits import SOURCE, Source, address_of
from surgewatch.mitigation.matching import Mask, matching
from surgewatch.mitigation.services import ANY, HIGH, Service

_FEW_PORTS = 4
_FEW_SOURCES = 8
_LEAST_SHARE = 0.2
_NEARLY_ALL = 0.99
_LEAST_OF_FEW = 0.03
_ALL_FLAGS = FIN | SYN | RST | PSH | ACK | URG


def family_of(
    protocol: int, port: int, flags: int, record_flags: int, icmp_type: int, is_single: bool
) -> Match:
    """The widest match that makes sense for a packet."""
    if record_flags & LATER_FRAGMENT:
        return Match(protocol, later_fragments=True)
    if protocol == UDP and port in REFLECTORS:
        return Match(UDP, source_ports=((port, port),))
    if protocol in (ICMP, ICMPV6):
        return Match(protocol, icmp_types=((icmp_type, icmp_type),))
    # A record's flags are those of all its packets together.
    is_exact = is_single or flags.bit_count() == 1
    if protocol != TCP or record_flags & FLAGS_UNKNOWN or not is_exact:
        return Match(protocol)
    if not flags & (SYN | ACK | RST) or (flags & SYN and flags & (FIN | RST)):
        return Match(TCP, flags_set=flags & _ALL_FLAGS, flags_clear=~flags & _ALL_FLAGS)
    checked = RST if flags & RST else SYN | ACK | RST
    return Match(TCP, flags_set=flags & checked, flags_clear=~flags & checked)


def candidates(
    family: Match,
    samples: AttackSamples,
    services: list[Service],
    culprits: set[Source],
    is_stateful: bool,
) -> Iterator[tuple[Match, Mask]]:
    """Each with the samples that it takes."""
    weights = samples["packets"] / samples["packets"].sum()
    choices = []
    for name, values in _narrowings(family, samples, services, culprits).items():
        masks = {value: matching(replace(family, **{name: value}), samples) for value in values}
        useful = [(name, v, mask) for v, mask in masks.items() if weights @ mask >= _LEAST_SHARE]
        # Reflectors answer to whichever port the attacker likes, but a flood keeps to its own.
        is_free = name == "destination_ports" and not family.source_ports and useful
        if is_free and len(useful[0][1]) == 1 and weights @ useful[0][2] >= _NEARLY_ALL:
            choices.append(useful[:1])
        else:
            choices.append([(name, getattr(family, name), np.ones(len(samples), bool)), *useful])
    # Filters track a fragmented packet only once it is whole.
    states = (False, True) if is_stateful and not family.later_fragments else (False,)
    for choice, unsolicited in product(product(*choices), states):
        match = replace(family, unsolicited=unsolicited, **{name: v for name, v, _ in choice})
        yield match, np.logical_and.reduce([mask for *_, mask in choice])


def _narrowings(
    family: Match, samples: AttackSamples, services: list[Service], culprits: set[Source]
) -> dict[str, list[Any]]:
    sources = [each for each in _few(samples, SOURCE, _FEW_SOURCES) if each in culprits]
    found: dict[str, list[Any]] = {
        "sources": [tuple(map(address_of, sources))] if sources else [],
        "lengths": _lengths(samples, services),
    }
    has_ports = not (samples["record_flags"] & (LATER_FRAGMENT | PORTS_UNKNOWN)).any()
    if family.protocol in (TCP, UDP) and has_ports:
        in_use = {each.ports[0] for each in services if each.ports[0] == each.ports[1]}
        unused = _all_but(in_use)
        ports = _ports(samples, "destination_port")
        found["destination_ports"] = [*ports, ((1, HIGH[0] - 1),), *[unused] * bool(in_use)]
        if not family.source_ports:
            servers = {first for first, last in (s.source_ports for s in services) if first == last}
            clients = _all_but(servers | set(range(HIGH[0])))
            found["source_ports"] = [
                *_ports(samples, "source_port"),
                (HIGH,),
                clients,
            ]
    return found


def _few(samples: AttackSamples, fields: list[str], most: int) -> list[Any]:
    packets, counts = Counter[Any](), Counter(samples[fields].tolist())
    for value, weight in zip(samples[fields].tolist(), samples["packets"].tolist(), strict=True):
        packets[value] += weight
    floor = _LEAST_OF_FEW * packets.total()
    # One sample alone may be any of a million.
    least = 1 if samples["record_flags"][0] & IS_AGGREGATE and len(counts) <= most else 3
    return sorted(v for v, n in packets.most_common(most) if n >= floor and counts[v] >= least)


def _ports(samples: AttackSamples, field: str) -> list[Ranges]:
    ports = [port for (port,) in _few(samples, [field], _FEW_PORTS)]
    return [tuple((port, port) for port in ports)] if ports else []


def _lengths(samples: AttackSamples, services: list[Service]) -> list[Ranges]:
    """Those beyond a service's come first, as they hold up best when the attack varies."""
    shortest, longest = np.quantile(
        samples["length"], [0.003, 0.997], weights=samples["packets"], method="inverted_cdf"
    ).tolist()
    above = sorted({each.lengths[1] for each in services if each.lengths[1] < longest})
    below = sorted({each.lengths[0] for each in services if each.lengths[0] > shortest})
    ranges = [(limit + 1, ANY[1]) for limit in above[-3:]] + [(0, limit - 1) for limit in below[:2]]
    # A record gives only a mean, around which its packets may lie far apart.
    if samples["is_single"].all() or shortest == longest:
        ranges.append((int(shortest), int(longest)))
    return [(each,) for each in ranges]


def _all_but(ports: Iterable[int]) -> Ranges:
    edges = [-1, *sorted(ports), ANY[1] + 1]
    return tuple((a + 1, b - 1) for a, b in pairwise(edges) if b - a > 1)
