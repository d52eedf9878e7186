"""The back end for BGP, in ExaBGP's words: FlowSpec (RFC 8955 and 8956) and RTBH (RFC 5635)."""

from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path

from surgewatch.core.addresses import Prefix, parsed
from surgewatch.core.errors import InputError
from surgewatch.core.files import whole_file
from surgewatch.core.packet import ICMP
from surgewatch.core.rule import BGP_FORMATS, Match, Ranges, Rule, RuleFormat, flag_names
from surgewatch.mitigation.backends.base import Effect, Expiries
from surgewatch.mitigation.backends.exabgp_status import ExabgpStatus
from surgewatch.mitigation.backends.routes import Routes, nlri_of, routes_in, text_of_routes
from surgewatch.mitigation.policy import Policy

_REMEMBERED_SECONDS = 86_400
_MOST_REMEMBERED = 2000
_ANSWER_SECONDS = 4
_FLAG_WORDS = {"psh": "push", "urg": "urgent"}


class BgpBackend:
    """It writes the file that the announcer follows. Without a file, it can only render."""

    def __init__(
        self, policy: Policy, via: Collection[RuleFormat], routes_file: Path | None
    ) -> None:
        self._policy, self._routes_file = policy, routes_file
        self._formats = [each for each in BGP_FORMATS if each in via]
        self._written: Routes = {}
        """When each route first went into the file."""

    def can_express(self, rule: Rule) -> bool:
        return bool(self._routes_of(rule))

    def render(self, rules: Expiries, now: float) -> str:
        return text_of_routes(self.routes(rules))

    def routes(self, rules: Expiries) -> Routes:
        routes: Routes = {}
        for rule, until in rules.items():
            for route in self._routes_of(rule):
                routes[route] = max(routes.get(route, 0), until)
        return routes

    def _routes_of(self, rule: Rule) -> list[str]:
        formats = set(self._formats) & set(rule.formats)
        # FlowSpec keeps no state, and a black hole takes everything.
        if "flowspec" in formats and rule.match != Match() and rule.is_plain:
            return list(_flowspec(rule, self._policy))
        if "rtbh" in formats and rule.match == Match():
            return list(_black_hole(rule, self._policy))
        return []

    def apply(self, rules: Expiries, now: float) -> dict[Rule, str]:
        if self._routes_file is None:
            raise InputError("BGP needs a routes file")
        try:
            _write_routes(self._routes_file, self.routes(rules), now)
        except (OSError, ValueError) as error:
            raise InputError(str(error)) from error
        self._written = {route: self._written.get(route, now) for route in self.routes(rules)}
        return {}

    def read_back(self, rules: Expiries, now: float) -> dict[Rule, Effect]:
        own = {rule: routes for rule in rules if (routes := self._routes_of(rule))}
        if not own or self._routes_file is None:
            return {}
        try:
            listed = routes_in(self._routes_file.read_text("ascii", "replace"))
        except OSError, ValueError:
            listed = {}
        status = ExabgpStatus.read(self._routes_file, now)
        return {rule: self._effect_of(routes, listed, status, now) for rule, routes in own.items()}

    def _effect_of(
        self, routes: list[str], listed: Routes, status: ExabgpStatus | None, now: float
    ) -> Effect:
        if any(listed.get(route, 0) < now - 1 for route in routes):
            return Effect("it has been removed from the routes file", is_lost=True)
        nlris = set(map(nlri_of, routes))
        if status is None:
            problem = "ExaBGP is not running, or 'surgewatch exabgp' cannot write its status"
        elif nlris & set(status.refused):
            return Effect("ExaBGP has refused the route")
        elif not status.established:
            problem = "no BGP session is established"
        else:
            problem = "" if nlris <= set(status.accepted) else "ExaBGP has not taken the route"
        is_new = now - max(self._written.get(route, 0) for route in routes) < _ANSWER_SECONDS
        if problem and is_new:
            return Effect(is_pending=True)
        return Effect(problem, is_unknown=status is None)


def _write_routes(path: Path, routes: Routes, now: float) -> None:
    """Withdrawn routes stay listed as expired, for an announcer that starts anew."""
    before = routes_in(path.read_text("ascii", "replace")) if path.exists() else {}
    gone = [(min(end, now - 1), route) for route, end in before.items() if route not in routes]
    recent = sorted(each for each in gone if each[0] > now - _REMEMBERED_SECONDS)
    remembered = {route: end for end, route in recent[-_MOST_REMEMBERED:]}
    try:
        with whole_file(path) as scratch:
            scratch.write_text(text_of_routes(routes | remembered))
            scratch.chmod(0o644)
        ExabgpStatus.make_room(path)
    except InputError:
        if not routes and before:  # withdrawing must work on a full disk
            path.unlink()
        raise


def _black_hole(rule: Rule, policy: Policy) -> Iterator[str]:
    target = parsed(rule.target)
    next_hop = policy.rtbh_next_hop_ipv4 if target.version == 4 else policy.rtbh_next_hop_ipv6
    route = f"route {target} next-hop {next_hop}"
    for colons, attribute in ((1, "community"), (2, "large-community")):
        if own := [each for each in policy.rtbh_communities if each.count(":") == colons]:
            route += f" {attribute} [ {' '.join(own)} ]"
    yield route


def _flowspec(rule: Rule, policy: Policy) -> Iterator[str]:
    """FlowSpec cannot exclude a source. A route that names one comes first (RFC 8955, 5.1)."""
    pieces, match = policy.destinations_of(rule), rule.match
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
    if match.protocol is not None:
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
