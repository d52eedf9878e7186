"""Which attacked hosts and subnets make up one attack on a prefix."""

from collections import defaultdict
from ipaddress import ip_network

from surgewatch.packets.addresses import Network, contains

_CARPET_HOSTS, _SCATTERED_HOSTS = 4, 16
# A prefix is carpet-bombed if at least this share of its subnets is.
_MIN_FILL = 0.25


def _widened(target: Network, ipv4_length: int, ipv6_length: int) -> Network:
    length = ipv4_length if target.version == 4 else ipv6_length
    return target.supernet(new_prefix=min(length, target.prefixlen))


def neighbourhood(target: Network) -> Network:
    """No incident is wider than this."""
    return _widened(target, 16, 48)


def _covering(targets: list[Network]) -> Network:
    first = min(int(target.network_address) for target in targets)
    last = max(int(target.broadcast_address) for target in targets)
    length = targets[0].max_prefixlen - (first ^ last).bit_length()
    return ip_network((targets[0].network_address, length), strict=False)


def clipped(target: Network, protected: list[Network]) -> Network:
    """A prefix has seen only the traffic to its protected parts."""
    if any(contains(network, target) for network in protected):
        return target
    parts = [network for network in protected if contains(target, network)]
    return _covering(parts) if parts else target


def carpets(targets: list[Network]) -> list[Network]:
    """Among the attacked targets of one neighbourhood."""
    if len(targets) < 2:
        return []
    by_subnet = defaultdict(list)
    for target in targets:
        by_subnet[_widened(target, 24, 64)].append(target)
    prefix = _covering(targets)
    is_wide = len(targets) >= _SCATTERED_HOSTS
    bombed = [
        subnet
        for subnet, members in by_subnet.items()
        if is_wide or len(members) >= _CARPET_HOSTS or any(m.num_addresses > 1 for m in members)
    ]
    if sum(subnet.num_addresses for subnet in bombed) >= _MIN_FILL * prefix.num_addresses:
        return [prefix]
    if len(by_subnet) == 1:
        return []
    halves = ([target for target in targets if contains(half, target)] for half in prefix.subnets())
    return [carpet for half in halves for carpet in carpets(half)]
