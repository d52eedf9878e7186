"""Finding inputs, scratch files, and writing outputs whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from surgewatch.core.errors import InputError
from surgewatch.core.progress import Progress
from surgewatch.core.zips import is_zip, members_of

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

STDIN = Path("-")
_SCRATCH_BYTES_IN_MEMORY = 1 << 19


def as_paths(inputs: Paths) -> list[Path]:
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not paths:
        raise InputError("no input was given")
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"inputs are paths, not {type(inputs).__name__}")
    return [path if isinstance(path, Path) else Path(path) for path in paths]


def find_files(inputs: Paths) -> Iterator[tuple[Path, bool]]:
    """Each input file, and whether it was named itself rather than found in a folder or zip."""
    for path in as_paths(inputs):
        if path == STDIN:
            yield path, True
        elif is_zip(path):
            members = sorted(members_of(path), key=_natural_order)
            yield from ((member, len(members) == 1) for member in members)
        elif path.exists() and not path.is_dir():
            yield path, True
        elif path.is_dir():
            found = sorted(_files_under(path, set()), key=_natural_order)
            if not found:
                raise InputError(f"{path}: the folder holds no files")
            yield from ((file, False) for file in found)
        else:
            raise InputError(f"{path}: no such file or folder")


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Linked folders count, but only once."""
    visited.add(folder.resolve())
    try:
        entries = sorted(path for path in folder.iterdir() if path.name[0] != ".")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
    for path in entries:
        if is_zip(path):
            yield from members_of(path)
        elif path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            yield from _files_under(path, visited)


def _natural_order(path: Path) -> list[str]:
    """Rotated files are numbered without padding: part2 comes before part10."""
    return [re.sub(r"[0-9]+", lambda number: number[0].zfill(20), part) for part in path.parts]


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else os.fsencode(path).decode(errors="replace")


def total_size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


class ReadProgress:
    """How far some files have been read, in whatever order."""

    def __init__(self, paths: Iterable[Path], progress: Progress | None) -> None:
        self._progress = progress
        self._total, self._done = total_size(paths), 0
        self._positions: dict[Path, int] = {}

    def reached(self, path: Path, position: int) -> None:
        self._done += position - self._positions.get(path, 0)
        self._positions[path] = position
        if self._progress:
            self._progress(self._done, self._total)


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that cannot be written or would replace an input, before work starts."""
    if path.exists():
        if not path.is_file():
            raise InputError(f"{path}: the output must be a plain file")
        files = (Path("/dev/stdin") if source == STDIN else source for source in inputs)
        if any(file.exists() and path.samefile(file) for file in files):
            raise InputError(f"{path}: the output would replace an input")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: the folder {path.parent} is not writable")


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """It has no name, so it is gone however the process ends."""
    with tempfile.SpooledTemporaryFile(_SCRATCH_BYTES_IN_MEMORY, buffering=0) as scratch:
        yield scratch


def append_to(scratch: IO[bytes], data: memoryview) -> int:
    """Returns where the data begins."""
    at = scratch.seek(0, 2)
    try:
        while data:
            data = data[scratch.write(data) :]
    except OSError as error:
        raise InputError(
            f"{tempfile.gettempdir()}: no room for a scratch file ({error.strerror}); "
            "set TMPDIR to a folder that has more"
        ) from None
    return at


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    target = path.resolve()
    scratch = target.with_name(f".{target.name[:100]}.{os.getpid()}.part")
    try:
        scratch.touch()
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        if error.filename not in (None, str(scratch)):
            raise
        raise InputError(f"{path}: cannot be written ({error.strerror or error})") from error
    finally:
        scratch.unlink(missing_ok=True)
