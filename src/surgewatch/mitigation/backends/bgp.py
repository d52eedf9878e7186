"""Rules as routes in ExaBGP's words: FlowSpec (RFC 8955 and 8956) and RTBH (RFC 5635)."""

from collections.abc import Iterator, Mapping
from itertools import product

from surgewatch.core.addresses import Prefix, parsed
from surgewatch.core.packet import ICMP
from surgewatch.core.rule import Format, Match, Ranges, Rule, flag_names
from surgewatch.mitigation.policy import Policy

_FLAG_WORDS = {"psh": "push", "urg": "urgent"}


def routes_of(rules: Mapping[Rule, float], policy: Policy, format: Format) -> dict[str, float]:
    """Each rule and each route with the time that it expires, in seconds since 1970."""
    routes: dict[str, float] = {}
    for rule, until in rules.items():
        if format in rule.formats:
            for route in (_flowspec if format == "flowspec" else _black_hole)(rule, policy):
                routes[route] = max(routes.get(route, 0), until)
    return routes


def _black_hole(rule: Rule, policy: Policy) -> Iterator[str]:
    target = parsed(rule.target)
    next_hop = policy.rtbh_next_hop_ipv4 if target.version == 4 else policy.rtbh_next_hop_ipv6
    yield f"route {target} next-hop {next_hop} community [ {policy.rtbh_community} ]"


def _flowspec(rule: Rule, policy: Policy) -> Iterator[str]:
    """FlowSpec cannot exclude a source. A route that names one comes first (RFC 8955, 5.1)."""
    pieces, match = policy.pieces_of(rule.target), rule.match
    for piece, source in product(pieces, policy.trusted_for(pieces[0])):
        yield _flow([f"destination {piece}", f"source {source}"], "accept")
    # Routers limit bytes, not packets.
    action = f"rate-limit {rule.limit_pps * rule.mean_length}" if rule.limit_pps else "discard"
    sources = [[f"source {parsed(each)}"] for each in match.sources] or [[]]
    for piece, named in product(pieces, sources):
        yield _flow([f"destination {piece}", *named, *_components(match, piece)], action)


def _flow(components: list[str], action: str) -> str:
    return f"flow route {{ match {{ {'; '.join(components)}; }} then {{ {action}; }} }}"


def _numbers(ranges: Ranges) -> str:
    terms = (f"={a}" if a == b else f">={a}&<={b}" for a, b in ranges)
    return f"[ {' '.join(terms)} ]"


def _components(match: Match, target: Prefix) -> Iterator[str]:
    yield f"{'protocol' if target.version == 4 else 'next-header'} [ ={match.protocol} ]"
    for name, ranges in (
        ("destination-port", match.destination_ports),
        ("source-port", match.source_ports),
        ("icmp-type", match.icmp_types),
        ("packet-length", match.lengths),
    ):
        if ranges:
            yield f"{name} {_numbers(ranges)}"
    if match.protocol == ICMP and (3, 3) in match.icmp_types:
        yield "icmp-code [ <4 >4 ]"
    if match.flags_set | match.flags_clear:
        terms = [
            f"{operator}{_FLAG_WORDS.get(name, name)}"
            for operator, bits in (("=", match.flags_set), ("!", match.flags_clear))
            for name in flag_names(bits)
        ]
        yield f"tcp-flags [ {'&'.join(terms)} ]"
    if match.later_fragments:
        yield "fragment [ =is-fragment&!first-fragment ]"
