"""A legitimate service that looks like a flood: 3,000 meters report over UDP, and get no answer."""

import numpy as np

from tests.packet_builders import SERVER, ip, pcap, udp

_METERS, _REPORTS_PER_SECOND, _FLOOD_PER_SECOND, _PORT = 3000, 400, 15_000, 7100


def meters(start, end, flood=(0, 0)):
    """As a capture. The flood sends the same reports from forged addresses."""
    rng, timed = np.random.default_rng(start), []
    for (first, last), rate, senders in (
        ((start, end), _REPORTS_PER_SECOND, _METERS),
        (flood, _FLOOD_PER_SECOND, 1 << 22),
    ):
        count = (last - first) * rate
        columns = (
            rng.uniform(first, last, count),
            rng.integers(senders, size=count),
            rng.integers(1024, 65536, count),
        )
        for time, sender, port in zip(*(each.tolist() for each in columns), strict=True):
            timed.append((time, ip(udp(port, _PORT, 96), (100 << 24) + sender, SERVER)))
    return pcap(sorted(timed), snap=64)
