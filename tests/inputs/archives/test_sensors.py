"""Zeek and Argus."""

import pytest

from surgewatch import InputError
from surgewatch.core.flow import FROM_INITIATOR, FROM_RESPONDER
from surgewatch.core.packet import ACK, FIN, PSH, RST, SYN
from tests.archive_builders import BINETFLOW, Row, read, zeek_json, zeek_log
from tests.packet_builders import CLIENT, CLIENT6, SERVER, SERVER6

BEGAN, ANSWERED = FROM_INITIATOR, FROM_RESPONDER
WHOLE = SYN | ACK | PSH | FIN
TCP = Row(source_port=50000, port=443, protocol=6, packets=6, size=900)


def halves(flows):
    """In the order of the row: packets, flags and role."""
    return [
        (flow["packets"], flow["flags"], flow["record_flags"] & (BEGAN | ANSWERED))
        for flow in sorted(flows, key=lambda flow: flow["source_port"] != 50000)
    ]


@pytest.mark.parametrize("write", [zeek_log, zeek_json])
@pytest.mark.parametrize(
    ("row", "history", "expected"),
    [
        (TCP._replace(out=(5, 4000)), "ShADadFf", [(6, WHOLE, BEGAN), (5, WHOLE, ANSWERED)]),
        (TCP._replace(out=(6, 240)), "Sr", [(6, SYN, BEGAN), (6, RST | ACK, ANSWERED)]),
        (TCP, "A", [(6, ACK, 0)]),
        (TCP._replace(out=(0, 0)), "SAcc", [(6, SYN | ACK, BEGAN), (10, 0, ANSWERED)]),
        (TCP._replace(protocol=17, out=(1, 99)), "Dd", [(6, 0, BEGAN), (1, 0, ANSWERED)]),
        # Zeek has turned a reflection around, but its victim did not ask.
        (
            Row(0, 1, SERVER, 50000, CLIENT, 123, packets=0, size=0, out=(9, 4212)),
            "^d",
            [(9, 0, 0)],
        ),
    ],
)
def test_zeeks_history_gives_the_flags_and_who_began(save, write, row, history, expected):
    assert halves(read(save(write([row], history)))[0]) == expected


def test_zeek_has_the_icmp_type_in_the_originators_port(save):
    ping = Row(0, 1, CLIENT6, 128, SERVER6, 129, protocol=58, out=(3, 1404))
    flows, _ = read(save(zeek_log([ping])))
    assert flows[["protocol", "icmp_type"]].tolist() == [(58, 128), (58, 129)]


def test_zeeks_json_may_have_iso_times(save):
    text = zeek_json([Row(0.25)])
    iso = text.replace(b"1800000000.25", b'"2027-01-15T08:00:00.250000Z"')
    assert iso != text
    assert read(save(iso), time_zone="Asia/Tokyo")[0].tolist() == read(save(text))[0].tolist()


def test_joined_logs_are_read_unless_their_columns_differ(save):
    log = zeek_log([Row()])
    flows, remarks = read(save(log + log))
    assert (len(flows), remarks) == (2, "")
    with pytest.raises(InputError, match="other columns"):
        read(save(log + log.replace(b"\tuid", b"")))


def test_the_other_logs_of_a_folder_are_passed_over(save, tmp_path):
    save(zeek_log([Row()]), "conn.log")
    save(zeek_log([Row()]).replace(b"_pkts", b"_queries"), "dns.log")
    save(zeek_json([Row()]).replace(b"orig_", b"x").replace(b"resp_", b"y"), "ssl.log")
    flows, remarks = read(tmp_path)
    assert len(flows) == 1
    assert "dns.log, " in remarks


def argus(save, *lines, header=BINETFLOW):
    return read(save((header + "".join(f"2027/01/15 08:00:00.1,2,{x}\n" for x in lines)).encode()))


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("  ->,{},443,FSPA_FSPA,10,5000,600", [(5, WHOLE, BEGAN), (5, WHOLE, ANSWERED)]),
        ("  ->,{},https,REQ,3,222,222", [(3, SYN, BEGAN)]),
        (" <?>,{},0x1bb,A_PA,100,137000,1400", [(10, ACK, 0), (90, ACK | PSH, 0)]),
        ("<?,{},443,_RA,1,60,0", [(1, RST | ACK, 0)]),
    ],
)
def test_argus_has_both_sides_in_one_state_and_one_count(save, rest, expected):
    flows, _ = argus(save, f"tcp,{CLIENT},50000," + rest.format(SERVER))
    assert halves(flows) == expected
    assert {*flows["source_port"], *flows["destination_port"]} == {50000, 443}


def test_argus_counts_ethernet_headers_and_more_than_ip(save):
    flows, remarks = argus(
        save,
        f"icmp,{CLIENT},0x0303,->,{SERVER},0x5e00,URP,1,70,70",
        f"rtp,{CLIENT},5004,->,{SERVER},5004,INT,2,428,428",
        f"arp,{CLIENT},,who,{SERVER},,INT,1,60,60",
        "ipx/spx,00:15:17:2c:e5:2d,,->,ff:ff:ff:ff:ff:ff,,INT,1,60,60",
    )
    assert flows[["protocol", "icmp_type", "ip_bytes"]].tolist() == [(1, 3, 56), (17, 0, 400)]
    assert remarks == "Skipped 2 records with no IP addresses."


def test_argus_with_each_sides_packets_needs_no_estimate(save):
    header = "stime,dur,proto,saddr,sport,daddr,dport,spkts,dpkts,sbytes,dbytes\n"
    flows, remarks = argus(save, f"udp,{CLIENT},50000,{SERVER},53,1,7,80,9000", header=header)
    assert (halves(flows), remarks) == ([(1, 0, 0), (7, 0, 0)], "")
