import time
from contextlib import closing

import numpy as np
import pytest

import surgewatch
from surgewatch.config import Settings
from surgewatch.core.addresses import number_of, parsed
from surgewatch.core.flow import FLOW
from surgewatch.core.series import COLUMNS, LINK, WATCHED
from surgewatch.daemon.counters.series import BUSY_HOSTS, Block
from surgewatch.daemon.history import recorder
from surgewatch.daemon.history.database import TIERS, HistoryDatabase
from surgewatch.daemon.history.period import Period, seconds_of
from surgewatch.daemon.history.recorder import Recorder
from surgewatch.daemon.history.traffic import traffic_of
from tests.live import amplification, eventually
from tests.packet_builders import CLIENT, SERVER

pytestmark = pytest.mark.slow
START = 1_800_000_000
CUSTOMERS = {
    "wide": {"prefixes": ["203.0.112.0/22", "2001:db8::/32"]},
    "shop": {"prefixes": "203.0.113.0/28"},
}


class Fed:
    """A recorder on a clock of our own."""

    now = START

    def flows(self, packets, seconds=0, source=CLIENT, targets=(SERVER,)):
        flows = np.zeros(len(targets), FLOW)
        for end, addresses in (("source", [source]), ("destination", targets)):
            halves = [divmod(number_of(parsed(each)), 1 << 64) for each in addresses]
            flows[f"{end}_high"], flows[f"{end}_low"] = np.array(halves, np.uint64).T
        flows["arrival_ns"] = flows["end_ns"] = self.now * 10**9
        flows["seconds"], flows["packets"], flows["ip_bytes"] = seconds, packets, 100 * packets
        flows["sampling_rate"], flows["protocol"] = 10, 17
        self.recorder.add(flows, 0)

    def wait(self, seconds, is_heard=True):
        for _ in range(seconds // 5):
            self.now += 5
            if is_heard:
                self.recorder.note_heard(self.now)
            self.recorder.step(self.now)

    def traffic(self, series=LINK, since=START, until=START + 10**7):
        return self.recorder.traffic(series, Period(since, until))


@pytest.fixture
def fed(tmp_path, monkeypatch):
    made = Fed()
    monkeypatch.setattr(recorder, "time", made)
    made.time = made.monotonic = lambda: made.now
    with closing(Recorder(Settings(customers=CUSTOMERS), tmp_path)) as made.recorder:
        yield made


@pytest.mark.parametrize("timeout", [5, 60, 600])
def test_a_steady_flow_shows_at_its_rate_whatever_the_time_out(fed, timeout):
    for _ in range(1200 // timeout):
        fed.wait(timeout)
        fed.flows(500 * timeout, timeout)
    fed.wait(5)
    for series in (LINK, "customer shop"):
        traffic = fed.traffic(series, until=START + 1200)
        assert traffic.inbound.pps["udp"] == pytest.approx([5000] * 240, rel=0.01)
        assert traffic.inbound.bps["udp"][7] == pytest.approx(4e6, rel=0.01)
    assert fed.now - timeout - 2 < traffic.complete_until < fed.now - timeout
    fed.wait(4000)
    old = fed.traffic()
    assert (old.step_seconds, old.inbound.packets) == (60, pytest.approx(6e6, rel=0.001))


def test_each_series_gets_its_own_traffic_in_both_directions(fed):
    fed.flows(100, targets=[SERVER, "203.0.113.99", "2001:db8::1", "198.51.100.1"])
    fed.flows(7, source=SERVER, targets=[CLIENT])
    fed.wait(300)
    names = LINK, "customer shop", "customer wide", f"target {SERVER}", "target 198.51.100.1"
    totals = [(each.inbound.packets, each.outbound.packets) for each in map(fed.traffic, names)]
    assert totals == [(4000, 70), (1000, 70), (2000, 0), (1000, 70), (0, 0)]


def test_the_busiest_hosts_are_kept_and_a_new_victim_from_its_first_record(fed):
    hosts = [f"203.0.{114 + number // 256}.{number % 256}" for number in range(400)]
    for _ in range(30):
        fed.flows(100 + np.arange(400), targets=hosts)
        fed.wait(10)
    fed.flows(10**5)
    fed.wait(200)
    kept = [fed.traffic(f"target {each}").inbound.packets for each in hosts[::19]]
    assert kept[-1] == pytest.approx(30 * 4990, rel=0.01)
    assert sum(map(bool, kept)) <= BUSY_HOSTS / 19 + 1
    assert fed.traffic(f"target {SERVER}").inbound.packets == 10**6


def test_a_lost_feed_is_a_gap_and_a_quiet_one_is_zero(fed):
    fed.flows(1)
    fed.wait(300)
    fed.wait(300, is_heard=False)
    fed.wait(300)
    traffic = fed.traffic()
    at = [traffic.times.index(START + each) for each in (200, 450, 800)]
    assert [traffic.inbound.pps["udp"][each] for each in at] == [0, None, 0]
    assert traffic.watched_seconds(fed.now) == pytest.approx(600, abs=10)


def test_the_baseline_is_the_median_of_the_days_before_and_old_history_goes(tmp_path):
    points = np.zeros((100 * 24, COLUMNS), np.float32)
    points[:, WATCHED], points[:, 0] = 3600, 3600 * (100 + np.arange(len(points)) % 24)
    points[-50:-40, 0] *= 1000
    now = START + 3600 * len(points)
    with closing(HistoryDatabase(tmp_path)) as database:
        database.add(Block(LINK, 3600, START, points))
        database.forget(now, 1e9)
        assert len(database.read(LINK, TIERS[-1], 0, now)) <= 93
        traffic = traffic_of(
            lambda *span: database.read(LINK, *span), Period(now - 10 * 86_400, now), now, now
        )
    assert traffic.inbound.baseline_pps == pytest.approx(list(range(100, 124)) * 10, rel=0.001)


def test_history_agrees_with_the_feed_across_a_restart(watching, tmp_path, command):
    packets = 0
    for _ in range(2):
        watched = watching(f'[customers.shop]\nprefixes = "{SERVER}"', state=tmp_path / "s")
        with amplification(watched.port):
            watched.event("start")
        status = watched.service.components.engine
        eventually(lambda own=status: own.status.records and not own.status.records_per_second)
        packets += status.status.packets
        for whose in ({}, {"customer": "Shop"}):
            assert surgewatch.history(tmp_path / "s", **whose).inbound.packets == packets
        watched.stop()
    assert surgewatch.history(tmp_path / "s").inbound.packets == pytest.approx(packets, rel=1e-3)
    assert "In packets/s" in command("history", "--state", tmp_path / "s", "--target", SERVER)[1]


@pytest.mark.parametrize(
    "text", ["2027-01-15T08:00", "2027-01-15 09:00:00+01:00", "1800000000", "2h", "120m", START]
)
def test_times_as_people_give_them(text, local_zone):
    local_zone("Asia/Tokyo")
    assert seconds_of(text, START + 7200) == START


@pytest.mark.parametrize("text", ["", "01/02/2027", "2027", "nan", "1e400", "9999-01-01"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(surgewatch.InputError, match="is not a time"):
        seconds_of(text, time.time())
