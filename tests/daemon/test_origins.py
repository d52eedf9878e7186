import csv
import struct

import netaddr
import pytest
from mmdb_writer import MMDBWriter

import surgewatch
from surgewatch.core.addresses import number_of, parsed
from surgewatch.inputs.origins import Origins
from tests.export_builders import (
    RECORD,
    batch_of,
    capture_of,
    data,
    message,
    netflow5,
    new_collector,
    sflow,
    template,
)
from tests.live import amplification, eventually
from tests.packet_builders import CLIENT, SERVER, START, ethernet, ip, udp

AS_NUMBER = 64_500


def _sflow_with_gateway():
    plain = bytearray(sflow(ethernet(ip(udp()))))
    gateway = struct.pack(">III4xIII12x", 1003, 32, 1, 1, AS_NUMBER, 2)
    struct.pack_into(">I", plain, 32, len(plain) - 36 + len(gateway))
    struct.pack_into(">I", plain, 64, 2)
    return bytes(plain) + gateway


@pytest.mark.parametrize(
    "datagram",
    [
        message(template(fields := RECORD | {16: (4, AS_NUMBER)}), data(fields)),
        netflow5((CLIENT, 1, SERVER, 2, 6, 2, 1, 60))[:-8] + AS_NUMBER.to_bytes(2) + bytes(6),
        _sflow_with_gateway(),
    ],
    ids=["IPFIX", "NetFlow v5", "sFlow"],
)
def test_exporters_tell_the_sources_network(datagram):
    collector = new_collector()
    collector.decode(batch_of(datagram))
    addresses = [divmod(number_of(parsed(each)), 1 << 64) for each in (CLIENT, SERVER)]
    found = Origins([], collector.source_networks).of(addresses)
    assert [each.network for each in found] == [AS_NUMBER, 0]


def write_database(path, by_prefix):
    writer = MMDBWriter()
    for prefix, fields in by_prefix.items():
        writer.insert_network(netaddr.IPSet([prefix]), fields)
    writer.to_db_file(str(path))


def test_the_users_files_give_networks_and_countries_and_an_abuse_list(watching, tmp_path):
    network = {"autonomous_system_number": AS_NUMBER, "autonomous_system_organization": "=1+1"}
    write_database(tmp_path / "asn.mmdb", {"0.0.0.0/2": network})
    countries = {"0.0.0.0/3": "NL", "32.0.0.0/3": "BR", "64.0.0.0/2": "BR"}
    write_database(
        tmp_path / "c.mmdb", {k: {"country": {"iso_code": v}} for k, v in countries.items()}
    )
    watched = watching('geoip = ["asn.mmdb", "c.mmdb"]', state=tmp_path / "s")
    (tmp_path / "asn.mmdb").write_bytes(b"")  # as an update in place begins
    with amplification(watched.port):
        eventually(lambda: len(watched.events) > 2)
    incident = watched.stop()[-1].incident
    (network,) = incident.top_source_networks
    assert (network.value, network.share) == (
        f"AS{AS_NUMBER} =1+1",
        pytest.approx(53 / 89, abs=0.1),
    )
    assert [each.value for each in incident.top_source_countries] == ["BR", "NL"]
    surgewatch.write_report(tmp_path / "s", tmp_path / "abuse.csv", incident.id)
    rows = list(csv.DictReader((tmp_path / "abuse.csv").read_text().splitlines()))
    assert len(rows) > 100
    assert {row["as_name"] for row in rows} == {"'=1+1", ""}
    assert {row["source_port"] for row in rows} <= {"123", ""}
    assert sum(int(row["packets_at_least"]) for row in rows) <= incident.packets


def test_a_file_of_another_kind_is_refused(watching, save):
    save(b"start,end,country", "c.mmdb")
    with pytest.raises(surgewatch.InputError, match="not a database in MaxMind's format"):
        watching('geoip = "c.mmdb"')


@pytest.mark.parametrize("workers", [1, 2])
def test_a_network_that_is_told_long_after_an_attack_does_not_count_for_it(workers, save):
    def datagram(second, victim, port, number):
        sources = [f"198.51.100.{1 + (7 * port + at) % 250}" for at in range(30)]
        flows = [(each, 1024 + port, victim, 80, 6, 2, 1, 40) for each in sources]
        made = bytearray(netflow5(*flows, time=START + second))
        for at in range(len(flows)):
            struct.pack_into(">H", made, 24 + 48 * at + 40, number)
        return second, bytes(made)

    attack = [datagram(n / 200, SERVER, n, AS_NUMBER) for n in range(2000)]
    later = [
        datagram(10 + n / 10, f"10.{n % 256}.{n % 7}.1", n, AS_NUMBER + (n > 2400))
        for n in range(4000)
    ]
    found = surgewatch.detect(save(capture_of(attack + later)), exports=True, workers=workers)
    (incident,) = (each for each in found if each.target == SERVER)
    assert [each.value for each in incident.top_source_networks] == [f"AS{AS_NUMBER}"]
