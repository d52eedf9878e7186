import numpy as np
import pytest

from surgewatch.core.flow import FLOW, IS_AGGREGATE
from surgewatch.inputs.live.overload import OverloadSampler

COUNT = 40_000


def questions(record_flags, packets=1):
    flows = np.zeros(COUNT, FLOW)
    flows["source_low"], flows["source_port"] = 1, 1024 + np.arange(COUNT)
    flows["destination_low"], flows["destination_port"] = 2, 53
    flows["packets"], flows["sampling_rate"], flows["record_flags"] = packets, 10, record_flags
    return flows


def test_a_record_is_kept_together_with_its_answer():
    asked, answered = questions(IS_AGGREGATE), questions(IS_AGGREGATE)
    for field in ("low", "port"):
        answered[f"source_{field}"] = asked[f"destination_{field}"]
        answered[f"destination_{field}"] = asked[f"source_{field}"]
    sampler = OverloadSampler(0)
    asked, answered = sampler.sample(asked, 4), sampler.sample(answered, 4)
    assert asked["source_port"].tolist() == answered["destination_port"].tolist()
    assert asked["sampling_rate"].sum() == pytest.approx(10 * COUNT, rel=0.03)
    assert len(asked) == pytest.approx(COUNT / 4, rel=0.03)


@pytest.mark.parametrize(("record_flags", "packets"), [(0, 1), (IS_AGGREGATE, 100)])
def test_a_flood_in_one_flow_keeps_its_volume(record_flags, packets):
    flows = questions(record_flags, packets)
    flows["source_port"] = 123
    kept = OverloadSampler(0).sample(flows, 4)
    assert kept["sampling_rate"].sum() == pytest.approx(10 * COUNT, rel=0.03)
