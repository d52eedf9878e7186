"""Which of a network's incidents make up one attack on a prefix.

A carpet is many neighbouring hosts under a like load. Separate victims stay separate, and so does a
host that is hit far harder than the carpet around it, since it needs its own alert and rules.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from ipaddress import ip_network

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, contains
from surgewatch.core.verdict import SUBNET, enclosing
from surgewatch.tracking.attacked_hosts import typical_pps
from surgewatch.tracking.open_incident import OpenIncident

Groups = dict[Prefix, list[OpenIncident]]


def covering(targets: Collection[Prefix]) -> Prefix:
    first = min(target.network_address for target in targets)
    last = max(int(target.broadcast_address) for target in targets)
    length = first.max_prefixlen - (int(first) ^ last).bit_length()
    return ip_network((first, length), strict=False)


def narrowest(hosts: Collection[Prefix]) -> Prefix:
    """The prefix that holds nearly all of them, so that a few wrong marks do not widen it."""
    ordered = sorted(hosts, key=lambda host: int(host.network_address))
    least = tuning.CARPET_COVERED_SHARE * len(ordered)
    while (prefix := covering([ordered[0], ordered[-1]])).num_addresses > 1:
        middle = int(prefix.network_address) + prefix.num_addresses // 2
        split = bisect_left(ordered, middle, key=lambda host: int(host.network_address))
        ordered = max(ordered[:split], ordered[split:], key=len)
        if len(ordered) < least:
            break
    return prefix


def stands_out(pps: float, usual_pps: float) -> bool:
    return pps >= max(tuning.HEAVY_HOST_PPS, tuning.STANDOUT_FACTOR * usual_pps)


def grouped(incidents: list[OpenIncident]) -> Groups:
    """All incidents of one network, by the target that each belongs under."""
    own_pps = {incident: typical_pps([incident.hosts]) for incident in incidents}
    groups: Groups = defaultdict(list)
    _group(incidents, own_pps, groups)
    return groups


def _group(
    incidents: list[OpenIncident], own_pps: dict[OpenIncident, float], groups: Groups
) -> None:
    left = incidents
    for prefix in _carpets(incidents, own_pps):
        inside = [each for each in left if contains(prefix, each.target)]
        left = [each for each in left if not contains(prefix, each.target)]
        usual_pps = typical_pps(each.hosts for each in inside)
        heavy = [each for each in inside if stands_out(own_pps[each], usual_pps)]
        if 0 < len(heavy) < len(inside):
            _group(
                [each for each in inside if not stands_out(own_pps[each], usual_pps)],
                own_pps,
                groups,
            )
            _group(heavy, own_pps, groups)
        else:
            groups[prefix] += inside
    for incident in left:
        groups[incident.target].append(incident)


def _carpets(incidents: list[OpenIncident], own_pps: dict[OpenIncident, float]) -> list[Prefix]:
    """They do not overlap."""
    if len(incidents) < 2:
        return []
    by_subnet = defaultdict(list)
    for incident in incidents:
        by_subnet[enclosing(incident.target, SUBNET)].append(incident)
    light = {each for each in incidents if own_pps[each] < tuning.HEAVY_HOST_PPS}
    bombed = [subnet for subnet, own in by_subnet.items() if _is_bombed(own, light)]
    scattered = [each for subnet in by_subnet.keys() - bombed for each in by_subnet[subnet]]
    stragglers = [each for each in scattered if each in light]

    if len(scattered) > tuning.SCATTERED_HOSTS:
        return _with_the_rest(narrowest([each.target for each in scattered]), incidents, own_pps)
    if incidents[0].target.version == 6 and len(stragglers) >= tuning.SCATTERED_IPV6_HOSTS:
        return _with_the_rest(narrowest([each.target for each in stragglers]), incidents, own_pps)
    if not bombed:
        return []
    members = [each for subnet in bombed for each in by_subnet[subnet]] + stragglers
    prefix = covering([each.target for each in members])
    if (
        sum(subnet.num_addresses for subnet in bombed)
        >= tuning.CARPET_FILL_SHARE * prefix.num_addresses
    ):
        return _with_the_rest(prefix, incidents, own_pps)
    halves = (
        [each for each in incidents if contains(half, each.target)] for half in prefix.subnets()
    )
    return [carpet for half in halves for carpet in _carpets(half, own_pps)]


def _with_the_rest(
    prefix: Prefix, incidents: list[OpenIncident], own_pps: dict[OpenIncident, float]
) -> list[Prefix]:
    """A carpet and those beside it. A wider one that overlaps it takes its place."""
    others = _carpets([each for each in incidents if not contains(prefix, each.target)], own_pps)
    wider = [each.target for each in incidents] + others
    prefix = min(
        (each for each in [prefix, *wider] if contains(each, prefix)),
        key=lambda each: each.prefixlen,
    )
    return [prefix, *(each for each in others if not contains(prefix, each))]


def _is_bombed(incidents: list[OpenIncident], light: set[OpenIncident]) -> bool:
    """Of one subnet. A few heavy victims can each have rules of their own."""
    targets = [each.target for each in incidents]
    if any(target.num_addresses > 1 for target in targets):
        return True
    if len(targets) < tuning.CARPET_HOSTS:
        return False
    is_dense = 2 * len(targets) >= covering(targets).num_addresses
    is_light = len(light.intersection(incidents)) >= tuning.CARPET_HOSTS
    return is_dense or is_light or len(targets) >= tuning.HEAVY_CARPET_HOSTS
