"""A real server behind real nftables with connection tracking, in namespaces that lead nowhere."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from surgewatch.mitigation.services import WATCHED_AFTER_SECONDS
from tests.live import SURGEWATCH, eventually
from tests.namespaces import namespace
from tests.packet_builders import SERVER, ip, udp

pytestmark = pytest.mark.slow
# What gets past surgewatch's chains, before reassembly and after all of them.
TRACKING = """
table inet witness {
    counter fragments {}
    counter reflected {}
    chain raw {
        type filter hook prerouting priority -440
        ip frag-off & 0x1fff != 0 counter name fragments
    }
    chain late {
        type filter hook prerouting priority 0
        ct state new udp sport 389 counter name reflected
    }
}
"""
SERVE = "import http.server as h, socketserver as s\n"
SERVE += "s.TCPServer(('', 8000), h.SimpleHTTPRequestHandler).serve_forever()"
FETCH = f"import urllib.request as r; print(r.urlopen('http://{SERVER}:8000', timeout=20).status)"


def attack(count=1500):
    rng, packets = np.random.default_rng(0), []
    for ident in range(count):
        reflector = "{}.{}.0.1".format(*rng.integers(11, 100, 2))
        whole = udp(389, int(rng.integers(1024, 65536)), 2900)[1]
        packets.append(ip((17, whole[:1480]), reflector, fragment=0x2000, ident=ident))
        packets.append(ip((17, whole[1480:]), reflector, fragment=185, ident=ident))
    return packets


class Site:
    def __init__(self, outside, filter, state):
        self.outside, self.filter, self.state = outside, filter, state

    def flood(self):
        self.outside.inject("out0", attack(), per_second=3000)

    def passed(self):
        """Of one second of attack."""
        self.filter.run("nft", "reset", "counters")
        self.flood()
        return list(
            map(int, re.findall(r"packets (\d+)", self.filter.run("nft", "list", "counters")))
        )

    def targets(self):
        return re.findall(r"(\S+) timeout \S+ expires", self.filter.run("nft", "list", "ruleset"))

    def rules(self, *arguments):
        return self.filter.run(SURGEWATCH, "rules", *arguments, "--state", self.state)


@contextmanager
def site(is_forwarded, state):
    with ExitStack() as stack:
        outside, server = (stack.enter_context(namespace()) for _ in range(2))
        filter = stack.enter_context(namespace()) if is_forwarded else server
        outside.join(filter, "out0", "in0")
        outside.ip("addr add 10.0.0.1/24 dev out0", "route add 203.0.113.0/24 via 10.0.0.2")
        filter.ip("addr add 10.0.0.2/24 dev in0", "route add default via 10.0.0.1")
        if is_forwarded:
            filter.join(server, "down0", "up0")
            filter.ip("addr add 203.0.113.1/24 dev down0")
            filter.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
            server.ip(f"addr add {SERVER}/24 dev up0", "route add default via 203.0.113.1")
        else:
            server.ip(f"addr add {SERVER}/32 dev in0")
        filter.run("nft", "-f", "-", input=TRACKING)
        state.mkdir()
        call = [*server.prefix, sys.executable, "-c", SERVE]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        stack.callback(stack.enter_context(subprocess.Popen(call, cwd=state, **quiet)).kill)
        yield Site(outside, filter, state)


@pytest.fixture
def enforcing(isolated, program, process, save, tmp_path):
    program("nft")

    def start(at, **response):
        lines = [
            f"{key} = {json.dumps(value)}" for key, value in {"severity": "low", **response}.items()
        ]
        settings = save(
            "\n".join([f'protect = "{SERVER}"', "[response]", *lines]).encode(), "s.toml"
        )
        options = "--interface", "in0", "--state", at.state, "--config", settings
        return process(*options, prefix=at.filter.prefix)

    return start


@pytest.mark.parametrize(("is_forwarded", "signal"), [(False, 9), (True, None)])
def test_the_attack_is_dropped_a_client_is_served_and_the_rule_goes(
    enforcing, tmp_path, is_forwarded, signal
):
    with site(is_forwarded, tmp_path / "state") as at:
        assert at.passed() == [1500, 1500]
        watch = enforcing(at, mode="automatic", rule_seconds=6)
        time.sleep(WATCHED_AFTER_SECONDS + 1)
        eventually(lambda: at.flood() or len(at.targets()) == 2)
        with at.outside.injecting("out0", attack(), per_second=3000):
            assert at.outside.run(sys.executable, "-c", FETCH) == "200\n"
        assert at.passed() == [0, 0]
        if signal:
            watch.end(signal)
        eventually(lambda: not at.targets())
        if not signal:
            eventually(lambda: "surgewatch" not in at.filter.run("nft", "list", "tables"))
            assert re.search(r"applied.*expired", at.rules("audit"), re.DOTALL)
            watch.end()
        assert at.passed() == [1500, 1500]


def test_approval_a_restart_and_withdrawal_without_the_service(enforcing, tmp_path):
    with site(False, tmp_path / "state") as at:
        watch = enforcing(at, mode="approve")
        eventually(lambda: at.flood() or watch.events)
        assert (at.rules().count("proposed"), at.targets()) == (2, [])
        assert "applied (user root)" in at.rules("approve", watch.events[0]["id"])
        assert at.targets() == [SERVER] * 2

        watch.end(9)
        at.filter.run("nft", "delete", "table", "inet", "surgewatch")  # as after a reboot
        enforcing(at, mode="approve").end(9)
        assert at.targets() == [SERVER] * 2
        assert len(at.rules("--json").splitlines()) == 2

        assert at.rules("withdraw", "--all").count("withdrawn") == 2
        assert at.filter.run("nft", "list", "tables") == "table inet witness\n"
        enforcing(at, mode="automatic")
        assert at.rules() == "No rules.\n"
        audit_entries = [
            json.loads(line)["action"] for line in at.rules("audit", "--json").splitlines()
        ]
        assert audit_entries == ["applied", "applied", "withdrawn", "withdrawn", "paused"]


def test_a_ban_counts_its_drops_and_outlasts_a_flush_a_neighbour_and_a_restart(enforcing, tmp_path):
    def entry(of):
        return json.loads(of.rules("--json"))

    with site(False, tmp_path / "state") as at:
        beside = Site(at.outside, at.filter, tmp_path / "other")
        watch, _ = enforcing(at, mode="approve"), enforcing(beside, mode="approve")
        assert "applied (user root)" in at.rules("ban", SERVER, "--source", "192.0.2.0/24")
        beside.rules("ban", SERVER, "--protocol", "tcp", "--port", "81", "--seconds", "100")
        at.outside.inject("out0", [ip(udp(), "192.0.2.9")] * 3)
        eventually(lambda: entry(at)["dropped_packets"] == 3)
        assert at.targets() == [SERVER] * 2

        at.filter.run("nft", "flush", "ruleset")
        eventually(lambda: at.targets() == [SERVER] * 2)
        assert re.search("failed.*removed from the kernel", at.rules("audit"))

        watch.end()
        enforcing(at, mode="approve")
        assert (entry(at)["state"], entry(at)["dropped_packets"]) == ("in force", 3)
        assert "withdrawn" in at.rules("unban", SERVER)
        assert (at.targets(), entry(beside)["state"]) == ([SERVER], "in force")


def test_a_withdrawal_and_its_incident_outlast_a_clean_restart(enforcing, tmp_path):
    with site(False, tmp_path / "state") as at, at.outside.injecting("out0", attack(), 3000):
        watch = enforcing(at, mode="automatic")
        eventually(at.targets)
        at.rules("withdraw", watch.event("start")["id"])
        watch.end()
        states = {each["text"]: each["state"] for each in watch.event("end")["mitigation"]}
        assert states["drop udp from port 389"] == "lifted"
        again = enforcing(at, mode="automatic")
        assert again.event("start")["id"] == again.event("update")["id"] == watch.events[0]["id"]
        assert not at.targets()


def test_a_missing_capability_stops_the_start(isolated, program, save, tmp_path):
    program("nft")
    settings = save(b'protect = "10.0.0.0/8"\n[response]\nmode = "automatic"', "s.toml")
    call = [*isolated("--net"), "setpriv", "--bounding-set=-net_admin", SURGEWATCH, "watch"]
    call += ["--interface", "lo", "--config", settings, "--state", tmp_path / "state"]
    done = subprocess.run(call, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "nft needs the capability CAP_NET_ADMIN" in done.stderr
