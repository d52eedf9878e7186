"""The bytes of one input: a file or a pipe, plain or compressed."""

import bz2
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from isal import igzip_lib

from surgewatch.core.errors import InputError
from surgewatch.core.files import STDIN, append_to, display_name, scratch_file
from surgewatch.core.zips import ZIP_MAGIC, ZipMember, open_entry, open_zip

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# By magic: what unpacks one frame.
_PACKINGS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
    b"\x50\x2a\x4d\x18": zstd.ZstdDecompressor,  # pzstd begins with a skippable frame
    b"\xfd7zX": partial(lzma.LZMADecompressor, memlimit=1 << 29),
    **{b"BZh%d" % level: bz2.BZ2Decompressor for level in range(1, 10)},
}
_PACKED_STEP_BYTES = 1 << 16
_PLAIN_STEP_BYTES = 1 << 18
"""A few bytes can unpack to many megabytes, so no more is asked for at once."""
_DAMAGED: tuple[Any, ...] = (
    igzip_lib.IsalError,
    zstd.ZstdError,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
)


class _Frames(io.RawIOBase):
    """Unlike the libraries' own readers, this one gives all before a cut, and then tells of it."""

    def __init__(self, source: io.BufferedIOBase, new_frame: Callable[[], Any]) -> None:
        self._source, self._new_frame = source, new_frame
        self._frame: Any = None
        self._unused = b""
        self._plain = io.BytesIO()

    def readinto(self, buffer: WriteableBuffer) -> int:
        while not (count := self._plain.readinto(buffer)):
            if self._frame and not self._frame.needs_input:
                self._unpack(b"")
                continue
            packed, self._unused = self._unused or self._source.read(_PACKED_STEP_BYTES), b""
            if not packed:
                if self._frame:
                    raise EOFError
                return 0
            if self._frame or (packed := packed.lstrip(b"\0")):  # gzip allows padding
                self._frame = self._frame or self._new_frame()
                self._unpack(packed)
        return count

    def _unpack(self, packed: bytes) -> None:
        self._plain = io.BytesIO(self._frame.decompress(packed, _PLAIN_STEP_BYTES))
        if self._frame.eof:
            self._unused, self._frame = self._frame.unused_data, None


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)


class Source:
    """The unpacked bytes of one input. `cut` turns true if its compressed stream ends early."""

    def __init__(self, path: Path, raw: io.BufferedIOBase) -> None:
        self.path = path
        self.name = display_name(path)
        self.cut = False
        self.unread = b""
        self._raw = raw
        self.compressed = isinstance(raw, zipfile.ZipExtFile)
        magic = b""
        with self._errors():
            magic = raw.read(4)
        self.is_zip = magic == ZIP_MAGIC
        stream = io.BufferedReader(_Rewound(magic, raw))
        packing = _PACKINGS.get(magic) or _PACKINGS.get(magic[:2])
        self.compressed |= packing is not None
        self._read_some = (_Frames(stream, packing) if packing else stream).readinto

    def fill(self, buffer: memoryview) -> int:
        """Read until the buffer is full or the input ends, and return the number of bytes."""
        filled = min(len(self.unread), len(buffer))
        buffer[:filled], self.unread = self.unread[:filled], self.unread[filled:]
        with self._errors():
            while filled < len(buffer) and (count := self._read_some(buffer[filled:])):
                filled += count
        return filled

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            self.cut = True
        except (*_DAMAGED, OSError) as error:  # bz2 has no error of its own
            cause = getattr(error, "strerror", None) or f"the compressed data is damaged ({error})"
            raise InputError(f"{self.name}: {cause}") from error

    @property
    def position(self) -> int:
        """Bytes taken from the file so far, before unpacking; 0 for a pipe."""
        return self._raw.tell() if self._raw.seekable() else 0

    def read(self, size: int) -> bytearray:
        buffer = bytearray(size)
        with memoryview(buffer) as view:
            count = self.fill(view)
        del buffer[count:]
        return buffer


# A pipe can be opened and read only once, so one that was looked into waits here for its reader.
_waiting_pipes: dict[Path, tuple[Source, ExitStack]] = {}


def first_bytes(path: Path, size: int = 4) -> bytes:
    """Enough to tell a format by, after unpacking. Its reader will still get them."""
    with ExitStack() as stack:
        source = stack.enter_context(open_source(path))
        head = bytes(source.read(size))
        if not path.is_file():
            source.unread = head + source.unread
            _waiting_pipes[path] = source, stack.pop_all()
    return head


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    if path in _waiting_pipes:
        source, stack = _waiting_pipes.pop(path)
        with stack:
            yield source
        return
    with ExitStack() as stack:
        source = Source(path, cast(io.BufferedIOBase, stack.enter_context(_opened(path))))
        if source.is_zip:
            source = Source(
                path, cast(io.BufferedIOBase, stack.enter_context(_only_member(source)))
            )
        yield source


def _opened(path: Path) -> IO[bytes]:
    if isinstance(path, ZipMember):
        return path.unzipped()
    try:
        # Not sys.stdin, whose lock a waiting reader would hold as Python shuts down.
        is_stdin = path == STDIN
        return open(0 if is_stdin else path, "rb", closefd=not is_stdin)
    except OSError as error:
        raise InputError(f"{display_name(path)}: {error.strerror}") from error


@contextmanager
def _only_member(source: Source) -> Iterator[IO[bytes]]:
    """A zip file is read from its end, so one in a pipe or in another zip is copied first."""
    with scratch_file() as scratch:
        while block := source.read(1 << 20):
            append_to(scratch, memoryview(block))
        archive, entries = open_zip(scratch, source.name)
        if len(entries) > 1:
            raise InputError(f"{source.name}: give a zip of several files as a file of its own")
        with archive, open_entry(archive, entries[0], source.name) as member:
            yield member
