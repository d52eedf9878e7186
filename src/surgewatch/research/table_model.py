"""The table model: a verdict for every row of a flow table."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.core.columns import MEASUREMENTS
from surgewatch.core.files import StrPath
from surgewatch.core.model_file import BUNDLED, WORKERS, ModelFile, open_model, read_model, seal
from surgewatch.core.wording import some_of
from surgewatch.inputs.tables.dialects import UNKNOWN, meter_names
from surgewatch.inputs.tables.notes import Reading
from surgewatch.research.encoding import Encoding, Values, values_of

TABLE_KIND = "table"
THRESHOLD = 0.5
Probabilities = NDArray[np.float32]

# Small enough for the network's activations to stay in the processor's cache.
_ROWS_PER_RUN = 1024
_LONGEST_WINDOW = 4096


def window_ends(rows: int, window: int, pooled: bool) -> NDArray[np.intp]:
    """A pooled model judges a window's last row, so each row ends one window. Otherwise the windows
    tile the rows, and the last one reaches back."""
    if pooled:
        return np.arange(rows)
    return np.minimum(np.arange(0, rows, window) + window, rows) - 1


def windows_ending_at(ends: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    """Row numbers, [windows, positions]. The first row stands in for those before it."""
    return np.asarray(ends[:, None] + np.arange(1 - length, 1)).clip(0)


class TableModel:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        with file.on_trial():
            self.encoding = Encoding(**file.description["encoding"])
            self.window = int(file.description["network"]["window"])
            self.pooled = bool(file.description["network"]["pooled"])
            self.encoder = str(file.description["network"].get("encoder", "transformer"))
            self.dialects: list[str] = file.description["dialects"]
            meter_names(self.dialects)
            if not 1 <= self.window <= _LONGEST_WINDOW:
                raise ValueError("its window is impossible")
            if not all(isinstance(name, str) for name in self.encoding.columns):
                raise ValueError("a column has no name")
            values = np.ones((self.window + 1, len(self.encoding.columns)), np.float32)
            if np.isfinite(self.probabilities(values)).sum() != len(values):
                raise ValueError("it gives no verdict for each row")

    @classmethod
    def load(cls, path: StrPath | None = None) -> TableModel:
        return cls(read_model(BUNDLED / "table.onnx" if path is None else Path(path), TABLE_KIND))

    @classmethod
    def of_graph(cls, graph: bytes, encoding: Encoding, **description: Any) -> TableModel:
        content = seal(graph, TABLE_KIND, {"encoding": asdict(encoding), **description})
        return cls(open_model(content, TABLE_KIND, "the new model"))

    def windows_of(self, rows: int) -> NDArray[np.intp]:
        """Row numbers, [windows, positions]."""
        is_fixed = self.pooled or self.encoder == "own"  # its export may know only one length
        length = self.window if is_fixed else min(self.window, rows)
        return windows_ending_at(window_ends(rows, self.window, self.pooled), length)

    def probabilities(self, values: Values, context: int = 0) -> Probabilities:
        """One for each of these consecutive rows, less the first `context` rows."""
        if not len(values):
            return np.empty(0, np.float32)
        inputs = self.encoding.encode(values)
        windows = self.windows_of(len(inputs))[context if self.pooled else context // self.window :]
        step = max(_ROWS_PER_RUN // self.window, 1)
        verdicts = np.concatenate(
            [self.file.run(inputs[windows[at : at + step]]) for at in range(0, len(windows), step)]
        )
        if self.pooled:
            return verdicts.squeeze(axis=1)
        tiled = verdicts[:-1].ravel()
        remaining = len(inputs) - context - len(tiled)
        return np.concatenate([tiled, verdicts[-1, -remaining:]])

    def score(
        self, tables: Iterable[Iterable[pl.DataFrame]]
    ) -> Iterator[tuple[pl.DataFrame, Probabilities]]:
        """No window spans two tables, and how a table was cut into batches changes nothing."""
        pending: deque[tuple[pl.DataFrame, Future[Probabilities]]] = deque()
        with ThreadPoolExecutor(WORKERS) as pool:
            for frame, context in chain.from_iterable(map(self._whole_windows, tables)):
                work = pool.submit(self._score_frame, frame, context)
                pending.append((frame.slice(context), work))
                if len(pending) > WORKERS:
                    frame, work = pending.popleft()
                    yield frame, work.result()
            for frame, work in pending:
                yield frame, work.result()

    def _score_frame(self, frame: pl.DataFrame, context: int) -> Probabilities:
        return self.probabilities(values_of(frame, self.encoding.columns), context)

    def _whole_windows(self, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, int]]:
        """Frames that end on a window's edge, each after one window of rows already scored."""
        held, context = pl.DataFrame(), 0
        for frame in frames:
            held = pl.concat([held, frame]) if held.height else frame
            end = held.height // self.window * self.window
            if end > context:
                yield held.head(end), context
                held, context = held.slice(end - self.window), self.window
        if held.height > context:
            yield held, context

    def remark_on_dialects(self, reading: Reading) -> None:
        if not set(self.encoding.columns) & set(MEASUREMENTS):  # its meter is not one of these
            return
        foreign: dict[tuple[str, ...], list[str]] = {}
        for table in reading.tables:
            known = set(table.dialects) & set(self.dialects) - {UNKNOWN}
            if table.rows and not known:
                foreign.setdefault(table.dialects, []).append(table.name)
        for dialects, names in foreign.items():
            reading.remark(
                f"Meter mismatch in {some_of(names)}: the values fit {meter_names(dialects)}, but "
                f"the model was trained on {meter_names(self.dialects)}. Columns of the same name "
                "may hold different things, so do not rely on these verdicts; adapt or train a "
                "model on tables from this meter."
            )
