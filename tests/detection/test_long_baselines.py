"""What is usual for a target over days, as the surges show it under a model that sees no attack."""

import numpy as np
import pytest

from surgewatch.core.hashing import new_key
from surgewatch.daemon.storage.long_baselines import packed, unpacked
from surgewatch.detector import Detector
from tests.traffic_builders import START_NS, Blind, Traffic, incidents_in

HOST, PEER = 0x7107, 0x0B000001
HOUR, DAY = 3600, 86_400
STREAM = (PEER, 40_000), (HOST, 5004)


def watched():
    traffic = Traffic()
    traffic.web(0, 1, 2, 0x0907)
    return traffic


def days_of(incidents):
    return [round((each.start.timestamp() - START_NS / 1e9) // DAY) for each in incidents]


def found_in(traffic):
    return incidents_in(traffic.flows(), classifier=Blind(), targets=256)


def nightly(traffic, day, pps, hour=3):
    start = day * DAY + hour * HOUR
    traffic.records(start, start + 300, pps, *STREAM, every=60)


def test_an_attack_that_returns_each_night_is_caught_on_the_last():
    traffic = watched()
    for day in range(28):
        nightly(traffic, day, 120_000)
    assert days_of(found_in(traffic)) == list(range(28))


@pytest.mark.parametrize(("hour", "days"), [(3, []), (15, [6])])
def test_a_job_that_has_grown_is_usual_at_its_own_time_of_day(hour, days):
    traffic = watched()
    for day in range(6):
        nightly(traffic, day, 60_000)
    nightly(traffic, 6, 300_000, hour)
    assert days_of(found_in(traffic)) == days


@pytest.mark.parametrize(("day", "days"), [(35, []), (38, [38])])
def test_a_weekly_job_is_usual_on_its_own_weekday(day, days):
    traffic = watched()
    for week in range(5):
        nightly(traffic, 7 * week, 80_000)
    nightly(traffic, day, 95_000)
    assert days_of(found_in(traffic)) == days


@pytest.mark.parametrize("hours", [0.2, 3])
def test_a_slow_ramp_does_not_drag_its_baseline_along(hours):
    traffic, seconds = watched(), hours * HOUR
    traffic.records(0, seconds, lambda times: 500 * 1000 ** (times / seconds), *STREAM, every=20)
    (incident,) = found_in(traffic)
    assert incident.end.timestamp() == pytest.approx(START_NS / 1e9 + seconds, abs=1)


def detected(traffic, kept=None, false=(), key=0, targets=256):
    detector = Detector(Blind(), new_key(key), targets=targets)
    if kept is not None:
        detector.restore_long(unpacked(packed(kept)))
    detector.excuse(false)
    events = detector.add(traffic.flows()) + detector.finish()
    return [each.incident for each in events if each.kind == "end"], detector.long_baselines()


def test_it_outlasts_a_restart_and_a_false_mark_excuses_what_recurs():
    first, second = watched(), Traffic()
    nightly(first, 0, 400_000)
    nightly(second, 1, 400_000)
    nightly(second, 2, 400_000, hour=20)
    false, kept = detected(first)
    assert days_of(false) == [0]
    _, kept = detected(first, kept, false)
    assert days_of(detected(second, kept, key=1)[0]) == [2]


def test_every_host_of_a_16_has_one():
    traffic = Traffic()
    hosts = np.arange(1 << 16)
    counters = {"packets": 400, "ip_bytes": 400_000, "record_flags": 32}
    traffic.send(hosts / 500, (PEER, 443), (hosts, 50_000), "A", 380_000, **counters)
    _, kept = detected(traffic, targets=1 << 15)
    assert np.count_nonzero(kept["level"] == 0) > 0.9999 * len(hosts)


def test_an_old_false_mark_has_faded():
    first, calm, later = watched(), Traffic(), Traffic()
    nightly(first, 0, 400_000)
    nightly(calm, 83, 100)
    nightly(later, 84, 400_000)
    false, kept = detected(first)[0], detected(calm)[1]
    assert days_of(detected(later, kept, false)[0]) == [84]
