"""Floods that look tunnelled, and tunnels that are real."""

from collections import Counter
from functools import partial
from ipaddress import ip_address
from random import Random

import numpy as np
import pytest

import surgewatch
from surgewatch.core.addresses import PrefixSet
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import open_files
from surgewatch.inputs.pcap import capture
from surgewatch.inputs.pcap.tunnels import new_tunnels
from surgewatch.inputs.summary import InputSummary
from tests.export_builders import capture_of, message, sflow, template
from tests.export_builders import data as data_set
from tests.packet_builders import CLIENT6, SERVER, SERVER6, TUNNELS, address_of, ip, pcap, tcp, udp

OTHER_HOST, PEER = "203.0.113.53", "192.0.2.1"
gre = TUNNELS["gre"]


def anyone(number):
    return Random(number).randrange(11 << 24, 100 << 24)


def junk(number, destination=OTHER_HOST):
    return ip(udp(1024 + number, 60_000 - number, 512), anyone(-number - 10**6), destination)


def flood(count=1000, senders=10**6, wrap=gre, inner=junk):
    return [wrap(inner(number), anyone(number % senders), SERVER) for number in range(count)]


def timed(frames, start=0, per_second=5000):
    return [(start + number / per_second, frame) for number, frame in enumerate(frames)]


@pytest.fixture
def read(save):
    def flows_in(content, **options):
        source = open_files([save(content)], ReadOptions(**options), InputSummary(1, None))
        return np.concatenate(list(source.batches()))

    return flows_in


@pytest.fixture
def received(read):
    """The packets that each address gets."""

    def count(timed_frames, **options):
        flows = read(pcap(sorted(timed_frames), link=1), **options)
        return Counter(address_of(flow, "destination") for flow in flows)

    return count


@pytest.mark.parametrize("inner", [junk, lambda number: junk(number, anyone(number + 10**6))])
def test_a_gre_flood_is_an_incident_on_its_outer_destination(inner, save):
    path = save(pcap(timed(flood(6000, inner=inner)), link=1, snap=80))
    (incident,) = surgewatch.detect(path)
    assert (incident.target, [each.name for each in incident.vectors]) == (SERVER, ["other"])
    assert incident.packets == pytest.approx(6000, rel=0.02)
    assert [rule.match.protocol for rule in incident.rules] == [47]


def test_an_attack_in_a_one_way_tunnel_names_the_inner_victim(save):
    frames = [gre(junk(number), PEER, SERVER) for number in range(6000)]
    (incident,) = surgewatch.detect(save(pcap(timed(frames), link=1, snap=80)))
    assert (incident.target, incident.vectors[0].name) == (OTHER_HOST, "udp_flood")


@pytest.mark.parametrize("kind", TUNNELS)
@pytest.mark.parametrize("senders", [5, 10**6])
def test_many_senders_cannot_choose_the_victim(kind, senders, received):
    assert received(timed(flood(200, senders, TUNNELS[kind]))) == {SERVER: 196, OTHER_HOST: 4}


@pytest.mark.parametrize(
    "inner",
    [
        lambda _: ip(tcp(), PEER, OTHER_HOST),
        lambda number: ip(tcp(1024 + number), PEER, OTHER_HOST),
        lambda number: ip(udp(1024 + number % 7), CLIENT6, SERVER6),
    ],
)
def test_senders_earn_no_trust_by_going_on(inner, received):
    assert received(timed(flood(3000, 10, inner=inner), per_second=50))[SERVER] == 2996


def test_a_closed_tunnel_counts_as_its_whole_outer_packet(read):
    frames = flood(10, wrap=TUNNELS["vxlan"])
    last = read(pcap(timed(frames), link=1))[-1]
    fields = "protocol", "destination_port", "ip_bytes", "payload_bytes"
    assert [last[name] for name in fields] == [17, 4789, len(frames[0]) - 14, len(frames[0]) - 42]


def test_one_sender_cannot_hide_behind_random_destinations(received):
    frames = flood(senders=1, inner=lambda number: ip(udp(), PEER, anyone(number)))
    assert received(timed(frames))[SERVER] > 970


def test_one_sender_cannot_hide_behind_a_destination_that_is_not_protected(received):
    frames = timed(flood(senders=1))
    assert received(frames, protected=PrefixSet([SERVER])) == {SERVER: 1000}
    assert received(frames, protected=PrefixSet([SERVER, OTHER_HOST])) == {OTHER_HOST: 1000}


@pytest.mark.parametrize("first", ["198.18.0.0", "2001:db8::"])
def test_a_carpet_cannot_choose_the_victim(first, received):
    start = ip_address(first)
    frames = [gre(junk(n), start + (1 << 20) + n, start + n) for n in range(2000)]
    assert received(timed(frames))[OTHER_HOST] <= 32


def test_a_carpet_in_a_tunnel_is_opened(received):
    frames = [gre(junk(n, ip_address("198.18.0.0") + n), PEER, SERVER) for n in range(1000)]
    assert len(received(timed(frames))) == 1000


def test_a_flood_in_a_mirror_counts_for_its_own_outer_destination(received):
    mirrored = [TUNNELS["erspan"](frame[14:], PEER, "192.0.2.2") for frame in flood()]
    assert received(timed(mirrored)) == {SERVER: 996, OTHER_HOST: 4}


@pytest.mark.parametrize("kind", ["answered", "mirror", "scrubbed"])
def test_many_real_tunnels_to_one_host_are_opened(kind, received):
    peers, frames = [anyone(number) for number in range(40)], []
    for peer in peers:
        question, answer = ip(udp(7, 53), PEER, OTHER_HOST), ip(udp(53, 7), OTHER_HOST, PEER)
        inside = {
            "answered": [question],
            "mirror": [question, answer],
            "scrubbed": [ip(tcp(1024 + number % 10), PEER, OTHER_HOST) for number in range(30)],
        }
        frames += [gre(packet, peer, SERVER) for packet in inside[kind]]
        frames += [gre(answer, SERVER, peer)] * (kind == "answered")
    attack = [gre(junk(number, "203.0.113.9"), peers[number % 40], SERVER) for number in range(400)]
    assert received(timed(frames + flood(100) + attack))["203.0.113.9"] == 400


def test_a_one_way_tunnel_outlasts_a_flood_that_fills_the_table(received):
    real = [gre(ip(udp(), PEER, "203.0.113.9"), PEER, SERVER)] * 20
    counts = received(timed(real, per_second=1) + timed(flood(20_000), start=10))
    assert (counts["203.0.113.9"], counts[OTHER_HOST]) == (20, 3)


def test_a_new_tunnel_is_opened_once_a_flood_is_over(received):
    real = [gre(ip(udp(), PEER, "203.0.113.9"), PEER, SERVER)] * 20
    assert received(timed(flood()) + timed(real, start=21))["203.0.113.9"] == 20


def test_batches_make_no_difference(read, monkeypatch):
    content = pcap(timed(flood(senders=6), per_second=20), link=1)
    whole = read(content)
    monkeypatch.setattr(capture, "READ_BYTES", 1000)
    monkeypatch.setattr(capture, "BATCH_PACKETS", 3)
    assert read(content).tolist() == whole.tolist()


def test_the_real_tunnels_of_the_format_samples_are_opened(data):
    def packets_in(path, **options):
        return [batch.tolist() for batch in capture.Captures(path, **options).batches()]

    paths = [path for path in (data / "formats/packets").rglob("*") if path.is_file()]
    paths = [path for path in paths if path.name != "microsecs_big_endian.pcap"]  # netlink
    assert any("vxlan" in path.name for path in paths)
    judging = partial(new_tunnels, seed=0)
    assert [path for path in paths if packets_in(path, tunnels=judging) != packets_in(path)] == []


def _ipfix(frame):
    fields = {315: (0xFFFF, frame[:128]), 312: (2, len(frame))}
    return message(template(fields), data_set(fields))


@pytest.mark.parametrize("export", [sflow, _ipfix])
@pytest.mark.parametrize(("senders", "inner_packets"), [(1, 200), (200, 4)])
def test_sampled_headers_are_judged_alike(export, senders, inner_packets, read, save):
    content = capture_of(timed(map(export, flood(200, senders)), per_second=50))
    destinations = [address_of(flow, "destination") for flow in read(content, exports=True)]
    assert destinations == [OTHER_HOST] * inner_packets + [SERVER] * (200 - inner_packets)
    table = surgewatch.flows(save(content), exports=True).collect()
    assert set(table["dst_ip"]) == {OTHER_HOST}


def test_a_flow_table_holds_the_inner_packets_whoever_sent_them(save):
    table = surgewatch.flows(save(pcap(timed(flood(50)), link=1))).collect()
    assert table["Destination IP"].to_list() == [OTHER_HOST] * 50
