"""The detector's time, which follows the records and never runs back.

Ticks are aligned to the epoch, so they fall alike whatever else is in the input. Where the input's
time steps back a little, an offset keeps the detector's time going. A long step back is the start
of another recording.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.jit import Records, kernel, record
from surgewatch.detection.partitions import Steerings

_TIMES = record(
    now_ns=np.int64,
    tick_end_ns=np.int64,  # 0 until the first record
    offset_ns=np.int64,  # the detector's time less the input's
    late_records=np.int64,  # in a row
)


@dataclass(frozen=True)
class Tick:
    end_ns: int
    offset_ns: int
    is_last: bool = False
    """The recording ends within it."""
    is_latest: bool = field(default=False, compare=False)
    """A record follows it. Unlike the ticks of a pause, no worker skips it."""


@dataclass
class TimeSteps:
    """How often the input's time ran back, for the user to hear of."""

    count: int = 0
    first_at_ns: int = 0
    longest_ns: int = 0

    def add(self, at_ns: int, length_ns: int) -> None:
        self.first_at_ns = self.first_at_ns if self.count else at_ns
        self.count += 1
        self.longest_ns = max(self.longest_ns, length_ns)


class Clock:
    def __init__(self) -> None:
        self._array = np.zeros(1, _TIMES)
        self._times = self._array[0]
        self.started_ns = 0
        """The end of the recording's first tick. From then on, silence is known to be silence."""
        self.steps_back = TimeSteps()
        self.restarts = TimeSteps()

    @property
    def now_ns(self) -> int:
        return int(self._times["now_ns"])

    @property
    def offset_ns(self) -> int:
        return int(self._times["offset_ns"])

    def stamp(self, steerings: Steerings, start: int) -> int:
        """Give records the detector's time, up to the first that the clock must be moved for."""
        return _stamp(self._array, steerings, start) if self._times["tick_end_ns"] else start

    def has_restarted(self, input_ns: int) -> bool:
        is_late = self._times["late_records"] >= tuning.STEP_BACK_RECORDS
        back_ns = self.now_ns - self.offset_ns - input_ns
        return bool(is_late and back_ns > tuning.LONGEST_STEP_BACK_NS)

    def restart(self, input_ns: int) -> None:
        at_ns = self.now_ns - self.offset_ns
        self.restarts.add(at_ns, at_ns - input_ns)
        self._array.fill(0)

    def move_to(self, input_ns: int) -> Iterator[Tick]:
        """The ticks that end on the way."""
        times = self._times
        if not times["tick_end_ns"]:
            times["now_ns"] = input_ns
            times["tick_end_ns"] = self.started_ns = _end_of_tick(input_ns)
        self._adjust_offset(input_ns)
        while (end_ns := int(times["tick_end_ns"])) <= input_ns + self.offset_ns:
            times["now_ns"], times["tick_end_ns"] = end_ns, end_ns + tuning.TICK_NS
            is_latest = end_ns + tuning.TICK_NS > input_ns + self.offset_ns
            yield Tick(end_ns, self.offset_ns, is_latest=is_latest)

    def skip_toward(self, input_ns: int) -> None:
        """For when nothing is open. The last two ticks still come, for incidents to end in."""
        end_ns = _end_of_tick(input_ns + self.offset_ns) - 2 * tuning.TICK_NS
        self._times["tick_end_ns"] = max(self._times["tick_end_ns"], end_ns)

    def last_tick(self) -> Tick:
        return Tick(int(self._times["tick_end_ns"]), self.offset_ns, is_last=True)

    def _adjust_offset(self, input_ns: int) -> None:
        times, ahead_ns = self._times, input_ns + self.offset_ns - self.now_ns
        if times["late_records"] >= tuning.STEP_BACK_RECORDS:
            self.steps_back.add(self.now_ns - self.offset_ns, -ahead_ns)
            times["offset_ns"] -= ahead_ns
            times["late_records"] = 0
        elif ahead_ns > max(self.offset_ns - tuning.DISORDER_NS, tuning.DISORDER_NS):
            # Time has stepped forward again, as in a capture that two clocks have stamped.
            times["offset_ns"] = max(self.offset_ns - ahead_ns, 0)


def _end_of_tick(time_ns: int) -> int:
    return (time_ns // tuning.TICK_NS + 1) * tuning.TICK_NS


@kernel
def _stamp(array: Records, steerings: Steerings, start: int) -> int:
    times = array[0]
    tick_start_ns = times.tick_end_ns - tuning.TICK_NS
    for index in range(start, len(steerings)):
        steering = steerings[index]
        time_ns = steering.time_ns + times.offset_ns
        is_late = time_ns < times.now_ns - tuning.DISORDER_NS
        times.late_records = times.late_records + 1 if is_late else 0
        if times.late_records >= tuning.STEP_BACK_RECORDS:
            return index
        # A time far ahead of the next record's is wrong, and must not move the clock.
        if (
            steering.time_ns
            > steerings[min(index + 1, len(steerings) - 1)].time_ns + tuning.DISORDER_NS
        ):
            time_ns = min(time_ns, times.now_ns)
        if time_ns >= times.tick_end_ns:
            return index
        times.now_ns = max(times.now_ns, time_ns)
        steering.time_ns = max(time_ns, tick_start_ns)
    return len(steerings)
