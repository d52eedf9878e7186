import pytest

from surgewatch.core.columns import IDENTIFIERS, MEASUREMENTS, standard_name


@pytest.mark.parametrize("name", [*IDENTIFIERS, *MEASUREMENTS])
def test_every_name_survives_respelling(name):
    underscored = name.replace(" ", "_").replace("/", "_")
    for spelling in (name, f" {name}", name.upper(), underscored, name.replace(" ", "")):
        assert standard_name(spelling) == name


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("Tot Fwd Pkts", "Total Fwd Packets"),
        ("totlen_bwd_pkts", "Total Length of Bwd Packets"),
        ("Fwd Packets Length Total", "Total Length of Fwd Packets"),
        ("fwd_pkts_b_avg", "Fwd Avg Packets/Bulk"),
        ("Bwd Blk Rate Avg", "Bwd Avg Bulk Rate"),
        ("FWD Init Win Bytes", "Init_Win_bytes_forward"),
        ("cwr_flag_count", "CWE Flag Count"),
        ("Flow_Bytes_per_s", "Flow Bytes/s"),
        ("Fwd Header Length.1", None),
        ("Fwd RST Flags", None),
        ("Unnamed: 0", None),
    ],
)
def test_other_meters_names(spelling, name):
    assert standard_name(spelling) == name
