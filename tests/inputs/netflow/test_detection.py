"""Exports in a capture, all the way to incidents."""

import numpy as np
import pytest

import surgewatch
from tests.export_builders import RECORD, data, message, netflow5, sflow, template
from tests.packet_builders import SERVER, START, ethernet, ip, pcap, tcp, udp

OTHER_VICTIM = "198.18.0.9"


def detected(save, timed):
    """Each entry is a time, a sender and a datagram."""
    packets = [(time, ip(udp(5000, 9999, each), sender)) for time, sender, each in sorted(timed)]
    return {each.target: each for each in surgewatch.detect(save(pcap(packets)), exports=True)}


def reflection(sender, victim, start, clock):
    """Ten seconds of IPFIX records, each a second late. `clock` maps our time to the sender's."""
    rng = np.random.default_rng(0)
    for time in np.arange(start + 1, start + 11, 0.05).tolist():
        ended = 8, int(1000 * (clock(START + time) - 1))
        records = [
            RECORD
            | {
                8: (4, int(rng.integers(1 << 24, 1 << 31))),
                12: (4, victim),
                7: (2, 123),
                4: (1, 17),
            }
            | {11: (2, int(rng.integers(1024, 65536))), 1: (4, 1404), 152: ended, 153: ended}
            for _ in range(25)
        ]
        yield time, sender, message(template(records[0]), data(*records), time=clock(START + time))


@pytest.mark.parametrize(
    "clock",
    [
        lambda now: now - 5 * 86_400,
        lambda now: now + 40 * 86_400,
        lambda now: now if now < START + 5 else now - START + 100,
    ],
    ids=["days behind", "weeks ahead", "reboots"],
)
def test_a_wrong_clock_moves_no_incident(save, clock):
    timed = [*reflection("192.0.2.1", SERVER, 0, clock)]
    timed += reflection("192.0.2.2", OTHER_VICTIM, 3, lambda now: now)
    found = detected(save, timed)
    assert found.keys() == {SERVER, OTHER_VICTIM}
    for victim, start in ((SERVER, 0), (OTHER_VICTIM, 3)):
        assert found[victim].start.timestamp() - START == pytest.approx(start, abs=1)
        assert found[victim].end.timestamp() - START == pytest.approx(start + 10, abs=1)
        assert found[victim].packets == pytest.approx(15_000, rel=0.05)


@pytest.mark.parametrize("header_seconds", [11, -10 * 86_400], ids=["right", "wrong"])
def test_a_burst_of_exports_that_drains_slowly_keeps_its_own_times(save, header_seconds):
    timed = []
    for time, sender, datagram in reflection("192.0.2.1", SERVER, 0, lambda now: now):
        header_time = (START + header_seconds).to_bytes(4)
        timed.append((11 + 2 * (time - 1), sender, datagram[:4] + header_time + datagram[8:]))
    found = detected(save, timed)[SERVER]
    assert (found.end - found.start).total_seconds() == pytest.approx(10, abs=0.2)
    assert found.peak_pps == pytest.approx(1500, rel=0.05)


@pytest.mark.parametrize(("protocol", "flags"), [(6, 24), (17, 0)])
def test_one_late_record_of_a_long_stream_is_no_attack(save, protocol, flags):
    times = {150: (4, START - 4 * 3600), 151: (4, START + 60)}
    stream = RECORD | times | {4: (1, protocol), 6: (1, flags), 11: (2, 5004)}
    stream |= {2: (8, 90_000_000), 1: (8, 90_000_000 * 1300)}
    quiet = "198.51.100.9", 40_000, SERVER, 443, 6, 27, 12, 2000
    timed = [(time, "192.0.2.1", netflow5(quiet, time=START + time)) for time in range(90)]
    timed.append((61.5, "192.0.2.1", message(template(stream), data(stream), time=START + 61)))
    assert not detected(save, timed)


def test_sampled_headers_without_flags_raise_no_alarm_on_a_download(save):
    download = ethernet(ip(tcp(443, 50_000, "A", 1400)))
    datagram = sflow(*[download] * 8, header_bytes=42)
    assert not detected(save, [(step / 50, "192.0.2.1", datagram) for step in range(500)])


def test_the_summary_gives_the_sampling_rate_and_its_floor(save, command):
    datagram = sflow(ethernet(ip(tcp())), rate=1000)
    _, output, _ = command("detect", save(pcap([(0, ip(udp(1, 2, datagram)))])), "--exports")
    assert "Too little evidence in 1 packet over 0 ms, sampled 1:1000 (detection floor" in output
