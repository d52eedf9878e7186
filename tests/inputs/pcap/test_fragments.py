import random
import struct
import subprocess

import pytest

import surgewatch
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.pcap.datagrams import datagrams_in
from tests.export_builders import RECORD, data, message, template
from tests.packet_builders import CLIENT6, SERVER6, ip, pcap, udp


def fragments(payload, identification, size=512, ipv6=False):
    _, body = udp(5000, 9999, payload)
    for offset in range(0, len(body), size):
        piece, has_more = body[offset : offset + size], offset + size < len(body)
        if ipv6:
            header = struct.pack(">BxHI", 17, offset | has_more, identification)
            yield ip((44, header + piece), CLIENT6, SERVER6)
        else:
            yield ip((17, piece), fragment=offset // 8 | has_more << 13, ident=identification)


def saved(save, packets):
    return save(pcap([(number / 1000, each) for number, each in enumerate(packets)]))


def read(path):
    captures = Captures(path, None)
    payloads = [
        batch.data[each["start"] : each["end"]].tobytes()
        for batch in datagrams_in(captures, path)
        for each in batch.places
    ]
    return payloads, captures.notes.skipped


@pytest.mark.parametrize("ipv6", [False, True])
def test_shuffled_fragments_give_the_datagrams_that_tshark_finds(save, program, ipv6):
    rng, packets = random.Random(0), []
    payloads = [rng.randbytes(rng.randrange(1, 4000)) for _ in range(1000)]
    for number, payload in enumerate(payloads):
        own = list(fragments(payload, number, 8 * rng.randrange(60, 200), ipv6))
        packets += rng.sample(own, len(own))
    path = saved(save, packets)
    call = [program("tshark"), "-r", path, "-Y", "udp", "-T", "fields", "-e", "udp.payload"]
    theirs = subprocess.run(call, capture_output=True, text=True, check=True).stdout.split()
    assert read(path) == (payloads, {})
    assert list(map(bytes.fromhex, theirs)) == payloads


def test_a_datagram_ends_at_a_missing_fragment_and_others_keep_their_order(save):
    payloads = [bytes([number]) * 2000 for number in range(4)]
    first, second, third, fourth = (list(fragments(p, n % 3)) for n, p in enumerate(payloads))
    found, skipped = read(saved(save, first + second[:1] + second[2:] + third[1:] + fourth))
    assert found == [payloads[0], payloads[1][:504], payloads[3]]
    assert skipped == {"IP fragment whose earlier part is missing": 5}


def test_a_reused_identification_joins_no_two_datagrams(save):
    payloads = [bytes([number]) * 900 for number in range(3)]
    (cut, _), whole, (late_start, late_end) = (list(fragments(each, 7)) for each in payloads)
    timed = [(0, cut), *((1, each) for each in whole), (2, late_start), (40, late_end)]
    assert read(save(pcap(timed)))[0] == [payloads[0][:504], payloads[1], payloads[2][:504]]


def test_fragments_that_are_shown_twice_count_once(save):
    payload = random.Random(2).randbytes(2000)
    packets = [each for each in fragments(payload, 7) for _ in range(2)]
    assert read(saved(save, packets)) == ([payload], {})


def test_no_record_of_a_fragmented_export_is_lost(save):
    export = message(template(RECORD), data(*100 * [RECORD]))
    packets = list(fragments(export, 1))
    assert len(packets) > 2
    assert sum(map(len, surgewatch.flows(saved(save, packets), exports=True))) == 100


def test_damaged_fragments_give_no_more_than_the_capture_holds(save):
    rng, packets = random.Random(1), []
    for number in range(2000):
        for packet in map(bytearray, fragments(bytes(100), number % 5, 40, ipv6=number % 2)):
            packet[rng.randrange(48)] = rng.randrange(256)
            packets.append(bytes(packet[: rng.choice([None, rng.randrange(1, 60)])]))
    found, _ = read(saved(save, packets))
    assert 0 < sum(map(len, found)) <= sum(map(len, packets))
