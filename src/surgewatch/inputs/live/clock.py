"""The time that live detection goes by. It starts as the system's, and cannot be set."""

import time

import numpy as np

from surgewatch.core.flow import Flows
from surgewatch.core.units import NANOSECONDS

_LEAST_STEP_NS = NANOSECONDS // 2


class SteadyClock:
    """So an attack stays one incident when the system's clock is set in the middle of it."""

    def __init__(self) -> None:
        self._origin_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        self.system_ahead_ns = self._ahead_before_ns = 0

    def now_ns(self) -> int:
        return self._origin_ns + time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def take_step_ns(self) -> int:
        """How far the system's clock has been set forward since the last call."""
        before_ns, system_ns, after_ns = self.now_ns(), time.time_ns(), self.now_ns()
        step_ns = system_ns - after_ns - self.system_ahead_ns
        # A thread that was held up between the readings has seen no step.
        if abs(step_ns) < _LEAST_STEP_NS + after_ns - before_ns:
            return 0
        self._ahead_before_ns = self.system_ahead_ns
        self.system_ahead_ns += step_ns
        return step_ns

    def restamp(self, flows: Flows) -> None:
        """From the system's time to ours. A record may have been stamped before the last step."""
        if self.system_ahead_ns == self._ahead_before_ns:
            return
        ahead_ns = flows["arrival_ns"] - self.now_ns()
        is_newer = abs(ahead_ns - self.system_ahead_ns) < abs(ahead_ns - self._ahead_before_ns)
        shift_ns = np.where(is_newer, self.system_ahead_ns, self._ahead_before_ns)
        flows["arrival_ns"] -= shift_ns
        flows["end_ns"] -= shift_ns
