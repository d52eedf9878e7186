"""The models of release 0.1.0 still judge."""

import surgewatch
from surgewatch.detection.classifier import TrafficModel
from tests.builders import RELEASED
from tests.packet_builders import CLIENT, SERVER, ip, pcap, tcp, udp
from tests.traffic_builders import Traffic, incidents_in, shares_of


def test_the_traffic_model_finds_a_flood_and_passes_a_crowd():
    traffic = Traffic()
    traffic.web(0, 8, 1000, 1)
    traffic.web(0, 8, 20, 7)
    traffic.amplification(4, 8, 3000, 7)
    model = TrafficModel(RELEASED / "traffic.onnx")
    (incident,) = incidents_in(traffic.flows(), classifier=model)
    assert incident.target == traffic.address(7)
    assert shares_of(incident)["udp_amplification", "ntp"] > 0.95


def test_the_table_model_tells_a_flood_from_page_loads(save):
    def scores(frames):
        table = surgewatch.flows(save(pcap(sorted(frames)))).collect()
        return surgewatch.score(table, model=RELEASED / "table.onnx").collect()[
            "attack_probability"
        ]

    flood = [
        (n / 5000, ip(udp(389, 2000 + n // 2, 1472), f"11.0.{n // 500}.{n // 2 % 250}"))
        for n in range(1000)
    ]
    steps = [(0, "S", 0), (1, "SA", 0), (0, "A", 0), (0, "PA", 300), (1, "PA", 1200), (0, "A", 0)]
    steps += [(0, "FA", 0), (1, "FA", 0), (0, "A", 0)]
    pages = [
        (
            n / 10 + step * 0.02,
            ip(tcp(443, 40_000 + n, flags, size + n * bool(size)), SERVER, CLIENT)
            if is_server
            else ip(tcp(40_000 + n, 443, flags, size)),
        )
        for n in range(100)
        for step, (is_server, flags, size) in enumerate(steps)
    ]
    assert scores(flood).median() > 0.9
    assert scores(pages).median() < 0.1
