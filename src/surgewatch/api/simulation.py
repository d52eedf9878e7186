"""`simulate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from surgewatch.core.addresses import text_of
from surgewatch.core.errors import InputError
from surgewatch.core.files import StrPath, check_output
from surgewatch.core.incident import VectorName, iso_time, moment
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.wording import listed
from surgewatch.training.simulation.attacks import Attack
from surgewatch.training.simulation.capture_file import write_capture
from surgewatch.training.simulation.network import BusyNetwork
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.stream import SHAPES, ShapeName
from surgewatch.training.simulation.views import START_NS

_MOST_PACKETS = 1_000_000_000
_PACKETS_PER_FLOW = 15


@dataclass(frozen=True)
class Simulation:
    """What a simulated capture holds. Without an attack, it has no target and no vectors."""

    packets: int
    target: str | None
    start: datetime | None
    end: datetime | None
    vectors: list[VectorName]

    def as_dict(self) -> dict[str, object]:
        times = {name: iso_time(time) for name in ("start", "end") if (time := vars(self)[name])}
        return vars(self) | times


def simulate(
    output: StrPath,
    *,
    vectors: Sequence[str] = (),
    rate: float = 20_000,
    shape: ShapeName = "steady",
    carpet: bool = False,
    seconds: float = 60,
    attack_start: float | None = None,
    attack_seconds: float | None = None,
    hosts: int = 256,
    flow_rate: float = 500,
    ipv6: bool = False,
    seed: int = 0,
) -> Simulation:
    """Write a capture of a busy network, attacked by `vectors` at `rate` packets a second in all.

    Unless told otherwise, the attack starts halfway and lasts a quarter of the time.
    """
    vectors = listed(vectors)
    if unknown := [name for name in vectors if name not in list(VectorName)]:
        raise InputError(f"there is no vector '{unknown[0]}'; choose from {', '.join(VectorName)}")
    start = seconds / 2 if attack_start is None else attack_start
    end = min(start + (seconds / 4 if attack_seconds is None else attack_seconds), seconds)
    for holds, demand in (
        (shape in SHAPES, f"the shape must be one of {', '.join(SHAPES)}"),
        (0 < seconds <= 7 * 86_400, "the capture must last more than 0 seconds and at most a week"),
        (0 <= start < end, "the attack must lie within the capture"),
        (not vectors or rate * (end - start) >= 1, "the attack would not send one packet"),
        (vectors or not (carpet or shape != "steady"), "a carpet or a shape needs a vector"),
        (1 <= hosts <= 1 << 16, "there must be between 1 and 65,536 hosts"),
        (rate > 0 and flow_rate >= 0 and seed >= 0, "rates and the seed must be positive"),
        (
            rate * (end - start) * bool(vectors) + _PACKETS_PER_FLOW * flow_rate * seconds
            <= _MOST_PACKETS,
            f"the capture would hold over {_MOST_PACKETS:,} packets",
        ),
    ):
        if not holds:
            raise InputError(demand)
    check_output(Path(output))
    names = [VectorName(name) for name in vectors]
    attacks = [
        Attack(name, rate / len(names), start, end, shape, may_be_unlisted=False) for name in names
    ]
    network = BusyNetwork(RandomSource(seed), hosts, flow_rate, seconds, attacks, carpet, ipv6)
    packets = write_capture(network.packets(), Path(output))
    if not attacks:
        return Simulation(packets, None, None, None, [])
    times = (moment(START_NS + round(time * NANOSECONDS)) for time in (start, end))
    return Simulation(packets, text_of(network.victim), next(times), next(times), names)
