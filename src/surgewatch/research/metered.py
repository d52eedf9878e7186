"""Packets whose truth is known, as labelled rows from our own meter."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.core.packet import UDP, Packets
from surgewatch.research.dataset import Stretch
from surgewatch.research.encoding import KEY, selected, values_of
from surgewatch.research.meter.flow_meter import FlowMeter
from surgewatch.research.meter.frames import identities_of, to_frame
from surgewatch.research.meter.options import SECOND, MeterOptions
from surgewatch.training.simulation.attacks import STATEFUL
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import View, random_traffic
from surgewatch.training.simulation.views import as_packets

_MOST_PACKETS = 30_000


def flow_keys(headers: Packets) -> NDArray[np.uint64]:
    """The same for both directions."""
    ends = (
        headers[f"{end}_low"] * (headers[f"{end}_port"] + np.uint64(65_537))
        for end in ("source", "destination")
    )
    return np.asarray(sum(ends) + headers["protocol"], np.uint64)


def metered(
    packets: Packets, is_attack: NDArray[np.bool_], columns: Sequence[str], cic2019: bool
) -> Stretch:
    """A flow is attack if any of its packets is."""
    attack_keys = flow_keys(packets[is_attack])
    meter = FlowMeter(MeterOptions(cic2019, 60 * SECOND, 120 * SECOND), max(len(packets), 1))
    values, labels = [], []
    for block in meter.blocks([packets.copy()]):
        labels.append(np.isin(flow_keys(identities_of(block)), attack_keys))
        frame = to_frame(block, pl.lit(""), cic2019)
        values.append(values_of(frame.select(selected(frame, columns)).cast(pl.Float32), columns))
    return Stretch(np.concatenate(values), np.concatenate(labels))


def simulated_stretches(
    family: int, seeds: Iterable[int], columns: Sequence[str], rows: int
) -> Iterator[Stretch]:
    """At most `rows` of each scenario, in either dialect."""
    for seed in seeds:
        random = RandomSource([family, 3, seed])
        traffic = random_traffic(random, View(), random.chance(0.4))
        # One row of these is an ordinary connection.
        if any(attack.vector in STATEFUL for attack in traffic.attacks):
            continue
        simulated = traffic.simulated
        if random.chance(0.25):  # as from one side of an asymmetric link
            is_inbound = simulated["destination"] >> 16 == traffic.host >> 16
            is_kept = is_inbound == (bool(traffic.attacks) or random.chance(0.3))
            # Without ports and answers, a busy UDP server's rows are those of a flood.
            is_kept &= ~is_inbound | (simulated["protocol"] != UDP) | simulated["attack"]
            simulated = simulated[is_kept]
        start = (
            max(int(simulated["attack"].argmax()) - _MOST_PACKETS // 3, 0) if len(simulated) else 0
        )
        simulated = np.repeat(
            simulated[start : start + _MOST_PACKETS], random.weighted({1: 9, 2: 1})
        )
        packets = as_packets(simulated, ipv6=random.chance(0.1))
        whole = metered(packets, simulated["attack"], columns, random.chance(0.35))
        if KEY in columns and random.chance(0.1):  # a table without addresses
            whole.values[:, -1] = 0
        first = int(random.rng.integers(max(len(whole.values) - rows, 0) + 1))
        if len(whole.values):
            yield Stretch(
                whole.values[first : first + rows].copy(), whole.is_attack[first : first + rows]
            )
