from ipaddress import IPv4Address, IPv6Address

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import surgewatch
from surgewatch.core.addresses import PrefixSet
from surgewatch.research.meter.anonymize import Anonymizer
from tests.packet_builders import ip, pcap, udp

GROUPS = st.lists(st.sampled_from([0, 0, 0, 1, 0xA0, 0xB00, 0xFFFE]), min_size=8, max_size=8)
IPV6 = GROUPS.map(lambda groups: IPv6Address(b"".join(group.to_bytes(2) for group in groups)))
# The sample key and trace that come with the reference implementation of Crypto-PAn.
SAMPLE_KEY = bytes.fromhex("1522178d33a4cf80130a5b1649907d10d8988f837979652762574c2d2a842202")


def halves(*addresses):
    numbers = [int(IPv6Address(text if ":" in text else f"::ffff:{text}")) for text in addresses]
    return np.array([divmod(number, 1 << 64) for number in numbers], np.uint64).T.copy()


@given(st.lists(IPV6 | st.ip_addresses(v=4), min_size=1, max_size=20, unique=True))
def test_addresses_are_written_as_python_writes_them(save, addresses):
    frames = [(0, ip(udp(), str(address), str(address))) for address in addresses]
    table = surgewatch.flows(save(pcap(frames))).collect()
    assert table["Source IP"].to_list() == list(map(str, addresses))
    assert table["Flow ID"].to_list() == [f"{a}-{a}-40000-53-17" for a in addresses]


def test_prefixes_of_both_versions():
    prefixes = PrefixSet(["192.0.2.0/25", "2001:db8::/32"])
    found = prefixes.contain(*halves("192.0.2.127", "192.0.2.128", "2001:db8:5::1", "::c000:201"))
    assert found.tolist() == [True, False, True, False]
    with pytest.raises(surgewatch.InputError, match="'web01' is not an IP address"):
        PrefixSet(["web01"])


def test_anonymizing_is_crypto_pan():
    high, low = halves("128.11.68.132", "129.118.74.4")
    Anonymizer(SAMPLE_KEY).map(high, low)
    mapped = [str(IPv4Address(int(number) & 0xFFFFFFFF)) for number in low]
    assert mapped == ["135.242.180.132", "134.136.186.123"]


@given(IPV6, IPV6)
def test_anonymizing_keeps_exactly_the_shared_prefix(one, other):
    high, low = halves(str(one), str(other))
    Anonymizer(SAMPLE_KEY).map(high, low)
    first, second = (int(h) << 64 | int(rest) for h, rest in zip(high, low, strict=True))
    assert (first ^ second).bit_length() == (int(one) ^ int(other)).bit_length()
    assert first != int(one)
