import bz2
import gzip
import io
import lzma
import struct
import zipfile
from compression import zstd
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import surgewatch
from surgewatch import InputError
from surgewatch.core.files import check_output, find_files, whole_file
from surgewatch.inputs.sources import open_source
from tests.live import reflected
from tests.packet_builders import SERVER, pcap

TEXT = b"".join(b"%d," % (number * number) for number in range(100_000))
XZ_AND_BZ2 = partial(lzma.compress, preset=0), partial(bz2.compress, compresslevel=1)


def unpacked(path):
    with open_source(path) as source:
        return bytes(source.read(10**7)), source.cut


def as_pzstd(text):
    frame = zstd.compress(text)
    return struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress, as_pzstd, *XZ_AND_BZ2])
def test_compression_is_found_by_content_and_a_cut_is_noticed(tmp_path, pack):
    path = tmp_path / "input"
    path.write_bytes(pack(TEXT) + pack(TEXT))
    assert unpacked(path) == (TEXT * 2, False)
    path.write_bytes(pack(TEXT)[:-2000])
    text, cut = unpacked(path)
    assert cut
    assert len(text) > len(TEXT) / 2
    assert TEXT.startswith(text)


def test_damaged_compression_is_named(tmp_path):
    path = tmp_path / "input.gz"
    path.write_bytes(gzip.compress(TEXT)[:-8] + bytes(8))
    with pytest.raises(InputError, match=r"input\.gz: the compressed data is damaged"):
        unpacked(path)


def zipped(content, **others):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, each in {"day/first": content, "__MACOSX/._first": b"x", **others}.items():
            archive.writestr(name, each)
    return file.getvalue()


@pytest.mark.parametrize("pack", [*XZ_AND_BZ2, zipped, lambda data: zipped(zipped(data))])
def test_any_command_reads_packed_input(save, table, pack):
    rng = np.random.default_rng(0)
    capture = save(pack(pcap([(n / 500, reflected(rng)) for n in range(1000)], link=1)))
    assert [incident.target for incident in surgewatch.detect(capture)] == [SERVER]
    assert surgewatch.flows(capture).collect()["Total Fwd Packets"].sum() == 1000
    assert surgewatch.score(save(pack(table.read_bytes()))).collect().height == 600


def test_a_zip_is_read_like_a_folder(save, table, tmp_path):
    rows = table.read_bytes()
    path = save(zipped(rows, second=gzip.compress(rows), readme=b"Hello"), "days.zip")
    for given_path in (path, tmp_path):
        names = surgewatch.score(given_path).collect()["file"].unique(maintain_order=True)
        assert names.to_list() == [f"{path}/day/first", f"{path}/second"]
    with pytest.raises(InputError, match="would replace an input"):
        check_output(path, [member for member, _ in find_files(path)])


@pytest.mark.parametrize("pack", [*XZ_AND_BZ2, zipped])
@given(st.floats(0, 1), st.integers(1, 255))
def test_damaged_packing_never_passes_for_the_content(save, pack, place, change):
    content = bytearray(pack(TEXT[:3000]))
    content[6 + int(place * (len(content) - 7))] ^= change
    with suppress(InputError):
        text, is_cut = unpacked(next(find_files(save(content)))[0])
        assert is_cut or text in (TEXT[:3000], b"x")


def test_folders_are_read_in_natural_order_without_hidden_files(tmp_path):
    for name in ("part10", "part2", "part", ".hidden"):
        (tmp_path / name).touch()
    assert [path.name for path, _ in find_files(tmp_path)] == ["part", "part2", "part10"]


def test_a_linked_folder_is_read_once(tmp_path):
    for name in ("given", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    (tmp_path / "given/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "given")
    found = [path.parent.name for path, _ in find_files(tmp_path / "given")]
    assert found == ["given", "link"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")

    def fill_the_disk():
        with whole_file(path) as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match=r"out: cannot be written \(No space"):
        fill_the_disk()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "old")]
