from pathlib import Path

import pytest

from surgewatch import InputError
from surgewatch.config import read_settings
from surgewatch.core.addresses import longest_match, parsed

EXAMPLE = Path(__file__).parents[2] / "deploy" / "surgewatch.toml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("retension_days = 3", "unknown key 'retension_days'; did you mean 'retention_days'"),
        ('[exporters."192.0.2.1"]\nsampling = 5', "192.0.2.1: unknown key 'sampling'; did you"),
        ('[[alerts]]\nurl = "json://a"\nseverity = "hgih"', "alerts.1.severity: .*not 'hgih'"),
        ('protect = ["203.0.113.0/33"]', "'203.0.113.0/33' is not an IP address or prefix"),
        ('protect = ["203.0.113.0/2"]', "has host bits set; did you mean"),
        ('listen = "2055"', "listen.1: '2055' is not an address and a port"),
        ('listen = "::1:2055"', "is not an address and a port"),
        ('listen = "0.0.0.0:2055"', "needs a list of the routers.*--exporter"),
        ('[http]\naddress = "0.0.0.0:80"', "needs a token"),
        ('[http]\ntoken = "hunter2"', "http.token: .*at least 16"),
        ('[[webhooks]]\nurl = "ftp://hunter2"', "webhooks.1.url: a webhook's URL starts with http"),
        ('[[alerts]]\nurl = "nosuch://hunter2"', "alerts.1: Apprise does not know"),
        ('alerts = ["slack://hunter2"]', "alerts.1: "),
        ('webhooks = "https://hunter2"', "webhooks: "),
        ("retention_days = 0", "retention_days: should be greater than 0"),
        ('model = "missing.onnx"', "missing.onnx: cannot read the model"),
        ("listen = [", "not TOML: .*end of document"),
    ],
)
def test_a_mistake_is_refused_by_name_and_no_secret_is_shown(command, save, text, message):
    status, _, said = command("check", save(text.encode(), "s.toml"))
    assert status == 2
    assert "hunter2" not in said
    with pytest.raises(InputError, match=message):
        raise InputError(said)


def test_options_add_to_lists_and_replace_values(save, monkeypatch):
    monkeypatch.setenv("SURGEWATCH_TOKEN", "x" * 16)
    text = 'listen = "127.0.0.1:1"\nstate = "s"\n[protect."10.0.0.0/8"]\nname = "ten"'
    file = save(b"\xef\xbb\xbf" + text.encode(), "s.toml")
    options = {"listen": ["[::1]:2"], "protect": ["192.0.2.7"], "http": "0.0.0.0:80"}
    settings = read_settings(file, options)
    assert list(map(str, settings.listen)) == ["127.0.0.1:1", "[::1]:2"]
    assert {str(prefix): each.name for prefix, each in settings.protect.items()} == {
        "10.0.0.0/8": "ten",
        "192.0.2.7/32": "",
    }
    assert settings.state == file.parent / "s"
    assert read_settings(file, {"state": "other"}).state == Path("other")


def test_the_longest_prefix_wins(save):
    prefixes = ("10.1.0.0/16", "10.1.2.0/24", "10.0.0.0/8", "::/0")
    text = "".join(f'[protect."{prefix}"]\nname = "{prefix}"\n' for prefix in prefixes)
    protect = read_settings(save(text.encode()), {}).protect
    names = [
        longest_match(protect, parsed(each)).name for each in ("10.1.2.3", "10.1.2.0/23", "::1")
    ]
    assert names == ["10.1.2.0/24", "10.1.0.0/16", "::/0"]


def test_the_example_is_valid(command):
    assert command("check", EXAMPLE)[0] == 0
