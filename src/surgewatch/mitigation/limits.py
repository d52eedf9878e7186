"""How high a limit must be to leave room for the target's ordinary traffic."""

from surgewatch.core.evidence import Evidence
from surgewatch.core.packet import ICMP, ICMPV6, SYN, TCP, UDP
from surgewatch.core.rule import Match
from surgewatch.core.traffic_class import TrafficClass

_FACTOR = 5
_LEAST_PPS = 1000
_LEAST_ICMP_PPS = 100
_ICMP = [TrafficClass.ICMP_ERROR, TrafficClass.ICMP_OTHER]
_CLASSES = {
    TCP: [each for each in TrafficClass if each.name.startswith("TCP")] + [TrafficClass.ANSWER],
    UDP: [
        TrafficClass.UDP_REFLECTED,
        TrafficClass.UDP_OTHER,
        TrafficClass.LATER_FRAGMENT,
        TrafficClass.ANSWER,
    ],
    ICMP: _ICMP,
    ICMPV6: _ICMP,
}


def rounded(pps: float) -> int:
    """To two digits."""
    return round(float(f"{pps:.2g}"))


def normal_rates(match: Match, evidence: Evidence) -> tuple[float, float]:
    """Packets and bytes a second, of all traffic classes that it may meet."""
    classes = _CLASSES.get(match.protocol or 0, [TrafficClass.OTHER])
    classes = [TrafficClass.TCP_SYN] if match.flags_set == SYN else classes
    return evidence.baseline_pps[classes].sum(), evidence.baseline_byte_rate[classes].sum()


def safe_limit(match: Match, mean_length: float, evidence: Evidence) -> int:
    """In packets a second. A router gets it as bytes at the attack's length, so it must do both."""
    pps, byte_rate = normal_rates(match, evidence)
    least = _LEAST_ICMP_PPS if match.protocol in (ICMP, ICMPV6) else _LEAST_PPS
    return max(rounded(_FACTOR * max(pps, byte_rate / mean_length)), least)
