import time

import numpy as np
import pytest

from surgewatch.core.flow import FLOW
from surgewatch.inputs.live.clock import SteadyClock


@pytest.mark.parametrize("step_ns", [20 * 10**9, -86_400 * 10**9])
def test_records_from_either_side_of_a_step_get_one_time(monkeypatch, step_ns):
    clock, real_ns, flows = SteadyClock(), time.time_ns, np.zeros(2, FLOW)
    assert clock.take_step_ns() == 0
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + step_ns)
    assert clock.take_step_ns() == pytest.approx(step_ns, abs=10**8)
    assert clock.take_step_ns() == 0
    flows["arrival_ns"] = real_ns(), time.time_ns()
    flows["end_ns"] = flows["arrival_ns"] - 15 * 10**9
    clock.restamp(flows)
    assert abs(flows["arrival_ns"] - clock.now_ns()).max() < 10**9
    assert set(flows["arrival_ns"] - flows["end_ns"]) == {15 * 10**9}
