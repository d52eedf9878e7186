import fcntl
import os
import shutil
import signal
import socket

import pytest
import requests

import surgewatch
from surgewatch.core.model_file import BUNDLED
from tests.export_builders import RECORD, data, message, template
from tests.live import WITH_TOKEN, Process, amplification, announced, eventually, send, webhook
from tests.packet_builders import SERVER

pytestmark = pytest.mark.slow


def test_sighup_in_an_attack_loses_no_record_and_keeps_the_incident(process, save, new_hook):
    hook, settings = new_hook(), save(b'protect = "203.0.113.0/24"\n', "s.toml")
    watch = process("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--config", settings)

    def status():
        return requests.get(watch.url("/api/status")).json()

    with amplification(watch.port, rate=20):
        start = watch.event("start")
        settings.write_text("protect = [")
        watch.popen.send_signal(signal.SIGHUP)
        eventually(lambda: watch.said("not reloaded, and the old ones go on: .*not TOML"))
        assert "not reloaded" in status()["problems"][0]
        settings.write_text(f'[customers.shop]\nprefixes = "{SERVER}"\n' + webhook(hook))
        watch.popen.send_signal(signal.SIGHUP)
        told = eventually(lambda: [each for each in hook.received if each["event"] == "start"])
    assert (told[0]["id"], told[0]["name"]) == (start["id"], "shop")
    eventually(lambda: (now := status())["records"] == 5 * now["feeds"][0]["received"])
    assert (status()["exporters"][0]["lost_share"], status()["problems"]) == (0, [])

    def history():
        return requests.get(watch.url("/api/history?since=5m")).json()["inbound"]

    eventually(lambda: history()["packets"] == pytest.approx(status()["packets"], rel=0.01))
    assert watch.end() == 0
    assert {each["id"] for each in watch.events} == {start["id"]}
    assert [each["event"] for each in watch.events if each["event"] != "update"] == ["start", "end"]


def test_new_exporters_prefixes_and_limits_take_effect(watching, tmp_path):
    watched = watching('protect = "198.51.100.0/24"\nexporters = "127.0.0.2"\n')
    with amplification(watched.port):
        eventually(lambda: watched.service.status.strangers)
        limit = '[[limits]]\nper = "total"\npps = 1000'
        (tmp_path / "watch.toml").write_text(f'protect = "203.0.113.0/24"\n{limit}')
        watched.service.reload()
        eventually(lambda: {e.incident.target for e in watched.events} == {SERVER, "0.0.0.0/0"})
        watched.service.reload()
        count = len(watched.events)
        eventually(lambda: len(watched.events) > count + 1)
    assert [each.kind for each in watched.events if each.kind != "update"] == ["start"] * 2


def test_the_model_is_read_again_and_a_damaged_one_changes_nothing(watching, tmp_path, command):
    shutil.copy(BUNDLED / "traffic.onnx", tmp_path / "own.onnx")
    watched = watching('model = "own.onnx"', state=tmp_path / "state")
    assert command("reload", "--state", tmp_path / "state")[0] == 0
    (tmp_path / "own.onnx").write_text("no model")
    status, _, said = command("reload", "--state", tmp_path / "state")
    assert (status, "own.onnx" in said) == (2, True)
    with amplification(watched.port):
        assert watched.event("start").incident.trigger == "model"


def test_what_needs_a_restart_is_said_and_the_rest_is_taken(watching, tmp_path):
    watched = watching(WITH_TOKEN)
    moved = WITH_TOKEN.replace(":0", ":1").replace("0123", "4567")
    (tmp_path / "watch.toml").write_text('count_at = "192.0.2.1@7"\n' + moved)
    assert "[http] needs a restart" in watched.change("/api/reload").json()[1]
    assert watched.get("/api/status").status_code == 401


def test_rules_stay_through_a_reload_unless_the_customer_opts_out(watching, tmp_path):
    settings = '[response]\nmode = "automatic"\nvia = "flowspec"\nroutes_file = "routes"\n'
    settings += f'[customers.shop]\nprefixes = "{SERVER}"\n'
    watched, routes = watching(settings, state=tmp_path / "state"), tmp_path / "routes"
    with amplification(watched.port):
        eventually(routes.read_text)
        watched.service.reload()
        assert SERVER in announced(routes)[0]
        (tmp_path / "watch.toml").write_text(settings + 'response.mode = "propose"')
        watched.service.reload()
        assert not announced(routes)
    with pytest.raises(surgewatch.InputError, match=f"enforcement is off for {SERVER}"):
        surgewatch.Rules(tmp_path / "state").ban(SERVER, protocol="udp")


def test_datagrams_of_allowed_exporters_are_forwarded_unchanged(watching):
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        collector.settimeout(30)
        settings = 'exporters = ["127.0.0.1", "127.0.0.2"]\n'
        settings += f'forward = ["127.0.0.1:1", "127.0.0.1:{collector.getsockname()[1]}"]'
        watched = watching(settings)
        sent = [message(template(RECORD)), message(data(RECORD))]
        send(watched.port, b"a stranger's", sender="127.0.0.3")
        send(watched.port, *sent)
        first, second = (collector.recvfrom(2000) for _ in sent)
        send(watched.port, sent[0], sender="127.0.0.2")
        other = collector.recvfrom(2000)
        send(watched.port, sent[1])  # a refusal shows at the next datagram
        unreached = eventually(lambda: [e for e in watched.service.problems if "reach" in e])
    assert unreached == ["Datagrams do not reach the collector 127.0.0.1:1."]
    assert [first[0], second[0], other[0]] == [*sent, sent[0]]
    assert first[1] == second[1] != other[1]


def test_forwarding_to_itself_is_refused(watching):
    with pytest.raises(surgewatch.InputError, match="is this service itself"):
        watching('exporters = "127.0.0.1"\nforward = "127.0.0.1:2055"', listen=["[::]:2055"])


@pytest.mark.parametrize("is_closed", [False, True])
def test_output_that_nobody_reads_stops_neither_the_service_nor_its_end(is_closed, new_hook, save):
    hook, (reading, writing) = new_hook(), os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    options = "--listen", "127.0.0.1:0", "--config", save(webhook(hook).encode(), "s.toml")
    with open(reading) as unread, Process(*options, stdout=writing) as watch:  # noqa: PTH123
        os.close(writing)
        if is_closed:
            unread.close()
        with amplification(watch.port, rate=20):
            eventually(lambda: hook.received and (not is_closed or watch.said("output is closed")))
        assert watch.popen.poll() is None
        assert watch.end() == 0
    assert [each["event"] for each in hook.received] == ["start", "end"]


def test_a_reload_to_a_back_end_that_fails_keeps_the_rules_in_force(watching, tmp_path):
    settings = 'protect = "203.0.113.0/24"\n[response]\nmode = "automatic"\nvia = "flowspec"\n'
    watched = watching(settings + 'routes_file = "routes"', state=tmp_path / "state")
    with amplification(watched.port):
        routes = eventually(lambda: announced(tmp_path / "routes"))
        for wrong in (settings + 'routes_file = "typo/routes"', 'model = "a\\u0000b"'):
            (tmp_path / "watch.toml").write_text(wrong)
            with pytest.raises(surgewatch.InputError, match="not reloaded"):
                watched.service.reload()
        assert set(routes) <= set(announced(tmp_path / "routes"))
