"""Which of a network's incidents make up one attack on a prefix.

A carpet is many neighbouring hosts under a like attack at the same time. Separate victims stay
separate, and so does a host that stands out from the carpet around it, since each needs its own
alert and rules. Heavy and light hosts are grouped apart, so that a little traffic to many addresses
cannot draw heavy victims into a prefix that is too wide for rules.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_network
from statistics import median

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, contains
from surgewatch.core.verdict import SUBNET, enclosing
from surgewatch.tracking.open_incident import OpenIncident


@dataclass(frozen=True, eq=False)
class Group:
    """Incidents that belong under one target."""

    target: Prefix
    incidents: list[OpenIncident]
    rates: list[float]
    """Packets a second, for each host. None, if it is a carpet whose attack has paused."""
    classes: set[int]

    @classmethod
    def of(cls, incident: OpenIncident, now_ns: int) -> Group:
        if incident.target.num_addresses == 1:
            rates = incident.hosts.rates()
        elif len(rates := incident.hosts.rates(now_ns)) < tuning.CARPET_HOSTS:
            rates = []
        return cls(incident.target, [incident], rates, incident.hosts.classes)

    @cached_property
    def usual_pps(self) -> float:
        return median(self.rates) if self.rates else 0

    @property
    def is_heavy(self) -> bool:
        return self.usual_pps >= tuning.HEAVY_HOST_PPS

    def takes_in(self, pps: float, classes: set[int]) -> bool:
        """Whether a host under such an attack is just one more of this carpet's."""
        return bool(self.rates and classes & self.classes) and not is_far_above(pps, self.usual_pps)


def is_far_above(pps: float, usual_pps: float) -> bool:
    return pps >= max(tuning.HEAVY_HOST_PPS, tuning.STANDOUT_FACTOR * usual_pps)


def grouped(incidents: list[OpenIncident], now_ns: int) -> list[Group]:
    """All incidents of one network. No two groups have the same target."""
    groups = [Group.of(incident, now_ns) for incident in incidents]
    for is_heavy in (True, False):
        tier = [each for each in groups if each.rates and each.is_heavy == is_heavy]
        # Those that stand out from a carpet may make one of their own.
        while prefixes := _carpet_prefixes(tier, is_heavy):
            left_out = []
            for prefix in prefixes:
                inside = [each for each in tier if contains(prefix, each.target)]
                # A carpet that is there already sets the measure for newcomers.
                founders = [each for each in inside if each.target == prefix] or inside
                members = _members(prefix, founders, groups)
                others = [each for each in groups if each not in members]
                groups = [_joined(prefix, members), *others]
                left_out += [each for each in inside if each not in members]
            tier = left_out
    by_target = defaultdict(list)
    for group in groups:
        by_target[group.target].append(group)
    return [_joined(target, same) for target, same in by_target.items()]


def _members(prefix: Prefix, founders: list[Group], groups: list[Group]) -> dict[Group, None]:
    """Those in the prefix that are like its founders, as an ordered set. It has some founder."""
    hosts_by_class: Counter[int] = Counter()
    for each in founders:
        hosts_by_class.update(dict.fromkeys(each.classes, len(each.rates)))
    enough = min(tuning.CARPET_HOSTS, max(hosts_by_class.values()))
    usual_classes = {each for each, hosts in hosts_by_class.items() if hosts >= enough}
    rates = [rate for each in founders if each.classes & usual_classes for rate in each.rates]
    carpet = Group(prefix, [], rates, usual_classes)
    return dict.fromkeys(
        each
        for each in groups
        if each.target == prefix
        or (contains(prefix, each.target) and carpet.takes_in(each.usual_pps, each.classes))
    )


def _joined(target: Prefix, groups: Collection[Group]) -> Group:
    return Group(
        target,
        [incident for each in groups for incident in each.incidents],
        [rate for each in groups for rate in each.rates],
        {traffic_class for each in groups for traffic_class in each.classes},
    )


def _carpet_prefixes(tier: list[Group], is_heavy: bool) -> list[Prefix]:
    """The widest prefixes in which these make a carpet."""
    if not tier:
        return []
    prefix = covering([each.target for each in tier])
    if prefix.num_addresses == 1:
        return []
    if any(each.target == prefix for each in tier):
        return [prefix]
    halves = [[each for each in tier if contains(half, each.target)] for half in prefix.subnets()]
    if contains(enclosing(tier[0].target, SUBNET), prefix):
        is_carpet = _fills_subnet(tier, is_heavy)
    else:
        is_carpet = _fills_wider_prefix(prefix, halves, is_heavy)
    if is_carpet:
        return [prefix]
    return [each for half in halves for each in _carpet_prefixes(half, is_heavy)]


def _fills_subnet(groups: list[Group], is_heavy: bool) -> bool:
    targets = [each.target for each in groups]
    if any(target.num_addresses > 1 for target in targets):
        return True
    is_side_by_side = 2 * len(targets) >= covering(targets).num_addresses
    # A few heavy victims can each have rules of their own.
    needed = tuning.HEAVY_CARPET_HOSTS if is_heavy and not is_side_by_side else tuning.CARPET_HOSTS
    return len(targets) >= needed


def _fills_wider_prefix(prefix: Prefix, halves: list[list[Group]], is_heavy: bool) -> bool:
    by_subnet = defaultdict(list)
    for group in halves[0] + halves[1]:
        by_subnet[enclosing(group.target, SUBNET)].append(group)
    filled = {subnet for subnet, own in by_subnet.items() if _fills_subnet(own, is_heavy)}
    scattered = sum(len(own) for subnet, own in by_subnet.items() if subnet not in filled)
    hosts = [sum(len(each.rates) for each in half) for half in halves]
    # One stray host does not widen a carpet.
    is_even = min(hosts) >= (1 - tuning.CARPET_COVERED_SHARE) * sum(hosts)
    is_filled = (
        sum(each.num_addresses for each in filled)
        >= tuning.CARPET_FILL_SHARE * prefix.num_addresses
    )
    is_filled_on_both_sides = all(
        any(contains(half, each) for each in filled) for half in prefix.subnets()
    )

    if prefix.version == 6:
        needed = tuning.SCATTERED_HOSTS if is_heavy else tuning.SCATTERED_LIGHT_IPV6_HOSTS
    elif is_heavy and prefix.prefixlen < tuning.WIDEST_HEAVY_CARPET_LENGTH:
        if sum(hosts) < tuning.TOO_MANY_HOSTS:
            return False
        needed = tuning.TOO_MANY_HOSTS
    else:
        needed = tuning.SCATTERED_HOSTS
    if is_filled and (is_filled_on_both_sides or not is_heavy):
        return True
    return is_even and scattered >= needed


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
