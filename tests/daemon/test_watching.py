import logging
import signal
import socket
import time

import numpy as np
import pytest

import surgewatch
from surgewatch.inputs.live import udp
from tests.export_builders import RECORD, data, message, netflow5, sflow, template
from tests.live import amplification, eventually, feeding, reflected, send
from tests.packet_builders import CLIENT, SERVER

pytestmark = pytest.mark.slow
FLOW = CLIENT, 40000, SERVER, 443, 6, 27, 10, 5000


def test_the_command_announces_an_attack_and_ends_cleanly_on_sigterm(process):
    watch = process("--listen", "127.0.0.1:0")
    with amplification(watch.port):
        start = watch.event("start")
        watch.event("update")
    assert watch.end() == 0
    assert (start["target"], start["vectors"][0]["service"]) == (SERVER, "ntp")
    assert watch.events[-1]["event"] == "end"
    assert {each["id"] for each in watch.events} == {start["id"]}
    assert watch.said(r"Exporter 127.0.0.1: sFlow; sampling 1:100; clock right; .* 0.0% lost")
    assert not watch.said("Traceback")


def test_a_stall_makes_no_spike(process):
    watch = process("--listen", "127.0.0.1:0")
    with amplification(watch.port, rate=10):
        watch.event("update")
        watch.popen.send_signal(signal.SIGSTOP)
        time.sleep(4)
        watch.popen.send_signal(signal.SIGCONT)
        time.sleep(1)
    watch.end()
    assert [each["event"] for each in watch.events].count("start") == 1
    assert watch.events[-1]["peak_pps"] < 2 * 2500


def test_a_long_record_shows_at_its_own_rate(watching):
    watched = watching()
    hour = RECORD | {2: (8, 36_000_000), 1: (8, 36 * 10**9), 161: (4, 3_600_000)}
    send(watched.port, message(template(hour), data(hour)))
    assert eventually(lambda: watched.service.status.pps) < 10_001


def test_one_port_takes_ipv4_and_ipv6_senders(watching):
    watched = watching(listen=["[::]:0"], exporters=["127.0.0.1", "::1"])
    send(watched.port, netflow5((CLIENT, 40001, *FLOW[2:])))
    send(watched.port, message(template(RECORD), data(RECORD, RECORD)), sender="::1", host="::1")
    eventually(lambda: watched.service.status.records == 3)
    exporters = {each.address: each.records for each in watched.service.status.exporters}
    assert exporters == {"127.0.0.1": 1, "::1": 2}


def test_a_stranger_is_ignored_and_the_message_says_what_to_add(watching, caplog):
    watched = watching(exporters=["127.0.0.2"])
    send(watched.port, netflow5(FLOW))
    eventually(lambda: "give --exporter 127.0.0.1" in caplog.text)
    assert watched.service.status.dropped["not_allowed"] == 1
    assert not watched.service.status.records


def test_samplers_that_overlap_are_a_problem_until_count_at_settles_it(watching, caplog):
    rng, agents = np.random.default_rng(0), ["192.0.2.1", "192.0.2.2"] * 40
    datagrams = [sflow(*(reflected(rng) for _ in range(8)), agent=each) for each in agents]
    watched = watching()
    send(watched.port, *datagrams)
    eventually(lambda: "192.0.2.1 and 192.0.2.2 may overlap" in caplog.text)
    eventually(lambda: any("count_at" in each for each in watched.service.problems))
    watched = watching('count_at = "192.0.2.2@1"')
    send(watched.port, *datagrams)
    eventually(lambda: watched.service.status.records == 320)
    assert not watched.service.problems


def test_only_protected_targets_are_judged(watching):
    watched = watching(protect=["198.18.0.0/24"])
    with amplification(watched.port), amplification(watched.port, victim="198.18.0.9"):
        watched.event("update")
    assert {event.incident.target for event in watched.stop()} == {"198.18.0.9"}


def test_a_silent_exporter_is_alerted_and_so_is_its_return(watching, new_hook):
    hook = new_hook()
    watched = watching(f'silent_seconds = 1\n[[webhooks]]\nurl = "http://{hook.address}"')
    send(watched.port, netflow5(FLOW))
    eventually(lambda: hook.received)
    assert "Exporter 127.0.0.1 has been silent" in watched.service.problems[0]
    with feeding(watched.port, lambda _: netflow5(FLOW)):
        eventually(lambda: len(hook.received) > 1)
    assert [each["event"] for each in hook.received[:2]] == ["exporter_silent", "exporter_back"]


def test_overload_is_sampled_and_scaled_and_said(watching, monkeypatch, caplog):
    monkeypatch.setattr(udp.Listener, "comfortable", 8)
    caplog.set_level(logging.INFO)
    watched, rng = watching(), np.random.default_rng(0)
    datagram = sflow(*(reflected(rng) for _ in range(8)))
    (backlog,) = watched.service.components.engine._live_input.backlogs
    for sent in range(1, 41):
        send(watched.port, *[datagram] * 100)
        eventually(lambda sent=sent: backlog.received == 100 * sent)
    with feeding(watched.port, lambda _: sflow()):
        eventually(
            lambda: watched.service.status.feeds and watched.service.status.feeds[0].received > 4050
        )
    status = watched.service.status
    assert status.records < 32_000 / 2
    assert status.packets == pytest.approx(32_000 * 100, rel=0.15)
    assert "Overloaded: judging 1 record in" in caplog.text
    assert watched.event("start").incident.target == SERVER


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to watch"),
        ({"interfaces": ["nosuch0"]}, "there is no interface 'nosuch0'; this machine has lo"),
        ({"listen": ["127.0.0.1:0"], "state": __file__}, "cannot keep the state here"),
    ],
)
def test_it_refuses_to_start(options, message):
    with pytest.raises(surgewatch.InputError, match=message):
        surgewatch.watch(**options)


def test_a_port_in_use_is_named():
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(surgewatch.InputError, match=r"127.0.0.1:\d+: Address already in use"):
            surgewatch.watch(listen=f"127.0.0.1:{taken.getsockname()[1]}")


def test_a_failed_thread_ends_the_service(monkeypatch):
    with surgewatch.watch(listen="127.0.0.1:0") as service:
        monkeypatch.setattr(service.components.engine, "_cycle", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            list(service)


@pytest.mark.parametrize("step_seconds", [3600, -3600])
def test_an_attack_stays_one_incident_when_the_clock_is_set(
    watching, monkeypatch, caplog, step_seconds
):
    watched, real_ns = watching(), time.time_ns
    with amplification(watched.port):
        start = watched.event("update").incident.start
        monkeypatch.setattr(time, "time_ns", lambda: real_ns() + step_seconds * 10**9)
        seen = len(watched.events)
        eventually(lambda: len(watched.events) > seen + 1)
    events = watched.stop()
    assert len({event.incident.id for event in events}) == 1
    assert [event.kind for event in events].count("end") == 1
    last = events[-1].incident
    assert (last.start - start).total_seconds() == pytest.approx(step_seconds, abs=0.1)
    assert 0 < (last.end - last.start).total_seconds() < 120
    assert last.peak_pps < 2 * 25_000
    assert "clock was set" in caplog.text


def test_a_hundred_victims_all_get_their_rules(watching):
    watched, rng = watching(), np.random.default_rng(0)
    victims = [f"198.18.{number}.7" for number in range(100)]
    datagrams = [sflow(*(reflected(rng, each) for _ in range(8)), rate=1000) for each in victims]
    with feeding(watched.port, lambda number: datagrams[number % 100], per_second=500):
        eventually(
            lambda: len({e.incident.target for e in watched.events if e.incident.rules}) >= 100
        )
    assert {event.incident.target for event in watched.stop()} == set(victims)
