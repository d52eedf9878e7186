"""Each kind of rule, loaded into a real kernel and tried with a packet that it must take and one
that it must spare."""

import re
import struct
import sys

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
