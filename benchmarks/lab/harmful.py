"""`surgewatch`, but with a rule that drops all web traffic in place of those that it derives."""

from surgewatch import cli
from surgewatch.core.packet import TCP
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation import policy


def _derive(incident, *_):
    return [Rule(incident.target, Match(TCP, (), ((80, 80),)), None, 60, 1, 0, ("nftables",))], []


if __name__ == "__main__":
    policy.derive = _derive
    cli.main()
