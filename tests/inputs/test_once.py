"""Whatever a router's habits, each packet counts once."""

from itertools import pairwise

import numpy as np
import pytest

from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.errors import InputError
from surgewatch.inputs.observation import EGRESS, INGRESS, OBSERVATION
from surgewatch.inputs.once import CountOnce

START_NS = 1_800_000_000 * 10**9


def seen(start, end, packets, sources=(1,), rate=1, late=0, **place):
    """A record for each source, with times in seconds."""
    records = np.zeros(len(sources), OBSERVATION)
    flows = records["flow"]
    flows["source_low"], flows["destination_low"], flows["protocol"] = sources, 7, 17
    flows["end_ns"] = START_NS + round(end * 1e9)
    flows["arrival_ns"] = flows["end_ns"] + round(late * 1e9)
    flows["seconds"], flows["sampling_rate"] = end - start, rate
    flows["packets"], flows["ip_bytes"], flows["payload_bytes"] = (
        packets * n for n in (1, 100, 72)
    )
    for name, value in place.items():
        records[name] = value
    return records


def counted(*records, once=None):
    records = np.concatenate(records)
    records = records[np.argsort(records["flow"]["arrival_ns"], kind="stable")]
    return (once or CountOnce(most_flows=1 << 14)).flows(records)


def steady(start, end, active, **place):
    """100 packets a second."""
    times = [*np.arange(start, end, active), end]
    return [seen(a, b, round(100 * (b - a)), **place) for a, b in pairwise(times)]


def test_a_kept_start_gives_way_to_the_last_end():
    flows = counted(seen(0, 10, 100), seen(0, 20, 500), seen(0, 30, 2))
    assert flows["packets"].tolist() == [100, 500, 2]
    assert flows["seconds"] == pytest.approx([10, 9.98, 5])


def test_totals_become_deltas_despite_loss_disorder_and_a_new_flow():
    totals = [(0, 10, 100, 0), (0, 30, 700, 0), (0, 20, 300, 11), (0, 40, 700, 0), (50, 60, 900, 0)]
    flows = counted(*(seen(a, b, n, late=late, is_total=True) for a, b, n, late in totals))
    assert flows["packets"].tolist() == [100, 600, 900]
    assert flows["ip_bytes"].tolist() == [10_000, 60_000, 90_000]
    assert flows["payload_bytes"] == pytest.approx([7200, 43_200, 64_800])


def test_a_total_after_deltas_adds_only_the_rest():
    flows = counted(seen(0, 60, 100), seen(0, 120, 100), seen(0, 130, 230, is_total=True))
    assert flows["packets"].tolist() == [100, 100, 30]


@pytest.mark.parametrize("is_total", [False, True])
def test_records_without_a_start_cover_the_time_since_the_last(is_total):
    counts = [6000, 9000, 10_000] if is_total else [6000, 3000, 1000]
    habit = {"is_total": is_total, "lacks_start": True}
    flows = counted(*(seen(t, t, n, **habit) for t, n in zip((0, 30, 40), counts, strict=True)))
    assert flows["packets"].tolist() == [6000, 3000, 1000]
    assert flows["seconds"] == pytest.approx([60, 30, 10], rel=0.01)


def test_a_teardown_without_a_start_ends_its_totals():
    habit = {"is_total": True, "lacks_start": True, "is_last": True}
    flows = counted(seen(0, 0, 5, **habit), seen(9, 9, 5, **habit), seen(20, 20, 8, **habit))
    assert flows["packets"].tolist() == [5, 5, 8]


def test_an_update_that_comes_after_its_teardown_adds_nothing():
    teardown = seen(0, 90, 150, is_total=True, is_last=True)
    assert counted(seen(0, 60, 100), teardown, seen(0, 90, 50, late=1))["packets"].sum() == 150


def test_two_records_of_the_same_time_keep_their_length():
    flows = counted(seen(0, 60, 6000), seen(0.001, 60.002, 7000))
    assert flows["seconds"] == pytest.approx([60, 60], rel=0.01)


@pytest.mark.parametrize("late", [0, 3])
def test_the_router_before_a_bottleneck_is_believed(late):
    behind = [seen(t, t + 10, 100, exporter=1, late=1) for t in range(0, 60, 10)]
    others = (steady(0, 60, 10, exporter=number, late=late) for number in (2, 3))
    assert counted(*behind, *next(others), *next(others))["packets"].sum() == 6000


def test_one_flow_over_two_routers_adds_up_at_named_interfaces():
    routers = "192.0.2.1", "192.0.2.2"
    once = CountOnce([CountingPoint(each, interface=7) for each in routers], most_flows=64)
    one, other = (
        steady(0, 60, 10, exporter=once.number_of(each), ingress_interface=7) for each in routers
    )
    assert counted(*one, *other, once=once)["packets"].sum() == 12_000


def test_a_sampler_in_a_row_with_an_unsampled_router_is_noticed():
    once = CountOnce(most_flows=1 << 14)
    sampled = seen(0, 0, 1, range(0, 6000, 10), rate=10, exporter=once.number_of("192.0.2.1"))
    whole = seen(0, 0, 1, range(6000), late=15, exporter=once.number_of("192.0.2.2"))
    counted(sampled, whole, once=once)
    assert "192.0.2.1 and 192.0.2.2 overlap" in once.warnings()[0]


def test_ordinary_records_pass_unchanged():
    records = [*steady(0, 5, 1), *steady(5, 3605, 1800), *[seen(4000, 4000, 1)] * 3]
    assert (counted(*records) == np.concatenate(records)["flow"]).all()


def test_a_record_that_comes_twice_counts_once():
    assert len(counted(seen(0, 10, 100), seen(0, 10, 100))) == 1


@pytest.mark.parametrize("active", [1, 10, 17, 60, 1800])
@pytest.mark.parametrize(("offset", "late"), [(0, 0), (0.9, 0), (-1.5, 4), (0, 15)])
def test_routers_in_a_row_count_once(active, offset, late):
    second = steady(offset, 300 + offset, active, late=late, exporter=2)
    flows = counted(*steady(0, 300, 10, exporter=1), *second, *steady(0, 300, 30, exporter=3))
    assert flows["packets"].sum() == pytest.approx(30_000, rel=0.03)


def test_totals_from_two_routers_count_once():
    records = [
        seen(0, end, 100 * end, exporter=active, is_total=True)
        for active in (10, 15)
        for end in range(active, 91, active)
    ]
    assert counted(*records)["packets"].sum() == pytest.approx(9000, rel=0.01)


@pytest.mark.parametrize(
    "records",
    [
        [*steady(0, 60, 10, exporter=1), *steady(0, 60, 10, exporter=2, sources=[2])],
        [*steady(0, 60, 10, ingress_interface=1), *steady(0, 60, 10, ingress_interface=2)],
        [*steady(0, 60, 60, exporter=1, late=15), *steady(60, 120, 5, exporter=2)],
    ],
    ids=["flows on two routers", "one flow on two links", "a path that changes"],
)
def test_traffic_that_is_split_adds_up(records):
    assert counted(*records)["packets"].sum() == 12_000


def test_egress_counts_only_where_the_ingress_is_not_metered():
    def samples(first, ingress, direction):
        place = {"ingress_interface": ingress, "egress_interface": 9, "direction": direction}
        return seen(0, 0, 1, range(first, first + 50), rate=1000, **place)

    flows = counted(samples(0, 1, INGRESS), samples(50, 1, EGRESS), samples(100, 2, EGRESS))
    assert flows["source_low"].tolist() == [*range(50), *range(100, 150)]


@pytest.mark.parametrize(
    ("long_flows", "said"),
    [((0, 0), "192.0.2.2 overlap"), (None, "192.0.2.2 may overlap"), ((0, 50), None)],
)
def test_samplers_that_overlap_are_noticed(long_flows, said):
    once = CountOnce(most_flows=1 << 14)
    records = []
    for index in range(2):
        place = {"rate": 1000, "exporter": once.number_of(f"192.0.2.{index + 1}")}
        records.append(seen(9, 9, 1, np.arange(900) + 1000 * (index + 1), **place))
        if long_flows:
            records.append(seen(0, 10, 40, np.arange(50) + long_flows[index], **place))
    records = np.concatenate(records)
    counted(np.random.default_rng(0).permutation(records), once=once)
    assert [said in each and "--count-at" in each for each in once.warnings()] == [True] * bool(
        said
    )


@pytest.mark.parametrize(
    ("points", "sources"),
    [
        (["192.0.2.1"], [1, 2]),
        (["192.0.2.1@2", "2001:DB8::1"], [2, 3, 4]),
        (["[2001:db8::1]:40001"], [4]),
        (["192.0.2.99"], []),
    ],
)
def test_only_the_named_points_count(points, sources):
    once = CountOnce([CountingPoint.parse(each) for each in points], most_flows=64)
    routers = [("192.0.2.1", 0), ("192.0.2.1", 0), ("2001:db8::1", 0), ("2001:db8::1", 40001)]
    records = [
        seen(0, 1, 5, [index], exporter=once.number_of(*router), ingress_interface=index)
        for index, router in enumerate(routers, start=1)
    ]
    assert counted(*records, once=once)["source_low"].tolist() == sources
    assert bool(once.warnings()) == (not sources)


@pytest.mark.parametrize("text", ["edge1", "192.0.2.1@eth0", "192.0.2.0/24", ""])
def test_a_bad_counting_point_is_refused(text):
    with pytest.raises(InputError, match="such as"):
        CountingPoint.parse(text)


def test_a_flood_of_short_flows_does_not_push_out_a_long_one():
    flood = seen(70, 70, 1, np.arange(2, 50_000))
    totals = seen(0, 60, 100, is_total=True), seen(0, 120, 300, is_total=True)
    flows = counted(*totals, flood, once=CountOnce(most_flows=64))
    assert flows["packets"][flows["source_low"] == 1].tolist() == [100, 200]
