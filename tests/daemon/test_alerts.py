from dataclasses import replace

import pytest

from surgewatch.config import Alert, Webhook
from surgewatch.core.incident import Event
from surgewatch.daemon import alerts
from surgewatch.daemon.alerts import Message, Receiver, message_for
from tests.live import amplification, eventually
from tests.packet_builders import SERVER
from tests.traffic_builders import an_incident


def webhook(hook, severity="low"):
    return f'[[webhooks]]\nurl = "http://{hook.address}/secret"\nseverity = "{severity}"\n'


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
    monkeypatch.setattr(alerts, "_FIRST_PAUSE", 0.01)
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


@pytest.mark.parametrize(
    ("kind", "before", "now", "told"),
    [
        ("start", None, "low", None),
        ("update", "low", "medium", "start"),
        ("update", "medium", "medium", None),
        ("update", "medium", "high", "update"),
        ("end", "high", "high", "end"),
        ("end", "low", "low", None),
    ],
)
def test_what_a_receiver_of_medium_alerts_hears(kind, before, now, told):
    earlier = before and replace(an_incident(), severity=before)
    message = message_for(Event(kind, replace(an_incident(), severity=now)), earlier, "medium", "")
    assert (message and message.payload["event"]) == told


def test_a_storm_of_alerts_is_one_message_to_a_person(new_hook):
    hook = new_hook()
    receiver = Receiver("alerts.1", Alert(url=f"json://{hook.address}"))
    for number in range(alerts.MOST_WAITING + 5):
        receiver.add(Message.notice("test", f"line {number}"))
    receiver.close()
    receiver.run(print)
    (message,) = hook.received
    assert message["message"].splitlines()[::20] == ["line 5", "and 1980 more"]
    assert receiver.outcomes["dropped"] == 5


def test_a_refusal_through_apprise_is_a_failure(new_hook):
    hook = new_hook()
    hook.statuses = [500]
    with pytest.raises(alerts.DeliveryError):
        Receiver("a", Alert(url=f"json://{hook.address}")).deliver([Message.notice("test", "x")])


def test_any_error_of_a_receiver_is_a_failed_delivery(new_hook):
    receiver = Receiver("w", Webhook(url=f"http://ops:pw\N{EURO SIGN}@{new_hook().address}"))
    with pytest.raises(alerts.DeliveryError, match=r"^UnicodeEncodeError$"):
        receiver.deliver([Message.notice("test", "x")])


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
