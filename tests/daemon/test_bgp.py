"""A real ExaBGP and a real GoBGP, on the loopback of a namespace of their own."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from surgewatch.core.addresses import parsed
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.announcer import Announcer
from surgewatch.mitigation.backends.bgp import BgpBackend
from surgewatch.mitigation.backends.routes import text_of_routes
from surgewatch.mitigation.policy import Policy
from tests.live import SURGEWATCH, eventually
from tests.mitigation.test_nftables import CASES
from tests.namespaces import namespace
from tests.packet_builders import SERVER, SERVER6, ip, udp

EXAMPLE = Path(__file__).parents[2] / "deploy" / "exabgp.conf"
FAMILIES = ("ipv4-flowspec", "ipv6-flowspec", "ipv4", "ipv6")
GOBGP = """
[global.config]
as = 64496
router-id = "127.0.0.1"
local-address-list = ["127.0.0.1"]
[[neighbors]]
config = { neighbor-address = "127.0.0.2", peer-as = 64496 }
transport.config.passive-mode = true
""" + "".join(
    f'[[neighbors.afi-safis]]\nconfig.afi-safi-name = "{name}{"-unicast" * (len(name) == 4)}"\n'
    for name in FAMILIES
)

pytestmark = pytest.mark.slow
EXPECTED = [
    "[rate: 500000.000000]",
    "[packet-length: >=100&<=65535]",
    "[destination-port: >=0&<=21 >=23&<=65535]",
    "[tcp-flags: =S&!R&!A]",
    "[destination: 203.0.113.7/32][source: 192.0.2.53/32] ",
    "[source: 192.0.2.9/32][protocol: ==tcp]",
    "[icmp-type: ==3 ==11][icmp-code: <4 >4]",
    "::7/128/0][protocol: ==udp][fragment: =is-fragment&!first-fragment]",
]


class Peering:
    def __init__(self, space, routes, speaker):
        self.space, self.routes, self._speaker = space, routes, speaker

    def received(self, *families):
        return [
            " ".join(line.split())
            for family in families or FAMILIES
            for line in self.space.run("gobgp", "global", "rib", "-a", family).splitlines()
            if line.startswith("*")
        ]

    def announcer(self):
        children = Path(f"/proc/{self._speaker.pid}/task/{self._speaker.pid}/children")
        return int(children.read_text())


@pytest.fixture
def peering(isolated, program, tmp_path):
    (tmp_path / "gobgp.toml").write_text(GOBGP)
    settings = (
        EXAMPLE.read_text()
        .replace("198.51.100.1", "127.0.0.1")
        .replace("198.51.100.2", "127.0.0.2")
    )
    settings = settings.replace("/opt/surgewatch/bin/surgewatch", str(SURGEWATCH))
    (tmp_path / "exabgp.conf").write_text(settings.replace("/run/surgewatch", str(tmp_path)))
    environment = os.environ | {"exabgp_daemon_user": "root", "exabgp_api_cli": "false"}
    with ExitStack() as stack, (tmp_path / "bgp.log").open("w") as log:
        space = stack.enter_context(namespace())
        for call in (
            [program("gobgpd"), "-f", tmp_path / "gobgp.toml", "--pprof-disable"],
            [Path(sys.executable).with_name("exabgp"), "server", tmp_path / "exabgp.conf"],
        ):
            started = subprocess.Popen(
                [*space.prefix, *call], stdout=log, stderr=log, env=environment
            )
            stack.callback(stack.enter_context(started).terminate)
        ready = [*space.prefix, "gobgp", "global", "rib", "-a", FAMILIES[0]]
        eventually(lambda: not subprocess.run(ready, capture_output=True).returncode)
        yield Peering(space, tmp_path / "routes", started)


def test_the_peer_gets_every_kind_of_match_as_it_was_meant(peering):
    rules = {
        Rule(SERVER if taken[0] >> 4 == 4 else SERVER6, match, None, 100, 1, 0, ("flowspec",)): 2e9
        for match, taken, _ in CASES
        if not match.unsolicited
    }
    rules[Rule("203.0.113.128/25", CASES[0][0], 1000, 500, 1, 0, ("flowspec",))] = 2e9
    routes = BgpBackend(Policy(trusted=(parsed("192.0.2.53"),)), ["flowspec"], None).routes(rules)
    peering.routes.write_text(text_of_routes(routes))
    eventually(lambda: len(peering.received()) == len(routes))
    received = "\n".join(peering.received())
    for expected in EXPECTED:
        assert expected in received


def test_a_route_outlives_another_with_the_same_match(peering):
    limit, drop = (Rule(SERVER, CASES[0][0], pps, 500, 1, 0, ("flowspec",)) for pps in (1000, None))
    for rules, action in (
        ({limit: 2e9}, "rate: 500000"),
        ({drop: 2e9, limit: 2e9}, "discard"),
        ({drop: 1e9, limit: 2e9}, "rate: 500000"),
    ):
        peering.routes.write_text(
            text_of_routes(BgpBackend(Policy(), ["flowspec"], None).routes(rules))
        )
        eventually(lambda action=action: action in "".join(peering.received("ipv4-flowspec")))


def test_a_black_hole_with_new_settings_is_replaced_and_not_withdrawn():
    rules, announcer = {Rule(SERVER, CASES[0][0], None, 0, 1, 1, ("rtbh",)): 100}, Announcer()
    for policy in (Policy(), Policy(rtbh_communities=("64496:666",))):
        routes = BgpBackend(policy, ["rtbh"], None).routes(rules)
        assert list(announcer.commands(routes, 0, 0)) == [f"announce {each}" for each in routes]


@pytest.mark.parametrize("via", ["flowspec", "rtbh"])
def test_routes_arrive_and_are_withdrawn_after_kill_9(peering, process, save, tmp_path, via):
    response = {"mode": "automatic", "severity": "low", "via": via, "rule_seconds": 8}
    response["routes_file"] = str(peering.routes)
    lines = [f"{key} = {json.dumps(value)}" for key, value in response.items()]
    protect = [f'protect."{each}".black_hole_bps = 1e6' for each in (SERVER, SERVER6)]
    settings = save("\n".join([*protect, "[response]", *lines]).encode())
    rng = np.random.default_rng(0)
    attack = [
        ip(udp(19, int(rng.integers(1024, 65536)), 900), source.format(rng.integers(250)), target)
        for _ in range(1000)
        for source, target in (("198.51.100.{}", SERVER), ("2001:db8:f::{}", SERVER6))
    ]
    with namespace() as outside:
        outside.join(peering.space, "out0", "in0")
        options = "--interface", "in0", "--state", tmp_path / "state", "--config", settings
        watch = process(*options, prefix=peering.space.prefix)
        with outside.injecting("out0", attack, per_second=4000):
            eventually(lambda: len(peering.received()) == 2)
            ipv4, ipv6 = peering.received()
        watch.end(9)
    assert f"{SERVER}/32" in ipv4
    assert f"{SERVER6}/128" in ipv6
    wanted = ("source-port: ==19", "discard") if via == "flowspec" else ("blackhole",)
    assert all(word in route for word in wanted for route in (ipv4, ipv6))
    if via == "rtbh":  # ExaBGP starts its process again, which must clear up after the first
        os.kill(peering.announcer(), 9)
    eventually(lambda: not peering.received())


def test_a_route_is_in_force_only_while_exabgp_has_it_and_a_session(peering):
    policy = Policy(rtbh_communities=("65535:666", "64496:1", "64496:0:666"))
    backend = BgpBackend(policy, ["flowspec", "rtbh"], peering.routes)
    hole = Rule(SERVER, Match(), None, 0, 1, 1, ("rtbh",))
    bad = Rule(SERVER, Match(17, ((70_000, 70_000),)), None, 0, 1, 0, ("flowspec",))
    rules = dict.fromkeys([hole, bad], 2e9)
    backend.apply(rules, 0)

    def problems():
        return [each.problem for each in backend.read_back(rules, time.time()).values()]

    eventually(lambda: problems() == ["", "ExaBGP has refused the route"], 30)
    (route,) = eventually(peering.received)
    assert all(each in route for each in ("blackhole", "64496:1", "64496:0:666"))
    peering.space.run("gobgp", "neighbor", "127.0.0.2", "disable")
    eventually(lambda: problems()[0] == "no BGP session is established", 30)
    stale = backend.read_back(rules, time.time() + 60)[hole]
    assert stale.problem.startswith("ExaBGP is not running")
