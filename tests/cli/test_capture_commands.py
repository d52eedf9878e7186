import gzip
import subprocess
import sys

import polars as pl
import pytest

from surgewatch.core import jit
from surgewatch.core.columns import IDENTIFIERS, MEASUREMENTS
from tests.packet_builders import SERVER, ip, pcap, udp

CAPTURE = pcap((at, ip(udp(at))) for at in range(5))


def test_a_compressed_pipe_is_read_with_cached_code(command, save, tmp_path):
    assert command("flows", save(CAPTURE), "-o", tmp_path / "file.csv")[:2] == (0, "")
    call = [sys.executable, "-m", "surgewatch", "flows", "-", "-o", tmp_path / "pipe.csv"]
    done = subprocess.run(call, input=gzip.compress(CAPTURE), capture_output=True, check=True)
    assert b"Compiling" not in done.stderr
    assert (tmp_path / "pipe.csv").read_text() == (tmp_path / "file.csv").read_text()
    assert pl.read_csv(tmp_path / "pipe.csv")["Timestamp"][1] == "2027-01-15 08:00:01.000000"


@pytest.mark.parametrize(("name", "load"), [("f.csv", pl.read_csv), ("f.parquet", pl.read_parquet)])
def test_a_capture_without_packets_gives_the_header(command, save, tmp_path, name, load):
    assert command("flows", save(pcap([])), "-o", tmp_path / name, "--anonymize")[0] == 0
    table = load(tmp_path / name)
    assert (table.height, table.columns) == (0, [*IDENTIFIERS, *MEASUREMENTS, "Label"])


def test_own_captures_can_be_labelled_and_trained_on(command, save, tmp_path):
    frames = [
        ip(udp(at, payload=900)) if at % 2 else ip(udp(at), destination="192.0.2.1")
        for at in range(200)
    ]
    command(
        "flows", save(pcap(enumerate(frames))), "-o", tmp_path / "f.parquet", "--victim", SERVER
    )
    options = "--epochs", 1, "--steps-per-epoch", 60, "--json"
    status, out, _ = command("train", tmp_path / "f.parquet", "-o", tmp_path / "m", *options)
    assert status == 0
    assert out.startswith('{"tp": 20, "fp": 0, "tn": 20, "fn": 0')


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--idle-timeout 0", "time-out must be above 0"),
        ("--max-flows 0", "max_flows must lie between"),
        ("--victim web01", "'web01' is not an IP address"),
        ("--attack-start 01/02/2027", "is not a time like"),
        ("--key-file capture.pcap", "exactly 32 bytes"),
        ("--key-file none", "none"),
    ],
)
def test_bad_options(command, save, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = command("flows", save(CAPTURE), "-o", "f.csv", *options.split())
    assert status == 2
    assert message in err
    assert not (tmp_path / "f.csv").exists()


def test_the_cache_is_outside_the_package_and_depends_on_the_bounds_mode(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    checked = jit.cache_folder.__wrapped__()
    monkeypatch.delenv("NUMBA_BOUNDSCHECK")
    assert checked.parent == tmp_path / "surgewatch"
    assert jit.cache_folder.__wrapped__() != checked


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from surgewatch.cli import run; run(['--help']);"
        "assert not {'numpy', 'polars', 'numba'} & set(sys.modules)"
    )
    assert (
        b"flows"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )
