"""The cic2019 dialect against the output of the meter that it imitates."""

from collections import defaultdict

import numpy as np

import surgewatch
from surgewatch.core.columns import MEASUREMENTS
from tests.builders import read
from tests.packet_builders import CLIENT6, SERVER6, ip, pcap, udp

# The reference files have their flags in another order than the published data set.
PUBLISHED_NAME = {"FIN": "SYN", "SYN": "RST", "RST": "PSH", "PSH": "ACK"}
PUBLISHED_NAME |= {"ACK": "URG", "URG": "CWE", "CWE": "ECE", "ECE": "FIN"}
KEY = ["Flow ID", "Source IP", "Source Port", "Destination IP", "Destination Port"]


def test_rows_match_the_reference_on_every_feature(data):
    matched = total = surplus = 0
    for path in sorted((data / "cicflowmeter").glob("*.2018-04.csv")):
        names = {f"{a} Flag Count": f"{b} Flag Count" for a, b in PUBLISHED_NAME.items()}
        reference = read(path)[0].rename(names)
        ours = surgewatch.flows(
            str(path).replace("2018-04.csv", "pcap"), dialect="cic2019"
        ).collect()
        unmatched = defaultdict(list)
        for key, values in zip(ours[KEY].rows(), ours[MEASUREMENTS].to_numpy(), strict=True):
            unmatched[key].append(values)
        for key, values in zip(
            reference[KEY].rows(), reference[MEASUREMENTS].to_numpy(), strict=True
        ):
            # The table reader keeps 7 digits.
            close = [np.allclose(row, values, 2e-7, 1e-9, equal_nan=True) for row in unmatched[key]]
            if any(close):
                del unmatched[key][close.index(True)]
                matched += 1
        total += reference.height
        surplus += sum(map(len, unmatched.values()))
    print(f"{matched:,} of {total:,} reference rows match; {surplus} of our rows match none")
    assert total > 2400
    assert matched / total >= 0.995
    assert surplus / total <= 0.005


def test_it_says_what_it_left_out(command, save, tmp_path):
    frames = [ip(udp(1)), ip(udp(2)), ip(udp(3)), ip(udp(3)), ip(udp(), CLIENT6, SERVER6)]
    path = save(pcap(enumerate(frames)))
    status, _, err = command("flows", path, "-o", tmp_path / "f.csv", "--dialect", "cic2019")
    assert status == 0
    for text in ("left out 2 one-packet flows", "left out 1 IPv6 packet", "1 flow from 5 packets"):
        assert text in err
