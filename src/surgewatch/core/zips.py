"""A zip file is read like a folder: each file in it has a path, such as flows.zip/monday.csv."""

import os
import stat
import zipfile
from functools import lru_cache
from pathlib import Path, PosixPath
from typing import IO, Any

from surgewatch.core.errors import InputError

ZIP_MAGIC = b"PK\x03\x04"
_ENCRYPTED = 1


class ZipMember(PosixPath):
    """It counts as a file, since it can be read more than once, unlike a pipe."""

    def is_file(self, **_: Any) -> bool:
        return True

    def exists(self, **_: Any) -> bool:
        return True

    def stat(self, **_: Any) -> os.stat_result:
        """That of the zip file, with the member's own size."""
        archive = self.archive()
        fields = list(archive.stat())
        if entry := _index(archive)[1].get(Path(self)):
            fields[stat.ST_SIZE] = entry.file_size
        return os.stat_result(fields)

    def unzipped(self) -> IO[bytes]:
        archive, entries = _index(self.archive())
        return open_entry(archive, entries[Path(self)], str(self))

    def archive(self) -> Path:
        return next((each for each in Path(self).parents if each.is_file()), Path(self))


def is_zip(path: Path) -> bool:
    if isinstance(path, ZipMember) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    except OSError:
        return False  # its reader will say why


def members_of(path: Path) -> list[Path]:
    return [ZipMember(member) for member in _index(path)[1]]


def open_zip(file: Path | IO[bytes], name: str) -> tuple[zipfile.ZipFile, list[zipfile.ZipInfo]]:
    """With its files, less the hidden ones."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError(f"{name}: the zip file is damaged or cut short ({error})") from None
    entries = [
        entry
        for entry in archive.infolist()
        if entry.filename.rpartition("/")[2][:1] not in ("", ".")
    ]
    if not entries:
        raise InputError(f"{name}: the zip file holds no files")
    return archive, entries


def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> IO[bytes]:
    if entry.flag_bits & _ENCRYPTED:
        raise InputError(f"{name}: it is protected by a password; unpack it with unzip")
    try:
        return archive.open(entry)
    except NotImplementedError as error:
        raise InputError(f"{name}: unpack it with unzip ({error})") from None
    except (zipfile.BadZipFile, ValueError, OSError) as error:
        raise InputError(f"{name}: the zip file is damaged ({error})") from None


_Index = tuple[zipfile.ZipFile, dict[Path, zipfile.ZipInfo]]


def _index(path: Path) -> _Index:
    status = path.stat()
    return _cached_index(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(4)
def _cached_index(path: Path, _version: tuple[int, int, int]) -> _Index:
    """Reading the list anew for each of thousands of members would take minutes."""
    archive, entries = open_zip(path, str(path))
    return archive, {path / entry.filename.lstrip("/"): entry for entry in entries}
