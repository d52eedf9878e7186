"""Tables, and on standard error progress and diagnostics."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

from surgewatch.core.progress import Progress


def printable(text: str) -> str:
    """Labels and file names must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    lines = (
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in (heading, *rows)
    )
    print("\n".join(lines) if rows else if_empty)


class _Diagnostics(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar replaces the stream while it is shown.
        with suppress(OSError):
            print(printable(record.getMessage()), file=sys.stderr, flush=True)


@contextmanager
def show_diagnostics() -> Iterator[None]:
    logger, handler = logging.getLogger("surgewatch"), _Diagnostics()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def results_alone() -> Iterator[TextIO]:
    """Yields standard output. What else is printed, as by Ray, goes to standard error."""
    results = sys.stdout
    with redirect_stdout(sys.stderr):
        yield results


@contextmanager
def progress_bar(task: str) -> Iterator[Progress | None]:
    """Yields None if no one is watching."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    stderr = console.Console(stderr=True)
    with progress.Progress(console=stderr, transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(task, total=None)
        yield lambda done, total: bar.update(line, completed=done, total=total or None)
