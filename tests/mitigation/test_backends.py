import pytest

from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.selection import backend_for_text
from surgewatch.mitigation.policy import Policy

FORMATS = ("nftables", "flowspec", "rtbh")


@pytest.mark.parametrize(
    ("match", "able"),
    [
        (Match(17), {"nftables", "flowspec"}),
        (Match(17, unsolicited=True), {"nftables"}),
        (Match(), {"rtbh"}),
    ],
)
def test_a_back_end_renders_only_what_it_can_express(match, able):
    rule = Rule("203.0.113.7", match, None, 0, 1, 0, FORMATS)
    backends = {name: backend_for_text(name, Policy()) for name in FORMATS}
    assert {name for name, each in backends.items() if each.can_express(rule)} == able
    texts = {name: each.render({rule: 60}, 0) for name, each in backends.items()}
    assert {name for name, text in texts.items() if "203.0.113.7" in text} == able
