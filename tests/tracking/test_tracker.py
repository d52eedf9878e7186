import numpy as np
import pytest

from surgewatch.core import tuning
from surgewatch.core.addresses import contains, parsed
from surgewatch.core.traffic_class import TrafficClass
from surgewatch.tracking.updates import UpdateSchedule
from tests.verdict_builders import Tracked, verdict

VICTIM, OTHER = "203.0.113.7", "198.51.100.9"


def thin_carpet(pps=1000):
    return verdict("203.0.113.0/24", pps, hosts=[f"203.0.113.{n}" for n in range(9, 256, 12)])


def test_one_clear_window_is_an_alarm_and_doubtful_ones_must_follow_each_other():
    assert Tracked().run(0.5, verdict(VICTIM, 1000)).started()
    likely, clean = verdict(VICTIM, 1000, log_odds=3.5), verdict(VICTIM, 0, log_odds=-5)
    tracked = Tracked().run(1, likely).run(0.5, clean).run(1, likely)
    assert not tracked.started()
    assert tracked.run(0.5, likely).started()


@pytest.mark.parametrize(("pause", "count"), [(45, 1), (110, 1), (130, 2)])
def test_pulses_are_one_incident_until_a_long_pause(pause, count):
    pulse = verdict(VICTIM, 5000)
    incidents = Tracked().run(5, pulse).run(pause).run(5, pulse).incidents()
    assert len(incidents) == count
    assert sum(each.packets for _, each in incidents) == 50_000
    assert {each.peak_pps for _, each in incidents} == {5000}


@pytest.mark.parametrize(
    "victims",
    [
        [f"203.0.{n}.7" for n in range(12)],
        [f"203.0.{n}.7" for n in range(40)],
        [f"203.0.{n // 3}.{n}" for n in range(100)],
        [f"203.0.113.{20 * n}" for n in range(12)],
        [f"2001:db8:0:{n:x}::7" for n in range(1, 41)],
    ],
)
def test_separate_victims_keep_their_own_incidents(victims):
    network = "203.0.0.0/16" if "." in victims[0] else "2001:db8::/48"
    first_packets = [verdict(network, 5000, hosts=victims[:24])] * 16
    tracked = Tracked().run(0.5, *first_packets).run(30, *(verdict(v, 3000) for v in victims))
    assert tracked.targets() == sorted(victims)


@pytest.mark.parametrize(
    ("hosts", "pps", "prefix"),
    [
        ([f"203.0.113.{n}" for n in range(256)], 3000, "203.0.113.0/24"),
        ([f"203.0.113.{n}" for n in range(8, 16)], 3000, "203.0.113.8/29"),
        ([f"203.0.113.{50 * n}" for n in range(5)], 200, "203.0.113.0/24"),
        ([f"203.0.{112 + n % 4}.{n}" for n in range(200)], 3000, "203.0.112.0/22"),
        ([f"2001:db8:0:{n:x}::1" for n in range(256)], 3000, "2001:db8::/56"),
        ([f"2001:db8:0:{n * 1500:x}::1" for n in range(40)], 200, "2001:db8::/48"),
    ],
)
def test_many_neighbours_under_a_like_load_are_one_carpet(hosts, pps, prefix):
    ((target, incident),) = Tracked().run(3, *(verdict(h, pps) for h in hosts)).incidents()
    assert target == prefix
    assert (incident.packets, incident.peak_pps) == (3 * pps * len(hosts), pps * len(hosts))


@pytest.mark.parametrize("order", ["victim first", "together", "carpet first"])
@pytest.mark.parametrize("is_thin", [True, False])
def test_a_heavy_host_keeps_its_own_incident_inside_a_carpet(order, is_thin):
    victim, tracked = verdict(VICTIM, 20_000), Tracked()
    carpet = [verdict(f"203.0.113.{n}", 200) for n in range(7, 256, 4)]
    carpet = [thin_carpet()] if is_thin else carpet
    if order != "together":
        tracked.run(2, *([victim] if order == "victim first" else carpet))
    incidents = dict(tracked.run(3, victim, *carpet[not is_thin :]).incidents())
    assert sorted(incidents) == ["203.0.113.0/24", VICTIM]
    assert incidents[VICTIM].peak_pps == 20_000
    assert incidents["203.0.113.0/24"].peak_pps < 15_000


def test_a_carpet_that_grows_tenfold_stays_one_incident():
    hosts = [f"203.0.113.{n}" for n in range(0, 256, 4)]
    tracked = Tracked().run(2, thin_carpet())
    tracked.run(2, *(verdict(each, 2000) for each in hosts))
    tracked.run(2, *(verdict(each, 20_000) for each in hosts))
    assert len(tracked.started()) == 1
    assert tracked.targets() == ["203.0.113.0/24"]


def heavy(hosts, pps=20_000):
    return [verdict(host, pps) for host in hosts]


@pytest.mark.parametrize(
    ("victims", "light"),
    [
        ([f"203.0.{subnet}.{host}" for subnet in (0, 7) for host in range(10, 14)], []),
        ([f"203.0.{n % 16}.{n}" for n in range(130)], []),
        (
            [f"203.0.{n % 16}.{6 * n}" for n in range(40)],
            [f"203.0.{subnet}.{host}" for subnet in (0, 7) for host in (1, 101, 201, 251)],
        ),
    ],
)
def test_heavy_victims_are_never_grouped_too_widely_for_rules(victims, light):
    targets = [
        parsed(each) for each in Tracked().run(3, *heavy(victims), *heavy(light, 200)).targets()
    ]
    narrow = [each for each in targets if each.prefixlen >= 22]
    assert all(any(contains(each, parsed(victim)) for each in narrow) for victim in victims)


def test_heavy_victims_stand_out_from_a_carpet_that_they_outnumber():
    victims = [f"203.0.{n}.7" for n in range(40)]
    carpet = verdict("203.0.0.0/16", 2000, hosts=[f"203.0.{12 * n}.9" for n in range(20)])
    targets = Tracked().run(20, *heavy(victims, 50_000), *[carpet] * 4).targets()
    assert targets == sorted([*victims, "203.0.0.0/16"])


def test_hundreds_of_heavy_hosts_are_one_incident_however_wide():
    hosts = [f"203.0.{n % 16}.{n // 16 * 7}" for n in range(512)]
    assert Tracked().run(2, *heavy(hosts)).targets() == ["203.0.0.0/20"]


def test_a_carpet_that_has_paused_takes_in_its_next_pulse_but_no_lone_victim():
    carpet = heavy([f"203.0.113.{n}" for n in range(0, 256, 4)], 5000)
    assert Tracked().run(3, *carpet).run(60).run(3, *carpet).targets() == ["203.0.113.0/24"]
    later = Tracked().run(3, *carpet).run(60).run(3, verdict("203.0.113.8", 5000))
    assert later.targets() == ["203.0.113.0/24", "203.0.113.8"]


def test_another_vector_on_one_host_stands_out_but_not_on_the_whole_carpet():
    hosts = [f"203.0.113.{n}" for n in range(3, 256, 4)]
    acks = [verdict(host, 200, sends=TrafficClass.TCP_STRAY) for host in hosts]
    tracked = Tracked().run(3, *heavy(hosts, 200)).run(3, acks[1], *heavy(hosts[2:], 200))
    assert tracked.targets() == ["203.0.113.0/24", VICTIM]
    assert len(Tracked().run(3, *heavy(hosts, 200)).run(3, *acks).started()) == 1


@pytest.mark.parametrize(("after_pps", "seconds"), [(3000, 200), (200, 170)])
def test_a_small_attack_after_a_large_one_keeps_the_incident_open(after_pps, seconds):
    tracked = Tracked().run(10, verdict(VICTIM, 10**6)).run(200, verdict(VICTIM, after_pps))
    ((_, incident),) = tracked.incidents()
    assert incident.packets - 10**7 == pytest.approx(after_pps * seconds, rel=0.01)


def test_replies_are_excused_only_by_a_recent_attack_on_that_host_that_could_cause_them():
    replies = verdict(OTHER, 50_000, source=VICTIM, sends=TrafficClass.TCP_SYNACK)
    long_ago = Tracked().run(1, verdict(VICTIM, 10_000)).run(30, verdict(VICTIM, 600))
    resets = Tracked().run(3, verdict(VICTIM, 50_000, sends=TrafficClass.TCP_RESET))
    in_a_carpet = Tracked().run(3, *heavy([f"203.0.113.{n}" for n in range(256)], 240))
    for tracked in (long_ago, resets, in_a_carpet):
        assert OTHER in tracked.run(1, replies).targets()
    assert Tracked().run(3, verdict(VICTIM, 50_000)).run(30).run(1, replies).targets() == [VICTIM]


def test_a_few_wrong_marks_do_not_widen_a_carpet():
    hosts = [f"203.0.113.{n}" for n in range(64, 128, 3)] + ["203.0.113.200"]
    assert Tracked().run(2, verdict("203.0.113.0/24", 900, hosts=hosts)).targets() == [
        "203.0.113.64/26"
    ]


@pytest.mark.parametrize(
    ("replies_pps", "targets"), [(100, [VICTIM]), (600, [VICTIM]), (50_000, [OTHER, VICTIM])]
)
def test_backscatter_is_at_most_a_small_multiple_of_its_cause(replies_pps, targets):
    replies = verdict(OTHER, replies_pps, source=VICTIM, sends=TrafficClass.TCP_SYNACK)
    cause = verdict(VICTIM, 200 if replies_pps < 1000 else 100)
    assert Tracked().run(10, cause, replies).targets() == targets


def test_of_two_hosts_that_flood_each_other_the_one_that_sends_resets_is_the_victim():
    synacks = verdict(VICTIM, 5000, source=OTHER, sends=TrafficClass.TCP_SYNACK)
    resets = verdict(OTHER, 5200, source=VICTIM, sends=TrafficClass.TCP_RESET)
    assert Tracked().run(3, resets, synacks).targets() == [VICTIM]


def test_a_hundred_victims_each_get_a_turn_within_five_seconds_whatever_their_size():
    tracked, schedule, served = Tracked(), UpdateSchedule(), {}
    victims = [verdict(f"{11 + n}.1.1.1", 1000 * (n + 1)) for n in range(100)]
    for tick in range(60):
        tracked.changes = []
        due = schedule.due(tracked.run(0.5, *victims).changes, tracked.now_ns)
        turns = [change.incident for change, has_turn in due if has_turn]
        assert len(turns) <= tuning.TURNS_PER_TICK
        for incident in turns:
            served.setdefault(incident.id, []).append(tick / 2)
    assert len(served) == 100
    assert max(times[0] for times in served.values()) <= 5
    assert min(times[-1] for times in served.values()) > 15


@pytest.mark.parametrize("seed", range(30))
def test_any_verdicts_give_each_incident_one_start_one_end_and_its_packets(seed):
    rng, tracked, sent = np.random.default_rng(seed), Tracked(), 0
    form = rng.choice(["203.0.{}.{}", "2001:db8:0:{}::{}"])
    for _ in range(6):
        subnets, hosts = 2 ** rng.integers(9, size=2)
        addresses = {
            form.format(rng.integers(subnets), rng.integers(hosts))
            for _ in range(2 ** rng.integers(9))
        }
        rates = rng.choice([200, 2000, 50_000], len(addresses), p=rng.dirichlet([0.5] * 3))
        tracked.run(1, *map(verdict, sorted(addresses), rates.tolist(), strict=False))
        sent += rates.sum()
    incidents = tracked.incidents()
    assert len(dict(incidents)) == len(incidents)
    assert sum(each.packets for _, each in incidents) == pytest.approx(sent, abs=len(incidents))


@pytest.mark.parametrize(("usual_pps", "seconds"), [(40, 10), (0, 15)])
def test_ordinary_traffic_that_is_mistrusted_after_a_flood_is_no_part_of_it(usual_pps, seconds):
    tracked = Tracked().run(10, verdict(VICTIM, 3000, usual_pps=usual_pps))
    ((_, incident),) = tracked.run(5, verdict(VICTIM, 48, usual_pps=usual_pps)).incidents()
    assert (incident.end - incident.start).total_seconds() == pytest.approx(seconds, abs=0.01)
