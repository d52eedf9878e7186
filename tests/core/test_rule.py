from dataclasses import dataclass, replace

from surgewatch.core.rule import Match, Rule

NTP = {"protocol": 17, "source_ports": ((123, 123),), "lengths": ((401, 65535),)}
RULE = Rule("203.0.113.8", Match(**NTP), None, 468, 1, 0, ("nftables",))


@dataclass(frozen=True)
class LaterMatch(Match):
    hop_limits: tuple = ()


def test_an_id_is_the_one_that_the_first_release_gave():
    assert RULE.id == "dafc29ccd2"


def test_a_new_field_changes_an_id_only_where_it_is_used():
    assert replace(RULE, match=LaterMatch(**NTP)).id == RULE.id
    assert replace(RULE, match=LaterMatch(**NTP, hop_limits=((0, 5),))).id != RULE.id
