"""Which attacked hosts and subnets make up one attack on a prefix."""

from collections import defaultdict
from ipaddress import ip_network

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, contains


def _widened(target: Prefix, ipv4_length: int, ipv6_length: int) -> Prefix:
    length = ipv4_length if target.version == 4 else ipv6_length
    return target.supernet(new_prefix=min(length, target.prefixlen))


def neighbourhood(target: Prefix) -> Prefix:
    """No incident is wider than this."""
    return _widened(target, 16, 48)


def _covering(targets: list[Prefix]) -> Prefix:
    first = min(int(target.network_address) for target in targets)
    last = max(int(target.broadcast_address) for target in targets)
    length = targets[0].max_prefixlen - (first ^ last).bit_length()
    return ip_network((targets[0].network_address, length), strict=False)


def clipped(target: Prefix, protected: list[Prefix]) -> Prefix:
    """A prefix has seen only the traffic to its protected parts."""
    if any(contains(network, target) for network in protected):
        return target
    parts = [network for network in protected if contains(target, network)]
    return _covering(parts) if parts else target


def carpets(targets: list[Prefix]) -> list[Prefix]:
    """Among the attacked targets of one neighbourhood."""
    if len(targets) < 2:
        return []
    by_subnet = defaultdict(list)
    for target in targets:
        by_subnet[_widened(target, 24, 64)].append(target)
    prefix = _covering(targets)
    is_wide = len(targets) >= tuning.SCATTERED_HOSTS
    bombed = [
        subnet
        for subnet, members in by_subnet.items()
        if is_wide
        or len(members) >= tuning.CARPET_HOSTS
        or any(m.num_addresses > 1 for m in members)
    ]
    if (
        sum(subnet.num_addresses for subnet in bombed)
        >= tuning.CARPET_FILL_SHARE * prefix.num_addresses
    ):
        return [prefix]
    if len(by_subnet) == 1:
        return []
    halves = ([target for target in targets if contains(half, target)] for half in prefix.subnets())
    return [carpet for half in halves for carpet in carpets(half)]
