import numpy as np
import pytest

from surgewatch.core import tuning
from surgewatch.core.flow import FLOW
from surgewatch.core.hashing import new_key
from surgewatch.detection.windows import floor_pps
from surgewatch.detector import Detector
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.views import FlowCache, sampled
from tests.traffic_builders import MODEL, START_NS, Traffic, events_in, incidents_in

HOST, VICTIM = 0x7107, "203.0.113.7"


def attacked_server(rate=8000, seconds=6):
    traffic = Traffic()
    traffic.web(0, 5.2 + seconds, 100, HOST)
    traffic.syn_flood(5.2, 5.2 + seconds, rate, HOST)
    return traffic.flows()


def test_a_clear_flood_is_announced_within_a_second_with_true_times():
    start, end = events_in(attacked_server())
    assert (start.kind, end.kind, start.incident.id) == ("start", "end", end.incident.id)
    incident = end.incident
    assert (incident.detected_at - incident.start).total_seconds() <= 1
    assert incident.start.timestamp() - START_NS / 1e9 == pytest.approx(5.2, abs=0.5)
    assert (incident.packets, incident.peak_pps) == pytest.approx((48_000, 8000), rel=0.05)
    assert incident.sources == pytest.approx(48_000, rel=0.05)
    assert incident.reasons


def test_twenty_milliseconds_give_true_rates():
    traffic = Traffic()
    traffic.amplification(0, 0.02, 200_000, HOST, port=161, payload=1000)
    (incident,) = incidents_in(traffic.flows())
    assert (incident.peak_pps, incident.peak_bps) == pytest.approx((2e5, 2e5 * 1028 * 8), rel=0.01)
    assert (incident.severity, incident.against_normal[0].normal_pps) == ("high", None)


@pytest.mark.parametrize("batch", [7, 1000])
def test_batches_change_nothing(batch):
    flows = attacked_server(seconds=2)
    assert events_in(flows, batch) == events_in(flows)


def test_an_incident_ends_by_the_clock_without_further_records():
    detector = Detector(MODEL, new_key(0))
    detector.add(attacked_server())
    assert [event.kind for event in detector.advance(START_NS + 125 * 10**9)] == ["start"]
    assert [event.kind for event in detector.advance(START_NS + 135 * 10**9)] == ["end"]


def test_a_long_attack_does_not_become_normal():
    traffic = Traffic()
    traffic.web(0, 740, 5, HOST)
    traffic.syn_flood(20, 580, 200, HOST)
    traffic.syn_flood(730, 740, 200, HOST)
    first, second = incidents_in(traffic.flows())
    assert first.packets == pytest.approx(112_000, rel=0.05)
    assert second.against_normal[0].normal_pps < 20


def test_a_second_recording_that_starts_earlier_is_judged_on_its_own():
    later, earlier = attacked_server(), attacked_server()
    for field in ("arrival_ns", "end_ns"):
        later[field] += 3600 * 10**9
    first, second = incidents_in(np.concatenate([later, earlier]))
    assert (first.start - second.start).total_seconds() == pytest.approx(3600, abs=1)
    assert first.peak_pps == pytest.approx(second.peak_pps, rel=0.05)


def test_protect_narrows_the_targets():
    assert incidents_in(attacked_server(), protect=["198.51.100.0/24"]) == []
    assert incidents_in(attacked_server(), protect=["203.0.113.0/24"])[0].target == VICTIM


@pytest.mark.parametrize("sampling_rate", [10, 100, 1000])
def test_a_sampled_flood_at_the_stated_floor_is_found(sampling_rate):
    traffic, rate = Traffic(), max(floor_pps(sampling_rate), 100)
    traffic.amplification(0, 60, rate, HOST)
    (incident,) = incidents_in(sampled(RandomSource(0), traffic.flows(), sampling_rate))
    assert (incident.target, incident.estimated) == (VICTIM, True)
    assert incident.packets == pytest.approx(60 * rate, rel=0.4)


def test_late_and_merged_records_give_the_attacks_own_times():
    (incident,) = incidents_in(FlowCache(idle=15, active=60, sweep=1).export(attacked_server()))
    assert (incident.target, incident.vectors[0].name, incident.estimated) == (
        VICTIM,
        "syn_flood",
        True,
    )
    assert incident.start.timestamp() - START_NS / 1e9 == pytest.approx(5.2, abs=1)
    assert incident.peak_pps == pytest.approx(8000, rel=0.2)


class Doubtful:
    """Finds every window suspect, but no single one enough for an alarm."""

    ordinary = MODEL.ordinary

    def log_odds(self, windows):
        return np.full(windows.shape[:2], 4, np.float32)


@pytest.mark.parametrize(("seconds", "is_announced"), [(20, True), (2, False)])
def test_one_burst_of_records_is_enough_if_it_spans_many_windows(seconds, is_announced):
    traffic = Traffic()
    traffic.syn_flood(0, seconds, 2000, HOST)
    records = FlowCache(idle=1, active=60, sweep=1).export(traffic.flows())
    records["arrival_ns"] = records["arrival_ns"].max()
    detector = Detector(Doubtful(), new_key(0), targets=256)
    events = detector.add(records) + detector.advance(int(records["arrival_ns"][0]) + 10**9)
    assert [event.kind for event in events] == ["start"] * is_announced


def test_decoys_cannot_starve_a_victim_of_room_or_of_the_models_time(monkeypatch):
    monkeypatch.setattr(tuning, "WINDOWS_PER_TICK", 8)
    traffic = Traffic()
    decoys = traffic.outsiders(1000)
    traffic.syn_flood(0, 8, 30_000, lambda count: traffic.rng.choice(decoys, count))
    traffic.amplification(5, 8, 2000, HOST)
    (incident,) = (e for e in incidents_in(traffic.flows(), targets=256) if e.target == VICTIM)
    assert (incident.detected_at - incident.start).total_seconds() <= 1


@pytest.mark.parametrize("seed", range(4))
def test_arbitrary_headers_stay_in_bounds(seed):
    rng = np.random.default_rng(seed)
    flows = np.frombuffer(rng.bytes(20_000 * FLOW.itemsize), FLOW).copy()
    flows["arrival_ns"] = flows["end_ns"] = START_NS + rng.normal(2e6, 4e7, len(flows)).cumsum()
    flows["destination_high"], flows["destination_low"] = 0, rng.integers(3, size=len(flows))
    flows["protocol"] = rng.choice([1, 6, 17, 58, 200], len(flows))
    flows["packets"], flows["seconds"] = 10 ** rng.uniform(0, 6, (2, len(flows))) // 1
    flows["ip_bytes"], flows["payload_bytes"] = rng.integers(1 << 24, size=(2, len(flows)))
    flows["sampling_rate"] = 10**seed
    for incident in incidents_in(flows):
        assert incident.start <= incident.end
        assert 0 < sum(vector.share for vector in incident.vectors) <= 1.01


def test_wrong_times_among_right_ones_hide_no_attack():
    flows = attacked_server()
    for field in ("arrival_ns", "end_ns"):
        flows[field][1::50] -= 10 * 86_400 * 10**9
    (incident,) = incidents_in(flows)
    assert incident.packets == pytest.approx(48_000, rel=0.05)


def test_open_incidents_are_capped_and_the_largest_stays_whole(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_OPEN_INCIDENTS", 5)
    traffic = Traffic()
    decoys = traffic.outsiders(40)
    traffic.syn_flood(0, 4, 20_000, lambda count: traffic.rng.choice(decoys, count))
    traffic.amplification(0, 4, 5000, HOST)
    found = incidents_in(traffic.flows())
    assert len(found) > 41
    assert [each.packets for each in found if each.target == VICTIM] == [
        pytest.approx(20_000, rel=0.01)
    ]


def test_one_time_far_ahead_does_not_split_an_attack():
    flows = attacked_server()
    flows["arrival_ns"][30_000] = flows["end_ns"][30_000] = START_NS + 86_400 * 10**9
    (incident,) = incidents_in(flows)
    assert (incident.end - incident.start).total_seconds() < 7


def test_a_step_back_in_time_doubles_no_rate():
    (incident,) = incidents_in(np.concatenate([attacked_server()] * 2))
    assert (incident.packets, incident.peak_pps) == pytest.approx((96_000, 8000), rel=0.06)


def test_a_thin_carpet_over_many_subnets_counts_once():
    traffic = Traffic()
    times = traffic.times(0, 4, 70_000)
    targets = traffic.rng.integers(65_536, size=len(times)), traffic.ports(len(times))
    traffic.send(times, (traffic.outsiders(len(times), 700), 123), targets, None, 440)
    (incident,) = incidents_in(traffic.flows(), targets=1 << 15)
    assert incident.target == "203.0.0.0/16"
    assert (incident.packets, incident.peak_pps) == pytest.approx((280_000, 70_000), rel=0.1)


def test_a_carpet_is_no_wider_than_the_attack_or_what_is_protected():
    traffic = Traffic()
    for subnet in (0x0100, 0xC800):
        traffic.syn_flood(
            0, 5, 1000, lambda n, first=subnet: first + traffic.rng.integers(256, size=n)
        )
    traffic.syn_flood(0, 5, 1000, HOST)
    targets = {each.target for each in incidents_in(traffic.flows())}
    assert targets == {"203.0.1.0/24", "203.0.200.0/24", VICTIM}
    (incident,) = incidents_in(traffic.flows(), protect=["203.0.1.0/25"])
    assert incident.target == "203.0.1.0/25"


def test_a_flood_on_a_silent_host_is_counted_from_its_first_window():
    traffic = Traffic()
    traffic.web(0, 90, 1, 1)
    traffic.syn_flood(80, 83, 3000, HOST)
    (incident,) = incidents_in(traffic.flows())
    assert incident.packets == pytest.approx(9000, rel=0.01)


def test_replies_exported_before_their_attack_make_no_victim():
    traffic = Traffic()
    times = traffic.times(0, 5, 2000)
    attacker = traffic.outsiders(1)[0], traffic.ports(len(times))
    traffic.send(times, attacker, (HOST, 80), "S")
    traffic.send(times + 1e-4, (HOST, 80), attacker, "RA")
    found = incidents_in(FlowCache(idle=15, active=60, sweep=1).export(traffic.flows()))
    assert [each.target for each in found] == [VICTIM]
