"""Each kind of rule, loaded into a real kernel and tried with a packet that it must take and one
that it must spare."""

import re
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from surgewatch.core.addresses import parsed
from surgewatch.core.packet import ACK, RST, SYN
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.nftables import NftablesBackend
from surgewatch.mitigation.policy import Policy
from tests.namespaces import namespace
from tests.packet_builders import CLIENT, CLIENT6, SERVER, SERVER6, ip, tcp, udp

TRUSTED = "192.0.2.53"
NTP = ((123, 123),)


def icmp(kind, code):
    return ip((1, bytes([kind, code]) + bytes(34)))


def fragment6(offset):
    header = struct.pack(">BxHI", 17, offset << 3 | 1, 5)
    return ip((44, header + udp(123, 9, 16)[1]), CLIENT6, SERVER6)


CASES = [
    (Match(17, NTP), ip(udp(123)), ip(udp(124))),
    (Match(17, NTP), ip(udp(123)), ip(udp(123), TRUSTED)),
    (Match(17, NTP), ip(udp(123)), ip(udp(123), destination="203.0.113.8")),
    (Match(17, NTP), ip(udp(123, 9, 16), fragment=0x2000), ip(udp(123, 9, 16), fragment=100)),
    (Match(17, NTP), fragment6(0), fragment6(100)),
    (Match(17, later_fragments=True), ip(udp(), fragment=100), ip(udp(), fragment=0x2000)),
    (Match(17, later_fragments=True), fragment6(100), fragment6(0)),
    (Match(17, lengths=((100, 65535),)), ip(udp(payload=72)), ip(udp(payload=71))),
    (Match(17, lengths=((0, 60),)), *(ip(udp(payload=n), CLIENT6, SERVER6) for n in (12, 13))),
    (Match(6, (), ((0, 21), (23, 65535))), ip(tcp(5, 80)), ip(tcp(5, 22))),
    (Match(6, flags_set=SYN, flags_clear=ACK | RST), ip(tcp(flags="SE")), ip(tcp(flags="SA"))),
    (Match(6, flags_clear=63), ip(tcp(flags="")), ip(tcp())),
    (Match(6, sources=(CLIENT, "192.0.2.9")), ip(tcp()), ip(tcp(), "192.0.2.10")),
    (Match(1, icmp_types=((3, 3), (11, 11))), icmp(3, 3), icmp(3, 4)),
    (
        Match(58, icmp_types=((128, 128),)),
        *(ip((58, bytes([n]) * 8), CLIENT6, SERVER6) for n in (128, 2)),
    ),
    (Match(47), ip((47, bytes(20))), ip((50, bytes(20)))),
    (Match(6, flags_set=SYN | ACK, unsolicited=True), ip(tcp(flags="SA")), ip(tcp(flags="S"))),
]


@pytest.fixture(scope="module")
def link(isolated, program):
    program("nft")
    with namespace() as sender, namespace() as host:
        sender.join(host, "out0", "in0")
        yield sender, host


@pytest.mark.parametrize(
    ("match", "taken", "spared"),
    CASES,
    ids=lambda each: str(each)[:40] if isinstance(each, Match) else "",
)
def test_a_rule_takes_and_spares(link, match, taken, spared):
    sender, host = link
    rule = Rule(SERVER if taken[0] >> 4 == 4 else SERVER6, match, None, 100, 1, 0, ("nftables",))
    host.run(
        "nft",
        "-f",
        "-",
        input=NftablesBackend(Policy(trusted=(parsed(TRUSTED),))).render({rule: 60}, 0),
    )
    counts = []
    for packet in (spared, taken):
        sender.inject("out0", [packet])
        counts += re.findall(r"counter packets (\d+)", host.run("nft", "list", "ruleset"))
    assert counts == ["0", "1"]


def test_a_limit_lets_some_pass(link):
    sender, host = link
    rule = Rule(SERVER, Match(17), 100, 100, 1, 0, ("nftables",))
    host.run("nft", "-f", "-", input=NftablesBackend(Policy()).render({rule: 60}, 0))
    sender.inject("out0", [ip(udp())] * 2000)
    assert (
        1000
        < int(re.search(r"counter packets (\d+)", host.run("nft", "list", "ruleset"))[1])
        < 1990
    )


def test_what_detect_prints_loads_with_an_expiry(link, data, command):
    capture = data / "captures/attack/synack-reflection.pcap"
    status, text, _ = command("detect", capture, "--rules", "nftables")
    link[1].run("nft", "-f", "-", input=text)
    assert status == 0
    assert "10.10.10.10 timeout 10m expires" in link[1].run("nft", "list", "ruleset")


def test_detect_keeps_to_the_lists_of_the_settings(data, command, save):
    capture = data / "captures/attack/snmp-amplification.pcapng"
    settings = save(b'[response]\nnever_mitigate = ["10.10.10.0/24"]', "s.toml")
    for format in ("nftables", "flowspec", "rtbh"):
        text = command("detect", capture, "--rules", format, "--config", settings)[1]
        assert [line[0] for line in text.splitlines()] == ["#"]


def test_a_rule_that_nft_refuses_does_not_cost_the_others(link):
    call = """
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.policy import Policy
from surgewatch.mitigation.backends.nftables import NftablesBackend
match = Match(6, sources=("192.0.2.9",))
good, bad = (Rule(t, match, None, 0, 1, 0, ("nftables",)) for t in ("10.0.0.1", "::1"))
((rule, cause),) = NftablesBackend(Policy()).apply({good: 60, bad: 60}, 0).items()
print(rule.target, cause)
"""
    assert link[1].run(sys.executable, "-c", call).startswith("::1 nft failed")
    assert "10.0.0.1 timeout" in link[1].run("nft", "list", "table", "inet", "surgewatch")


@pytest.fixture
def routed(isolated, program):
    """A client, a router with our rules, and a socket that listens behind it."""
    for name in ("nft", "conntrack", "ethtool"):
        program(name)
    with namespace() as outside, namespace() as router, namespace() as server:
        outside.join(router, "out0", "in0")
        router.join(server, "down0", "up0")
        outside.ip(*(f"addr add 10.0.0.{each}/24 dev out0" for each in (1, 8, 9)))
        outside.ip("route add default via 10.0.0.2")
        outside.run("ethtool", "--offload", "out0", "tx", "off")  # or no checksum is checked
        router.ip("addr add 10.0.0.2/24 dev in0", "addr add 203.0.113.1/24 dev down0")
        router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        server.ip(f"addr add {SERVER}/24 dev up0", "addr add 203.0.113.8/24 dev up0")
        server.ip("route add default via 203.0.113.1")
        with server.entered():
            listener = socket.create_server(("", 80), backlog=100)
        with listener, ExitStack() as sockets:
            listener.settimeout(5)

            def connect(source="10.0.0.1", target=SERVER):
                """Both ends."""
                with outside.entered():
                    near = socket.create_connection((target, 80), 0.5, (source, 0))
                sockets.enter_context(near).settimeout(5)
                far = sockets.enter_context(listener.accept()[0])
                far.settimeout(5)
                return near, far

            yield outside, router, connect


def load(space, match, policy=None, **fields):
    rule = replace(Rule(SERVER, match, None, 60, 1, 0, ("nftables",)), **fields)
    backend = NftablesBackend(policy or Policy())
    with space.entered():
        assert backend.apply({rule: 60}, 0) == {}

    def dropped():
        with space.entered():
            return backend.read_back({rule: 60}, 0)[rule].dropped[0]

    return dropped


def talks(near, far):
    near.sendall(b"?")
    far.sendall(far.recv(1))
    return near.recv(1) == b"?"


@pytest.mark.parametrize("has_firewall", [False, True])
def test_a_syn_proxy_serves_old_and_new_connections_and_tracks_the_victim_alone(
    routed, has_firewall
):
    outside, router, connect = routed
    old = connect()
    if has_firewall:
        chain = "chain c { type filter hook forward priority 0; ct state established accept; }"
        router.run("nft", "-f", "-", input=f"table inet own {{\n{chain}\n}}")
    answered = load(router, Match(6, (), ((80, 80),), SYN, ACK | RST), tool="syn_proxy")
    outside.inject("out0", [ip(tcp(5000 + each, 80, "S")) for each in range(50)])
    assert all(talks(*each) for each in (old, connect(), connect(target="203.0.113.8")))
    assert answered() == 51
    tracked = router.run("conntrack", "-L")
    assert (SERVER in tracked, CLIENT in tracked) == (True, False)
    assert ("203.0.113.8" in tracked) == has_firewall


@pytest.mark.parametrize("speaker", [0, 1])
def test_a_held_connection_is_reset_on_the_server_when_either_end_speaks(routed, speaker):
    _, router, connect = routed
    held, bystander = connect("10.0.0.9"), connect()
    load(router, Match(6, (), ((80, 80),), sources=("10.0.0.9",)), tool="reset")
    held[speaker].sendall(b"X")
    with pytest.raises(ConnectionResetError):
        held[1].recv(1)
    with pytest.raises(TimeoutError):
        connect("10.0.0.9")
    assert talks(*bystander)


def test_each_source_but_a_known_one_has_a_limit_on_its_connections(routed):
    _, router, connect = routed
    spared = {"spared": ("10.0.0.8",), "spared_sources": 1}
    load(router, Match(6, (), ((80, 80),)), tool="source_connections", **spared)
    for source in ["10.0.0.9"] * 32 + ["10.0.0.8"] * 40:
        connect(source)
    with pytest.raises(TimeoutError):
        connect("10.0.0.9")
    assert talks(*connect())


def test_each_source_has_a_limit_on_its_rate(routed):
    outside, router, _ = routed
    dropped = load(router, Match(17), tool="source_rate", limit_pps=40)
    outside.inject("out0", [ip(udp(), f"192.0.2.{each}") for each in range(200)])
    assert dropped() == 0
    outside.inject("out0", [ip(udp())] * 200)
    assert 100 < dropped() < 200


def test_an_outbound_rule_drops_forged_sources_only(routed):
    outside, router, _ = routed
    spared = {"spared": ("10.0.0.0/24",), "spared_sources": 1}
    router.ip("route add default via 10.0.0.1")
    dropped = load(router, Match(17), is_outbound=True, **spared)
    outside.inject("out0", [ip(udp(), "10.0.0.9"), ip(udp(), "192.0.2.9")])
    assert dropped() == 1


@pytest.mark.parametrize(("interfaces", "expected"), [((), 0), (("in0",), 1)])
def test_on_a_bridge_a_rule_works_at_ingress(isolated, program, interfaces, expected):
    program("nft")
    with namespace() as sender, namespace() as bridge:
        sender.join(bridge, "out0", "in0")
        bridge.run("sh", "-c", "echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables || true")
        bridge.ip("link set in0 address 02:00:00:00:00:09", "link add br0 up type bridge")
        bridge.ip("link set in0 master br0")
        dropped = load(bridge, Match(17, NTP), Policy(interfaces=interfaces))
        sender.inject("out0", [ip(udp(123))])
        assert dropped() == expected


def test_a_rule_whose_set_was_flushed_is_lost_and_no_other(isolated, program):
    program("nft")
    script = """
import subprocess, time
from surgewatch.core.rule import Match, Rule
from surgewatch.mitigation.backends.nftables import NftablesBackend
from surgewatch.mitigation.policy import Policy
backend, now = NftablesBackend(Policy()), time.time()
rules = [Rule(f"203.0.113.{n}", Match(protocol=17), None, 9, 1, 0, ("nftables",)) for n in range(3)]
expiries = dict.fromkeys(rules, now + 600)
backend.apply(expiries, now)
subprocess.run(["nft", "flush", "set", "inet", "surgewatch", f"rule_{rules[1].id}"], check=True)
print([each.is_lost for each in backend.read_back(expiries, now).values()])
"""
    call = [*isolated("--net"), sys.executable, "-c", script]
    assert subprocess.check_output(call, text=True) == "[False, True, False]\n"
