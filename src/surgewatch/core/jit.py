"""Numba, with a cache that is safe to trust.

Numba's own cache misses edits to a helper in another file and ignores NUMBA_BOUNDSCHECK, so ours
lives in a folder named after the package's source and the bounds mode, outside the package.
"""

import fcntl
import functools
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

import numba
import numpy as np
import platformdirs
from llvmlite import ir
from numba.core import caching, cgutils, event
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Bytes = NDArray[np.uint8]
Record = Any
"""One element of a record array. Each record type has an alias of its own, for signatures."""
Records = NDArray[Any]

CACHE_LINE_BYTES = 64

# No kernel allocates, so none needs reference counting, which would cost atomics on every call.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_DECORATOR = re.compile(rb"^@(kernel|helper)$", re.MULTILINE)


def record(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


def joined(parts: list[Records]) -> Records:
    """As bytes, since NumPy joins record arrays field by field, many times more slowly."""
    return np.concatenate([each.view(np.uint8) for each in parts]).view(parts[0].dtype)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """A function for compiled code. It is inlined, as a call would copy its many arguments."""
    return numba.extending.register_jitable(forceinline=True, **_OPTIONS)(function)


@helper
def signed(number: Any) -> int:
    """As a 64-bit integer. Numba would mix an unsigned one with a signed one into a float."""
    return np.int64(number)  # type: ignore[return-value]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that Python calls. It runs without the GIL, and its code is cached."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    if compiled is not function and (folder := cache_folder()):  # the fuzzer turns Numba off
        usual = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
        try:
            compiled._cache = _Cache(function)  # type: ignore[no-untyped-call]
        finally:
            numba.config.CACHE_DIR = usual  # type: ignore[attr-defined]
        lock = folder / f"{function.__module__}.{function.__name__}.lock"
        compiled.compile = functools.partial(_compile_in_turn, lock, compiled.compile)
    return cast(Function, compiled)


def _compile_in_turn(lock: Path, compile_or_load: Callable[[Any], Any], signature: Any) -> Any:
    """Of several processes that start at once, one compiles, and the others load its result."""
    with ExitStack() as stack:
        stack.enter_context(global_compiler_lock)
        with suppress(OSError):  # on a full disk, each compiles for itself
            fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX)
        return compile_or_load(signature)


class _Cache(caching.FunctionCache):
    """A damaged file or a full disk costs only the time to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own sets up the whole compiler first, which would be a third of start-up.
        try:
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except OSError, EOFError, UnpicklingError:
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


@functools.cache
def cache_folder() -> Path | None:
    digest = hashlib.sha256(f"{numba.__version__} {os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    sources = {path: path.read_bytes() for path in Path(__file__).parents[1].rglob("*.py")}
    # Kernels freeze the constants that they read, so their whole folder counts.
    compiled = {path.parent for path, source in sources.items() if _DECORATOR.search(source)}
    for path in sorted(sources):
        if path.parent in compiled:
            digest.update(sources[path])
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    preferred = Path(chosen, "surgewatch") if chosen else platformdirs.user_cache_path("surgewatch")
    for root in (preferred, Path(tempfile.gettempdir(), f"surgewatch-{os.getuid()}")):
        folder = root / digest.hexdigest()[:16]
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            # The cache holds code, so a folder that someone else made is not to be used.
            if root.lstat().st_uid == os.getuid():
                folder.mkdir(exist_ok=True)
                if os.access(folder, os.W_OK):
                    return folder
        except OSError:
            continue
    return None


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].__module__.startswith("surgewatch"):
            self.said = True
            kept = (
                "once; later runs start at once" if cache_folder() else "with no folder to cache in"
            )
            log.warning("Compiling the packet engine, %s.", kept)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]


def _prefetch_line(_typing: Any, array: Any, index: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        element = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        address = builder.gep(element, [arguments[2]])
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=shape)
        for_writing, keep_close, is_data = (cgutils.int32_t(value) for value in (1, 3, 1))
        builder.call(function, [address, for_writing, keep_close, is_data])

    return numba.void(array, index, offset), generate


_load_line = cast(Any, numba.extending.intrinsic(_prefetch_line))


@helper
def prefetch(array: NDArray[Any], index: int, count: int) -> None:
    """Start loading `count` elements of the flat array into the processor's cache. Never faults."""
    for offset in range(0, count * array.itemsize, CACHE_LINE_BYTES):
        _load_line(array, index, offset)
