import gzip
import struct

import pytest
import zstandard

from surgewatch import InputError
from surgewatch.core.files import find_files, whole_file
from surgewatch.inputs.sources import open_source

TEXT = b"".join(b"%d," % (number * number) for number in range(100_000))


def unpacked(path):
    with open_source(path) as source:
        return bytes(source.read(10**7)), source.cut


def as_pzstd(text):
    frame = zstandard.compress(text)
    return struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, as_pzstd])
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
