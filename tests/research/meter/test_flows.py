import statistics

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import surgewatch
from surgewatch.core.columns import MEASUREMENTS
from surgewatch.core.hashing import new_key
from surgewatch.core.packet import PACKET
from surgewatch.inputs.pcap import capture
from surgewatch.research.meter import flow_meter
from surgewatch.research.meter.table import hash_flows
from tests.builders import read
from tests.packet_builders import CLIENT, CLIENT6, SERVER, SERVER6, ip, pcap, tcp, udp


def up(time, flags="A", payload=0, **fields):
    return time, ip(tcp(40000, 443, flags, payload, **fields))


def down(time, flags="A", payload=0, **fields):
    return time, ip(tcp(443, 40000, flags, payload, **fields), SERVER, CLIENT)


@pytest.fixture
def meter(save):
    return lambda frames, **options: surgewatch.flows(save(pcap(frames)), **options).collect()


def directions(table):
    return table.select("Total Fwd Packets", "Total Backward Packets").rows()


def test_every_kind_of_column_on_one_conversation(meter):
    frames = [up(0, "SEC", window=11), down(0.25, "SA", window=22), up(0.5, "PA", 100)]
    frames += [down(1 + at / 8, "A", 1000, window=33) for at in range(5)]
    frames += [up(9.5, "FA"), down(10, "FUA")]
    (row,) = meter(frames).to_dicts()
    lengths = [0, 0, 100, *[1000] * 5, 0, 0]
    gaps = np.diff([time * 1e6 for time, _ in frames]).tolist()
    expected = {
        "Flow Duration": 10e6,
        "Total Fwd Packets": 3,
        "Total Length of Bwd Packets": 5000,
        "Fwd Packet Length Std": statistics.stdev([0, 100, 0]),
        "Packet Length Variance": statistics.variance(lengths),
        "Average Packet Size": 510,
        "Flow Bytes/s": 510,
        "Bwd Packets/s": 0.7,
        "Flow IAT Std": statistics.stdev(gaps),
        "Flow IAT Min": 125_000,
        "Fwd IAT Total": 9.5e6,
        "Bwd IAT Max": 8.5e6,
        "Fwd PSH Flags": 1,
        "Bwd URG Flags": 1,
        "Bwd Header Length": 140,
        "Down/Up Ratio": 7 / 3,
        "Fwd Avg Bytes/Bulk": 0,
        "Bwd Avg Packets/Bulk": 5,
        "Bwd Avg Bulk Rate": 10_000,
        "Subflow Bwd Bytes": 2500,
        "Init_Win_bytes_forward": 11,
        "Init_Win_bytes_backward": 22,
        "act_data_pkt_fwd": 1,
        "min_seg_size_forward": 20,
        "Active Max": 1.5e6,
        "Active Min": 0.5e6,
        "Idle Mean": 8e6,
    }
    flags = {"FIN": 2, "SYN": 2, "RST": 0, "PSH": 1, "ACK": 9, "URG": 1, "CWE": 1, "ECE": 1}
    expected |= {f"{flag} Flag Count": count for flag, count in flags.items()}
    assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([up(0, "S")], [(1, 0)]),
        ([up(0, "S"), up(1, "S"), up(3, "S")], [(3, 0)]),
        ([up(0), up(1, "FA"), down(1, "FA"), up(1), up(1.5, "R")], [(4, 1)]),
        ([up(0), up(1, "FA"), down(30, "A", 9), down(31, "FA")], [(2, 2)]),
        ([up(0, "FA"), down(0, "FA"), up(1, "S"), down(1, "SA")], [(1, 1), (1, 1)]),
        ([up(0, "S"), down(0, "RA"), up(1, "S"), down(1, "RA")], [(1, 1), (1, 1)]),
        ([up(0), down(0, "R"), up(6)], [(1, 1), (1, 0)]),
        ([up(0), up(60), up(121)], [(2, 0), (1, 0)]),
        ([up(0), up(50), up(100), down(150), down(151), up(152)], [(3, 0), (1, 2)]),
        ([up(500), up(0)], [(1, 0), (1, 0)]),
    ],
    ids=[
        "one packet",
        "repeated SYN",
        "late packets after the FINs",
        "half closed",
        "port reused after FINs",
        "port reused after a reset",
        "long after a reset",
        "idle time-out",
        "active time-out keeps the direction",
        "clock set back",
    ],
)
def test_where_flows_end(meter, frames, expected):
    table = meter(frames)
    assert directions(table) == expected
    assert set(table["Source IP"]) == {CLIENT}
    assert np.isfinite(table.select(MEASUREMENTS).to_numpy()).all()


def test_slightly_unordered_times_give_no_negative_gaps(meter):
    (row,) = meter([up(0), up(1), down(0.999), up(2)]).to_dicts()
    assert (row["Flow Duration"], row["Flow IAT Min"]) == (2e6, 0)


def test_one_wrong_time_at_the_end_of_a_batch_ends_no_flow(meter, monkeypatch):
    monkeypatch.setattr(capture, "BATCH_PACKETS", 1)
    monkeypatch.setattr(capture, "READ_BYTES", 20)
    frames = [*(up(at) for at in range(9)), (500, ip(udp())), *(up(at) for at in range(9, 18))]
    assert directions(meter(frames)) == [(18, 0), (1, 0)]


def test_icmp_ipv6_and_loopback_are_themselves(meter):
    frames = [ip((1, bytes(64))), ip((58, bytes(64)), CLIENT6, SERVER6)]
    frames += [ip(udp(1, 2), "127.0.0.1", "127.0.0.1"), ip(udp(2, 1), "127.0.0.1", "127.0.0.1")]
    table = meter([(0, frame) for frame in frames])
    rows = table.select("Source IP", "Protocol", "Total Length of Fwd Packets").rows()
    assert rows == [(CLIENT, 1, 56), (CLIENT6, 58, 56), ("127.0.0.1", 17, 0)]
    assert directions(table)[2] == (1, 1)


def test_later_fragments_join_the_flow_of_their_first(meter):
    frames = [
        ip(udp(53, 9, 1472), fragment=0x2000, ident=1),
        ip((17, b"x" * 99), fragment=185, ident=1),
    ]
    frames.append(ip((17, b"x" * 7), fragment=185, ident=2))
    table = meter([(0, frame) for frame in frames])
    assert table.select("Source Port", "Total Length of Fwd Packets").rows() == [(53, 1571), (0, 7)]


def busy_link(seed, packets=5000):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(0.2, packets))
    ports, flags = rng.integers(300, size=packets), rng.choice(["A", "A", "S", "FA", "R"], packets)
    return [
        (
            time,
            ip(tcp(port, 80, flag, 10))
            if port % 2
            else ip(tcp(80, port + 1, flag, 10), SERVER, CLIENT),
        )
        for time, port, flag in zip(times, ports, flags, strict=True)
    ]


@pytest.mark.parametrize("dialect", ["surgewatch", "cic2019"])
@pytest.mark.parametrize("max_flows", [50, 1 << 20])
def test_batches_and_hash_collisions_change_nothing(meter, monkeypatch, dialect, max_flows):
    whole = meter(busy_link(0), dialect=dialect, max_flows=max_flows)
    monkeypatch.setattr(capture, "BATCH_PACKETS", 1)
    monkeypatch.setattr(capture, "READ_BYTES", 500)
    monkeypatch.setattr(flow_meter, "BLOCK_FLOWS", 41)
    monkeypatch.setattr(flow_meter, "new_key", lambda: new_key() * 0)
    assert_frame_equal(meter(busy_link(0), dialect=dialect, max_flows=max_flows), whole)
    assert whole["Timestamp"].is_sorted()


@pytest.mark.parametrize("max_flows", [1, 50])
def test_a_full_table_loses_nothing_and_counts(save, max_flows):
    path = save(pcap(busy_link(1)))
    roomy, tight = surgewatch.flows(path), surgewatch.flows(path, max_flows=max_flows)
    tables = roomy.collect(), tight.collect()
    assert [sum(map(sum, directions(table))) for table in tables] == [5000, 5000]
    assert roomy.notes.meter.written_early == 0
    assert 0 < tables[1].height - tables[0].height <= tight.notes.meter.written_early


def test_idle_flows_leave_by_the_clock_before_the_table_fills(save):
    stream = surgewatch.flows(save(pcap([(at, ip(udp(at))) for at in range(999)])), max_flows=64)
    assert (stream.collect().height, stream.notes.meter.written_early) == (999, 0)


def test_flows_built_to_collide_under_one_key_spread_under_the_next():
    def buckets(packets):
        hashes = np.empty(len(packets), np.int64)
        hash_flows(packets, new_key(), hashes)
        return hashes % 1024

    packets = np.zeros(1 << 20, PACKET)
    packets["source_low"], packets["source_port"] = np.divmod(np.arange(1 << 20), 1024)
    colliding = packets[buckets(packets) == 0]
    assert len(colliding) > 800
    assert np.bincount(buckets(colliding)).max() < 16


def test_labels_by_address_and_time(meter):
    frames = [(0, ip(udp(1))), (10, ip(udp(2), SERVER, CLIENT)), (10, ip(udp(3), "192.0.2.9"))]
    start = "2027-01-15T09:00:05+01:00"

    def labels(**options):
        return meter(frames, **options)["Label"].to_list()

    assert labels() == ["No Label"] * 3
    assert labels(attack_label="BENIGN") == ["BENIGN"] * 3
    assert labels(attackers=["198.51.100.0/24"], anonymize=True) == ["DDoS", "DDoS", "BENIGN"]
    assert labels(victims=[SERVER], attack_start=start, attack_label="X") == ["BENIGN", "X", "X"]
    assert labels(attackers=[CLIENT], victims=[SERVER], attack_end=start)[:2] == ["DDoS", "BENIGN"]


@pytest.mark.parametrize("dialect", ["surgewatch", "cic2019"])
def test_anonymizing_changes_addresses_alone_and_leaves_none(meter, dialect):
    def table(**options):
        return meter(busy_link(2, 300), dialect=dialect, **options)

    names = ["Flow ID", "Source IP", "Destination IP"]
    hidden = table(key=bytes(range(32)))
    assert_frame_equal(hidden.drop(names), table().drop(names))
    assert_frame_equal(hidden, table(key=bytes(range(32))))
    assert not {CLIENT, SERVER} & set(hidden.write_csv().replace("-", ",").split(","))
    assert not table(anonymize=True).equals(table(anonymize=True))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("dialect", ["surgewatch", "cic2019"])
def test_the_table_reader_tells_our_dialects(data, tmp_path, dialect, suffix):
    output = tmp_path / f"flows.{suffix}"
    for path in sorted((data / "cicflowmeter").glob("*.pcap")):
        surgewatch.flows(path, dialect=dialect).write(output)
        frame, reading = read(output, required=MEASUREMENTS)
        assert {"surgewatch", "cic2019"} & set(reading.tables[0].dialects) == {dialect}, path
        assert frame["Timestamp"].str.to_datetime().dt.year().min() > 2000
        assert not reading.skipped
