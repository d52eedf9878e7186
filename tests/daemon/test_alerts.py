import json
import socket
import time
from contextlib import suppress
from dataclasses import replace
from threading import Thread

import pytest
import requests

from surgewatch.config import Settings
from surgewatch.core.incident import Event
from surgewatch.daemon.alerts import channels, receiver
from surgewatch.daemon.alerts.channels import AppriseChannel, DeliveryError, WebhookChannel
from surgewatch.daemon.alerts.messages import Message, message_on_incident
from surgewatch.daemon.alerts.receiver import Receiver
from surgewatch.daemon.alerts.router import Router
from surgewatch.daemon.alerts.subscriptions import subscriptions_of
from tests.live import amplification, eventually, webhook
from tests.packet_builders import SERVER
from tests.traffic_builders import an_incident


def test_alerts_go_out_by_severity_past_a_hanging_receiver(watching, new_hook):
    hanging, everything, only_high, person = (new_hook() for _ in range(4))
    hanging.hangs = True
    settings = '[protect."203.0.113.0/24"]\nname = "shop"\n' + webhook(hanging)
    settings += webhook(everything) + webhook(only_high, "high")
    watched = watching(settings + f'[[alerts]]\nurl = "json://{person.address}"')
    with amplification(watched.port, rate=20):
        eventually(lambda: everything.received and person.received and hanging.keys)
    hanging.closing.set()
    watched.stop()
    assert [each["event"] for each in everything.received] == ["start", "end"]
    assert everything.received[0].items() >= {"target": SERVER, "name": "shop"}.items()
    assert person.received[0]["title"] == f"LOW: attack on {SERVER} (shop)"
    assert person.received[0]["type"] == "warning"
    assert everything.received[1]["interrupted"]
    assert "udp_amplification (ntp)" in person.received[0]["message"]
    assert not only_high.received


def test_a_failed_alert_is_sent_again_under_its_key(watching, new_hook, monkeypatch, caplog):
    monkeypatch.setattr(receiver, "_FIRST_PAUSE", 0.01)
    hook = new_hook()
    hook.statuses = [503, 500]
    watched = watching(webhook(hook))
    with amplification(watched.port, rate=20):
        eventually(lambda: "works again" in caplog.text)
    assert hook.keys == [hook.keys[0]] * 3
    assert "webhooks.1 failed: HTTP status 503" in caplog.text
    assert "secret" not in caplog.text


def test_undelivered_alerts_outlast_a_restart(watching, new_hook, tmp_path):
    hook = new_hook()
    hook.statuses = [503] * 1000
    watched = watching(webhook(hook), state=tmp_path / "state")
    with amplification(watched.port, rate=20):
        watched.event("start")
    watched.stop()
    hook.statuses = []
    for _ in range(2):
        watched = watching(webhook(hook), state=tmp_path / "state")
        eventually(lambda: len(hook.received) >= 2)
        watched.stop()
    assert [each["event"] for each in hook.received] == ["start", "end"]
    assert b"secret" not in b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())


def router_of(**given):
    settings, router = Settings(**given), Router(print)
    router.follow(settings, subscriptions_of(settings))
    return router


def heard(router, kind, is_muted=False, **changes):
    alerts = router.on_incident(Event(kind, replace(an_incident(), **changes)), is_muted)
    return [(to.name, each.payload["event"], each.payload.get("name")) for to, each in alerts]


@pytest.mark.parametrize(
    ("severities", "told"),
    [
        ("low low low", []),
        ("low medium medium medium", ["start", "end"]),
        ("medium high high", ["start", "update", "end"]),
        ("medium low medium low", ["start", "end"]),
    ],
)
def test_what_a_receiver_of_medium_alerts_hears(severities, told):
    router = router_of(webhooks=[{"url": "http://127.0.0.1:1", "severity": "medium"}])
    first, *middle, last = severities.split()
    steps = [("start", first), *(("update", each) for each in middle), ("end", last)]
    assert [each[1] for kind, now in steps for each in heard(router, kind, severity=now)] == told


def test_a_silence_hides_no_end_and_its_expiry_is_news():
    router = router_of(webhooks=[{"url": "http://127.0.0.1:1"}])
    assert not heard(router, "start", is_muted=True)
    assert heard(router, "update") == [("webhooks.1", "start", None)]
    assert heard(router, "end", is_muted=True) == [("webhooks.1", "end", None)]
    assert not heard(router, "start", is_muted=True) + heard(router, "end")


def test_a_customer_hears_of_its_own_addresses_and_no_other_name():
    def customer(number):
        url = f"http://127.0.0.1:1/{number}"
        return {"prefixes": f"203.0.113.{64 * number}/26", "webhooks": [{"url": url}]}

    router = router_of(
        customers={"a": customer(0), "b": customer(1)}, webhooks=[{"url": "http://127.0.0.1:1"}]
    )

    def hearing(name, **changes):
        return [
            (to.split(".")[1], says) for to, _, says in heard(router, "start", id=name, **changes)
        ]

    assert hearing("host") == [("1", "a"), ("a", "a")]
    assert hearing("carpet", target="203.0.113.0/24") == [("1", "a, b"), ("a", "a"), ("b", "b")]
    assert hearing("link", target="0.0.0.0/0") == [("1", None)]
    assert hearing("out", direction="outbound", origin="203.0.113.70") == [("1", "b"), ("b", "b")]
    assert [to.name for to, _ in router.on_service(Message.notice("test", ""))] == ["webhooks.1"]


def test_a_storm_of_alerts_is_one_message_to_a_person(new_hook):
    hook = new_hook()
    own = Receiver("alerts.1", "", AppriseChannel("", f"json://{hook.address}"), print)
    own.add(*(Message.notice("test", f"line {n}") for n in range(receiver.MOST_WAITING + 5)))
    own.wait(60)
    (message,) = hook.received
    assert message["message"].splitlines()[::20] == ["line 5", "and 1980 more"]
    assert own.outcomes["dropped"] == 5


def test_a_message_that_is_refused_holds_up_no_other(new_hook, monkeypatch):
    monkeypatch.setattr(receiver, "_FIRST_PAUSE", 0.01)
    hook = new_hook()
    hook.statuses = [500]
    own = Receiver("w", "", WebhookChannel(f"http://{hook.address}"), print)
    own.add(*(Message.notice(event, "", incident=name) for name, event in ("a1", "a2", "b3")))
    own.wait(60)
    assert [each["event"] for each in hook.received] == ["3", "1", "2"]


def test_pagerduty_gets_what_fits_and_resolves_what_it_triggered(new_hook, monkeypatch):
    from apprise.plugins import pagerduty

    hook = new_hook()
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://{hook.address}")
    monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
    own = Receiver("a", "", AppriseChannel("a", "pagerduty://routing@key"), print)
    wordy = replace(an_incident(), rule_notes=["x" * 3000])
    events = Event("start", wordy), Event("start", replace(wordy, id="b")), Event("end", wordy)
    own.add(*(message_on_incident(each, "") for each in events))
    own.add(message_on_incident(Event("end", wordy, interrupted=True, feed_lost=True), ""))
    own.wait(60)
    first, other, end, lost = hook.received
    assert [each["event_action"] for each in (first, end, lost)] == [
        "trigger",
        "resolve",
        "trigger",
    ]
    assert first["dedup_key"] == end["dedup_key"] != other["dedup_key"]
    assert 900 < len(first["payload"]["summary"]) <= 1024
    assert f"attack on {SERVER}" in first["payload"]["summary"]


def test_opsgenie_closes_what_it_opened(monkeypatch):
    calls = []
    service = AppriseChannel("a", "opsgenie://key")

    def answer(_, method, url, data=None, **__):
        calls.append((url, json.loads(data or "{}")))
        made = requests.Response()
        made.status_code, made._content = 202, b'{"requestId": "r"}'
        return made

    monkeypatch.setattr(requests.Session, "request", answer)
    for kind in ("start", "end"):
        service.deliver([message_on_incident(Event(kind, an_incident()), "")])
    assert calls[0][1]["alias"] == f"surgewatch-{an_incident().id}"
    assert "/close" in calls[1][0]


def test_a_webhook_that_drips_times_out(monkeypatch):
    monkeypatch.setattr(channels, "TIMEOUT_SECONDS", 0.5)

    def drip():
        with suppress(OSError), server.accept()[0] as client:
            for byte in b"HTTP/1.1 200 OK\r\n\r\n":
                client.send(bytes([byte]))
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (dripping := Thread(target=drip)).start()
        channel = WebhookChannel(f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(DeliveryError, match="no answer within"):
            channel.deliver([Message.notice("test", "x")])
        dripping.join()


def test_a_refusal_through_apprise_is_a_failure(new_hook):
    hook = new_hook()
    hook.statuses = [500]
    with pytest.raises(DeliveryError):
        AppriseChannel("a", f"json://{hook.address}").deliver([Message.notice("test", "x")])


def test_any_error_of_a_receiver_is_a_failed_delivery(new_hook):
    channel = WebhookChannel(f"http://ops:pw\N{EURO SIGN}@{new_hook().address}")
    with pytest.raises(DeliveryError, match=r"^UnicodeEncodeError$"):
        channel.deliver([Message.notice("test", "x")])


def test_check_sends_a_test_alert(command, save, new_hook):
    hook = new_hook()
    settings = save(webhook(hook).encode(), "s.toml")
    assert command("check", settings)[0] == 0
    assert not hook.received
    assert command("check", settings, "--test-alert")[0] == 0
    assert hook.received[0]["event"] == "test"
    hook.statuses = [404]
    status, _, said = command("check", settings, "--test-alert")
    assert (status, said.split(": ", 2)[2]) == (2, "webhooks.1 failed: HTTP status 404\n")
